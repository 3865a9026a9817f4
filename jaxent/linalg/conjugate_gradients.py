"""The method of conjugate gradients, with a stopping test that the caller supplies."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from jaxent.execution.lockstep import iterate_while
from jaxent.linalg.products import dot
from jaxent.typing import Array


class _State(NamedTuple):
    solution: Float[Array, " n"]
    residual: Float[Array, " n"]
    direction: Float[Array, " n"]
    product_count: Int[Array, ""]


def solve_conjugate_gradients(
    matvec: Callable[[Float[Array, " n"]], Float[Array, " n"]],
    rhs: Float[Array, " n"],
    is_converged: Callable[[Float[Array, " n"]], Bool[Array, ""]],
    max_products: int,
) -> tuple[Float[Array, " n"], Int[Array, ""]]:
    """Solve `matvec(x) = rhs` until `is_converged(rhs - matvec(x))`, or for `max_products` steps.

    Returns:
        The solution, and the number of calls of `matvec`.
    """

    def is_running(state: _State) -> Bool[Array, ""]:
        is_unfinished = ~is_converged(state.residual) & (state.product_count < max_products)
        return is_unfinished & jnp.any(state.direction != 0)

    def step(state: _State) -> _State:
        product = matvec(state.direction)
        squared_norm, curvature = dot(state.residual, state.residual), dot(state.direction, product)
        # On a singular system, round-off can make the curvature non-positive. The zero direction
        # then ends the loop at the last iterate.
        step_size = jnp.where(curvature > 0, squared_norm / curvature, 0)
        residual = state.residual - step_size * product
        direction = residual + dot(residual, residual) / squared_norm * state.direction
        return _State(
            state.solution + step_size * state.direction,
            residual,
            jnp.where(curvature > 0, direction, 0),
            state.product_count + 1,
        )

    state = iterate_while(is_running, step, _State(jnp.zeros_like(rhs), rhs, rhs, jnp.int32(0)))
    return state.solution, state.product_count
