"""Spins and their pairwise products as features, over all 2ⁿ states, with no matrix stored."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from jaxent.linalg.products import matmul
from jaxent.problem.features.base import Features, HostMatrix, Index
from jaxent.problem.shapes import FeatureVector, SquareMatrix, StateMask, StateVector
from jaxent.pytree import static_field
from jaxent.typing import Array

# The number of spins that each matrix product of the Walsh-Hadamard transform processes.
_RADIX = 4


class Spins(Features):
    """Each of n spins, then each product of two in the order of `numpy.triu_indices(n, 1)`.

    The states are in the order of `itertools.product((-1, 1), repeat=n)`.
    """

    is_binary: ClassVar[bool] = True

    spin_count: int = static_field()
    """The number of spins."""

    @property
    def shape(self) -> tuple[int, int]:
        return 2**self.spin_count, self.spin_count * (self.spin_count + 1) // 2

    @property
    def prefers_direct_solve(self) -> bool:
        return True

    def compute_scores(self, params: FeatureVector) -> StateVector:
        # The scores have low rank as a matrix: states of the first half of the spins × the second.
        fields, upper = self.split_params(params)
        half = self.spin_count // 2
        first, second = (
            decode_states(np.arange(2**size), size).astype(params.dtype)
            for size in (half, self.spin_count - half)
        )
        # Without the barrier, XLA constant-folds the scores at a constant start, very slowly.
        first, second = lax.optimization_barrier((first, second))
        cross_terms = matmul(matmul(first, upper[:half, half:]), second.T)
        within_first = _compute_energies(first, fields[:half], upper[:half, :half])
        within_second = _compute_energies(second, fields[half:], upper[half:, half:])
        return (cross_terms + within_first[:, None] + within_second[None]).ravel()

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return _compute_all_moments(masses)[self._list_bitmasks()]

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        # A spin's square is 1, so a product of features keeps only the unshared spins.
        bitmasks = self._list_bitmasks()
        return _compute_all_moments(masses)[bitmasks[:, None] ^ bitmasks]

    def compute_gram_diagonal(self, masses: StateVector) -> FeatureVector:
        return jnp.full(self.shape[1], masses.sum())

    def get_column(self, index: Index) -> StateVector:
        negative_spins = (
            ~jnp.arange(self.shape[0], dtype=jnp.int32) & jnp.asarray(self._list_bitmasks())[index]
        )
        return 1 - 2 * (lax.population_count(negative_spins) & 1).astype(float)

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        state_count = support.sum(dtype=float)
        sums = self.compute_totals(support.astype(float))
        low = 2 * (sums == state_count).astype(float) - 1
        return low, 1 - 2 * (sums == -state_count).astype(float)

    def compute_row_norms(self) -> StateVector:
        return jnp.full(self.shape[0], self.shape[1], float)

    def to_scipy(self) -> HostMatrix:
        negative_spins = ~np.arange(self.shape[0], dtype=np.int32)[:, None] & self._list_bitmasks()
        return 1 - 2.0 * (np.bitwise_count(negative_spins) & 1)

    def split_params(
        self, values: Float[Array, "*batch features"]
    ) -> tuple[Float[Array, "*batch spins"], Float[Array, "*batch spins spins"]]:
        """Split `values` into those of the spins, and an upper triangular matrix for the pairs."""
        is_upper = ~np.tri(self.spin_count, dtype=bool)
        indices = np.where(
            is_upper, self.spin_count - 1 + is_upper.cumsum().reshape(is_upper.shape), 0
        )
        pairs = values[..., indices]
        mask = np.broadcast_to(is_upper, pairs.shape).astype(pairs.dtype)
        return values[..., : self.spin_count], pairs * mask

    def _list_bitmasks(self) -> np.ndarray:
        """Return the spins of each feature, as the bits of a state's index."""
        bits = 1 << np.arange(self.spin_count, dtype=np.int32)[::-1]
        first, second = np.triu_indices(self.spin_count, 1)
        return np.concatenate([bits, bits[first] | bits[second]])


def decode_states(indices: np.ndarray, spin_count: int) -> np.ndarray:
    """Return the ±1 spins of the states with these `indices`, along a new last axis."""
    return 2 * (indices[..., None] >> np.arange(spin_count)[::-1] & 1) - 1


def _compute_energies(
    spins: Float[Array, "states spins"],
    fields: Float[Array, " spins"],
    upper: Float[Array, "spins spins"],
) -> StateVector:
    """Compute `Σ h_i s_i + Σ J_ij s_i s_j` for each row of `spins`, given J's upper triangle."""
    return ((fields[..., None, :] + matmul(spins, upper)) * spins).sum(axis=-1)


def _compute_all_moments(masses: StateVector) -> Float[Array, " subsets"]:
    """Compute the total of the product of each subset of spins, by a Walsh-Hadamard transform."""
    remaining_count = len(masses).bit_length() - 1
    while remaining_count:
        size = min(remaining_count, _RADIX)
        indices = np.arange(2**size)
        signs = (-1.0) ** np.bitwise_count(~indices[:, None] & indices)
        # Each product moves its spins from the front to the back, so all of them together
        # restore the original order.
        masses = matmul(masses.reshape(2**size, -1).T, signs.astype(masses.dtype))
        remaining_count -= size
    return masses.ravel()
