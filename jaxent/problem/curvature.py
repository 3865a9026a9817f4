"""The Hessian of the dual at a point, and solvers for linear systems in it."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp

from jaxent.linalg.cholesky import solve_definite
from jaxent.linalg.conjugate_gradients import solve_conjugate_gradients
from jaxent.problem.dual import Dual, Point
from jaxent.problem.shapes import (
    BoolScalar,
    FeatureMask,
    FeatureVector,
    FloatScalar,
    IntScalar,
    SquareMatrix,
    StateVector,
)
from jaxent.pytree import Record
from jaxent.typing import Scalar

_MAX_PRODUCTS = 2000


class Curvature(Record):
    """The Hessian H of the dual, penalty included, with a diagonal preconditioner.

    Attributes:
        dual: The objective.
        hessian_weights: The weight of each state in H, from `Family.compute_hessian_weights`.
        units: The preconditioner. `diag(units) H diag(units)` has a diagonal of about 1 or less.
        matrix: H as a matrix, or None if only its products are available.
    """

    dual: Dual
    hessian_weights: StateVector
    units: FeatureVector
    matrix: SquareMatrix | None

    @classmethod
    def from_point(
        cls, dual: Dual, point: Point, form_matrix: bool, use_float32: bool = False
    ) -> Self:
        """Compute the curvature at `point`.

        Args:
            dual: The objective.
            point: The point at which to take the Hessian.
            form_matrix: Whether to form `matrix`, which `solve_direct` needs.
            use_float32: Whether `matrix` may have only float32 accuracy, if that is faster.
        """
        family, features = dual.family, dual.features
        weights = family.compute_hessian_weights(dual.base, point.masses)
        ridge = 0.0 if dual.penalty.ridge is None else dual.penalty.ridge
        matrix = None
        if form_matrix:
            if use_float32:
                gram = features.compute_float32_gram(weights, dual.span)
            else:
                gram = features.compute_gram(weights)
            diagonal = family.compute_gram_diagonal(features, weights, gram)
            matrix = family.compute_hessian(features, weights, gram, point.moments)
            matrix += jnp.eye(len(diagonal), dtype=diagonal.dtype) * jnp.atleast_2d(ridge)
        else:
            diagonal = family.compute_hessian_diagonal(features, weights)
        # The step must stay finite for a feature whose states have all lost their mass.
        min_norms = dual.eps * dual.compute_step_units(point)
        return cls(dual, weights, 1 / jnp.maximum(jnp.sqrt(diagonal + ridge), min_norms), matrix)

    def multiply(self, direction: FeatureVector) -> FeatureVector:
        """Compute `H @ direction`, without using `matrix`."""
        dual = self.dual
        product = dual.family.multiply_hessian(dual.features, self.hessian_weights, direction)
        return product + dual.penalty.compute_smooth_gradient(direction)

    def solve_direct(
        self, rhs: FeatureVector, is_free: FeatureMask, damping: Scalar
    ) -> tuple[FeatureVector, IntScalar]:
        """Solve `H x = rhs` for the multipliers in `is_free`, by factoring `matrix`.

        `damping` is added to the diagonal of the preconditioned matrix.

        Returns:
            The solution, which is 0 outside `is_free`, and the number of directions in which H is
            singular to within round-off.
        """
        solution, pivots = self._factor_and_solve(rhs, is_free, damping)
        is_singular = ~(pivots > self.dual.eps**0.65 + 64 * self.dual.resolution)
        return solution, is_singular.sum(dtype=jnp.int32)

    def solve_iterative(
        self,
        rhs: FeatureVector,
        is_free: FeatureMask,
        damping: Scalar,
        is_converged: Callable[[FeatureVector], BoolScalar],
    ) -> tuple[FeatureVector, FloatScalar]:
        """Solve the system of `solve_direct` by conjugate gradients.

        `is_converged` receives the preconditioned residual, which starts as `units * rhs`.

        Returns:
            The solution, and the number of products with H.
        """
        units = jnp.where(is_free, self.units, 0)

        def matvec(vector: FeatureVector) -> FeatureVector:
            return units * self.multiply(units * vector) + damping * vector

        max_products = min(10 * len(rhs) + 10, _MAX_PRODUCTS)
        solution, product_count = solve_conjugate_gradients(
            matvec, units * rhs, is_converged, max_products
        )
        return units * solution, product_count.astype(rhs.dtype)

    def compute_min_pivot(self, is_free: FeatureMask) -> FloatScalar:
        """Compute the smallest preconditioned pivot in `is_free`: at most 1, and 0 if singular."""
        pivots = self._factor_and_solve(self.units, is_free, 0.0)[1]
        return jnp.where(pivots > 0, pivots, 0).min(initial=1)

    def compute_scaled_matrix(self, units: FeatureVector) -> SquareMatrix:
        """Compute `diag(units) H diag(units)`."""
        assert self.matrix is not None, "the curvature was built with form_matrix=False"
        return self.matrix * units[None] * units[:, None]

    def _factor_and_solve(
        self, rhs: FeatureVector, is_free: FeatureMask, damping: Scalar
    ) -> tuple[FeatureVector, FeatureVector]:
        units = jnp.where(is_free, self.units, 0)
        diagonal = jnp.eye(len(rhs), dtype=rhs.dtype) * jnp.where(is_free, damping, 1)[None]
        solution, pivots = solve_definite(self.compute_scaled_matrix(units) + diagonal, units * rhs)
        return units * solution, pivots


def get_movable_mask(dual: Dual, point: Point) -> FeatureMask:
    """Return the multipliers that a step may change.

    These exclude unpenalised constant features, and multipliers that an L1 penalty pins at 0.
    """
    return (dual.varies | dual.is_soft) & ~dual.penalty.find_pinned(point.params, point.gradient)


def get_binding_mask(dual: Dual, point: Point) -> FeatureMask:
    """Return the movable multipliers whose constraints must hold exactly."""
    return get_movable_mask(dual, point) & ~dual.is_soft


def get_min_damping(dual: Dual) -> float:
    """Return the damping that keeps a singular Hessian positive definite despite round-off."""
    return 32 * dual.eps
