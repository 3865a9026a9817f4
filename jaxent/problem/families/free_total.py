"""Masses with no constraint on their total."""

from jaxent.problem.families.base import Family
from jaxent.problem.features.base import Features
from jaxent.problem.shapes import FeatureVector, FloatScalar, StateVector


class FreeTotal(Family):
    """The family `masses = prior · exp(scores)`."""

    def compute_moments(
        self, base: StateVector, features: Features, params: FeatureVector
    ) -> tuple[FloatScalar, StateVector, FeatureVector]:
        return features.compute_masses_and_totals(base, params)
