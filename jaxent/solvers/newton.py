"""Damped Newton's method, with a direct or an iterative linear solver."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxent.execution.lockstep import iterate_while
from jaxent.problem.curvature import Curvature, get_min_damping, get_movable_mask
from jaxent.problem.dual import Dual, Point
from jaxent.problem.pseudo_inverse import build_pseudo_inverse
from jaxent.problem.shapes import BoolScalar, FeatureMask, FeatureVector, FloatScalar, IntScalar
from jaxent.solvers.base import Displacement, IncrementMap, Solver, SolverState
from jaxent.solvers.line_search import search_line

_MAX_FEATURES = 10_000
_MAX_ACTIVE_SET_SOLVES = 12
# Just above exp(-1/2). If an exact step multiplies each mass by at least this, its linearisation
# leaves each state over half its mass, which proves that the solution is interior.
_MIN_INTERIOR_RATIO = 0.61


class _Direction(NamedTuple):
    """A Newton direction, the passes that it took, and whether it solves the system exactly."""

    vector: FeatureVector
    passes: FloatScalar
    is_exact: BoolScalar | bool


class _ActiveSetState(NamedTuple):
    direction: FeatureVector
    is_free: FeatureMask
    passes: FloatScalar
    solve_count: IntScalar | int


class Newton(Solver):
    """Newton's method with a line search. It needs few steps, whatever the features' units.

    Each step forms and factors a features × features matrix, so `NewtonCG` is faster beyond about a
    thousand features. The limit is 10,000 features.

    Example:
        >>> import jaxent
        >>> jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver=jaxent.Newton()).params.round(3)
        array([0.371])

    References:
        Nocedal and Wright, "Numerical Optimization", second edition, chapter 3.
    """

    max_steps: ClassVar[int] = 200
    coordinates: ClassVar[str] = "standardised"
    prefers_direct_solve: ClassVar[bool] = True

    @property
    def self_adjoint(self) -> bool:
        return True

    def init(self, dual: Dual, point: Point) -> SolverState:
        """Return the initial damping, which is the whole state."""
        if self.prefers_direct_solve and len(point.params) > _MAX_FEATURES:
            raise ValueError(f"Newton takes at most {_MAX_FEATURES} features; use NewtonCG")
        return jnp.full_like(point.value, get_min_damping(dual))

    def step(self, dual: Dual, point: Point, state: SolverState) -> tuple[Point, SolverState]:
        curvature = Curvature.from_point(dual, point, self.prefers_direct_solve)
        point = point._replace(passes=point.passes + 1)
        new_point, damping, is_exact = self._take_step(curvature, point, state)
        is_interior = is_exact & jnp.all(new_point.masses >= _MIN_INTERIOR_RATIO * point.masses)
        return new_point._replace(interior=is_interior), damping

    def increments(self, dual: Dual, point: Point) -> tuple[IncrementMap, int]:
        # The derivative of the Hessian multiplies the gradient, which is 0 at the solution.
        solve = build_pseudo_inverse(lax.stop_gradient(dual), lax.stop_gradient(point))

        def compute_change(displacement: Displacement) -> Displacement:
            return -solve(dual.evaluate(point.params + displacement[0]).gradient)[None]

        return compute_change, 1

    def _take_step(
        self, curvature: Curvature, point: Point, damping: FloatScalar
    ) -> tuple[Point, FloatScalar, BoolScalar]:
        """Return the next point and damping, and whether the step was a full, undamped one."""
        dual = curvature.dual
        direction = self._compute_direction(curvature, point, damping)
        point = point._replace(passes=point.passes + direction.passes)
        new_point, step_size = search_line(dual, point, direction.vector)
        is_exact = direction.is_exact & ((step_size == 1) & (damping == get_min_damping(dual)))
        # If the quadratic model fails, more damping turns the direction towards the gradient.
        has_failed = step_size < 1e-2 if dual.penalty.is_nonsmooth else step_size == 0
        damping = jnp.clip(damping * jnp.where(has_failed, 1e3, 1e-1), get_min_damping(dual), 1e3)
        return new_point, damping, is_exact

    def _solve_system(
        self,
        curvature: Curvature,
        point: Point,
        rhs: FeatureVector,
        is_free: FeatureMask,
        damping: FloatScalar,
    ) -> _Direction:
        solution, singular_count = curvature.solve_direct(rhs, is_free, damping)
        return _Direction(solution, jnp.zeros_like(damping), singular_count == 0)

    def _compute_direction(
        self, curvature: Curvature, point: Point, damping: FloatScalar
    ) -> _Direction:
        """Compute the Newton direction, by an active-set method if there is an L1 penalty."""
        dual, is_free = curvature.dual, get_movable_mask(curvature.dual, point)
        direction = self._solve_system(curvature, point, -point.gradient, is_free, damping)
        if not dual.penalty.is_nonsmooth:
            return direction

        def find_sign_changes(direction: FeatureVector) -> FeatureMask:
            new_params = point.params + direction
            return dual.penalty.find_sign_changes(point.params, point.gradient, new_params)

        def is_running(state: _ActiveSetState) -> BoolScalar:
            has_sign_change = jnp.any(find_sign_changes(state.direction))
            return has_sign_change & (state.solve_count < _MAX_ACTIVE_SET_SOLVES)

        def pin_multipliers(state: _ActiveSetState) -> _ActiveSetState:
            """Pin the first multipliers that change sign at 0, and solve for the others."""
            changes_sign = find_sign_changes(state.direction)
            breakpoints = jnp.where(changes_sign, jnp.abs(point.params / state.direction), jnp.inf)
            is_free = state.is_free & (breakpoints > 2 * breakpoints.min())
            change_to_zero = jnp.where(get_movable_mask(dual, point), -point.params, 0)
            pinned_change = jnp.where(is_free, 0, change_to_zero)
            rhs = -point.gradient - curvature.multiply(pinned_change)
            free_change, passes, _ = self._solve_system(curvature, point, rhs, is_free, damping)
            return _ActiveSetState(
                pinned_change + free_change,
                is_free,
                state.passes + passes + 1,
                state.solve_count + 1,
            )

        state = _ActiveSetState(direction.vector, is_free, direction.passes, 0)
        state = iterate_while(is_running, pin_multipliers, state)
        return _Direction(state.direction, state.passes, False)


class NewtonCG(Newton):
    """Newton's method with preconditioned conjugate gradients, for many or sparse features.

    It never forms the Hessian. It solves each linear system only approximately, with a tolerance
    that decreases with the residual.

    Example:
        >>> import jaxent
        >>> jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver=jaxent.NewtonCG()).params.round(3)
        array([0.371])

    References:
        Nocedal and Wright, "Numerical Optimization", second edition, section 7.1.
    """

    prefers_direct_solve: ClassVar[bool] = False

    def _solve_system(
        self,
        curvature: Curvature,
        point: Point,
        rhs: FeatureVector,
        is_free: FeatureMask,
        damping: FloatScalar,
    ) -> _Direction:
        rhs_norm = jnp.linalg.norm(jnp.where(is_free, curvature.units * rhs, 0))
        tol = rhs_norm * jnp.clip(jnp.sqrt(point.residual), 1e-3, 0.1)
        solution, passes = curvature.solve_iterative(
            rhs, is_free, damping, lambda residual: jnp.linalg.norm(residual) <= tol
        )
        return _Direction(solution, passes, False)
