"""Builds the exception for one failed fit, with the cause and the arguments to change."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxent.driver.status import Status
from jaxent.driver.task import Task
from jaxent.errors import Advice, ConvergenceError, InfeasibleError
from jaxent.fitting.diagnosis.conflicts import find_minimal_certificate
from jaxent.fitting.diagnosis.invalid_values import check_values
from jaxent.fitting.diagnosis.polytope import MAX_POLYTOPE_ENTRIES, Polytope
from jaxent.fitting.dispatch import call_on_host
from jaxent.fitting.inputs import get_argument_names
from jaxent.fitting.prediction import predict_steps
from jaxent.fitting.solution import Solution
from jaxent.problem.dual import Dual
from jaxent.problem.families.tree import Tree
from jaxent.solvers.minibatch import MiniBatch
from jaxent.solvers.newton import Newton
from jaxent.typing import Array

_MAX_NAMED_CONSTRAINTS = 30


def build_error(
    task: Task, last_iterate: Solution, get_name: Callable[[int], str] | None, prefix: str
) -> Exception:
    """Build the exception for a failed task. A malformed value raises `ValueError` directly.

    Args:
        task: The task, without batch axes.
        last_iterate: Its result.
        get_name: Maps the index of a constraint to the user's name for it.
        prefix: The start of the message, which identifies the batch element.
    """
    if last_iterate.status == Status.INVALID:
        check_values(task, prefix)
        cause = "init is too large" if task.init is not None else "their values are too large"
        return ValueError(f"{prefix}the features' totals overflow at the initial point: {cause}")
    if last_iterate.status == Status.INFEASIBLE:
        noun = get_argument_names(task.problem.family).feature
        get_name = get_name or (lambda index: f"{noun} {index}")
        return _build_infeasible_error(task, last_iterate, get_name, prefix)
    return _build_convergence_error(task, last_iterate, prefix)


def _build_infeasible_error(
    task: Task, last_iterate: Solution, get_name: Callable[[int], str], prefix: str
) -> InfeasibleError:
    direction, is_irreducible = _find_conflict(task, np.asarray(last_iterate.params))
    conflict = np.flatnonzero(direction).tolist()
    names = [get_name(index) for index in conflict[:_MAX_NAMED_CONSTRAINTS]]
    if len(conflict) == 1:
        target = task.problem.targets[conflict[0]]
        reason = f"the target of {names[0]}, {target:.12g}, is out of its reach"
    else:
        omitted_count = len(conflict) - len(names)
        last_name = f"{omitted_count} more" if omitted_count else names.pop()
        subset_note = "every proper subset is" if is_irreducible else "a proper subset may also be"
        reason = f"the targets of {', '.join(names)} and {last_name} conflict; {subset_note} "
        reason += "feasible" if is_irreducible else "infeasible"
    certificate = direction / np.abs(direction).max()
    return InfeasibleError(f"{prefix}infeasible: {reason}", conflict, certificate)


def _find_conflict(
    task: Task, params: Float[np.ndarray, " features"]
) -> tuple[Float[np.ndarray, " features"], bool]:
    """Return a certificate in the user's units, and whether its constraints are irreducible."""
    problem = task.problem
    if problem.features.entry_count <= MAX_POLYTOPE_ENTRIES:
        polytope = Polytope.from_problem(problem)
        direction, is_irreducible = find_minimal_certificate(polytope, float(task.tol) / 2, params)
        if direction is not None:
            return direction / polytope.units, is_irreducible
    # Use the evidence on which the solver loop stopped: a target outside its feature's range, or
    # else the diverging multipliers.
    violations = call_on_host(_compute_range_violation, task, problem.features)
    if violations.any():
        return violations * (np.arange(len(violations)) == np.abs(violations).argmax()), True
    return params, False


def _compute_range_violation(task: Task) -> Float[Array, " features"]:
    return Dual.from_problem(task.problem).compute_range_violation()


def _build_convergence_error(task: Task, last_iterate: Solution, prefix: str) -> ConvergenceError:
    if np.isnan(last_iterate.residual) and np.isfinite(last_iterate.params).all():
        return ConvergenceError(
            f"{prefix}the residual cannot be computed: some feature values are so large that the "
            "others are lost to rounding; remove or clip the outliers",
            last_iterate,
        )
    message = (
        f"{prefix}{task.solver!r} did not converge: after {last_iterate.steps:,} steps the "
        f"residual is {last_iterate.residual:.3g}, and the tolerance is {task.tol:.3g}."
    )
    predicted_steps = predict_steps(task, last_iterate)
    if predicted_steps is not None and np.isfinite(predicted_steps):
        message += f" Its rate predicts about {predicted_steps:,.0f} steps in total."
    elif predicted_steps is not None:
        message += " Its rate shows that it cannot converge."
    if isinstance(task.solver, Newton):
        template = "Raise {max_steps}, or {tol} if round-off is the limit."
        advice = Advice(template, {"max_steps": None, "tol": None})
    elif isinstance(task.solver, MiniBatch) and not task.solver.variance_reduction:
        template = "Set {on_failure} to keep the last iterate, or use variance_reduction=True."
        advice = Advice(template, {"on_failure": "last"})
    elif isinstance(task.problem.family, Tree):
        advice = Advice("Raise {max_steps} or {tol}.", {"max_steps": None, "tol": None})
    else:
        faster_solver = "newton" if task.problem.features.prefers_direct_solve else "newton-cg"
        template = "Try {solver}, which is faster, or raise {max_steps}."
        if predicted_steps == np.inf:
            template = "Reduce its step size, or try {solver}."
        advice = Advice(template, {"solver": faster_solver, "max_steps": None})
    return ConvergenceError(message, last_iterate, predicted_steps, advice)
