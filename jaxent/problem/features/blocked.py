"""The layout of a tall dense matrix on a CPU."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from jaxent.execution.lockstep import is_any_in_batch
from jaxent.linalg.products import call_unfused, dot, matmul
from jaxent.problem.features.base import Features, Index, Term
from jaxent.problem.features.dense import Dense
from jaxent.problem.shapes import FeatureVector, IntScalar, SquareMatrix, StateMask, StateVector
from jaxent.pytree import array_field
from jaxent.typing import Array

_TILE_ENTRIES = 2**12
_SLAB_COUNT = 16
# Uncentred scores may lose this fraction of their digits.
_MAX_OFFSET_EXPONENT = -1 / 8

_Result = TypeVar("_Result")


def count_block_rows(feature_count: int) -> int:
    """Return the number of rows in a block that fits the cache."""
    return max(512, 2**18 // max(feature_count, 1))


def _slice_rows(values: Array, start: Index, row_count: int) -> Array:
    return lax.dynamic_slice_in_dim(values, start, row_count, allow_negative_indices=False)


class BlockedDense(Features):
    """The features `matrix - centre`, processed in blocks of rows that fit the CPU's cache.

    Temporaries of the full size would cost more in page faults than the arithmetic does.
    """

    matrix: Float[Array, "states features"] = array_field(2)
    centre: FeatureVector = array_field(1)

    @classmethod
    def from_dense(cls, dense: Dense) -> "BlockedDense":
        """View `dense` in blocks."""
        return cls(dense.matrix, jnp.zeros(dense.shape[1], dense.matrix.dtype))

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    @property
    def prefers_direct_solve(self) -> bool:
        return Dense(self.matrix).prefers_direct_solve

    def compute_scores(self, params: FeatureVector) -> StateVector:
        return self._map_states(lambda block: block.compute_scores(params))

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return self._sum_blocks(Dense.compute_totals, masses)

    def compute_scores_and_means(
        self, logits: StateVector, params: FeatureVector
    ) -> tuple[StateVector, FeatureVector]:
        def compute_uncentred_scores() -> StateVector:
            return matmul(self.matrix, params) - dot(self.centre, params)

        # One product with the whole matrix uses every core, but a distant centre cancels digits.
        offset = dot(jnp.abs(self.centre), jnp.abs(params))
        is_far = offset > jnp.finfo(params.dtype).eps ** _MAX_OFFSET_EXPONENT
        scores = lax.cond(
            is_any_in_batch(is_far), lambda: self.compute_scores(params), compute_uncentred_scores
        )
        return scores, self.sum_entries(jnp.multiply, (jax.nn.softmax(logits + scores),))

    def get_column(self, index: Index) -> StateVector:
        return self.matrix[:, index] - self.centre[index]

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        return self._sum_blocks(Dense.compute_gram, masses)

    def compute_float32_gram(self, masses: StateVector, spans: FeatureVector) -> SquareMatrix:
        return self._sum_blocks(lambda block, rows: block.compute_float32_gram(rows, spans), masses)

    def compute_gram_diagonal(self, masses: StateVector) -> FeatureVector:
        return self._sum_blocks(Dense.compute_gram_diagonal, masses)

    def sum_entries(
        self,
        term: Term,
        by_state: tuple[StateVector, ...],
        by_feature: tuple[FeatureVector, ...] = (),
    ) -> FeatureVector:
        # XLA compiles an elementwise sum of slabs to one loop, which it divides among the cores.
        # It then reduces only the first axis of the much smaller result.
        def compute_terms(start: int, stop: int) -> Float[Array, "rows features"]:
            return term(
                self.matrix[start:stop] - self.centre[None],
                *(values[start:stop, None] for values in by_state),
                *(values[None] for values in by_feature),
            )

        def sum_terms() -> FeatureVector:
            row_count = self.shape[0] // _SLAB_COUNT
            slabs = [compute_terms(i * row_count, (i + 1) * row_count) for i in range(_SLAB_COUNT)]
            remainder = compute_terms(_SLAB_COUNT * row_count, self.shape[0])
            return functools.reduce(jnp.add, slabs).sum(axis=0) + remainder.sum(axis=0)

        # Otherwise XLA would store the centred slabs, to share them between calls.
        return call_unfused(sum_terms)

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        # Elementwise comparison of tiles vectorises, and is about twice as fast as a reduction.
        row_count = max(_TILE_ENTRIES // max(self.shape[1], 1), 1)
        offsets = jnp.where(support, 0, jnp.inf).astype(self.matrix.dtype)[:, None]

        def update_bounds(index: IntScalar, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            # The last tile overlaps the one before it, which changes no extreme.
            start, (low, high) = index * row_count, bounds
            tile = _slice_rows(self.matrix, start, row_count)
            tile_offsets = _slice_rows(offsets, start, row_count)
            raised, lowered = tile + tile_offsets, tile - tile_offsets
            return jnp.where(raised < low, raised, low), jnp.where(lowered > high, lowered, high)

        infinity = jnp.full((row_count, self.shape[1]), jnp.inf, offsets.dtype)
        tile_count = -(-self.shape[0] // row_count)
        low, high = lax.fori_loop(0, tile_count, update_bounds, (infinity, -infinity), unroll=4)
        return low.min(axis=0) - self.centre, high.max(axis=0) - self.centre

    def compute_row_norms(self) -> StateVector:
        return self._map_states(Dense.compute_row_norms)

    def subtract_centre(self, centre: FeatureVector) -> tuple[Features, FeatureVector]:
        return BlockedDense(self.matrix, self.centre + centre), centre

    def _split_rows(self) -> tuple[int, int, Int[Array, " blocks"]]:
        """Return the row counts of a full block and of the short first one, and the full starts."""
        state_count, feature_count = self.shape
        block_count = -(-state_count // count_block_rows(feature_count))
        row_count = (state_count - 1) // block_count
        first_count = state_count - block_count * row_count
        return row_count, first_count, first_count + row_count * jnp.arange(block_count)

    def _get_block(self, start: Index, row_count: int) -> Dense:
        return Dense(_slice_rows(self.matrix, start, row_count) - self.centre[None])

    def _map_blocks(self, function: Callable[[Index, int], _Result]) -> tuple[_Result, _Result]:
        """Return `function(start, row_count)` of the first block, and of the others stacked."""
        row_count, first_count, starts = self._split_rows()
        return function(0, first_count), lax.map(lambda start: function(start, row_count), starts)

    def _map_states(self, function: Callable[[Dense], Array]) -> StateVector:
        """Concatenate `function(block)` over the blocks."""
        first, others = self._map_blocks(lambda *rows: function(self._get_block(*rows)))
        return jnp.concatenate([first, others.ravel()])

    def _sum_blocks(self, function: Callable[..., Array], masses: StateVector) -> Array:
        """Sum `function(block, block_masses)` over the blocks."""
        row_count, first_count, starts = self._split_rows()

        def apply_to_block(start: Index, row_count: int) -> Array:
            block_masses = _slice_rows(masses, start, row_count)
            return function(self._get_block(start, row_count), block_masses)

        def add_block(total: Array, start: IntScalar) -> tuple[Array, None]:
            return total + apply_to_block(start, row_count), None

        return lax.scan(add_block, apply_to_block(0, first_count), starts)[0]
