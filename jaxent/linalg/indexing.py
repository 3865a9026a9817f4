"""Gathers and indexed sums, for indices that are known to be in range."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Float, Int, Shaped

from jaxent.execution.devices import is_cpu
from jaxent.linalg.products import matmul
from jaxent.typing import Array, Scalar

UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
"""Options of `Array.at` that omit the handling of negative and out-of-range indices."""

# Up to this many bins, a product with a one-hot matrix is faster than a scatter of rows.
_MAX_ONE_HOT_BINS = 16
# A GPU serialises the atomic additions to one address, so few bins are replicated to this many.
_MIN_GPU_BINS = 2**16


def gather(
    values: Shaped[Array, " n *rest"], indices: Int[Array, "..."] | Scalar
) -> Shaped[Array, "..."]:
    """Return `values[indices]`."""
    return jnp.asarray(values).at[indices].get(**UNCHECKED)


def scatter_sum(
    values: Shaped[Array, " n *rest"], indices: Int[Array, " n"], bin_count: int
) -> Shaped[Array, " bins *rest"]:
    """Sum `values` along their first axis into `bin_count` bins, by `indices`."""
    replica_count = 1 if is_cpu() else min(_MIN_GPU_BINS, len(values) // 16) // max(bin_count, 1)
    if replica_count > 1 and values.ndim == 1:
        offsets = bin_count * (jnp.arange(len(values), dtype=jnp.int32) % replica_count)
        bins = jnp.zeros(replica_count * bin_count, values.dtype)
        bins = bins.at[indices + offsets].add(values, **UNCHECKED)
        return bins.reshape(-1, bin_count).sum(axis=0)
    bins = jnp.zeros((bin_count, *values.shape[1:]), values.dtype)
    return bins.at[indices].add(values, **UNCHECKED)


def sum_rows(
    matrix: Float[Array, "m n"], indices: Int[Array, " m"], bin_count: int
) -> Float[Array, "bins n"]:
    """Sum the rows of `matrix` into `bin_count` bins, by `indices`."""
    if matrix.shape[1] == 1:
        return scatter_sum(matrix[:, 0], indices, bin_count)[:, None]
    if bin_count > _MAX_ONE_HOT_BINS:
        return scatter_sum(matrix, indices, bin_count)
    one_hot = jnp.arange(bin_count, dtype=indices.dtype)[:, None] == indices[None]
    return matmul(one_hot.astype(matrix.dtype), matrix)
