"""Classifies hard cases: fits that did not converge, or that failed the interior test.

All hard cases of a batch are first solved again by Newton's method, which is called the probe. Only
those that the probe does not show to be interior are then examined one at a time, on the host.
"""

import math

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxent.driver.run import Outcome
from jaxent.driver.status import Status, is_success
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch, set_rows, take_rows
from jaxent.execution.precision import get_array_namespace
from jaxent.fitting.diagnosis.conflicts import find_certificate
from jaxent.fitting.diagnosis.faces import find_forced_zeros
from jaxent.fitting.diagnosis.outcomes import replace_status
from jaxent.fitting.diagnosis.polytope import MAX_POLYTOPE_ENTRIES, Polytope
from jaxent.fitting.diagnosis.tree_cases import classify_tree_cases
from jaxent.fitting.eager import run_eagerly
from jaxent.fitting.inputs import PROBE_TOL, make_probe_task
from jaxent.problem.families.tree import Tree
from jaxent.solvers.coordinates import Whitened
from jaxent.solvers.newton import Newton
from jaxent.solvers.registry import select_newton
from jaxent.typing import Array

_WHITENED_TOL, _WHITENED_MAX_STEPS, _MAX_WHITENED_ENTRIES = 1e-15, 50, 2_000_000
# An iterate shows which states have mass only if its residual is below this.
_MAX_FACE_RESIDUAL = 1e-9


def classify_hard_cases(
    batch: Batch,
    outcome: Outcome,
    indices: Int[np.ndarray, " hard_cases"],
    is_auto_solver: bool,
    is_explicit_tol: bool,
) -> Outcome:
    """Return `outcome` with final results in the rows at `indices`.

    Args:
        batch: The tasks.
        outcome: Their outcomes, with a row for each.
        indices: The rows to classify.
        is_auto_solver: Whether jaxent selected the solver, so that it may return the result of
            another one.
        is_explicit_tol: Whether the user set `tol`. If not, it is raised to the rounding error of
            the input when solving on a face.
    """
    if isinstance(batch.tree.problem.family, Tree):
        return classify_tree_cases(batch, outcome, indices, is_auto_solver)
    task = batch.take(indices)
    newton = select_newton(task.problem.features)
    probe_task = make_probe_task(task)
    probes, rows = run_eagerly(Batch(probe_task), batch.size), take_rows(outcome, indices)
    xp = get_array_namespace(*rows)
    if not Batch(probe_task).shape:
        probes = jax.tree.map(lambda a: xp.broadcast_to(a, (len(indices), *a.shape)), probes)
    if is_auto_solver:
        rows = _select_rows(probes.residual <= task.tol, _merge_retry(probes, rows), rows)
    is_interior = is_success(probes.status) & ~probes.needs_interior_check
    status = xp.where(is_interior & is_success(rows.status), probes.status, rows.status)
    rows = rows._replace(status=status)

    if len(remaining := np.flatnonzero(~np.asarray(is_interior))):
        tasks = Batch(jax.device_get(batch.take(indices[remaining])))
        host_rows, host_probes = jax.device_get(take_rows((rows, probes), remaining))
        results = []
        for index in range(len(remaining)):
            task = tasks.take(index)
            if is_auto_solver:
                task = task.replace(solver=newton, max_steps=newton.max_steps)
            row, probe = take_rows((host_rows, host_probes), index)
            results.append(_classify_on_host(task, row, probe, is_auto_solver, is_explicit_tol))
        rows = set_rows(rows, remaining, jax.tree.map(lambda *fields: np.stack(fields), *results))
    return set_rows(outcome, indices, rows)


def _select_rows(mask: Bool[Array, " rows"], on_true: Outcome, on_false: Outcome) -> Outcome:
    def select_field(a: Array, b: Array) -> Array:
        row_mask = mask.reshape(-1, *(1,) * (b.ndim - 1))
        return get_array_namespace(mask, b).where(row_mask, a, b).astype(b.dtype)

    return jax.tree.map(select_field, on_true, on_false)


def _classify_on_host(
    task: Task, outcome: Outcome, probe: Outcome, is_auto_solver: bool, is_explicit_tol: bool
) -> Outcome:
    """Prove that one problem is infeasible, or find its face and solve it again on that face."""
    has_succeeded, problem, tol = is_success(outcome.status), task.problem, float(task.tol)
    if problem.features.entry_count > MAX_POLYTOPE_ENTRIES:
        is_infeasible = (
            probe.status == Status.INFEASIBLE and not has_succeeded and not probe.residual <= tol
        )
        return replace_status(outcome, Status.INFEASIBLE) if is_infeasible else outcome

    polytope = Polytope.from_problem(problem)
    best = probe if probe.residual <= outcome.residual or np.isnan(outcome.residual) else outcome
    rounding = 8 * polytope.resolution
    if not (has_succeeded or best.residual <= max(tol, rounding)):
        if find_certificate(polytope, tol, np.asarray(probe.params)) is not None:
            return replace_status(outcome, Status.INFEASIBLE)._replace(params=probe.params)
        if is_auto_solver and (whitened := _retry_whitened(task, outcome)).residual <= tol:
            outcome = best = whitened
    if not problem.family.has_faces or not best.residual <= _MAX_FACE_RESIDUAL + rounding:
        return outcome

    masses, params = np.asarray(best.masses), np.asarray(best.params)
    zero_indices = find_forced_zeros(polytope, masses, params, max(float(best.residual), rounding))
    if zero_indices is None:
        return outcome
    support = np.asarray(problem.prior) > 0
    support[zero_indices] = False
    if is_success(outcome.status) and np.array_equal(support, outcome.support):
        outcome = _retry_whitened(task, outcome) if is_auto_solver else outcome
        return replace_status(outcome, Status.BOUNDARY if len(zero_indices) else Status.CONVERGED)
    if not len(zero_indices):
        return outcome
    face_tol = tol if is_explicit_tol else max(tol, rounding)
    face_outcome = run_eagerly(Batch(task.replace(support=support, tol=face_tol)))
    if is_success(face_outcome.status):
        return face_outcome
    if is_success(outcome.status):
        return outcome
    return replace_status(face_outcome, Status.NOT_CONVERGED)


def _merge_retry(retry: Outcome, original: Outcome) -> Outcome:
    """Return a successful `retry` with the steps of both runs, as `BOUNDARY` until classified."""
    return replace_status(retry, Status.BOUNDARY)._replace(steps=original.steps + retry.steps)


def _retry_whitened(task: Task, outcome: Outcome) -> Outcome:
    """Solve again on whitened features, and return that result if it is at least as accurate.

    This helps when the features are so nearly dependent that the Hessian is numerically singular.
    """
    problem = task.problem
    if problem.penalty or math.prod(problem.features.shape) > _MAX_WHITENED_ENTRIES:
        return outcome
    whitened_task = task.replace(
        solver=Whitened(Newton()),
        tol=_WHITENED_TOL,
        max_steps=_WHITENED_MAX_STEPS,
        init=None,
        support=outcome.support,
    )
    retry = run_eagerly(Batch(whitened_task))
    is_accurate = retry.residual <= min(task.tol, np.fmax(outcome.residual, PROBE_TOL))
    return _merge_retry(retry, outcome) if is_accurate else outcome
