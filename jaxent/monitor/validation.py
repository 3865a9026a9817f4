"""Checks on the monitor's arguments."""

from collections.abc import Callable

import numpy as np

from jaxent.execution.precision import as_float, is_traced, require_concrete
from jaxent.typing import Array
from jaxent.validation import locate_by_axes, require_finite


def validate_volumes(values: object, name: str, missing: bool = False, **axes: int | None) -> Array:
    """Convert traffic volumes to finite, non-negative floats. If traced, check only the shape.

    Args:
        values: The argument.
        name: Its name, for error messages.
        missing: Whether NaN may stand for a missing value.
        **axes: The name and length of each axis. A length of None allows any.
    """
    return require_volumes(as_float(values, name), name, missing, **axes)


def require_volumes(values: Array, name: str, missing: bool = False, **axes: int | None) -> Array:
    """Apply the checks of `validate_volumes` to a float array, which stays on its device."""
    if values.ndim != len(axes) or any(
        size not in (None, actual) for size, actual in zip(axes.values(), values.shape, strict=True)
    ):
        expected = " × ".join(f"{size or ''} {axis}s".strip() for axis, size in axes.items())
        raise ValueError(f"{name} has shape {values.shape}, and must be {expected or 'one number'}")
    if not is_traced(values) or isinstance(values, np.ndarray):
        require_finite(values, name, locate_by_axes(*axes), non_negative=True, allow_nan=missing)
    return values


def validate_noise(noise: object, link_count: int) -> Array | None:
    """Convert `noise`, which is None, one number or one for each link, to one for each link."""
    if noise is None:
        return None
    stds = as_float(noise, "noise")
    return require_volumes(
        stds if stds.ndim else stds * np.ones(link_count), "noise", link=link_count
    )


def as_concrete_array(values: object, name: str) -> np.ndarray:
    """Convert an argument that cannot be traced to a NumPy array, of any dtype."""
    require_concrete(values, name)
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array, but is ragged") from None


def require_callback(callback: Callable[..., object] | None, name: str) -> None:
    """Raise `TypeError` unless `callback` is callable or None."""
    if callback is not None and not callable(callback):
        raise TypeError(f"{name} must be a function or None, not {type(callback).__name__}")
