"""The features of a subset of a conditional model's contexts, at the cost of that subset."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jaxent.execution.lockstep import is_any_in_batch
from jaxent.linalg.indexing import UNCHECKED, gather
from jaxent.linalg.products import matmul
from jaxent.problem.features.base import Features
from jaxent.problem.features.blocked import BlockedDense
from jaxent.problem.features.by_class import ByClass
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.sparse import Sparse
from jaxent.problem.shapes import FeatureVector, IntScalar, StateVector
from jaxent.pytree import Record, array_field, static_field
from jaxent.typing import Array

# Every row is padded to the longest one, if that is at most this multiple of the mean length.
_MAX_PADDING_RATIO = 2


class RowIndex(Record):
    """The entries of a `Sparse` matrix, grouped by row.

    Attributes:
        order: The indices of the entries, sorted by row.
        offsets: The start of each row in `order`, followed by the number of entries.
        width: The number of entries of each row that a product reads at once.
        has_long_rows: Whether a row may have more than `width` entries.
    """

    order: Int[Array, " entries"] = array_field(1)
    offsets: Int[Array, " rows+1"] = array_field(1)
    width: int = static_field()
    has_long_rows: bool = static_field()

    @classmethod
    def from_features(cls, features: Features) -> Self | None:
        """Index the sparse matrix in `features`. Return None if they are not sparse."""
        matrix = features.inputs if isinstance(features, ByClass) else features
        if not isinstance(matrix, Sparse):
            return None
        rows, row_count = matrix.rows, matrix.shape[0]
        width = -(-matrix.entry_count // row_count)
        if isinstance(rows, jax.core.Tracer):
            offsets = jnp.pad(jnp.bincount(rows, length=row_count).cumsum(dtype=jnp.int32), (1, 0))
            return cls(jnp.argsort(rows).astype(jnp.int32), offsets, width, True)
        # The host sorts several times faster than a compiled program, and knows the row lengths.
        lengths = np.bincount(rows := np.asarray(rows), minlength=row_count)
        has_long_rows = bool(lengths.max() > _MAX_PADDING_RATIO * width)
        return cls(
            np.argsort(rows, kind="stable").astype(np.int32),
            np.pad(np.cumsum(lengths, dtype=np.int32), (1, 0)),
            width if has_long_rows else int(lengths.max()),
            has_long_rows,
        )


class _Block(NamedTuple):
    """Equally many consecutive entries of several rows. A shorter row is padded with zeros."""

    columns: Int[Array, "rows width"]
    values: Float[Array, "rows width"]


class _DenseRows(NamedTuple):
    """Rows of a dense matrix."""

    matrix: Float[Array, "rows columns"]

    def select_rows(self, indices: Int[Array, " subset"]) -> "_DenseRows":
        return _DenseRows(gather(self.matrix, indices))

    def multiply(self, vector: Float[Array, " columns"]) -> Float[Array, " rows"]:
        return matmul(self.matrix, vector)

    def add_weighted_rows(
        self, totals: Float[Array, " columns"], weights: Float[Array, " rows"]
    ) -> Float[Array, " columns"]:
        return totals + matmul(weights, self.matrix)


class _Overflow(NamedTuple):
    """The entries `starts[i]` to `stops[i]` of `columns` and `values` are the rest of row i."""

    starts: Int[Array, " rows"]
    stops: Int[Array, " rows"]
    columns: Int[Array, " entries"]
    values: Float[Array, " entries"]

    def read_block(self, offset: IntScalar | int, width: int) -> _Block:
        entries = self.starts[:, None] + (offset + np.arange(width, dtype=np.int32))[None]
        is_in_row, entries = entries < self.stops[:, None], entries.clip(max=len(self.values) - 1)
        values = jnp.where(is_in_row, gather(self.values, entries), 0)
        return _Block(gather(self.columns, entries), values)


class _SparseRows(NamedTuple):
    """Rows of a sparse matrix: their first entries as one block, and any further ones.

    A product reads further blocks until its longest row ends. So every shape is static, and a long
    row slows only the subsets that contain it.
    """

    block: _Block
    overflow: _Overflow | None

    @classmethod
    def from_sparse(cls, matrix: Sparse, index: RowIndex) -> Self:
        offsets = jnp.asarray(index.offsets)
        columns, values = gather(matrix.columns, index.order), gather(matrix.values, index.order)
        entries = _Overflow(offsets[:-1], offsets[1:], columns, values)
        overflow = entries._replace(starts=entries.starts + index.width)
        return cls(entries.read_block(0, index.width), overflow if index.has_long_rows else None)

    def select_rows(self, indices: Int[Array, " subset"]) -> "_SparseRows":
        block, overflow = _Block(*(gather(part, indices) for part in self.block)), self.overflow
        if overflow is not None:
            starts, stops = gather(overflow.starts, indices), gather(overflow.stops, indices)
            overflow = overflow._replace(starts=starts, stops=stops)
        return _SparseRows(block, overflow)

    def multiply(self, vector: Float[Array, " columns"]) -> Float[Array, " rows"]:
        def add_products(products: Array, block: _Block) -> Array:
            return products + (block.values * gather(vector, block.columns)).sum(axis=1)

        return self._fold_blocks(add_products, jnp.zeros(len(self.block.values), vector.dtype))

    def add_weighted_rows(
        self, totals: Float[Array, " columns"], weights: Float[Array, " rows"]
    ) -> Float[Array, " columns"]:
        def add_terms(totals: Array, block: _Block) -> Array:
            terms = block.values * weights[:, None]
            return jnp.asarray(totals).at[block.columns].add(terms, **UNCHECKED)

        return self._fold_blocks(add_terms, totals)

    def _fold_blocks(self, add_block: Callable[[Array, _Block], Array], total: Array) -> Array:
        total, width = add_block(total, self.block), self.block.values.shape[1]
        if (overflow := self.overflow) is None or not width:
            return total
        max_length = (overflow.stops - overflow.starts).max()
        return lax.while_loop(
            lambda carry: is_any_in_batch(carry[0] < max_length),
            lambda c: (c[0] + width, add_block(c[1], overflow.read_block(c[0], width))),
            (jnp.int32(0), total),
        )[1]


class ContextFeatures(Features):
    """A conditional model's features, stored so that a subset of the contexts is cheap to read.

    It has only the two products that a gradient needs.

    Attributes:
        rows: The inputs of `ByClass` features, and otherwise the matrix of joint features.
        context_count: The number of contexts.
        feature_count: The number of features.
        class_count: The number of classes.
        vector_count: The number of weight vectors of `ByClass` features, and otherwise None.
    """

    rows: _DenseRows | _SparseRows
    context_count: int = static_field()
    feature_count: int = static_field()
    class_count: int = static_field()
    vector_count: int | None = static_field()

    @classmethod
    def from_features(cls, features: Features, context_count: int, index: RowIndex | None) -> Self:
        """Convert uncentred `features`. Their `index` is built if it is None."""
        matrix, vector_count = features, None
        if isinstance(features, ByClass):
            matrix, vector_count = features.inputs, features.vector_count
        rows: _DenseRows | _SparseRows
        if isinstance(matrix, Dense | BlockedDense):
            rows = _DenseRows(matrix.matrix)
        elif isinstance(matrix, Sparse) and (index := index or RowIndex.from_features(matrix)):
            rows = _SparseRows.from_sparse(matrix, index)
        else:
            name = type(matrix).__name__
            raise ValueError(f"MiniBatch needs a dense or a sparse feature matrix, not {name}")
        state_count, feature_count = features.shape
        return cls(rows, context_count, feature_count, state_count // context_count, vector_count)

    @property
    def shape(self) -> tuple[int, int]:
        return self.class_count * self.context_count, self.feature_count

    def select_contexts(self, indices: Int[Array, " subset"]) -> Self:
        """Return the features of the contexts at `indices`."""
        row_indices = indices
        if self.vector_count is None:
            class_offsets = self.context_count * np.arange(self.class_count, dtype=np.int32)
            row_indices = (class_offsets[:, None] + indices[None]).ravel()
        return self.replace(rows=self.rows.select_rows(row_indices), context_count=len(indices))

    def compute_scores(self, params: FeatureVector) -> StateVector:
        if self.vector_count is None:
            return self.rows.multiply(params)
        if self.vector_count == 1:
            scores = self.rows.multiply(params)
            return jnp.concatenate([jnp.zeros_like(scores), scores])
        return jax.vmap(self.rows.multiply)(params.reshape(self.vector_count, -1)).ravel()

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return self.add_totals(jnp.zeros(self.feature_count, masses.dtype), masses)

    def add_totals(self, totals: FeatureVector, masses: StateVector) -> FeatureVector:
        """Compute `totals + masses @ F`, without a temporary as large as `totals`."""
        if self.vector_count is None:
            return self.rows.add_weighted_rows(totals, masses)
        class_masses = masses.reshape(self.class_count, -1)
        if self.vector_count == 1:
            return self.rows.add_weighted_rows(totals, class_masses[1])
        class_totals = totals.reshape(self.vector_count, -1)
        return jax.vmap(self.rows.add_weighted_rows)(class_totals, class_masses).ravel()
