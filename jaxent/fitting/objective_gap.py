"""The minimum of the dual objective, from which `trace` and `compare` measure the gap."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from jaxent.driver.run import Outcome, run_round
from jaxent.driver.status import is_success
from jaxent.driver.task import Task
from jaxent.execution.precision import get_array_namespace
from jaxent.fitting.dispatch import map_elements
from jaxent.fitting.inputs import make_task
from jaxent.fitting.solution import Solution
from jaxent.problem.dual import Dual
from jaxent.problem.problem import Problem
from jaxent.solvers.registry import select_newton
from jaxent.typing import Array


def find_min_objective(problem: Problem, pass_limit: float = np.inf) -> Float[Array, "*batch"]:
    """Minimise the objective by Newton's method. It is NaN where that fails by `pass_limit`."""
    task = make_task(problem, select_newton(problem.features))
    task = task.replace(pass_limit=np.asarray(pass_limit))
    return map_elements(_minimise_objective, task, task.workload)


def evaluate_solution(solution: Solution) -> Float[Array, ""]:
    """Compute the objective at one `solution`."""
    return _evaluate_on_support(solution.problem, solution)


def compute_objective_gap(objective: Array, min_objective: Array) -> Array:
    """Return `objective - min_objective`, with 0 for a difference that round-off made negative."""
    return get_array_namespace(objective, min_objective).maximum(objective - min_objective, 0)


def _minimise_objective(task: Task) -> Float[Array, ""]:
    # The gradient is 0 at the minimum, so its derivative needs no derivative of the multipliers.
    outcome = run_round(lax.stop_gradient(task), pass_limit=task.pass_limit).result
    return _evaluate_on_support(task.problem, outcome)


def _evaluate_on_support(problem: Problem, result: Outcome | Solution) -> Float[Array, ""]:
    value = Dual.from_problem(problem, result.support).evaluate(result.params).value
    return jnp.where(is_success(result.status), value, jnp.nan)
