"""Masses that form one probability distribution for each context."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from jaxent.problem.families.base import Family, compute_log_ratio_terms
from jaxent.problem.families.normalised import Normalised
from jaxent.problem.features.base import Features
from jaxent.problem.features.by_class import ByClass
from jaxent.problem.features.dense import Dense
from jaxent.problem.shapes import FeatureVector, FloatScalar, SquareMatrix, StateVector
from jaxent.pytree import array_field
from jaxent.typing import Array

# The preconditioning diagonal may exceed the Hessian's diagonal by at most this factor.
_MAX_DIAGONAL_RATIO = 1e3


class Conditional(Normalised):
    """One distribution over classes for each context. The states are classes × contexts."""

    context_masses: Float[Array, "*batch contexts"] = array_field(1)
    """The total mass of each context. They sum to 1."""

    @property
    def _group_totals(self) -> Float[Array, " contexts"]:
        return self.context_masses

    def _group_states(self, values: StateVector) -> Float[Array, "classes contexts"]:
        return values.reshape(-1, self.context_masses.shape[-1])

    def compute_moments(
        self, base: StateVector, features: Features, params: FeatureVector
    ) -> tuple[FloatScalar, StateVector, FeatureVector]:
        return Family.compute_moments(self, base, features, params)

    def compute_hessian(
        self,
        features: Features,
        hessian_weights: StateVector,
        gram: SquareMatrix,
        moments: FeatureVector,
    ) -> SquareMatrix:
        return self._build_hessian_from_products(features, hessian_weights, moments)

    def compute_gram_diagonal(
        self, features: Features, hessian_weights: StateVector, gram: SquareMatrix
    ) -> FeatureVector:
        return features.compute_gram_diagonal(hessian_weights)

    def compute_divergence(
        self, masses: Float[Array, "*batch states"], prior: Float[Array, "*batch states"]
    ) -> Float[Array, "*batch"]:
        grouped = prior.reshape(*prior.shape[:-1], -1, self.context_masses.shape[-1])
        joint = grouped / grouped.sum(axis=-2, keepdims=True) * self.context_masses[..., None, :]
        return compute_log_ratio_terms(masses, joint.reshape(*joint.shape[:-2], -1)).sum(axis=-1)


class Choice(Conditional):
    """The conditional family, with faster Hessians for `ByClass` and `Dense` features."""

    labels: Int[Array, "*batch contexts"] | None = array_field(1, default=None)
    """The observed class of each context, if it is known. Only `MiniBatch` reads it."""

    def compute_hessian(
        self,
        features: Features,
        hessian_weights: StateVector,
        gram: SquareMatrix,
        moments: FeatureVector,
    ) -> SquareMatrix:
        if isinstance(features, ByClass):
            return features.compute_covariance(hessian_weights)
        if isinstance(features, Dense):
            return self._centre_contexts(features, hessian_weights).compute_gram(hessian_weights)
        return super().compute_hessian(features, hessian_weights, gram, moments)

    def multiply_hessian(
        self, features: Features, hessian_weights: StateVector, direction: FeatureVector
    ) -> FeatureVector:
        if not (isinstance(features, ByClass) and features.class_count == 2):
            return super().multiply_hessian(features, hessian_weights, direction)
        # XLA recomputes this expression for each sparse entry, so it must be short.
        first, second = self._group_states(hessian_weights)
        variances = first * second / jnp.where(first > 0, first + second, 1)
        return features.inputs.compute_totals(variances * features.inputs.compute_scores(direction))

    def compute_gram_diagonal(
        self, features: Features, hessian_weights: StateVector, gram: SquareMatrix
    ) -> FeatureVector:
        # A large value in a context whose class is certain adds to the Gram matrix, but not to the
        # Hessian.
        limits = _MAX_DIAGONAL_RATIO * self.compute_hessian_diagonal(features, hessian_weights)
        return jnp.minimum(features.compute_gram_diagonal(hessian_weights), limits)

    def compute_hessian_diagonal(
        self, features: Features, hessian_weights: StateVector
    ) -> FeatureVector:
        if isinstance(features, ByClass):
            return features.compute_variances(hessian_weights)
        if isinstance(features, Dense):
            features = self._centre_contexts(features, hessian_weights)
        return features.compute_gram_diagonal(hessian_weights)

    def _centre_contexts(self, features: Dense, hessian_weights: StateVector) -> Dense:
        """Subtract from each feature its weighted mean within each context."""
        centre_columns = jax.vmap(self.compute_relative_change, (None, 1), 1)
        return Dense(centre_columns(hessian_weights, features.matrix))
