"""The indicators of the entries of marginals, on the cells of a junction tree's cliques."""

from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxent.linalg.indexing import gather, scatter_sum
from jaxent.problem.features.base import Features, SparseMatrix, Term
from jaxent.problem.shapes import FeatureVector, StateMask, StateVector
from jaxent.problem.trees import buckets
from jaxent.problem.trees.derived import TreeRecord, derived_field
from jaxent.problem.trees.links import Links
from jaxent.pytree import array_field, static_field
from jaxent.typing import Array


class CliqueMarginals(TreeRecord, Features):
    """One indicator for each entry of each marginal, on the smallest clique that contains it.

    Attributes:
        links: The features of each cell.
        feature_marginals: The marginal of each feature. For padding it is `marginal_count`.
        marginal_count: The number of marginals.
        chunk_count: The number of chunks.
        marginal_capacity: The padded length of a vector with an entry for each marginal.
    """

    is_signed: ClassVar[bool] = False
    is_shiftable: ClassVar[bool] = False
    is_binary: ClassVar[bool] = True

    links: Links = derived_field()
    feature_marginals: Int[Array, " features"] = derived_field(array_field(1))
    marginal_count: Int[Array, ""] = derived_field()
    chunk_count: int = derived_field(static_field())
    marginal_capacity: int = derived_field(static_field())

    def __post_init__(self) -> None:
        tree = self.get_tree()
        tables = list(zip(tree.owners, tree.scopes, tree.feature_starts, strict=False))
        marginals = np.arange(len(tables), dtype=np.int32)
        vars(self).update(
            links=Links.from_tables(tree, tables, buckets.count_marginal_links(tree)),
            feature_marginals=np.repeat(marginals, np.diff(tree.feature_starts)),
            marginal_count=np.array(len(tables), np.int32),
            chunk_count=tree.chunk_count,
            marginal_capacity=buckets.round_up_length(len(tables) + 1),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.chunk_count * self.links.indices.shape[-1], self.feature_marginals.shape[-1]

    @property
    def prefers_direct_solve(self) -> bool:
        return self.tree is not None and super().prefers_direct_solve

    @property
    def entry_count(self) -> int:
        return self.links.indices.shape[-2] * self.links.indices.shape[-1]

    def pad_features(self) -> Self:
        """Append columns of zeros and drop `tree`, so that similar trees share an executable."""
        padding = buckets.round_up_feature_count(self.shape[1]) - self.shape[1]
        marginals = np.pad(
            self.feature_marginals, (0, padding), constant_values=self.marginal_count
        )
        return self.replace(tree=None, feature_marginals=marginals)

    def compute_scores(self, params: FeatureVector) -> StateVector:
        return self.links.spread_tables(params, self.chunk_count).ravel()

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return self.links.sum_cells(masses.reshape(self.chunk_count, -1), self.shape[1])

    def compute_gram_diagonal(self, masses: StateVector) -> FeatureVector:
        return self.compute_totals(masses)

    def sum_entries(
        self,
        term: Term,
        by_state: tuple[StateVector, ...],
        by_feature: tuple[FeatureVector, ...] = (),
    ) -> FeatureVector:
        chunks, indices = self.links.chunks, self.links.indices
        state_values = (gather(values.reshape(self.chunk_count, -1), chunks) for values in by_state)
        terms = term(1.0, *state_values, *(gather(values, indices) for values in by_feature))
        return scatter_sum(terms.ravel(), indices.ravel(), self.shape[1])

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        high = (self.compute_totals(jnp.asarray(support, float)) > 0).astype(float)
        is_only_entry = gather(self.sum_by_marginal(high), self.feature_marginals) == 1
        return jnp.where(is_only_entry, high, 0), high

    def compute_row_norms(self) -> StateVector:
        # A scaling step is limited by the norm of a joint state, which is in every marginal.
        return jnp.full(self.shape[0], self.marginal_count, float)

    def sum_by_marginal(self, values: FeatureVector) -> Float[Array, " marginals"]:
        """Sum `values` over the features of each marginal."""
        return scatter_sum(values, self.feature_marginals, self.marginal_capacity)

    def to_scipy(self) -> SparseMatrix:
        from scipy.sparse import csr_array

        chunks, indices = np.asarray(self.links.chunks), np.asarray(self.links.indices)
        cells = chunks[:, None] * indices.shape[1] + np.arange(indices.shape[1])
        return csr_array((np.ones(cells.size), (cells.ravel(), indices.ravel())), self.shape)
