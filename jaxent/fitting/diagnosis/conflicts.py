"""Finds certificates of infeasibility, and reduces them to an irreducible set of constraints.

A certificate is a direction `d`, with one entry for each constraint, such that `d · targets`
exceeds `d · moments` for every valid vector of masses (Farkas' lemma).
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxent.fitting.diagnosis.polytope import (
    MAX_LINEAR_PROGRAM_ENTRIES,
    Polytope,
    compute_row_scales,
    count_nonzeros,
    divide_rows,
    solve_linear_program,
    to_dense,
)

Direction = Float[np.ndarray, " constraints"]

# The total size of the linear programs that may be solved to make one conflict irreducible. Each
# program counts as its number of entries plus a fixed overhead.
_MAX_REDUCTION_ENTRIES, _OVERHEAD_ENTRIES = 20_000_000, 20_000
# A score below this is within the round-off of the linear program.
_NEGLIGIBLE_SCORE = 1e-9


def find_certificate(polytope: Polytope, tol: float, params: Direction) -> Direction | None:
    """Find a certificate, in the polytope's units, that the violation exceeds `tol`.

    Args:
        polytope: The constraints.
        tol: The largest violation that still counts as feasible.
        params: A solver's last multipliers, in the user's units. They are tried first, because they
            often diverge along a certificate.

    Returns:
        The certificate, or None if none was found.
    """
    candidate = np.nan_to_num(params * polytope.units, posinf=0, neginf=0)
    if _is_certificate(polytope, candidate, tol):
        return candidate
    is_bounded = np.isfinite(polytope.lower) | np.isfinite(polytope.upper)
    return _solve_for_certificate(polytope, np.flatnonzero(is_bounded), tol)


def find_minimal_certificate(
    polytope: Polytope, tol: float, params: Direction
) -> tuple[Direction | None, bool]:
    """Call `find_certificate`, and remove constraints for as long as the rest stay infeasible.

    Returns:
        The certificate or None, and whether its constraints were proved to be irreducible.
    """
    constraint_count = len(polytope.units)
    for index, sign in _list_range_violations(polytope):
        unit_vector = sign * (np.arange(constraint_count) == index)
        if _is_certificate(polytope, unit_vector, tol):
            return unit_vector, True
    direction = find_certificate(polytope, tol, params)
    if direction is None:
        return None, False
    required: set[int] = set()
    remaining_entries, overhead_entries = _MAX_REDUCTION_ENTRIES, _OVERHEAD_ENTRIES
    if polytope.tree is not None:
        overhead_entries += polytope.build_equalities()[0].nnz
    while untested := set(np.flatnonzero(direction).tolist()) - required:
        candidate_index = min(untested, key=np.abs(direction).__getitem__)
        other_indices = np.setdiff1d(np.flatnonzero(direction), [candidate_index])
        entry_count = count_nonzeros(polytope.matrix[:, other_indices])
        remaining_entries -= entry_count + overhead_entries
        if remaining_entries < 0 or entry_count > MAX_LINEAR_PROGRAM_ENTRIES:
            return direction, False
        reduced_direction = _solve_for_certificate(polytope, other_indices, tol)
        if reduced_direction is None:
            required.add(candidate_index)
        else:
            direction = reduced_direction
    return direction, True


def _list_range_violations(polytope: Polytope) -> list[tuple[int, float]]:
    """List the index of each target outside its feature's range, with 1 if above or -1 if below."""
    low, high = to_dense(polytope.matrix.min(axis=0)), to_dense(polytope.matrix.max(axis=0))
    if polytope.normalisers is None:
        low, high = np.where(low < 0, -np.inf, 0), np.where(high > 0, np.inf, 0)
    above, below = np.flatnonzero(polytope.lower > high), np.flatnonzero(polytope.upper < low)
    return [(int(index), 1.0) for index in above] + [(int(index), -1.0) for index in below]


def _is_certificate(polytope: Polytope, direction: Direction, tol: float) -> bool:
    """Verify `direction` by direct computation, independently of the solver that produced it."""
    if not direction.any():
        return False
    direction = direction / np.abs(direction).sum()
    is_nonzero = direction != 0
    bounds = np.where(direction > 0, polytope.lower, polytope.upper)
    min_required = direction[is_nonzero] @ bounds[is_nonzero]
    scores = polytope.matrix @ direction
    if polytope.normalisers is not None:
        max_attainable = polytope.maximise_scores(scores)
    else:
        low, high = polytope.mass_bounds
        # A score that is positive only by round-off must not be multiplied by an infinite bound.
        high = np.where(np.isinf(high) & (scores < _NEGLIGIBLE_SCORE), low + 10, high)
        max_attainable = scores @ np.where(scores > 0, high, low)
    return bool(min_required - max_attainable > tol + 4 * polytope.resolution)


def _solve_for_certificate(
    polytope: Polytope, indices: Int[np.ndarray, " selected"], tol: float
) -> Direction | None:
    """Minimise the largest violation of the constraints at `indices`, by a linear program.

    The program's dual variables are the certificate.
    """
    matrix = polytope.matrix[:, indices]
    if not len(indices) or count_nonzeros(matrix) > MAX_LINEAR_PROGRAM_ENTRIES:
        return None
    # The variables are the masses times these scales, so that an outlier's small mass is resolved.
    # One more variable, the last, is the largest violation.
    row_scales = compute_row_scales(matrix)
    rows = sparse.csr_array(divide_rows(matrix, row_scales).T)
    b_ub = np.concatenate([polytope.upper[indices], -polytope.lower[indices]])
    is_finite, state_count = np.isfinite(b_ub), rows.shape[1]
    a_ub = sparse.hstack([sparse.vstack([rows, -rows]), -np.ones((len(b_ub), 1))], format="csr")
    equalities = {}
    if polytope.normalisers is not None:
        a_eq, b_eq = polytope.build_equalities()
        scaling = sparse.diags_array(1 / row_scales, shape=(state_count, state_count + 1))
        equalities = {"A_eq": a_eq @ scaling, "b_eq": b_eq}
    bounds = np.vstack([np.column_stack(polytope.mass_bounds) * row_scales[:, None], [0, np.inf]])
    cost = np.append(np.zeros(state_count), 1)
    result = solve_linear_program(
        cost, A_ub=a_ub[is_finite], b_ub=b_ub[is_finite], bounds=bounds, **equalities
    )
    if result is None:
        return None
    duals = np.zeros(len(b_ub))
    duals[is_finite] = np.where(result.ineqlin.marginals < -1e-14, result.ineqlin.marginals, 0)
    direction = np.zeros(len(polytope.units))
    direction[indices] = np.subtract(*np.split(duals, 2))
    return direction if _is_certificate(polytope, direction, tol) else None
