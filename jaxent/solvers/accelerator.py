"""The base class of accelerators, and over-relaxation."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxent.execution.lockstep import is_any_in_batch, select_tree
from jaxent.problem.dual import Dual, Point
from jaxent.problem.families.tree import Tree
from jaxent.problem.shapes import BoolScalar, FeatureVector
from jaxent.solvers.base import IncrementMap, Solver, SolverState, require_solver, validate_setting
from jaxent.solvers.scaling import ScalingSolver, compute_increment
from jaxent.typing import Scalar


class Accelerator(Solver):
    """A solver that extrapolates a scaling solver's updates, unless that increases the dual."""

    solver: ScalingSolver

    def __post_init__(self) -> None:
        require_solver(self.solver, self)

    @property
    def accepts_padding(self) -> bool:
        return super().accepts_padding and self._get_inner_solver().accepts_padding

    def uses_masses(self, dual: Dual) -> bool:
        return self._get_inner_solver().uses_masses(dual)

    def init(self, dual: Dual, point: Point) -> SolverState:
        return self._get_inner_solver().init(dual, point)

    def _get_inner_solver(self) -> ScalingSolver:
        if not isinstance(self.solver, ScalingSolver):
            name = type(self).__name__
            raise ValueError(
                f"{name} takes GIS(), IIS(), Sequential() or another ScalingSolver, not "
                f"{self.solver!r}. Scaled and Whitened must wrap {name}, not the reverse"
            )
        return self.solver


def evaluate_with_fallback(
    dual: Dual, point: Point, extrapolated: FeatureVector, fallback: FeatureVector, passes: Scalar
) -> tuple[Point, BoolScalar]:
    """Evaluate the dual at `extrapolated` or, if it is higher there than at `point`, at `fallback`.

    Returns:
        The new point, and whether it is at `extrapolated`.
    """
    if isinstance(dual.family, Tree):
        return _evaluate_in_loop(dual, point, extrapolated, fallback, passes)
    trial = dual.evaluate(extrapolated, point.passes + passes)
    is_accepted = dual.compute_increase(point, trial) <= 0

    def evaluate_fallback() -> Point:
        return select_tree(is_accepted, trial, dual.evaluate(fallback, trial.passes))

    return lax.cond(is_any_in_batch(~is_accepted), evaluate_fallback, lambda: trial), is_accepted


def _evaluate_in_loop(
    dual: Dual, point: Point, extrapolated: FeatureVector, fallback: FeatureVector, passes: Scalar
) -> tuple[Point, BoolScalar]:
    """Equal `evaluate_with_fallback`, but compile the evaluation, which is large, only once."""

    def evaluate_trial(carry: tuple) -> tuple:
        _, is_accepted, is_first, _ = carry
        # Under `vmap`, an accepted element repeats its trial.
        params = jnp.where(is_accepted, extrapolated, fallback)
        trial = dual.evaluate(
            params, point.passes + passes + jnp.asarray(~is_accepted, params.dtype)
        )
        is_accepted &= ~is_first | (dual.compute_increase(point, trial) <= 0)
        return trial, is_accepted, jnp.bool_(False), is_first & is_any_in_batch(~is_accepted)

    init = jax.tree.map(jnp.zeros_like, point), *(jnp.bool_(True),) * 3
    return lax.while_loop(lambda carry: carry[3], evaluate_trial, init)[:2]


class Relaxed(Accelerator):
    """Over-relaxation, which multiplies each update of a scaling solver by a constant.

    If the multiplied update would increase the dual, the step is the original update.

    Args:
        solver: A `ScalingSolver`, such as `GIS()`.
        factor: A positive number. `best_relaxation` finds the one with the best rate.

    Example:
        >>> import jaxent
        >>> solver = jaxent.Relaxed(jaxent.GIS(), 5.0)
        >>> round(float(jaxent.rate([1, 2, 3, 4, 5, 6], 4.5, solver=solver).eigenvalue), 3)
        0.574

    References:
        Salakhutdinov and Roweis, "Adaptive Overrelaxed Bound Optimization Methods", 2003.
    """

    factor: Scalar

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "factor", validate_setting(self.factor, "factor"))

    @property
    def self_adjoint(self) -> bool:
        return self.solver.self_adjoint

    def step(self, dual: Dual, point: Point, state: SolverState) -> tuple[Point, SolverState]:
        change, passes = compute_increment(self.solver, dual, point, state)
        extrapolated, fallback = point.params + self.factor * change, point.params + change
        return evaluate_with_fallback(dual, point, extrapolated, fallback, passes)[0], state

    def increments(self, dual: Dual, point: Point) -> tuple[IncrementMap, int]:
        compute_change, row_count = self._get_inner_solver().increments(dual, point)
        return lambda displacement: self.factor * compute_change(displacement), row_count
