"""Converts and validates observed data. Under a trace, only shapes can be validated."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxent.execution.precision import as_float, get_array_namespace
from jaxent.models.array_ops import Matrix, SparseMatrix
from jaxent.typing import Array, ArrayLike, Scalar
from jaxent.validation import broadcast_shapes

ColumnLabels: TypeAlias = tuple[Hashable, ...]


def require_all(
    is_valid: Array | np.generic, values: Scalar, name: str, requirement: str, source: Any = None
) -> None:
    """Raise `ValueError` at the first False entry of `is_valid`, unless it is traced.

    Args:
        is_valid: The condition for each entry.
        values: The values to quote in the message. They broadcast to the shape of `is_valid`.
        name: The name of the argument.
        requirement: The words that follow "must be" in the message.
        source: The raw argument. If it is a data frame, the message uses its labels.
    """
    if isinstance(is_valid, jax.core.Tracer) or is_valid.all():
        return
    index = np.unravel_index(is_valid.argmin(), is_valid.shape)
    location = f"[{', '.join(map(str, index))}]" if index else ""
    if get_column_labels(source) is not None:
        location = f" in row {source.index[index[0]]}, column {source.columns[index[1]]!r},"
    value = np.broadcast_to(values, is_valid.shape)[index]
    raise ValueError(f"{name}{location} is {value:g}, and must be {requirement}")


def broadcast_batch_shapes(**batch_shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast the batch shapes of the named arguments, or raise `ValueError` naming them."""
    batched = {name: shape for name, shape in batch_shapes.items() if shape}
    return broadcast_shapes(f"the batch axes of {' and '.join(batched)}", *batched.values())


def get_column_labels(frame: Any) -> ColumnLabels | None:
    """Return the column labels of a pandas data frame, or None for any other value."""
    return tuple(frame.columns) if hasattr(frame, "columns") and hasattr(frame, "index") else None


def order_by_labels(values: Any, labels: ColumnLabels | None, name: str) -> Any:
    """Order a frame's columns, or stack a mapping's values on a last axis, by `labels`.

    `values` is returned unchanged if it has no keys, or if `labels` is None.
    """
    if labels is None or not hasattr(values, "keys"):
        return values
    if set(values.keys()) != set(labels):
        raise ValueError(f"{name} must have the labels {list(labels)}, not {list(values.keys())}")
    if get_column_labels(values) is not None:
        return values[list(labels)]
    stacked = as_float([values[label] for label in labels], name)
    return get_array_namespace(stacked).moveaxis(stacked, 0, -1)


def read_finite(values: ArrayLike | None, name: str) -> Array:
    """Convert the argument `name` to an array of finite floats."""
    if values is None:
        raise ValueError(f"{name} must be an array of real numbers, not None")
    array = as_float(values, name)
    require_all(get_array_namespace(array).isfinite(array), array, name, "finite", values)
    return array


def read_features(features: ArrayLike | SparseMatrix) -> Matrix:
    """Convert `features` to a finite array with at least one axis, or to a finite CSR array."""
    if not sparse.issparse(features):
        matrix = read_finite(features, "features")
        if not matrix.ndim:
            raise ValueError("features must be an array, not a scalar")
        return matrix
    return _read_sparse_features(features)


def read_weights(
    weights: ArrayLike | None, count: int, name: str, unit: str
) -> Float[Array, "*batch count"]:
    """Return `count` non-negative weights that are not all zero. None gives ones.

    `unit` is the plural noun for the weighted items in error messages, such as `"rows"`.
    """
    if weights is None:
        return np.ones(count)
    array = as_float(weights, name)
    if array.shape[-1:] != (count,):
        raise ValueError(f"{name} has shape {array.shape}, but there are {count} {unit}")
    require_all((array >= 0) & (array < np.inf), array, name, "finite and not negative")
    if isinstance(array, np.ndarray) and not array.any(axis=-1).all():
        raise ValueError(f"{name} gives all the {unit} a weight of zero")
    return array


def read_normalised_weights(
    weights: ArrayLike | None, count: int, unit: str
) -> Float[Array, "*batch count"]:
    """Return the argument `weights`, validated by `read_weights` and scaled to sum to 1."""
    array = read_weights(weights, count, "weights", unit)
    # A traced negative weight cannot raise, so it becomes NaN and the fit's status is INVALID.
    masked = get_array_namespace(array).where(array >= 0, array, np.nan)
    return masked / array.sum(-1, keepdims=True)


def read_indices(values: ArrayLike, size: int, name: str) -> Int[Array, "..."]:
    """Convert `values` to integers in `range(size)`. A traced value out of range becomes -1."""
    array = as_float(values, name)
    xp = get_array_namespace(array)
    is_valid = (array >= 0) & (array < size) & (xp.floor(array) == array)
    require_all(is_valid, array, name, f"an integer from 0 to {size - 1}")
    return xp.where(is_valid, array, -1).astype(np.int32)


def _read_sparse_features(features: SparseMatrix) -> sparse.csr_array:
    if features.ndim != 2 or features.dtype.kind == "c":
        raise ValueError("sparse features must be real, with two axes")
    entries = sparse.coo_array(features, dtype=float)
    for entry in np.flatnonzero(~np.isfinite(entries.data))[:1]:
        location, value = f"{entries.row[entry]}, {entries.col[entry]}", entries.data[entry]
        raise ValueError(f"features[{location}] is {value}, and must be finite")
    return entries.tocsr()
