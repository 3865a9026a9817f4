"""The restriction of a problem to its solution's support, a face of the features' convex hull."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import fmpq, fmpq_mat, fmpq_poly, fmpz_mat

from jaxent.algebra.arithmetic import IntegerRows
from jaxent.algebra.inputs import MAX_DEGREE, IntegerModel
from jaxent.algebra.toric.lattice import build_design_matrix, reduce_features


@dataclass(frozen=True)
class Face:
    """A problem whose solution is strictly positive, in original and in reduced coordinates.

    Attributes:
        features: The integer features of the states on the face.
        targets: The targets of `features`.
        prior: A positive weight for each state on the face.
        exponents: The reduced features, which are `features` in a basis of their lattice.
        design_targets: The targets of the columns of `design`: 1, then those of `exponents`.
        params_transform: The matrix that maps multipliers of `exponents` to the minimum-norm
            multipliers of the user's features.
    """

    features: IntegerRows
    targets: Sequence[fmpq]
    prior: Sequence[fmpq]
    exponents: IntegerRows
    design_targets: Sequence[fmpq]
    params_transform: Sequence[Sequence[fmpq]]

    @property
    def design(self) -> fmpz_mat:
        """`exponents` with a leading column of ones. It has full column rank."""
        return build_design_matrix(self.exponents)

    @property
    def log_prior(self) -> np.ndarray:
        """The logarithm of `prior`, finite even where `prior` is outside the range of float64."""
        return np.array([math.log(int(h.p)) - math.log(int(h.q)) for h in self.prior])

    @property
    def dimension(self) -> int:
        """The number of independent features, which is the number of columns of `exponents`."""
        return len(self.design_targets) - 1

    @property
    def degrees_of_freedom(self) -> int:
        """The number of probabilities that the linear constraints leave free."""
        return len(self.prior) - len(self.design_targets)

    def build_univariate_normaliser(self) -> tuple[list[int], fmpq_poly]:
        """Return the exponents shifted to a minimum of 0, and Z(θ), if `dimension` is 1."""
        minimum = min(power for (power,) in self.exponents)
        powers, normaliser = [power - minimum for (power,) in self.exponents], fmpq_poly()
        if max(powers) > MAX_DEGREE:
            raise OverflowError(f"The degree of the normaliser exceeds {MAX_DEGREE:,}.")
        for power, weight in zip(powers, self.prior, strict=True):
            normaliser[power] += weight
        return powers, normaliser


def restrict_to_face(model: IntegerModel, targets: Sequence[fmpq], states: Sequence[int]) -> Face:
    """Restrict a problem to `states`. `targets` must be in the relative interior of their hull."""
    features, prior = model.select_rows(states), [model.prior[state] for state in states]
    exponents, basis = reduce_features(features)
    if not basis:
        return Face(features, targets, prior, exponents, [fmpq(1)], [[] for _ in targets])
    unscaled_basis = fmpq_mat(
        [[fmpq(a, scale) for a, scale in zip(row, model.scales, strict=True)] for row in basis]
    )
    pseudo_inverse = (unscaled_basis * unscaled_basis.transpose()).solve(unscaled_basis).transpose()
    offset = [(t - a) / s for t, a, s in zip(targets, features[0], model.scales, strict=True)]
    design_targets = [fmpq(1), *(fmpq_mat([offset]) * pseudo_inverse).entries()]
    return Face(features, targets, prior, exponents, design_targets, pseudo_inverse.tolist())
