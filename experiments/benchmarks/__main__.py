"""Run the benchmarks, each job in a new process, and write their table and figure."""

import argparse
import importlib
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.benchmarks.harness import measure_job

_Result = TypeVar("_Result")
# The `module.function` that builds a `Job`, followed by its arguments.
JobSpec = tuple[Any, ...]

HEADLINE_JOBS: dict[str, JobSpec] = {
    "small batch": ("fits.make_batch_job",),
    "GIS batch": ("fits.make_scaling_job", "gis"),
    "one small fit": ("fits.make_single_fit_job",),
    "one GIS fit": ("fits.make_ablation_job", "gis"),
    "dense": ("fits.make_dense_job",),
    "rates": ("fits.make_rates_job",),
    "table": ("models.make_table_job",),
    "raking": ("models.make_raking_job",),
    "classifier": ("models.make_classifier_job",),
    "spins": ("models.make_spins_job",),
    "monitor": ("monitoring.make_replay_job",),
    "32 monitor runs": ("monitoring.make_replay_job", "abilene", 2016, 32),
    "exact 4-cycle": ("models.make_exact_job",),
    "exact table": ("models.make_exact_job", "3×3×2 table"),
}
DETAIL_JOBS: dict[str, JobSpec] = {
    "IIS batch": ("fits.make_scaling_job", "iis", 256),
    "one Newton fit": ("fits.make_ablation_job", "newton"),
    "first fit": ("fits.make_first_fit_job",),
    "first 30 fits": ("first_calls.make_fits_job",),
    "first raking": ("first_calls.make_raking_job",),
    "first table": ("first_calls.make_table_job",),
    "first large table": ("first_calls.make_table_job", 15),
    "first large table, correlated": ("first_calls.make_table_job", 15, 3),
    "hard elements": ("fits.make_hard_elements_job",),
    "solvers, tall": ("fits.make_solver_comparison_job",),
    "solvers, wide": ("fits.make_solver_comparison_job", 3000, 600),
    "GIS step": ("models.make_scaling_step_job", "gis"),
    "IIS step": ("models.make_scaling_step_job", "iis"),
    "mini-batch": ("minibatch.make_epoch_job",),
    "mini-batch, SGD": ("minibatch.make_epoch_job", "words", "sgd", 40),
    "mini-batch, dense": ("minibatch.make_epoch_job", "dense"),
    "mini-batch, n-grams": ("minibatch.make_epoch_job", "n-grams", "adam", 5),
    "table, banded": ("models.make_table_job", 100, False, True),
    "table, tenth": ("models.make_table_job", 46, False),
    "raking, tenth": ("models.make_raking_job", 100_000, False),
    "classifier, small": ("models.make_classifier_job", 10_000, False),
    "classifier, large": ("models.make_classifier_job", 100_000, False),
    "19 spins": ("models.make_spins_job", 19, False),
    "22 spins": ("models.make_spins_job", 22, False),
    "exact marginals": ("marginals.make_exact_job",),
    "noisy marginals": ("marginals.make_least_squares_job",),
    "marginals, accuracy": ("marginals.make_accuracy_job",),
    "growing marginals": ("marginals.make_growing_job",),
    "synthetic rows": ("marginals.make_sampling_job",),
    "marginals, 1 copy": ("marginals.make_size_job", 1),
    "marginals, 10 copies": ("marginals.make_size_job", 10),
    "Potts, 40 sites": ("pairwise.make_fit_job",),
    "Potts, 136 sites": ("pairwise.make_fit_job", "rna-136", False),
    "160 spins": ("pairwise.make_fit_job", "retina-160", False),
    "monitor, GEANT": ("monitoring.make_replay_job", "geant", 672),
    "stream, small": ("monitoring.make_stream_job", 12, 100),
    "stream, large": ("monitoring.make_stream_job",),
    "stream, long": ("monitoring.make_long_stream_job",),
    "exact 5-cycle": ("models.make_exact_job", "5-cycle", False),
    "certified digits": ("models.make_certified_digits_job",),
    "sweep": ("commands.make_sweep_job",),
    "padded sweep": ("induction.make_padded_sweep_job",),
    "induction": ("induction.make_induction_job",),
    "induction, large": ("induction.make_induction_job", 20_000),
    "first induction": ("induction.make_first_induction_job",),
    "first induction, slack": ("induction.make_first_induction_job", 1.0),
    **{
        f"command, {name}": ("commands.make_command_job", name)
        for name in ("help", "demo", "rake", "monitor")
    },
}
QUICK_JOBS: dict[str, JobSpec] = {"small batch": ("fits.make_batch_job", 100, 16, 3, False)}


def generate_random_jobs(seed: int) -> dict[str, JobSpec]:
    """Return jobs with random sizes, to which no implementation was tuned."""
    rng = np.random.default_rng(seed)

    def sample_size(low: float, high: float) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    return {
        "random batch": (
            "fits.make_batch_job",
            sample_size(1e3, 3e4),
            sample_size(30, 300),
            sample_size(3, 14),
            False,
        ),
        "random fit": ("fits.make_single_fit_job", sample_size(100, 3000), sample_size(3, 30)),
        "random dense": ("fits.make_dense_job", sample_size(2e4, 3e5), sample_size(20, 200), False),
        "random table": ("models.make_table_job", sample_size(30, 160), False),
        "random raking": ("models.make_raking_job", sample_size(3e4, 2e6), False),
        "random GIS": (
            "fits.make_scaling_job",
            "gis",
            sample_size(200, 1000),
            sample_size(30, 150),
            sample_size(3, 10),
        ),
    }


def get_device_name() -> str:
    import jax

    return jax.devices()[0].device_kind


def run_job(factory_path: str, *arguments: object) -> list[dict[str, Any]]:
    import jax

    module, function = factory_path.split(".")
    # Excludes JAX's start-up from the first-call times.
    jax.jit(lambda x: x + 1)(0).block_until_ready()
    build_job = getattr(importlib.import_module(f"experiments.benchmarks.{module}"), function)
    try:
        return measure_job(build_job(*arguments))
    except FileNotFoundError as error:
        return [{"note": f"{Path(error.filename).name} is not under JAXENT_SHARED"}]


def run_in_new_process(function: Callable[..., _Result], *arguments: object) -> _Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def plot_speedups(table: pd.DataFrame) -> Figure:
    """Plot each peer's warm time as a multiple of jaxent's."""
    peers = table[
        table.job.isin(HEADLINE_JOBS) & ~table.contestant.str.startswith("jaxent", na=True)
    ]
    peers = peers.dropna(subset="ratio")[::-1]
    figure = Figure(figsize=(8, 1 + 0.24 * len(peers)), layout="constrained")
    axes, colours = figure.subplots(), np.where(peers.ratio >= 1, "tab:blue", "tab:orange")
    bars = axes.barh(peers.job + ": " + peers.contestant, peers.ratio - 1, left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:,.{int(ratio < 10)}f}×" for ratio in peers.ratio], padding=3)
    axes.set(xscale="log", xlabel="the peer's warm time over jaxent's")
    axes.use_sticky_edges = False
    axes.margins(x=0.16, y=0.01)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="names of jobs; by default all")
    parser.add_argument("--quick", action="store_true", help="one tiny job")
    parser.add_argument("--seed", type=int, default=0, help="for the random sizes")
    parser.add_argument("--out", type=Path, default=Path("results"), help="output directory")
    options = parser.parse_args()
    # These variables, if set, make NumPy several times slower.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    # The commands' processes share a GPU with the one that times them.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    device = run_in_new_process(get_device_name)
    jobs = HEADLINE_JOBS | DETAIL_JOBS | generate_random_jobs(options.seed)
    if unknown_jobs := set(options.jobs) - set(jobs):
        parser.error(f"unknown jobs {sorted(unknown_jobs)}; choose from {list(jobs)}")
    jobs = QUICK_JOBS if options.quick else {name: jobs[name] for name in options.jobs or jobs}
    options.out.mkdir(parents=True, exist_ok=True)
    job_tables = []
    for name, job in jobs.items():
        job_tables.append(pd.DataFrame(run_in_new_process(run_job, *job)))
        print(
            f"\n{name}\n{job_tables[-1].to_string(index=False, float_format='{:.3g}'.format)}",
            flush=True,
        )
        job_tables[-1].insert(0, "job", name)
        table = pd.concat(job_tables).assign(device=device)
        table.to_csv(options.out / "benchmarks.csv", index=False, float_format="%.3g")
    if "ratio" in table and table.job.isin(HEADLINE_JOBS).any():
        plot_speedups(table).savefig(options.out / "benchmarks.png", dpi=110)


if __name__ == "__main__":
    # Workers must find the functions above under this module's importable name.
    importlib.import_module("experiments.benchmarks.__main__").main()
