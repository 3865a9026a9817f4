"""Features of several formats, concatenated by column."""

import functools
import itertools
from collections.abc import Iterator
from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jaxent.problem.features.base import Features, HostMatrix, Term
from jaxent.problem.features.indicators import Indicators, split_by_widths
from jaxent.problem.shapes import FeatureVector, SquareMatrix, StateMask, StateVector
from jaxent.typing import Array

_MAX_DIRECT_FEATURES = 256


class Stacked(Features):
    """The concatenated columns of `parts`, which all have the same states."""

    is_shiftable: ClassVar[bool] = False

    parts: tuple[Features, ...]

    @property
    def is_signed(self) -> bool:  # type: ignore[override]
        return any(part.is_signed for part in self.parts)

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], sum(part.shape[1] for part in self.parts)

    @property
    def prefers_direct_solve(self) -> bool:
        return self.shape[1] <= _MAX_DIRECT_FEATURES

    @property
    def entry_count(self) -> int:
        return sum(part.entry_count for part in self.parts)

    def compute_scores(self, params: FeatureVector) -> StateVector:
        scores = (part.compute_scores(values) for part, values in self._zip_parts(params))
        return functools.reduce(jnp.add, scores)

    def compute_masses(self, base: StateVector, params: FeatureVector) -> StateVector:
        # The factor of a numeric feature with a large offset can overflow where the product of all
        # factors would not, so only indicators are multiplied part by part.
        if all(isinstance(part, Indicators) for part in self.parts):
            for part, part_params in self._zip_parts(params):
                base = part.compute_masses(base, part_params)
            return base
        return super().compute_masses(base, params)

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        return jnp.concatenate([part.compute_totals(masses) for part in self.parts])

    def compute_gram(self, masses: StateVector) -> SquareMatrix:
        indices = range(len(self.parts))
        blocks = {(i, i): part.compute_gram(masses) for i, part in enumerate(self.parts)}
        for j, i in itertools.combinations(indices, 2):
            blocks[i, j] = _compute_cross_gram(self.parts[i], self.parts[j], masses)
            blocks[j, i] = blocks[i, j].T
        return jnp.block([[blocks[i, j] for j in indices] for i in indices])

    def compute_gram_diagonal(self, masses: StateVector) -> FeatureVector:
        return jnp.concatenate([part.compute_gram_diagonal(masses) for part in self.parts])

    def sum_entries(
        self,
        term: Term,
        by_state: tuple[StateVector, ...],
        by_feature: tuple[FeatureVector, ...] = (),
    ) -> FeatureVector:
        sums = [
            part.sum_entries(term, by_state, tuple(values))
            for part, *values in self._zip_parts(*by_feature)
        ]
        return jnp.concatenate(sums)

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        low, high = zip(*(part.compute_extremes(support) for part in self.parts), strict=True)
        return jnp.concatenate(low), jnp.concatenate(high)

    def compute_row_norms(self) -> StateVector:
        return functools.reduce(jnp.add, (part.compute_row_norms() for part in self.parts))

    def split_blocks(self) -> tuple[Features, ...]:
        return tuple(block for part in self.parts for block in part.split_blocks())

    def to_scipy(self) -> HostMatrix:
        from scipy import sparse

        return sparse.hstack([sparse.csr_array(p.to_scipy()) for p in self.parts], format="csr")

    def _zip_parts(self, *by_feature: FeatureVector) -> Iterator[tuple]:
        """Yield each part, followed by its slice of each array in `by_feature`."""
        widths = [part.shape[1] for part in self.parts]
        return zip(
            self.parts, *(split_by_widths(values, widths) for values in by_feature), strict=True
        )


def _compute_cross_gram(
    left: Features, right: Features, masses: StateVector
) -> Float[Array, "left right"]:
    """Compute `leftᵀ diag(masses) right`."""
    return lax.map(
        lambda i: right.compute_totals(masses * left.get_column(i)), jnp.arange(left.shape[1])
    )
