"""Newton's method with BFGS updates, for a Hessian that costs many passes to form."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxent.execution.lockstep import is_any_in_batch, select_tree
from jaxent.linalg.products import divide_or_zero, dot, matmul
from jaxent.problem.curvature import Curvature, get_min_damping, get_movable_mask
from jaxent.problem.dual import Dual, Point
from jaxent.problem.shapes import BoolScalar, FeatureVector, FloatScalar, SquareMatrix, StateVector
from jaxent.solvers.base import IncrementMap, Solver
from jaxent.solvers.newton import Newton

# The Hessian is formed again after a step that leaves more than this fraction of the residual.
_MAX_RESIDUAL_RATIO = 0.35
# With pivots above this, a float32 Hessian still gives a step to three digits.
_MIN_FLOAT32_PIVOT = 1e-3


class _HessianCache(NamedTuple):
    """The last Hessian that was formed, with its weights and units, and its BFGS update."""

    hessian_weights: StateVector
    units: FeatureVector
    formed: SquareMatrix
    updated: SquareMatrix


class _State(NamedTuple):
    cache: _HessianCache
    is_stale: BoolScalar
    uses_float32: BoolScalar
    damping: FloatScalar


class QuasiNewton(Newton):
    """Newton's method that updates its Hessian by BFGS, and forms it again only if progress slows.

    It suits dense features with many states. It forms the Hessian in float32 while that is well
    conditioned, which does not affect the accuracy of the solution.

    Example:
        >>> import jaxent
        >>> jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver=jaxent.QuasiNewton()).params.round(3)
        array([0.371])

    References:
        Nocedal and Wright, "Numerical Optimization", second edition, section 6.1.
    """

    def init(self, dual: Dual, point: Point) -> _State:
        zeros = jnp.outer(point.params, jnp.asarray(0 * point.params))
        cache = _HessianCache(point.masses, point.params, zeros, zeros)
        return _State(cache, jnp.bool_(True), jnp.bool_(True), super().init(dual, point))

    def step(self, dual: Dual, point: Point, state: _State) -> tuple[Point, _State]:
        cache, is_stale, uses_float32, damping = state
        cache = _update_cache(dual, point, cache, is_stale & uses_float32, use_float32=True)
        formed = Curvature(dual, cache.hessian_weights, cache.units, cache.formed)
        uses_float32 &= formed.compute_min_pivot(dual.varies | dual.is_soft) > _MIN_FLOAT32_PIVOT
        cache = _update_cache(dual, point, cache, is_stale & ~uses_float32, use_float32=False)
        curvature = Curvature(dual, cache.hessian_weights, cache.units, cache.updated)
        point = point._replace(passes=point.passes + is_stale.astype(float))
        new_point, damping, is_exact = self._take_step(curvature, point, damping)

        step, gradient_change = new_point.params - point.params, new_point.gradient - point.gradient
        predicted_change = matmul(cache.updated, step)
        updated = cache.updated + _compute_bfgs_term(gradient_change, step)
        updated -= _compute_bfgs_term(predicted_change, step)
        is_stale = (
            ~is_exact
            | (new_point.residual > _MAX_RESIDUAL_RATIO * point.residual)
            | ~(dot(gradient_change, step) > 0)
        )
        is_interior = is_exact & _is_interior(curvature.replace(matrix=cache.formed), new_point)
        state = _State(cache._replace(updated=updated), is_stale, uses_float32, damping)
        return new_point._replace(interior=is_interior), state

    def increments(self, dual: Dual, point: Point) -> tuple[IncrementMap, int]:
        return Solver.increments(self, dual, point)


def _compute_bfgs_term(vector: FeatureVector, step: FeatureVector) -> SquareMatrix:
    """Compute `vector vectorᵀ / (vector · step)`, or 0 if the denominator is 0."""
    return jnp.outer(vector, jnp.asarray(divide_or_zero(vector, dot(vector, step))))


def _update_cache(
    dual: Dual, point: Point, cache: _HessianCache, is_needed: BoolScalar, use_float32: bool
) -> _HessianCache:
    """Form the Hessian at `point` if `is_needed`, and otherwise return `cache`."""

    def compute_hessian() -> _HessianCache:
        new = Curvature.from_point(dual, point, form_matrix=True, use_float32=use_float32)
        assert new.matrix is not None
        new_cache = _HessianCache(new.hessian_weights, new.units, new.matrix, new.matrix)
        return select_tree(is_needed, new_cache, cache)

    return lax.cond(is_any_in_batch(is_needed), compute_hessian, lambda: cache)


def _is_interior(curvature: Curvature, point: Point) -> BoolScalar:
    """Return True if the masses stay positive under the correction that satisfies the constraints.

    The correction is proportional to the earlier masses at which `curvature` was formed.
    """
    dual = curvature.dual
    step, singular_count = curvature.solve_direct(
        -point.gradient, get_movable_mask(dual, point), get_min_damping(dual)
    )
    max_score_change = dot(jnp.abs(step), dual.span)
    is_regular = singular_count == 0
    return is_regular & jnp.all(point.masses >= 2 * max_score_change * curvature.hessian_weights)
