"""Runs the monitor over a history whose true flows are known."""

from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxent.driver.status import is_success, wrap_statuses
from jaxent.execution.batch import Batch
from jaxent.execution.precision import as_device_float, entry_point, get_array_namespace, is_traced
from jaxent.execution.runner import run_batch
from jaxent.linalg.products import matmul
from jaxent.monitor.estimators.problem import HasProblem, Projection
from jaxent.monitor.network.routing import RoutingLike
from jaxent.monitor.recursion import State, choose, init, make_key_data
from jaxent.monitor.scan import ProgressCallback, iterate_segments, plan_runs, scan_intervals
from jaxent.monitor.validation import require_callback, require_volumes
from jaxent.pytree import Record
from jaxent.typing import Array, ArrayLike

_MAX_SEGMENT_LENGTH = 4096
_MAX_SEGMENT_LENGTH_WITH_PROGRESS = 128


class Run(Record, HasProblem):
    """The result of `replay`. Each field has a row for each interval, after an axis for `seeds`.

    Attributes:
        estimates: The estimated flows. They are NaN in an interval whose projection failed.
        measured: The indices of the flows that were measured, as `choose` returns them.
        status: The `jaxent.Status` of each interval's projection.
        corrupt: Whether the estimator classified each interval as corrupt.
        lower: The lower bounds of the 90% credible intervals, or None if the estimator has none.
        upper: The upper bounds, or None.
        faulty_links: A mask of the counts that the estimator set aside as wrong.
        steps: The number of the solver's steps, or None if the estimator has no projection.
        residual: The projection's largest error in a count, as a fraction of the largest count.
        projection: The arrays from which `problem` is built.

    Example:
        >>> from jaxent import monitor
        >>> run = monitor.replay([[1, 0, 1], [0, 1, 1]], [[1, 2, 5]] * 4, estimator="published")
        >>> run.estimates.shape, run.measured.shape, run.success.tolist()
        ((4, 3), (4, 1), [True, True, True, True])
    """

    estimates: Float[Array, "*seeds intervals flows"]
    measured: Int[Array, "*seeds intervals measurements"]
    status: Int[Array, "*seeds intervals"]
    corrupt: Bool[Array, "*seeds intervals"]
    lower: Float[Array, "*seeds intervals flows"] | None
    upper: Float[Array, "*seeds intervals flows"] | None
    faulty_links: Bool[Array, "*seeds intervals links"] | None = None
    steps: Int[Array, "*seeds intervals"] | None = None
    residual: Float[Array, "*seeds intervals"] | None = None
    projection: Projection | None = None

    @property
    def success(self) -> Bool[Array, "*seeds intervals"]:
        """Whether each interval's projection satisfied the counts."""
        return is_success(self.status)

    def __repr__(self) -> str:
        return self._format_fields("estimates", "measured")


@entry_point
def replay(
    routing: RoutingLike,
    flows: Float[ArrayLike, "intervals flows"],
    *,
    seed: int | Array = 0,
    seeds: Sequence[int] | Array | None = None,
    link_counts: Float[ArrayLike, "intervals links"] | None = None,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> Run:
    """Run a monitor over known flows. It receives only the link counts and what it measures.

    Args:
        routing: A `Network`, or a routing matrix of shape `(links, flows)`.
        flows: The true flows.
        seed: The seed of the policy's random draws.
        seeds: Several seeds to use instead of `seed`. They add a leading axis to the result.
        link_counts: The counts that the monitor receives, NaN where missing. By default, the
            exact counts of `flows`.
        progress: Called periodically with the number of intervals done.
        **settings: `estimator`, `policy`, `k` and the other arguments of `init`.

    Returns:
        The estimates and the measured flows of every interval.

    Raises:
        ValueError: An argument is malformed. A failed projection does not raise: see `Run.status`.

    Example:
        >>> from jaxent import monitor
        >>> run = monitor.replay([[1, 0, 1], [0, 1, 1]], [[1, 2, 5]] * 4, estimator="published")
        >>> run.estimates[-1].round(3).tolist()
        [1.0, 2.0, 5.0]
    """
    require_callback(progress, "progress")
    state = init(routing, seed=seed, **settings)
    matrix = state.setup.routing.matrix
    flow_count = matrix.shape[1]
    flows = require_volumes(
        as_device_float(flows, "flows"), "flows", interval=None, flow=flow_count
    )
    if link_counts is not None:
        counts = as_device_float(link_counts, "link_counts")
        state.setup.routing.require_counts(counts, "link_counts", interval=len(flows))
    elif get_array_namespace(flows, matrix) is np:
        counts = np.einsum("tj,ij->ti", flows, matrix)
    else:
        counts = matmul(flows, matrix.T)
    keys = [state.key] if seeds is None else _make_keys(seeds)

    if is_traced((state, flows, counts, keys)):
        run = jax.vmap(lambda key: _run(state.replace(key=key), flows, counts)[1])(jnp.stack(keys))
    else:
        run = _run_eagerly(state, np.stack(keys), flows, counts, progress)
    if seeds is None:
        run = jax.tree.map(lambda by_seed: by_seed[0], run)
    return run.replace(status=wrap_statuses(run.status)).with_routing(state.setup.routing)


def _make_keys(seeds: Sequence[int] | Array) -> list[Array]:
    is_vector = isinstance(seeds, Sequence) or getattr(seeds, "ndim", None) == 1
    if not is_vector or not len(seeds):
        raise ValueError("seeds must be a list of one or more integers, such as range(5)")
    return [make_key_data(seed, "each of seeds") for seed in seeds]


def _run_eagerly(
    state: State, keys: Array, flows: Array, counts: Array, progress: ProgressCallback | None
) -> Run:
    """Run each of `keys` as one batch element, a segment of intervals at a time."""
    interval_count, seed_count = len(flows), len(keys)
    max_length = _MAX_SEGMENT_LENGTH if progress is None else _MAX_SEGMENT_LENGTH_WITH_PROGRESS
    segment_count = max(-(-interval_count // max_length), 1)
    segment_length = -(-interval_count // segment_count)
    plan = plan_runs(state, seed_count, segment_length, (flows, counts))
    xp = get_array_namespace(flows, counts)
    carry = jax.tree.map(
        lambda leaf: xp.broadcast_to(xp.asarray(leaf), (seed_count, *np.shape(leaf))),
        (state.interval, state.memory),
    )
    segments = []
    for rows, _ in iterate_segments(interval_count, segment_length, progress):
        inputs = (flows, counts) if segment_count == 1 else (flows[rows], counts[rows])
        shared = state.replace(key=None, interval=None, memory=None), *inputs
        batch = Batch.from_rows((keys, *carry), jax.device_get(shared) if xp is np else shared)
        carry, run = run_batch(_run_segment, batch, plan)
        segments.append(run)
    if segment_count == 1:
        return segments[0]
    return jax.tree.map(lambda *parts: xp.concatenate(parts, axis=1)[:, :interval_count], *segments)


def _run_segment(element: tuple) -> tuple[tuple, Run]:
    (key, interval, memory), (state, flows, counts) = element
    state, run = _run(state.replace(key=key, interval=interval, memory=memory), flows, counts)
    return (state.interval, state.memory), run


def _run(state: State, flows: Array, counts: Array) -> tuple[State, Run]:
    def observe_selected(state: State, row: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        (true_flows, link_counts), indices = row, choose(state)
        return link_counts, indices, true_flows[indices]

    state, (estimate, measured) = scan_intervals(observe_selected, state, (flows, counts))
    return state, Run(
        estimate.flows,
        measured,
        estimate.status,
        cast(Array, estimate.corrupt),
        estimate.lower,
        estimate.upper,
        estimate.faulty_links,
        estimate.steps,
        estimate.residual,
        estimate.projection,
    )
