"""Array operations that accept NumPy arrays, traced arrays and SciPy sparse matrices alike."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from jaxent.execution.precision import get_array_namespace
from jaxent.linalg.products import matmul
from jaxent.problem.features.sparse import Sparse
from jaxent.typing import Array

SparseMatrix: TypeAlias = sparse.sparray | sparse.spmatrix
Matrix: TypeAlias = Array | SparseMatrix
"""A dense matrix, which may have leading batch axes, or a sparse matrix."""


def multiply_vectors(
    vectors: Float[Array, "*batch m"], matrix: Matrix, transpose: bool = False
) -> Float[Array, "*batch n"]:
    """Compute `vector @ matrix`, or `vector @ matrix.T`, for each vector along the last axis."""
    if not sparse.issparse(matrix):
        matrix = matrix.mT if transpose else matrix
        multiply = np.matmul if get_array_namespace(vectors, matrix) is np else matmul
        return multiply(vectors[..., None, :], matrix)[..., 0, :]
    if isinstance(vectors, jax.core.Tracer):
        features = Sparse.from_scipy(matrix)
        multiply_vector = features.compute_scores if transpose else features.compute_totals
        return jnp.vectorize(multiply_vector, signature="(m)->(n)")(vectors)
    rows = np.reshape(vectors, (-1, vectors.shape[-1])) @ (matrix.T if transpose else matrix)
    return rows.reshape(*vectors.shape[:-1], -1)


def compute_column_ranges(
    matrix: Matrix, row_mask: Bool[Array, "*batch rows"]
) -> Float[Array, "*batch columns"]:
    """Compute each column's maximum minus its minimum over the rows in `row_mask`."""
    if sparse.issparse(matrix):
        return _compute_sparse_column_ranges(matrix, row_mask)
    xp, mask = get_array_namespace(matrix, row_mask), row_mask[..., None]
    return xp.where(mask, matrix, -np.inf).max(-2) - xp.where(mask, matrix, np.inf).min(-2)


def compute_log_sum_exp(logits: Float[Array, "*batch n"]) -> Float[Array, "*batch 1"]:
    """Compute `log Σ exp(logits)` over the last axis, which is retained with size 1."""
    xp = get_array_namespace(logits)
    maximum = logits.max(axis=-1, keepdims=True)
    return maximum + xp.log(xp.exp(logits - maximum).sum(axis=-1, keepdims=True))


def compute_safe_log(values: Array) -> Array:
    """Compute the logarithm. At 0 it is `-inf`, with no warning and no NaN in the derivative."""
    xp = get_array_namespace(values)
    return xp.where(values == 0, -np.inf, xp.log(xp.where(values == 0, 1, values)))


def compute_safe_sqrt(values: Array) -> Array:
    """Compute the square root. At or below 0 it is 0, with no NaN in the derivative."""
    xp = get_array_namespace(values)
    return xp.where(values > 0, xp.sqrt(xp.where(values > 0, values, 1)), 0)


def _compute_sparse_column_ranges(matrix: SparseMatrix, row_mask: Array) -> Array:
    if isinstance(row_mask, jax.core.Tracer):
        features = jax.tree.map(jnp.asarray, Sparse.from_scipy(matrix))
        low, high = jnp.vectorize(features.compute_extremes, signature="(m)->(n),(n)")(row_mask)
        return high - low

    def compute_ranges(mask: np.ndarray) -> np.ndarray:
        return (matrix[mask].max(axis=0) - matrix[mask].min(axis=0)).toarray().ravel()

    return np.vectorize(compute_ranges, signature="(m)->(n)")(row_mask)
