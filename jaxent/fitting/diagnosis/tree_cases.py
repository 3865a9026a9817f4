"""Classifies hard cases on a junction tree, by one linear program over the cliques' cells.

Newton's method, the probe of other problems, would take longer here than that program.
"""

import jax
import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from jaxent.driver.run import Outcome
from jaxent.driver.status import Status, is_success
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch, set_rows, take_rows
from jaxent.fitting.diagnosis.conflicts import find_certificate
from jaxent.fitting.diagnosis.outcomes import replace_status
from jaxent.fitting.diagnosis.polytope import (
    MAX_LINEAR_PROGRAM_ENTRIES,
    Polytope,
    solve_linear_program,
)
from jaxent.fitting.trees import run_on_tree
from jaxent.solvers.newton import NewtonCG

_AUTO_MAX_STEPS = 1000
# A solver that has reached this residual is unlikely to be converging to a face.
_FAST_RESIDUAL = 1e-7
# The linear program's total mass. HiGHS's absolute tolerance is then 1e-15 of the total.
_TOTAL_MASS = 1e5
# A cell that cannot have this fraction of the mass counts as forced to zero.
_MIN_MASS = 1e-11


def classify_tree_cases(
    batch: Batch, outcome: Outcome, indices: Int[np.ndarray, " hard_cases"], is_auto_solver: bool
) -> Outcome:
    """Return `outcome` with final results in the rows at `indices`, as `classify_hard_cases`."""
    elements = (jax.device_get((batch.take(i), take_rows(outcome, i))) for i in indices)
    results = [_classify_task(task, row, is_auto_solver) for task, row in elements]
    return set_rows(outcome, indices, jax.tree.map(lambda *fields: np.stack(fields), *results))


def _classify_task(task: Task, outcome: Outcome, is_auto_solver: bool) -> Outcome:
    """Prove that one problem is infeasible, or find its face and solve it again on that face."""
    ridge = task.problem.penalty.ridge
    if ridge is not None and ridge.all():
        return _resume_fit(task, outcome, True) if is_auto_solver else outcome
    if is_auto_solver and not is_success(outcome.status) and outcome.residual <= _FAST_RESIDUAL:
        outcome = _continue_run(task.replace(max_steps=_AUTO_MAX_STEPS // 4), outcome, False)
        if is_success(outcome.status) and not outcome.needs_interior_check:
            return outcome

    support, has_succeeded = None, is_success(outcome.status)
    if task.problem.features.entry_count <= MAX_LINEAR_PROGRAM_ENTRIES:
        polytope = Polytope.from_problem(task.problem)
        support = _find_support(polytope, len(outcome.support))
        is_unresolved, params = support is None and not has_succeeded, np.asarray(outcome.params)
        if is_unresolved and find_certificate(polytope, float(task.tol), params) is not None:
            return replace_status(outcome, Status.INFEASIBLE)
    if support is None:
        return _resume_fit(task, outcome, False) if is_auto_solver else outcome

    has_new_zeros = np.any(~support & (outcome.masses > 0))
    if has_succeeded and not has_new_zeros:
        is_boundary = np.any(~support[polytope.state_indices])
        status = Status.BOUNDARY if is_boundary else Status.CONVERGED
        return replace_status(outcome, status)._replace(support=support)
    face_task = task.replace(support=support)
    if is_auto_solver:
        face_outcome = _resume_fit(face_task, replace_status(outcome, Status.NOT_CONVERGED), True)
    elif has_new_zeros:
        face_outcome = run_on_tree(face_task, True)
    else:
        return outcome
    if is_success(face_outcome.status):
        return face_outcome
    if has_succeeded:
        return outcome
    return replace_status(face_outcome, Status.NOT_CONVERGED)


def _resume_fit(task: Task, outcome: Outcome, is_support_final: bool) -> Outcome:
    """Continue an unconverged `outcome` with the default solver, and then by Newton's method."""
    for solver, max_steps in (task.solver, _AUTO_MAX_STEPS), (NewtonCG(), NewtonCG.max_steps):
        if outcome.status == Status.NOT_CONVERGED:
            next_task = task.replace(solver=solver, max_steps=max_steps)
            outcome = _continue_run(next_task, outcome, is_support_final)
    return outcome


def _continue_run(task: Task, outcome: Outcome, is_support_final: bool) -> Outcome:
    """Run `task` from the multipliers of `outcome`, and add the steps of both."""
    result = run_on_tree(task.replace(init=outcome.params), is_support_final)
    return result._replace(steps=outcome.steps + result.steps)


def _find_support(polytope: Polytope, state_count: int) -> Bool[np.ndarray, " states"] | None:
    """Find the cells that can have mass, or return None if no solution was found.

    Each mass is the sum of two variables. The program maximises the sum of the first ones, which
    are at most `_MIN_MASS`.
    """
    assert polytope.tree is not None
    assert polytope.normalisers is not None
    matrix = sparse.csr_array(polytope.matrix)
    is_allowed = np.zeros(state_count, bool)
    is_allowed[polytope.state_indices] = matrix @ (polytope.upper <= 0) == 0
    rows = np.flatnonzero(polytope.tree.propagate_zeros(is_allowed)[polytope.state_indices])
    if not len(rows):
        return None

    def split_variables(constraints: sparse.sparray) -> sparse.csr_array:
        return sparse.hstack([sparse.csc_array(constraints)[:, rows]] * 2, format="csr")

    totals = split_variables(matrix.T)
    lower, upper = _TOTAL_MASS * polytope.lower, _TOTAL_MASS * polytope.upper
    couplings, coupling_totals = polytope.build_equalities()
    is_equality = lower == upper
    bounds = np.concatenate([upper, -lower])
    is_inequality = np.isfinite(bounds) & ~np.tile(is_equality, 2)
    result = solve_linear_program(
        np.repeat([-1.0, 0.0], len(rows)),
        may_be_infeasible=True,
        A_eq=sparse.vstack([totals[is_equality], split_variables(couplings)]),
        b_eq=np.concatenate([upper[is_equality], _TOTAL_MASS * coupling_totals]),
        A_ub=sparse.vstack([totals, -totals], format="csr")[is_inequality],
        b_ub=bounds[is_inequality],
        bounds=np.repeat([[0, _MIN_MASS * _TOTAL_MASS], [0, np.inf]], len(rows), axis=0),
    )
    if result is None:
        return None
    has_mass = result.x[: len(rows)] > _MIN_MASS * _TOTAL_MASS / 1000
    # A target that is too small for the program to resolve keeps its cells.
    matrix = matrix[rows]
    has_mass |= matrix @ ((has_mass @ matrix == 0) & (lower > 0)) > 0
    support = np.zeros(state_count, bool)
    support[polytope.state_indices[rows[has_mass]]] = True
    return support
