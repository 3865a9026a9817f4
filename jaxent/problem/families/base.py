"""The base class of the families G, which map scores to masses by `masses = ∇G(scores)`."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from jaxent.execution.precision import get_array_namespace
from jaxent.linalg.products import compute_max_abs, get_diagonal
from jaxent.problem.features.base import Features
from jaxent.problem.shapes import FeatureVector, FloatScalar, SquareMatrix, StateMask, StateVector
from jaxent.pytree import Record
from jaxent.typing import Array, Scalar


class Family(Record):
    """A convex function G of the states' scores. The defaults are those of a free total.

    In every method, `base` is the result of `prepare_prior`, and `hessian_weights` is the result of
    `compute_hessian_weights`.
    """

    is_normalised: ClassVar[bool] = False
    """Whether the masses sum to 1, so that adding a constant to a feature changes no mass."""

    has_faces: ClassVar[bool] = True
    """Whether targets on the boundary of the feasible set need infinite multipliers."""

    def prepare_prior(self, prior: StateVector, support: StateMask) -> StateVector:
        """Return the base measure: `prior` on `support`, in the form that other methods take."""
        return jnp.where(support, prior, 0)

    def compute_moments(
        self, base: StateVector, features: Features, params: FeatureVector
    ) -> tuple[FloatScalar, StateVector, FeatureVector]:
        """Compute the value of G, the masses and the features' totals at `params`."""
        value, masses = self.evaluate(base, features.compute_scores(params))
        return value, masses, features.compute_totals(masses)

    def evaluate(self, base: StateVector, scores: StateVector) -> tuple[FloatScalar, StateVector]:
        """Compute the value of G and the masses from the scores."""
        masses = base * jnp.exp(jnp.where(base > 0, scores, 0))
        return masses.sum(), masses

    def compute_residual(
        self, features: Features, gradient: FeatureVector, scale: FeatureVector
    ) -> FloatScalar:
        """Compute the norm of the dual's `gradient` that a fit compares with `tol`."""
        return compute_max_abs(gradient / scale)

    def compute_weights(
        self, base: StateVector, masses: StateVector, scores: StateVector
    ) -> StateVector:
        """Compute a multiple of `prior · exp(scores)`, which sequential scaling updates."""
        return masses

    def to_masses(self, base: StateVector, weights: StateVector) -> StateVector:
        """Convert the result of `compute_weights` to masses."""
        return weights

    def compute_hessian_weights(self, base: StateVector, masses: StateVector) -> StateVector:
        """Compute each state's weight in the Hessian: its mass, or 0 if that is at a bound."""
        return masses

    def compute_relative_change(
        self, hessian_weights: StateVector, score_change: StateVector
    ) -> StateVector:
        """Compute the first-order relative change of each mass for a change of the scores."""
        return score_change

    def compute_variance(self, hessian_weights: StateVector, scores: StateVector) -> FloatScalar:
        """Compute the second derivative of G along a change of the scores."""
        return jnp.sum(hessian_weights * self.compute_relative_change(hessian_weights, scores) ** 2)

    def _build_hessian_from_products(
        self, features: Features, hessian_weights: StateVector, moments: FeatureVector
    ) -> SquareMatrix:
        """Build the Hessian row by row, for a family whose Gram matrix does not determine it."""
        directions = jnp.eye(len(moments), dtype=moments.dtype)
        return lax.map(
            lambda row: self.multiply_hessian(features, hessian_weights, row), directions
        )

    def multiply_hessian(
        self, features: Features, hessian_weights: StateVector, direction: FeatureVector
    ) -> FeatureVector:
        """Multiply `direction` by the Hessian of G with respect to the multipliers."""
        change = self.compute_relative_change(hessian_weights, features.compute_scores(direction))
        return features.compute_totals(hessian_weights * change)

    def compute_hessian(
        self,
        features: Features,
        hessian_weights: StateVector,
        gram: SquareMatrix,
        moments: FeatureVector,
    ) -> SquareMatrix:
        """Compute the Hessian of G, given the weighted Gram matrix and the moments."""
        return gram

    def compute_gram_diagonal(
        self, features: Features, hessian_weights: StateVector, gram: SquareMatrix
    ) -> FeatureVector:
        """Compute the diagonal that preconditions a direct solve.

        If `compute_hessian` ignores `gram`, so should this, so that XLA can omit the matrix.
        """
        return get_diagonal(gram)

    def compute_hessian_diagonal(
        self, features: Features, hessian_weights: StateVector
    ) -> FeatureVector:
        """Compute the Hessian's diagonal, or an upper bound, to precondition an iterative solve."""
        return features.compute_gram_diagonal(hessian_weights)

    def compute_moment_bounds(
        self, low: FeatureVector, high: FeatureVector
    ) -> tuple[FeatureVector, FeatureVector]:
        """Compute the range of each moment from its feature's minimum and maximum."""
        return jnp.where(low < 0, -jnp.inf, 0), jnp.where(high > 0, jnp.inf, 0)

    def select_face(self, support: StateMask, scores: StateVector, tol: Scalar) -> StateMask:
        """Return the states that can have mass when the total of `scores` is at its maximum.

        Scores that differ by at most `tol` may be treated as equal.
        """
        return support & (scores >= 0)

    def compute_lower_bound(self, base: StateVector) -> FloatScalar | float:
        """Compute a lower bound on the dual that holds whenever the targets are feasible."""
        return -jnp.inf

    def compute_entropy(self, masses: Float[Array, "*batch states"]) -> Float[Array, "*batch"]:
        """Compute the entropy of `masses`, in nats."""
        return -compute_log_ratio_terms(masses, 1.0).sum(axis=-1)

    def compute_divergence(
        self, masses: Float[Array, "*batch states"], prior: Float[Array, "*batch states"]
    ) -> Float[Array, "*batch"]:
        """Compute the generalised Kullback-Leibler divergence of `masses` from `prior`."""
        return (compute_log_ratio_terms(masses, prior) - masses + prior).sum(axis=-1)

    def get_normalisers(self, state_count: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Return each state's group and each group's total mass, or None if the total is free."""
        return None

    def get_mass_bounds(self, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bound on each mass, for a linear program on the host."""
        return np.zeros_like(prior), np.full_like(prior, np.inf)


def compute_log_ratio_terms(
    masses: Float[Array, "*batch states"], prior: Scalar
) -> Float[Array, "*batch states"]:
    """Compute `masses · log(masses / prior)`, with 0 for a mass of 0. NumPy input stays NumPy."""
    xp = get_array_namespace(masses, prior)
    is_zero = masses == 0
    return masses * (xp.log(xp.where(is_zero, 1, masses)) - xp.log(xp.where(is_zero, 1, prior)))
