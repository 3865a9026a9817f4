"""Moving averages."""

import jax.numpy as jnp

from jaxent.typing import Array


def interpolate(old: Array | float, new: Array | float, rate: Array | float) -> Array:
    """Move `old` towards `new` by the fraction `rate`."""
    return jnp.add(old, rate * (new - old))


def compute_mean_rate(sample_count: Array, min_rate: float) -> Array:
    """Compute the update rate of a cumulative mean, which becomes a moving one at `min_rate`."""
    return jnp.maximum(1 / (1 + sample_count), min_rate)
