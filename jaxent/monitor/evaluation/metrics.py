"""Error metrics of estimated flows.

The NaN of a failed interval propagates to the result, so that a failure cannot improve a score.
"""

import numpy as np
from jaxtyping import Float

from jaxent.execution.precision import as_float, get_array_namespace
from jaxent.typing import Array, ArrayLike


def top80_error(
    estimates: Float[ArrayLike, "*batch intervals flows"],
    flows: Float[ArrayLike, "intervals flows"],
) -> Float[Array, "*batch"]:
    """Compute the mean relative error of the largest flows, which carry 80% of the traffic.

    Each interval has its own set: the fewest flows that carry 80% of its traffic. The mean is over
    that set, and then over the intervals that have any traffic.

    Args:
        estimates: The estimated flows, with any leading axes, such as one for seeds.
        flows: The true flows.

    Returns:
        The error, which is NaN if any interval failed.

    Example:
        >>> from jaxent import monitor
        >>> print(monitor.top80_error([[66, 21, 20]], [[60, 30, 10]]).round(3))
        0.2
    """
    errors, flows = _compute_absolute_errors(estimates, flows)
    weights = compute_top80_weights(flows)
    return (errors * weights).sum(axis=(-2, -1)) / weights.any(axis=-1).sum(axis=-1)


def compute_top80_weights(flows: Array) -> Array:
    """Compute the weight of each flow's absolute error in its interval's top-80 error."""
    xp = get_array_namespace(flows)
    order = xp.argsort(-flows, axis=-1, stable=True)
    sorted_flows = xp.take_along_axis(flows, order, axis=-1)
    preceding_traffic = xp.cumsum(sorted_flows, axis=-1) - sorted_flows
    is_top_sorted = preceding_traffic < 0.8 * flows.sum(axis=-1, keepdims=True)
    is_top = xp.take_along_axis(is_top_sorted, xp.argsort(order, axis=-1), axis=-1)
    return is_top / xp.where(is_top, flows * is_top.sum(axis=-1, keepdims=True), 1)


def nmae(
    estimates: Float[ArrayLike, "*batch intervals flows"],
    flows: Float[ArrayLike, "intervals flows"],
) -> Float[Array, "*batch"]:
    """Compute the normalised mean absolute error: the total absolute error over the total traffic.

    Args:
        estimates: The estimated flows, with any leading axes, such as one for seeds.
        flows: The true flows.

    Returns:
        The error, which is NaN if any interval failed.

    Example:
        >>> from jaxent import monitor
        >>> print(monitor.nmae([[66, 21, 20]], [[60, 30, 10]]).round(3))
        0.25
    """
    errors, flows = _compute_absolute_errors(estimates, flows)
    return errors.sum(axis=(-2, -1)) / flows.sum(axis=(-2, -1))


def error_cdf(
    estimates: Float[ArrayLike, "*batch intervals flows"],
    flows: Float[ArrayLike, "intervals flows"],
    levels: Float[ArrayLike, " levels"] | None = None,
) -> tuple[Float[Array, " levels"], Float[Array, "*batch levels"]]:
    """Compute the fraction of the traffic that is estimated to within each relative error.

    Args:
        estimates: The estimated flows, with any leading axes, such as one for seeds.
        flows: The true flows.
        levels: The relative errors, in increasing order. By default 0 to 1 in steps of 0.01.

    Returns:
        The levels, and the fraction at each level, which is NaN if any interval failed.

    Example:
        >>> from jaxent import monitor
        >>> levels, fractions = monitor.error_cdf([[66, 21, 20]], [[60, 30, 10]], [0.2, 0.5])
        >>> fractions.round(3).tolist()
        [0.6, 0.9]
    """
    errors, flows = _compute_absolute_errors(estimates, flows)
    levels = np.linspace(0, 1, 101) if levels is None else as_float(levels, "levels")
    if levels.ndim != 1 or not levels.size:
        raise ValueError(f"levels has shape {levels.shape}, and must be a list of relative errors")
    traffic_within = [(flows * (errors <= level * flows)).sum(axis=(-2, -1)) for level in levels]
    # The second term propagates NaN, which the comparison above discards.
    total = flows.sum(axis=(-2, -1)) + 0 * errors.sum(axis=(-2, -1))
    return levels, get_array_namespace(errors).stack(traffic_within, axis=-1) / total[..., None]


def _compute_absolute_errors(estimates: ArrayLike, flows: ArrayLike) -> tuple[Array, Array]:
    """Return the absolute errors, and `flows` as a float array."""
    estimates, flows = as_float(estimates, "estimates"), as_float(flows, "flows")
    if flows.ndim < 2 or estimates.shape[-2:] != flows.shape[-2:]:
        raise ValueError(
            f"estimates has shape {estimates.shape} and flows {flows.shape}; both must end in the "
            "same intervals × flows"
        )
    errors = estimates - flows
    return get_array_namespace(errors).abs(errors), flows
