"""The rates that `compare` and `ConvergenceError` report, within a budget that the fit sets."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxent.driver.status import is_success
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch
from jaxent.fitting.budget import compute_pass_budget, estimate_pass_cost
from jaxent.fitting.eager import run_eagerly
from jaxent.fitting.inputs import make_task
from jaxent.fitting.rate import compute_rate_at, prefers_dense_rate
from jaxent.fitting.solution import Solution
from jaxent.problem.dual import Dual
from jaxent.problem.families.tree import Tree
from jaxent.rates.matrix_free import MAX_BASIS_SIZE, MAX_PRODUCTS
from jaxent.rates.rate import Rate
from jaxent.solvers.base import NoRateError
from jaxent.solvers.newton import Newton
from jaxent.solvers.registry import select_newton
from jaxent.typing import Array

# A non-symmetric eigenvalue problem costs this many symmetric ones.
_NONSYMMETRIC_RATIO = 4
# A matrix-free rate rarely converges with fewer Jacobian-vector products.
_MIN_PRODUCTS = 32
# A rate is reported only if its error is at most this fraction of its gap.
_MAX_RELATIVE_ERROR = 0.1
# With more entries, finding the solution by Newton's method can cost more than the failed fit.
_MAX_SOLVED_ENTRIES = 2_000_000


class RatePlan(NamedTuple):
    """How to compute a rate. The fields are arguments of `compute_rate_at`."""

    matrix_free: bool | None = None
    max_products: int | None = None


def plan_affordable_rate(task: Task, step_count: int, pass_count: float) -> RatePlan | None:
    """Plan the rate of a fit with these steps and passes. None if it is undefined or too costly."""
    try:
        row_count = len(jax.eval_shape(_build_row_vector, task))
    except NoRateError:
        return None
    features = task.problem.features
    pass_cost, order = estimate_pass_cost(features), row_count * features.shape[1]
    budget = compute_pass_budget(features, pass_count) * pass_cost
    step_cost = pass_cost * max(pass_count / max(step_count, 1), 1)
    eigenvalue_cost = order**3 * (1 if task.solver.self_adjoint else _NONSYMMETRIC_RATIO)
    if prefers_dense_rate(task.problem) and order * step_cost + eigenvalue_cost <= budget:
        return RatePlan(matrix_free=False)
    # A product with the Jacobian needs one with the Hessian for each row, and four with the basis.
    product_cost = step_cost + row_count * pass_cost + 4 * MAX_BASIS_SIZE * order
    product_count = min(int(budget // product_cost), MAX_PRODUCTS)
    return RatePlan(True, product_count) if product_count >= _MIN_PRODUCTS else None


def predict_rate(task: Task, solution: Solution, plan: RatePlan | None) -> Rate | None:
    """Compute the rate of `task.solver` by `plan`. Return None if it is undefined or inaccurate."""
    if plan is None:
        return None
    try:
        rate = compute_rate_at(solution, task.solver, *plan)
    except NoRateError:
        return None
    is_inaccurate = float(rate.error) > _MAX_RELATIVE_ERROR * abs(float(rate.gap))
    return None if is_inaccurate and plan.max_products is not None else rate


def predict_steps(task: Task, last_iterate: Solution) -> float | None:
    """Predict the steps of an unconverged fit. Return None if that is undefined or too costly."""
    features, step_count = task.problem.features, int(last_iterate.steps)
    if (
        isinstance(task.solver, Newton)
        or features.entry_count > _MAX_SOLVED_ENTRIES
        or (isinstance(task.problem.family, Tree) and not features.prefers_direct_solve)
        or not task.tol
    ):
        return None
    if (plan := plan_affordable_rate(task, step_count, step_count)) is None:
        return None
    newton_task = make_task(task.problem, select_newton(features))
    outcome = run_eagerly(Batch(newton_task.replace(support=last_iterate.support)))
    if not is_success(outcome.status):
        return None
    solution = last_iterate.replace(params=outcome.params, support=outcome.support)
    rate = predict_rate(task, solution, plan)
    return None if rate is None else float(rate.steps_to(task.tol))


def _build_row_vector(task: Task) -> Array:
    """Return a vector with one entry for each row of the solver's `increments`."""
    dual = Dual.from_problem(task.problem)
    return jnp.zeros(task.solver.increments(dual, dual.evaluate(jnp.zeros_like(dual.targets)))[1])
