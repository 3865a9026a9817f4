"""Jobs for feature induction, and for a sweep over problems of different sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

import jaxent
from experiments.benchmarks.first_calls import run_uncached
from experiments.benchmarks.fit_peers import TOL
from experiments.benchmarks.harness import Job
from experiments.common import DATA_DIRECTORY

FEATURE_COUNT = 20
# The L2 weight of a candidate whose range is 1. It keeps every multiplier finite.
RIDGE = 1e-4

# The selected columns, and the fitted probabilities.
Result = tuple[np.ndarray, np.ndarray]


def load_species(site_count: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return candidates scaled to [0, 1] and observed rows: of Bradypus, or of synthetic sites."""
    if site_count is None:
        sites = pd.read_csv(DATA_DIRECTORY / "species/bradypus.csv", dtype={"ecoreg": "category"})
        observed = np.flatnonzero(sites.pop("presence"))
    else:
        rng = np.random.default_rng(0)
        sites = pd.DataFrame(rng.random((site_count, 6)))
        probs = softmax(np.sin(sites.to_numpy() * np.arange(2, 8)).sum(axis=1))
        observed = rng.choice(site_count, 2000, p=probs)
    matrix = jaxent.build_candidates(sites).to_numpy()
    return np.ascontiguousarray((matrix - matrix.min(axis=0)) / np.ptp(matrix, axis=0)), observed


def compute_numpy_gains(offsets: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Solve for every candidate's multiplier by Newton's method, dropping those that finish."""
    multipliers, gains = np.zeros((2, len(offsets)))
    active = np.arange(len(offsets))
    while len(active):
        rows, current = offsets[active], multipliers[active]
        weights = np.exp(rows * current[:, None]) if current.any() else np.ones_like(rows)
        totals = weights @ probs
        weights *= rows
        means = weights @ probs / totals
        weights *= rows
        gradient = means + RIDGE * current
        step = gradient / (weights @ probs / totals - means**2 + RIDGE)
        gains[active] = -np.log(totals) - RIDGE * current**2 / 2
        multipliers[active] -= np.clip(step, -2, 2)
        active = active[gradient * step > 1e-10]
    return gains


def solve_numpy_newton(offsets: np.ndarray, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    def compute_objective(params: np.ndarray) -> float:
        return logsumexp(params @ offsets) + RIDGE * params @ params / 2

    while True:
        probs = softmax(params @ offsets)
        means = offsets @ probs
        if np.abs(gradient := means + RIDGE * params).max() <= TOL:
            return params, probs
        hessian = (offsets * probs) @ offsets.T - np.outer(means, means)
        step = np.linalg.solve(hessian + RIDGE * np.eye(len(params)), gradient)
        objective = compute_objective(params)
        while compute_objective(params - step) > objective + 1e-13:
            step /= 2
        params = params - step


def induce_numpy(candidates: np.ndarray, observed: np.ndarray) -> Result:
    offsets = np.ascontiguousarray((candidates - candidates[observed].mean(axis=0)).T)
    selected: list[int] = []
    params, probs = np.zeros(0), np.full(len(candidates), 1 / len(candidates))
    for _ in range(FEATURE_COUNT):
        gains = compute_numpy_gains(offsets, probs)
        gains[selected] = -np.inf
        selected.append(int(gains.argmax()))
        params, probs = solve_numpy_newton(offsets[selected], np.append(params, 0))
    return np.array(selected), probs


def induce_jaxent(candidates: np.ndarray, observed: np.ndarray, **options: Any) -> Result:
    result = jaxent.induce_features(
        candidates, observed, max_features=FEATURE_COUNT, tol=TOL, progress=False, **options
    )
    return np.asarray(result.selected), np.asarray(result.model.probs)


def make_induction_job(site_count: int | None = None) -> Job:
    """Compare warm times. The error is from the fit of the NumPy loop's selection."""
    candidates, observed = load_species(site_count)
    results: dict[str, Result] = {}

    def run_numpy() -> Result:
        results["expected"] = induce_numpy(candidates, observed)
        return results["expected"]

    def compute_error(result: Result) -> float:
        return np.abs(result[1] - (results.get("expected") or run_numpy())[1]).sum()

    implementations = {
        "jaxent": partial(induce_jaxent, candidates, observed, penalty=jaxent.L2(RIDGE)),
        "NumPy loop": run_numpy,
    }
    return Job(
        "{:,} sites × {:,} candidates".format(*candidates.shape), implementations, compute_error
    )


def make_first_induction_job(slack: float | None = None, site_count: int | None = None) -> Job:
    """Compare an induction with one fit of the features that it selects. Both compile each time."""
    candidates, observed = load_species(site_count)
    selected, expected = induce_jaxent(candidates, observed, slack=slack)

    def fit_selected() -> float:
        model = jaxent.fit_samples(candidates[:, selected], observed, slack=slack, tol=TOL)
        return np.abs(model.probs - expected).sum()

    def induce() -> float:
        return np.abs(induce_jaxent(candidates, observed, slack=slack)[1] - expected).sum()

    implementations = {
        "jaxent, one fit": partial(run_uncached, fit_selected),
        "jaxent, induction": partial(run_uncached, induce),
    }
    return Job(f"{FEATURE_COUNT} features, slack {slack}", implementations, float, is_cold=False)


def generate_problem(state_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([state_count, seed])
    features = rng.random((state_count, state_count.bit_length()))
    return features, rng.dirichlet(np.ones(state_count)) @ features


def make_padded_sweep_job(solvers: tuple[str, ...] = ("gis", "iis", "newton", "lbfgs")) -> Job:
    """Compare a sweep over 4 sizes and 16 seeds with a Python loop over the same fits."""
    sizes, seeds = [16, 32, 64, 128], range(16)

    def compute_residual(problem: jaxent.Problem, solver: str, seed: int) -> Any:
        return jaxent.solve(problem, solver=solver, tol=TOL).residual

    def run_loop() -> list[Any]:
        problems = [generate_problem(size, seed) for size in sizes for seed in seeds]
        return [jaxent.fit(*p, solver=name, tol=TOL).residual for p in problems for name in solvers]

    grid: Any = {"problem": jaxent.PaddedProblems(sizes, generate_problem), "solver": solvers}
    implementations: dict[str, Callable[[], Any]] = {
        "jaxent, sweep": lambda: (
            jaxent.sweep(compute_residual, grid, seeds=seeds, progress=False).value
        ),
        "jaxent, loop": run_loop,
    }
    return Job(f"4 sizes × {len(solvers)} solvers × 16 seeds", implementations, np.max)
