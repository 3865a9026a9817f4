"""Weighs the profile's estimate against the neural networks', by their errors on measured flows.

Both predict each measured flow before its value is known. So the weight follows the system that is
being monitored, whatever the networks were trained on.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.learned.averages import interpolate
from jaxent.monitor.estimators.learned.profile import MIN_PROFILE, Profile, ProfileEstimate
from jaxent.typing import Array

_CANDIDATE_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)

# The sums decay by this factor in each interval that has a measurement.
_DECAY = 0.99

_MAX_AGE = 150

# Before any measurement, the profile's weight rises from 0 to 1 over this range of flows per count.
# With many flows on a link, the counts cannot assign a burst to one of them.
_FEW_FLOWS_PER_COUNT, _MANY_FLOWS_PER_COUNT = 6, 14

# The counts cannot correct a forecast within the null space of the routing matrix, so without
# measurements the networks' small biases would accumulate. These minimum weights prevent that. The
# first is for a history, and the second applies gradually over a range of `FlowState.staleness`.
_HISTORY_WEIGHT, _STALE_WEIGHT = 0.12, 0.07
_STALENESS_RANGE = (0.4, 0.7)

# A weight from the scores that is this close to 0 or 1 is rounded to it.
_MARGIN = 0.2

# From this many measurements on, the scores alone determine the weight.
_MIN_SAMPLE_SIZE = 12

# The profile's bounds are calibrated as the monitor runs, so they take over sooner than its prior.
_BOUNDS_WEIGHT_FACTOR = 1.5

# The half-width of a 90% interval, in mean absolute errors.
_BOUND_FACTOR = 2.2

# The mean standardised error that is assumed before any measurement, without and with a history.
_PRIOR_ERRORS = (1.4, 0.8)


class Scores(NamedTuple):
    """Decaying sums over the measured flows, each weighted by its reliability.

    Attributes:
        losses: The relative error of the mixture with each of the candidate weights.
        standardised_error: The profile's absolute error, in its own standard deviations.
        total_weight: The sum of the weights.
        squared_weight: The sum of their squares.
    """

    losses: Float[Array, " candidates"]
    standardised_error: Float[Array, ""]
    total_weight: Float[Array, ""]
    squared_weight: Float[Array, ""]

    @property
    def sample_size(self) -> Float[Array, ""]:
        """The number of equally weighted measurements that would be as informative."""
        return divide_or_zero(self.total_weight**2, self.squared_weight)

    @property
    def profile_advantage(self) -> Float[Array, ""]:
        """The log ratio of the networks' error to the profile's."""
        losses = self.sample_size * divide_or_zero(self.losses, self.total_weight) + 0.3
        return jnp.log(losses[0] / losses[-1])


def init_scores(dtype: jnp.dtype) -> Scores:
    """Build the scores before any measurement."""
    zeros = jnp.zeros(len(_CANDIDATE_WEIGHTS), dtype)
    return Scores(zeros, zeros[0], zeros[0], zeros[0])


def compute_age_weights(ages: Array) -> Array:
    """Weigh measurements by age, so that the few flows that are measured most do not dominate."""
    return jnp.minimum(1 + ages, _MAX_AGE)


def update_scores(
    scores: Scores,
    network_flows: Float[Array, " flows"],
    estimate: ProfileEstimate,
    measurements: Float[Array, " flows"],
    is_measured: Bool[Array, " flows"],
    ages: Float[Array, " flows"],
) -> Scores:
    """Add the errors of both predictions of the measured flows, last measured `ages` ago."""
    measurements = jnp.where(is_measured, measurements, 0)
    # A flow that is mostly noise, such as a small count at night, says little about either.
    weights = is_measured * compute_age_weights(ages) / (1 + estimate.noise_variance**2)
    candidates = jnp.array(_CANDIDATE_WEIGHTS, network_flows.dtype)[:, None]
    errors = jnp.abs(network_flows + candidates * (estimate.flows - network_flows) - measurements)
    scales = measurements + (network_flows + estimate.flows) / 2 + MIN_PROFILE
    root_ratios = jnp.sqrt((measurements + MIN_PROFILE) / (estimate.flows + MIN_PROFILE))
    standardised_errors = 2 * jnp.abs(root_ratios - 1) / _compute_relative_stds(estimate)
    terms = jnp.vstack([errors / scales, jnp.minimum(standardised_errors, 5), is_measured, weights])
    sums = jnp.sum(terms * weights[None], axis=1)
    decay = jnp.where(is_measured.any(), _DECAY, 1).astype(sums.dtype)
    increments = Scores(sums[:-3], *sums[-3:])
    return jax.tree.map(lambda old, new: decay * old + new, scores, increments)


def compute_profile_weights(
    scores: Scores, profile: Profile, flows_per_count: Array, staleness: Array
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Compute the profile's weight in the prior and in the bounds, each between 0 and 1."""
    candidates = jnp.array(_CANDIDATE_WEIGHTS, scores.losses.dtype)
    prior_weight = jnp.clip(
        (flows_per_count - _FEW_FLOWS_PER_COUNT) / (_MANY_FLOWS_PER_COUNT - _FEW_FLOWS_PER_COUNT),
        _HISTORY_WEIGHT * profile.history_coverage,
        1,
    )
    # This is the likelihood of Laplace errors whose scale is unknown.
    log_likelihoods = -scores.sample_size * jnp.log(scores.losses + 1e-6)
    posterior = jax.nn.softmax(log_likelihoods - 3 * jnp.abs(candidates - prior_weight))
    # The mixture enters the networks' memory, where even a small weight accumulates.
    scored_weight = jnp.clip((jnp.sum(posterior * candidates) - _MARGIN) / (1 - 2 * _MARGIN), 0, 1)
    uncertainty = jnp.maximum(1 - scores.sample_size / _MIN_SAMPLE_SIZE, 0)
    weight = interpolate(scored_weight, prior_weight, uncertainty)
    start, end = _STALENESS_RANGE
    weight = jnp.maximum(
        weight, _STALE_WEIGHT * jnp.clip((staleness - start) / (end - start), 0, 1)
    )
    # Only the profile's variance includes the error of a first guess that nothing has checked.
    unchecked_fraction = uncertainty * (1 - profile.history_coverage)
    return weight, jnp.clip(_BOUNDS_WEIGHT_FACTOR * weight, unchecked_fraction, 1)


def compute_profile_bounds(
    scores: Scores, profile: Profile, estimate: ProfileEstimate, flows: Float[Array, " flows"]
) -> tuple[Float[Array, " flows"], Float[Array, " flows"]]:
    """Compute 90% bounds around `flows`, with a width that the measured errors calibrate."""
    mean_error = divide_or_zero(scores.standardised_error, scores.total_weight)
    prior_error = interpolate(*_PRIOR_ERRORS, profile.history_coverage)
    mean_error += (prior_error - mean_error) / (1 + scores.sample_size)
    half_widths = _BOUND_FACTOR * mean_error * _compute_relative_stds(estimate) / 2
    return flows * jnp.maximum(1 - half_widths, 0) ** 2, flows * (1 + half_widths) ** 2


def _compute_relative_stds(estimate: ProfileEstimate) -> Array:
    return jnp.sqrt(estimate.variance * estimate.free_fraction)
