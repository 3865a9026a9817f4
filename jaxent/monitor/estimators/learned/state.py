"""The learned estimator's memory, and the rules that exclude corrupt intervals from it."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxent.execution.lockstep import select_tree
from jaxent.monitor.estimators.base import Setup
from jaxent.monitor.estimators.learned.coverage import Coverage
from jaxent.monitor.estimators.learned.faults import Inconsistency, LinkState
from jaxent.monitor.estimators.learned.flow_state import FlowState
from jaxent.monitor.estimators.learned.jumps import Swing, detect_jump
from jaxent.monitor.estimators.learned.mixture import Scores
from jaxent.monitor.estimators.learned.profile import Profile
from jaxent.monitor.estimators.projection import estimate_mean_flow
from jaxent.typing import Array

_MAX_FLAGGED_INTERVALS = 3
"""A jump is flagged as corrupt for this many intervals, and then counts as a level shift."""

_MAX_ROLLBACK_INTERVALS = 48
"""The posterior from before a jump is kept for this many intervals, in case the jump ends."""

_MIN_SWING_LIFETIME = 1000
"""A range of regular levels expires after this many intervals without a jump, or two periods."""

_AVERAGE_UNIT_RATE = 0.1
_NOISE_VARIANCE_RATE = 0.05

_MAX_RELATIVE_NOISE = 0.1
"""An interval is corrupt if its relative noise suddenly exceeds this."""


class Posterior(NamedTuple):
    """The flows' state, and its scale in the unit of the counts.

    Attributes:
        unit: The mean flow of the last estimate. It is zero until there has been any traffic.
        average_unit: A moving average of `unit`.
        flow_state: The state, with volumes as multiples of `unit`.
    """

    unit: Array
    average_unit: Array
    flow_state: FlowState

    def advance(self, unit: Array, flow_state: FlowState) -> "Posterior":
        """Return the posterior after one more interval."""
        average_unit = self.average_unit + _AVERAGE_UNIT_RATE * (unit - self.average_unit)
        return Posterior(unit, jnp.where(self.average_unit > 0, average_unit, unit), flow_state)


class EstimatorState(NamedTuple):
    """The memory of the learned estimator.

    Attributes:
        latest: The posterior after the last interval.
        trusted: The posterior after the last interval that was not an anomaly, which is a jump or
            a spike in the noise.
        anomaly_count: The number of anomalous intervals since `trusted`.
        has_estimate: Whether any interval has produced a usable estimate.
        noise_variance: The moving average of the counts' squared relative noise.
        swing: The levels to which a jump is regular, and so not an anomaly.
        profile: The state of the simple estimator.
        scores: The recent errors of the neural networks and of the simple estimator.
        coverage: The calibration of the credible intervals.
        links: The state of the search for faulty links.
    """

    latest: Posterior
    trusted: Posterior
    anomaly_count: Array
    has_estimate: Array
    noise_variance: Array
    swing: Swing
    profile: Profile
    scores: Scores
    coverage: Coverage
    links: LinkState

    @property
    def current(self) -> Posterior:
        """`trusted`, or `latest` once a jump has become a level shift."""
        return select_tree(self.anomaly_count < _MAX_FLAGGED_INTERVALS, self.trusted, self.latest)

    def advance(
        self, posterior: Posterior, is_usable: Array, is_anomaly: Array
    ) -> "EstimatorState":
        """Return the state after one more interval. An anomaly does not update `trusted`."""
        latest = select_tree(is_usable, posterior, self.latest)
        is_trusted = is_usable & (~is_anomaly | (self.anomaly_count >= _MAX_ROLLBACK_INTERVALS))
        anomaly_count = jnp.where(
            is_trusted, 0, jnp.minimum(self.anomaly_count + is_anomaly, _MAX_ROLLBACK_INTERVALS)
        )
        trusted = select_tree(is_trusted, posterior, self.trusted)
        has_estimate = self.has_estimate | is_usable
        return self._replace(
            latest=latest, trusted=trusted, anomaly_count=anomaly_count, has_estimate=has_estimate
        )


def get_swing_lifetime(setup: Setup) -> int:
    """Return the number of intervals for which a jump renews the `Swing`."""
    return max(_MIN_SWING_LIFETIME, 2 * (setup.period or 0))


def select_posterior(
    setup: Setup, state: EstimatorState, reported_counts: Array
) -> tuple[Posterior, Swing, Array, Array]:
    """Select the posterior from which to forecast an interval with these counts.

    Returns:
        The posterior, rescaled by any jump; the next `swing`; whether the counts are an irregular
        jump from `state.trusted`; and whether that jump is new enough to be flagged as corrupt.
    """
    counts, is_counted = jnp.nan_to_num(reported_counts), ~jnp.isnan(reported_counts)

    def rescale_to_counts(posterior: Posterior) -> tuple[Array, Posterior]:
        unit, average_unit, flow_state = posterior
        relative_counts = setup.routing.paths.compute_totals(flow_state.last_estimate)
        differs_from_last, ratio = detect_jump(counts, is_counted, unit * relative_counts)
        # A return to the average level, after a dip that was too small to flag, is not a jump.
        differs_from_average, _ = detect_jump(counts, is_counted, average_unit * relative_counts)
        is_jump = differs_from_last & differs_from_average & state.has_estimate
        ratio = jnp.where(is_jump, ratio, 1)
        return is_jump, Posterior(ratio * unit, ratio * average_unit, flow_state)

    is_jump, trusted = rescale_to_counts(state.trusted)
    is_jump_from_latest, latest = rescale_to_counts(state.latest)
    is_level_shift = state.anomaly_count >= _MAX_FLAGGED_INTERVALS
    posterior = select_tree(is_jump & is_level_shift, latest, trusted)

    level = estimate_mean_flow(setup, reported_counts)
    is_regular = state.swing.contains(level)
    is_new_jump = is_jump & (is_jump_from_latest | ~is_level_shift) & ~is_regular
    swing = state.swing.advance(
        levels=jnp.stack([level, state.trusted.unit]),
        is_onset=is_jump & ((state.anomaly_count == 0) | is_new_jump & is_level_shift),
        is_regular=is_jump & (is_regular | is_level_shift),
        lifetime=get_swing_lifetime(setup),
    )
    # A level shift remains an anomaly until it ends, so that the old memory can be restored.
    is_anomaly = is_jump & (~is_regular | (state.anomaly_count > 0))
    return posterior, swing, is_anomaly, is_new_jump


def estimate_noise(
    state: EstimatorState, inconsistency: Inconsistency, has_fault: Array
) -> tuple[Array, Array, Array]:
    """Estimate the relative noise of the counts from the redundant links.

    Returns:
        The relative standard deviation for this interval, the next `noise_variance`, and whether
        the noise is a spike that makes the interval corrupt.
    """
    sample, previous = inconsistency.relative_variance, state.noise_variance
    is_outlier = sample > 16 * previous
    is_spike = (
        is_outlier
        & (sample > _MAX_RELATIVE_NOISE**2)
        & state.has_estimate
        & (state.anomaly_count < _MAX_FLAGGED_INTERVALS)
    )
    variance = jnp.where(is_outlier, sample, previous + _NOISE_VARIANCE_RATE * (sample - previous))
    # A fault passes as noise until it is identified, so it may have inflated `previous`.
    unverified = jnp.where(has_fault, previous / 2, previous)
    variance = jnp.where(inconsistency.identity_count > 0.5, variance, unverified)
    variance = jnp.where(inconsistency.is_exact, 0, variance)
    return jnp.sqrt(variance), jnp.where(is_spike, previous, variance), is_spike
