"""The candidates' matrix, stored so that each candidate's values are contiguous."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float
from scipy import sparse

from jaxent.execution.compile import CompilerOptions, call_compiled
from jaxent.execution.transfer import copy_as_float
from jaxent.models.array_ops import SparseMatrix
from jaxent.problem.shapes import FeatureVector, StateVector
from jaxent.typing import Array

Statistics = tuple[FeatureVector, FeatureVector, FeatureVector]
"""The means of `g - origin`, of `(g - origin)²` and of `g != 0`, for each candidate g."""


class DenseColumns:
    """The columns of a dense matrix of states × candidates.

    Attributes:
        low: The minimum of each candidate over the states in `support`.
        high: The maximum of each candidate over those states.
        origin: The value about which `compute_statistics` takes moments, to avoid cancellation.
    """

    def __init__(self, matrix: Array, support: Bool[Array, " states"], targets: FeatureVector):
        self._columns = copy_as_float(np.asarray(matrix).T)
        self._device_columns = jax.device_put(self._columns)
        supported = self._columns if support.all() else self._columns[:, support]
        self.low, self.high, self.origin = supported.min(axis=1), supported.max(axis=1), targets

    def take(self, indices: np.ndarray) -> Float[np.ndarray, "indices states"]:
        """Return a row for each of the candidates at `indices`."""
        return self._columns[indices]

    def compute_statistics(self, probs: StateVector) -> Statistics:
        """Compute every candidate's statistics under `probs`, in one pass."""
        arguments = self._device_columns, probs, self.origin
        return jax.device_get(call_compiled(_sum_statistics, CompilerOptions.QUICK, *arguments))


class SparseColumns:
    """The columns of a sparse matrix, with the interface of `DenseColumns`."""

    def __init__(self, matrix: SparseMatrix, support: Bool[Array, " states"]):
        self._columns = sparse.csr_array(matrix.T)
        self._terms = self._columns, self._columns.power(2), (self._columns != 0).astype(float)
        supported = self._columns[:, support]
        self.low = supported.min(axis=1).toarray().ravel()
        self.high = supported.max(axis=1).toarray().ravel()
        self.origin = np.zeros_like(self.low)

    def take(self, indices: np.ndarray) -> Float[np.ndarray, "indices states"]:
        """Return a dense row for each of the candidates at `indices`."""
        return self._columns[indices].toarray()

    def compute_statistics(self, probs: StateVector) -> Statistics:
        """Compute every candidate's statistics under `probs`."""
        first, second, non_zero = (term @ probs for term in self._terms)
        return first, second, non_zero


Columns = DenseColumns | SparseColumns


def _sum_statistics(
    columns: Float[Array, "candidates states"], probs: StateVector, origin: FeatureVector
) -> Statistics:
    offsets, weights = columns - origin[:, None], probs[None]
    terms = weights * offsets, weights * offsets**2, jnp.where(columns != 0, weights, 0)
    # Three separate sums would each read the matrix.
    return lax.reduce(terms, (0.0, 0.0, 0.0), lambda a, b: tuple(map(jnp.add, a, b)), [1])
