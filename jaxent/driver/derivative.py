"""Solves a task under a JAX transform, with derivatives from the implicit function theorem.

At a solution, the gradient of the dual is zero. Differentiating that equation gives the tangent of
the multipliers as `-H⁺ dg`, where `H` is the Hessian and `dg` the tangent of the gradient at fixed
multipliers. So the loop itself is never differentiated.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float

from jaxent.driver.interior import restrict_to_face
from jaxent.driver.loop import CheckedSolverLoop
from jaxent.driver.run import Outcome, run_round
from jaxent.driver.status import is_success
from jaxent.driver.task import Task
from jaxent.linalg.products import matmul
from jaxent.problem.dual import Dual
from jaxent.problem.features.dense import Dense
from jaxent.problem.orthogonal import compute_orthogonal_basis
from jaxent.problem.problem import Problem
from jaxent.problem.pseudo_inverse import build_pseudo_inverse
from jaxent.solvers.newton import Newton
from jaxent.typing import Array

_REFINEMENT_STEPS = 30


def _run_checked_loop(task: Task) -> Outcome:
    return run_round(task, make_loop=CheckedSolverLoop).result


solve_task = jax.custom_jvp(_run_checked_loop)
"""Return the `Outcome` of a task. Derivatives hold the support fixed, and are NaN on failure."""

# The same function, but its derivative rule never orthogonalises the features.
_solve_in_original_basis = jax.custom_jvp(_run_checked_loop)


@solve_task.defjvp
def _differentiate_task(primals: tuple[Task], tangents: tuple[Task]) -> tuple[Outcome, Outcome]:
    """Differentiate in an orthogonal basis if float32 needs that, and otherwise directly."""
    problem = primals[0].problem
    features = problem.features
    is_dense_matrix = (
        type(features) is Dense and features.prefers_direct_solve and features.shape[1] > 1
    )
    if is_dense_matrix and not problem.penalty and problem.targets.dtype != jnp.float64:
        return jax.jvp(_solve_in_orthogonal_basis, primals, tangents)
    return _differentiate_implicitly(primals, tangents)


def _solve_in_orthogonal_basis(task: Task) -> Outcome:
    """Solve `task`, and refine the solution on orthogonal features.

    The Hessian squares the features' condition number. In float32, it would lose the directions of
    small curvature that correlated features have, from both the solution and its derivative.
    """
    outcome, problem = _run_checked_loop(lax.stop_gradient(task)), task.problem
    basis = compute_orthogonal_basis(lax.stop_gradient(problem))
    orthogonal_problem = problem.replace(
        features=Dense(matmul(problem.features.matrix - basis.centre[None], basis.forward)),  # type: ignore[attr-defined]
        targets=matmul(problem.targets - basis.centre, basis.forward),
        scale=None,
    )
    init, has_converged = matmul(basis.backward, outcome.params), is_success(outcome.status)
    max_steps = jnp.where(has_converged, _REFINEMENT_STEPS, 0)
    refinement = Task(orthogonal_problem, Newton(), task.tol, max_steps, init, outcome.support)
    refined = _solve_in_original_basis(refinement)
    is_resolved = has_converged & is_success(refined.status) & basis.is_resolved
    return outcome._replace(
        params=_select_refined(is_resolved, matmul(basis.forward, refined.params), outcome.params),
        masses=_select_refined(is_resolved, refined.masses, outcome.masses),
    )


@jax.custom_jvp
def _select_refined(is_resolved: Bool[Array, ""], refined: Array, original: Array) -> Array:
    """Return `refined` if `is_resolved`, and otherwise `original` with a NaN derivative."""
    return jnp.where(is_resolved, refined, original)


@_select_refined.defjvp
def _mask_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _select_refined(*primals), jnp.where(primals[0], 1, jnp.nan) * tangents[1]


@_solve_in_original_basis.defjvp
def _differentiate_implicitly(
    primals: tuple[Task], tangents: tuple[Task]
) -> tuple[Outcome, Outcome]:
    """Return the outcome and its tangent, on the face of the feasible set that contains it."""
    problem, problem_tangent = primals[0].problem, tangents[0].problem
    outcome = _solve_in_original_basis(*primals)
    dual, point = restrict_to_face(Dual.from_problem(problem, outcome.support), outcome.params)

    def compute_gradient(problem: Problem) -> Float[Array, " features"]:
        perturbed_dual = Dual.from_problem(problem, dual.support)
        params, penalty = outcome.params, problem.penalty
        penalty_gradient = penalty.compute_smooth_gradient(params)
        penalty_gradient += penalty.compute_nonsmooth_gradient(params)
        return perturbed_dual.evaluate(params).moments - perturbed_dual.targets + penalty_gradient

    def compute_masses(problem: Problem, params: Array) -> Float[Array, " states"]:
        return Dual.from_problem(problem, dual.support).evaluate(params).masses

    nan_mask = jnp.where(is_success(outcome.status), 1, jnp.nan).astype(outcome.params.dtype)
    gradient_tangent = jax.jvp(compute_gradient, (problem,), (problem_tangent,))[1]
    params_tangent = -build_pseudo_inverse(dual, point)(gradient_tangent)
    masses_tangent = jax.jvp(
        compute_masses, (problem, outcome.params), (problem_tangent, params_tangent)
    )[1]
    zero_tangents = Outcome(*(np.zeros(leaf.shape, jax.dtypes.float0) for leaf in outcome))
    return outcome, zero_tangents._replace(
        params=nan_mask * params_tangent,
        masses=nan_mask * masses_tangent,
        residual=jnp.zeros_like(outcome.residual),
    )
