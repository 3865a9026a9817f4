"""Products and reductions that avoid XLA's losses of precision and speed."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Inexact

from jaxent.execution.devices import is_cpu
from jaxent.typing import Array, Scalar

# On a CPU, jaxlib 0.10 can fuse a product into a sum that reads it, and compute the sum wrongly.
# This occurs if the contracted axis is short and its length is not a power of two. `matmul` tests
# every axis, because differentiation can contract any of them.
_HAS_FUSION_FAULT = jax.__version_info__ < (0, 11)
_MAX_UNROLLED_ROWS = 12
_REDUCTIONS: dict[Callable, Callable] = {
    jnp.add: jnp.sum,
    jnp.minimum: jnp.min,
    jnp.maximum: jnp.max,
}


def matmul(left: Inexact[Array, "..."], right: Inexact[Array, "..."]) -> Inexact[Array, "..."]:
    """Compute `left @ right` at full precision. By default, a GPU rounds float32 to ten bits."""
    multiply = functools.partial(jnp.matmul, precision="highest")
    sizes = (*jnp.shape(left), *jnp.shape(right))
    if _HAS_FUSION_FAULT and is_cpu() and any(n < 32 and n & (n - 1) for n in sizes):
        return call_unfused(multiply, left, right)
    return multiply(left, right)


def dot(left: Float[Array, " n"] | Scalar, right: Float[Array, " n"]) -> Float[Array, ""]:
    """Compute an inner product as a sum, which XLA can fuse with adjacent operations."""
    return jnp.sum(left * right)


def fold_rows(
    operation: Callable[[Array, Array], Array], values: Float[Array, " rows *rest"]
) -> Float[Array, "*rest"]:
    """Reduce the first axis of `values` by `jnp.add`, `jnp.minimum` or `jnp.maximum`.

    XLA's CPU reduction of a few long rows is twenty times slower than combining them one by one.
    """
    if values.ndim > 1 and len(values) <= _MAX_UNROLLED_ROWS:
        return functools.reduce(operation, values)
    return _REDUCTIONS[operation](values, axis=0)


def get_diagonal(matrix: Float[Array, "n n"]) -> Float[Array, " n"]:
    """Return the diagonal as a strided slice, which is cheaper than `jnp.diagonal`."""
    return matrix.ravel()[:: len(matrix) + 1]


def divide_or_zero(numerator: Scalar, denominator: Scalar) -> Inexact[Array, "..."]:
    """Divide elementwise, with a result and a derivative of 0 where `denominator` is 0."""
    return jnp.where(denominator != 0, numerator / jnp.where(denominator != 0, denominator, 1), 0)


def compute_max_abs(values: Float[Array, "..."]) -> Float[Array, ""]:
    """Compute `max(abs(values))`, or NaN if any is not finite. XLA's maximum can drop a NaN."""
    maximum = jnp.max(jnp.where(jnp.isnan(values), jnp.inf, jnp.abs(values)), initial=0)
    return jnp.where(maximum < jnp.inf, maximum, jnp.nan)


def call_unfused(function: Callable[..., Array], *operands: Array) -> Array:
    """Return `function(*operands)`, which XLA must store and cannot fuse into its consumers.

    XLA removes an `optimization_barrier` before it fuses, but never fuses across a `cond`.
    """
    result = jax.eval_shape(function, *operands)
    is_true = lax.optimization_barrier(jnp.bool_(True))
    return lax.cond(is_true, function, lambda *_: jnp.zeros(result.shape, result.dtype), *operands)
