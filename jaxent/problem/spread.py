"""The scale on which each constraint of a distribution must hold.

A feature's range is too large a scale if a state without mass has an extreme value. So the scale
is a multiple of the feature's mean absolute deviation under the masses, and at most its range.
"""

import jax.numpy as jnp
from jax import lax

from jaxent.execution.lockstep import is_any_in_batch
from jaxent.linalg.products import compute_max_abs, divide_or_zero
from jaxent.problem.dual import Dual, Point
from jaxent.problem.families.conditional import Conditional
from jaxent.problem.features.base import Term
from jaxent.problem.shapes import BoolScalar, FeatureVector, StateVector
from jaxent.typing import Array, Scalar

# With this factor, the scale of a uniformly distributed feature is its range.
_SPREAD_FACTOR = 4
# The error, in units of the last place of a target, that is always accepted.
_ROUNDING_ULPS = 16
# Below this fraction of the range, most of the mass may lie exactly at the target.
_CONCENTRATED_FRACTION = 1 / 64
# Rounding a conditional model's target may lose this fraction of the feature's spread.
_MAX_ROUNDING_FRACTION = 1e-2


def get_default_tol(dtype: jnp.dtype) -> float:
    """Return the tolerance that is attainable in `dtype`."""
    return 1e-10 if dtype == jnp.float64 else 1e-5


def needs_rescaling(dual: Dual) -> bool:
    """Return True if the scale of `dual` depends on the masses, so needs `rescale_point`."""
    return dual.family.is_normalised and not dual.features.is_binary and dual.problem.scale is None


def is_scale_final(dual: Dual, point: Point, tol: Scalar) -> BoolScalar:
    """Return True if the scale of `point` was measured so near the solution that it is final.

    A scale is first measured when the errors are within `tol` of the ranges. If it is then
    comparable to the ranges, the remaining steps barely move the masses.
    """
    is_comparable = jnp.all(point.scale >= _CONCENTRATED_FRACTION * dual.span)
    is_tight = tol <= _CONCENTRATED_FRACTION**2
    return jnp.any(point.scale < dual.span) & is_comparable & is_tight & (point.residual <= tol)


def rescale_point(dual: Dual, point: Point, tol: Scalar = 0.0) -> Point:
    """Return `point` with its scale and residual measured under its own masses."""
    if not needs_rescaling(dual):
        return point
    constant_dual, constant_point = lax.stop_gradient((dual, point))
    targets = constant_dual.targets
    if dual.penalty:
        # A penalty shifts each moment's target by the penalty's gradient.
        targets = constant_point.moments - constant_point.gradient
    rounding = dual.eps * jnp.maximum(jnp.abs(targets), jnp.abs(targets + constant_dual.centre))
    if isinstance(dual.family, Conditional):
        context_count = len(dual.family.context_masses)
        spread = _compute_conditional_spread(constant_dual, constant_point.masses, context_count)
    else:
        spread = _compute_spread(constant_dual, constant_point.masses, targets, rounding)
    floor = _ROUNDING_ULPS * rounding / jnp.maximum(tol, get_default_tol(spread.dtype))
    scale = jnp.minimum(jnp.maximum(_SPREAD_FACTOR * spread, floor), constant_dual.span)
    scale = lax.stop_gradient(jnp.where(dual.varies & (spread > 0), scale, dual.span))
    errors = point.gradient
    if isinstance(dual.family, Conditional):
        # An outlier that is classified correctly can be so large that the other rows are lost in
        # the rounding of the target.
        is_erased = (spread > 0) & (rounding > _MAX_ROUNDING_FRACTION * spread)
        errors = jnp.where(is_erased, jnp.nan, errors)
    return point._replace(scale=scale, residual=compute_max_abs(errors / scale))


def _compute_spread(
    dual: Dual, masses: StateVector, targets: FeatureVector, rounding: FeatureVector
) -> FeatureVector:
    """Return the mean of `|f - target|` over the states at which it exceeds round-off.

    On a face of the feasible set, the mean over all states would vanish with the error itself.
    """
    features, threshold = dual.features, rounding * dual.eps**-0.25

    def compute_mean(term: Term) -> FeatureVector:
        def compute_term(entry: Array, mass: Array, target: Array, threshold: Array) -> Array:
            value = term(jnp.abs(entry - target), threshold)
            return mass * (
                value if features.is_shiftable else value - term(jnp.abs(target), threshold)
            )

        mean = features.sum_entries(compute_term, (masses,), (targets, threshold))
        # A sparse matrix does not visit its zeros.
        return mean if features.is_shiftable else mean + term(jnp.abs(targets), threshold)

    deviation = compute_mean(lambda distance, _: distance)
    is_concentrated = _SPREAD_FACTOR * deviation < _CONCENTRATED_FRACTION * dual.span

    def compute_off_target_mean() -> FeatureVector:
        mass = compute_mean(lambda d, threshold: (d > threshold).astype(d.dtype))
        total = compute_mean(lambda d, threshold: jnp.where(d > threshold, d, 0))
        return jnp.where(is_concentrated, divide_or_zero(total, mass), deviation)

    return lax.cond(
        is_any_in_batch(jnp.any(is_concentrated)), compute_off_target_mean, lambda: deviation
    )


def _compute_conditional_spread(
    dual: Dual, masses: StateVector, context_count: int
) -> FeatureVector:
    """Return the mean of each feature's non-zero magnitudes, weighted by the class uncertainty."""
    grouped = masses.reshape(-1, context_count)
    probs = divide_or_zero(grouped, grouped.sum(axis=0)[None])
    weights = (grouped * jnp.maximum(1 - probs, 0)).ravel()
    total = dual.features.sum_entries(lambda entry, w: jnp.abs(entry) * w, (weights,))
    count = dual.features.sum_entries(lambda entry, w: (entry != 0).astype(w.dtype) * w, (weights,))
    return divide_or_zero(total, count)
