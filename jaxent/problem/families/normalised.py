"""Masses that form one probability distribution."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from jaxent.linalg.products import dot, fold_rows
from jaxent.problem.families.base import Family, compute_log_ratio_terms
from jaxent.problem.features.base import Features
from jaxent.problem.shapes import FeatureVector, FloatScalar, SquareMatrix, StateMask, StateVector
from jaxent.typing import Array, Scalar


class Normalised(Family):
    """The family `masses = prior · exp(scores) / Z`. Its base measure is the log prior.

    A subclass can normalise several groups of states separately, by overriding `_group_totals` and
    `_group_states`.
    """

    is_normalised: ClassVar[bool] = True

    @property
    def _group_totals(self) -> Float[Array, " groups"] | float:
        """The total mass of each group."""
        return 1.0

    def _group_states(self, values: StateVector) -> Float[Array, " group_size *groups"]:
        """Reshape `values` so that the states that share a normaliser lie along the first axis."""
        return values

    def prepare_prior(self, prior: StateVector, support: StateMask) -> StateVector:
        log_prior = jnp.log(jnp.where(prior > 0, prior, 1))
        log_totals, _ = self._normalise_logits(jnp.where(prior > 0, log_prior, -jnp.inf))
        normalised = (self._group_states(log_prior) - log_totals[None]).ravel()
        return jnp.where(support, normalised, -jnp.inf)

    def compute_moments(
        self, base: StateVector, features: Features, params: FeatureVector
    ) -> tuple[FloatScalar, StateVector, FeatureVector]:
        scores, means = features.compute_scores_and_means(base, params)
        value, masses = self.evaluate(base, scores)
        return value, masses, features.compute_totals(masses) if means is None else means

    def evaluate(self, base: StateVector, scores: StateVector) -> tuple[FloatScalar, StateVector]:
        log_totals, masses = self._normalise_logits(base + scores)
        return dot(self._group_totals, log_totals), masses

    def to_masses(self, base: StateVector, weights: StateVector) -> StateVector:
        weights = self._group_states(weights)
        totals = fold_rows(jnp.add, weights)
        return (weights * (self._group_totals / jnp.where(totals > 0, totals, 1))[None]).ravel()

    def compute_relative_change(
        self, hessian_weights: StateVector, score_change: StateVector
    ) -> StateVector:
        weights, change = self._group_states(hessian_weights), self._group_states(score_change)
        totals, weighted_change = fold_rows(jnp.add, weights), fold_rows(jnp.add, weights * change)
        return (change - (weighted_change / jnp.where(totals > 0, totals, 1))[None]).ravel()

    def compute_hessian(
        self,
        features: Features,
        hessian_weights: StateVector,
        gram: SquareMatrix,
        moments: FeatureVector,
    ) -> SquareMatrix:
        return gram - jnp.outer(moments, jnp.asarray(moments))

    def compute_moment_bounds(
        self, low: FeatureVector, high: FeatureVector
    ) -> tuple[FeatureVector, FeatureVector]:
        return low, high

    def select_face(self, support: StateMask, scores: StateVector, tol: Scalar) -> StateMask:
        scores = self._group_states(jnp.where(support, scores, -jnp.inf))
        return support & (scores >= fold_rows(jnp.maximum, scores)[None] - tol).ravel()

    def compute_lower_bound(self, base: StateVector) -> FloatScalar:
        # The divergence from the prior is largest for a point mass on the least likely state.
        log_prior = self._group_states(jnp.where(base > -jnp.inf, base, 0))
        return dot(self._group_totals, fold_rows(jnp.minimum, log_prior))

    def compute_divergence(
        self, masses: Float[Array, "*batch states"], prior: Float[Array, "*batch states"]
    ) -> Float[Array, "*batch"]:
        prior = prior / prior.max(axis=-1, keepdims=True)
        return compute_log_ratio_terms(masses, prior / prior.sum(axis=-1, keepdims=True)).sum(
            axis=-1
        )

    def get_normalisers(self, state_count: int) -> tuple[np.ndarray, np.ndarray]:
        group_totals = np.atleast_1d(self._group_totals)
        return np.arange(state_count) % len(group_totals), group_totals

    def _normalise_logits(self, logits: StateVector) -> tuple[Float[Array, "*groups"], StateVector]:
        """Return the log-sum-exp of each group, and the masses."""
        logits = self._group_states(logits)
        max_logits = lax.stop_gradient(fold_rows(jnp.maximum, logits))
        weights = jnp.exp(logits - max_logits[None])
        totals = fold_rows(jnp.add, weights)
        return max_logits + jnp.log(totals), (weights * (self._group_totals / totals)[None]).ravel()
