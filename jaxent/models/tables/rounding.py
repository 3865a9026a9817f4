"""Rounds a table to integers while preserving its margins.

Each cell is first rounded independently. An integer program then repairs the margins by reversing
the rounding of the cells that were nearest to the rounding threshold. While that program is
infeasible, it is solved again with three times as many candidate cells.
"""

import time
from collections.abc import Callable

import numpy as np
from scipy import sparse, special
from scipy.optimize import Bounds, LinearConstraint, milp

from jaxent.errors import ConvergenceError, InfeasibleError
from jaxent.problem.features.indicators import build_incidence_matrix
from jaxent.problem.features.margins import Margins

MAX_NONZERO_CELLS = 5_000_000
_TIMEOUT_SECONDS = 60
_INTEGER_TOLERANCE = 1e-6
_MIN_CANDIDATE_COUNT = 2000
_MILP_STATUS_INFEASIBLE = 2


def round_table(
    features: Margins,
    masses: np.ndarray,
    targets: np.ndarray,
    describe_constraint: Callable[[int], str],
    rng: np.random.Generator | None,
) -> np.ndarray:
    """Return integers near `masses` whose margins are `targets`, at random if `rng` is given."""
    _require_integer_targets(targets, describe_constraint)
    cells, table = np.flatnonzero(masses), np.zeros(len(masses), np.int64)
    if len(cells) > MAX_NONZERO_CELLS:
        raise ValueError(
            f"at most {MAX_NONZERO_CELLS:,} non-zero cells can be rounded, and the table has "
            f"{len(cells):,}"
        )
    incidence = build_incidence_matrix(features.compute_levels(cells), features.widths)
    floors = np.floor(masses[cells] + _INTEGER_TOLERANCE)
    fractions = masses[cells] - floors
    # A cell rounds up if its score is positive, and reversing that costs the score's magnitude.
    scores = fractions - 0.5
    if rng is not None:
        # Pareto sampling: reversing the cells whose scores are nearest 0 keeps each probability of
        # rounding up close to the cell's fractional part.
        scores = special.logit(fractions.clip(_INTEGER_TOLERANCE)) - rng.logistic(size=len(cells))
    is_fractional = fractions > _INTEGER_TOLERANCE
    rounded = floors + (is_fractional & (scores > 0))
    deficits = np.rint(targets) - rounded @ incidence
    if deficits.any():
        rounded += _repair_margins(incidence, deficits, rounded, scores, is_fractional)
    table[cells] = rounded
    return table


def _require_integer_targets(
    targets: np.ndarray, describe_constraint: Callable[[int], str]
) -> None:
    is_fractional = abs(targets - np.rint(targets)) > _INTEGER_TOLERANCE + 1e-14 * targets
    if (is_invalid := is_fractional | (targets > 2**53)).any():
        index = int(is_invalid.argmax())
        raise ValueError(
            f"the target of {describe_constraint(index)} is {targets[index]:.12g}, but an integer "
            "table needs integer margins, of at most 2⁵³"
        )


def _repair_margins(
    incidence: sparse.csr_array,
    deficits: np.ndarray,
    rounded: np.ndarray,
    scores: np.ndarray,
    is_fractional: np.ndarray,
) -> np.ndarray:
    """Return the integer change to each cell that adds `deficits` to the margins."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS

    def solve_integer_program(
        cells: np.ndarray, signs: np.ndarray, costs: np.ndarray, upper_bounds: np.ndarray
    ) -> np.ndarray | None:
        """Return the changes, or None if infeasible. Variable i adds `signs[i]` to `cells[i]`."""
        constraint = LinearConstraint((incidence[cells] * signs[:, None]).T, deficits, deficits)
        options = {"time_limit": max(deadline - time.monotonic(), 0), "mip_rel_gap": 0.5}
        bounds = Bounds(0, upper_bounds)
        result = milp(costs, integrality=1, bounds=bounds, constraints=constraint, options=options)
        if result.x is not None:
            return np.bincount(cells, signs * np.rint(result.x), len(rounded))
        if result.status != _MILP_STATUS_INFEASIBLE:
            raise ConvergenceError(f"no integer table was found in {_TIMEOUT_SECONDS} seconds")
        return None

    flip_costs, flip_signs = abs(scores), np.where(scores > 0, -1, 1)
    # The shuffle spreads candidates of equal cost over the whole table.
    candidates = np.random.default_rng(0).permutation(np.flatnonzero(is_fractional))
    candidates = candidates[np.argsort(flip_costs[candidates], kind="stable")]
    candidate_count, tried_count = _MIN_CANDIDATE_COUNT + 2 * int(abs(deficits).sum()), 0
    while tried_count < len(candidates):
        cells = candidates[:candidate_count]
        changes = solve_integer_program(
            cells, flip_signs[cells], flip_costs[cells], np.ones(len(cells))
        )
        if changes is not None:
            return changes
        candidate_count, tried_count = 3 * candidate_count, candidate_count

    # No choice of floors and ceilings satisfies the margins. Give each cell two more variables,
    # at a higher cost: an unbounded increase, and a decrease as far as 0.
    cell_count = len(rounded)
    max_flips = np.where(is_fractional, 1.0, 0)
    max_decreases = rounded - (is_fractional & (scores > 0))
    changes = solve_integer_program(
        np.tile(np.arange(cell_count), 3),
        np.concatenate([flip_signs, np.repeat([1, -1], cell_count)]),
        np.append(flip_costs, np.full(2 * cell_count, 1 + 4 * flip_costs.max())),
        np.concatenate([max_flips, np.full(cell_count, np.inf), max_decreases]),
    )
    if changes is None:
        raise InfeasibleError("no integer table has these margins and these zero cells")
    return changes
