"""A loop of fixed length that records a solver's iterates. It can run in segments."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int, PyTree

from jaxent.driver.loop import SolverLoop
from jaxent.driver.task import Task
from jaxent.execution.lockstep import select_tree
from jaxent.problem.dual import Dual, Point
from jaxent.problem.spread import rescale_point
from jaxent.solvers.base import Solver
from jaxent.typing import Array, Scalar


class Rows(NamedTuple):
    """The recorded values of some iterates. They are NaN if the task is invalid."""

    params: Float[Array, "rows features"] | None
    residual: Float[Array, " rows"]
    objective: Float[Array, " rows"]
    passes: Float[Array, " rows"]


class Recorder(NamedTuple):
    """The values that all the segments of a recording share. `nan_mask` is 1 or NaN."""

    dual: Dual
    solver: Solver
    tol: Scalar
    nan_mask: Float[Array, ""]


class Iterate(NamedTuple):
    """The state between two steps."""

    point: Point
    solver_state: PyTree


def start_recording(record_params: bool, task: Task) -> tuple[Recorder, Iterate, Rows]:
    """Return the recorder of `task`, the initial iterate, and the row of that iterate."""
    loop = SolverLoop(task)
    nan_mask = jnp.where(loop.is_invalid, jnp.nan, 1).astype(loop.start.value.dtype)
    recorder = Recorder(loop.dual, task.solver, task.tol, nan_mask)
    point, row = _record_point(recorder, loop.start, record_params)
    iterate = Iterate(point, task.solver.init(loop.dual, point))
    return recorder, iterate, jax.tree.map(lambda value: value[None], row)


def record_segment(
    record_params: bool,
    row_count: int,
    recorder: Recorder,
    iterate: Iterate,
    every: Int[Array, ""] | int,
    max_steps: Int[Array, ""] | int | None,
) -> tuple[Iterate, Rows]:
    """Record `row_count` more rows, and return the last iterate with them.

    Args:
        record_params: Whether the rows contain the multipliers.
        row_count: The number of rows.
        recorder: The first result of `start_recording`.
        iterate: The iterate to continue from.
        every: The number of steps before each row.
        max_steps: The number of steps after which further rows repeat the last iterate. The loop
            is differentiable in reverse mode only if this is None and `every` is not traced.
    """

    def take_step(_: Array, iterate: Iterate) -> Iterate:
        dual = recorder.dual.replace(scale=iterate.point.scale)
        return Iterate(*recorder.solver.step(dual, *iterate))

    def record_row(iterate: Iterate, index: Int[Array, ""]) -> tuple[Iterate, Rows]:
        step_count = every if max_steps is None else jnp.minimum(every, max_steps - index * every)
        iterate = lax.fori_loop(0, step_count, take_step, iterate)
        point, row = _record_point(recorder, iterate.point, record_params)
        return iterate._replace(point=point), row

    return lax.scan(record_row, iterate, jnp.arange(row_count))


def _record_point(recorder: Recorder, point: Point, record_params: bool) -> tuple[Point, Rows]:
    """Return the point to continue from, and its row, whose residual is that of a `Solution`."""
    rescaled = rescale_point(recorder.dual, point, recorder.tol)
    row = Rows(
        point.params if record_params else None, rescaled.residual, point.value, point.passes
    )
    # As in a fit, the solver sees the new scale only once the old one gives a residual within tol.
    point = select_tree(point.residual <= recorder.tol, rescaled, point)
    return point, jax.tree.map(lambda value: recorder.nan_mask * value, row)
