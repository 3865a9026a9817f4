"""Score the default monitor on systems that it was not trained on, beside the simple estimators.

The four networks use the held-out parameters that train_monitor.py wrote to the same output
directory, or the pretrained ones if those files are missing. The metro and the simulated systems
are in no training set, and use the pretrained parameters.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import traffic_sets
from common import parse_options
from synthetic_traffic import build_star_routing, generate_flows, generate_trips
from train_monitor import MODELS, PERIODS

import jaxent
from jaxent import monitor
from jaxent.execution.compile import CompilerOptions, call_compiled
from jaxent.typing import Array

SEEDS = range(5)
SEGMENT_LENGTH = 24
FAULT_FACTORS = {"missing": np.nan, "stuck at 0": 0, "halved": 0.5, "times 8": 8}


class System(NamedTuple):
    """A routing and its flows, with the rows to score and the estimator that never saw them."""

    name: str
    routing: np.ndarray
    flows: np.ndarray
    scored_rows: np.ndarray
    estimator: monitor.Learned = monitor.Learned()


def scan_segment(state: monitor.State, flows: Array, counts: Array, k: Array) -> tuple:
    def step(state: monitor.State, row: tuple[Array, Array]) -> tuple:
        indices = jnp.where(k > 0, monitor.choose(state), -1)
        state, estimate = monitor.update(state, row[1], indices, row[0][indices])
        return state, monitor.Run(
            estimate.flows,
            indices,
            estimate.status,
            estimate.corrupt,
            estimate.lower,
            estimate.upper,
            estimate.faulty_links,
        )

    return jax.lax.scan(step, state, (flows, counts))


def run_monitor(
    system: System, k: int = 1, counts: np.ndarray | None = None, **settings: Any
) -> monitor.Run:
    """Do as `replay` does with k = 0 or 1, but with one executable for each size of system."""
    flows, runs = system.flows, []
    counts = flows @ system.routing.T if counts is None else counts
    settings = {"estimator": system.estimator, **settings}
    for seed in SEEDS if k else [0]:
        state, segments = jax.device_get(monitor.init(system.routing, seed=seed, **settings)), []
        state = jax.tree.map(np.asarray, state)
        for start in range(0, len(flows), SEGMENT_LENGTH):
            rows = np.minimum(start + np.arange(SEGMENT_LENGTH), len(flows) - 1)
            with jax.enable_x64(True):
                state, segment = call_compiled(
                    scan_segment, CompilerOptions.SERIAL, state, flows[rows], counts[rows], k
                )
            segments.append(segment)
        runs.append(jax.tree.map(lambda *parts: np.concatenate(parts)[: len(flows)], *segments))
    return jax.tree.map(lambda *parts: np.stack(parts), *runs)


def compute_error(system: System, estimates: np.ndarray) -> float:
    rows = system.scored_rows
    return float(np.mean(monitor.top80_error(estimates[..., rows, :], system.flows[rows])))


def select_busy_rows(flows: np.ndarray, start: int) -> np.ndarray:
    """Select the rows from `start` with over 3% of the mean traffic, which omits idle nights."""
    totals = flows[start:].sum(axis=1)
    return start + np.flatnonzero(totals > 0.03 * totals.mean())


def load_networks(directory: Path) -> Iterator[System]:
    for name, network, flows, unscored_count in traffic_sets.load_traffic_sets(quick=False):
        model = next(key for key, (_, held_out, _) in MODELS.items() if name in held_out)
        path = directory / f"{model}.npz"
        estimator = monitor.Learned.load(path) if path.exists() else monitor.Learned()
        yield System(name, network.routing, flows, np.arange(unscored_count, len(flows)), estimator)


def load_metro_systems() -> Iterator[System]:
    """Yield the metro, and the trips among random subsets of its stations."""
    archive = np.load(traffic_sets.require_archive("metro"))
    flows = archive["flows"]
    yield System("metro", archive["routing"], flows, select_busy_rows(flows, 168))
    matrices, rng = flows.reshape(-1, 83, 83), np.random.default_rng(0)
    for station_count in (9, 9, 30, 30):
        stations = rng.choice(83, station_count, replace=False)
        subset = matrices[:, stations][:, :, stations].reshape(len(flows), -1)
        routing = build_star_routing(station_count)
        yield System(f"{station_count} stations", routing, subset, select_busy_rows(subset, 96))


def simulate_systems(shapes: list[tuple[int, int]], topologies: list[str]) -> Iterator[System]:
    """Yield systems with as many nodes as grids of these `shapes`, with three kinds of traffic."""
    rng = np.random.default_rng(2027)
    for height, width in shapes:
        size = height * width
        grid_links = [(i, i + 1) for i in range(size) if (i + 1) % width]
        grid_links += [(i, i + width) for i in range(size - width)]
        routings = {
            "star": build_star_routing(size),
            "tree": monitor.Network.random(size, degree=0, self_flows=True).routing,
            "grid": monitor.Network.from_links(grid_links, directed=False, split=False).routing,
        }
        interval_count = 240 if size < 50 else 72
        for index, topology in enumerate(topologies):
            start = rng.lognormal(5, 1, size**2)
            traffic = {
                "trips": generate_trips(rng, size, interval_count),
                "bursts": generate_flows(rng, size, interval_count),
                "random walk": monitor.simulate(monitor.Dynamics(start), interval_count),
            }
            # The largest systems are slow, so each of their topologies gets one kind of traffic.
            for kind in traffic if size < 50 else [list(traffic)[index]]:
                flows = np.asarray(traffic[kind])
                rows = select_busy_rows(flows, interval_count // 3)
                yield System(f"{topology} of {size}, {kind}", routings[topology], flows, rows)


def score_without_history(system: System) -> dict[str, object]:
    counts = system.flows @ system.routing.T
    gravity = monitor.track(system.routing, counts, estimator="gravity").flows
    published = run_monitor(system, estimator="published")
    row: dict[str, object] = {
        "system": system.name,
        "published": compute_error(system, published.estimates),
        "gravity": compute_error(system, gravity),
    }
    for k in (1, 0):
        run = run_monitor(system, k)
        coverage, score = monitor.interval_scores(run, system.flows, system.scored_rows)
        row |= {f"k={k}": compute_error(system, run.estimates), f"coverage k={k}": coverage}
        if k:
            row |= {"score": score, "corrupt": run.corrupt.mean()}
    return row


def score_with_history(system: System, period: int) -> dict[str, object]:
    """Take the first week as the history, and score the second beside projections of its means."""
    flows = np.load(traffic_sets.require_archive(system.name))["flows"]
    history, flows = flows[: 7 * period], flows[7 * period : 14 * period]
    is_metro = system.name == "metro"
    rows = select_busy_rows(flows, 0) if is_metro else np.arange(0, len(flows), 7)
    system = system._replace(flows=flows, scored_rows=rows)
    sparse_history = np.where(
        np.random.default_rng(0).random(history.shape) < 0.02, history, np.nan
    )

    def score_projections(priors: np.ndarray) -> float:
        estimates, priors = flows.copy(), priors + 1e-6 * history.mean()
        totals = flows[rows] @ system.routing.T
        estimates[rows] = jaxent.project(system.routing, totals, priors, tol=1e-6).x
        return compute_error(system, estimates)

    def score_monitor(k: int, **settings: Any) -> float:
        return compute_error(system, run_monitor(system, k, period=period, **settings).estimates)

    # The mean for the time of day is over ± 1 hour, but for the metro over that hour alone.
    distances = abs((np.arange(len(history)) - rows[:, None] + period // 2) % period - period // 2)
    is_near = distances <= (0 if is_metro else period // 24)
    baseline = is_near @ history / is_near.sum(axis=1, keepdims=True)
    known_means = np.ma.masked_invalid(sparse_history).mean(axis=0)
    return {
        "system": system.name,
        "baseline": score_projections(baseline + is_metro * history.mean(axis=0) / 10),
        "k=0": score_monitor(0, history=history),
        "k=1": score_monitor(1, history=history),
        "k=1, no history": score_monitor(1),
        "2% known, baseline": score_projections(known_means.filled(known_means.mean())),
        "2% known, k=0": score_monitor(0, history=sparse_history),
    }


def score_faults(system: System) -> Iterator[dict[str, object]]:
    """Alter one link from row 300: the busiest, the median and a quiet one. Score from row 330."""
    system = system._replace(flows=system.flows[:480], scored_rows=np.arange(330, 480))
    clean_counts = system.flows @ system.routing.T
    order = np.argsort(clean_counts.mean(axis=0))
    for link in order[[-1, len(order) // 2, len(order) // 5]]:
        row: dict[str, object] = {"system": system.name, "link": link}
        for fault, factor in FAULT_FACTORS.items():
            counts = clean_counts.copy()
            counts[300:, link] *= factor
            run = run_monitor(system, counts=counts)
            row[fault] = compute_error(system, run.estimates)
            if fault != "missing":
                row[f"{fault}, named"] = run.faulty_links[:, 330:, link].mean()
        yield row | {"named before": run.faulty_links[:, :300].any(axis=-1).mean()}


def save_table(path: Path, rows: Iterator[dict[str, object]]) -> None:
    """Print each row as it is computed, and write the table."""
    table = []
    for row in rows:
        table.append(row)
        text = pd.DataFrame([row]).to_csv(index=False, header=len(table) == 1, float_format="%.4g")
        print(text, end="", flush=True)
    pd.DataFrame(table).to_csv(path, index=False)


def main() -> None:
    options = parse_options(__doc__, traffic_sets.DATA_INSTRUCTIONS)
    if options.quick:
        systems = list(simulate_systems([(2, 2)], ["star"]))
    else:
        networks, metros = list(load_networks(options.out)), list(load_metro_systems())
        histories = [(system, PERIODS[system.name]) for system in networks[:2]] + [(metros[0], 24)]
        save_table(options.out / "history.csv", (score_with_history(*pair) for pair in histories))
        fault_rows = (row for system in networks[:2] for row in score_faults(system))
        save_table(options.out / "faults.csv", fault_rows)
        simulated = simulate_systems([(1, 5), (5, 6), (10, 10)], ["star", "tree", "grid"])
        systems = [*networks, *metros, *simulated]
    save_table(options.out / "accuracy.csv", map(score_without_history, systems))


if __name__ == "__main__":
    main()
