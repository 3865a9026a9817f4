"""Abstract evaluation of optax optimisers, to find how each must be called."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxent.problem.shapes import FeatureVector, FloatScalar
from jaxent.solvers.base import SolverState

# optax is slow to import.
if TYPE_CHECKING:
    from optax import GradientTransformation as Transformation
else:
    Transformation = object

Objective: TypeAlias = Callable[[FeatureVector], FloatScalar]
_Params: TypeAlias = FeatureVector | jax.ShapeDtypeStruct

# Most optimisers ignore extra arguments that they do not use, but sam and line searches raise.
_ARGUMENT_SETS = (
    ("value", "grad", "value_fn", "obj_fn", "grad_fn"),
    ("value", "grad", "value_fn"),
    ("grad_fn",),
    (),
)


def build_optimiser(
    optimiser: Callable[..., Transformation] | Transformation, settings: Mapping[str, Any]
) -> Transformation:
    """Return the gradient transformation of a factory, or of an optimiser object."""
    import optax

    transformation = optimiser(**settings) if callable(optimiser) else optimiser
    if not (hasattr(transformation, "init") and hasattr(transformation, "update")):
        raise TypeError(f"expected an optax.GradientTransformation, not {transformation!r}")
    return optax.with_extra_args_support(transformation)


def build_extra_arguments(
    names: tuple[str, ...], value: FloatScalar, gradient: FeatureVector, objective: Objective
) -> dict[str, Any]:
    """Return the keyword arguments of an optimiser's `update` that are listed in `names`."""
    arguments = {
        "value": value,
        "grad": gradient,
        "value_fn": objective,
        "obj_fn": objective,
        "grad_fn": lambda params, _step: jax.grad(objective)(params),
    }
    return {name: arguments[name] for name in names}


def call_update(
    transformation: Transformation, *arguments: Any, **keywords: Any
) -> tuple[FeatureVector, SolverState]:
    """Call an optimiser's `update`, which may rely on implicit dtype and rank promotion."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return transformation.update(*arguments, **keywords)


def trace_update(
    transformation: Transformation, params: _Params, names: tuple[str, ...]
) -> tuple[jax.ShapeDtypeStruct, SolverState]:
    """Return the shapes and dtypes of the first update and of the state after it."""

    def compute_update(params: FeatureVector) -> tuple[FeatureVector, SolverState]:
        arguments = build_extra_arguments(names, params.sum(), params, lambda x: jnp.sum(x * x))
        return call_update(transformation, params, transformation.init(params), params, **arguments)

    return jax.eval_shape(compute_update, jax.ShapeDtypeStruct(params.shape, params.dtype))


def find_argument_names(transformation: Transformation, params: _Params) -> tuple[str, ...]:
    """Return the names of the extra arguments that the optimiser's `update` accepts."""
    for names in _ARGUMENT_SETS[:-1]:
        try:
            trace_update(transformation, params, names)
        except TypeError as error:
            if "unexpected keyword argument" not in str(error).lower():
                raise
        else:
            return names
    return _ARGUMENT_SETS[-1]


def requires_only_value(transformation: Transformation, params: _Params) -> bool:
    """Return True if `update` requires the objective's value, and no other extra argument."""

    def can_trace(*names: str) -> bool:
        try:
            trace_update(transformation, params, names)
        except (TypeError, ValueError, KeyError):
            return False
        return True

    return not can_trace() and can_trace("value")


@functools.lru_cache(maxsize=256)
def find_static_settings(
    factory: Callable[..., Transformation],
    names: tuple[str, ...],
    options: tuple[tuple[str, Any], ...],
) -> frozenset[str]:
    """Return the float settings among `names` that the optimiser cannot take as tracers.

    Args:
        factory: A function that returns an optimiser.
        names: The settings with float values.
        options: The other settings, as `(name, value)` pairs.
    """

    def needs_concrete_value(traced_names: tuple[str, ...]) -> bool:
        def trace_settings(values: dict[str, jax.Array]) -> None:
            settings = {**dict(options), **dict.fromkeys(names, 0.5), **values}
            transformation = build_optimiser(factory, settings)
            find_argument_names(transformation, jax.ShapeDtypeStruct((2,), jnp.result_type(float)))

        try:
            jax.eval_shape(trace_settings, dict.fromkeys(traced_names, 0.5))
        except Exception:
            # An error that the real settings also cause is reported when the solver starts.
            return True
        return False

    if not names or not needs_concrete_value(names):
        return frozenset()
    return frozenset(name for name in names if needs_concrete_value((name,)))
