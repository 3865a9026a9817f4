"""Features stored as their non-zero entries."""

from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxent.linalg.indexing import UNCHECKED, gather, scatter_sum
from jaxent.linalg.products import call_unfused
from jaxent.problem.features.base import Features, HostMatrix, Term
from jaxent.problem.shapes import FeatureVector, SquareMatrix, StateMask, StateVector
from jaxent.pytree import array_field, static_field
from jaxent.typing import Array

# Beyond this many pairs of entries, conjugate gradients are faster than forming the Hessian.
_MAX_PAIRS = 4_000_000


class Sparse(Features):
    """A matrix in coordinate (COO) format.

    Attributes:
        rows: The state of each entry.
        columns: The feature of each entry.
        values: The value of each entry.
        size: The numbers of states and of features.
        pairs: For each pair of entries in one row: the row, the pair's flat index in the lower
            triangle of the Gram matrix, and the product of the two values. None if the Hessian is
            not formed.
    """

    is_shiftable: ClassVar[bool] = False

    rows: Int[Array, " entries"] = array_field(1)
    columns: Int[Array, " entries"] = array_field(1)
    values: Float[Array, " entries"] = array_field(1)
    size: tuple[int, int] = static_field()
    pairs: tuple[Int[Array, " pairs"], Int[Array, " pairs"], Float[Array, " pairs"]] | None = (
        array_field(1, default=None)
    )

    @classmethod
    def from_scipy(cls, matrix: HostMatrix, max_direct_features: int = 1024) -> Self:
        """Copy the non-zeros of `matrix`. Beyond `max_direct_features` columns, omit `pairs`."""
        from scipy.sparse import csr_array

        csr = csr_array(matrix, dtype=float, copy=True)
        csr.sum_duplicates()
        csr.eliminate_zeros()
        row_lengths = np.diff(csr.indptr).astype(np.int64)
        rows = np.repeat(np.arange(len(row_lengths), dtype=np.int32), row_lengths)
        columns, values, feature_count = csr.indices.astype(np.int32), csr.data, csr.shape[1]
        pairs = None
        if (
            feature_count <= max_direct_features
            and row_lengths @ (row_lengths + 1) <= 2 * _MAX_PAIRS
        ):
            # Pair each entry with itself and with every earlier entry of its row.
            pair_counts = np.arange(len(rows)) - csr.indptr[rows] + 1
            later = np.repeat(np.arange(len(rows)), pair_counts)
            earlier = later - (np.cumsum(pair_counts)[later] - 1 - np.arange(len(later)))
            flat_indices = columns[later] * feature_count + columns[earlier]
            pairs = rows[later], flat_indices, values[later] * values[earlier]
        return cls(rows, columns, values, csr.shape, pairs)

    @property
    def shape(self) -> tuple[int, int]:
        return self.size

    @property
    def prefers_direct_solve(self) -> bool:
        return self.pairs is not None or super().prefers_direct_solve

    @property
    def entry_count(self) -> int:
        return self.values.shape[-1]

    def compute_scores(self, params: FeatureVector) -> StateVector:
        # XLA would otherwise compute an operand again for each entry that reads it.
        params = call_unfused(jnp.asarray, params)
        return scatter_sum(self.values * gather(params, self.columns), self.rows, self.size[0])

    def to_scipy(self) -> HostMatrix:
        from scipy.sparse import csr_array

        return csr_array((self.values, (self.rows, self.columns)), self.size)

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return self.sum_entries(jnp.multiply, (call_unfused(jnp.asarray, masses),))

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        if self.pairs is None:
            return super().compute_gram(masses)
        states, flat_indices, products = self.pairs
        feature_count = self.size[1]
        lower = scatter_sum(products * gather(masses, states), flat_indices, feature_count**2)
        lower = lower.reshape(feature_count, feature_count)
        return jnp.where(jnp.tri(feature_count, dtype=bool), lower, lower.T)

    def sum_entries(
        self,
        term: Term,
        by_state: tuple[StateVector, ...],
        by_feature: tuple[FeatureVector, ...] = (),
    ) -> FeatureVector:
        terms = term(
            self.values,
            *(gather(values, self.rows) for values in by_state),
            *(gather(values, self.columns) for values in by_feature),
        )
        return scatter_sum(terms, self.columns, self.size[1])

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        is_included = gather(support, self.rows)
        entry_counts = scatter_sum(is_included.astype(jnp.int32), self.columns, self.size[1])
        has_no_zeros = entry_counts == support.sum(dtype=jnp.int32)

        def compute_minima(values: Float[Array, " entries"]) -> FeatureVector:
            minima = jnp.where(has_no_zeros, jnp.inf, 0).astype(values.dtype)
            return minima.at[self.columns].min(jnp.where(is_included, values, jnp.inf), **UNCHECKED)

        return compute_minima(self.values), -compute_minima(-self.values)

    def compute_row_norms(self) -> StateVector:
        return scatter_sum(jnp.abs(self.values), self.rows, self.size[0])
