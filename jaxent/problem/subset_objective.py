"""The dual objective of a conditional model, estimated from a subset of its contexts.

The dual's gradient is `Fᵀ masses − targets`. For any baseline masses b it equals
`Fᵀ (masses − b) − (targets − Fᵀ b)`, and a subset estimates only the first term. If b is the
observed labels, the second term is 0, and the estimate is the usual gradient of the subset's loss.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxent.execution.lockstep import is_any_in_batch
from jaxent.linalg.indexing import gather
from jaxent.linalg.products import dot, fold_rows
from jaxent.problem.dual import Dual, Point
from jaxent.problem.families.conditional import Conditional
from jaxent.problem.features.subsets import ContextFeatures
from jaxent.problem.penalties import Penalty
from jaxent.problem.shapes import BoolScalar, FeatureVector, FloatScalar, StateVector
from jaxent.pytree import Record
from jaxent.typing import Array, Scalar


class _SharedTerms(NamedTuple):
    """The terms `R(λ) − λ · targets`, which do not depend on the subset.

    Attributes:
        penalty: The penalty R.
        targets: The targets minus the baseline's totals.
        max_ridge: The largest L2 weight.
        has_ridge: Whether each feature has an L2 weight.
        is_general: Whether `targets` is not 0, or the positive L2 weights differ.
    """

    penalty: Penalty
    targets: FeatureVector
    max_ridge: FloatScalar
    has_ridge: Bool[Array, " features"]
    is_general: BoolScalar

    def compute_smooth_gradient(self, params: FeatureVector) -> FeatureVector:
        # Reading two more vectors would double the time of an update on sparse features.
        return lax.cond(
            self.is_general,
            lambda: self.penalty.compute_smooth_gradient(params) - self.targets,
            lambda: jnp.where(self.has_ridge, self.max_ridge * params, 0),
        )


class SubsetObjective(Record):
    """An estimate of a `Dual`, with the part of its interface that `Optax` uses.

    Attributes:
        features: The features of the subset.
        table: Each context's log prior and then its baseline masses, adjacent in memory.
        weights: The factor on each context's terms.
        shared: The terms that do not depend on the subset.
    """

    features: ContextFeatures
    table: Float[Array, "contexts 2*classes"]
    weights: Float[Array, " contexts"]
    shared: _SharedTerms

    @classmethod
    def from_dual(
        cls, dual: Dual, features: ContextFeatures, baseline: StateVector, targets: FeatureVector
    ) -> Self:
        """Build the objective of all the contexts.

        Args:
            dual: The dual of a conditional model.
            features: Its features.
            baseline: Masses that sum to the mass of each context.
            targets: The targets minus the features' totals under `baseline`.
        """
        table = jnp.concatenate([dual.base, baseline]).reshape(-1, features.context_count).T
        ridge = jnp.zeros_like(targets) if dual.penalty.ridge is None else dual.penalty.ridge
        max_ridge, has_ridge = ridge.max(initial=0), ridge > 0
        is_general = is_any_in_batch(jnp.any((targets != 0) | (has_ridge & (ridge < max_ridge))))
        shared = _SharedTerms(dual.penalty, targets, max_ridge, has_ridge, is_general)
        return cls(features, table, jnp.ones(len(table), table.dtype), shared)

    @property
    def penalty(self) -> Penalty:
        """The penalty R."""
        return self.shared.penalty

    def select_contexts(self, indices: Int[Array, " subset"], subset_count: int) -> Self:
        """Return the objective of one of `subset_count` subsets that partition the contexts.

        The mean of their objectives is this one. An index beyond the last context is padding.
        """
        weights = jnp.where(indices < len(self.table), subset_count, 0).astype(self.table.dtype)
        indices = jnp.minimum(indices, len(self.table) - 1)
        features, table = self.features.select_contexts(indices), gather(self.table, indices)
        return self.replace(features=features, table=table, weights=weights)

    def evaluate(self, params: FeatureVector, passes: Scalar = 0) -> Point:
        """Return a point with only its `params`, `value`, `gradient` and `passes`."""
        log_prior, baseline = jnp.split(self.table.T, 2)
        baseline, scores = baseline * self.weights[None], self.features.compute_scores(params)
        family = Conditional(fold_rows(jnp.add, baseline))
        value, masses = family.evaluate(log_prior.ravel(), scores)
        value += self.penalty.evaluate(params) - dot(params, self.shared.targets)
        value -= dot(baseline.ravel(), scores)
        if len(baseline) == 2:
            # A sigmoid is one kernel, and a softmax is several.
            first, second = log_prior + scores.reshape(2, -1)
            excess = family.context_masses * jax.nn.sigmoid(second - first) - baseline[1]
            excess = jnp.concatenate([-excess, excess])
        else:
            excess = masses - baseline.ravel()
        gradient = self.features.add_totals(self.shared.compute_smooth_gradient(params), excess)
        gradient = self.penalty.replace(ridge=None).compute_subgradient(params, gradient)
        value = _attach_gradient(lax.stop_gradient(value), gradient, params)
        empty = Point._make(None for _ in Point._fields)
        passes = jnp.asarray(passes + 1, value.dtype)
        return empty._replace(params=params, value=value, gradient=gradient, passes=passes)


@jax.custom_jvp
def _attach_gradient(
    value: FloatScalar, gradient: FeatureVector, params: FeatureVector
) -> FloatScalar:
    """Return `value`, with `gradient` as its derivative with respect to `params`.

    Line searches differentiate the value in reverse mode, which a loop over long rows lacks.
    """
    return value


@_attach_gradient.defjvp
def _compute_value_tangent(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[FloatScalar, FloatScalar]:
    return _attach_gradient(*primals), dot(primals[1], tangents[2])
