"""Estimates flows from an archive of link counts, whose true flows are unknown."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxent.driver.status import wrap_statuses
from jaxent.execution.compile import call_compiled
from jaxent.execution.precision import (
    as_float,
    entry_point,
    get_array_namespace,
    is_traced,
    require_concrete,
)
from jaxent.monitor.estimators.base import Estimate
from jaxent.monitor.network.routing import RoutingLike
from jaxent.monitor.recursion import State, init, select_options
from jaxent.monitor.scan import ProgressCallback, iterate_segments, scan_intervals
from jaxent.monitor.validation import as_concrete_array, require_callback, validate_volumes
from jaxent.typing import Array, ArrayLike

# The length is fixed, so that one executable serves an archive of any length.
_SEGMENT_LENGTH = 128


@entry_point
def track(
    routing: RoutingLike,
    link_counts: Float[ArrayLike, "intervals links"],
    measured: Float[ArrayLike, "intervals flows"] | None = None,
    *,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> Estimate:
    """Estimate each interval from itself and the earlier ones, as a `Monitor` does.

    Args:
        routing: A `Network`, or a routing matrix of shape `(links, flows)`.
        link_counts: The link counts, NaN where missing.
        measured: The measured flows, NaN where a flow was not measured. See `revealed`.
        progress: Called periodically with the number of intervals done.
        **settings: `estimator`, `start`, `noise` and the other arguments of `init`.

    Returns:
        An `Estimate` whose fields have a row for each interval.

    Raises:
        ValueError: An argument is malformed, or `link_counts` has no intervals.

    Example:
        >>> from jaxent import monitor
        >>> routing, nan = [[1, 0, 1], [0, 1, 1]], float("nan")
        >>> measured = [[nan, nan, nan], [nan, nan, 5]]
        >>> estimate = monitor.track(routing, [[6, 6], [6, 6]], measured, estimator="published")
        >>> estimate.flows.round(3).tolist()
        [[2.0, 2.0, 4.0], [1.0, 1.0, 5.0]]
    """
    require_callback(progress, "progress")
    return _run_pass(*_prepare_inputs(routing, link_counts, measured, settings), progress)[1]


@entry_point
def smooth(
    routing: RoutingLike,
    link_counts: Float[ArrayLike, "intervals links"],
    measured: Float[ArrayLike, "intervals flows"] | None = None,
    *,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> Estimate:
    """Estimate each interval from both the earlier and the later ones.

    The estimator runs forwards to warm up, then backwards, then forwards again, and the last two
    passes are averaged. Both satisfy the counts and measurements, so their mean does too. The
    bounds of the credible intervals are also averaged, which tends to make them too wide.

    Args:
        routing: A `Network`, or a routing matrix of shape `(links, flows)`.
        link_counts: The link counts, NaN where missing.
        measured: The measured flows, NaN where a flow was not measured. See `revealed`.
        progress: Called periodically with a third of the intervals done in the three passes.
        **settings: `estimator`, `start`, `noise` and the other arguments of `init`.

    Returns:
        An `Estimate` whose fields have a row for each interval.

    Raises:
        ValueError: An argument is malformed, or `link_counts` has no intervals.

    Example:
        >>> from jaxent import monitor
        >>> routing, nan = [[1, 0, 1], [0, 1, 1]], float("nan")
        >>> measured = [[nan, nan, nan], [nan, nan, 5]]
        >>> estimate = monitor.smooth(routing, [[6, 6], [6, 6]], measured, estimator="published")
        >>> estimate.flows.round(3).tolist()
        [[1.0, 1.0, 5.0], [1.0, 1.0, 5.0]]
    """
    require_callback(progress, "progress")
    state, counts, flows = _prepare_inputs(routing, link_counts, measured, settings)
    passes: list[Estimate] = []

    def report_progress(done_count: int) -> None:
        if progress is not None:
            progress((len(passes) * len(counts) + done_count) // 3)

    for order in (slice(None), slice(None, None, -1), slice(None)):
        state, estimates = _run_pass(state, counts, flows, report_progress, order)
        passes.append(jax.tree.map(lambda rows, order=order: rows[order], estimates))
    return _average_passes(forward=passes[2], backward=passes[1]).with_routing(state.setup.routing)


def revealed(
    flows: Float[ArrayLike, "intervals flows"], chosen: Int[ArrayLike, "intervals measurements"]
) -> Float[np.ndarray, "intervals flows"]:
    """Build the table of a run's measurements, in the form that `track` and `smooth` take.

    Args:
        flows: The true flows.
        chosen: The indices of the flows measured in each interval, such as `Run.measured`. An
            index of -1 is padding.

    Returns:
        A copy of `flows` with NaN for each flow that was not measured.

    Example:
        >>> from jaxent import monitor
        >>> monitor.revealed([[1, 2, 3], [4, 5, 6]], [[0], [2]]).tolist()
        [[1.0, nan, nan], [nan, nan, 6.0]]
    """
    require_concrete(flows, "flows")
    flows, indices = as_float(flows, "flows"), as_concrete_array(chosen, "chosen")
    if flows.ndim != 2 or indices.ndim != 2 or len(indices) != len(flows):
        raise ValueError(
            f"flows has shape {flows.shape} and chosen {indices.shape}; both must have a row for "
            "each interval of one run"
        )
    if indices.size and (indices.dtype.kind not in "iu" or indices.max() >= flows.shape[1]):
        raise ValueError(f"chosen must contain integer indices of the {flows.shape[1]} flows")
    measurements = np.full_like(flows, np.nan)
    rows, columns = np.nonzero(indices >= 0)[0], indices[indices >= 0].astype(int)
    measurements[rows, columns] = flows[rows, columns]
    return measurements


def _prepare_inputs(
    routing: RoutingLike,
    link_counts: ArrayLike,
    measured: ArrayLike | None,
    settings: dict[str, Any],
) -> tuple[State, Array, Array]:
    """Return the initial state, the validated counts and the validated measurements."""
    state = init(routing, **{"k": 0, **settings})
    flow_count = state.setup.routing.shape[1]
    counts = state.setup.routing.validate_counts(link_counts, "link_counts", interval=None)
    if not len(counts):
        raise ValueError("link_counts has no intervals")
    if measured is None:
        return state, counts, np.broadcast_to(np.nan, (len(counts), flow_count))
    flows = validate_volumes(
        measured, "measured", missing=True, interval=len(counts), flow=flow_count
    )
    return state, counts, flows


def _run_pass(
    state: State,
    counts: Array,
    flows: Array,
    progress: ProgressCallback | None,
    order: slice = slice(None),
) -> tuple[State, Estimate]:
    segments, intervals = [], np.arange(len(counts), dtype=np.int32)[order]
    for positions, is_active in iterate_segments(len(counts), _SEGMENT_LENGTH, progress):
        rows = intervals[positions]
        arguments = state, counts[rows], flows[rows], is_active, rows
        if is_traced(arguments):
            state, estimates = jax.jit(_run_segment)(*arguments)
        else:
            state, estimates = call_compiled(_run_segment, select_options(state), *arguments)
        segments.append(jax.device_get(estimates))
    estimates = jax.tree.map(
        lambda *parts: get_array_namespace(*parts).concatenate(parts)[: len(counts)], *segments
    )
    return state, estimates.replace(status=wrap_statuses(estimates.status)).with_routing(
        state.setup.routing
    )


def _run_segment(
    state: State, counts: Array, flows: Array, is_active: Array, intervals: Array
) -> tuple[State, Estimate]:
    def observe_all(state: State, row: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        link_counts, measurements = row
        return link_counts, jnp.arange(len(measurements)), measurements

    state, (estimates, _) = scan_intervals(
        observe_all, state, (counts, flows), is_active, intervals
    )
    return state, estimates


def _average_passes(forward: Estimate, backward: Estimate) -> Estimate:
    """Average two passes. In an interval where only one succeeded, use that one."""
    xp = get_array_namespace(forward.flows)

    def average_field(name: str) -> Array | None:
        first, second = getattr(forward, name), getattr(backward, name)
        if first is None:
            return None
        first = xp.where(forward.has_flows[:, None], first, second)
        return (first + xp.where(backward.has_flows[:, None], second, first)) / 2

    return forward.replace(
        status=wrap_statuses(xp.minimum(forward.status, backward.status)),
        # The two passes flag a level shift at different intervals, and a corrupt one at the same.
        corrupt=xp.logical_and(forward.corrupt, backward.corrupt),
        **{name: average_field(name) for name in ("flows", "link_residuals", "lower", "upper")},
    )
