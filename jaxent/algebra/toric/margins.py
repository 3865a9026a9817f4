"""The features of a log-linear model on a contingency table."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from jaxent.algebra.inputs import MAX_ENTRIES, to_object_array
from jaxent.validation import validate_integer

Margins: TypeAlias = Sequence[Sequence[int] | int]


def margin_features(shape: Sequence[int], margins: Margins) -> NDArray[np.int_]:
    """Build an indicator feature for each entry of each margin of a table.

    Args:
        shape: The shape of the table.
        margins: The axes of each margin that the model preserves, such as `[(0, 1), (2,)]`. An
            integer stands for a margin with one axis.

    Returns:
        A matrix of zeros and ones, shape `(cells, features)`, with cells in row-major order.

    Raises:
        ValueError: If a margin repeats an axis or has one that is out of range, or if the matrix
            would have more than 2,000,000 entries.

    Example:
        >>> from jaxent import algebra
        >>> algebra.margin_features((2, 2), [0, 1])
        array([[1, 0, 1, 0],
               [1, 0, 0, 1],
               [0, 1, 1, 0],
               [0, 1, 0, 1]])
    """
    if not np.iterable(shape):
        raise TypeError(f"shape must be a sequence of axis sizes such as (2, 3), not {shape!r}.")
    if not np.iterable(margins):
        raise TypeError(f"margins must be a sequence such as [(0, 1), (2,)], not {margins!r}.")
    shape = [validate_integer(size, "Each size in the table's shape", 1) for size in shape]
    margin_axes = [_parse_axes(margin, len(shape)) for margin in margins]
    margin_sizes = [math.prod(shape[axis] for axis in axes) for axes in margin_axes]
    cell_count, feature_count = math.prod(shape), sum(margin_sizes)
    if cell_count * max(feature_count, 1) > MAX_ENTRIES:
        raise ValueError(
            f"{cell_count:,} cells × {feature_count:,} margin entries exceeds the limit of "
            f"{MAX_ENTRIES:,}."
        )
    indices = np.indices(shape).reshape(len(shape), cell_count)
    blocks = [
        np.ravel_multi_index(tuple(indices[axes]), [shape[axis] for axis in axes])[:, None]
        == np.arange(size)
        for axes, size in zip(margin_axes, margin_sizes, strict=True)
        if axes
    ]
    return np.hstack([np.empty((cell_count, 0), dtype=int), *blocks])


def _parse_axes(margin: Sequence[int] | int, ndim: int) -> list[int]:
    """Validate the axes of one margin, and return them as non-negative integers."""
    entries = np.atleast_1d(to_object_array(margin, "margins")).tolist()
    axes = [validate_integer(axis, "Each axis in margins", -ndim) for axis in entries]
    if any(axis >= ndim for axis in axes) or len({axis % ndim for axis in axes}) < len(axes):
        raise ValueError(f"margins: {margin} must name distinct axes of a {ndim}-way table.")
    return [axis % ndim for axis in axes]
