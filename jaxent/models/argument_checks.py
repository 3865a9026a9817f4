"""Checks on arguments that several models share."""

from collections.abc import Callable, Mapping, Set
from typing import TypeAlias

import numpy as np

from jaxent.execution.precision import as_float, is_traced, require_concrete
from jaxent.problem.families.base import Family
from jaxent.problem.families.bounded import Bounded
from jaxent.problem.families.free_total import FreeTotal
from jaxent.typing import Array, Scalar
from jaxent.validation import require_finite

RatioBounds: TypeAlias = tuple[Scalar | None, Scalar | None]
"""The minimum and maximum ratio of a mass to its prior. None means no bound."""


def is_concrete_unbatched(values: Array, ndim: int = 1) -> bool:
    """Return True if `values` is not traced and has only its `ndim` core axes.

    Only such values are validated on the host. Traced or batched values that are invalid are
    reported through the status of the fit.
    """
    return values.ndim == ndim and not is_traced(values)


def require_positive_mass(values: Array, name: str, locate: Callable[[int], str]) -> None:
    """Raise `ValueError` unless the vector `values` is finite, non-negative and not all 0."""
    if not (values.min() >= 0 and 0 < values.max() < np.inf):
        require_finite(values, name, locate, non_negative=True)
        raise ValueError(f"{name} is 0 everywhere, and must have a positive entry")


def make_rng(seed: int | np.random.Generator | None) -> np.random.Generator:
    """Return a NumPy generator for the argument `seed`, or raise `ValueError`."""
    require_concrete(seed, "seed")
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(f"seed must be an integer, 0 or more, not {seed!r}") from None


def build_family(bounds: RatioBounds | None) -> Family:
    """Validate `bounds`, and return the family that enforces them on each mass / prior ratio."""
    if bounds is None:
        return FreeTotal()
    rule = "bounds must be a pair (low, high) of ratios with 0 <= low <= high; either may be None"
    try:
        if isinstance(bounds, Mapping | Set):
            raise TypeError
        raw_low, raw_high = bounds
    except (TypeError, ValueError):
        raise ValueError(rule if is_traced(bounds) else f"{rule}. Got {bounds!r}") from None
    low = as_float(0 if raw_low is None else raw_low, "bounds")
    high = as_float(np.inf if raw_high is None else raw_high, "bounds")
    if low.ndim or high.ndim:
        raise ValueError(f"{rule}. Each must be a scalar, which applies to every row or cell")
    if not is_traced((low, high)) and not (0 <= low <= high and low < np.inf and high > 0):
        raise ValueError(f"{rule}. Got {bounds!r}")
    return Bounded(low, high)
