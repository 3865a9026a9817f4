"""Random permutations without a sort."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Int

from jaxent.execution.lockstep import is_any_in_batch
from jaxent.linalg.indexing import gather
from jaxent.typing import Array

_ROUND_COUNT = 6


def generate_permutation(key: Array, size: int) -> Int[Array, " size"]:
    """Return a pseudo-random permutation of `range(size)`, in linear time.

    `jax.random.permutation` sorts, which on a CPU takes longer than an epoch of a sparse model.
    This applies a Feistel network to the cells of a square grid, and applies it again to each
    result that is `size` or more (cycle walking).
    """
    side = math.isqrt(size - 1) + 1
    shifts = jax.random.randint(key, (_ROUND_COUNT, side), 0, side, jnp.int32)
    rows, columns = jnp.indices((side, side), jnp.int32)
    for round_shifts in shifts:
        shifted = rows + gather(round_shifts, columns)
        rows, columns = columns, jnp.where(shifted < side, shifted, shifted - side)
    table = (rows * side + columns).ravel()
    return lax.while_loop(
        lambda indices: is_any_in_batch(indices.max() >= size),
        lambda indices: jnp.where(indices < size, indices, gather(table, indices)),
        table[:size],
    )
