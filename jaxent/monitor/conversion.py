"""Argument conversions for the topology and the counters, which must not import JAX."""

import numbers
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

_Item = TypeVar("_Item")


def convert_to_list(items: Iterable[_Item], name: str) -> list[_Item]:
    """Convert the argument `name` to a list, or raise `TypeError`."""
    if not np.iterable(items):
        raise TypeError(f"{name} must be a list, not {type(items).__name__}")
    return list(items)


def convert_to_floats(values: ArrayLike, name: str) -> np.ndarray:
    """Copy the argument `name` to a float64 array, or raise `ValueError`."""
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a dense, concrete array of real numbers") from None


def is_real_number(value: object) -> bool:
    """Return True if `value` is one Python or NumPy real number."""
    return isinstance(value, numbers.Real)
