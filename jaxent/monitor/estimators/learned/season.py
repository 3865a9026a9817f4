"""The part of each flow's profile that depends on the phase of a cycle."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from jaxent.monitor.estimators.learned.averages import interpolate
from jaxent.typing import Array

BIN_COUNT = 24
"""The number of equally spaced phases at which the cycle is stored."""

PRIOR_VARIANCE = 0.1
"""The variance of a log factor before any data."""

# One measurement informs the bins within about this many bins of its phase.
_CORRELATION_LENGTH = 2.0


class Season(NamedTuple):
    """Each flow's log factor at each stored phase, with its variance. A phase is in [0, 1).

    Without a cycle there is one bin, whose variance is zero.
    """

    log_factor: Float[Array, "bins flows"]
    variance: Float[Array, "bins flows"]

    def read_log_factor(self, phase: Array) -> Float[Array, " flows"]:
        """Interpolate the log factors at `phase`."""
        return _interpolate_bins(self.log_factor, phase)

    def read_variance(self, phase: Array) -> Float[Array, " flows"]:
        """Interpolate the variances at `phase`."""
        return _interpolate_bins(self.variance, phase)

    def update(self, phase: Array, change_per_variance: Array, precision: Array) -> "Season":
        """Apply the Kalman update of measurements at `phase`. Other flows have zero arguments."""
        weights = compute_bin_weights(phase, len(self.variance), _CORRELATION_LENGTH)
        covariance = weights[:, None] * jnp.minimum(self.variance, self.read_variance(phase))
        return Season(
            self.log_factor + covariance * change_per_variance,
            self.variance - precision * covariance**2,
        )


def init_season(zeros: Float[Array, " flows"], has_cycle: bool) -> Season:
    """Build a season about which nothing is known."""
    log_factor = jnp.tile(zeros, (BIN_COUNT if has_cycle else 1, 1))
    return Season(log_factor, log_factor + has_cycle * PRIOR_VARIANCE)


def compute_bin_weights(
    phases: Array, bin_count: int, width: float
) -> Float[Array, "*phases bins"]:
    """Compute a Gaussian kernel with a peak of 1 around each phase. `width` is in bins."""
    offsets = jnp.arange(bin_count, dtype=phases.dtype) / bin_count - phases[..., None]
    return jnp.exp(-((bin_count * (offsets - jnp.round(offsets)) / width) ** 2) / 2)


def _interpolate_bins(values: Float[Array, "bins flows"], phase: Array) -> Float[Array, " flows"]:
    if len(values) == 1:
        return values[0]
    position = phase * len(values)
    index = jnp.floor(position).astype(jnp.int32)
    before, after = values[index % len(values)], values[(index + 1) % len(values)]
    return interpolate(before, after, position - jnp.floor(position))
