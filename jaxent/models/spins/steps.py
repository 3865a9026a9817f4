"""The rules that turn the chains' moment errors into a step of the parameters.

`errors` are always the targets minus the model's moments, which is the direction of ascent.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, PyTree

from jaxent.linalg.products import dot
from jaxent.models.spins.gibbs import Sampler, to_device
from jaxent.models.spins.preconditioner import Preconditioner
from jaxent.models.spins.terms import Coordinates, Terms, flatten_terms, unflatten_terms
from jaxent.problem.penalties import Penalty
from jaxent.pytree import Record
from jaxent.solvers.optax import Optax
from jaxent.solvers.optax_protocol import Transformation, build_optimiser, call_update, trace_update
from jaxent.typing import Array

# The maximum length of a step in the preconditioner's metric, per square root of an indicator.
_TRUST_RADIUS, _MIN_TRUST_SIZE = 0.03, 50
_SMOOTH_DUAL_STEPS, _NONSMOOTH_DUAL_STEPS = 3, 8
_SCALING_ROUNDS, _PROBE_COUNT, _POWER_STEPS = 3, 6, 12
# A parameter is set to 0 if its mean L1 subgradient is below this fraction of its weight.
_ZERO_FRACTION = 0.9


class Update(NamedTuple):
    """The result of a step.

    Attributes:
        iterate: The new iterate, of which the fit takes the mean.
        state: Other values that the next step needs.
        errors: The errors, minus the part that the penalty allows.
    """

    iterate: PyTree
    state: PyTree
    errors: Terms


class StepRule(Record):
    """The base class of step rules. `init` and `finalize` run on the host."""

    def init(self, start: Terms, coordinates: Coordinates) -> tuple[PyTree, PyTree]:
        """Return the first iterate and state, for the indicators' parameters `start`."""
        raise NotImplementedError

    def get_terms(self, iterate: PyTree) -> Terms:
        """Return the indicators' parameters at `iterate`."""
        raise NotImplementedError

    def step(self, iterate: PyTree, state: PyTree, errors: Terms, rate: Array) -> Update:
        """Take one step, with the schedule's `rate`."""
        raise NotImplementedError

    def finalize(
        self, average: PyTree, coordinates: Coordinates, targets: Terms
    ) -> tuple[Float[np.ndarray, " params"], Terms]:
        """Return `params` for the mean of the iterates, and the moments that they should give."""
        raise NotImplementedError


class NaturalGradient(StepRule):
    """Preconditioned gradient ascent, without a penalty. The iterate is the indicators' terms."""

    preconditioner: Preconditioner

    def init(self, start: Terms, coordinates: Coordinates) -> tuple[Terms, None]:
        return to_device(start), None

    def get_terms(self, iterate: Terms) -> Terms:
        return iterate

    def step(self, iterate: Terms, state: None, errors: Terms, rate: Array) -> Update:
        direction = self.preconditioner.apply(errors)
        products = jax.tree.map(dot, errors, direction)
        rate = _limit_rate(rate, products.linear + products.quadratic / 2, len(errors.linear))
        return Update(jax.tree.map(lambda x, d: x + rate * d, iterate, direction), None, errors)

    def finalize(
        self, average: Terms, coordinates: Coordinates, targets: Terms
    ) -> tuple[Float[np.ndarray, " params"], Terms]:
        return np.asarray(coordinates.convert_to_params(average)), targets


class _PrimalDual(NamedTuple):
    """The public parameters, and a subgradient of the penalty at them."""

    params: Float[Array, " params"]
    subgradient: Float[Array, " params"]


class _PublicRule(StepRule):
    """A rule that steps in the public `params`, on which the penalty is separable."""

    coordinates: Coordinates
    penalty: Penalty

    def init(self, start: Terms, coordinates: Coordinates) -> tuple[_PrimalDual, Any]:
        params = coordinates.convert_to_params(start)
        return to_device(_PrimalDual(params, np.zeros_like(params))), None

    def get_terms(self, iterate: _PrimalDual) -> Terms:
        return self.coordinates.convert_to_terms(iterate.params)

    def finalize(
        self, average: _PrimalDual, coordinates: Coordinates, targets: Terms
    ) -> tuple[Float[np.ndarray, " params"], Terms]:
        penalty, params = jax.device_get(self.penalty), np.asarray(average.params)
        subgradient = np.zeros_like(params)
        if penalty.is_nonsmooth:
            below, above = penalty.get_widths()
            slack = average.subgradient - penalty.compute_smooth_gradient(params)
            is_zero = (-_ZERO_FRACTION * above < slack) & (slack < _ZERO_FRACTION * below)
            params = _set_to_zero(params, is_zero, coordinates, targets)
            subgradient = np.where(params > 0, below, np.where(params < 0, -above, slack))
        subgradient = subgradient + penalty.compute_smooth_gradient(params)
        shifts = coordinates.convert_to_errors(subgradient)
        return params, jax.tree.map(np.subtract, targets, shifts)


class ProximalGradient(_PublicRule):
    """Preconditioned gradient ascent with an implicit step on the penalty.

    The proximal step has no closed form in the preconditioner's metric. A few accelerated steps on
    its dual, whose variable is the subgradient, start from the solution of the previous one.

    Attributes:
        preconditioner: The preconditioner in the indicators.
        bounds: A diagonal matrix that dominates the preconditioner in `params`.
    """

    preconditioner: Preconditioner
    bounds: Float[Array, " params"]

    def fit_bounds(self, sampler: Sampler) -> Self:
        """Return the rule with `bounds` set by random equilibration and a power iteration."""
        rng, scales = np.random.default_rng(0), np.ones(len(self.bounds))

        def multiply(vector: np.ndarray) -> np.ndarray:
            return scales * sampler.call(_precondition, self, to_device(scales * vector))

        for _ in range(_SCALING_ROUNDS):
            products = (multiply(rng.choice([-1, 1], len(scales))) for _ in range(_PROBE_COUNT))
            scales = scales * (sum(np.square(p) for p in products) / _PROBE_COUNT + 1e-30) ** -0.25
        vector = rng.normal(size=len(scales))
        for _ in range(_POWER_STEPS):
            vector = multiply(vector / np.linalg.norm(vector))
        # The power iteration approaches the largest eigenvalue from below.
        return self.replace(bounds=to_device(1.2 * np.linalg.norm(vector) / scales**2))

    def precondition(self, gradient: Float[Array, " params"]) -> Float[Array, " params"]:
        """Apply the preconditioner in `params`."""
        coordinates, width = self.coordinates, self.coordinates.code_shape[1]
        errors = coordinates.convert_to_errors(gradient)
        direction = coordinates.convert_to_params(self.preconditioner.apply(errors))
        if width > 1 and self.penalty.is_nonsmooth:
            # A change of gauge does not affect the likelihood, but can reduce an L1 penalty.
            direction += width**2 * (gradient - coordinates.convert_to_gradient(errors))
        return direction

    def step(self, iterate: _PrimalDual, state: None, errors: Terms, rate: Array) -> Update:
        gradient, penalty = self.coordinates.convert_to_gradient(errors), self.penalty
        direction = self.precondition(gradient - iterate.subgradient)
        rate = _limit_rate(rate, dot(gradient - iterate.subgradient, direction), len(errors.linear))
        dual_rates = 1 / (rate * self.bounds)
        step_count = _NONSMOOTH_DUAL_STEPS if penalty.is_nonsmooth else _SMOOTH_DUAL_STEPS
        momenta = np.append(np.arange(step_count - 1) / np.arange(3, step_count + 2), 0)

        def take_dual_step(carry: tuple[Array, ...], momentum: Array) -> tuple[tuple, None]:
            previous, extrapolated, direction = carry
            trial = extrapolated + dual_rates * (iterate.params + rate * direction)
            # The proximal map of the penalty's conjugate.
            current = jnp.zeros_like(trial)
            if penalty.is_nonsmooth:
                below, above = penalty.get_widths()
                current = jnp.clip(trial, -above, below)
            if penalty.ridge is not None:
                current += (trial - current) * penalty.ridge / (penalty.ridge + dual_rates)
            extrapolated = current + momentum * (current - previous)
            return (current, extrapolated, self.precondition(gradient - extrapolated)), None

        start = iterate.subgradient, iterate.subgradient, direction
        (subgradient, _, direction), _ = lax.scan(take_dual_step, start, momenta.astype(np.float32))
        errors = self.coordinates.convert_to_errors(gradient - subgradient)
        return Update(_PrimalDual(iterate.params + rate * direction, subgradient), None, errors)


class OptaxRule(_PublicRule):
    """An optax optimiser on the gradient that it would get in an exact fit. It ignores `rate`."""

    solver: Optax

    def init(self, start: Terms, coordinates: Coordinates) -> tuple[_PrimalDual, Any]:
        iterate, _ = super().init(start, coordinates)
        try:
            optimiser = self._build_optimiser()
            change, _ = trace_update(optimiser, iterate.params, ())
            if change.shape != iterate.params.shape:
                raise ValueError(f"its update has shape {change.shape}")
        except Exception as error:
            raise ValueError(
                f"a sampled fit has one gradient and no objective value, and cannot run "
                f"{self.solver!r} on that: {error}"
            ) from error
        return iterate, optimiser.init(iterate.params)

    def step(self, iterate: _PrimalDual, state: Any, errors: Terms, rate: Array) -> Update:
        params, gradient = iterate.params, self.coordinates.convert_to_gradient(errors)
        descent = self.penalty.compute_subgradient(params, -gradient)
        change, state = call_update(self._build_optimiser(), descent, state, params)
        moved = params + change.astype(params.dtype)
        moved = jnp.where(self.penalty.find_sign_changes(params, descent, moved), 0, moved)
        errors = self.coordinates.convert_to_errors(-descent)
        return Update(_PrimalDual(moved, descent + gradient), state, errors)

    def _build_optimiser(self) -> Transformation:
        settings = {**self.solver.numbers, **dict(self.solver.options)}
        return build_optimiser(self.solver.optimiser, settings)


def _limit_rate(rate: Array, squared_norm: Array, size: int) -> Array:
    """Reduce `rate` so that a step along a direction of this norm stays in the trust region."""
    radius = _TRUST_RADIUS * max(size, _MIN_TRUST_SIZE) ** 0.5
    return jnp.minimum(rate, radius * lax.rsqrt(jnp.maximum(squared_norm, 1e-30)))


def _precondition(site_count: int, rule: ProximalGradient, gradient: Array) -> Array:
    return rule.precondition(gradient)


def _set_to_zero(
    params: np.ndarray, is_zero: np.ndarray, coordinates: Coordinates, targets: Terms
) -> np.ndarray:
    """Set `params` to 0 where `is_zero`, and add the removed couplings' mean to the fields."""
    site_count, width = coordinates.code_shape
    removed = unflatten_terms(np.where(is_zero, params, 0), site_count, width).quadratic
    mean_fields = removed @ coordinates.to_code.push_moments(targets).linear
    return np.where(is_zero, 0, params + flatten_terms(Terms(mean_fields, 0 * removed), site_count))
