"""Runs the solver loop on one task, to its end or for one round, and assembles the outcome."""

from typing import NamedTuple

from jaxtyping import Bool, Float, Int, PyTree

from jaxent.driver.loop import LoopState, SolverLoop
from jaxent.driver.task import Task
from jaxent.execution.executables import Round
from jaxent.execution.loops import run_loop
from jaxent.problem.dual import Point
from jaxent.typing import Array


class Outcome(NamedTuple):
    """The last iterate and its status. The fields match those of `Solution`.

    `needs_interior_check` marks a successful fit that may lie on a face of the feasible set, in
    which case some of its small masses should be exactly zero.
    """

    params: Float[Array, "*batch features"]
    masses: Float[Array, "*batch states"]
    support: Bool[Array, "*batch states"]
    status: Int[Array, "*batch"]
    steps: Int[Array, "*batch"]
    residual: Float[Array, "*batch"]
    needs_interior_check: Bool[Array, "*batch"]


class _PartialState(NamedTuple):
    """The parts of a `LoopState` that its `Outcome` lacks."""

    point: Point
    solver_state: PyTree


def run_round(
    task: Task,
    previous: Round | None = None,
    pass_limit: Array | None = None,
    make_loop: type[SolverLoop] = SolverLoop,
) -> Round:
    """Run the solver until it stops or reaches `pass_limit`.

    Args:
        task: One task, without batch axes.
        previous: The round to resume from, or None to start.
        pass_limit: The total number of passes at which to pause, or None for no limit.
        make_loop: The loop class. The default one omits the interior test.

    Returns:
        A `Round` whose `result` is the `Outcome`, and whose `state` is a `_PartialState`.
    """
    saved_state = None if previous is None else _restore_state(previous.result, *previous.state)
    task = task.replace(pass_limit=pass_limit)
    summary, state, _ = run_loop(make_loop, task, task.workload, saved_state)
    point = state.point
    masses = point.masses if summary.masses is None else summary.masses
    outcome = Outcome(
        point.params if summary.params is None else summary.params,
        masses,
        summary.support,
        summary.status,
        state.steps,
        point.residual,
        summary.needs_interior_check,
    )
    # XLA copies an array that is returned twice, so the state omits what the outcome contains.
    # An empty tuple in `masses` records that the loop stores the masses.
    partial_point = point._replace(
        params=None, residual=None, masses=() if summary.masses is None else None
    )
    return Round(outcome, _PartialState(partial_point, state.solver_state), summary.is_paused)


def _restore_state(outcome: Outcome, partial_point: Point, solver_state: PyTree) -> LoopState:
    """Rebuild the `LoopState` that `run_round` divided between its result and its state."""
    point = partial_point._replace(params=outcome.params, residual=outcome.residual)
    if point.masses is not None:
        point = point._replace(masses=outcome.masses)
    return LoopState(point, solver_state, outcome.steps)
