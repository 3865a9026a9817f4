"""Features stored as a full matrix."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxent.linalg.cholesky import SMALL_ORDER
from jaxent.linalg.gram import compute_weighted_gram
from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.problem.features.base import Features, HostMatrix, Index, Term, compute_masked_extremes
from jaxent.problem.shapes import FeatureVector, SquareMatrix, StateMask, StateVector
from jaxent.pytree import array_field
from jaxent.typing import Array

# Inside a fused kernel, JAX 0.10 vectorises a matrix product whose contracted axis has at most
# `_TILE_ROWS` entries. JAX 0.12 vectorises none.
_TILE_ROWS = 128
_VECTORISES_PRODUCTS = jax.__version_info__ < (0, 11)
_MAX_DIRECT_FEATURES = 1024


class Dense(Features):
    """A matrix of states × features."""

    matrix: Float[Array, "*batch states features"] = array_field(2)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[-2], self.matrix.shape[-1]

    @property
    def prefers_direct_solve(self) -> bool:
        return self.shape[1] <= _MAX_DIRECT_FEATURES

    def compute_scores(self, params: FeatureVector) -> StateVector:
        return matmul(self.matrix, params)

    def to_scipy(self) -> HostMatrix:
        return np.asarray(self.matrix)

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return matmul(masses, self.matrix)

    def get_column(self, index: Index) -> StateVector:
        return jnp.asarray(self.matrix)[:, index]

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        return compute_weighted_gram(self.matrix, masses)

    def compute_float32_gram(self, masses: StateVector, spans: FeatureVector) -> SquareMatrix:
        # Scaling first keeps every entry within float32's range.
        total = masses.sum()
        roots = jnp.sqrt(divide_or_zero(masses, total))
        scaled = (self.matrix * (1 / spans)[None] * roots[:, None]).astype(jnp.float32)
        return matmul(scaled.T, scaled).astype(total.dtype) * (total * spans)[None] * spans[:, None]

    def compute_gram_diagonal(self, masses: StateVector) -> FeatureVector:
        return matmul(masses, self.matrix**2)

    def sum_entries(
        self,
        term: Term,
        by_state: tuple[StateVector, ...],
        by_feature: tuple[FeatureVector, ...] = (),
    ) -> FeatureVector:
        if self.shape[1] <= SMALL_ORDER:
            # A sum along the last axis vectorises, even with few features.
            values = [a[None] for a in by_state] + [a[:, None] for a in by_feature]
            return term(self.matrix.T, *values).sum(axis=1)
        values = [a[:, None] for a in by_state] + [a[None] for a in by_feature]
        return term(self.matrix, *values).sum(axis=0)

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        return compute_masked_extremes(self.matrix, support[:, None])

    def compute_row_norms(self) -> StateVector:
        return jnp.abs(self.matrix).sum(axis=1)

    def subtract_centre(self, centre: FeatureVector) -> tuple[Features, FeatureVector]:
        return Dense(self.matrix - centre[None]), centre


class TransposedDense(Dense):
    """A small matrix stored with its transpose, so that each product vectorises over states."""

    transposed: Float[Array, "features states"] = array_field(2)

    @classmethod
    def from_dense(cls, dense: Dense) -> "TransposedDense":
        """Store `dense` with its transpose."""
        return cls(dense.matrix, dense.matrix.T)

    def compute_scores(self, params: FeatureVector) -> StateVector:
        return (self.transposed * params[:, None]).sum(axis=0)

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return (self.transposed * masses[None]).sum(axis=1)

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        if not _VECTORISES_PRODUCTS:
            return ((self.transposed * masses[None])[:, None] * self.transposed[None]).sum(axis=2)
        tiles = (slice(start, start + _TILE_ROWS) for start in range(0, len(masses), _TILE_ROWS))
        grams = (matmul(self.transposed[:, t] * masses[None, t], self.matrix[t]) for t in tiles)
        return jnp.asarray(sum(grams))

    def subtract_centre(self, centre: FeatureVector) -> tuple[Features, FeatureVector]:
        return self.from_dense(Dense(self.matrix - centre[None])), centre
