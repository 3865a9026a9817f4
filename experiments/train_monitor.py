"""Train the learned monitor on every traffic set, and twice more with two sets held out.

The output all.npz is the file that the package ships as
jaxent/monitor/estimators/learned/parameters.npz, and monitor_accuracy.py scores the other two. A
model whose file is already in the output directory is not trained again. With --quick it trains
briefly, on synthetic traffic only.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import traffic_sets
from common import parse_options
from synthetic_traffic import augment_flows, generate_flows, generate_routing, generate_trips

from jaxent.monitor import Learned
from jaxent.monitor.estimators.learned import episodes
from jaxent.monitor.estimators.learned.episodes import TrainingSet, resample_in_time
from jaxent.monitor.estimators.learned.layers import init_parameters
from jaxent.monitor.estimators.learned.training import optimise_parameters

TRAINING_ROWS = {
    "abilene": np.arange(2016, 4032),
    "geant": np.setdiff1d(np.arange(672, 2688), [2185, 2186, 2187, *range(2562, 2571)]),
    "cmu": np.setdiff1d(np.arange(473), [52, 53, 271, 272, 408, 409, 445, 469]),
    "bell_labs": np.arange(287),
}
PERIODS = {"abilene": 288, "geant": 96, "cmu": 288, "bell_labs": 288}
GENERATORS = {"synthetic": generate_flows, "trips": generate_trips}
# For each model: the training steps, the held-out sets, and the model that initialises it.
MODELS = {
    "without_abilene_bell_labs": (2800, ("abilene", "bell_labs"), None),
    "without_geant_cmu": (2000, ("geant", "cmu"), None),
    "all": (2400, (), "without_abilene_bell_labs"),
}
# For each node count: the windows per step, their weight, and each source's sampling weight.
TRAINING_MIX: dict[int, tuple[float, float, dict[str, float]]] = {
    4: (
        1,
        0.6,
        {"abilene": 0.5, "geant": 1, "cmu": 1, "bell_labs": 1.5, "synthetic": 2, "trips": 0.7},
    ),
    12: (
        2.5,
        1,
        {"abilene": 3, "geant": 3, "cmu": 1, "bell_labs": 0.3, "synthetic": 1.5, "trips": 1.5},
    ),
    23: (0.5, 1.3, {"abilene": 0.5, "geant": 4, "synthetic": 1, "trips": 1.5}),
}


class Traffic(NamedTuple):
    routing: np.ndarray
    flows: np.ndarray


def build_training_set(node_count: int, sets: dict[str, Traffic]) -> TrainingSet:
    """Mix augmented and synthetic traffic on random networks with some unmodified traffic."""
    window_count, weight, source_weights = TRAINING_MIX[node_count]
    sources = [name for name in source_weights if name in sets or name in GENERATORS]
    sampling_weights = np.array([source_weights[name] for name in sources])
    same_size_sets = [name for name in sets if sets[name].flows.shape[1] == node_count**2]
    routing_rng = np.random.default_rng(node_count)
    routings = [sets[name].routing for name in same_size_sets]
    routings += [generate_routing(routing_rng, node_count) for _ in range(100)]
    training_flows = {name: sets[name].flows[TRAINING_ROWS[name]] for name in sets}

    def sample_episode(rng: np.random.Generator) -> episodes.Traffic:
        source = rng.choice(sources, p=sampling_weights / sampling_weights.sum())
        routing_index = int(rng.integers(len(routings)))
        history_length = (rng.random() < 0.2) * rng.choice([170, 500, 1000])
        length = rng.choice([65, 100, 200] if source == "trips" else [100, 200, 400, 700])
        if source in GENERATORS:
            period = rng.choice([24, 48, 96] if source == "trips" else [48, 96, 288])
            flows = GENERATORS[source](rng, node_count, history_length + length, period)
        else:
            flows, stride = resample_in_time(rng, training_flows[source], history_length + length)
            period, history_length = (
                PERIODS[source] / stride,
                min(history_length, len(flows) * 2 // 3),
            )
            if source in same_size_sets and rng.random() < 0.2:
                routing_index = same_size_sets.index(source)
            else:
                flows = augment_flows(rng, flows, node_count)
        has_period = rng.random() < (0.8 if history_length else 0.15)
        return episodes.Traffic(
            routing_index, flows, period if has_period else None, history_length
        )

    return TrainingSet(routings, sample_episode, window_count, weight)


def load_or_train_model(
    path: Path,
    sets: dict[str, Traffic],
    steps: int,
    node_counts: list[int],
    parent: str | None = None,
) -> Learned:
    """Load the model at `path`. If it is missing, train it first, from the model `parent`."""

    def print_progress(step: int) -> None:
        if step % 500 == 0:
            print(f"{path.stem}: step {step} of {steps}", flush=True)

    if not path.exists():
        training_sets = [build_training_set(node_count, sets) for node_count in node_counts]
        initial_parameters = (
            Learned.load(path.with_stem(parent)).parameters if parent else init_parameters()
        )
        learning_rate, seed = (0.005, 1) if parent else (0.008, 0)
        parameters = optimise_parameters(
            initial_parameters, training_sets, steps, learning_rate, seed, print_progress
        )
        Learned(parameters).save(path)
    return Learned.load(path)


def main() -> None:
    options = parse_options(__doc__, traffic_sets.DATA_INSTRUCTIONS)
    models = {"quick": (20, (), None)} if options.quick else MODELS
    names, node_counts = ([], [4]) if options.quick else (list(TRAINING_ROWS), list(TRAINING_MIX))
    archives = {name: np.load(traffic_sets.require_archive(name)) for name in names}
    rows = []
    for name, (steps, held_out, parent) in models.items():
        sets = {
            key: Traffic(archive["routing"], archive["flows"])
            for key, archive in archives.items()
            if key not in held_out
        }
        load_or_train_model(options.out / f"{name}.npz", sets, steps, node_counts, parent)
        rows.append({"model": name, "steps": steps, "sets": " ".join(sets), "parent": parent})
    pd.DataFrame(rows).to_csv(options.out / "models.csv", index=False)


if __name__ == "__main__":
    main()
