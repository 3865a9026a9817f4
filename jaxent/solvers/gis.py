"""Generalised iterative scaling."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxent.linalg.roots import get_exponent_limit
from jaxent.problem.dual import Dual, Point
from jaxent.problem.features.base import Features
from jaxent.problem.penalties import Penalty
from jaxent.problem.shapes import FeatureMask, FeatureVector, FloatScalar, StateVector
from jaxent.solvers.scaling import (
    ScalingSolver,
    ShiftedFeatures,
    compute_max_or_one,
    is_shifted,
    solve_coordinate_steps,
)
from jaxent.typing import Scalar


class _Constants(NamedTuple):
    """`offset` converts the totals of the dual's centred features to those of the shifted ones."""

    offset: FeatureVector
    max_row_sum: FloatScalar
    is_active: FeatureMask


class GIS(ScalingSolver):
    """Generalised iterative scaling: `λ += log(target / moment) / C`.

    C is the largest sum of one state's features. A step is one pass over the features, and never
    increases the dual. Features with large offsets, unequal scales or strong correlations can need
    millions of steps, which `rate` predicts.

    Example:
        >>> import jaxent
        >>> jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver=jaxent.GIS()).params.round(3)
        array([0.371])

    References:
        Darroch and Ratcliff, "Generalized Iterative Scaling for Log-Linear Models", 1972.
    """

    @property
    def self_adjoint(self) -> bool:
        return True

    def uses_masses(self, dual: Dual) -> bool:
        return dual.features.is_signed and not is_shifted(dual)

    def init(self, dual: Dual, point: Point) -> _Constants:
        frame = ShiftedFeatures.from_dual(dual)
        offset = dual.centre - frame.shift
        return _Constants(offset, compute_max_or_one(frame.row_sums), frame.is_active)

    def increment(
        self, dual: Dual, point: Point, constants: _Constants
    ) -> tuple[FeatureVector, int]:
        offset, max_row_sum, is_active = constants
        negative = None if is_shifted(dual) else sum_negative_parts(dual.features, point.masses)
        moments, targets = point.moments + offset, dual.targets + offset
        # Adding the offset cannot restore a moment that is below the offset's round-off.
        moments = jnp.where(offset > 0, jnp.maximum(moments, dual.eps * offset), moments)
        change = compute_gis_step(
            moments, negative, targets, point.params, dual.penalty, max_row_sum, is_active
        )
        return change, int(negative is not None)


def sum_negative_parts(features: Features, masses: StateVector) -> FeatureVector | None:
    """Compute the totals of `max(-F, 0)`, or return None if the features cannot be negative."""
    if not features.is_signed:
        return None
    return features.sum_entries(lambda entry, mass: jnp.maximum(-entry, 0) * mass, (masses,))


def compute_gis_step(
    moments: FeatureVector,
    negative: FeatureVector | None,
    targets: FeatureVector,
    params: FeatureVector,
    penalty: Penalty,
    max_row_sum: Scalar,
    is_active: FeatureMask,
) -> FeatureVector:
    """Solve `m⁺ exp(C δ) − m⁻ exp(−C δ) = targets` for the change δ, allowing for `penalty`.

    Here `m⁺ − m⁻` is `moments`, `m⁻` is `negative` (None for 0), and C is `max_row_sum`.
    """
    positive = jnp.maximum(moments if negative is None else moments + negative, 0)
    if penalty:

        def compute_moments(change: FeatureVector) -> FeatureVector:
            factor = jnp.exp(max_row_sum * change)
            return positive * factor - (0 if negative is None else negative / factor)

        return solve_coordinate_steps(
            compute_moments, targets, params, penalty, max_row_sum, is_active
        )[0]

    numerator, denominator = jnp.maximum(targets, 0), positive
    if negative is not None:
        discriminant = targets**2 + 4 * positive * negative
        root = jnp.where(
            discriminant > 0, jnp.sqrt(jnp.where(discriminant > 0, discriminant, 1)), 0
        )
        # Use the form of the quadratic formula that has no cancellation.
        numerator = jnp.where(targets >= 0, targets + root, 2 * negative)
        denominator = jnp.where(targets >= 0, 2 * positive, root - targets)
    is_finite, limits = (numerator > 0) & (denominator > 0), jnp.finfo(numerator.dtype)
    factor = jnp.where(is_finite, numerator, 1) / jnp.where(is_finite, denominator, 1)
    exponent = jnp.log(jnp.clip(factor, limits.tiny, limits.max))
    extreme_exponent = jnp.sign(numerator - denominator) * get_exponent_limit(params.dtype)
    return jnp.where(is_active, jnp.where(is_finite, exponent, extreme_exponent) / max_row_sum, 0)
