"""Features made of partitions, each of which puts every state in exactly one level.

The default methods scan over the partitions, so a program's size does not depend on their number.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int, Shaped

from jaxent.linalg.indexing import gather, scatter_sum, sum_rows
from jaxent.linalg.products import call_unfused
from jaxent.problem.features.base import Features, Index, SparseMatrix, Term
from jaxent.problem.shapes import FeatureVector, IntScalar, StateMask, StateVector
from jaxent.pytree import array_field, static_field
from jaxent.typing import Array


class Indicators(Features):
    """The 0/1 features of one or more partitions of the states, one block for each."""

    is_signed: ClassVar[bool] = False
    is_shiftable: ClassVar[bool] = False
    is_binary: ClassVar[bool] = True

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of levels in each partition."""
        raise NotImplementedError

    def get_partition(self, index: Index) -> "Partition":
        """Return the partition at a traced `index`, padded to the largest width."""
        raise NotImplementedError

    @property
    def is_disjoint(self) -> bool:
        return len(self.widths) == 1

    @property
    def entry_count(self) -> int:
        return self.shape[0] * len(self.widths)

    def compute_scores(self, params: FeatureVector) -> StateVector:
        padded = self.pad_levels(params)

        def add_partition(index: IntScalar, total: StateVector) -> StateVector:
            return total + self.get_partition(index).compute_scores(padded[index])

        return lax.fori_loop(0, len(padded), add_partition, jnp.zeros(self.shape[0], padded.dtype))

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return self._map_partitions(lambda partition: partition.compute_totals(masses))

    def compute_gram_diagonal(self, masses: StateVector) -> FeatureVector:
        return self.compute_totals(masses)

    def sum_entries(
        self,
        term: Term,
        by_state: tuple[StateVector, ...],
        by_feature: tuple[FeatureVector, ...] = (),
    ) -> FeatureVector:
        if not by_feature:
            return self.compute_totals(term(1.0, *by_state))

        def sum_partition(partition: Features, *by_level: Array) -> Array:
            # The scores of one partition are a look-up of each state's level.
            return partition.compute_totals(
                term(1.0, *by_state, *map(partition.compute_scores, by_level))
            )

        return self._map_partitions(sum_partition, *by_feature)

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        is_present = self.compute_totals(jnp.asarray(support, float)) > 0
        padded = self.pad_levels(is_present)
        is_only_level = self.join_levels(padded & (padded.sum(axis=1, keepdims=True) == 1))
        return is_only_level.astype(float), is_present.astype(float)

    def compute_row_norms(self) -> StateVector:
        return jnp.full(self.shape[0], len(self.widths), float)

    def pad_levels(self, values: Shaped[Array, " features"]) -> Shaped[Array, "partitions levels"]:
        """Arrange a value for each feature as partitions × the largest width, padded with zeros."""
        widths = np.array(self.widths)[:, None]
        if np.ptp(widths) == 0:
            return jnp.reshape(values, (len(widths), -1))
        levels = jnp.arange(widths.max())[None]
        indices = jnp.where(
            levels < widths, widths.cumsum()[:, None] - widths + levels, len(values)
        )
        return gather(jnp.pad(values, (0, 1)), indices)

    def join_levels(self, padded: Shaped[Array, "partitions levels"]) -> Shaped[Array, " features"]:
        """Invert `pad_levels`."""
        widths = np.array(self.widths)[:, None]
        if np.ptp(widths) == 0:
            return padded.ravel()
        return gather(padded.ravel(), np.flatnonzero(np.arange(widths.max()) < widths))

    def _map_partitions(
        self, function: Callable[..., Array], *by_feature: FeatureVector
    ) -> FeatureVector:
        """Concatenate `function(partition, *by_level)`, where `by_level` slices `by_feature`."""

        def apply_to_partition(item: tuple[Array, ...]) -> Array:
            index, *by_level = item
            return function(self.get_partition(index), *by_level)

        items = jnp.arange(len(self.widths)), *map(self.pad_levels, by_feature)
        return self.join_levels(lax.map(apply_to_partition, items))


class Partition(Indicators):
    """One partition of states that form a matrix: state (i, j) has `levels[row_classes[i], j]`.

    Attributes:
        row_classes: The class of each row. Rows of one class have the same levels.
        levels: The level of each column in each class of rows.
        width: The number of levels.
    """

    row_classes: Int[Array, " rows"] = array_field(1)
    levels: Int[Array, "classes columns"] = array_field(2)
    width: int = static_field()

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_classes) * self.levels.shape[1], self.width

    def get_partition(self, index: Index) -> "Partition":
        return self

    def compute_scores(self, params: FeatureVector) -> StateVector:
        # Otherwise XLA would compute `params`, often an exponential, again for every state.
        class_scores = call_unfused(gather, params, self.levels)
        return gather(class_scores, self.row_classes).ravel()

    def compute_masses(self, base: StateVector, params: FeatureVector) -> StateVector:
        return base * self.compute_scores(jnp.minimum(jnp.exp(params), jnp.finfo(base.dtype).max))

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        rows = masses.reshape(len(self.row_classes), -1)
        class_masses = sum_rows(rows, self.row_classes, len(self.levels))
        return scatter_sum(class_masses.ravel(), self.levels.ravel(), self.width)


def split_by_widths(values: Float[Array, "*batch features"], widths: Sequence[int]) -> list[Array]:
    """Split the last axis of `values` into consecutive slices of these `widths`."""
    stops = np.cumsum(widths)
    return [values[..., stop - width : stop] for width, stop in zip(widths, stops, strict=True)]


def build_incidence_matrix(levels: Sequence[np.ndarray], widths: Sequence[int]) -> SparseMatrix:
    """Build the sparse 0/1 feature matrix from each state's level in each partition."""
    from scipy.sparse import csr_array

    columns = np.column_stack(levels) + np.cumsum([0, *widths[:-1]])
    starts = np.arange(0, columns.size + 1, len(widths))
    return csr_array((np.ones(columns.size), columns.ravel(), starts), (len(columns), sum(widths)))
