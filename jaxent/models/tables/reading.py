"""Converts a user's array, Series or DataFrame to flat cell values and a `Layout`."""

import dataclasses
import math
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from jaxent.execution.precision import as_device_float, require_concrete
from jaxent.models import labels
from jaxent.models.tables.layout import Layout, MarginKey, TableLike, split_margin_key
from jaxent.typing import Array
from jaxent.validation import validate_integer

MAX_CELLS = 2**28


def read_table(
    table: TableLike,
    margin_keys: Sequence[MarginKey],
    value_column: Hashable | None,
    batch_ndim: int,
    name: str,
) -> tuple[Array, Layout]:
    """Read the argument `name` as a table.

    A DataFrame is read as a two-way table if `value_column` is None and `margin_keys` contain only
    axis numbers and the names of its two axes. Otherwise it is read as a long frame.

    Returns:
        The cell values, of shape `(*batch, cells)`, and the layout. A cell with no row is 0.
    """
    require_concrete(batch_ndim, "batch_ndim")
    batch_ndim = validate_integer(batch_ndim, "batch_ndim")
    if value_column is not None and not isinstance(table, pd.DataFrame):
        raise ValueError(f"value names a column, but {name} is not a DataFrame")
    if not isinstance(table, pd.DataFrame | pd.Series):
        return _read_array(table, batch_ndim, name)
    if batch_ndim or table.empty:
        raise ValueError(f"{name} is labelled, so it must not be empty, and batch_ndim must be 0")
    if isinstance(table, pd.Series):
        options = {"allow_duplicates": True} if isinstance(table.index, pd.MultiIndex) else {}
        return _read_rows(table.index.to_frame(**options), table, name, "series")
    variables = [variable for key in margin_keys for variable in split_margin_key(key)]
    if value_column is None:
        axis_names = table.index.name, table.columns.name
        if all(isinstance(v, int | np.integer) or v in axis_names for v in variables):
            return _read_two_way_frame(table, name)
        value_column = _infer_value_column(table, variables, name)
    column = labels.get_column(table, value_column)
    values, layout = _read_rows(table.drop(columns=[value_column]), column, name, "long")
    return values, dataclasses.replace(layout, value_position=table.columns.get_loc(value_column))


def _read_array(table: TableLike, batch_ndim: int, name: str) -> tuple[Array, Layout]:
    # The size is checked before the conversion, which copies the array.
    if isinstance(shape := getattr(table, "shape", None), tuple):
        _require_within_cell_limit(shape, name)
    values = as_device_float(table, name)
    if values.ndim <= batch_ndim or not values.size:
        raise ValueError(
            f"{name} has shape {values.shape}, but must have at least one cell, and more axes "
            f"than batch_ndim={batch_ndim}"
        )
    return values.reshape(*values.shape[:batch_ndim], -1), Layout(values.shape[batch_ndim:])


def _read_two_way_frame(frame: pd.DataFrame, name: str) -> tuple[np.ndarray, Layout]:
    for axis in frame.axes:
        if axis.has_duplicates:
            label = labels.format_label(axis[axis.duplicated()][0])
            raise ValueError(f"{name} has the label {label} twice")
    hint = "(for a long frame, name the value column with value=)"
    columns = [
        labels.read_numeric_column(column, f"column {label!r} of {name} {hint}")
        for label, column in frame.items()
    ]
    layout = Layout(frame.shape, (frame.index.name, frame.columns.name), tuple(frame.axes), "wide")
    return np.column_stack(columns).ravel(), layout


def _infer_value_column(frame: pd.DataFrame, variables: list[Hashable], name: str) -> Hashable:
    """Return the only numeric column of `frame` that is not among `variables`."""
    for variable in variables:
        labels.get_column(frame, variable)  # Raises if a margin names an unknown column.
    candidates = [column for column in frame.select_dtypes("number") if column not in variables]
    if len(candidates) != 1:
        raise ValueError(
            f"pass value= to name the column of {name} that contains the cell values; the columns "
            f"are {labels.format_labels(frame.columns)}. If each row is one observation, pass the "
            "frame's .value_counts()"
        )
    return candidates[0]


def _read_rows(
    label_frame: pd.DataFrame, row_values: pd.Series, name: str, form: str
) -> tuple[np.ndarray, Layout]:
    """Read a table with one row for each cell, and a column of `label_frame` for each axis."""
    axis_names = tuple(row_values.index.names if form == "series" else label_frame.columns)
    if not axis_names:
        raise ValueError(f"{name} has no column of labels")
    with labels.reject_unhashable_labels(name):
        codes, levels = zip(*(pd.factorize(c) for _, c in label_frame.items()), strict=True)
    for variable, axis_codes in zip(label_frame.columns, codes, strict=True):
        if axis_codes.min() < 0:
            row = labels.format_label(row_values.index[axis_codes.argmin()])
            raise ValueError(f"row {row} of {name} has no value for {variable}")
    sizes = tuple(map(len, levels))
    _require_within_cell_limit(sizes, f"{name}, with the axes {labels.format_labels(axis_names)},")
    cells = np.asarray(np.ravel_multi_index(codes, sizes))
    layout = Layout(sizes, axis_names, levels, form, cells, row_values.index, row_values.name)
    if (is_duplicate := pd.Index(cells).duplicated()).any():
        raise ValueError(
            f"{name} has more than one row for {layout.describe_entry(cells[is_duplicate][0])}; "
            "sum them with groupby, or use rake to weight each row separately"
        )
    values = np.zeros(math.prod(sizes))
    values[cells] = labels.read_numeric_column(row_values, name)
    return values, layout


def _require_within_cell_limit(shape: Sequence[int], name: str) -> None:
    if math.prod(shape) > MAX_CELLS:
        raise ValueError(
            f"{name} has {math.prod(shape):,} cells, and the limit is {MAX_CELLS:,}. "
            "If the table is sparse, use rake with one row for each non-zero cell"
        )
