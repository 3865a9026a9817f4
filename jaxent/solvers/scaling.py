"""The base class of scaling solvers, and the computations that they share."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxent.execution.precision import as_float, entry_point
from jaxent.linalg.roots import find_increasing_root, get_exponent_limit
from jaxent.problem.dual import Dual, Point
from jaxent.problem.penalties import Penalty
from jaxent.problem.problem import Problem, require_params_shape
from jaxent.problem.shapes import FeatureMask, FeatureVector, FloatScalar, StateVector
from jaxent.solvers.base import Displacement, IncrementMap, Solver, SolverState
from jaxent.typing import ArrayLike, Scalar


class ScalingSolver(Solver):
    """The base class of solvers whose step depends only on the current multipliers.

    A subclass must define `increment`, and may define `init` to precompute constants. It then has a
    `rate`, and works inside `Anderson`, `SQUAREM` and `Relaxed`.

    Example:
        >>> import jaxent
        >>> class GradientDescent(jaxent.ScalingSolver):
        ...     step_size: float
        ...
        ...     def increment(self, dual, point, constants):
        ...         return -self.step_size * point.gradient, 0
        >>> rate = jaxent.rate([0.0, 1.0], 0.75, solver=GradientDescent(4.0))
        >>> round(float(rate.eigenvalue), 3)
        0.25
    """

    def increment(
        self, dual: Dual, point: Point, constants: SolverState
    ) -> tuple[FeatureVector, Scalar]:
        """Compute the change that one step makes to the multipliers.

        It must be 0 at the solution. `rate` differentiates it in forward mode.

        Args:
            dual: The objective.
            point: The current point.
            constants: The result of `init`. It must not depend on the starting point.

        Returns:
            The change, shape `(features,)`, and the number of passes over the features that it
            took. That number is 0 if it used only `point`.
        """
        name = type(self).__name__
        raise NotImplementedError(f"{name} must define increment(dual, point, constants)")

    def step(self, dual: Dual, point: Point, state: SolverState) -> tuple[Point, SolverState]:
        change, passes = compute_increment(self, dual, point, state)
        return dual.evaluate(point.params + change, point.passes + passes), state

    def increments(self, dual: Dual, point: Point) -> tuple[IncrementMap, int]:
        constants = self.init(dual, point)

        def compute_change(displacement: Displacement) -> Displacement:
            displaced = dual.evaluate(point.params + displacement[0])
            return compute_increment(self, dual, displaced, constants)[0][None]

        return compute_change, 1

    def _compute_step_units(self, dual: Dual, point: Point) -> FeatureVector:
        """Compute the weights of the norm in which `Anderson` minimises this solver's change."""
        return dual.compute_step_units(point)

    @entry_point
    def update(self, problem: Problem, params: Float[ArrayLike, " features"]) -> FeatureVector:
        """Apply one step outside a fit.

        Args:
            problem: One problem, such as `solution.problem`.
            params: The multipliers before the step.

        Returns:
            The multipliers after the step.
        """
        if isinstance(problem, Problem):
            problem = problem.replace(targets=as_float(problem.targets, "targets"))
            problem = jax.tree.map(jnp.asarray, problem)
        dual = Dual.from_problem(problem)
        point = dual.evaluate(jnp.asarray(as_float(params, "params")))
        return self.step(dual, point, self.init(dual, point))[0].params


def compute_increment(
    solver: ScalingSolver, dual: Dual, point: Point, constants: SolverState
) -> tuple[FeatureVector, Scalar]:
    """Call `solver.increment`, which may be a user's, and validate its result."""
    result, name = solver.increment(dual, point, constants), f"{type(solver).__name__}.increment"
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ValueError(f"{name} must return a pair (change, passes)")
    require_params_shape(result[0], dual.features, f"the change that {name} returns")
    return result


class ShiftedFeatures(NamedTuple):
    """The non-negative form of the features that GIS and IIS scale.

    Attributes:
        shift: The offset that is subtracted from each feature: its minimum, if that is negative
            and `is_shifted`, and otherwise 0.
        row_sums: The sum f# of each state's absolute shifted features, or 0 off the support.
        is_active: Whether each feature varies on the support, or has an L2 weight.
    """

    shift: FeatureVector
    row_sums: StateVector
    is_active: FeatureMask

    @classmethod
    def from_dual(cls, dual: Dual) -> Self:
        """Compute the shifts and sums on the support of `dual`."""
        features = dual.problem.features
        low, high = features.compute_extremes(dual.support)
        shift: FeatureVector
        if is_shifted(dual):
            shift = jnp.where(low < 0, low, 0)
            row_sums = features.compute_scores(jnp.ones_like(low)) - shift.sum()
        else:
            shift, row_sums = jnp.zeros_like(low), features.compute_row_norms()
        varies = (high > low) if dual.family.is_normalised else (high > 0) | (low < 0)
        row_sums = jnp.where(dual.support, row_sums, 0)
        return cls(shift, row_sums, (varies & dual.varies) | dual.is_soft)


def is_shifted(dual: Dual) -> bool:
    """Return True if negative features are shifted, and False if they are split by sign."""
    return dual.family.is_normalised and dual.features.is_shiftable


def compute_max_or_one(values: StateVector) -> FloatScalar:
    """Compute the maximum of non-negative `values`, or 1 if they are all 0."""
    maximum = values.max(initial=0)
    return jnp.where(maximum > 0, maximum, 1)


def solve_coordinate_steps(
    compute_moments: Callable[[FeatureVector], FeatureVector],
    targets: FeatureVector,
    params: FeatureVector,
    penalty: Penalty,
    max_row_sum: Scalar,
    is_active: FeatureMask,
) -> tuple[FeatureVector, FloatScalar]:
    """Find, for each multiplier separately, the change that satisfies its penalised constraint.

    The arrays may also be scalars, for one feature.

    Args:
        compute_moments: Maps the changes to the moments, or to bounds on them. Each entry must be
            an increasing function of the same entry of the argument alone.
        targets: The targets of the moments.
        params: The multipliers before the change.
        penalty: The penalty on `params`.
        max_row_sum: The largest change of a score for a unit change of the multipliers.
        is_active: Which multipliers may change.

    Returns:
        The changes, and the number of calls of `compute_moments`.
    """
    is_pinned: FeatureMask | bool = False
    change_to_zero = jnp.zeros_like(params)
    if penalty.is_nonsmooth:
        below, above = penalty.get_widths()
        max_change = get_exponent_limit(params.dtype) / max_row_sum
        change_to_zero = jnp.clip(-params, -max_change, max_change)
        errors = compute_moments(change_to_zero) - targets
        is_pinned = (-below <= errors) & (errors <= above)
        targets = targets + jnp.clip(errors, -below, above)

    def compute_gradient(exponent: FeatureVector) -> FeatureVector:
        change = exponent / max_row_sum
        errors = compute_moments(change) - targets
        gradient = errors + penalty.compute_smooth_gradient(params + change)
        return jnp.where(is_active & ~jnp.asarray(is_pinned), gradient, exponent)

    exponent, call_count = find_increasing_root(compute_gradient, jnp.zeros_like(params))
    change = jnp.where(is_pinned, change_to_zero, exponent / max_row_sum)
    return change, call_count + int(penalty.is_nonsmooth)
