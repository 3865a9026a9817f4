"""The eager runner: applies a pure function to each element of a batch, in compiled chunks.

Fits, rates, sweeps and batches of monitor runs all use it. A resumable function runs in rounds of
about a second, between which the runner reports progress and Python handles Ctrl-C.
"""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree

from jaxent.execution.batch import Batch
from jaxent.execution.executables import (
    Advance,
    Round,
    call_chunk,
    call_element,
    limit_chunk_size,
    transfer_shared_leaves,
)
from jaxent.execution.plan import Plan
from jaxent.execution.threads import run_jobs
from jaxent.execution.transfer import to_numpy
from jaxent.typing import Array

_ROUND_SECONDS = 0.5
_PROGRESS_DELAY_SECONDS = 2.0


@dataclasses.dataclass(frozen=True)
class Resumable:
    """A function that can pause.

    Attributes:
        advance: Maps `(element, previous, pass_limit)` to a `Round`. `previous` is the last
            `Round` or None, and `pass_limit` counts from the first round.
        describe: Maps the results so far to a line for the progress bar.
    """

    advance: Advance
    describe: Callable[[PyTree], str]


class _Job(NamedTuple):
    """The next call on the elements at `indices[start : start + element_count]`.

    Attributes:
        pass_limit: The total number of passes at which the call pauses.
        pass_increment: The number of passes that this round adds to the previous limit.
        previous: The output of the previous round, or None for the first.
        leaves: The elements' arguments, if a previous round has already gathered them.
    """

    start: int
    element_count: int
    pass_limit: float
    pass_increment: float
    previous: Round | None = None
    leaves: list[Array] | None = None


Function = Callable[[PyTree], PyTree] | Resumable


def run_batch(function: Function, batch: Batch, plan: Plan) -> PyTree:
    """Apply `function` to every element of `batch`.

    Returns:
        A row for each element, or the one result if the batch has no axes. Arrays stay on the
        device if any argument is a JAX array, and are NumPy arrays otherwise.
    """
    if not batch.shape:
        # A small fit needs one round, so skip the scheduler, which would take as long as the fit.
        output = call_element(
            _get_advance(function), batch, plan, batch.leaves, None, float(plan.pass_limit)
        )
        if not output.is_paused:
            return output.result
        ((_, result),) = iterate_chunks(function, batch, plan, np.arange(1), output)
        return result
    chunks = iterate_chunks(function, batch, plan, np.arange(batch.size))
    if batch.is_on_device:
        return _concatenate_rows(
            [rows for _, rows in sorted(chunks, key=lambda chunk: chunk[0][0])]
        )
    gathered = None
    for indices, rows in chunks:
        if len(indices) == batch.size:
            return _fetch_results(rows, batch)
        if gathered is None:
            gathered = jax.tree.map(lambda a: np.empty((batch.size, *a.shape[1:]), a.dtype), rows)
        for output, part in zip(jax.tree.leaves(gathered), jax.tree.leaves(rows), strict=True):
            output[indices[0] : indices[-1] + 1] = part
    return gathered


def iterate_chunks(
    function: Function,
    batch: Batch,
    plan: Plan,
    indices: Int[np.ndarray, " elements"],
    previous: Round | None = None,
) -> Iterator[tuple[np.ndarray, PyTree]]:
    """Yield the indices and the results of each chunk of `indices`, as it finishes.

    `previous` is the first round of a single element, if that has already run.
    """
    advance = _get_advance(function)
    is_vectorized = bool(batch.shape) and (plan.chunk_size > 1 or len(plan.devices) > 1)
    if is_vectorized:
        batch = transfer_shared_leaves(batch, plan) if len(indices) > plan.chunk_size else batch
        plan = limit_chunk_size(advance, batch, plan)
    size = plan.chunk_size * len(plan.devices) if is_vectorized else 1

    def run_job(job: _Job) -> tuple[_Job, PyTree]:
        """Return the job and its results; or, if it paused, the next job and None."""
        start_time = time.perf_counter()
        selected = indices[job.start : job.start + job.element_count]
        if is_vectorized:
            leaves = job.leaves or batch.take_leaves(np.resize(selected, size))
            # The elements that pad a chunk get no passes.
            limits = np.where(np.arange(size) < job.element_count, job.pass_limit, 0.0)
            output = call_chunk(advance, batch, plan, leaves, job.previous, limits)
        else:
            leaves = job.leaves or batch.take_leaves(selected[0])
            output = call_element(advance, batch, plan, leaves, job.previous, job.pass_limit)
        is_paused = output.is_paused
        if is_paused is not None and np.atleast_1d(is_paused)[: job.element_count].any():
            # Scale the next round's passes so that it takes about `_ROUND_SECONDS`.
            time_ratio = _ROUND_SECONDS / (time.perf_counter() - start_time)
            increment = max(job.pass_increment * min(max(time_ratio, 0.25), 4), 1)
            return _Job(
                job.start, job.element_count, job.pass_limit + increment, increment, output, leaves
            ), None
        if not batch.shape:
            return job, output.result
        rows = output.result if batch.is_on_device else _fetch_results(output.result, batch)
        if is_vectorized:
            return job, _trim_padding(rows, job.element_count)
        return job, jax.tree.map(lambda leaf: leaf[None], rows)

    first_limit = float(plan.pass_limit)
    jobs = collections.deque(
        _Job(
            start,
            min(size, len(indices) - start),
            first_limit * (1 if previous is None else 1.5),
            first_limit / (1 if previous is None else 2),
            previous,
        )
        for start in range(0, len(indices), size)
    )
    with contextlib.ExitStack() as stack:
        start_time, finished_count, report = time.perf_counter(), 0, None
        for job, rows in run_jobs(run_job, jobs, plan.worker_count):
            if rows is None:
                jobs.appendleft(job)
            else:
                finished_count += job.element_count
                yield indices[job.start : job.start + job.element_count], rows
            is_slow = jobs and time.perf_counter() - start_time > _PROGRESS_DELAY_SECONDS
            if isinstance(function, Resumable) and is_slow:
                report = report or stack.enter_context(_open_progress_bar(len(indices)))
                results = rows or job.previous.result  # type: ignore[union-attr]
                report(finished_count, function.describe(results))


@dataclasses.dataclass(frozen=True)
class _Unpausable:
    """Adapts a function that cannot pause to the signature of `Advance`."""

    function: Callable[[PyTree], PyTree]

    def __call__(self, element: PyTree, previous: Round | None, pass_limit: Array) -> Round:
        return Round(self.function(element), None, None)


def _get_advance(function: Function) -> Advance:
    return function.advance if isinstance(function, Resumable) else _Unpausable(function)


def _open_progress_bar(
    element_count: int,
) -> contextlib.AbstractContextManager[Callable[..., None]]:
    # Importing rich takes longer than most fits.
    from jaxent.progress import open_progress_bar

    return open_progress_bar("Fitting", element_count if element_count > 1 else None)


def _fetch_results(results: PyTree, batch: Batch) -> PyTree:
    return results if batch.is_on_device else jax.tree.map(to_numpy, results)


def _trim_padding(rows: PyTree, count: int) -> PyTree:
    first = jax.tree.leaves(rows)[0]
    if len(first) == count:
        return rows
    return (_slice_on_device if isinstance(first, jax.Array) else _slice_rows)(rows, count)


def _slice_rows(rows: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[:count], rows)


_slice_on_device = jax.jit(_slice_rows, static_argnums=1)


def _concatenate_rows(parts: list[PyTree]) -> PyTree:
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *a: jnp.concatenate(a), *parts)
