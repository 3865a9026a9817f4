"""Improved iterative scaling."""

import jax.numpy as jnp

from jaxent.problem.dual import Dual, Point
from jaxent.problem.shapes import FeatureVector, FloatScalar
from jaxent.solvers.scaling import (
    ScalingSolver,
    ShiftedFeatures,
    compute_max_or_one,
    solve_coordinate_steps,
)
from jaxent.typing import Array


class IIS(ScalingSolver):
    """Improved iterative scaling: each change δ solves `Σ p f exp(δ f#) = target`.

    The sum is over the states, p is a state's mass, and f# is the sum of its features. The rate is
    never worse than that of `GIS`, and is the same if f# is constant. A step costs several passes
    over the features, so IIS takes less time only if f# varies widely.

    Example:
        >>> import jaxent
        >>> jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver=jaxent.IIS()).params.round(3)
        array([0.371])

    References:
        Della Pietra, Della Pietra and Lafferty, "Inducing Features of Random Fields", 1997.
    """

    @property
    def self_adjoint(self) -> bool:
        return True

    def init(self, dual: Dual, point: Point) -> ShiftedFeatures:
        return ShiftedFeatures.from_dual(dual)

    def increment(
        self, dual: Dual, point: Point, constants: ShiftedFeatures
    ) -> tuple[FeatureVector, FloatScalar]:
        shift, row_sums, is_active = constants
        features = dual.problem.features

        def compute_term(
            entry: Array, mass: Array, row_sum: Array, shift: Array, change: Array
        ) -> Array:
            return mass * (entry - shift) * jnp.exp(jnp.sign(entry - shift) * row_sum * change)

        def compute_moments(change: FeatureVector) -> FeatureVector:
            return features.sum_entries(compute_term, (point.masses, row_sums), (shift, change))

        targets, max_row_sum = dual.problem.targets - shift, compute_max_or_one(row_sums)
        return solve_coordinate_steps(
            compute_moments, targets, point.params, dual.penalty, max_row_sum, is_active
        )
