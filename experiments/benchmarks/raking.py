"""The raking job: a sample with eight categorical variables of 2 to 20 levels.

Every solver takes the problem and a tolerance on the largest relative error of a margin, starts
from the same frame, and returns the weights. The peers are `weightipy` and `balance`.
"""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

import jaxent
from jaxent.typing import Array

LEVELS = (2, 3, 4, 5, 7, 10, 15, 20)


@dataclass(frozen=True, eq=False)
class RakingProblem:
    frame: pd.DataFrame
    targets: dict[str, np.ndarray]


def make_problem(
    row_count: int = 1_000_000, seed: int = 0, levels: Sequence[int] = LEVELS
) -> RakingProblem:
    """Generate variables that share a latent trait, so that raking needs several passes."""
    rng = np.random.default_rng(seed)
    trait, columns, targets = rng.normal(size=row_count), {}, {}
    for level_count in levels:
        score = 0.5 * trait + rng.normal(size=row_count)
        columns[f"v{level_count}"] = pd.qcut(score, level_count, labels=False)
        targets[f"v{level_count}"] = row_count * rng.dirichlet(np.full(level_count, 20))
    return RakingProblem(pd.DataFrame(columns), targets)


def compute_residual(problem: RakingProblem, weights: np.ndarray) -> float:
    return max(
        np.abs(np.bincount(problem.frame[name], weights) / target - 1).max()
        for name, target in problem.targets.items()
    )


def solve_jaxent(problem: RakingProblem, tol: float) -> Array:
    targets = {name: dict(enumerate(target)) for name, target in problem.targets.items()}
    return jaxent.rake(problem.frame, targets, tol=tol).values


def _rake_in_place(
    codes: list[np.ndarray], targets: Collection[np.ndarray], weights: np.ndarray, tol: float
) -> int:
    """Rake `weights` in place, and return the number of passes over the variables."""
    max_error, pass_count = np.inf, 0
    while max_error > tol:
        max_error, pass_count = 0, pass_count + 1
        for variable_codes, target in zip(codes, targets, strict=True):
            factors = target / np.bincount(variable_codes, weights, len(target))
            weights *= factors.take(variable_codes)
            max_error = max(max_error, np.abs(factors - 1).max())
    return pass_count


def _get_codes(problem: RakingProblem) -> list[np.ndarray]:
    return [np.ascontiguousarray(problem.frame[name]) for name in problem.targets]


def solve_numpy(problem: RakingProblem, tol: float) -> np.ndarray:
    weights = np.ones(len(problem.frame))
    _rake_in_place(_get_codes(problem), problem.targets.values(), weights, tol)
    return weights


def solve_numpy_collapsed(problem: RakingProblem, tol: float) -> np.ndarray:
    """Run the loop of `solve_numpy` on the distinct rows only."""
    cells = np.ravel_multi_index(_get_codes(problem), LEVELS)
    counts = np.bincount(cells)
    occupied_cells = np.flatnonzero(counts)
    masses, ratios = counts[occupied_cells].astype(float), np.empty(len(counts))
    codes = [
        np.ascontiguousarray(variable_codes)
        for variable_codes in np.unravel_index(occupied_cells, LEVELS)
    ]
    _rake_in_place(codes, problem.targets.values(), masses, tol)
    ratios[occupied_cells] = masses / counts[occupied_cells]
    return ratios.take(cells)


@functools.lru_cache(maxsize=1)
def _count_required_passes(problem: RakingProblem, tol: float) -> int:
    return _rake_in_place(
        _get_codes(problem), problem.targets.values(), np.ones(len(problem.frame)), tol
    )


def solve_weightipy(problem: RakingProblem, tol: float) -> np.ndarray:
    """Run a fixed number of passes, since it has no tolerance. Only the first call counts them."""
    import weightipy

    percentages = {name: dict(enumerate(100 * t / t.sum())) for name, t in problem.targets.items()}
    settings = {"max_iterations": _count_required_passes(problem, tol), "convcrit": 0}
    scheme = weightipy.scheme_from_dict(percentages, rim_params=settings)
    return weightipy.weight(problem.frame, scheme).to_numpy()


def solve_balance(problem: RakingProblem, tol: float) -> np.ndarray:
    from balance.weighting_methods.rake import rake

    population = _build_population(problem)
    weights, frame = pd.Series(1.0, problem.frame.index), problem.frame.astype(str)
    settings = {"convergence_rate": tol, "rate_tolerance": 0, "transformations": None}
    result = rake(frame, weights, population.drop(columns="weight"), population.weight, **settings)
    return np.asarray(result["weight"])


def _build_population(problem: RakingProblem) -> pd.DataFrame:
    """Build a weighted frame whose margins are the targets, by cutting at their cumulative sums."""
    cumulative_targets = {name: target.cumsum() for name, target in problem.targets.items()}
    cuts = np.unique(
        np.concatenate(
            [[0, len(problem.frame)], *(sums[:-1] for sums in cumulative_targets.values())]
        )
    )
    levels = {
        name: sums.searchsorted(cuts[:-1], "right") for name, sums in cumulative_targets.items()
    }
    return pd.DataFrame(levels).astype(str).assign(weight=np.diff(cuts))


SOLVERS = {
    "jaxent": solve_jaxent,
    "NumPy loop": solve_numpy,
    "NumPy loop, collapsed": solve_numpy_collapsed,
    "weightipy": solve_weightipy,
    "balance": solve_balance,
}
