"""The position of the targets in the features' convex hull, by an exact simplex method."""

import random
from collections.abc import Sequence

from flint import fmpq, fmpq_mat, fmpz, fmpz_mat

from jaxent.algebra.arithmetic import IntegerRows
from jaxent.algebra.toric.lattice import build_design_matrix, find_independent_columns, take_columns


def find_face_states(features: IntegerRows, targets: Sequence[fmpq]) -> list[int] | None:
    """Return the states on the smallest face that contains `targets`, or None if there is none."""
    states = list(range(len(features)))
    while True:
        rows = [features[state] for state in states]
        depth, normal = _compute_depth(rows, targets)
        if depth != 0:
            return states if depth > 0 else None
        slacks = (build_design_matrix(rows) * _make_column(normal)).entries()
        states = [state for state, slack in zip(states, slacks, strict=True) if slack == 0]


def find_conflict(features: IntegerRows, targets: Sequence[fmpq]) -> dict[int, fmpq]:
    """Find a direction that separates infeasible `targets` from the hull.

    Returns:
        The direction's non-zero entries by feature index. No proper subset of these features is
        infeasible.
    """

    def find_direction(indices: list[int]) -> dict[int, fmpq]:
        selected_targets = [targets[i] for i in indices]
        depth, normal = _compute_depth(take_columns(features, indices), selected_targets)
        if depth >= 0:
            return {}
        return {i: -weight for i, weight in zip(indices, normal[1:], strict=True) if weight != 0}

    direction = find_direction(list(range(len(targets))))
    for feature in list(direction):
        if feature in direction:
            direction = find_direction([i for i in direction if i != feature]) or direction
    return direction


def _make_column(values: Sequence[int | fmpz | fmpq]) -> fmpq_mat:
    return fmpq_mat(len(values), 1, list(values))


def _compute_depth(features: IntegerRows, targets: Sequence[fmpq]) -> tuple[fmpq, list[fmpq]]:
    """Locate `targets` relative to the convex hull of the rows of `features`.

    Returns:
        `depth`, which is positive in the relative interior, zero on the boundary and negative
        outside, and `normal`. If `depth <= 0`, `normal` has the coefficients of an affine function
        that equals `depth` at `targets` and is non-negative at every state.
    """
    design, design_targets = build_design_matrix(features), [fmpq(1), *targets]
    rows, columns = design.tolist(), find_independent_columns(design)
    if len(columns) < len(design_targets):
        relations = design.nullspace()[0].transpose()
        violations = (relations * _make_column(design_targets)).entries()
        for relation, violation in zip(relations.tolist(), violations, strict=True):
            if violation != 0:
                return fmpq(-1), [-entry / violation for entry in relation]
    depth, duals = _run_simplex(take_columns(rows, columns), [design_targets[i] for i in columns])
    normal = dict(zip(columns, duals, strict=False))
    return depth, [normal.get(i, fmpq(0)) for i in range(len(design_targets))]


def _run_simplex(points: list[list[fmpz]], target: list[fmpq]) -> tuple[fmpq, list[fmpq]]:
    """Maximise t such that `target − t · centre` is in the cone of `points`; stop once t > 0.

    `centre` is the sum of a spanning set of points, so that set gives a feasible initial basis.

    Returns:
        t and the dual variables, which are omitted if t > 0.
    """
    matrix = fmpz_mat(points)
    basis = [points[j] for j in find_independent_columns(matrix.transpose())]
    centre = [sum(column, fmpz(0)) for column in zip(*basis, strict=True)]
    weights = fmpq_mat(basis).transpose().solve(_make_column(target)).entries()
    del basis[weights.index(min(weights))]
    basis.insert(0, centre)
    objective = _make_column([1] + [0] * (len(target) - 1))
    rng = random.Random(0)
    while True:
        basis_matrix = fmpq_mat(basis)
        weights = basis_matrix.transpose().solve(_make_column(target)).entries()
        if weights[0] > 0:
            return weights[0], []
        duals = basis_matrix.solve(objective)
        reduced_costs = (matrix * duals.numer_denom()[0]).entries()
        if min(reduced_costs) >= 0:
            return weights[0], duals.entries()
        entering = points[reduced_costs.index(min(reduced_costs))]
        direction = basis_matrix.transpose().solve(_make_column(entering)).entries()
        # Break ties at random, so that a degenerate linear program does not cycle.
        ratios = [
            (weights[i] / direction[i], rng.random(), i)
            for i in range(1, len(basis))
            if direction[i] > 0
        ]
        basis[min(ratios)[2]] = entering
