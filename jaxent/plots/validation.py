"""Checks on the arguments of the plotting functions."""

from collections.abc import Mapping
from typing import TypeVar

import jax
import numpy as np

from jaxent.execution.precision import as_float

_T = TypeVar("_T")


def to_numpy(values: object, name: str, ndim: int | None = None) -> np.ndarray:
    """Convert the argument `name` to a concrete float array with `ndim` axes (if None, any)."""
    array = as_float(values, name)
    if isinstance(array, jax.core.Tracer):
        raise TypeError(f"{name} is a traced value. Plot outside jax.jit, jax.vmap and jax.grad.")
    if not array.size or array.ndim != (ndim or max(array.ndim, 1)):
        expected = f"a non-empty {ndim}-D array" if ndim else "a non-empty array"
        actual = "None" if values is None else f"shape {array.shape}"
        raise ValueError(f"{name} must be {expected}, not {actual}")
    return np.asarray(array)


def validate_labelled(values: _T | Mapping[str, _T], name: str, kind: type[_T]) -> dict[str, _T]:
    """Return an instance of `kind` or a mapping of them as a dictionary, by default labelled ""."""
    values_by_label = dict(values) if isinstance(values, Mapping) else {"": values}
    if not values_by_label:
        raise ValueError(f"{name} must not be empty")
    for value in values_by_label.values():
        if not isinstance(value, kind):
            raise TypeError(
                f"{name} must be a {kind.__name__} or a mapping from labels to {kind.__name__} "
                f"instances, not {type(value).__name__}"
            )
    return values_by_label
