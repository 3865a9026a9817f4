"""Masses whose ratios to the prior are bounded."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from jaxent.linalg.products import dot
from jaxent.problem.families.base import Family
from jaxent.problem.shapes import FloatScalar, StateMask, StateVector
from jaxent.typing import Scalar


class Bounded(Family):
    """The family `masses = prior · clip(exp(scores), low, high)`."""

    has_faces: ClassVar[bool] = False

    low: Scalar
    high: Scalar

    def evaluate(self, base: StateVector, scores: StateVector) -> tuple[FloatScalar, StateVector]:
        # A bound of 0 or infinity must stay out of the arithmetic, or the derivatives are NaN.
        log_low = jnp.where(self.low > 0, jnp.log(jnp.where(self.low > 0, self.low, 1)), -jnp.inf)
        clipped = jnp.clip(jnp.where(base > 0, scores, 0), log_low, jnp.log(self.high))
        masses = self.to_masses(base, base * jnp.exp(clipped))
        # Beyond a bound, G continues along its tangent.
        return dot(masses, 1 + scores - clipped), masses

    def compute_weights(
        self, base: StateVector, masses: StateVector, scores: StateVector
    ) -> StateVector:
        return super().evaluate(base, scores)[1]

    def to_masses(self, base: StateVector, weights: StateVector) -> StateVector:
        has_upper_bound = self.high < jnp.inf
        lower, upper = base * self.low, base * jnp.where(has_upper_bound, self.high, 0)
        weights = jnp.where(has_upper_bound & (weights > upper), upper, weights)
        return jnp.where(weights < lower, lower, weights)

    def compute_hessian_weights(self, base: StateVector, masses: StateVector) -> StateVector:
        margin = 1 + 8 * jnp.finfo(masses.dtype).eps
        is_inside = (masses > base * self.low * margin) & (masses * margin < base * self.high)
        return jnp.where(is_inside, masses, 0)

    def select_face(self, support: StateMask, scores: StateVector, tol: Scalar) -> StateMask:
        return support & ((scores >= 0) | (self.low > 0))

    def get_mass_bounds(self, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.multiply(prior, self.low), np.multiply(prior, self.high)
