"""The convex problem that every model reduces to."""

from jaxtyping import Float

from jaxent.execution.batch import Batch
from jaxent.execution.compile import jit_nestable
from jaxent.execution.precision import as_device_float, entry_point
from jaxent.linalg.products import dot
from jaxent.problem.families.base import Family
from jaxent.problem.families.normalised import Normalised
from jaxent.problem.features.base import Features
from jaxent.problem.penalties import Penalty
from jaxent.problem.shapes import FeatureVector, FloatScalar, StateVector
from jaxent.pytree import Record, array_field
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_type


class Problem(Record):
    """The problem of minimising `G(log prior + F λ) − λ · targets + R(λ)` over the multipliers λ.

    Every result has one as `problem`, which `solve`, `rate`, `trace` and `compare` accept.
    `problem.replace(targets=...)` returns a copy with some fields changed.

    Attributes:
        features: The matrix F, states × features, as a `Features` object.
        targets: The required total of each feature, shape `(..., features)`.
        prior: A non-negative weight for each state, shape `(..., states)`.
        family: The function G, whose gradient maps the scores `F λ` to masses. By default the
            masses are a probability distribution.
        penalty: The penalty R. By default there is none.
        scale: The divisor of each constraint's error in the residual, shape `(..., features)`, or
            None for the default.

    Example:
        >>> import jaxent
        >>> problem = jaxent.fit([0.0, 1.0], 0.75).problem
        >>> jaxent.solve(problem.replace(targets=[0.9])).probs.round(3)
        array([0.1, 0.9])
    """

    features: Features
    targets: Float[Array, "*batch features"] = array_field(1)
    prior: Float[Array, "*batch states"] = array_field(1)
    family: Family = Normalised()
    penalty: Penalty = Penalty()
    scale: Float[Array, "*batch features"] | None = array_field(1, default=None)

    def masses(self, params: FeatureVector) -> StateVector:
        """Compute the masses of one problem, in JAX's current precision, as an `Update` needs.

        Args:
            params: The multipliers.

        Returns:
            The mass of each state.

        Raises:
            ValueError: `params` is not an array of shape `(features,)`.
        """
        require_params_shape(params, self.features)
        base = self.family.prepare_prior(self.prior, self.prior > 0)
        return self.family.compute_moments(base, self.features, params)[1]

    def moments(self, params: FeatureVector) -> FeatureVector:
        """Compute the moments of one problem, in JAX's current precision, as an `Update` needs.

        Args:
            params: The multipliers.

        Returns:
            The total of each feature under `masses(params)`.
        """
        return self.features.compute_totals(self.masses(params))

    @entry_point
    def compute_objective(
        self, params: Float[ArrayLike, "*batch features"]
    ) -> Float[Array, "*batch"]:
        """Compute the dual objective, which every solver minimises, for your own optimiser.

        It works under `jit`, `vmap` and `grad`. For a conditional model, it is the mean negative
        log-likelihood plus the penalty, minus a constant.

        Args:
            params: The multipliers. Leading axes broadcast with those of the problem.

        Returns:
            `G(log prior + F @ params) - params @ targets + R(params)`.

        Raises:
            ValueError: The last axis of `params` does not have one entry for each feature.

        Example:
            >>> import jax
            >>> import jaxent
            >>> problem = jaxent.fit([0.0, 1.0], 0.75).problem
            >>> value, gradient = jax.value_and_grad(problem.compute_objective)(jax.numpy.zeros(1))
            >>> float(value), gradient.tolist()
            (0.0, [-0.25])
        """
        require_type(self.features, "problem.features", Features)
        require_type(self.penalty or Penalty(), "problem.penalty", Penalty)
        state_count, feature_count = self.features.shape

        def convert_weights(weights: ArrayLike | None) -> Array | None:
            if weights is None:
                return None
            array = as_device_float(weights, "penalty")
            is_scalar = array.shape[-1:] in ((), (1,))
            return array if is_scalar else _convert_vector(array, "penalty", feature_count)

        # `replace` does not convert its arguments.
        problem = self.replace(
            targets=_convert_vector(self.targets, "targets", feature_count),
            prior=_convert_vector(self.prior, "prior", state_count),
            penalty=Penalty(*map(convert_weights, vars(self.penalty or Penalty()).values())),
        )
        return _map_objective(
            _Evaluation(problem, _convert_vector(params, "params", feature_count))
        )


def _convert_vector(values: ArrayLike, name: str, size: int) -> Float[Array, "*batch size"]:
    array = as_device_float(values, name)
    if array.shape[-1:] != (size,):
        raise ValueError(f"{name} must have shape (..., {size}), not {array.shape}")
    return array


class _Evaluation(Record):
    problem: Problem
    params: Float[Array, "*batch features"] = array_field(1)


@jit_nestable
def _map_objective(evaluations: _Evaluation) -> Float[Array, "*batch"]:
    def compute_value(evaluation: _Evaluation) -> FloatScalar:
        problem, params = evaluation.problem, evaluation.params
        base = problem.family.prepare_prior(problem.prior, problem.prior > 0)
        value = problem.family.compute_moments(base, problem.features, params)[0]
        return value + problem.penalty.evaluate(params) - dot(params, problem.targets)

    return Batch(evaluations).map(compute_value)


def require_params_shape(params: object, features: Features, name: str = "params") -> None:
    """Raise `ValueError` unless `params` is an array with one entry for each of `features`."""
    shape, expected = getattr(params, "shape", None), (features.shape[1],)
    if shape != expected:
        actual = type(params).__name__ if shape is None else f"shape {shape}"
        raise ValueError(f"{name} must be an array of shape {expected}, not {actual}")
