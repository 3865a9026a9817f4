"""The loop that runs every solver."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int, PyTree

from jaxent.driver.interior import Classification, classify_point, is_known_interior
from jaxent.driver.status import Status
from jaxent.driver.task import Task
from jaxent.execution.lockstep import is_any_in_batch, select_tree
from jaxent.linalg.products import dot
from jaxent.problem.dual import Dual, Point
from jaxent.problem.features.layouts import select_layout
from jaxent.problem.problem import Problem
from jaxent.problem.spread import is_scale_final, needs_rescaling, rescale_point
from jaxent.typing import Array


class LoopState(NamedTuple):
    """The state between two steps. `point.masses` is None if the solver does not read it."""

    point: Point
    solver_state: PyTree
    steps: Int[Array, ""]


class Summary(NamedTuple):
    """The results of the loop that its last `LoopState` does not contain.

    Attributes:
        status: The `Status` code.
        needs_interior_check: Whether it succeeded at a point that is not known to be interior.
        is_paused: Whether it stopped only because of the task's `pass_limit`.
        support: The mask of states that may have mass.
        masses: The masses, or None if the loop state stores them.
        params: The minimum-norm multipliers, or None if the loop has no interior test.
    """

    status: Int[Array, ""]
    needs_interior_check: Bool[Array, ""]
    is_paused: Bool[Array, ""]
    support: Bool[Array, " states"]
    masses: Float[Array, " states"] | None
    params: Float[Array, " features"] | None = None


def prepare_dual(problem: Problem, support: Bool[Array, " states"] | None = None) -> Dual:
    """Build the dual, with its features in the layout that is fastest to iterate on."""
    return Dual.from_problem(problem.replace(features=select_layout(problem.features)), support)


class SolverLoop:
    """Steps a task's solver until it reaches `tol` or `max_steps`, or proves infeasibility.

    It implements the `Loop` protocol of `execution/loops.py`.

    Attributes:
        start: The point at the initial multipliers.
        stores_masses: Whether the loop state contains the masses.
        is_invalid: Whether the task's values are malformed.
        infeasibility_tol: The relative violation above which a constraint is provably infeasible.
            It covers both `tol` and round-off.
        range_violation: The distance from each target to the range of its feature.
        lower_bound: A lower bound on the dual objective of any feasible problem.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.dual = task, prepare_dual(task.problem, task.support)
        dual, self.start = self.dual, _evaluate_start(task, self.dual)
        self.stores_masses = task.solver.uses_masses(dual)
        self.is_invalid = _is_invalid(dual, self.start, task.tol)
        self.infeasibility_tol = task.tol + 64 * dual.eps + 4 * dual.resolution
        self.range_violation = jnp.abs(dual.compute_range_violation())
        self.lower_bound = jnp.where(
            dual.is_soft.any(), -jnp.inf, dual.family.compute_lower_bound(dual.base)
        )

    def init_state(self) -> LoopState:
        """Return the state before the first step."""
        solver_state = self.task.solver.init(self.dual, self.start)
        return LoopState(self._drop_masses(self.start), solver_state, jnp.int32(0))

    def is_running(self, state: LoopState) -> Bool[Array, ""]:
        """Return True if `state` needs another step and is below the pass limit."""
        return self._is_unfinished(state) & ~self._is_at_pass_limit(state)

    def step(self, state: LoopState) -> LoopState:
        """Return the state after one step."""
        dual, point = self.dual.replace(scale=state.point.scale), self._restore_masses(state.point)
        point, solver_state = self.task.solver.step(dual, point, state.solver_state)
        return LoopState(self._drop_masses(point), solver_state, state.steps + 1)

    def verify_state(self, state: LoopState) -> LoopState:
        """Recompute a finished state's residual, with the scale that its current masses give."""
        point, tol = state.point, self.task.tol
        if not needs_rescaling(self.dual):
            return state
        needs_new_scale = ~self._is_unfinished(state) & ~is_scale_final(self.dual, point, tol)

        def compute_scale() -> tuple[Array, Array]:
            rescaled = rescale_point(self.dual, self._restore_masses(point), tol)
            return select_tree(
                needs_new_scale, (rescaled.scale, rescaled.residual), (point.scale, point.residual)
            )

        scale, residual = lax.cond(
            is_any_in_batch(needs_new_scale), compute_scale, lambda: (point.scale, point.residual)
        )
        return state._replace(point=point._replace(scale=scale, residual=residual))

    def finalize(self, state: LoopState) -> Summary:
        """Compute the status of `state`, without the interior test."""
        dual, point = self.dual, self._restore_masses(state.point)
        is_satisfied = (point.residual <= self.task.tol) & ~self.is_invalid
        is_support_reduced = jnp.any(dual.support != (dual.problem.prior > 0))
        status = jnp.where(self._is_infeasible(point), Status.INFEASIBLE, Status.NOT_CONVERGED)
        status = jnp.where(
            is_satisfied, jnp.where(is_support_reduced, Status.BOUNDARY, Status.CONVERGED), status
        )
        return Summary(
            jnp.where(self.is_invalid, Status.INVALID, status).astype(jnp.int32),
            is_satisfied & ~is_known_interior(dual, point),
            self._is_unfinished(state) & self._is_at_pass_limit(state),
            dual.support,
            None if self.stores_masses else point.masses,
        )

    def _is_unfinished(self, state: LoopState) -> Bool[Array, ""]:
        has_steps_left = jnp.asarray(state.steps, int) < jnp.asarray(self.task.max_steps, int)
        can_improve = (state.point.residual > self.task.tol) & has_steps_left
        return can_improve & ~self.is_invalid & ~self._is_infeasible(state.point)

    def _is_at_pass_limit(self, state: LoopState) -> Bool[Array, ""]:
        if self.task.pass_limit is None:
            return jnp.bool_(False)
        # A user's solver might not count its passes, so each step counts as at least one.
        pass_count = jnp.maximum(
            state.point.passes, jnp.asarray(state.steps, state.point.passes.dtype)
        )
        return pass_count >= jnp.asarray(self.task.pass_limit, pass_count.dtype)

    def _is_infeasible(self, point: Point) -> Bool[Array, ""]:
        """Return True if a target is out of range, or the objective is below its lower bound."""
        units = self.dual.compute_step_units(point)
        slack = self.infeasibility_tol * (1 - self.lower_bound + dot(jnp.abs(point.params), units))
        is_out_of_range = jnp.any(self.range_violation > self.infeasibility_tol * point.scale)
        return is_out_of_range | (point.value < self.lower_bound - slack)

    def _drop_masses(self, point: Point) -> Point:
        return point if self.stores_masses else point._replace(masses=None)  # type: ignore[arg-type]

    def _restore_masses(self, point: Point) -> Point:
        """Recompute the masses if they were dropped. XLA removes this if they are not read."""
        if self.stores_masses:
            return point
        return point._replace(masses=self.dual.evaluate(point.params).masses)


class CheckedSolverLoop(SolverLoop):
    """A `SolverLoop` that ends with the interior test, if any element of its tile needs it."""

    def finalize(self, state: LoopState) -> Summary:
        summary, point = super().finalize(state), self._restore_masses(state.point)
        unchecked = Classification(point.params, summary.status, summary.needs_interior_check)

        def run_interior_test() -> Classification:
            checked = classify_point(self.dual, point, summary.status, refine=True)
            return select_tree(summary.needs_interior_check, checked, unchecked)

        result = lax.cond(
            is_any_in_batch(summary.needs_interior_check), run_interior_test, lambda: unchecked
        )
        return summary._replace(**result._asdict())


def _evaluate_start(task: Task, dual: Dual) -> Point:
    return dual.evaluate(jnp.zeros_like(dual.targets) if task.init is None else task.init)


def _is_invalid(dual: Dual, start: Point, tol: Array | float) -> Bool[Array, ""]:
    """Return True if a value is malformed, or if float32 cannot resolve the features."""
    prior, max_float = dual.problem.prior, jnp.finfo(dual.targets.dtype).max
    # A NaN or an infinity in the features, the targets or `init` propagates to the residual.
    # One reduction checks the prior: it is 0 with no mass, and NaN if any entry is malformed.
    positive_count = jnp.where(
        (prior >= 0) & (prior <= max_float), jnp.asarray(prior > 0, float), jnp.nan
    ).sum()
    is_valid = jnp.isfinite(start.residual) & (positive_count > 0)
    for weights in jax.tree.leaves(dual.penalty):
        is_valid &= jnp.all(weights >= 0)
    if dual.targets.dtype != jnp.float64:
        # A feature that is constant in float32 may have varied before it was rounded.
        lost_variation = ~dual.varies & (
            (dual.high > dual.low) | (jnp.abs(dual.high) * dual.eps > 1)
        )
        is_valid &= (dual.resolution <= tol) & ~lost_variation.any()
    return ~is_valid
