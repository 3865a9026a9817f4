"""The base class of fitted models, and a solver call for models that predict from multipliers.

On the boundary, the true multipliers are infinite, and `Solution.params` gives the right masses
only together with the mask `Solution.support`. A prediction has no such mask, so it needs finite
multipliers that also make the masses outside the support negligible.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxent.driver.run import run_round
from jaxent.driver.task import Task
from jaxent.errors import Advice, ConvergenceError
from jaxent.execution.precision import is_traced
from jaxent.fitting.dispatch import map_elements
from jaxent.fitting.inputs import make_task
from jaxent.fitting.solution import Solution
from jaxent.fitting.solve import solve_problem
from jaxent.problem.problem import Problem
from jaxent.pytree import Record, array_field
from jaxent.solvers.base import Solver
from jaxent.solvers.registry import select_newton
from jaxent.typing import Array


class Fitted(Record):
    """The base class of results that wrap a `Solution`.

    Attributes:
        solution: The solution of the underlying problem.
        params: The Lagrange multipliers. On the boundary, where the true multipliers are infinite,
            those from `solve_model` give moments that are within the tolerance of the targets.
    """

    solution: Solution
    params: Float[Array, "*batch features"] = array_field(1)

    @property
    def problem(self) -> Problem:
        """The problem that was solved, which `rate`, `trace`, `compare` and `solve` accept."""
        return self.solution.problem

    @property
    def status(self) -> Int[Array, "*batch"]:
        """The `Status` of the fit."""
        return self.solution.status

    @property
    def success(self) -> Bool[Array, "*batch"]:
        """True if the constraints are satisfied to the tolerance."""
        return self.solution.success

    @property
    def steps(self) -> Int[Array, "*batch"]:
        """The number of solver steps."""
        return self.solution.steps

    @property
    def residual(self) -> Float[Array, "*batch"]:
        """The largest relative error of a constraint, as in `Solution`."""
        return self.solution.residual


def solve_model(
    problem: Problem,
    solver: Solver | str,
    tol: float | None,
    max_steps: int | None,
    on_failure: str,
    *,
    init: Array | None = None,
    names: Callable[[int], str] | None = None,
) -> tuple[Solution, Array]:
    """Call `solve_problem`, and also return multipliers that are valid without the support mask."""
    solution = solve_problem(problem, solver, tol, max_steps, init, on_failure, names)
    return solution, _compute_limiting_params(solution, solver, tol)


def _compute_limiting_params(solution: Solution, solver: Solver | str, tol: float | None) -> Array:
    """Compute multipliers that satisfy the targets to `tol` on the prior's whole support.

    If `solver` did not converge, run it for the same number of steps on that support instead, and
    return its last iterate.
    """
    is_tracing = is_traced(solution)
    prior_support = solution.problem.prior > 0
    needs_refit = (solution.support != prior_support).any(axis=-1)
    if not is_tracing and not needs_refit.any():
        return solution.params
    problem = lax.stop_gradient(solution.problem) if is_tracing else solution.problem
    xp = jnp if is_tracing else np
    is_unconverged = not is_tracing and not needs_refit.ndim and not solution.success
    if is_unconverged:
        task = make_task(problem, solver, tol, solution.steps)
    else:
        task = make_task(problem, select_newton(problem.features), tol)
        needs_refit = needs_refit & solution.success
        task = task.replace(max_steps=xp.where(needs_refit, task.max_steps, 0))
    params, is_within_tol = map_elements(
        _run_to_last_iterate, task.replace(support=prior_support), task.workload
    )
    if not (is_tracing or is_unconverged or needs_refit.ndim or is_within_tol):
        raise ConvergenceError(
            "the solution is on the boundary, and no finite multipliers came within the tolerance "
            "of it.",
            solution,
            advice=Advice("Add a penalty, or raise {tol}.", {"tol": None}),
        )
    params = xp.where((is_within_tol | is_unconverged)[..., None], params, xp.nan)
    change = xp.where(needs_refit[..., None], params - solution.params, 0)
    return solution.params + (lax.stop_gradient(change) if is_tracing else change)


def _run_to_last_iterate(task: Task) -> tuple[Array, Array]:
    """Return the last multipliers, and whether their residual is within the tolerance."""
    outcome = run_round(task).result
    return outcome.params, outcome.residual <= task.tol
