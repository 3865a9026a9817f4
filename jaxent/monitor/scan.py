"""The loop over intervals, which `replay`, `track`, `smooth` and `required_measurements` share."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Int, PyTree

from jaxent.execution.devices import is_cpu
from jaxent.execution.plan import Plan, Workload, plan_batch
from jaxent.linalg.lapack import MAX_SERIAL_ORDER
from jaxent.monitor.estimators.base import Estimate
from jaxent.monitor.recursion import State, select_options, update
from jaxent.typing import Array

ProgressCallback: TypeAlias = Callable[[int], None]


def scan_intervals(
    observe: Callable[[State, PyTree], tuple[Array, Array, Array]],
    state: State,
    inputs: PyTree,
    is_active: Bool[Array, " intervals"] | None = None,
    intervals: Int[Array, " intervals"] | None = None,
) -> tuple[State, tuple[Estimate, Int[Array, "intervals measurements"]]]:
    """Run the recursion over consecutive intervals in one `lax.scan`.

    Args:
        observe: Maps the state and one row of `inputs` to the arguments of `update`: the link
            counts, the indices of the measured flows and their values.
        state: The state before the first interval.
        inputs: Arrays with a row for each interval.
        is_active: False for padding, which leaves the state unchanged and has outputs of zero.
        intervals: The index of each row's interval, if they do not follow `state.interval`.

    Returns:
        The final state, and the estimates and the measured indices, stacked over the intervals.
        Under `jit`, the compiler removes the outputs that the caller does not use.
    """

    def step(state: State, row_and_interval: tuple) -> tuple[State, tuple]:
        row, interval = row_and_interval
        state = state if interval is None else state.replace(interval=interval)
        counts, indices, values = observe(state, row)
        state, estimate = update(state, counts, indices, values)
        return state, (estimate, indices)

    def step_if_active(state: State, row_and_flag: tuple) -> tuple[State, tuple]:
        row, is_row_active = row_and_flag
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, row)[1])
        return lax.cond(is_row_active, step, lambda state, _: (state, zeros), state, row)

    if is_active is None:
        return lax.scan(step, state, (inputs, intervals))
    return lax.scan(step_if_active, state, ((inputs, intervals), is_active))


def iterate_segments(
    interval_count: int, segment_length: int, progress: ProgressCallback | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split a run into segments of equal length, which share one executable.

    Python can handle Ctrl-C between two segments, and `progress` is called after each.

    Yields:
        The segment's interval indices, and a mask that is False for padding. The padding of the
        last segment repeats the last interval. A run with no intervals has one empty segment.
    """
    for start in range(0, max(interval_count, 1), max(segment_length, 1)):
        indices = np.arange(start, start + segment_length)
        yield np.minimum(indices, interval_count - 1), indices < interval_count
        if progress is not None:
            progress(min(start + segment_length, interval_count))


def plan_runs(state: State, run_count: int, interval_count: int, arguments: PyTree) -> Plan:
    """Plan `run_count` independent runs of a monitor, on the device of `arguments`."""
    link_count, flow_count = state.setup.routing.shape
    entry_count = flow_count * max(link_count, interval_count)
    # On a CPU, each factorisation is a separate call, so `vmap` gains nothing.
    max_chunk_size = 1 if is_cpu() else None
    plan = plan_batch(Workload(entry_count), run_count, arguments, max_chunk_size=max_chunk_size)
    # Workers would compete with the threads of a large factorisation.
    worker_count = plan.worker_count if link_count <= MAX_SERIAL_ORDER else 1
    return dataclasses.replace(plan, options=select_options(state), worker_count=worker_count)
