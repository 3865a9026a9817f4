"""Assembles the results of a sweep into a data frame with a row for each grid point."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxent.driver.status import Status, is_success
from jaxent.sweeps.columns import STATUS_NAMES
from jaxent.sweeps.grid import Group
from jaxent.sweeps.problems import remove_padding
from jaxent.sweeps.program import Program
from jaxent.sweeps.results import GroupResults

# The column that `build_frame` consumes to remove padding. Checkpoints store it under this name.
_LENGTHS_COLUMN = "padding.lengths"
_RESERVED_COLUMNS = ("status", "success", "message", _LENGTHS_COLUMN)


class RowBlock(NamedTuple):
    """The results of some rows of the frame.

    Attributes:
        rows: The flat index of each row in the full grid.
        columns: For each column, an array with an entry for each row, or one value for all rows.
    """

    rows: np.ndarray
    columns: Mapping[str, np.ndarray | int | str]


def validate_column_names(
    setting_names: Collection[str], results: Collection[GroupResults]
) -> None:
    """Raise `ValueError` if two columns of the frame would have the same name."""
    result_names = {name for group in results for name in group.columns} - {"status"}
    if reserved := (result_names | set(setting_names)) & set(_RESERVED_COLUMNS):
        raise ValueError(f"the column name {reserved.pop()!r} is reserved; use another name")
    if duplicates := result_names & set(setting_names):
        raise ValueError(
            f"{duplicates.pop()!r} names both a setting and a result; rename the result"
        )


def list_rejected_blocks(
    groups: Sequence[Group], programs: Sequence[Program | ValueError]
) -> list[RowBlock]:
    """Return the rows of each group for which the swept function raised `ValueError`."""
    return [
        RowBlock(
            group.to_frame_rows(np.arange(group.size)),
            {"status": int(Status.INVALID), "message": str(error)},
        )
        for group, error in zip(groups, programs, strict=True)
        if isinstance(error, ValueError)
    ]


def list_finished_blocks(results: Iterable[GroupResults]) -> list[RowBlock]:
    """Return the rows of each computed group."""
    return [build_block(r.group, np.arange(r.group.size), r.columns) for r in results]


def build_block(group: Group, indices: np.ndarray, columns: Mapping[str, np.ndarray]) -> RowBlock:
    """Return the rows of the grid points of `group` that have these `indices` and `columns`."""
    if (lengths := group.take_padded_lengths(indices)) is not None:
        columns = {**columns, _LENGTHS_COLUMN: lengths}
    return RowBlock(group.to_frame_rows(indices), columns)


def build_frame(labels: Mapping[str, pd.Series], blocks: Iterable[RowBlock]) -> pd.DataFrame:
    """Build the frame in grid order, with columns for the settings, the results and the status."""
    results = pd.concat(
        pd.DataFrame(_to_cells(columns), rows, copy=False) for rows, columns in blocks
    ).sort_index()
    if results.index.has_duplicates:
        results = results[~results.index.duplicated()]
    grid_shape = [len(series) for series in labels.values()]
    indices_by_setting = np.unravel_index(results.index.to_numpy(), grid_shape)
    results = results.reset_index(drop=True)
    settings = {
        name: series.array.take(indices)
        for (name, series), indices in zip(labels.items(), indices_by_setting, strict=True)
    }
    codes = results.pop("status").to_numpy()
    status_columns = {
        "status": pd.Categorical.from_codes(codes, STATUS_NAMES),
        "success": is_success(codes),
    }
    if "message" in results:
        status_columns["message"] = results.pop("message").fillna("")
    return pd.DataFrame({**settings, **results, **status_columns}, copy=False)


def _to_cells(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Convert each array with several axes to a 1-D object array of its rows, without padding."""
    cells = dict(columns)
    lengths = cells.pop(_LENGTHS_COLUMN, None)
    for name, data in cells.items():
        if np.ndim(data) > 1:
            rows = data if lengths is None else map(remove_padding, data, lengths)
            cells[name] = np.fromiter(rows, object, len(data))
    return cells
