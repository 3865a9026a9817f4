"""L-BFGS, built from optax's two-loop recursion and jaxent's line search."""

from typing import TYPE_CHECKING, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxent.execution.lockstep import select_tree
from jaxent.linalg.products import dot
from jaxent.problem.curvature import Curvature, get_movable_mask
from jaxent.problem.dual import Dual, Point
from jaxent.problem.shapes import FeatureVector
from jaxent.pytree import static_field
from jaxent.solvers.base import Solver, SolverState
from jaxent.solvers.line_search import search_line
from jaxent.validation import validate_integer

if TYPE_CHECKING:
    import optax


class _State(NamedTuple):
    """The diagonal preconditioner, and optax's history of the preconditioned steps."""

    units: FeatureVector
    history: SolverState


class LBFGS(Solver):
    """Limited-memory BFGS with a line search, on features that are rescaled to similar sizes.

    Args:
        memory: The number of past steps to store, 1 or more.

    Example:
        >>> import jaxent
        >>> jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver=jaxent.LBFGS()).params.round(3)
        array([0.371])

    References:
        Liu and Nocedal, "On the Limited Memory BFGS Method for Large Scale Optimization", 1989.
    """

    max_steps: ClassVar[int] = 10_000
    coordinates: ClassVar[str] = "standardised"

    memory: int = static_field(default=20)

    def __post_init__(self) -> None:
        object.__setattr__(self, "memory", validate_integer(self.memory, "memory", 1))

    def init(self, dual: Dual, point: Point) -> _State:
        # A floor on the masses keeps the units moderate for features that start with no mass.
        masses = point.masses + point.masses.mean(where=dual.support) / 100
        smoothed = point._replace(masses=jnp.where(dual.support, masses, 0))
        units = Curvature.from_point(dual, smoothed, form_matrix=False).units
        return _State(units, self._build_recursion().init(point.params))

    def step(self, dual: Dual, point: Point, state: _State) -> tuple[Point, _State]:
        (units, history), recursion = state, self._build_recursion()
        is_free = get_movable_mask(dual, point)
        gradient = jnp.where(is_free, units * point.gradient, 0)
        with jax.numpy_dtype_promotion("standard"):  # optax mixes integer types.
            ascent, history = recursion.update(gradient, history, point.params / units)
        ascent = jnp.where(is_free, ascent, 0)
        # After an L1 multiplier reaches 0, or at the limit of precision, the history can give a
        # direction that does not ascend.
        ascent = jnp.where(dot(ascent, gradient) > 0, ascent, gradient)
        point, step_size = search_line(dual, point, -units * ascent)
        empty_history = recursion.init(point.params)
        return point, _State(units, select_tree(step_size > 0, history, empty_history))

    def _build_recursion(self) -> "optax.GradientTransformation":
        import optax

        return optax.scale_by_lbfgs(self.memory)
