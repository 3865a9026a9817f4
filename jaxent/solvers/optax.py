"""An adapter from any optax optimiser to a solver."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxent.problem.dual import Dual, Point
from jaxent.problem.shapes import BoolScalar, FeatureVector, FloatScalar
from jaxent.pytree import is_float_leaf, static_field
from jaxent.solvers.base import Displacement, IncrementMap, Solver, SolverState, format_setting
from jaxent.solvers.line_search import apply_change
from jaxent.solvers.optax_protocol import (
    Transformation,
    build_extra_arguments,
    build_optimiser,
    call_update,
    find_argument_names,
    find_static_settings,
    requires_only_value,
    trace_update,
)
from jaxent.typing import Array, Scalar

# Bounds the estimated optimality gap where the curvature underflows.
_MIN_CURVATURE = 1e-12


class _State(NamedTuple):
    """The optimiser's state, and whether it assumes a minimum of 0 (None if it never does)."""

    optimiser_state: SolverState
    assumes_zero_minimum: BoolScalar | None


class Optax(Solver):
    """A solver that runs an optax optimiser on the dual, without rescaling the features.

    An optimiser that assumes a minimum of 0, such as `optax.polyak_sgd` by default, receives an
    estimate of the optimality gap as the objective's value, because the dual can be negative.

    Args:
        optimiser: A factory such as `optax.adam`, or an optimiser such as `optax.adam(0.1)`.
            Each new optimiser object is compiled again, so prefer a factory.
        **settings: The factory's arguments. Floats can change without recompilation, except
            those that the optimiser's Python code branches on.

    Raises:
        ValueError: `optimiser` is neither a factory nor an optimiser, or is an optimiser and has
            `settings`. Settings that the factory rejects raise when a fit starts.

    Example:
        >>> import optax
        >>> import jaxent
        >>> solver = jaxent.Optax(optax.sgd, learning_rate=0.3)
        >>> jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver=solver).params.round(3)
        array([0.371])
    """

    optimiser: Callable[..., Transformation] | Transformation = static_field()
    numbers: dict[str, Scalar]
    options: tuple[tuple[str, Any], ...] = static_field()

    # `numbers` has the traced settings, and `options` the static ones. They are arguments only for
    # `replace` and for loading a saved solver.
    def __init__(
        self,
        optimiser: Callable[..., Transformation] | Transformation,
        numbers: Mapping[str, Scalar] | None = None,
        options: Iterable[tuple[str, Any]] = (),
        **settings: Any,
    ) -> None:
        if not (callable(optimiser) or hasattr(optimiser, "update")):
            raise ValueError(f"optimiser must be an optax optimiser or factory, not {optimiser!r}")
        if not isinstance(numbers, Mapping | None):
            raise ValueError(f"Optax takes settings by keyword, as in learning_rate={numbers!r}")
        if settings and not callable(optimiser):
            raise ValueError("an optimiser object takes no settings; pass its factory instead")
        settings = {k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()}
        float_settings = {
            name: value for name, value in sorted(settings.items()) if is_float_leaf(value)
        }
        other_settings = {
            name: value for name, value in sorted(settings.items()) if name not in float_settings
        }
        if unhashable := {
            name: value for name, value in other_settings.items() if not _is_hashable(value)
        }:
            optimiser = functools.partial(optimiser, **unhashable)
        options = (
            *options,
            *(item for item in other_settings.items() if item[0] not in unhashable),
        )
        if float_settings:
            for name in sorted(find_static_settings(optimiser, tuple(float_settings), options)):
                if not isinstance(float_settings[name], jax.core.Tracer) and not np.ndim(
                    float_settings[name]
                ):
                    options = (*options, (name, float(float_settings.pop(name))))
        numbers = {**(numbers or {}), **float_settings}
        vars(self).update(optimiser=optimiser, numbers=numbers, options=options)

    def __repr__(self) -> str:
        settings = (f", {k}={format_setting(v)}" for k, v in (*self.numbers.items(), *self.options))
        return f"Optax({self._get_name()}{''.join(settings)})"

    @property
    def is_gradient_descent(self) -> bool:
        """Whether the optimiser is the factory `optax.sgd`, which treats all directions alike."""
        import optax

        return self.optimiser is optax.sgd

    def init(self, dual: Dual, point: Point) -> _State:
        params = point.params
        try:
            optimiser = self._build_optimiser()
            change, shapes = trace_update(optimiser, params, find_argument_names(optimiser, params))
        except Exception as error:
            raise ValueError(
                f"Optax cannot run {self._get_name()}: {_describe_error(error)}"
            ) from error
        if jnp.shape(change) != params.shape:
            raise ValueError(
                f"Optax cannot run {self._get_name()}: its update has shape {jnp.shape(change)}, "
                f"not the multipliers' shape {params.shape}. An optimiser that aggregates "
                "per-example gradients does not apply to the dual, which has one gradient"
            )
        # A loop needs fixed dtypes and shapes, and the first update may promote or broadcast them.
        state = jax.tree.map(_cast_like, optimiser.init(params), shapes)
        if not requires_only_value(optimiser, params):
            return _State(state, None)
        return _State(state, _detect_zero_minimum(optimiser, state, params))

    def step(self, dual: Dual, point: Point, state: _State) -> tuple[Point, _State]:
        import optax

        change, state = self._compute_update(dual, point, state)
        trial_counts = optax.tree.get_all_with_path(state.optimiser_state, "num_linesearch_steps")
        passes = point.passes + sum(jnp.asarray(count, float) for _, count in trial_counts)
        if state.assumes_zero_minimum is not None:
            passes += state.assumes_zero_minimum.astype(float)
        return apply_change(dual, point, change, passes), state

    def increments(self, dual: Dual, point: Point) -> tuple[IncrementMap, int]:
        import optax

        def is_momentum(node: object) -> bool:
            return isinstance(node, optax.TraceState)

        state = self.init(dual, point)
        # Step counts and adaptive scales have no fixed point, so the step has no single Jacobian.
        if not all(map(is_momentum, jax.tree.leaves(state, is_leaf=is_momentum))):
            return super().increments(dual, point)
        structure = jax.tree.structure(state)

        def compute_change(displacement: Displacement) -> Displacement:
            displaced, momenta = dual.evaluate(point.params + displacement[0]), displacement[1:]
            change, new_state = self._compute_update(
                dual, displaced, jax.tree.unflatten(structure, momenta)
            )
            return jnp.stack([change, *map(jnp.subtract, jax.tree.leaves(new_state), momenta)])

        return compute_change, 1 + len(jax.tree.leaves(state))

    def _get_name(self) -> str:
        return getattr(getattr(self.optimiser, "func", self.optimiser), "__name__", "ready-made")

    def _build_optimiser(self) -> Transformation:
        return build_optimiser(self.optimiser, {**self.numbers, **dict(self.options)})

    def _compute_update(
        self, dual: Dual, point: Point, state: _State
    ) -> tuple[FeatureVector, _State]:
        optimiser, value = self._build_optimiser(), point.value
        if state.assumes_zero_minimum is not None:
            value = jnp.where(state.assumes_zero_minimum, _estimate_gap(dual, point), value)
        arguments = build_extra_arguments(
            find_argument_names(optimiser, point.params),
            value,
            point.gradient,
            lambda params: dual.evaluate(params).value,
        )
        change, new_state = call_update(
            optimiser, point.gradient, state.optimiser_state, point.params, **arguments
        )
        new_state = jax.tree.map(_cast_like, new_state, state.optimiser_state)
        return _cast_like(change, point.params), state._replace(optimiser_state=new_state)


def _detect_zero_minimum(
    optimiser: Transformation, state: SolverState, params: FeatureVector
) -> BoolScalar:
    """Return True if the optimiser stops at an objective value of 0, and at none above it."""

    def has_update_at(value: float) -> BoolScalar:
        gradient = jnp.ones_like(params)
        change, _ = call_update(optimiser, gradient, state, params * 0, value=jnp.asarray(value))
        return jnp.any(change != 0)

    # With a warm-up schedule, the first update is 0 at every value.
    return ~has_update_at(0.0) & (has_update_at(1e-6) | ~has_update_at(1e30))


def _estimate_gap(dual: Dual, point: Point) -> FloatScalar:
    """Return the decrease of the dual's quadratic model along the gradient."""
    gradient = point.gradient
    _, product = jax.jvp(lambda x: dual.evaluate(x).gradient, (point.params,), (gradient,))
    squared_norm = jnp.sum(gradient * gradient)
    curvature = jnp.sum(gradient * product) / jnp.where(squared_norm > 0, squared_norm, 1)
    return squared_norm / (2 * jnp.maximum(curvature, _MIN_CURVATURE))


def _describe_error(error: Exception) -> str:
    """Return the reason for an error that an optimiser raised while it was traced."""
    if isinstance(error, jax.errors.JAXTypeError):
        return "it needs a concrete value where it has a traced one; pass its settings as floats"
    if isinstance(error, AttributeError) and error.name in ("fast", "slow"):
        return "lookahead needs fast and slow parameters, and the multipliers are a single vector"
    return f"given these settings and a 1-D parameter, it raises {type(error).__name__}: {error}"


def _cast_like(value: Scalar, template: Array | jax.ShapeDtypeStruct) -> Array:
    return jnp.broadcast_to(jnp.asarray(value, template.dtype), template.shape)


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return not isinstance(value, jax.core.Tracer)
