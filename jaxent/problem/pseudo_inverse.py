"""The pseudo-inverse of the dual's Hessian at a solution."""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
from jax import lax

from jaxent.linalg.products import matmul
from jaxent.problem.curvature import Curvature, get_min_damping, get_movable_mask
from jaxent.problem.dual import Dual, Point
from jaxent.problem.redundancy import find_redundancy
from jaxent.problem.shapes import FeatureVector, FloatScalar

# In float32, a refinement above this fraction of the solution shows that the Hessian is singular
# to within round-off.
_MAX_CORRECTION = 0.2

_LinearMap: TypeAlias = Callable[[FeatureVector], FeatureVector]


def build_pseudo_inverse(dual: Dual, point: Point) -> _LinearMap:
    """Build the map `v ↦ H⁺ v` on the movable multipliers.

    The map is differentiable to any order. It returns NaN if it cannot solve the system accurately.
    """
    damping, is_direct = get_min_damping(dual), dual.features.prefers_direct_solve
    constant_curvature = lax.stop_gradient(Curvature.from_point(dual, point, is_direct))
    curvature = Curvature.from_point(dual, point, form_matrix=False)
    # A feature that is 0 on the whole support has a huge unit, which would amplify round-off.
    max_units = 0.5 / (dual.eps * dual.compute_step_units(point))
    is_free = get_movable_mask(dual, point) & (constant_curvature.units < max_units)

    def multiply_hessian(direction: FeatureVector) -> FeatureVector:
        return jnp.where(is_free, curvature.multiply(jnp.where(is_free, direction, 0)), 0)

    if is_direct:
        projector = find_redundancy(dual, is_free & ~dual.is_soft).compute_range_projector()

        def solve_damped(rhs: FeatureVector) -> FeatureVector:
            solution, _ = constant_curvature.solve_direct(matmul(projector, rhs), is_free, damping)
            return matmul(projector, solution)

        def solve_system(matvec: _LinearMap, rhs: FeatureVector) -> FeatureVector:
            # One step of iterative refinement removes the bias of the damping.
            solution = solve_damped(rhs)
            correction = solve_damped(rhs - matvec(solution))
            if rhs.dtype == jnp.float64:
                return solution + correction
            correction_norm = jnp.linalg.norm(correction / constant_curvature.units)
            solution_norm = jnp.linalg.norm(solution / constant_curvature.units)
            is_singular = correction_norm > _MAX_CORRECTION * solution_norm
            return jnp.where(is_singular, jnp.nan, solution + correction)

    else:

        def compute_norm(vector: FeatureVector) -> FloatScalar:
            return jnp.linalg.norm(jnp.where(is_free, constant_curvature.units * vector, 0))

        def solve_system(matvec: _LinearMap, rhs: FeatureVector) -> FeatureVector:
            tol = dual.eps**0.7 * compute_norm(rhs)
            solution, _ = constant_curvature.solve_iterative(
                rhs, is_free, damping, lambda residual: jnp.linalg.norm(residual) <= tol
            )
            is_solved = compute_norm(matvec(solution) - rhs) <= dual.eps**0.4 * compute_norm(rhs)
            return jnp.where(is_solved, solution, jnp.nan)

    return lambda rhs: lax.custom_linear_solve(multiply_hessian, rhs, solve_system, symmetric=True)
