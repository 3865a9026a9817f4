"""Jobs that time first calls, including compilation, relative to a bare JAX Newton loop."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxent
from experiments.benchmarks import fit_peers, fits, raking
from experiments.benchmarks.fit_peers import TOL
from experiments.benchmarks.harness import Job
from jaxent.typing import Array, ArrayLike


def run_uncached(function: Callable[[], float]) -> float:
    jax.clear_caches()
    return function()


def make_job(
    title: str,
    call: Callable[[], Any],
    compute_error: Callable[[Any], float],
    peers: Mapping[str, Callable[[], Any]] | None = None,
) -> Job:
    """Build a job whose first implementation, the baseline of its ratios, is the bare loop."""
    features, (targets,) = fits.generate_uniform_batch(1)

    def run_bare_loop() -> float:
        return fit_peers.compute_residual(
            features, targets, fit_peers.solve_bare_jax_newton(features, targets)
        )

    implementations = {"bare JAX Newton": run_bare_loop} | {
        name: lambda function=function: compute_error(function())
        for name, function in {"jaxent": call, **(peers or {})}.items()
    }
    uncached = {name: partial(run_uncached, f) for name, f in implementations.items()}
    return Job(title, uncached, float, is_cold=False)


def make_fits_job(fit_count: int = 30) -> Job:
    problems = [
        fits.generate_uniform_batch(1, size) for size in np.linspace(100, 190, fit_count, dtype=int)
    ]

    def fit_all() -> list[Array]:
        return [fits.solve_jaxent(features, targets[0]) for features, targets in problems]

    def compute_error(all_probs: list[np.ndarray]) -> float:
        return max(
            fit_peers.compute_residual(*p, q) for p, q in zip(problems, all_probs, strict=True)
        )

    return make_job(f"{fit_count} fits of 100 to 190 states", fit_all, compute_error)


def make_raking_job(row_count: int = 5000) -> Job:
    problem = raking.make_problem(row_count, levels=raking.LEVELS[:7])
    call = partial(raking.solve_jaxent, problem, TOL)
    return make_job(
        f"{row_count:,} rows, 7 variables", call, partial(raking.compute_residual, problem)
    )


def make_table_job(variable_count: int = 9, strength: float = 1) -> Job:
    """Fit all two-way margins of a binary table whose variables share a trait of this strength."""
    rng, shape = np.random.default_rng(0), (2,) * variable_count
    trait = np.indices(shape).sum(axis=0) - variable_count / 2
    counts = rng.random(shape) * np.exp(strength * trait**2 / variable_count)
    pairs = list(itertools.combinations(range(variable_count), 2))
    summed_axes = [tuple(set(range(variable_count)) - set(pair)) for pair in pairs]
    margins = [counts.sum(axes, keepdims=True) for axes in summed_axes]

    def fit_table() -> ArrayLike:
        by_pair = {pair: m.reshape(2, 2) for pair, m in zip(pairs, margins, strict=True)}
        return jaxent.ipf(np.ones(shape), by_pair, tol=TOL).table

    def scale_in_numpy() -> np.ndarray:
        table, error = np.ones(shape), np.inf
        while error > TOL:
            error = 0
            for axes, margin in zip(summed_axes, margins, strict=True):
                factors = margin / table.sum(axes, keepdims=True)
                table *= factors
                error = max(error, np.abs(factors - 1).max())
        return table

    def compute_error(table: np.ndarray) -> float:
        sums = [table.sum(axes, keepdims=True) for axes in summed_axes]
        return max(np.abs(a / b - 1).max() for a, b in zip(sums, margins, strict=True))

    title = f"{counts.size:,} cells, {len(pairs)} margins"
    return make_job(title, fit_table, compute_error, {"NumPy loop": scale_in_numpy})
