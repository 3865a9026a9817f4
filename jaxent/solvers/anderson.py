"""Anderson acceleration."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from jaxent.linalg.cholesky import solve_definite
from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.problem.dual import Dual, Point
from jaxent.problem.shapes import FeatureVector, IntScalar
from jaxent.pytree import static_field
from jaxent.solvers.accelerator import Accelerator, evaluate_with_fallback
from jaxent.solvers.base import SolverState
from jaxent.solvers.scaling import compute_increment
from jaxent.typing import Array
from jaxent.validation import validate_integer


class _History(NamedTuple):
    """The last few updates of the inner solver, each of which maps λ to its image `λ + δ`.

    Attributes:
        constants: The result of the inner solver's `init`.
        image_differences: A ring buffer of the differences between successive images.
        change_differences: The same for the changes δ, multiplied by `Dual.compute_step_units`.
        gram: The Gram matrix of `change_differences`.
        is_valid: Which rows of the buffers may be used.
        image: The latest image.
        change: The latest change.
        update_count: The number of updates so far.
    """

    constants: SolverState
    image_differences: Float[Array, "memory features"]
    change_differences: Float[Array, "memory features"]
    gram: Float[Array, "memory memory"]
    is_valid: Bool[Array, " memory"]
    image: FeatureVector
    change: FeatureVector
    update_count: IntScalar


class Anderson(Accelerator):
    """Anderson acceleration of a scaling solver.

    Each step computes one update of the inner solver, and takes the combination of recent updates
    whose change has the least norm. If that would increase the dual, it takes the update itself.

    Args:
        solver: A `ScalingSolver`, such as `GIS()`.
        memory: The number of past updates to combine, 1 or more.

    Example:
        >>> import jaxent
        >>> solver = jaxent.Anderson(jaxent.GIS())
        >>> jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver=solver).params.round(3)
        array([0.371])

    References:
        Anderson, "Iterative Procedures for Nonlinear Integral Equations", 1965.
    """

    memory: int = static_field(default=5)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "memory", validate_integer(self.memory, "memory", 1))

    def init(self, dual: Dual, point: Point) -> _History:
        zeros = jnp.zeros_like(point.params)
        buffer = jnp.zeros((self.memory, len(zeros)), zeros.dtype)
        gram, is_valid = jnp.zeros((self.memory,) * 2, zeros.dtype), jnp.zeros(self.memory, bool)
        constants = super().init(dual, point)
        return _History(constants, buffer, buffer, gram, is_valid, zeros, zeros, jnp.int32(0))

    def step(self, dual: Dual, point: Point, state: _History) -> tuple[Point, _History]:
        change, passes = compute_increment(self.solver, dual, point, state.constants)
        image, units = point.params + change, self.solver._compute_step_units(dual, point)
        index, difference = state.update_count % self.memory, units * (change - state.change)
        image_differences = lax.dynamic_update_index_in_dim(
            state.image_differences, image - state.image, index, 0
        )
        change_differences = lax.dynamic_update_index_in_dim(
            state.change_differences, difference, index, 0
        )
        is_newest = jnp.arange(self.memory, dtype=index.dtype) == index
        products = matmul(change_differences, difference)
        gram = jnp.where(is_newest[None], products[:, None], state.gram)
        gram = jnp.where(is_newest[:, None], products[None], gram)
        # The first update mostly corrects the overall scale, so it predicts the later ones poorly.
        is_valid = jnp.where(is_newest, state.update_count > 1, state.is_valid)

        rhs = matmul(change_differences, units * change)
        coefficients = _solve_normal_equations(gram, rhs, is_valid, dual.eps)
        extrapolated = image - matmul(coefficients, image_differences)
        point, is_accepted = evaluate_with_fallback(dual, point, extrapolated, image, passes)
        is_valid &= is_accepted | is_newest
        return point, _History(
            state.constants,
            image_differences,
            change_differences,
            gram,
            is_valid,
            image,
            change,
            state.update_count + 1,
        )


def _solve_normal_equations(
    gram: Float[Array, "memory memory"],
    rhs: Float[Array, " memory"],
    is_valid: Bool[Array, " memory"],
    eps: float,
) -> Float[Array, " memory"]:
    """Solve `gram @ x = rhs` with slight damping, with `x` fixed at 0 outside `is_valid`."""
    units = divide_or_zero(is_valid.astype(gram.dtype), jnp.sqrt(jnp.diagonal(gram)))
    damped = gram * units[None] * units[:, None] + 64 * eps * jnp.eye(len(gram), dtype=gram.dtype)
    return units * solve_definite(damped, units * rhs)[0]
