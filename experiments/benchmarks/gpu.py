"""Time jaxent against hand-written PyTorch, with inputs and results in GPU memory.

The jobs compile concurrently in separate processes, and are then timed one at a time.
"""

import argparse
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import torch

import jaxent
from experiments.benchmarks import fit_peers, fits, monitoring, raking, tables, torch_peers
from experiments.benchmarks.fit_peers import TOL
from experiments.benchmarks.harness import Job, measure_job
from experiments.common import DATA_DIRECTORY
from jaxent.typing import Array, ArrayLike, Scalar

TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def run_torch(function: Callable[..., torch.Tensor], *arguments: torch.Tensor) -> torch.Tensor:
    result = function(*arguments)
    if result.is_cuda:
        torch.cuda.synchronize()
    return result


def make_job(
    title: str,
    arrays: tuple[np.ndarray, ...],
    call: Callable[..., Any],
    peer: Callable[..., torch.Tensor],
    compute_error: Callable[[np.ndarray], float],
    traced_call: Callable[..., Any] | None = None,
) -> Job:
    """Build a job in which jaxent's `call` runs eagerly and under `jit`, beside `peer`."""
    jax_arrays = jax.device_put(arrays)
    tensors = [torch.as_tensor(array, device=TORCH_DEVICE) for array in arrays]
    traced = jax.jit(traced_call or call)
    implementations: dict[str, Callable[[], Any]] = {
        "jaxent under jit": lambda: traced(*jax_arrays).block_until_ready(),
        "jaxent": lambda: jax.block_until_ready(call(*jax_arrays)),
        "PyTorch": partial(run_torch, peer, *tensors),
    }

    def compute_host_error(result: Array | torch.Tensor) -> float:
        return compute_error(
            np.asarray(result.cpu() if isinstance(result, torch.Tensor) else result)
        )

    return Job(title, implementations, compute_host_error, is_cold=False)


def make_batch_job(size: int, solver: str = "newton") -> Job:
    arrays, call = fits.generate_uniform_batch(size), partial(fits.solve_jaxent, solver=solver)
    peer = torch_peers.fit_batch if solver == "newton" else torch_peers.fit_batch_by_gis
    error = partial(fit_peers.compute_residual, *arrays)
    return make_job(
        f"{size:,} fits of 64 × 8", arrays, call, peer, error, jax.vmap(call, (None, 0))
    )


def make_rates_job(size: int) -> Job:
    features, targets = arrays = fits.generate_uniform_batch(size)
    expected = [fit_peers.compute_numpy_rate(features, row) for row in targets[:100]]

    def call(features: Array, targets: Array) -> Scalar:
        return jaxent.rate(features, targets).eigenvalue

    def compute_error(rates: np.ndarray) -> float:
        return np.abs(rates[:100] - expected).max()

    title, traced_call = f"{size:,} rates of 64 × 8", jax.vmap(call, (None, 0))
    return make_job(title, arrays, call, torch_peers.compute_rates, compute_error, traced_call)


def make_dense_job(size: int) -> Job:
    arrays = fits.generate_correlated_problem(size, min(300, size // 50))
    title, error = (
        "{:,} × {}".format(*arrays[0].shape),
        partial(fit_peers.compute_residual, *arrays),
    )
    return make_job(title, arrays, fits.solve_jaxent, torch_peers.fit_dense, error)


def make_table_job(size: int) -> Job:
    problem = tables.make_problem(round(size ** (1 / 3)))

    def call(seed: Array, *margins: Array) -> ArrayLike:
        return jaxent.ipf(seed, dict(zip(tables.AXES, margins, strict=True)), tol=TOL).table

    def run_peer(seed: torch.Tensor, *margins: torch.Tensor) -> torch.Tensor:
        return torch_peers.fit_table(seed, dict(zip(tables.SUMMED_AXES, margins, strict=True)))

    title, arrays = f"{len(problem.seed)}³ cells", (problem.seed, *problem.margins)
    return make_job(title, arrays, call, run_peer, partial(tables.compute_residual, problem))


def make_raking_job(size: int) -> Job:
    """Build the raking job. The host encodes the frame once under `jit`, or at each eager call."""
    problem = raking.make_problem(size)
    targets = {name: dict(enumerate(totals)) for name, totals in problem.targets.items()}
    codes = [torch.tensor(problem.frame[name].to_numpy(), device=TORCH_DEVICE) for name in targets]
    totals = [torch.as_tensor(values, device=TORCH_DEVICE) for values in problem.targets.values()]

    def call(weights: Array) -> Array:
        return jaxent.rake(problem.frame, targets, weights, tol=TOL).values

    peer = partial(torch_peers.rake_weights, all_codes=codes, all_totals=totals)
    title = f"{size:,} rows, 8 variables"
    return make_job(title, (np.ones(size),), call, peer, partial(raking.compute_residual, problem))


def make_monitor_job(size: int) -> Job:
    data = np.load(DATA_DIRECTORY / "traffic/abilene.npz")
    routing, flows = data["routing"].astype(float), data["flows"][:96].astype(float)
    torch_routing = torch.as_tensor(routing, device=TORCH_DEVICE)

    def call(flows: Array) -> Array:
        settings: dict[str, Any] = {
            "estimator": "published",
            "policy": "randomized",
            "seeds": range(size),
        }
        return jaxent.monitor.replay(routing, flows, **settings).estimates

    peer = partial(torch_peers.replay_flows, torch_routing, run_count=size)
    error = monitoring.make_monitor_job("", routing, flows, {}).compute_error
    return make_job(f"abilene, {len(flows)} intervals × {size:,} runs", (flows,), call, peer, error)


JOBS: dict[str, tuple[Callable[[int], Job], int]] = {
    "small batch": (make_batch_job, 10_000),
    "large batch": (make_batch_job, 1_000_000),
    "GIS batch": (partial(make_batch_job, solver="gis"), 100_000),
    "rates": (make_rates_job, 100_000),
    "dense": (make_dense_job, 1_000_000),
    "table": (make_table_job, 400**3),
    "raking": (make_raking_job, 10_000_000),
    "monitor": (make_monitor_job, 1024),
}


def run_job(
    name: str, scale: float, barrier: threading.Barrier, lock: "threading.Lock"
) -> pd.DataFrame:
    """Compile the job `name`, wait for the other jobs to compile, and time it under `lock`."""
    jax.config.update("jax_enable_x64", True)
    build_job, size = JOBS[name]
    try:
        job = build_job(max(int(size * scale), 2))
        for implementation in job.implementations.values():
            implementation()
    finally:
        barrier.wait()
    with lock:
        table = pd.DataFrame(measure_job(job))[
            ["input", "contestant", "residual", "warm_s", "ratio"]
        ]
    return table.assign(job=name, device=jax.devices()[0].device_kind)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"any of {list(JOBS)}")
    parser.add_argument("--scale", type=float, default=1, help="0.002 makes a dry run on a CPU")
    parser.add_argument("--out", type=Path, default=Path("results"), help="output directory")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    context, job_count, results = multiprocessing.get_context("spawn"), len(options.jobs), []
    with context.Manager() as manager, ProcessPoolExecutor(job_count, context) as pool:
        arguments = options.scale, manager.Barrier(job_count), manager.Lock()
        futures = {name: pool.submit(run_job, name, *arguments) for name in options.jobs}
        for name, future in futures.items():
            if error := future.exception():
                print(f"{name} failed: {error.__cause__ or error}", flush=True)
                continue
            results.append(future.result())
            print(results[-1].to_string(index=False, float_format="{:.3g}".format), flush=True)
            pd.concat(results).to_csv(options.out / "gpu.csv", index=False, float_format="%.3g")
    return len(results) < job_count


if __name__ == "__main__":
    raise SystemExit(main())
