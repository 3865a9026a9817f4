"""`trace`, which records a solver's iterates."""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxent.driver.recording import Rows, record_segment, start_recording
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch
from jaxent.execution.compile import call_compiled
from jaxent.execution.plan import plan_element, round_up_to_bucket
from jaxent.execution.precision import entry_point, is_traced
from jaxent.fitting.budget import compute_pass_budget
from jaxent.fitting.diagnosis.invalid_values import check_values
from jaxent.fitting.dispatch import map_elements
from jaxent.fitting.inputs import SparseMatrix, build_distribution_problem, make_task
from jaxent.fitting.objective_gap import compute_objective_gap, find_min_objective
from jaxent.fitting.statuses import get_collector
from jaxent.problem.features.base import Features
from jaxent.problem.penalties import Interval, Penalty
from jaxent.problem.problem import Problem
from jaxent.pytree import Record
from jaxent.solvers.base import Solver
from jaxent.typing import Array, ArrayLike
from jaxent.validation import validate_flag, validate_integer

_MAX_VALUES = 2**28
# The number of values in a row, apart from the multipliers.
_ROW_VALUES = 3
_MAX_STEPS = 2**31 - 1
# An eager recording returns to Python at most this often, to read the time and handle Ctrl-C.
_MAX_SEGMENTS = 64
_PROGRESS_DELAY_SECONDS = 2.0


class Trace(Record):
    """The result of `trace`. `jaxent.plots.convergence` plots it.

    After the batch's axes, each field has a row for the initial point and one for each recorded
    step.

    Attributes:
        params: The multipliers, or None if they were not recorded.
        residual: The residual, as in `Solution`.
        objective: The dual objective, which the solver minimises.
        passes: The cumulative number of passes over the features.
        steps: The cumulative number of steps.
        objective_gap: `objective` minus its minimum, or None if it was not recorded. It is NaN if
            the minimum was not found.
        time: The elapsed seconds, without compilation. They are measured at some rows, and
            interpolated by `passes` between those. None for a batch, and under a JAX transform.

    Example:
        >>> import jaxent
        >>> path = jaxent.trace([1, 2, 3, 4, 5, 6], 4.5, solver="gis", steps=10, every=4)
        >>> path.steps.tolist(), path.params.shape, path.objective_gap.round(3).tolist()
        ([0, 4, 8, 10], (4, 1), [0.178, 0.068, 0.029, 0.019])
    """

    params: Float[Array, "*batch iterates features"] | None
    residual: Float[Array, "*batch iterates"]
    objective: Float[Array, "*batch iterates"]
    passes: Float[Array, "*batch iterates"]
    steps: Int[Array, "*batch iterates"] | None = None
    objective_gap: Float[Array, "*batch iterates"] | None = None
    time: Float[Array, " iterates"] | None = None


@entry_point
def trace(
    features: Float[ArrayLike, "*batch states features"] | SparseMatrix | Features | Problem,
    targets: Float[ArrayLike, "*batch features"] | Interval | None = None,
    prior: Float[ArrayLike, "*batch states"] | None = None,
    *,
    solver: Solver | str,
    steps: int,
    penalty: Penalty | None = None,
    init: Float[ArrayLike, "*batch features"] | None = None,
    every: int = 1,
    record_params: bool = True,
    record_gap: bool | None = None,
) -> Trace:
    """Record exactly `steps` steps of `solver`, whether or not it converges.

    The times include the recording, which takes about two passes for each row. `compare` times the
    solver alone.

    Args:
        features: The feature matrix, as in `fit`; or a `Problem`, which replaces `features`,
            `targets`, `prior` and `penalty`.
        targets: The expectation of each feature, or an `Interval`.
        prior: Non-negative weights of the states. Uniform by default.
        solver: A `Solver` or its name.
        steps: The number of steps. It sets the shape of the result, so it cannot be traced.
        penalty: `L2(weights)`, `L1(weights)` or their sum.
        init: The initial multipliers. Zero by default.
        every: The number of steps between two rows. The last step always has a row.
        record_params: Whether to record the multipliers.
        record_gap: Whether to record the objective gap, which takes one fit by Newton's method. By
            default, the gap is NaN if that fit would cost much more than the trace, and None under
            a JAX transform and in a sweep.

    Returns:
        A `Trace`, with `steps + 1` rows by default. A batch element with malformed values has rows
        of NaN.

    Raises:
        ValueError: An argument is malformed, or the result would have more than 2²⁸ values.

    Example:
        >>> import jaxent
        >>> path = jaxent.trace([1, 2, 3, 4, 5, 6], 4.5, solver="newton", steps=3)
        >>> print(path.params[:, 0].round(4))
        [0.     0.3429 0.3706 0.371 ]
    """
    problem = build_distribution_problem(features, targets, prior, penalty)
    task = make_task(problem, solver, init=init)
    steps, every = validate_integer(steps, "steps"), validate_integer(every, "every", 1)
    record_params, batch = validate_flag(record_params, "record_params"), Batch(task)
    require_trace_size(batch, steps, every, record_params, "steps")
    # A sweep may repeat a traced call eagerly, and both results must have the same fields.
    is_eager = not is_traced(task) and get_collector() is None
    is_gap_requested = record_gap is not None and validate_flag(record_gap, "record_gap")
    if not batch.shape and not is_traced(task):
        check_values(jax.tree.map(np.asarray, task))
    if is_eager and not batch.shape:
        path = record_eagerly(task, steps, every, record_params)
    else:
        path = map_elements(_make_recorder(steps, every, record_params), task, task.workload)
    if is_gap_requested:
        pass_limit = np.inf
    elif record_gap is None and is_eager:
        pass_limit = compute_pass_budget(problem.features, steps)
    else:
        return path
    min_objective = find_min_objective(problem, pass_limit)[..., None]
    return path.replace(objective_gap=compute_objective_gap(path.objective, min_objective))


def require_trace_size(
    batch: Batch, step_count: int, every: int, record_params: bool, name: str
) -> None:
    """Raise `ValueError` if a trace of the tasks is too large. `name` is that of `step_count`."""
    row_size = _ROW_VALUES + record_params * batch.tree.problem.features.shape[1]
    if step_count > _MAX_STEPS:
        raise ValueError(f"{name} must be at most {_MAX_STEPS:,}, not {step_count:,}")
    if batch.size * -(-step_count // every) * row_size > _MAX_VALUES:
        raise ValueError(
            f"a trace can store at most {_MAX_VALUES:,} values; reduce {name}={step_count}, raise "
            f"every={every}{', or set record_params=False' * record_params}"
        )


def record_eagerly(task: Task, step_count: int, every: int, record_params: bool) -> Trace:
    """Record one task in timed segments, as NumPy arrays. The result has no objective gap."""
    steps, options = _list_steps(step_count, every), plan_element(task.workload).options
    segment_rows = round_up_to_bucket(-(-(len(steps) - 1) // _MAX_SEGMENTS), 1) or 1
    start = functools.partial(call_compiled, start_recording, options, static=(record_params,))
    extend = functools.partial(
        call_compiled, record_segment, options, static=(record_params, segment_rows)
    )
    # These calls compile. The first segment can change the weak types in the solver's state.
    recorder, iterate, _ = start(task)
    for _ in range(2):
        iterate, _ = jax.block_until_ready(extend(recorder, iterate, 1, 0))
    del recorder

    start_time = time.perf_counter()
    recorder, _, first_row = jax.block_until_ready(start(task))
    timed_rows, times = [0], [time.perf_counter() - start_time]
    rows = jax.tree.map(lambda row: np.repeat(np.asarray(row), len(steps), axis=0), first_row)
    with contextlib.ExitStack() as stack:
        report = None
        while (done_count := timed_rows[-1] + 1) < len(steps):
            start_time, steps_left = time.perf_counter(), step_count - int(steps[done_count - 1])
            iterate, segment = jax.block_until_ready(
                extend(recorder, iterate, min(every, step_count), steps_left)
            )
            times.append(times[-1] + time.perf_counter() - start_time)
            timed_rows.append(min(timed_rows[-1] + segment_rows, len(steps) - 1))
            for column, part in zip(jax.tree.leaves(rows), jax.tree.leaves(segment), strict=True):
                unfilled = column[done_count : done_count + segment_rows]
                unfilled[:] = np.asarray(part)[: len(unfilled)]
            if times[-1] > _PROGRESS_DELAY_SECONDS:
                report = report or stack.enter_context(_open_progress_bar(step_count))
                report(steps[timed_rows[-1]])
    path = Trace(**rows._asdict(), steps=steps)
    return path.replace(time=interpolate_times(path, timed_rows, times))


def interpolate_times(
    path: Trace, timed_rows: Sequence[int], times: Sequence[float] | np.ndarray
) -> Float[np.ndarray, " iterates"]:
    """Return the time of each row of `path`, from the `times` of its increasing `timed_rows`."""
    # A user's solver might not count its passes, so each step also counts.
    costs = np.nan_to_num(path.passes) + path.steps
    return np.interp(costs, costs[list(timed_rows)], times)


def _list_steps(step_count: int, every: int) -> Int[np.ndarray, " iterates"]:
    return np.append(np.arange(0, step_count, min(every, _MAX_STEPS)), step_count).astype(np.int32)


def _open_progress_bar(step_count: int) -> contextlib.AbstractContextManager[Callable[..., None]]:
    # Importing rich takes longer than most traces.
    from jaxent.progress import open_progress_bar

    return open_progress_bar("Recording", step_count)


# Executables are cached by function, so the same arguments must give the same function.
@functools.lru_cache(maxsize=64)
def _make_recorder(step_count: int, every: int, record_params: bool) -> Callable[[Task], Trace]:
    def record_trace(task: Task) -> Trace:
        recorder, iterate, first_row = start_recording(record_params, task)
        full_count, remainder = divmod(step_count, every)
        segments: list[Rows] = [first_row]
        for row_count, row_steps in ((full_count, every), (int(remainder > 0), remainder)):
            if row_count:
                iterate, rows = record_segment(
                    record_params, row_count, recorder, iterate, row_steps, None
                )
                segments.append(rows)
        rows = jax.tree.map(lambda *parts: jnp.concatenate(parts), *segments)
        return Trace(**rows._asdict(), steps=jnp.asarray(_list_steps(step_count, every)))

    return record_trace
