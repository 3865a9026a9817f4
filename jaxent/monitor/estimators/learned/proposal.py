"""Computes the prior and the weights of an interval's projection, from a forecast and the data."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Bool, Float

from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.learned.counts import LinkCounts
from jaxent.monitor.estimators.learned.flow_state import (
    NEGLIGIBLE_FLOW,
    FlowState,
    Forecast,
    compute_forecast,
    compute_log_ratio,
)
from jaxent.monitor.estimators.learned.gaussian import add_keeping_positive, compute_evidence
from jaxent.monitor.estimators.learned.layers import (
    Parameters,
    Stage,
    apply_stage,
    compress,
    saturate,
)
from jaxent.monitor.estimators.learned.mixture import Scores
from jaxent.monitor.estimators.learned.profile import (
    Profile,
    ProfileEstimate,
    estimate_from_profile,
)
from jaxent.typing import Array


class Proposal(NamedTuple):
    """The inputs of the projection, and the intermediate values that the update stage reads.

    Attributes:
        prior: The projection's prior.
        weights: The projection's weights.
        forecast_mean: The mean before the counts.
        conditional_mean: The mean given the counts, but not the measurements.
        measurement_shift: The change of that mean due to the measurements.
        innovation: The residual of the counts along each path, in standard deviations.
        posterior_std: The standard deviation given the counts and the measurements.
        max_flows: Each flow's upper bound from the counts.
        trend: The log growth that is common to all links.
        log_growth: The log growth of each flow that the shared link factors imply.
        profile_estimate: The simple estimator's result.
        context: The hidden layer, for the next stage.
    """

    prior: Float[Array, " flows"]
    weights: Float[Array, " flows"]
    forecast_mean: Float[Array, " flows"]
    conditional_mean: Float[Array, " flows"]
    measurement_shift: Float[Array, " flows"]
    innovation: Float[Array, " flows"]
    posterior_std: Float[Array, " flows"]
    max_flows: Float[Array, " flows"]
    trend: Float[Array, ""]
    log_growth: Float[Array, " flows"]
    profile_estimate: ProfileEstimate
    context: Float[Array, "hidden flows"]


class _RevisedForecast(NamedTuple):
    """The forecast after a first comparison with the counts.

    `std` describes a flow's change in this interval, and `persistent_std` the error that its
    estimate has carried over from earlier intervals.
    """

    mean: Array
    std: Array
    persistent_std: Array
    trend: Array
    context: Array


def compute_proposal(
    parameters: Parameters,
    state: FlowState,
    profile: Profile,
    scores: Scores,
    counts: LinkCounts,
    is_measured: Bool[Array, " flows"],
    measurements: Float[Array, " flows"],
) -> Proposal:
    """Distribute the residual of the counts among the flows, and then that of the measurements.

    The two steps use different variances. A count differs from its forecast because flows are
    volatile, but a measurement differs from its estimate mostly because of persistent errors.

    Args:
        parameters: The parameters of all stages.
        state: The neural networks' state.
        profile: The simple estimator's state.
        scores: The recent errors of the two.
        counts: The link counts.
        is_measured: A mask of the measured flows.
        measurements: The flows' values, which are read only where `is_measured`.
    """
    forecast = compute_forecast(parameters, state, profile, counts.phase)
    dtype = forecast.mean.dtype
    max_flows = counts.compute_max_flows().astype(dtype)
    estimate = estimate_from_profile(profile, counts, max_flows)
    log_growth = saturate(compute_log_ratio(estimate.flows, profile.last_estimate), 3)
    mean, std, persistent_std, trend, context = _revise_forecast(
        parameters,
        forecast,
        counts,
        max_flows + NEGLIGIBLE_FLOW / 10,
        estimate,
        log_growth,
        scores,
    )

    count_evidence = compute_evidence(counts, std**2, counts.values - counts.compute_loads(mean))
    count_shift = count_evidence.gradient * std**2
    conditional_mean = add_keeping_positive(mean, count_shift)
    unexplained_fraction = jnp.clip(1 - std**2 * count_evidence.precision, 1e-4, 1)

    # The unmeasured flows must offset the measured errors, so that the counts still hold.
    measured_errors = jnp.where(is_measured, measurements - conditional_mean, 0)
    persistent_variances = jnp.where(is_measured, 0, persistent_std**2)
    measurement_evidence = compute_evidence(
        counts, persistent_variances, -counts.compute_loads(measured_errors)
    )
    measurement_shift = measured_errors + persistent_variances * measurement_evidence.gradient
    unexplained_persistent_fraction = jnp.clip(
        1 - persistent_variances * measurement_evidence.precision, 1e-4, 1
    )
    posterior_std = jnp.sqrt(
        std**2 * unexplained_fraction + persistent_std**2 * unexplained_persistent_fraction
    )

    features = [
        compress(count_evidence.innovation),
        jnp.abs(compress(count_evidence.innovation)),
        compress(3 * count_shift / mean),
        compress(10 * measurement_shift / (conditional_mean + NEGLIGIBLE_FLOW)),
        compress(3 * measurement_shift / persistent_std),
        jnp.log(unexplained_fraction) / 3 + 0.5,
        jnp.log(unexplained_persistent_fraction) / 3 + 0.5,
        compute_log_ratio(std, conditional_mean) / 2 + 0.5,
        compute_log_ratio(persistent_std, conditional_mean) / 2 + 0.5,
        compute_log_ratio(conditional_mean, forecast.mean),
        _compute_bound_margin(max_flows, conditional_mean),
        is_measured.astype(dtype),
        compress(3 * compute_log_ratio(estimate.flows, conditional_mean)),
    ]
    outputs, context = apply_stage(parameters, Stage.PROPOSE, features, context)
    count_gain, measurement_gain, offset, log_variance_factor = outputs
    total_shift = (
        (1 + count_gain / 2) * count_shift
        + (1 + measurement_gain / 2) * measurement_shift
        + offset * posterior_std / 3
    )
    prior = add_keeping_positive(mean, total_shift) + NEGLIGIBLE_FLOW / 100
    return Proposal(
        prior=prior,
        weights=std**2 * jnp.exp(saturate(log_variance_factor, 4)) / jnp.maximum(prior, mean),
        forecast_mean=forecast.mean,
        conditional_mean=conditional_mean,
        measurement_shift=measurement_shift,
        innovation=count_evidence.innovation,
        posterior_std=posterior_std,
        max_flows=max_flows,
        trend=trend,
        log_growth=log_growth,
        profile_estimate=estimate,
        context=context,
    )


def _revise_forecast(
    parameters: Parameters,
    forecast: Forecast,
    counts: LinkCounts,
    max_flows: Array,
    estimate: ProfileEstimate,
    shared_growth: Array,
    scores: Scores,
) -> _RevisedForecast:
    """Apply the changes that flows share, and raise the variance of those that match a burst."""
    dtype = forecast.mean.dtype
    hop_counts = counts.sum_along_paths(1.0).astype(dtype)

    def compute_path_means(link_values: Array) -> Array:
        return counts.sum_along_paths(link_values).astype(dtype) / (hop_counts + 1e-3)

    mean, std = jnp.minimum(forecast.mean, max_flows), jnp.minimum(forecast.std, max_flows)
    expected_counts = counts.compute_loads(mean)
    log_growth = compute_log_ratio(counts.values, counts.compute_loads(forecast.mean))
    link_weights = stop_gradient(counts.is_counted * jnp.sqrt(expected_counts))
    trend = divide_or_zero(
        jnp.sum(link_weights * saturate(log_growth, 0.3)), link_weights.sum()
    ).astype(dtype)

    evidence = compute_evidence(counts, std**2, counts.values - expected_counts)
    innovation, explained_fraction = compress(evidence.innovation), std**2 * evidence.precision
    # The weighted mean of `innovation**4` over the flows that use the same links.
    neighbour_innovation = compute_path_means(
        counts.compute_loads(std * innovation**4) / (counts.compute_loads(std) + 1e-9)
    )
    profile_ratio = saturate(compute_log_ratio(estimate.flows, mean), 5)
    root_sizes = jnp.sqrt(estimate.flows) / (jnp.sqrt(estimate.flows).sum() + 1e-9)
    features = [
        innovation,
        jnp.abs(innovation),
        jnp.log((innovation**4 + 0.1) / (neighbour_innovation + 0.1)) / 2,
        compress(3 * evidence.gradient * std**2 / mean),
        2 * explained_fraction - 1,
        jnp.log(explained_fraction + 1e-4) / 3 + 1,
        _compute_bound_margin(max_flows, forecast.mean),
        compress(10 * compute_path_means(log_growth)),
        compress(10 * compute_path_means(jnp.abs(log_growth))) - 0.5,
        compress(3 * evidence.gradient * std),
        10 * trend,
        jnp.log(jnp.sum(mean * innovation**2) / mean.sum() + 0.01) / 2,
        saturate(40 * divide_or_zero(counts.noise_stds.sum(), counts.values.sum()), 3).astype(
            dtype
        ),
        saturate(hop_counts / 4, 3) - 1,
        compute_log_ratio(std, mean) / 2 + 0.5,
        compress(3 * profile_ratio),
        compress(5 * shared_growth),
        jnp.log(estimate.noise_variance + 1e-3) / 3 + 1,
        # This is large for a broad change, and small for a burst.
        compress(
            5 * jnp.sum(root_sizes * jnp.sqrt(jnp.abs(shared_growth - stop_gradient(trend)))) ** 2
        ),
        saturate(2 * scores.profile_advantage, 2),
        jnp.log(jnp.clip(counts.flows_per_count, 1, 12)).astype(dtype) - 1.5,
    ]
    outputs, context = apply_stage(parameters, Stage.REVISE, features, forecast.context)
    trend_gain, log_mean_factor, count_gain, log_std_factor, log_persistent_factor = outputs[:-2]
    profile_gain, growth_gain = saturate(outputs[-2:], 1.5)
    own_shift = saturate((0.5 + trend_gain) * trend + log_mean_factor / 5, 3)
    growth_shift = (1 - profile_gain) * growth_gain * shared_growth
    shared_shift = growth_shift + profile_gain * profile_ratio
    mean = mean * jnp.exp((1 - profile_gain) * own_shift + shared_shift)
    scaled_std = std * jnp.exp(0.7 * shared_shift)
    return _RevisedForecast(
        mean=add_keeping_positive(mean, count_gain * evidence.gradient * std**2 / 2),
        std=jnp.minimum(scaled_std * jnp.exp(saturate(1.5 * log_std_factor, 7)), 2 * max_flows),
        persistent_std=jnp.minimum(
            scaled_std * jnp.exp(saturate(log_persistent_factor, 5)), max_flows
        ),
        trend=trend,
        context=context,
    )


def _compute_bound_margin(max_flows: Array, flows: Array) -> Array:
    """Compute the input feature that says how far each flow is below its upper bound."""
    return jnp.minimum(compute_log_ratio(max_flows, flows) / 2 - 1, 4)
