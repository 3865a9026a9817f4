"""Penalties R on the multipliers, which relax the equality constraints."""

from typing import cast

import jax.numpy as jnp
from jaxtyping import Float

from jaxent.execution.precision import as_float
from jaxent.problem.shapes import FeatureMask, FeatureVector, FloatScalar
from jaxent.pytree import Record, array_field
from jaxent.typing import Array, ArrayLike


class Penalty(Record):
    """The penalty `R(λ) = Σ ½ ridge λ² + below max(λ, 0) + above max(−λ, 0)`.

    Build one with `L2`, `L1` or their sum. A solver reads it as `dual.penalty`, in which each
    field is None or has shape `(features,)`. It is false in a condition if every field is None.

    Attributes:
        ridge: The L2 weight of each feature, or None.
        below: How far each moment may lie below its target at no cost, or None.
        above: How far each moment may lie above its target at no cost. It is None if and only if
            `below` is.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxent
        >>> penalty = jaxent.L2(1.0) + jaxent.L1(0.5)
        >>> float(penalty.evaluate(jnp.array([2.0, -1.0])))
        4.0
    """

    ridge: Float[Array, "*batch features"] | None = array_field(1, default=None)
    below: Float[Array, "*batch features"] | None = array_field(1, default=None)
    above: Float[Array, "*batch features"] | None = array_field(1, default=None)

    def __post_init__(self) -> None:
        if (self.below is None) != (self.above is None):
            raise ValueError("Penalty needs both below and above, or neither")

    def __add__(self, other: "Penalty") -> "Penalty":
        if not isinstance(other, Penalty):
            return NotImplemented

        def add_weights(first: Array | None, second: Array | None) -> Array | None:
            if first is None or second is None:
                return second if first is None else first
            return as_float(first, "penalty") + as_float(second, "penalty")

        return Penalty(*map(add_weights, vars(self).values(), vars(other).values()))

    def __bool__(self) -> bool:
        return self.ridge is not None or self.is_nonsmooth

    @property
    def is_nonsmooth(self) -> bool:
        """Whether R has an L1 part, which is not differentiable at 0. An `Interval` has one."""
        return self.below is not None

    def get_widths(self) -> tuple[FeatureVector, FeatureVector]:
        """Return the weights of the L1 part.

        Returns:
            `below` and `above`.

        Raises:
            ValueError: `is_nonsmooth` is False.
        """
        if self.below is None or self.above is None:
            raise ValueError("this penalty has no L1 part; test is_nonsmooth first")
        return self.below, self.above

    def evaluate(self, params: FeatureVector) -> FloatScalar:
        """Evaluate the penalty.

        Args:
            params: The multipliers.

        Returns:
            `R(params)`.
        """
        factors = self.compute_smooth_gradient(params) / 2 + self.compute_nonsmooth_gradient(params)
        return jnp.sum(factors * params)

    def compute_smooth_gradient(self, params: FeatureVector) -> FeatureVector | float:
        """Compute the gradient of the L2 part.

        Args:
            params: The multipliers.

        Returns:
            `ridge * params`, or 0.0 if there is no L2 part.
        """
        return 0.0 if self.ridge is None else self.ridge * params

    def compute_nonsmooth_gradient(self, params: FeatureVector) -> FeatureVector | float:
        """Compute the gradient of the L1 part.

        Args:
            params: The multipliers.

        Returns:
            The gradient, with 0 where a multiplier is 0; or 0.0 if there is no L1 part.
        """
        if not self.is_nonsmooth:
            return 0.0
        below, above = self.get_widths()
        return jnp.where(params > 0, below, jnp.where(params < 0, -above, 0))

    def compute_subgradient(self, params: FeatureVector, errors: FeatureVector) -> FeatureVector:
        """Compute the subgradient of the penalised dual that has the least norm.

        Args:
            params: The multipliers.
            errors: Each moment minus its target.

        Returns:
            The subgradient, which is 0 at the solution.
        """
        gradient = errors + self.compute_smooth_gradient(params)
        gradient = gradient + self.compute_nonsmooth_gradient(params)
        if not self.is_nonsmooth:
            return gradient
        below, above = self.get_widths()
        return gradient - jnp.where(params == 0, jnp.clip(gradient, -below, above), 0)

    def find_sign_changes(
        self, params: FeatureVector, gradient: FeatureVector, new_params: FeatureVector
    ) -> FeatureMask:
        """Find the multipliers that a step must set to 0 to respect the L1 part.

        Args:
            params: The multipliers before the step.
            gradient: The subgradient of the dual at `params`.
            new_params: The proposed multipliers.

        Returns:
            True for each L1-penalised multiplier that would change sign, or that would leave 0 in
            a direction in which the dual does not decrease.
        """
        if not self.is_nonsmooth:
            return jnp.zeros(params.shape, bool)
        below, above = self.get_widths()
        orthant = jnp.sign(jnp.where(params == 0, -gradient, params))
        return (new_params != 0) & (jnp.sign(new_params) != orthant) & (below + above > 0)

    def find_pinned(self, params: FeatureVector, gradient: FeatureVector) -> FeatureMask:
        """Find the multipliers that the L1 part keeps at 0.

        Args:
            params: The multipliers.
            gradient: The subgradient of the dual at `params`.

        Returns:
            True for each L1-penalised multiplier that is 0 and has a subgradient of 0.
        """
        if not self.is_nonsmooth:
            return jnp.zeros(params.shape, bool)
        below, above = self.get_widths()
        return (params == 0) & (gradient == 0) & (below + above > 0)


def L2(weights: Float[ArrayLike, "*batch features"]) -> Penalty:
    """Build the Gaussian penalty `½ Σ weights λ²` on the multipliers λ.

    It treats each target as an observation with noise of variance `weights`, so every target is
    feasible. At the solution, `targets - moments == weights * params`.

    Args:
        weights: One non-negative number, or one for each feature. A constraint with weight 0 holds
            exactly. Leading axes are a batch.

    Returns:
        A penalty for the `penalty` argument of `fit`. It can be added to an `L1`.

    Example:
        >>> import jaxent
        >>> faces = [1, 2, 3, 4, 5, 6]
        >>> solution = jaxent.fit(faces, 4.5, penalty=jaxent.L2(1.0))
        >>> round(float(solution.probs @ faces), 2)
        4.24

    References:
        Chen and Rosenfeld, "A Gaussian Prior for Smoothing Maximum Entropy Models", 1999.
    """
    return Penalty(ridge=_require_weights(weights))


def L1(weights: Float[ArrayLike, "*batch features"]) -> Penalty:
    """Build the penalty `Σ weights |λ|` on the multipliers λ.

    Each moment must then lie within `weights` of its target. If it lies strictly within, its
    multiplier is exactly 0.

    Args:
        weights: One non-negative number, or one for each feature. A constraint with weight 0 holds
            exactly. Leading axes are a batch.

    Returns:
        A penalty for the `penalty` argument of `fit`. It can be added to an `L2`.

    Example:
        >>> import jaxent
        >>> faces = [1, 2, 3, 4, 5, 6]
        >>> solution = jaxent.fit(faces, 4.5, penalty=jaxent.L1(0.5))
        >>> round(float(solution.probs @ faces), 2)
        4.0

    References:
        Dudík, Phillips and Schapire, "Performance Guarantees for Regularized Maximum Entropy
        Density Estimation", 2004.
    """
    return Penalty(below=_require_weights(weights), above=_require_weights(weights))


def _require_weights(weights: ArrayLike) -> Array:
    if weights is None:
        raise ValueError("weights must be a number or an array, not None; use 0 for no penalty")
    # A fit converts the weights to an array, when it knows the number of features.
    return cast(Array, weights)


class Interval(Record):
    """Inequality constraints `low <= moments <= high`, to pass in place of the targets.

    Attributes:
        low: The lower bounds: one number, or one for each feature. `-inf` means no bound.
        high: The upper bounds, in the same form. `inf` means no bound.

    Example:
        >>> import jaxent
        >>> faces = [1, 2, 3, 4, 5, 6]
        >>> solution = jaxent.fit(faces, jaxent.Interval(4.5, 5.0))
        >>> round(float(solution.probs @ faces), 2)
        4.5

    References:
        Kazama and Tsujii, "Evaluation and Extension of Maximum Entropy Models with Inequality
        Constraints", 2003.
    """

    low: Float[ArrayLike, "*batch features"]
    high: Float[ArrayLike, "*batch features"]
