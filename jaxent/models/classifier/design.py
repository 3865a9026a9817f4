"""Builds the solver's design matrix, and maps its multipliers back to the input columns."""

import dataclasses
import math
from typing import Self

import numpy as np
from scipy import sparse

from jaxent.execution.plan import round_up_to_bucket
from jaxent.execution.transfer import allocate_aligned
from jaxent.models.array_ops import SparseMatrix
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.sparse import Sparse

# A sparse matrix is faster to solve as a dense one if it is this small, or this dense.
_MAX_DENSIFIED_CELLS = 2**15
_MIN_DENSIFIED_DENSITY = 1 / 3
# The minimum spacing of the padded sizes, in rows and in cells.
_BUCKETS_PER_DOUBLING = 8
_MIN_ROW_STEP = 256
_MIN_CELL_STEP = 4096
_MAX_INTERLEAVED_SEGMENTS = 16
_QUANTILE_SAMPLE_ROWS = 128


@dataclasses.dataclass(frozen=True)
class Design:
    """A design matrix: the input columns, a column of ones for any intercept, and zero padding.

    Attributes:
        inputs: The matrix.
        row_weights: The weight of each row. The weights of the unpadded rows sum to 1.
        column_indices: For each input column, the index of the design column that represents it.
        multiplicities: For each design column before the intercept, the number of equal input
            columns that were merged into it.
        centre: The value that was subtracted from each of those design columns.
        has_intercept: Whether there is an intercept column.
    """

    inputs: Dense | Sparse
    row_weights: np.ndarray
    column_indices: np.ndarray
    multiplicities: np.ndarray
    centre: np.ndarray
    has_intercept: bool

    @classmethod
    def from_matrix(
        cls,
        matrix: np.ndarray | SparseMatrix,
        row_weights: np.ndarray,
        has_intercept: bool,
        *,
        pad: bool,
        precondition: bool,
    ) -> Self:
        """Build the design from a copy of a dense or sparse matrix.

        Args:
            matrix: The inputs, with a row for each example.
            row_weights: The weight of each row. They must sum to 1.
            has_intercept: Whether to append a column of ones.
            pad: Whether to round the sizes up, so that similar sizes share one compilation.
            precondition: Whether to merge equal sparse columns and to centre dense columns. This
                preserves the optimum, but changes the iterates of a scaling solver.
        """
        column_indices = np.arange(matrix.shape[1])
        if not isinstance(matrix, np.ndarray):
            matrix = sparse.csc_array(matrix, copy=matrix.format == "csc")
            matrix.sum_duplicates()
            if precondition:
                matrix, column_indices = merge_equal_columns(matrix)
            matrix = _densify_if_faster(matrix)
        row_count, column_count = matrix.shape
        shape = row_count, column_count + has_intercept
        if pad:
            padded_rows = round_up_to_bucket(row_count, _BUCKETS_PER_DOUBLING, _MIN_ROW_STEP)
            column_step = max(_MIN_CELL_STEP // padded_rows, 1)
            shape = padded_rows, round_up_to_bucket(shape[1], _BUCKETS_PER_DOUBLING, column_step)
        centre = np.zeros(column_count)
        inputs: Dense | Sparse
        if isinstance(matrix, np.ndarray):
            if precondition and has_intercept:
                centre = _compute_robust_centre(matrix, row_weights)
            inputs = _build_dense_inputs(matrix, shape, has_intercept, centre)
        else:
            inputs = _build_sparse_inputs(matrix, shape, has_intercept, pad)
        # A row of zeros adds only a constant to the objective, so any positive weight is valid.
        row_weights = np.pad(row_weights, (0, shape[0] - row_count), constant_values=1 / row_count)
        multiplicities = np.bincount(column_indices, minlength=column_count)
        return cls(inputs, row_weights, column_indices, multiplicities, centre, has_intercept)

    def compute_class_totals(
        self, weights: np.ndarray, labels: np.ndarray, class_count: int
    ) -> np.ndarray:
        """Compute each column's weighted sum over each class's rows, shape `(classes, columns)`."""
        if isinstance(self.inputs, Dense):
            weights_by_class = sparse.csr_array((weights, (labels, np.arange(len(labels)))))
            return weights_by_class @ self.inputs.matrix[: len(labels)]
        rows, column_count = self.inputs.rows, self.inputs.shape[1]
        flat_indices = labels[rows] * column_count + self.inputs.columns
        terms = weights[rows] * self.inputs.values
        totals = np.bincount(flat_indices, terms, class_count * column_count)
        return totals.reshape(class_count, column_count)

    def recover_coefficients(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the input columns' coefficients and the intercepts, for each row of `params`."""
        column_count = len(self.multiplicities)
        merged_coef = params[:, :column_count]
        intercepts = params[:, column_count] if self.has_intercept else np.zeros(len(params))
        coef = (merged_coef / self.multiplicities)[:, self.column_indices]
        return coef, intercepts - merged_coef @ self.centre


def merge_equal_columns(matrix: sparse.csc_array) -> tuple[sparse.csc_array, np.ndarray]:
    """Return the distinct columns of `matrix`, and each original column's index among them.

    Equal columns have equal coefficients at the optimum. They are common in text data, where most
    features occur in only one row. `matrix` must have sorted indices and no duplicate entries.
    """
    import pandas as pd

    row_count, column_count = matrix.shape
    columns, lengths = np.arange(column_count), np.diff(matrix.indptr)
    hashes = np.random.default_rng(0).random(row_count) @ matrix
    codes, distinct_hashes = pd.factorize(hashes, use_na_sentinel=False)
    column_by_code = np.empty(len(distinct_hashes), np.intp)
    column_by_code[codes] = columns
    # Hashes can collide, so compare each column with its representative, entry by entry.
    representatives = column_by_code[codes]
    representatives = np.where(lengths[representatives] == lengths, representatives, columns)
    offsets = matrix.indptr[representatives] - matrix.indptr[:-1]
    counterparts = np.arange(matrix.nnz) + np.repeat(offsets, lengths)
    differs = matrix.indices[counterparts] != matrix.indices
    differs |= matrix.data[counterparts] != matrix.data
    collisions = np.searchsorted(matrix.indptr, np.flatnonzero(differs), side="right") - 1
    representatives[collisions] = collisions
    is_distinct = representatives == columns
    return matrix[:, np.flatnonzero(is_distinct)], (np.cumsum(is_distinct) - 1)[representatives]


def _densify_if_faster(matrix: sparse.csc_array) -> np.ndarray | sparse.csc_array:
    cell_count = matrix.shape[0] * matrix.shape[1]
    if cell_count <= _MAX_DENSIFIED_CELLS or matrix.nnz >= _MIN_DENSIFIED_DENSITY * cell_count:
        return matrix.toarray()
    return matrix


def _compute_robust_centre(matrix: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Compute the column means, clipped to central quantiles to limit the effect of outliers.

    The centre of a constant column is exactly its value.
    """
    sample = matrix[:: max(len(matrix) // _QUANTILE_SAMPLE_ROWS, 1)]
    low, high = np.quantile(sample, [0.3, 0.7], axis=0, method="nearest")
    return np.clip(row_weights @ matrix, low, high)


def _build_dense_inputs(
    matrix: np.ndarray, shape: tuple[int, int], has_intercept: bool, centre: np.ndarray
) -> Dense:
    row_count, column_count = matrix.shape
    padded = allocate_aligned(shape)
    np.subtract(matrix, centre, out=padded[:row_count, :column_count])
    is_intercept = np.arange(column_count, shape[1]) == column_count
    padded[:row_count, column_count:] = has_intercept * is_intercept
    padded[row_count:] = 0
    return Dense(padded)


def _build_sparse_inputs(
    matrix: sparse.csc_array, shape: tuple[int, int], has_intercept: bool, pad: bool
) -> Sparse:
    row_count, column_count = matrix.shape
    intercept_rows = np.arange(row_count if has_intercept else 0, dtype=np.int32)
    entry_count = matrix.nnz + len(intercept_rows)
    padding_count = (
        round_up_to_bucket(entry_count, _BUCKETS_PER_DOUBLING) - entry_count if pad else 0
    )
    # Scatter-adds to one index run serially, so distribute the zero entries over the rows.
    padding_rows = np.arange(padding_count, dtype=np.int32) % row_count
    lengths = np.diff(matrix.indptr, append=np.array([entry_count]))
    columns = np.repeat(np.arange(column_count + 1, dtype=np.int32), lengths)
    coo_arrays = (
        np.concatenate([matrix.indices, intercept_rows, padding_rows], dtype=np.int32),
        np.concatenate([columns, padding_rows % column_count]),
        np.concatenate([matrix.data, np.ones(len(intercept_rows)), np.zeros(padding_count)]),
    )
    # Interleave the entries, so that consecutive scatter-adds write to different columns.
    segment_count = math.gcd(entry_count + padding_count, _MAX_INTERLEAVED_SEGMENTS)
    rows, columns, values = (array.reshape(segment_count, -1).T.ravel() for array in coo_arrays)
    return Sparse(rows, columns, values, shape)
