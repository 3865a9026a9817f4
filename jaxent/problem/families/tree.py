"""One distribution over joint states that are too many to list, on a junction tree."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxent.execution.compile import jit_nestable
from jaxent.execution.precision import entry_point
from jaxent.linalg.indexing import gather
from jaxent.linalg.products import compute_max_abs, dot
from jaxent.problem.families.base import Family, compute_log_ratio_terms
from jaxent.problem.features.base import Features
from jaxent.problem.features.cliques import CliqueMarginals
from jaxent.problem.shapes import (
    BoolScalar,
    FeatureVector,
    FloatScalar,
    SquareMatrix,
    StateMask,
    StateVector,
)
from jaxent.problem.trees.derived import TreeRecord, derived_field
from jaxent.problem.trees.messages import (
    Schedule,
    compute_clique_marginals,
    compute_conditional_means,
)
from jaxent.typing import Array, Scalar


class Tree(TreeRecord, Family):
    """The family whose G is `log Z`, and whose masses are the marginals of a tree's cliques.

    Its states are the cliques' cells. The prior and the score of a joint state are the product and
    the sum of those of its cells. The features must be the `CliqueMarginals` of the same tree.

    Attributes:
        schedule: The index arrays of the tree's traversals.
        is_support_final: Whether a fit may skip the interior test.
    """

    is_normalised: ClassVar[bool] = True

    schedule: Schedule = derived_field()
    is_support_final: BoolScalar = derived_field()

    def __post_init__(self) -> None:
        vars(self).update(schedule=Schedule.from_tree(self.get_tree()), is_support_final=np.False_)

    def prepare_prior(self, prior: StateVector, support: StateMask) -> StateVector:
        offsets = jnp.arange(self.schedule.separator_indices.shape[1], dtype=jnp.int32)
        is_cell = (offsets[None] < self.schedule.chunk_lengths[:, None]).ravel()
        return jnp.where(support & is_cell, jnp.log(jnp.where(prior > 0, prior, 1)), -jnp.inf)

    def evaluate(self, base: StateVector, scores: StateVector) -> tuple[FloatScalar, StateVector]:
        logits = self.schedule.split_chunks(base + scores)
        log_partition, masses = compute_clique_marginals(self.schedule, logits)
        return log_partition, masses.ravel()

    def compute_residual(
        self, features: Features, gradient: FeatureVector, scale: FeatureVector
    ) -> FloatScalar:
        """Compute the largest total variation between a marginal and its target."""
        assert isinstance(features, CliqueMarginals)
        return compute_max_abs(features.sum_by_marginal(jnp.abs(gradient))) / 2

    def to_masses(self, base: StateVector, weights: StateVector) -> StateVector:
        return self.evaluate(self.prepare_prior(weights, weights > 0), jnp.zeros_like(weights))[1]

    def compute_relative_change(
        self, hessian_weights: StateVector, score_change: StateVector
    ) -> StateVector:
        masses, scores = map(self.schedule.split_chunks, (hessian_weights, score_change))
        return compute_conditional_means(self.schedule, masses, scores).ravel()

    def compute_variance(self, hessian_weights: StateVector, scores: StateVector) -> FloatScalar:
        return dot(hessian_weights * scores, self.compute_relative_change(hessian_weights, scores))

    def compute_hessian(
        self,
        features: Features,
        hessian_weights: StateVector,
        gram: SquareMatrix,
        moments: FeatureVector,
    ) -> SquareMatrix:
        # `gram` lacks the products of features in different cliques.
        return self._build_hessian_from_products(features, hessian_weights, moments)

    def compute_gram_diagonal(
        self, features: Features, hessian_weights: StateVector, gram: SquareMatrix
    ) -> FeatureVector:
        return features.compute_gram_diagonal(hessian_weights)

    def compute_moment_bounds(
        self, low: FeatureVector, high: FeatureVector
    ) -> tuple[FeatureVector, FeatureVector]:
        return low, high

    def select_face(self, support: StateMask, scores: StateVector, tol: Scalar) -> StateMask:
        # A feasible target at its extreme needs the maximum score in every clique at once.
        cells = self.schedule.split_chunks(jnp.where(support, scores, -jnp.inf))
        maxima = gather(self._maximise_cliques(cells), self.schedule.chunk_cliques)
        return support & (cells >= maxima[:, None] - 0.5).ravel()

    def compute_lower_bound(self, base: StateVector) -> FloatScalar:
        # The dual is at least the entropy, which is not negative, plus the mean log prior.
        maxima = self._maximise_cliques(jnp.where(base > -jnp.inf, -base, -jnp.inf))
        return -jnp.where(maxima > -jnp.inf, maxima, 0).sum()

    def compute_entropy(self, masses: Float[Array, "*batch states"]) -> Float[Array, "*batch"]:
        return _compute_entropies(self.replace(tree=None), masses)

    def compute_divergence(
        self, masses: Float[Array, "*batch states"], prior: Float[Array, "*batch states"]
    ) -> Float[Array, "*batch"]:
        return _compute_divergences(self.replace(tree=None), masses, prior)

    def get_normalisers(self, state_count: int) -> tuple[np.ndarray, np.ndarray]:
        cliques = np.asarray(self.schedule.chunk_cliques)
        groups = np.repeat(cliques, state_count // len(cliques))
        return groups, np.ones(int(self.schedule.clique_count))

    def _maximise_cliques(self, values: Array) -> Float[Array, " cliques"]:
        """Compute the maximum of `values` in each clique."""
        schedule = self.schedule
        maxima = schedule.split_chunks(values).max(axis=1)
        return jax.ops.segment_max(maxima, schedule.chunk_cliques, len(schedule.chunk_starts))

    def __repr__(self) -> str:
        return "Tree()"


def require_enumerated_states(family: Family, name: str) -> None:
    """Raise `ValueError` if `family` is a `Tree`, for which the operation `name` is undefined."""
    if isinstance(family, Tree):
        raise ValueError(
            f"{name} needs a list of all states, which a problem from fit_marginals does not have; "
            "use GIS(), Sequential(), one of them in Anderson, SQUAREM or Relaxed, NewtonCG(), "
            "LBFGS() or Optax"
        )


def _compute_entropy(family: Tree, masses: StateVector) -> FloatScalar:
    cells = family.schedule.split_chunks(masses)
    separators = gather(family.schedule.sum_separators(cells), family.schedule.separator_indices)
    return -compute_log_ratio_terms(cells, separators).sum()


@entry_point
@jit_nestable
def _compute_entropies(family: Tree, masses: Array) -> Array:
    return jnp.vectorize(_compute_entropy, excluded={0}, signature="(n)->()")(family, masses)


@entry_point
@jit_nestable
def _compute_divergences(family: Tree, masses: Array, prior: Array) -> Array:
    def compute_divergence(masses: StateVector, prior: StateVector) -> FloatScalar:
        base = family.prepare_prior(prior, prior > 0)
        log_total, _ = family.evaluate(base, jnp.zeros_like(base))
        mean_log_prior = dot(masses, jnp.where(masses > 0, base, 0))
        return log_total - mean_log_prior - _compute_entropy(family, masses)

    return jnp.vectorize(compute_divergence, signature="(n),(n)->()")(masses, prior)
