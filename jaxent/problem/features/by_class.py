"""A classifier's features: the product of each input with each class, stored as the inputs."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int, Shaped

from jaxent.linalg.products import divide_or_zero, fold_rows
from jaxent.problem.features.base import Features, HostMatrix, Index, Term
from jaxent.problem.features.sparse import Sparse
from jaxent.problem.shapes import FeatureVector, SquareMatrix, StateMask, StateVector
from jaxent.pytree import static_field
from jaxent.typing import Array

# Beyond this many features, the Hessian is formed only within the two limits below.
_MAX_SMALL_FEATURES = 128
_MAX_DIRECT_FEATURES, _MAX_DIRECT_MULTIPLICATIONS = 1024, 2**31


class ByClass(Features):
    """The features `f[k, j](x, y) = x[j] if y == k else 0`, for context x and class y.

    The states are classes × contexts, and the multipliers are one weight vector for each class.
    Two classes need only one weight vector, so the first of them has no features.
    """

    is_shiftable: ClassVar[bool] = False

    inputs: Features
    """A dense or sparse matrix, contexts × inputs."""

    class_count: int = static_field()
    """The number of classes."""

    @property
    def vector_count(self) -> int:
        """The number of weight vectors. They belong to the last classes."""
        return 1 if self.class_count == 2 else self.class_count

    @property
    def shape(self) -> tuple[int, int]:
        context_count, input_count = self.inputs.shape
        return self.class_count * context_count, self.vector_count * input_count

    @property
    def prefers_direct_solve(self) -> bool:
        context_count, feature_count = self.inputs.shape[0], self.shape[1]
        is_cheap = feature_count <= _MAX_SMALL_FEATURES or (
            feature_count <= _MAX_DIRECT_FEATURES
            and context_count * feature_count**2 <= _MAX_DIRECT_MULTIPLICATIONS
        )
        return self.inputs.prefers_direct_solve and is_cheap

    @property
    def entry_count(self) -> int:
        return self.vector_count * self.inputs.entry_count

    def compute_scores(self, params: FeatureVector) -> StateVector:
        weights = params.reshape(self.vector_count, -1)
        return self._join_states(self._map_vectors(self.inputs.compute_scores, weights))

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return self._map_vectors(self.inputs.compute_totals, self._split_states(masses)).ravel()

    def get_column(self, index: Index) -> StateVector:
        vector_index, input_index = jnp.divmod(index, self.inputs.shape[1])
        is_selected = jnp.arange(self.vector_count)[:, None] == vector_index
        column = self.inputs.get_column(input_index)
        return self._join_states(jnp.where(is_selected, column[None], 0))

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        blocks = lax.map(self.inputs.compute_gram, self._split_states(masses))
        identity = jnp.eye(self.vector_count, dtype=blocks.dtype)
        return self._join_blocks(identity[..., None, None] * blocks[None])

    def compute_gram_diagonal(self, masses: StateVector) -> FeatureVector:
        class_masses = self._split_states(masses)
        return self._map_vectors(self.inputs.compute_gram_diagonal, class_masses).ravel()

    def compute_covariance(self, masses: StateVector) -> SquareMatrix:
        """Compute the features' covariance within each context, and its weighted sum."""
        class_masses, probs = self._split_states(masses), self._compute_class_probs(masses)
        rows, columns = np.triu_indices(self.vector_count)

        def compute_block(pair: Int[Array, " 2"]) -> Float[Array, "inputs inputs"]:
            kronecker = (pair[0] == pair[1]).astype(probs.dtype)
            return self.inputs.compute_gram(class_masses[pair[0]] * (kronecker - probs[pair[1]]))

        pair_indices = np.empty((self.vector_count, self.vector_count), int)
        pair_indices[rows, columns] = pair_indices[columns, rows] = np.arange(len(rows))
        blocks = lax.map(compute_block, np.column_stack([rows, columns]))
        return self._join_blocks(blocks[pair_indices])

    def compute_variances(self, masses: StateVector) -> FeatureVector:
        """Compute the diagonal of `compute_covariance`."""
        weights = self._split_states(masses) * jnp.maximum(1 - self._compute_class_probs(masses), 0)
        return self._map_vectors(self.inputs.compute_gram_diagonal, weights).ravel()

    def sum_entries(
        self,
        term: Term,
        by_state: tuple[StateVector, ...],
        by_feature: tuple[FeatureVector, ...] = (),
    ) -> FeatureVector:
        by_context = tuple(map(self._split_states, by_state))
        by_input = tuple(values.reshape(self.vector_count, -1) for values in by_feature)
        sums = lax.map(lambda rows: self.inputs.sum_entries(term, *rows), (by_context, by_input))
        return sums.ravel()

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        class_support = self._split_states(support)
        low, high = lax.map(self.inputs.compute_extremes, class_support)
        # A feature is 0 in the states of every other class.
        has_zeros = (support.sum() > class_support.sum(axis=1))[:, None]
        low = jnp.where(has_zeros, jnp.minimum(low, 0), low)
        return low.ravel(), jnp.where(has_zeros, jnp.maximum(high, 0), high).ravel()

    def compute_row_norms(self) -> StateVector:
        return self._join_states(jnp.tile(self.inputs.compute_row_norms(), (self.vector_count, 1)))

    def to_scipy(self) -> HostMatrix:
        from scipy import sparse

        class_indicators = sparse.csr_array(np.eye(self.class_count)[:, -self.vector_count :])
        inputs = sparse.csr_array(self.inputs.to_scipy())
        return sparse.csr_array(sparse.kron(class_indicators, inputs))

    def _split_states(self, values: Shaped[Array, " states"]) -> Shaped[Array, "vectors contexts"]:
        """Return one row of `values` for each class that has a weight vector."""
        return jnp.reshape(values, (self.class_count, -1))[-self.vector_count :]

    def _join_states(self, rows: Float[Array, "vectors contexts"]) -> StateVector:
        """Invert `_split_states`, with zeros for a class that has no weight vector."""
        return jnp.pad(rows, ((self.class_count - self.vector_count, 0), (0, 0))).ravel()

    def _compute_class_probs(self, masses: StateVector) -> Float[Array, "vectors contexts"]:
        class_masses = self._split_states(masses)
        context_masses = fold_rows(jnp.add, masses.reshape(self.class_count, -1))
        return divide_or_zero(class_masses, context_masses[None])

    def _join_blocks(self, blocks: Float[Array, "vectors vectors inputs inputs"]) -> SquareMatrix:
        return blocks.swapaxes(1, 2).reshape(self.shape[1], self.shape[1])

    def _map_vectors(
        self, product: Callable[[Array], Array], rows: Float[Array, "vectors m"]
    ) -> Float[Array, "vectors n"]:
        # `vmap` turns dense products into one matrix product, but sparse ones would need a
        # temporary of entries × classes.
        if self.vector_count == 1 or isinstance(self.inputs, Sparse):
            return lax.map(product, rows)
        return jax.vmap(product)(rows)
