"""Checks on arguments. This module must not import JAX, which the exact solver's workers omit."""

import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def validate_integer(value: Any, name: str, minimum: int = 0) -> int:
    """Return the argument `name` as an integer of at least `minimum`, or raise `ValueError`."""
    require_untraced(value, name)
    is_integral_float = isinstance(value, float) and value % 1 == 0
    try:
        number = int(value) if is_integral_float else operator.index(value)
    except TypeError:
        number = minimum - 1
    if number < minimum:
        raise ValueError(f"{name} must be an integer, {minimum} or more, not {value!r}")
    return number


def validate_flag(value: Any, name: str) -> bool:
    """Return the argument `name` as a `bool`, or raise `ValueError`."""
    require_untraced(value, name)
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def require_untraced(value: object, name: str) -> None:
    """Raise `ValueError` if the argument `name` is itself a JAX tracer."""
    jax = sys.modules.get("jax")
    if jax and isinstance(value, jax.core.Tracer):
        raise ValueError(
            f"{name} must be concrete, so it cannot be traced by jit, vmap or grad. Pass it as a "
            "constant or a static argument, or make the call outside the transform"
        )


def require_type(
    value: object, name: str, expected: type | tuple[type, ...], description: str = ""
) -> None:
    """Raise `TypeError` unless `value` is an instance of `expected`, which `description` names."""
    if not isinstance(value, expected):
        description = description or f"an instance of {getattr(expected, '__name__', expected)}"
        actual = f"the class {value.__name__}" if inspect.isclass(value) else type(value).__name__
        raise TypeError(f"{name} must be {description}, not {actual}")


def broadcast_shapes(description: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast `shapes`, or raise `ValueError`. `description` says whose shapes they are."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listing = ", ".join(map(str, shapes))
        raise ValueError(f"{description} do not broadcast: their shapes are {listing}") from None


def require_finite(
    values: Any,
    name: str,
    locate: Callable[..., str] | None = None,
    *,
    non_negative: bool = False,
    allow_nan: bool = False,
) -> None:
    """Raise `ValueError` at the first entry of `values` that is not finite.

    Args:
        values: A NumPy array, or a JAX array that is not traced, which stays on its device.
        name: What the user calls the array.
        locate: Maps an entry's index, as one argument for each axis, to words such as `"row 3"`.
        non_negative: Whether to reject negative entries too.
        allow_nan: Whether NaN may stand for a missing value.
    """
    is_valid = (values >= 0 if non_negative else values > -np.inf) & (values < np.inf)
    if allow_nan:
        is_valid |= values != values
    if is_valid.all():
        return
    index = tuple(map(int, np.unravel_index(int(is_valid.argmin()), np.shape(values))))
    location = locate(*index) if locate else f"index {', '.join(map(str, index))}"
    entry = f"has {values[index]} at {location}" if index else f"is {values}"
    raise ValueError(f"{name} {entry}, and must be finite{' and not negative' * non_negative}")


def locate_by_axes(*axis_names: str) -> Callable[..., str]:
    """Return a `locate` function that names each axis, as in `"state 2, feature 0"`."""
    return lambda *index: ", ".join(f"{a} {i}" for a, i in zip(axis_names, index, strict=True))
