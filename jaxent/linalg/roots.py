"""Roots of many increasing functions at once, differentiated implicitly."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Bool, Float

from jaxent.execution.lockstep import iterate_while
from jaxent.linalg.products import divide_or_zero
from jaxent.typing import Array

_MAX_EVALUATIONS = 80

_Values: TypeAlias = Float[Array, "*shape"]
_Function: TypeAlias = Callable[[_Values], _Values]


class _SearchState(NamedTuple):
    root: _Values
    low: _Values
    high: _Values
    step_size: _Values
    evaluation_count: Float[Array, ""]


def get_exponent_limit(dtype: DTypeLike) -> float:
    """Return the largest exponent that one scaling step may apply: a quarter of overflow."""
    return math.log(jnp.finfo(dtype).max) / 4


def find_increasing_root(function: _Function, start: _Values) -> tuple[_Values, Float[Array, ""]]:
    """Find the zero of each entry of an elementwise `function`, by bracketed Newton steps.

    The unknown is an exponent, so the search stays within `±get_exponent_limit`. If a zero lies
    outside that range, the result is the nearer bound.

    Returns:
        The roots, and the number of evaluations of `function`.
    """
    limit = jnp.full_like(start, get_exponent_limit(start.dtype))
    # Newton's method squares the error, so only round-off remains after a step this short.
    tol = jnp.finfo(start.dtype).eps ** 0.5

    def search_root(function: _Function, start: _Values) -> tuple[_Values, Float[Array, ""]]:
        def is_running(state: _SearchState) -> Bool[Array, ""]:
            return jnp.any(state.step_size > tol) & (state.evaluation_count < _MAX_EVALUATIONS)

        def step(state: _SearchState) -> _SearchState:
            value, derivative = jax.jvp(function, (state.root,), (jnp.ones_like(start),))
            low = jnp.where(value < 0, state.root, state.low)
            high = jnp.where(value > 0, state.root, state.high)
            newton = state.root - jnp.where(value == 0, 0, value / derivative)
            is_shrinking = jnp.abs(newton - state.root) <= jnp.maximum(state.step_size / 2, tol)
            is_accepted = (low <= newton) & (newton <= high) & is_shrinking
            root = jnp.where(is_accepted, newton, (low + high) / 2)
            root = jnp.where(state.step_size > tol, root, state.root)
            step_size = jnp.abs(root - state.root)
            return _SearchState(root, low, high, step_size, state.evaluation_count + 1)

        state = _SearchState(start, -limit, limit, 2 * limit, jnp.zeros((), start.dtype))
        state = iterate_while(is_running, step, state)
        return state.root, state.evaluation_count

    def solve_tangent(linearised: _Function, value: _Values) -> _Values:
        return value * divide_or_zero(1, linearised(jnp.ones_like(value)))

    return lax.custom_root(function, start, search_root, solve_tangent, has_aux=True)
