"""Each flow's state between intervals, and the forecast from it.

Volumes are in units of the mean flow, so that nothing here depends on the unit of the counts.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Float

from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.learned.layers import (
    LEVEL_COUNT,
    RECURRENT_SIZE,
    Parameters,
    Stage,
    apply_stage,
    compress,
    saturate,
)
from jaxent.monitor.estimators.learned.profile import Profile, normalise
from jaxent.typing import Array

NEGLIGIBLE_FLOW = 1e-3
"""The offset in ratios and logarithms of flows. Smaller flows are treated as equal."""

PRIORITY_EXPONENT = 5
"""Flows are drawn in proportion to this power of `FlowState.priority`, which is almost greedy."""

UNMEASURED_AGE = 300
"""The initial age of a flow that has never been measured."""


class FlowStatistics(NamedTuple):
    """Moving averages for each flow, over spans that are longer than a training window.

    Attributes:
        long_term_change: The absolute log ratio of the estimate to the forecast.
        short_term_change: The same over a shorter span.
        squared_innovation: The squared standardised innovation, minus 0.5.
        absolute_error: The absolute log ratio of a measurement to the estimate from the counts.
        signed_error: The same with its sign.
    """

    long_term_change: Float[Array, " flows"]
    short_term_change: Float[Array, " flows"]
    squared_innovation: Float[Array, " flows"]
    absolute_error: Float[Array, " flows"]
    signed_error: Float[Array, " flows"]


class FlowState(NamedTuple):
    """The summary of each flow's history.

    Attributes:
        levels: The last estimate, three moving averages of increasing span, and the mean of the
            last few measurements.
        recurrent_state: A state whose meaning is learned.
        statistics: Moving averages that change too slowly for training to discover them.
        age: The number of intervals since the flow was measured.
        measurement_count: The number of times that it was measured, capped at 100.
        relative_std: The standard deviation of the last estimate, divided by that estimate.
        interval_count: The number of intervals processed, capped at 1000.
    """

    levels: Float[Array, "levels flows"]
    recurrent_state: Float[Array, "recurrent flows"]
    statistics: FlowStatistics
    age: Float[Array, " flows"]
    measurement_count: Float[Array, " flows"]
    relative_std: Float[Array, " flows"]
    interval_count: Float[Array, ""]

    @property
    def last_estimate(self) -> Float[Array, " flows"]:
        """The estimate of the previous interval."""
        return self.levels[0]

    @property
    def average(self) -> Float[Array, " flows"]:
        """The moving average of medium span."""
        return self.levels[2]

    @property
    def staleness(self) -> Float[Array, ""]:
        """The mean age weighted by traffic, from 0 (just measured) to 1 (as if never measured)."""
        return divide_or_zero(
            jnp.sum(self.average * jnp.minimum(self.age / UNMEASURED_AGE, 1)), self.average.sum()
        )

    @property
    def priority(self) -> Float[Array, " flows"]:
        """The value of measuring each flow, which increases with its size, uncertainty and age."""
        std = self.relative_std * (self.last_estimate + NEGLIGIBLE_FLOW) + NEGLIGIBLE_FLOW / 100
        return jnp.sqrt(self.average + NEGLIGIBLE_FLOW) * std**0.3 * (1 + self.age)


class Forecast(NamedTuple):
    """The distribution of the next interval's flows, before its counts are known.

    Attributes:
        mean: Each flow's mean.
        std: Each flow's standard deviation.
        context: The hidden layer, for the next stage.
    """

    mean: Float[Array, " flows"]
    std: Float[Array, " flows"]
    context: Float[Array, "hidden flows"]


def init_flow_state(flows: Array, is_known: Array) -> FlowState:
    """Build the state from one estimate. Where `is_known`, a flow counts as just measured."""
    zeros = jnp.zeros_like(flows)
    known_mask = zeros + is_known
    return FlowState(
        levels=jnp.stack([flows] + [flows + NEGLIGIBLE_FLOW] * (LEVEL_COUNT - 1)),
        recurrent_state=jnp.tile(zeros, (RECURRENT_SIZE, 1)),
        statistics=FlowStatistics(zeros, zeros, zeros, zeros, zeros),
        age=UNMEASURED_AGE * (1 - known_mask),
        measurement_count=known_mask,
        relative_std=0.3 * (1 - known_mask),
        interval_count=zeros[0],
    )


def compute_log_ratio(numerator: Array, denominator: Array) -> Array:
    """Compute `log(numerator / denominator)`, regularised to near zero if both are negligible."""
    return jnp.log((numerator + NEGLIGIBLE_FLOW) / (denominator + NEGLIGIBLE_FLOW))


def compute_forecast(
    parameters: Parameters, state: FlowState, profile: Profile, phase: Array
) -> Forecast:
    """Forecast each flow as a learned mixture of its `levels` and its profile."""
    typical_flows = normalise(profile.compute_shape(phase) * profile.average_factor)
    statistics, log_average = state.statistics, jnp.log(state.average + NEGLIGIBLE_FLOW)
    traffic_fractions = stop_gradient(state.average / state.average.sum())
    other_levels = jnp.concatenate([state.levels[:2], state.levels[3:]])
    features = [
        log_average / 3,
        (log_average - jnp.sum(traffic_fractions * log_average)) / 3,
        compress(3 * compute_log_ratio(other_levels, state.average)),
        state.recurrent_state,
        jnp.sum(state.recurrent_state * traffic_fractions, axis=1, keepdims=True),
        jnp.log(statistics.long_term_change + 0.02) / 2 + 1,
        jnp.log(statistics.short_term_change + 0.02) / 2 + 1,
        statistics.squared_innovation,
        statistics.absolute_error,
        statistics.signed_error,
        jnp.sum(statistics.absolute_error * traffic_fractions),
        jnp.log(1 + jnp.minimum(state.age, 1000)) / 2 - 1.5,
        1 / (1 + state.age),
        1 / (1 + state.measurement_count),
        jax.lax.rsqrt(1 + state.interval_count / 10),
        jnp.log(state.relative_std + 0.01) / 2 + 1,
        # The number of flows, clipped to the range of the training networks.
        jnp.log(min(max(len(log_average), 16), 600)) / 2 - 2.5,
        compress(3 * compute_log_ratio(typical_flows, state.average)),
        jnp.log(profile.variance + 0.01) / 2 + 1,
        profile.history_weight,
        profile.history_weight * (jnp.log(profile.spread + 0.02) + 1.5),
        compress(3 * compute_log_ratio(profile.last_estimate, state.last_estimate)),
    ]
    outputs, context = apply_stage(parameters, Stage.FORECAST, features)
    log_mean_factor, log_std_factor, profile_gain = outputs[LEVEL_COUNT:]
    default_logits = jnp.array([1, 0.5, 0, -1, -3], outputs.dtype)[:, None]
    level_weights = jax.nn.softmax(2 * outputs[:LEVEL_COUNT] + default_logits, axis=0)
    mixture = jnp.sum(level_weights * state.levels, axis=0)
    profile_shift = saturate(profile_gain / 2) * saturate(
        compute_log_ratio(typical_flows, mixture), 4
    )
    mean = mixture * jnp.exp(saturate(log_mean_factor / 4, 2) + profile_shift)
    mean += NEGLIGIBLE_FLOW / 10
    std = 0.2 * jnp.exp(0.7 * jnp.log(mean + NEGLIGIBLE_FLOW) + saturate(log_std_factor, 5))
    return Forecast(mean, std, context)
