"""The stage after an interval's projection: the next flow state, and the credible intervals."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from jaxent.monitor.estimators.learned.averages import compute_mean_rate, interpolate
from jaxent.monitor.estimators.learned.flow_state import (
    NEGLIGIBLE_FLOW,
    FlowState,
    FlowStatistics,
    compute_log_ratio,
)
from jaxent.monitor.estimators.learned.gaussian import add_keeping_positive
from jaxent.monitor.estimators.learned.layers import (
    AVERAGE_COUNT,
    RECURRENT_SIZE,
    Parameters,
    Stage,
    apply_stage,
    compress,
    saturate,
)
from jaxent.monitor.estimators.learned.proposal import Proposal
from jaxent.typing import Array


def update_flow_state(
    parameters: Parameters, state: FlowState, proposal: Proposal, flows: Array, is_measured: Array
) -> tuple[FlowState, Array, Array]:
    """Add the estimate `flows` to the state.

    Returns:
        The next state, and the lower and upper bounds of each flow's 90% credible interval.
    """
    measured_mask = is_measured.astype(flows.dtype)
    log_change = compute_log_ratio(flows, proposal.forecast_mean)
    log_error = compute_log_ratio(flows, proposal.conditional_mean)
    relative_std = jnp.minimum(proposal.posterior_std / (flows + NEGLIGIBLE_FLOW), 10)
    features = [
        compress(5 * log_change),
        jnp.abs(compress(5 * log_change)),
        compress(5 * log_error),
        jnp.abs(compress(5 * log_error)),
        compress(10 * compute_log_ratio(flows, proposal.prior)),
        compress(3 * compute_log_ratio(flows, state.average)),
        jnp.log(flows + NEGLIGIBLE_FLOW) / 3,
        jnp.log(relative_std + 1e-3) / 2 + 1,
        measured_mask,
        compress(3 * compute_log_ratio(flows, proposal.profile_estimate.flows)),
        jnp.log(proposal.profile_estimate.variance + 0.01) / 2 + 1,
    ]
    outputs, _ = apply_stage(parameters, Stage.UPDATE, features, proposal.context)
    rate_logits, trend_gains, measurement_gains = outputs[: 3 * AVERAGE_COUNT].reshape(
        3, AVERAGE_COUNT, -1
    )
    gate_logits, candidates = outputs[3 * AVERAGE_COUNT : -3].reshape(2, RECURRENT_SIZE, -1)

    def compute_rates(logits: Array, last_bias: float, first_bias: float) -> Array:
        """Compute update rates that decrease by row, and are higher for a measured flow."""
        biases = jnp.linspace(first_bias, last_bias, len(logits), dtype=flows.dtype)
        return jax.nn.sigmoid(logits + biases[:, None] + 2 * measured_mask)

    log_growth = saturate((0.5 + trend_gains) * proposal.trend)
    log_growth += (saturate(outputs[-1], 1.5) * (proposal.log_growth - proposal.trend))[None]
    averages = state.levels[1:-1] * jnp.exp(log_growth)
    averages = add_keeping_positive(
        averages, (0.5 + measurement_gains / 2) * proposal.measurement_shift
    )
    averages = interpolate(averages, flows, compute_rates(1.5 * rate_logits, -3.5, -0.7))
    averages += NEGLIGIBLE_FLOW / 1000
    measurement_mean = interpolate(
        state.levels[-1], flows, measured_mask * compute_mean_rate(state.measurement_count, 0.5)
    )
    next_state = FlowState(
        levels=jnp.concatenate([flows[None], averages, measurement_mean[None]]),
        recurrent_state=interpolate(
            state.recurrent_state, saturate(2 * candidates, 3), compute_rates(gate_logits, -4, 0)
        ),
        statistics=stop_gradient(
            _update_statistics(state, log_change, proposal.innovation, log_error, measured_mask)
        ),
        age=(1 - measured_mask) * (state.age + 1),
        measurement_count=jnp.minimum(state.measurement_count + measured_mask, 100),
        relative_std=stop_gradient(relative_std),
        interval_count=jnp.minimum(state.interval_count + 1, 1000),
    )

    centre = stop_gradient(flows)
    lower_width, upper_width = (
        (1 - measured_mask)
        * stop_gradient(proposal.posterior_std)
        * jnp.exp(saturate(outputs[-3:-1], 5))
    )
    return next_state, centre * (1 - saturate(lower_width / (centre + 1e-6))), centre + upper_width


def _update_statistics(
    state: FlowState, log_change: Array, innovation: Array, log_error: Array, measured_mask: Array
) -> FlowStatistics:
    long_term_rate = compute_mean_rate(state.interval_count, 0.02)
    error_rate = measured_mask * compute_mean_rate(state.measurement_count, 0.3)
    old, change = state.statistics, saturate(jnp.abs(log_change), 2)
    return FlowStatistics(
        long_term_change=interpolate(old.long_term_change, change, long_term_rate),
        short_term_change=interpolate(old.short_term_change, change, 0.2),
        squared_innovation=interpolate(
            old.squared_innovation, saturate(innovation, 3) ** 2 - 0.5, long_term_rate
        ),
        absolute_error=interpolate(
            old.absolute_error, compress(5 * jnp.abs(log_error)), error_rate
        ),
        signed_error=interpolate(old.signed_error, compress(3 * log_error), error_rate),
    )
