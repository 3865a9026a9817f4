"""SQUAREM, the squared extrapolation method."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxent.execution.lockstep import is_any_in_batch, select_tree
from jaxent.linalg.products import divide_or_zero
from jaxent.problem.dual import Dual, Point
from jaxent.problem.shapes import FeatureVector, FloatScalar, IntScalar
from jaxent.solvers.accelerator import Accelerator
from jaxent.solvers.base import SolverState


class _Cycle(NamedTuple):
    """The position in a cycle of three steps.

    Attributes:
        constants: The result of the inner solver's `init`.
        phase: 0 or 1 before an ordinary update, and 2 before the extrapolation.
        first_change: The change of the multipliers in the last update but one.
        second_change: The change in the last update.
        max_step_size: The adaptive limit on the extrapolation's step size.
    """

    constants: SolverState
    phase: IntScalar
    first_change: FeatureVector
    second_change: FeatureVector
    max_step_size: FloatScalar


class SQUAREM(Accelerator):
    """Squared extrapolation of a scaling solver.

    A cycle is two updates, a quadratic extrapolation from them, and a third update. If the last two
    together would increase the dual, they are discarded. Each update counts as one step.

    Args:
        solver: A `ScalingSolver`, such as `GIS()`.

    Example:
        >>> import jaxent
        >>> solver = jaxent.SQUAREM(jaxent.GIS())
        >>> jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver=solver).params.round(3)
        array([0.371])

    References:
        Varadhan and Roland, "Simple and Globally Convergent Methods for Accelerating the
        Convergence of Any EM Algorithm", 2008.
    """

    def init(self, dual: Dual, point: Point) -> _Cycle:
        zeros, constants = jnp.zeros_like(point.params), super().init(dual, point)
        return _Cycle(constants, jnp.int32(0), zeros, zeros, jnp.full_like(point.value, 4))

    def step(self, dual: Dual, point: Point, state: _Cycle) -> tuple[Point, _Cycle]:
        is_extrapolating = state.phase == 2
        units, change = dual.compute_step_units(point), state.first_change
        difference = state.second_change - change
        ratio = divide_or_zero(jnp.linalg.norm(units * change), jnp.linalg.norm(units * difference))
        step_size = jnp.clip(ratio, 1, state.max_step_size)
        extrapolation = 2 * (step_size - 1) * change + (step_size**2 - 1) * difference

        def extrapolate_point() -> Point:
            extrapolated = dual.evaluate(point.params + extrapolation, point.passes)
            return select_tree(is_extrapolating, extrapolated, point)

        start = lax.cond(is_any_in_batch(is_extrapolating), extrapolate_point, lambda: point)
        new_point, _ = self.solver.step(dual, start, state.constants)
        is_accepted = ~is_extrapolating | (dual.compute_increase(point, new_point) <= 0)
        max_step_size = jnp.where(
            is_accepted,
            jnp.maximum(state.max_step_size, 4 * step_size),
            jnp.maximum(step_size / 4, 1),
        )
        cycle = _Cycle(
            state.constants,
            (state.phase + 1) % 3,
            state.second_change,
            new_point.params - start.params,
            jnp.where(is_extrapolating, max_step_size, state.max_step_size),
        )
        return select_tree(is_accepted, new_point, point._replace(passes=new_point.passes)), cycle
