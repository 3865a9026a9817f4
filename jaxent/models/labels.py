"""Reads pandas columns, matches rows by label, and formats labels for error messages."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxent.execution.precision import as_float
from jaxent.typing import Array, ArrayLike

RowValues: TypeAlias = ArrayLike | pd.Series
"""One value for each row. A Series is matched to the rows by its index."""

# Non-negative integer labels below this limit are used directly as codes.
_MAX_DIRECT_CODE = 4096
# The number of rows inspected to decide whether equal labels are the same Python object.
_PROBE_ROW_COUNT = 1024
_MAX_LABELS_IN_MESSAGE = 12


def format_label(label: object) -> str:
    """Format a label as a Python literal, without NumPy's scalar type names."""
    if isinstance(label, tuple):
        return f"({', '.join(map(format_label, label))})"
    return repr(label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label)


def format_labels(labels: Sequence[object]) -> str:
    """Format `labels` as a comma-separated list, truncated if it is long."""
    suffix = ", ..." if len(labels) > _MAX_LABELS_IN_MESSAGE else ""
    return ", ".join(map(format_label, labels[:_MAX_LABELS_IN_MESSAGE])) + suffix


def format_level(variables: Sequence[Hashable], level: Sequence[object]) -> str:
    """Format one label for each of `variables`, as in `sex='f', age=3`."""
    pairs = zip(variables, level, strict=True)
    return ", ".join(f"{variable}={format_label(label)}" for variable, label in pairs)


def get_column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """Return the column `name` of `frame`. Raise `ValueError` if it is missing or duplicated."""
    if not pd.api.types.is_hashable(name) or name not in frame.columns:
        raise ValueError(
            f"there is no column {format_label(name)} among {format_labels(frame.columns)}"
        )
    if isinstance(column := frame[name], pd.DataFrame):
        raise ValueError(f"there is more than one column {format_label(name)}")
    return column


def read_numeric_column(column: pd.Series, name: str) -> Array:
    """Convert `column` to floats, with NaN for missing values."""
    try:
        if column.dtype.kind not in "biufO":
            raise ValueError(f"its dtype is {column.dtype}")
        return as_float(column.to_numpy(float, na_value=np.nan), name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must contain numbers, but {error}") from None


def align_to_index(values: RowValues, index: pd.Index | None, name: str) -> RowValues:
    """Reorder `values` to match `index`, if `values` is a Series and `index` is not None."""
    if not isinstance(values, pd.Series) or index is None or values.index.equals(index):
        return values
    if values.index.has_duplicates or index.has_duplicates:
        raise ValueError(
            f"the index of {name} differs from that of the rows, and duplicate labels prevent "
            "matching them; pass its .to_numpy() if it is already in row order"
        )
    if (positions := values.index.get_indexer(index)).min() < 0:
        raise ValueError(f"{name} has no entry for row {format_label(index[positions.argmin()])}")
    return values.take(positions)


def read_row_values(
    values: RowValues, index: pd.Index, name: str, match_labels: bool = True
) -> Array:
    """Convert `values` to floats of shape `(..., len(index))`.

    A Series is reordered to match `index` if `match_labels` is True.
    """
    values = align_to_index(values, index if match_labels else None, name)
    if isinstance(values, pd.Series):
        array = read_numeric_column(values, name)
    else:
        array = as_float(values, name)
    if array.shape[-1:] != (len(index),):
        raise ValueError(f"{name} has shape {array.shape}, but there are {len(index):,} rows")
    return array


@contextlib.contextmanager
def reject_unhashable_labels(name: str) -> Iterator[None]:
    """Convert the `TypeError` from hashing a label to a `ValueError` that names its source."""
    try:
        yield
    except TypeError as error:
        raise ValueError(
            f"{name} must contain labels such as strings or numbers: {error}"
        ) from None


def find_level_indices(columns: Sequence[pd.Series], levels: Sequence[tuple]) -> np.ndarray:
    """Return, for each row of a sample, the index in `levels` of its labels in `columns`.

    Raises:
        ValueError: A row has a missing label, or labels that are not in `levels`.
    """
    # After each column, both arrays number the distinct label combinations of the columns so far.
    row_codes, level_codes = None, np.zeros(len(levels), np.int64)
    for column, level_labels in zip(columns, zip(*levels, strict=True), strict=True):
        index_by_label = {label: i for i, label in enumerate(dict.fromkeys(level_labels))}
        with reject_unhashable_labels(f"column {format_label(column.name)}"):
            codes, column_labels = _factorize_column(column)
            # The final -1 is selected by the code -1 of a missing value.
            lookup = [*(index_by_label.get(label, -1) for label in column_labels), -1]
        indices = np.array(lookup, np.int32).take(codes)
        if indices.min() < 0:
            raise _build_unmatched_row_error([column], int(indices.argmin()), list(index_by_label))
        label_count = len(index_by_label)
        level_keys = level_codes * label_count + [index_by_label[label] for label in level_labels]
        level_codes, unique_keys = pd.factorize(level_keys)
        if row_codes is not None:
            row_keys = row_codes.astype(np.int64) * label_count + indices
            indices = pd.Index(unique_keys).get_indexer(row_keys)
            if indices.min() < 0:
                raise _build_unmatched_row_error(columns, int(indices.argmin()), levels)
        row_codes = indices
    return np.asarray(row_codes, np.int32)


def _factorize_column(column: pd.Series) -> tuple[np.ndarray, list[Hashable]]:
    """Return an integer code for each row, and the label of each code.

    Unlike those of `pandas.factorize`, the labels may be duplicated or unused. A missing value has
    the code -1, or a code whose label is itself missing.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes, list(column.dtype.categories)
    if isinstance(column.array, pd.arrays.NumpyExtensionArray):
        values = np.asarray(column.array)
        is_non_negative_integer = values.dtype.kind == "i" and values.min() >= 0
        if is_non_negative_integer and (maximum := values.max()) < _MAX_DIRECT_CODE:
            return values, list(range(int(maximum) + 1))
        if values.dtype.hasobject:
            # Equal labels are usually the same object, and addresses hash faster than strings.
            addresses = np.frombuffer(values.tobytes(), np.intp)
            if len(pd.unique(addresses[:_PROBE_ROW_COUNT])) < _PROBE_ROW_COUNT // 4:
                codes, unique_addresses = pd.factorize(addresses, size_hint=_PROBE_ROW_COUNT)
                row_by_code = np.empty(len(unique_addresses), np.intp)
                row_by_code[codes] = np.arange(len(codes))
                return codes, list(values[row_by_code])
    codes, labels = pd.factorize(column)
    return codes, list(labels)


def _build_unmatched_row_error(
    columns: Sequence[pd.Series], row_index: int, levels: Sequence[object]
) -> ValueError:
    names = [column.name for column in columns]
    labels = [column.iloc[row_index] for column in columns]
    row = f"row {format_label(columns[0].index[row_index])} of the sample"
    if columns[0].isna().iloc[row_index]:
        return ValueError(f"{row} has no value for {names[0]}; fill it in, or drop the row")
    return ValueError(
        f"{row} has {format_level(names, labels)}, which has no target; "
        f"the targets are for {format_labels(levels)}"
    )
