"""The weighted Gram matrix `Fᵀ diag(weights) F`, with a batching rule for a shared F."""

import jax
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from jaxent.linalg.cholesky import SMALL_ORDER
from jaxent.linalg.products import matmul
from jaxent.typing import Array


def _compute_gram(matrix: Float[Array, "m n"], weights: Float[Array, " m"]) -> Float[Array, "n n"]:
    return matmul((matrix * weights[:, None]).T, matrix)


_compute_batchable_gram = custom_vmap(_compute_gram)


@_compute_batchable_gram.def_vmap
def _compute_batch(
    batch_size: int, is_batched: list[bool], matrix: Array, weights: Array
) -> tuple[Float[Array, "batch n n"], bool]:
    """If the batch shares a narrow `matrix`, multiply `weights` by its column pairs only once."""
    order = matrix.shape[-1]
    if is_batched[0] or not 0 < order <= min(batch_size, SMALL_ORDER):
        in_axes = [0 if flag else None for flag in is_batched]
        return jax.vmap(_compute_gram, in_axes)(matrix, weights), True
    rows, columns = np.triu_indices(order)
    pair_indices = np.empty((order, order), np.int32)
    pair_indices[rows, columns] = pair_indices[columns, rows] = np.arange(len(rows))
    return matmul(weights, matrix[:, rows] * matrix[:, columns])[:, pair_indices], True


@jax.custom_jvp
def compute_weighted_gram(
    matrix: Float[Array, "m n"], weights: Float[Array, " m"]
) -> Float[Array, "n n"]:
    """Compute `matrix.T @ diag(weights) @ matrix`."""
    return _compute_batchable_gram(matrix, weights)


compute_weighted_gram.defjvp(lambda primals, tangents: jax.jvp(_compute_gram, primals, tangents))
