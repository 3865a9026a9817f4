"""Control flow that all the elements of an enclosing `vmap` execute together."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Bool, Float, PyTree

from jaxent.typing import Array


@custom_vmap
def average_over_batch(value: Float[Array, ""]) -> Float[Array, ""]:
    """Return the mean of a scalar over every enclosing `vmap`, as an unbatched value."""
    return value


@average_over_batch.def_vmap
def _reduce_batch(size: int, is_batched: list[bool], value: Array) -> tuple[Array, bool]:
    return average_over_batch(value.mean(axis=0)), False


def is_any_in_batch(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """Return True if `flag` is set for any element of the enclosing `vmap`.

    A `cond` on a batched flag runs both branches, and a `while_loop` on one batches its whole
    carry. On the returned flag they do neither.
    """
    return average_over_batch(jnp.asarray(flag, jnp.float32)) > 0


def select_tree(flag: Bool[Array, ""], on_true: PyTree, on_false: PyTree) -> PyTree:
    """Apply `jnp.where` to two pytrees. A leaf that is the same object in both stays unbatched."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(flag, a, b), on_true, on_false)


@custom_vmap
def get_step_mask(is_running: Bool[Array, ""]) -> Bool[Array, ""]:
    """Return the mask for the body of a loop that runs while any element `is_running`.

    Outside `vmap` the mask is the constant True, so the compiler removes each `select_tree`.
    """
    return jnp.bool_(True)


@get_step_mask.def_vmap
def _get_batched_step_mask(
    size: int, is_batched: list[bool], is_running: Array
) -> tuple[Array, bool]:
    return is_running, is_batched[0]


@custom_vmap
def prefer_unbatched(value: Array, fallback: Array) -> Array:
    """Return `value`, unless it is batched by an enclosing `vmap` and `fallback` is not."""
    return value


@prefer_unbatched.def_vmap
def _select_unbatched(
    size: int, is_batched: list[bool], value: Array, fallback: Array
) -> tuple[Array, bool]:
    return (value, is_batched[0]) if is_batched[1] else (fallback, False)


def iterate_while(
    is_running: Callable[[PyTree], Array], step: Callable[[PyTree], PyTree], init: PyTree
) -> PyTree:
    """Run a `while_loop` that keeps shared values unbatched under `vmap`."""
    return jax.lax.while_loop(
        lambda carry: is_any_in_batch(is_running(carry)),
        lambda carry: select_tree(get_step_mask(is_running(carry)), step(carry), carry),
        init,
    )
