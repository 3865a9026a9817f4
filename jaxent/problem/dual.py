"""The dual objective of a problem, which is the only interface that a solver uses."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxent.execution.lockstep import is_any_in_batch, prefer_unbatched
from jaxent.linalg.products import dot
from jaxent.problem.families.base import Family
from jaxent.problem.families.normalised import Normalised
from jaxent.problem.features.base import Features
from jaxent.problem.penalties import Penalty
from jaxent.problem.problem import Problem, require_params_shape
from jaxent.problem.shapes import (
    BoolScalar,
    FeatureMask,
    FeatureVector,
    FloatScalar,
    StateMask,
    StateVector,
)
from jaxent.pytree import Record
from jaxent.typing import Scalar


class Point(NamedTuple):
    """The dual objective and its derivatives at one value of the multipliers.

    A solver gets points from `Dual.evaluate`, and does not construct them.

    Attributes:
        params: The multipliers, in the units of the original features, shape `(features,)`.
        value: The dual objective, which a solver minimises.
        masses: The mass of each state, shape `(states,)`. For `fit`, these are probabilities.
        moments: The totals of the centred features `Dual.features`, shape `(features,)`. Compare
            them with `Dual.targets`, or add `Dual.centre` to get those of the original features.
        gradient: The gradient of `value`, shape `(features,)`. With an L1 penalty or an interval,
            it is the subgradient of least norm.
        scale: The divisor of each entry of `gradient` in the residual, shape `(features,)`.
        residual: `max(abs(gradient / scale))`. A fit stops when this is at most `tol`. For
            `fit_marginals`, it is the largest total variation of a marginal.
        passes: The number of passes over the features since the start of the fit.
        interior: Whether the step to this point proved that the solution is interior, which lets
            the fit skip its own test of that. `Dual.evaluate` sets it to False.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxent
        >>> problem = jaxent.fit([0.0, 1.0], 0.75).problem
        >>> point = jaxent.Dual.from_problem(problem).evaluate(jnp.zeros(1))
        >>> point.masses.tolist(), point.gradient.tolist()
        ([0.5, 0.5], [-0.25])
    """

    params: FeatureVector
    value: FloatScalar
    masses: StateVector
    moments: FeatureVector
    gradient: FeatureVector
    scale: FeatureVector
    residual: FloatScalar
    passes: FloatScalar
    interior: BoolScalar


class Dual(Record):
    """The dual objective `G(log prior + F λ) − λ · targets + R(λ)` of one problem.

    A solver receives it as its `dual` argument. It never has batch axes. Except where stated, its
    arrays have shape `(features,)`.

    Attributes:
        problem: The original `Problem`.
        features: The centred features, `problem.features` minus `centre`.
        targets: The centred targets, `problem.targets - centre`.
        centre: An offset that is subtracted from each feature to avoid cancellation. It changes
            neither the multipliers nor the masses, and is 0 if the total mass is free.
        support: Which states may have mass, shape `(states,)`.
        base: The base measure, shape `(states,)`: the prior restricted to `support`. For a
            normalised family, it is the logarithm of the normalised prior.
        low: The minimum of each original feature over the states with a positive prior.
        high: The maximum of each original feature over those states.
        span: The range of each feature or, if the total mass is free, its largest magnitude.
            It is always positive.
        varies: Whether each feature's multiplier has any effect on the masses.
        scale: For a normalised family, the divisor of each constraint's error in the residual. It
            starts as `span`, and the fit reduces it to the feature's spread near the solution.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxent
        >>> dual = jaxent.Dual.from_problem(jaxent.fit([0.0, 1.0], 0.75).problem)
        >>> start = dual.evaluate(jnp.zeros(1))
        >>> point = dual.evaluate(start.params - 4 * start.gradient, start.passes)
        >>> round(float(point.residual), 3), int(point.passes)
        (0.019, 2)
    """

    problem: Problem
    features: Features
    targets: FeatureVector
    centre: FeatureVector
    support: StateMask
    base: StateVector
    low: FeatureVector
    high: FeatureVector
    span: FeatureVector
    varies: FeatureMask
    scale: FeatureVector

    @classmethod
    def from_problem(cls, problem: Problem, support: StateMask | None = None) -> Self:
        """Build the dual of a problem, in JAX's current precision.

        Args:
            problem: One problem, with no batch axes.
            support: Which states may have mass. By default, those with a positive prior that no
                target at the extreme of its feature excludes.

        Returns:
            The dual objective.
        """
        if not isinstance(problem, Problem):
            raise ValueError(f"problem must be a jaxent.Problem, not {type(problem).__name__}")
        features, targets, family = problem.features, problem.targets, problem.family
        if np.ndim(targets) != 1 or np.ndim(problem.prior) != 1:
            raise ValueError("problem must be one problem, not a batch; use jax.vmap for a batch")
        low, high = lax.stop_gradient(features).compute_extremes(problem.prior > 0)
        span = jnp.maximum(-low, high)
        centre: FeatureVector
        varies, centre = span > 0, jnp.zeros_like(span)
        if family.is_normalised:
            # A feature that varies only by round-off is treated as a constant.
            varies = high - low > 4 * jnp.finfo(span.dtype).eps * span
            span = jnp.where(varies, high - low, span)
            centre = jnp.clip(0, low, high)
            if type(family) is Normalised and not problem.penalty:
                # Most of the mass lies near the targets, even if some states are outliers.
                nearest = jnp.clip(lax.stop_gradient(targets), low, high)
                centre = prefer_unbatched(jnp.where(jnp.isnan(nearest), centre, nearest), centre)
            features, centre = features.subtract_centre(centre)
            targets = targets - centre
        span = jnp.where(span > 0, span, jnp.where(targets != 0, jnp.abs(targets), 1))
        # The prior is a placeholder for `support` and `base`, which depend on the other fields.
        prior = problem.prior
        dual = cls(problem, features, targets, centre, prior, prior, low, high, span, varies, span)
        support = dual._compute_support() if support is None else support
        return dual.replace(support=support, base=family.prepare_prior(prior, support))

    @property
    def family(self) -> Family:
        """The function G. Its `is_normalised` is True for `fit`, and False for `project`."""
        return self.problem.family

    @property
    def penalty(self) -> Penalty:
        """The penalty R."""
        return self.problem.penalty

    @property
    def eps(self) -> float:
        """The machine epsilon of the working precision."""
        return float(jnp.finfo(self.targets.dtype).eps)

    @property
    def resolution(self) -> FloatScalar:
        """The largest rounding error of a feature's values, as a fraction of its `span`."""
        magnitude = jnp.where(self.varies, jnp.maximum(-self.low, self.high), 0)
        return self.eps / 2 * jnp.max(magnitude / self.span, initial=0)

    @property
    def is_soft(self) -> FeatureMask:
        """Whether each constraint has a positive L2 weight, and so need not hold exactly."""
        ridge = self.penalty.ridge
        return jnp.zeros_like(self.varies) if ridge is None else ridge > 0

    def evaluate(self, params: FeatureVector, passes: Scalar = 0) -> Point:
        """Evaluate the objective and its gradient, in one pass over the features.

        Args:
            params: The multipliers.
            passes: The number of passes so far, usually the previous point's `passes`.

        Returns:
            The point at `params`, with `passes` increased by 1.

        Raises:
            ValueError: `params` is not an array of shape `(features,)`.
        """
        require_params_shape(params, self.features)
        value, masses, moments = self.family.compute_moments(self.base, self.features, params)
        value += self.penalty.evaluate(params) - dot(params, self.targets)
        return self.build_point(params, value, masses, passes + 1, moments)

    def build_point(
        self,
        params: FeatureVector,
        value: FloatScalar,
        masses: StateVector,
        passes: Scalar,
        moments: FeatureVector | None = None,
    ) -> Point:
        """Build a point from quantities that are already computed.

        Args:
            params: The multipliers.
            value: The objective at `params`.
            masses: The masses at `params`.
            passes: The number of passes so far.
            moments: The totals of `features` under `masses`. They are computed if omitted.

        Returns:
            The point, with its gradient and residual.
        """
        moments = self.features.compute_totals(masses) if moments is None else moments
        gradient = self.penalty.compute_subgradient(params, moments - self.targets)
        scale = lax.stop_gradient(self._compute_scale(masses, moments))
        residual = self.family.compute_residual(self.features, gradient, scale)
        passes = jnp.asarray(passes, value.dtype)
        return Point(
            params, value, masses, moments, gradient, scale, residual, passes, jnp.bool_(False)
        )

    def compute_increase(self, old: Point, new: Point) -> FloatScalar:
        """Compute `new.value - old.value`, in a form that stays accurate near the solution.

        There the two values agree in every digit. The change is then estimated from the gradients,
        minus their round-off, so that a step of round-off size does not count as an increase.

        Args:
            old: The point before a step.
            new: The point after it.

        Returns:
            The increase of the objective, or infinity if `new` is not finite.
        """
        step, magnitudes = new.params - old.params, old.scale + jnp.abs(self.targets)
        value_magnitude = jnp.abs(old.value) + float(self.family.is_normalised)
        round_off = 64 * self.eps * (value_magnitude + dot(jnp.abs(old.params), magnitudes))
        midpoint = (old.params + new.params) / 2
        mean_errors = (old.moments + new.moments) / 2 - self.targets
        mean_gradient = mean_errors + self.penalty.compute_smooth_gradient(midpoint)
        terms = mean_gradient * step - 4 * self.eps * magnitudes * jnp.abs(step)
        if self.penalty.is_nonsmooth:
            before, after = map(self.penalty.compute_nonsmooth_gradient, (old.params, new.params))
            terms += after * step + (after - before) * old.params
        difference = new.value - old.value
        is_reliable = (jnp.abs(difference) > round_off) | (terms.sum() < -2 * round_off)
        return jnp.where(
            jnp.isfinite(new.residual), jnp.where(is_reliable, difference, terms.sum()), jnp.inf
        )

    def compute_step_units(self, point: Point) -> FeatureVector:
        """Compute the factors that make a step independent of the features' units.

        Args:
            point: The point at which the step starts.

        Returns:
            Positive `units`, such that the entries of `units * step` are comparable.
        """
        if self.family.is_normalised:
            return point.scale
        return jnp.sqrt(self.span) * jnp.sqrt(point.scale)

    def get_target_bounds(self) -> tuple[FeatureVector, FeatureVector]:
        """Return the bounds that the targets and the penalty put on the original features' moments.

        Returns:
            The lower and upper bounds. They are equal for an exact constraint, and infinite for one
            with an L2 weight.
        """
        lower = upper = self.problem.targets
        if self.penalty.is_nonsmooth:
            below, above = self.penalty.get_widths()
            lower, upper = lower - below, upper + above
        return jnp.where(self.is_soft, -jnp.inf, lower), jnp.where(self.is_soft, jnp.inf, upper)

    def compute_range_violation(self) -> FeatureVector:
        """Compute the distance of each target from the range that its moment can attain.

        Returns:
            A positive value for a target above the range, a negative one below it, and otherwise 0.
        """
        lower, upper = self.get_target_bounds()
        min_moments, max_moments = self.family.compute_moment_bounds(self.low, self.high)
        excess = jnp.where(lower > max_moments, lower - max_moments, 0)
        return jnp.where(upper < min_moments, upper - min_moments, excess)

    def _compute_scale(self, masses: StateVector, moments: FeatureVector) -> FeatureVector:
        if self.problem.scale is not None:
            return self.problem.scale
        if self.family.is_normalised:
            return self.scale
        if self.features.is_signed:
            moments = self.features.sum_entries(
                lambda entry, mass: jnp.abs(entry) * mass, (masses,)
            )
        magnitudes = jnp.maximum(jnp.abs(self.targets), moments)
        return jnp.where(magnitudes > 0, magnitudes, 1)

    def _compute_support(self) -> StateMask:
        """Return the prior's support, without the states that an extreme target excludes."""
        support = self.problem.prior > 0
        lower, upper = self.get_target_bounds()
        min_moments, max_moments = self.family.compute_moment_bounds(self.low, self.high)
        # The outward normal of the face: 1 for a target at its maximum, and -1 at its minimum.
        normal = jnp.asarray(lower == max_moments, float) - jnp.asarray(upper == min_moments, float)
        normal = lax.stop_gradient(jnp.where(self.varies, normal, 0))

        def select_face() -> StateMask:
            scores = self.features.compute_scores(normal / self.span)
            return self.family.select_face(support, scores, 4 * self.eps * jnp.abs(normal).sum())

        return lax.cond(is_any_in_batch(jnp.any(normal != 0)), select_face, lambda: support)
