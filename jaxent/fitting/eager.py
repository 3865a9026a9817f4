"""Solves tasks eagerly: the loop first, then the interior test for the elements that need it.

The test is a separate program, so it is compiled once for all solvers, and only when first needed.
"""

import dataclasses

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxent.driver.interior import Classification, classify_point
from jaxent.driver.loop import prepare_dual
from jaxent.driver.run import Outcome, run_round
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch, set_rows, take_rows
from jaxent.execution.executables import Round
from jaxent.execution.plan import Plan
from jaxent.execution.runner import Resumable, run_batch
from jaxent.fitting.dispatch import make_plan
from jaxent.fitting.padding import pad_states
from jaxent.problem.features.layouts import select_fused_layout
from jaxent.problem.problem import Problem
from jaxent.problem.spread import rescale_point
from jaxent.pytree import Record, array_field
from jaxent.typing import Array


class _Candidate(Record):
    """The input of the interior test: a problem, and an iterate that satisfies its constraints."""

    problem: Problem
    params: Float[Array, "*batch features"] = array_field(1)
    masses: Float[Array, "*batch states"] = array_field(1)
    support: Bool[Array, "*batch states"] = array_field(1)
    status: Int[Array, "*batch"]


def run_eagerly(batch: Batch, batch_size: int | None = None) -> Outcome:
    """Run the loop and the interior test, without classifying hard cases on the host.

    Args:
        batch: One `Task`, or a batch of them that is not empty.
        batch_size: The size of a larger batch that this one was taken from, whose executables it
            then reuses.

    Returns:
        The outcome, with a row for each element if the batch has axes.
    """
    task, state_count = batch.tree, batch.tree.problem.features.shape[0]
    if (padded_task := pad_states(task, batch_size or batch.size)) is not task:
        task, batch = padded_task, Batch(padded_task, batch.batch_shapes)
    plan = make_plan(task.workload, batch, batch_size)
    outcome = run_batch(select_round_function(plan), batch, plan)
    if len(indices := np.asarray(outcome.needs_interior_check).ravel().nonzero()[0]):
        outcome = _run_interior_test(
            batch, outcome, indices, dataclasses.replace(plan, is_fused=False)
        )
    if outcome.masses.shape[-1] == state_count:
        return outcome
    masses, support = outcome.masses[..., :state_count], outcome.support[..., :state_count]
    return outcome._replace(masses=masses, support=support)


def select_round_function(plan: Plan) -> Resumable:
    """Return the resumable function that runs a task's loop under `plan`."""
    return Resumable(_run_fused_round if plan.is_fused else run_round, _describe_progress)


def _run_interior_test(batch: Batch, outcome: Outcome, indices: np.ndarray, plan: Plan) -> Outcome:
    """Return `outcome` with the interior test applied to the rows at `indices`."""
    problem, fields = batch.tree.problem, outcome[:4]
    if batch.shape and (len(indices) < batch.size or len(batch.shape) > 1):
        problem, fields = batch.take(indices).problem, take_rows(fields, indices)
    checked = run_batch(_classify_candidate, Batch(_Candidate(problem, *fields)), plan)
    if len(indices) < batch.size:
        unchecked = Classification(outcome.params, outcome.status, outcome.needs_interior_check)
        checked = set_rows(unchecked, indices, checked)
    return outcome._replace(**checked._asdict())


def _classify_candidate(candidate: _Candidate) -> Classification:
    dual, masses = prepare_dual(candidate.problem, candidate.support), candidate.masses
    point = rescale_point(dual, dual.build_point(candidate.params, masses.sum(), masses, 0))
    return classify_point(dual, point, candidate.status, refine=False)


def _run_fused_round(task: Task, previous: Round | None, pass_limit: Array) -> Round:
    problem = task.problem.replace(features=select_fused_layout(task.problem.features))
    return run_round(task.replace(problem=problem), previous, pass_limit)


def _describe_progress(outcome: Outcome) -> str:
    steps, residuals = jax.device_get((outcome.steps, outcome.residual))
    return f"Step {steps.max():,}, residual {np.fmax.reduce(residuals, axis=None):.1e}"
