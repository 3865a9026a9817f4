"""The steps that every fit shares: run the loop, classify hard cases, and handle failures."""

from collections.abc import Callable

import jax
import numpy as np

from jaxent.driver.derivative import solve_task
from jaxent.driver.run import Outcome
from jaxent.driver.status import Status, is_success, wrap_statuses
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch, take_rows
from jaxent.execution.precision import get_array_namespace, is_traced
from jaxent.fitting.dispatch import map_elements
from jaxent.fitting.eager import run_eagerly
from jaxent.fitting.inputs import make_task
from jaxent.fitting.solution import Solution
from jaxent.fitting.statuses import get_collector
from jaxent.fitting.trees import start_on_tree
from jaxent.problem.families.tree import Tree
from jaxent.problem.problem import Problem
from jaxent.solvers.base import Solver
from jaxent.solvers.minibatch import MiniBatch
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_untraced

_FAILURE_MODES = ("auto", "raise", "nan", "last")
# With `solver="auto"`, fall back to Newton's method after this many steps.
_AUTO_MAX_STEPS = 1000


def solve_problem(
    problem: Problem,
    solver: Solver | str = "auto",
    tol: Array | float | None = None,
    max_steps: Array | int | None = None,
    init: ArrayLike | None = None,
    on_failure: str = "auto",
    names: Callable[[int], str] | None = None,
) -> Solution:
    """Solve a problem whose shapes are valid. The caller must be an `entry_point`.

    `names` maps the index of a constraint to its name in error messages. The other arguments are
    those of `fit`.
    """
    require_failure_mode(on_failure)
    task = make_task(problem, solver, tol, max_steps, init)
    is_auto_solver, collector = solver == "auto" and max_steps is None, get_collector()
    if is_traced(task):
        if on_failure == "raise":
            raise ValueError(
                'on_failure="raise" needs concrete values, so it cannot work under jit, vmap or '
                'grad; use "nan" or "last", and check the status'
            )
        outcome = map_elements(solve_task, task, task.workload)
        if collector:
            collector.add_traced_fit(task, outcome, is_auto_solver)
        return _build_solution(outcome, problem, on_failure)
    # A sweep needs a row for a failed fit.
    on_failure = "nan" if collector and on_failure == "auto" else on_failure
    solution = _solve_eagerly(task, is_auto_solver, tol is not None, on_failure, names)
    if collector:
        collector.add_status(solution.status)
    return solution


def _solve_eagerly(
    task: Task,
    is_auto_solver: bool,
    is_explicit_tol: bool,
    on_failure: str,
    get_name: Callable[[int], str] | None,
) -> Solution:
    if is_auto_solver and task.max_steps > _AUTO_MAX_STEPS:
        task = task.replace(max_steps=_AUTO_MAX_STEPS)
    batch, problem = Batch(task), task.problem
    if not batch.size:
        return _build_solution(map_elements(solve_task, task, task.workload), problem, "last")
    is_tree = isinstance(problem.family, Tree)
    outcome = start_on_tree(batch, is_auto_solver) if is_tree else run_eagerly(batch)
    status, needs_check = np.asarray(outcome.status), np.asarray(outcome.needs_interior_check)
    if not batch.shape:
        if is_success(status) and not needs_check:
            return _build_solution(outcome, problem, "last")
        outcome = jax.tree.map(lambda field: field[None].copy(), outcome)

    if is_auto_solver or _is_worth_diagnosing(task):
        needs_check = needs_check | (status == Status.NOT_CONVERGED)
    if len(hard_indices := np.flatnonzero(needs_check)):
        # Importing SciPy's optimisers is slow, and most fits do not need them.
        from jaxent.fitting.diagnosis.hard_cases import classify_hard_cases

        outcome = classify_hard_cases(batch, outcome, hard_indices, is_auto_solver, is_explicit_tol)
    failed_indices = np.flatnonzero(~is_success(np.asarray(outcome.status)))
    if not len(failed_indices):
        return _build_solution(batch.unflatten(outcome), problem, "last")
    if on_failure == "raise" or (on_failure == "auto" and not batch.shape):
        raise _build_element_error(batch, outcome, failed_indices[0], get_name)
    return _build_solution(batch.unflatten(outcome), problem, on_failure)


def _is_worth_diagnosing(task: Task) -> bool:
    """Return True if an unconverged `task` should be tested for infeasibility and for a boundary.

    The test solves the problem by Newton's method. `MiniBatch` normally ends unconverged, on
    targets that its data attains. An L2 weight on every constraint excludes both causes.
    """
    ridge = task.problem.penalty.ridge
    return not isinstance(task.solver, MiniBatch) and (ridge is None or not (ridge > 0).all())


def _build_element_error(
    batch: Batch, outcome: Outcome, flat_index: int, get_name: Callable[[int], str] | None
) -> Exception:
    """Build the exception for the failed batch element at `flat_index`."""
    from jaxent.fitting.diagnosis.messages import build_error

    task: Task = jax.device_get(batch.take(flat_index))
    element_outcome = jax.device_get(take_rows(outcome, flat_index))
    batch_index = ", ".join(map(str, np.unravel_index(flat_index, batch.shape)))
    prefix = f"batch element {batch_index}: " if batch.shape else ""
    return build_error(
        task, _build_solution(element_outcome, task.problem, "last"), get_name, prefix
    )


def _build_solution(outcome: Outcome, problem: Problem, on_failure: str) -> Solution:
    """Convert `outcome` to a `Solution`, with NaN for failures unless `on_failure` is "last"."""
    params, masses, support, status, steps, residual, _ = outcome
    if on_failure != "last":
        # Multiply, because `where` would replace a failed element's NaN derivatives by zeros.
        xp = get_array_namespace(status)
        nan_mask = xp.where(is_success(status), 1, np.nan).astype(masses.dtype)[..., None]
        params, masses = params * nan_mask, masses * nan_mask
    if not isinstance(status, jax.Array) and not np.ndim(status):
        steps, residual = np.int32(steps), np.float64(residual)  # type: ignore[assignment]
    return Solution(masses, params, support, wrap_statuses(status), steps, residual, problem)


def require_failure_mode(on_failure: object) -> None:
    """Raise an error unless `on_failure` is a valid value of that argument of `fit`."""
    if not isinstance(on_failure, str) or on_failure not in _FAILURE_MODES:
        require_untraced(on_failure, "on_failure")
        raise ValueError(f"on_failure must be one of {_FAILURE_MODES}, not {on_failure!r}")
