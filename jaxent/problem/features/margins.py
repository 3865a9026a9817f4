"""The margins of a table as features. The states are its cells, in C order."""

import itertools
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxent.linalg.indexing import gather
from jaxent.linalg.products import compute_max_abs, dot, matmul
from jaxent.problem.features.base import Features, Index, SparseMatrix, Term
from jaxent.problem.features.indicators import (
    Indicators,
    Partition,
    build_incidence_matrix,
    split_by_widths,
)
from jaxent.problem.features.margin_product import (
    MarginProduct,
    build_margin_product,
    find_split_axis,
    list_cell_levels,
)
from jaxent.problem.shapes import FeatureVector, FloatScalar, SquareMatrix, StateVector
from jaxent.pytree import static_field
from jaxent.typing import Array

_MAX_DIRECT_FEATURES = 256
# Up to this many cells × features, one product forms the Hessian.
_MAX_DENSE_ENTRIES = 2**19
# Beyond this many margins, `compute_correction_bound` is too large to prove anything.
_MAX_BOUNDED_MARGINS = 16
# Up to this many margins are unrolled, which is faster than a scan but slower to compile.
_MAX_UNROLLED_MARGINS, _MAX_UNROLLED_MARGINS_IF_LARGE, _LARGE_CELLS = 3, 6, 2**16


class Margins(Indicators):
    """One feature for each entry of each margin."""

    sizes: tuple[int, ...] = static_field()
    """The shape of the table."""

    margin_axes: tuple[tuple[int, ...], ...] = static_field()
    """For each margin, the axes that it does not sum over, in increasing order."""

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(math.prod(self.get_margin_shape(axes)) for axes in self.margin_axes)

    @property
    def shape(self) -> tuple[int, int]:
        return math.prod(self.sizes), sum(self.widths)

    @property
    def prefers_direct_solve(self) -> bool:
        return self.shape[1] <= _MAX_DIRECT_FEATURES and math.prod(self.shape) <= _MAX_DENSE_ENTRIES

    def get_margin_shape(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of the margin on `axes`, with size 1 for the axes that it sums over."""
        return tuple(size if axis in axes else 1 for axis, size in enumerate(self.sizes))

    @property
    def is_unrolled(self) -> bool:
        """Whether the loop over the margins is unrolled in the compiled program."""
        is_large = self.shape[0] >= _LARGE_CELLS
        return len(self.margin_axes) <= (
            _MAX_UNROLLED_MARGINS_IF_LARGE if is_large else _MAX_UNROLLED_MARGINS
        )

    def get_partition(self, index: Index) -> Partition:
        # View the table as a matrix that is nearly square: leading axes × trailing axes.
        split_axis = find_split_axis(self.sizes)
        rows, row_widths = self._list_levels(slice(None, split_axis))
        columns, column_widths = self._list_levels(slice(split_axis, None))
        classes = jnp.arange(row_widths.max(), dtype=jnp.int32)[:, None]
        # A padding class has no rows, so any valid level will do for it.
        classes = jnp.minimum(classes, gather(row_widths, index) - 1)
        levels = classes * gather(column_widths, index) + gather(columns, index)[None]
        return Partition(gather(rows, index), levels, max(self.widths))

    def compute_scores(self, params: FeatureVector) -> StateVector:
        if self.is_unrolled:
            return jnp.broadcast_to(sum(self.split_margins(params)), self.sizes).ravel()
        if product := self._build_product():
            return product.compute_scores(params)
        return super().compute_scores(params)

    def compute_masses(self, base: StateVector, params: FeatureVector) -> StateVector:
        if not self.is_unrolled:
            return super().compute_masses(base, params)
        # The table comes first, so that its zeros are never multiplied by an overflow.
        factors = self.split_margins(jnp.exp(params))
        return math.prod(factors, start=base.reshape(self.sizes)).ravel()

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        if self.is_unrolled:
            return jnp.concatenate(
                [self._compute_margin(masses, axes) for axes in self.margin_axes]
            )
        if product := self._build_product():
            return product.compute_totals(masses)
        return super().compute_totals(masses)

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        if self.is_disjoint:
            return jnp.diag(self.compute_totals(masses))
        if math.prod(self.shape) > _MAX_DENSE_ENTRIES:
            return super().compute_gram(masses)
        columns = jax.vmap(self.compute_scores)(jnp.eye(self.shape[1], dtype=masses.dtype))
        return matmul(columns * masses[None], columns.T)

    def sum_entries(
        self,
        term: Term,
        by_state: tuple[StateVector, ...],
        by_feature: tuple[FeatureVector, ...] = (),
    ) -> FeatureVector:
        if not (by_feature and self.is_unrolled):
            return super().sum_entries(term, by_state, by_feature)
        by_margin = zip(
            *(split_by_widths(values, self.widths) for values in by_feature), strict=True
        )
        sums = [
            block.compute_totals(term(1.0, *by_state, *map(block.compute_scores, by_level)))
            for block, by_level in zip(self.split_blocks(), by_margin, strict=True)
        ]
        return jnp.concatenate(sums)

    def compute_correction_bound(self, errors: FeatureVector) -> FloatScalar | None:
        # The correction spreads each margin's error evenly over its cells. Compensating for the
        # correction of an earlier margin at most doubles a change.
        if len(self.margin_axes) > _MAX_BOUNDED_MARGINS:
            return None
        weights = 2.0 ** np.arange(len(self.margin_axes)) * self.widths / self.shape[0]
        if self.is_unrolled:
            max_errors = map(compute_max_abs, split_by_widths(errors, self.widths))
            return jnp.asarray(sum(map(operator.mul, weights.tolist(), max_errors)))
        return dot(weights.astype(errors.dtype), jnp.abs(self.pad_levels(errors)).max(axis=1))

    def split_blocks(self) -> tuple[Features, ...]:
        if not self.is_unrolled:
            return (self,)
        return tuple(self.replace(margin_axes=(axes,)) for axes in self.margin_axes)

    def to_scipy(self) -> SparseMatrix:
        return build_incidence_matrix(self.compute_levels(np.arange(self.shape[0])), self.widths)

    def compute_levels(self, cells: np.ndarray) -> list[np.ndarray]:
        """Compute, on the host, the entry of each margin that each of `cells` adds to."""
        index = np.unravel_index(cells, self.sizes)
        # Clipping sends the axes that a margin sums over to 0.
        return [
            np.ravel_multi_index(index, self.get_margin_shape(a), "clip") for a in self.margin_axes
        ]

    def split_margins(self, values: FeatureVector) -> list[Array]:
        """Return each margin's part of `values`, shaped to broadcast against the table."""
        pairs = zip(split_by_widths(values, self.widths), self.margin_axes, strict=True)
        return [part.reshape(self.get_margin_shape(axes)) for part, axes in pairs]

    def _build_product(self) -> MarginProduct | None:
        return build_margin_product(self.sizes, tuple(map(self.get_margin_shape, self.margin_axes)))

    def _list_levels(self, axes: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return, for the subtable on `axes`, each margin's level of each cell and its width."""
        shapes = [self.get_margin_shape(margin)[axes] for margin in self.margin_axes]
        widths = list(map(math.prod, shapes))
        levels = [list_cell_levels(self.sizes[axes], shape) for shape in shapes]
        return np.array(levels, np.int32), np.array(widths, np.int32)

    def _compute_margin(
        self, masses: StateVector, axes: tuple[int, ...]
    ) -> Float[Array, " levels"]:
        """Sum over all but `axes`. Adjacent axes that are both summed, or both not, are merged."""
        runs = itertools.groupby(range(len(self.sizes)), axes.__contains__)
        is_retained, sizes = zip(
            *((flag, math.prod(self.sizes[axis] for axis in run)) for flag, run in runs),
            strict=True,
        )
        # XLA's CPU reductions over an outer axis are slower than these products, often by far.
        if not is_retained[0]:
            masses = matmul(jnp.ones(sizes[0], masses.dtype), masses.reshape(sizes[0], -1))
            is_retained, sizes = is_retained[1:], sizes[1:]
        if is_retained and not is_retained[-1]:
            masses = matmul(masses.reshape(-1, sizes[-1]), jnp.ones(sizes[-1], masses.dtype))
            sizes = sizes[:-1]
        return masses.reshape(sizes).sum(tuple(range(1, len(sizes), 2))).ravel()
