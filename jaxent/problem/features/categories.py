"""Categorical variables as features."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from jaxent.linalg.indexing import gather, scatter_sum
from jaxent.linalg.products import call_unfused, matmul
from jaxent.problem.features.base import Index, SparseMatrix
from jaxent.problem.features.indicators import Indicators, Partition, build_incidence_matrix
from jaxent.problem.features.margins import Margins
from jaxent.problem.shapes import FeatureVector, SquareMatrix, StateVector
from jaxent.pytree import array_field, static_field
from jaxent.typing import Array

_MAX_DIRECT_FEATURES = 256
# The look-ups of this many groups fuse into one pass over the states.
_MAX_UNROLLED_GROUPS = 4


class Categories(Indicators):
    """One feature for each level of each variable.

    The variables form groups. A state has one code for each group, its cell in the cross table of
    the group's variables, so that one pass over the states serves all of them.

    Attributes:
        cells: The flat index of each state's cell in each group.
        sizes: For each group, the number of levels of each of its variables.
    """

    cells: Int[Array, "groups states"] = array_field(2)
    sizes: tuple[tuple[int, ...], ...] = static_field()

    @classmethod
    def from_table(cls, cells: Int[Array, " states"], table: Margins) -> Self:
        """Build one group from the states' `cells` in a `table` with one-way margins."""
        return cls(cells[..., None, :], (table.sizes,))

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(itertools.chain(*self.sizes))

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape[-1], sum(self.widths)

    @property
    def prefers_direct_solve(self) -> bool:
        return self.shape[1] <= _MAX_DIRECT_FEATURES

    def get_partition(self, index: Index) -> Partition:
        groups, levels = self._list_levels()
        cells = lax.dynamic_index_in_dim(self.cells, gather(groups, index), keepdims=False)
        return Partition(cells, gather(levels, index)[:, None], max(self.widths))

    def compute_scores(self, params: FeatureVector) -> StateVector:
        return self._combine_groups(
            jnp.add, jnp.zeros(self.shape[0], params.dtype), self._compute_cell_scores(params)
        )

    def compute_masses(self, base: StateVector, params: FeatureVector) -> StateVector:
        factors = jnp.minimum(jnp.exp(self._compute_cell_scores(params)), jnp.finfo(base.dtype).max)
        return self._combine_groups(jnp.multiply, base, factors)

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        cell_masses = lax.map(
            lambda cells: scatter_sum(masses, cells, self._cell_count), self.cells
        )
        if self.prefers_direct_solve:
            return matmul(
                cell_masses.ravel(), self._build_design(masses.dtype).reshape(cell_masses.size, -1)
            )
        groups, _ = self._list_levels()
        return scatter_sum(
            cell_masses[groups].ravel(), self._list_features().ravel(), self.shape[1]
        )

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        if not self.prefers_direct_solve:
            return super().compute_gram(masses)
        design, cell_count = self._build_design(masses.dtype), self._cell_count
        if len(design) == 1:
            cell_masses = scatter_sum(masses, self.cells[0], cell_count)
            return matmul(design[0].T * cell_masses[None], design[0])

        def add_pair(half: SquareMatrix, pair: Int[Array, " 2"]) -> tuple[SquareMatrix, None]:
            cells = [lax.dynamic_index_in_dim(self.cells, group, keepdims=False) for group in pair]
            first, second = gather(design, pair)
            joint = scatter_sum(masses, cells[0] * cell_count + cells[1], cell_count**2)
            joint = joint.reshape(cell_count, cell_count)
            # A group's diagonal block is divided among all the pairs that contain the group.
            weight = 0.5 / (len(design) - 1)
            half += matmul(first.T, matmul(joint, second) + weight * joint.sum(1)[:, None] * first)
            return half + matmul(second.T * (weight * joint.sum(0))[None], second), None

        pairs = np.column_stack(np.triu_indices(len(design), 1))
        zeros: SquareMatrix = jnp.zeros((self.shape[1],) * 2, masses.dtype)
        half, _ = lax.scan(add_pair, zeros, pairs)
        return half + half.T

    def to_scipy(self) -> SparseMatrix:
        pairs = zip(np.asarray(self.cells), self.sizes, strict=True)
        levels = [codes for cells, sizes in pairs for codes in np.unravel_index(cells, sizes)]
        return build_incidence_matrix(levels, self.widths)

    @property
    def _cell_count(self) -> int:
        return max(map(math.prod, self.sizes))

    def _list_levels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each variable's group, and its level in each cell of that group."""
        cells = np.arange(self._cell_count)
        levels = [np.unravel_index(cells % math.prod(sizes), sizes) for sizes in self.sizes]
        groups = np.repeat(np.arange(len(self.sizes)), list(map(len, self.sizes)))
        return groups, np.vstack(levels).astype(np.int32)

    def _list_features(self) -> np.ndarray:
        """Return the feature of each variable in each cell of its group."""
        return self._list_levels()[1] + np.cumsum([0, *self.widths[:-1]], dtype=np.int32)[:, None]

    def _build_design(self, dtype: DTypeLike) -> np.ndarray:
        """Build the 0/1 features of each cell, as groups × cells × features."""
        design = np.zeros((len(self.sizes), self._cell_count, self.shape[1]), dtype)
        groups, _ = self._list_levels()
        design[groups[:, None], np.arange(self._cell_count), self._list_features()] = 1
        return design

    def _compute_cell_scores(self, params: FeatureVector) -> Float[Array, "groups cells"]:
        """Return the score of each cell of each group."""
        if self.prefers_direct_solve:
            return matmul(self._build_design(params.dtype), params)
        groups, _ = self._list_levels()
        return jax.ops.segment_sum(gather(params, self._list_features()), groups, len(self.sizes))

    def _combine_groups(
        self,
        operation: Callable[[Array, Array], Array],
        init: StateVector,
        tables: Float[Array, "groups cells"],
    ) -> StateVector:
        """Fold each state's entry in each group's table into `init`, by `operation`."""

        def apply_group(values: StateVector, group: tuple[Array, Array]) -> StateVector:
            return operation(values, gather(*group))

        # XLA would otherwise compute a table's entry again at each look-up.
        tables = call_unfused(jnp.asarray, tables)
        if len(tables) <= _MAX_UNROLLED_GROUPS:
            return functools.reduce(apply_group, zip(tables, self.cells, strict=True), init)
        return lax.scan(lambda *args: (apply_group(*args), None), init, (tables, self.cells))[0]
