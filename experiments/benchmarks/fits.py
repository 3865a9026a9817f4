"""Jobs for `fit` and `rate` on dense features."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxent
from experiments.benchmarks import fit_peers as peers
from experiments.benchmarks.fit_peers import TOL
from experiments.benchmarks.harness import Job, Timed
from jaxent.typing import Array, Scalar

# Maps features and targets to probabilities, rates or a `Timed` result.
Solve = Callable[[np.ndarray, np.ndarray], Any]


def generate_uniform_batch(
    batch_size: int, state_count: int = 64, feature_count: int = 8
) -> tuple[np.ndarray, np.ndarray]:
    """Return uniform random features, and `batch_size` feasible target vectors."""
    rng = np.random.default_rng(0)
    features = rng.random((state_count, feature_count))
    return features, peers.softmax(
        rng.normal(size=(batch_size, feature_count)) @ features.T
    ) @ features


def generate_correlated_problem(
    state_count: int, feature_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return correlated features whose scales span a factor of 100, and feasible targets."""
    rng = np.random.default_rng(0)
    cholesky_factor = np.linalg.cholesky(
        0.9 ** np.abs(np.subtract.outer(*[np.arange(feature_count)] * 2))
    )
    whitened_features = rng.normal(size=(state_count, feature_count))
    features = whitened_features @ cholesky_factor.T * np.geomspace(0.1, 10, feature_count)
    return features, peers.softmax(
        whitened_features @ rng.normal(size=feature_count) / np.sqrt(feature_count)
    ) @ features


def solve_jaxent(features: Array, targets: Array, **settings: Any) -> Array:
    return jaxent.fit(features, targets, tol=TOL, **settings).probs


def make_fit_job(
    title: str, features: np.ndarray, targets: np.ndarray, implementations: Mapping[str, Solve]
) -> Job:
    calls = {name: partial(solve, features, targets) for name, solve in implementations.items()}
    return Job(title, calls, partial(peers.compute_residual, features, targets))


def wrap_in_loop(solve: Solve) -> Solve:
    """Return a function that applies `solve` to each row of a batch of targets."""
    return lambda features, targets: np.array([solve(features, row) for row in targets])


def make_traced(function: Solve) -> Solve:
    """Wrap `function` in a caller's `jit` and `vmap`, with NumPy float64 input and output."""
    traced = jax.jit(jax.vmap(function, (None, 0)))

    def call(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(traced(features, targets))

    return call


def make_scaling_job(
    solver: str, batch_size: int = 512, state_count: int = 64, feature_count: int = 8
) -> Job:
    call = partial(solve_jaxent, solver=solver)
    implementations: dict[str, Solve] = {
        "jaxent": call,
        "jaxent under jit and vmap": make_traced(call),
    }
    if solver == "gis":
        implementations["NumPy GIS, batched"] = peers.solve_batch_by_gis
        implementations["NumPy GIS, dropping finished"] = partial(
            peers.solve_batch_by_gis, drops_finished=True
        )
    title = f"{batch_size:,} fits of {state_count} × {feature_count}"
    return make_fit_job(
        title, *generate_uniform_batch(batch_size, state_count, feature_count), implementations
    )


def make_ablation_job(solver: str) -> Job:
    """Compare one small fit with and without the module that uses XLA's internals."""
    features, targets = generate_uniform_batch(1)

    def fit_with_public_api(features: np.ndarray, targets: np.ndarray) -> Timed:
        with mock.patch("jaxent.execution.plan.load_unstable", type(None)):
            start_time, probs = time.perf_counter(), solve_jaxent(features, targets, solver=solver)
            return Timed(time.perf_counter() - start_time, probs)

    implementations: dict[str, Solve] = {
        "jaxent": partial(solve_jaxent, solver=solver),
        "jaxent, public API only": fit_with_public_api,
    }
    if solver == "gis":
        implementations["NumPy GIS"] = lambda f, t: peers.solve_batch_by_gis(f, t[None])[0]
    return make_fit_job("64 × 8", features, targets[0], implementations)


def make_batch_job(
    batch_size: int = 10_000,
    state_count: int = 64,
    feature_count: int = 8,
    include_packages: bool = True,
) -> Job:
    implementations: dict[str, Solve] = {
        "jaxent": solve_jaxent,
        "jaxent under jit and vmap": make_traced(solve_jaxent),
        "NumPy Newton, batched": peers.batched_numpy_newton,
        "NumPy Newton, unguarded": peers.solve_batch_unguarded,
    }
    if include_packages:
        implementations["SciPy L-BFGS-B loop"] = wrap_in_loop(peers.solve_scipy_lbfgs)
        implementations["maxentropy loop"] = wrap_in_loop(peers.solve_maxentropy)
    return make_fit_job(
        f"{batch_size:,} fits of {state_count} × {feature_count}",
        *generate_uniform_batch(batch_size, state_count, feature_count),
        implementations,
    )


def make_single_fit_job(state_count: int = 64, feature_count: int = 8) -> Job:
    features, (targets,) = generate_uniform_batch(1, state_count, feature_count)
    implementations: dict[str, Solve] = {
        "jaxent": solve_jaxent,
        "NumPy Newton": peers.solve_numpy_newton,
        "SciPy L-BFGS-B": peers.solve_scipy_lbfgs,
        "maxentropy": peers.solve_maxentropy,
    }
    return make_fit_job(f"{state_count} × {feature_count}", features, targets, implementations)


def make_first_fit_job() -> Job:
    """Time a fit that recompiles at every call, excluding JAX's start-up."""

    def wrap_uncached(solve: Solve) -> Solve:
        return lambda features, targets: jax.clear_caches() or solve(features, targets)

    features, (targets,) = generate_uniform_batch(1)
    implementations = {
        "jaxent": wrap_uncached(solve_jaxent),
        "bare JAX Newton": wrap_uncached(peers.solve_bare_jax_newton),
    }
    return make_fit_job("64 × 8, compiled at every call", features, targets, implementations)


def make_dense_job(
    state_count: int = 100_000, feature_count: int = 100, include_packages: bool = True
) -> Job:
    implementations: dict[str, Solve] = {
        "jaxent": solve_jaxent,
        "NumPy Newton": peers.solve_numpy_newton,
    }
    if include_packages:
        implementations["empirical-calibration"] = peers.solve_empirical_calibration
        implementations["maxentropy"] = peers.solve_maxentropy
    return make_fit_job(
        f"{state_count:,} × {feature_count}",
        *generate_correlated_problem(state_count, feature_count),
        implementations,
    )


def make_solver_comparison_job(state_count: int = 20_000, feature_count: int = 50) -> Job:
    """Compare `solver="auto"` with each explicit choice."""
    solvers: dict[str, str | jaxent.Solver] = {
        name: name for name in ("newton", "newton-cg", "lbfgs")
    }
    solvers["whitened anderson"] = jaxent.Whitened(jaxent.Anderson(jaxent.GIS()))
    implementations = {
        f"jaxent {name}": partial(solve_jaxent, solver=solver) for name, solver in solvers.items()
    }
    return make_fit_job(
        f"{state_count:,} × {feature_count}",
        *generate_correlated_problem(state_count, feature_count),
        {"jaxent": solve_jaxent, **implementations},
    )


def make_hard_elements_job(batch_size: int = 10_000) -> Job:
    """Time a batch in which 1% of the targets are near, on or outside a face."""
    features, targets = generate_uniform_batch(batch_size)
    features[:8, 0] = 1 - features[:8, 1]
    features[8:, :2] *= 0.45
    rng = np.random.default_rng(1)
    probs = peers.softmax(rng.normal(size=targets.shape) @ features.T)
    targets, face_targets = probs @ features, rng.dirichlet(np.ones(8), batch_size) @ features[:8]

    def make_implementation(
        interior_fraction: float,
    ) -> Callable[[], tuple[jaxent.Solution, np.ndarray]]:
        mixed_targets = targets.copy()
        mixed_targets[::100] = (face_targets + interior_fraction * (targets - face_targets))[::100]

        def solve() -> tuple[jaxent.Solution, np.ndarray]:
            solution = jaxent.fit(features, mixed_targets, tol=TOL)
            return solution, mixed_targets

        return solve

    def compute_error(result: tuple[jaxent.Solution, np.ndarray]) -> float:
        solution, mixed_targets = result
        return peers.compute_residual(
            features, mixed_targets[solution.success], solution.probs[solution.success]
        )

    implementations = {
        "jaxent": make_implementation(1),
        "jaxent, 1% at 1e-6 from a face": make_implementation(1e-6),
        "jaxent, 1% on a face": make_implementation(0),
        "jaxent, 1% infeasible": make_implementation(-0.01),
    }
    return Job(f"{batch_size:,} fits of 64 × 8", implementations, compute_error)


def make_rates_job(batch_size: int = 10_000, state_count: int = 64, feature_count: int = 8) -> Job:
    features, targets = generate_uniform_batch(batch_size, state_count, feature_count)
    expected = wrap_in_loop(peers.compute_numpy_rate)(features, targets[:100])

    def compute_rates(features: Array, targets: Array) -> Scalar:
        return jaxent.rate(features, targets).eigenvalue

    implementations: dict[str, Callable[[], Any]] = {
        "jaxent": partial(compute_rates, features, targets),
        "jaxent under jit and vmap": partial(make_traced(compute_rates), features, targets),
        "NumPy loop": lambda: wrap_in_loop(peers.compute_numpy_rate)(features, targets),
    }
    title = f"{batch_size:,} rates of {state_count} × {feature_count}"
    return Job(title, implementations, lambda rates: np.abs(rates[:100] - expected).max())
