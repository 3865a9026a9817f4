"""Scales the credible intervals so that they cover 90% of the measured traffic.

A measured flow has no interval of its own, so its last one is moved to its new prediction. The
width is rescaled in two ways: with the prediction, which is too narrow after a burst, and with the
standard deviation, which is too wide. The mean of the two tracks the coverage of the other flows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.learned.averages import compute_mean_rate, interpolate
from jaxent.typing import Array

_TARGET_MISS_RATE = 0.09
_INITIAL_RATE, _MIN_RATE = 0.3, 0.09
_MAX_RELATIVE_WEIGHT = 3

# The check is too lenient on backbones, so it may narrow the intervals only a little.
_LOG_SCALE_RANGE = (-0.15, 2.0)


class Coverage(NamedTuple):
    """The state of the calibration.

    Attributes:
        widths: The unscaled distances from each flow's last estimate to its bounds, divided by
            that estimate and by its standard deviation.
        log_scale: The logarithm of the factor on every width.
        mean_weight: The moving average of the measurements' weights.
        update_count: The number of intervals that had a measurement to check.
    """

    widths: Float[Array, "divisors=2 bounds=2 flows"]
    log_scale: Float[Array, ""]
    mean_weight: Float[Array, ""]
    update_count: Float[Array, ""]

    def scale_bounds(self, flows: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Scale the distance of each bound from `flows`."""
        scale = jnp.exp(self.log_scale)
        return interpolate(flows, lower, scale), interpolate(flows, upper, scale)

    def store_bounds(self, flows: Array, stds: Array, lower: Array, upper: Array) -> "Coverage":
        """Keep this interval's unscaled bounds for the next check."""
        widths = jnp.stack([flows - lower, upper - flows])
        return self._replace(widths=divide_or_zero(widths[None], jnp.stack([flows, stds])[:, None]))

    def check_measurements(
        self, predictions: Array, stds: Array, measurements: Array, weights: Array
    ) -> "Coverage":
        """Widen the intervals if measurements fall outside them, and otherwise narrow them.

        Args:
            predictions: Each flow's estimate without this interval's measurements.
            stds: Their standard deviations.
            measurements: The measured values.
            weights: The traffic that each measurement stands for, and zero for the other flows.
        """
        widths = jnp.exp(self.log_scale) * self.widths * jnp.stack([predictions, stds])[:, None]
        errors = (measurements - predictions)[None]
        is_miss = (errors < -widths[:, 0]) | (errors > widths[:, 1])
        weights = jnp.where(self.widths[1, 1] > 0, weights, 0)
        total_weight = weights.sum()
        excess = jnp.sum(weights * (is_miss.mean(axis=0, dtype=weights.dtype) - _TARGET_MISS_RATE))

        has_update = total_weight > 0
        mean_rate = has_update * compute_mean_rate(self.update_count, 0.02)
        mean_weight = interpolate(self.mean_weight, total_weight, mean_rate)
        rate = jnp.maximum(_INITIAL_RATE / jnp.sqrt(1 + self.update_count / 30), _MIN_RATE)
        step = divide_or_zero(excess, jnp.maximum(mean_weight, total_weight / _MAX_RELATIVE_WEIGHT))
        return self._replace(
            log_scale=jnp.clip(self.log_scale + rate * step, *_LOG_SCALE_RANGE),
            mean_weight=mean_weight,
            update_count=jnp.minimum(self.update_count + has_update, 1000),
        )


def init_coverage(zeros: Float[Array, " flows"]) -> Coverage:
    """Build the state before any interval."""
    return Coverage(jnp.tile(zeros, (2, 2, 1)), zeros[0], zeros[0], zeros[0])
