"""The moment equations of a model as integer polynomials in θ."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from flint import fmpq

from jaxent.algebra.arithmetic import IntegerRows, compute_common_denominator
from jaxent.algebra.inputs import IntegerModel
from jaxent.algebra.toric.lattice import build_design_matrix

Terms: TypeAlias = dict[tuple[int, ...], int]
"""An integer polynomial, as a mapping from each monomial's exponents to its coefficient."""


@dataclass(frozen=True)
class PolynomialEquations:
    """The equations Σ_j h_j (a_ji − T_i) θ^a_j = 0, for prior h, features a and targets T."""

    model: IntegerModel
    targets: Sequence[fmpq]

    @property
    def centred_features(self) -> list[list[fmpq]]:
        """The features minus their targets, with a row for each state."""
        return [
            [a - target for a, target in zip(row, self.targets, strict=True)]
            for row in self.model.features
        ]

    @property
    def polynomials(self) -> list[Terms]:
        """An integer polynomial for each feature."""
        model = self.model
        return [
            clear_denominators(model.features, list(map(fmpq.__mul__, model.prior, column)))
            for column in zip(*self.centred_features, strict=True)
        ]

    @property
    def saturated_polynomials(self) -> list[Terms]:
        """`polynomials` and s · Z · Π θ − 1, with the new variable s first."""
        normaliser = clear_denominators(self.model.features, self.model.prior)
        saturation = {(1, *(a + 1 for a in row)): weight for row, weight in normaliser.items()}
        saturation[(0,) * (len(self.targets) + 1)] = -1
        lifted = [{(0, *row): c for row, c in terms.items()} for terms in self.polynomials]
        return [*lifted, saturation]

    @property
    def has_redundant_features(self) -> bool:
        """Whether a linear combination of features is constant, so that no solution is isolated."""
        design = build_design_matrix(self.model.select_rows(self.model.support))
        return design.rank() <= len(self.targets)


def clear_denominators(exponents: IntegerRows, weights: Sequence[fmpq]) -> Terms:
    """Convert Σ_j weights[j] x^exponents[j] to an integer polynomial with no monomial factor."""
    merged: dict[tuple[int, ...], fmpq] = defaultdict(fmpq)
    for row, weight in zip(exponents, weights, strict=True):
        merged[tuple(row)] += weight
    terms = {row: weight for row, weight in merged.items() if weight != 0}
    min_exponents = [min(column) for column in zip(*terms, strict=True)]
    scale = compute_common_denominator(list(terms.values()))
    return {
        tuple(a - minimum for a, minimum in zip(row, min_exponents, strict=True)): int(c * scale)
        for row, c in terms.items()
    }
