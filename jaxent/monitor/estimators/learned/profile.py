"""The profile: a simple estimator that runs beside the neural networks, and has no trained part.

It models a flow as its profile times one factor for each link on its path. The counts determine the
factors, so a change that many flows share stays shared. Only history and measurements change the
profile. With neither, the estimate is the one of maximum entropy, which is the gravity model
projected on to the counts.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float

from jaxent.driver.run import run_round
from jaxent.driver.task import Task
from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.learned.averages import compute_mean_rate, interpolate
from jaxent.monitor.estimators.learned.counts import LinkCounts
from jaxent.monitor.estimators.learned.season import Season
from jaxent.monitor.estimators.problem import Observation, Projection
from jaxent.solvers.newton import Newton
from jaxent.typing import Array

MAX_VARIANCE = 0.5
"""The variance of the logarithm of a flow's profile, before anything is known about the flow."""

KNOWN_VARIANCE = 0.03
"""The same for a flow that `history` or `start` gives."""

MIN_PROFILE = 1e-3
"""A lower bound on the profile, relative to its mean. The projection needs a positive prior."""

# The projection is approximate, because the estimator's final projection corrects it.
_TOL, _MAX_STEPS = 3e-3, 25

# The relative variance of a typical flow's noise is estimated from the counts, up to this limit.
# Shared factors inflate the estimate.
_MAX_NOISE_VARIANCE = 0.3

# The variance of the profile grows by this fraction of the noise variance in each interval.
_DRIFT_RATE = 0.01


class Profile(NamedTuple):
    """The state of the simple estimator. Logarithms are natural.

    Attributes:
        base: Each flow's typical size from `history` or `start`, up to a common factor.
        correction: The log factor on `base` that measurements have determined.
        variance: The variance of the logarithm of the corrected base.
        season: The part of the profile that depends on the phase of the cycle.
        link_factor: The product of the link factors along each path, in the last interval.
        average_factor: A moving average of `link_factor`.
        last_estimate: The last estimate, normalised to a mean of 1.
        spread: Each flow's mean relative deviation in `history`.
        history_weight: From 0 for a flow that `history` lacks, to 1 for one that it determines.
        correction_moments: Moving sums for the regression of measurements on `correction`.
        dispersion: The ratio of the variance of a flow's noise to its size, in the counts' unit.
        typical_size: The traffic-weighted mean size of a flow, in the counts' unit.
        interval_count: The number of intervals in the moving averages.
    """

    base: Float[Array, " flows"]
    correction: Float[Array, " flows"]
    variance: Float[Array, " flows"]
    season: Season
    link_factor: Float[Array, " flows"]
    average_factor: Float[Array, " flows"]
    last_estimate: Float[Array, " flows"]
    spread: Float[Array, " flows"]
    history_weight: Float[Array, " flows"]
    correction_moments: Float[Array, "2"]
    dispersion: Float[Array, ""]
    typical_size: Float[Array, ""]
    interval_count: Float[Array, ""]

    @property
    def correction_weight(self) -> Float[Array, ""]:
        """The exponent on the corrections. It falls to 0 if they do not predict measurements."""
        covariance, variance = self.correction_moments + 1e-3
        return jnp.clip(1.2 * covariance / variance, 0, 1)

    @property
    def history_coverage(self) -> Float[Array, ""]:
        """The fraction of the traffic that `history` determines."""
        return jnp.mean(self.base * self.history_weight)

    def compute_shape(self, phase: Array) -> Float[Array, " flows"]:
        """Compute the profile at this fraction of the cycle, normalised to a mean of 1."""
        log_factor = self.correction_weight * self.correction + self.season.read_log_factor(phase)
        return normalise(self.base * jnp.exp(log_factor))


class ProfileEstimate(NamedTuple):
    """The simple estimator's flows given one interval's counts, but not its measurements.

    Attributes:
        flows: The estimate, in the unit of the `LinkCounts`.
        shape: The profile that was projected.
        noise_variance: The relative variance of each flow around its profile.
        variance: The relative variance of each flow's estimate.
        free_fraction: The fraction of a change of a flow's profile that the counts do not undo.
    """

    flows: Float[Array, " flows"]
    shape: Float[Array, " flows"]
    noise_variance: Float[Array, " flows"]
    variance: Float[Array, " flows"]
    free_fraction: Float[Array, " flows"]


def init_profile(possible: Array, flows: Array, season: Season) -> Profile:
    """Build the state from each flow's typical size, or from zeros if those are unknown."""
    zeros, base = jnp.zeros_like(flows), possible * (normalise(flows) + MIN_PROFILE)
    return Profile(
        base=normalise(base),
        correction=zeros,
        variance=jnp.where(flows.any(), KNOWN_VARIANCE, zeros + MAX_VARIANCE),
        season=season,
        link_factor=zeros + 1,
        average_factor=zeros + 1,
        last_estimate=normalise(base),
        spread=zeros,
        history_weight=zeros,
        correction_moments=jnp.zeros(2, base.dtype),
        dispersion=zeros[0],
        typical_size=zeros[0],
        interval_count=zeros[0],
    )


def normalise(flows: Array) -> Array:
    """Divide `flows` by their mean."""
    return divide_or_zero(flows, flows.mean())


def project_onto_counts(counts: LinkCounts, prior: Array) -> Array:
    """Approximate the I-projection of `prior` on to the counts, which need not be consistent."""
    observation = Observation(
        jnp.where(counts.is_counted, counts.values, jnp.nan), jnp.full(len(prior), jnp.nan)
    )
    noise_variances = 10 * counts.noise_stds**2 + 1e-4 * counts.values
    problem = Projection.from_observation(
        counts.paths, observation, prior.astype(float), None, noise_variances
    ).build_problem(counts.paths)
    flows = run_round(Task(problem, Newton(), _TOL, _MAX_STEPS)).result.masses.astype(prior.dtype)
    return jnp.where(jnp.isfinite(flows).all(), flows, prior)


def estimate_from_profile(
    profile: Profile, counts: LinkCounts, max_flows: Array
) -> ProfileEstimate:
    """Project the profile on to `counts`."""
    phase, unit = counts.phase, counts.unit
    shape = profile.compute_shape(phase)
    # The last link factors are a warm start. Their exponent makes those of an old routing decay.
    prior = normalise(shape * profile.link_factor**0.99)
    loads = counts.compute_loads(prior) * counts.is_counted
    scale = jnp.where(counts.values.max() > 0, divide_or_zero(counts.values.sum(), loads.sum()), 1)
    # A little extra traffic keeps the factor of an idle link positive, so that it can recover.
    padded_counts = counts.values + MIN_PROFILE * scale * counts.compute_loads(shape)
    flows = project_onto_counts(
        counts._replace(values=padded_counts), (scale * prior).astype(shape.dtype)
    )

    sizes = flows + MIN_PROFILE
    noise_variance = jnp.minimum(
        profile.dispersion / unit / sizes + 1e-4,
        _MAX_NOISE_VARIANCE * (1 + profile.typical_size / unit / sizes) / 2,
    )
    variance = profile.variance + profile.season.read_variance(phase) + noise_variance
    free_fraction = jnp.clip(1 - divide_or_zero(flows, max_flows), 0.3, 1)
    return ProfileEstimate(flows, shape, noise_variance, variance, free_fraction)


def update_profile(
    profile: Profile,
    counts: LinkCounts,
    estimate: ProfileEstimate,
    measurements: Float[Array, " flows"],
    is_measured: Bool[Array, " flows"],
    is_usable: Bool[Array, ""],
) -> Profile:
    """Apply a Kalman update for each measured flow, and keep the link factors if `is_usable`."""
    # The update is linear in the square root of a flow, which limits the effect of a burst.
    ratios = (measurements + MIN_PROFILE) / (estimate.flows + MIN_PROFILE)
    is_measured &= is_usable
    innovation = jnp.where(is_measured, jnp.sqrt(ratios) - 1, 0)
    precision = is_measured / estimate.variance
    log_change = 2 * jnp.log1p((1 - precision * estimate.noise_variance) * innovation + 1e-6)
    signal_variance = estimate.variance - estimate.noise_variance
    change_per_variance = is_measured * (
        jnp.clip(log_change / estimate.free_fraction, -5, 5) / signal_variance
    )

    # Regress on the corrections what the measurements say that they should have been.
    applied_correction = profile.correction_weight * profile.correction
    implied_correction = applied_correction + jnp.clip(jnp.log1p(innovation) * 2, -3, 3)
    weighted_correction = jnp.clip(profile.correction, -3, 3) * is_measured
    weighted_correction /= 1 + estimate.noise_variance
    moments = jnp.stack([implied_correction, profile.correction]) * weighted_correction
    decay = jnp.where(is_measured.any(), 0.99, 1).astype(moments.dtype)

    flows = normalise(estimate.flows)
    size = counts.unit * estimate.flows.mean()
    changes = (flows - profile.last_estimate) ** 2 / (flows + profile.last_estimate + MIN_PROFILE)
    link_count = counts.is_counted.sum().astype(flows.dtype)
    dispersion = (profile.interval_count > 0) * size * divide_or_zero(changes.sum(), link_count)
    rate = is_usable * compute_mean_rate(profile.interval_count, 0.02)
    link_factor = jnp.where(is_usable, divide_or_zero(flows, estimate.shape), profile.link_factor)
    link_factor = jnp.maximum(link_factor, 1e-12)
    drift_variance = _DRIFT_RATE * jnp.minimum(estimate.noise_variance, _MAX_NOISE_VARIANCE)
    # Without measurements, the profile from `history` remains the best guess.
    drift_variance *= profile.correction != 0
    return profile._replace(
        correction=profile.correction
        + profile.variance
        * (change_per_variance + precision * (applied_correction - profile.correction)),
        variance=jnp.minimum(
            profile.variance * (1 - precision * profile.variance) + drift_variance, MAX_VARIANCE
        ),
        season=profile.season.update(counts.phase, change_per_variance, precision),
        link_factor=link_factor,
        average_factor=interpolate(profile.average_factor, link_factor, rate),
        last_estimate=jnp.where(is_usable, flows, profile.last_estimate),
        correction_moments=decay * profile.correction_moments + moments.sum(axis=1),
        dispersion=interpolate(profile.dispersion, dispersion, rate),
        typical_size=interpolate(profile.typical_size, size * jnp.mean(flows**2), rate),
        interval_count=jnp.minimum(profile.interval_count + is_usable, 1000),
    )
