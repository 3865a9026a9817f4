"""Reading of contingency tables.

A table in long format has one row for each cell. A table in wide format has two variables, with one
row for each level of the first and one column for each level of the second.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxent.cli.margins import VALUE_HEADERS, Margin
from jaxent.cli.option_groups import ModelOptions, ReaderOptions
from jaxent.cli.parsing import split_names
from jaxent.cli.states import States, drop_total_columns, read_masses
from jaxent.files import Table
from jaxent.files.numbers import is_number
from jaxent.files.table import normalise_name
from jaxent.files.totals import is_sum_column, is_total_label


class Cells(NamedTuple):
    """The cells of a contingency table.

    Attributes:
        labels: For each variable, the level of each cell.
        values: The value of each cell.
        value_name: The name of the column of values.
        is_wide: Whether the file is in wide format.
    """

    labels: dict[str, np.ndarray]
    values: np.ndarray
    value_name: str
    is_wide: bool = False

    def to_series(self) -> pd.Series:
        """Return the values, with one index level for each variable."""
        index = pd.MultiIndex.from_arrays(list(self.labels.values()), names=list(self.labels))
        return pd.Series(self.values, index, name=self.value_name)


def read_counts(
    table: Table,
    margins: Sequence[str],
    value_name: str | None,
    ignore: Sequence[str] | None,
    exact: bool = False,
) -> tuple[Cells, list[tuple[str, ...]]]:
    """Return the counts of a log-linear model, and the variables of each `--margin` value."""
    margin_variables = [tuple(map(table.find, split_names([margin], table))) for margin in margins]
    variables = [name for names in margin_variables for name in names]
    cells = _read_long_format(table, variables, value_name, ignore, exact)
    for name in cells.labels:
        _check_label_spellings(table, cells, name)
    return cells, margin_variables


def read_loglinear_states(
    model: ModelOptions, margins: Sequence[str], reader: ReaderOptions
) -> States:
    """Read a log-linear model exactly, with one state for every cell, even one with no row."""
    from jaxent.algebra import margin_features

    if model != ModelOptions(
        model.file, counts=model.counts, ignore=model.ignore, prior=model.prior
    ):
        raise ValueError(
            "--margin cannot be used with --values, --target, --targets, --features or --label."
        )
    if model.file is None:
        raise ValueError("--margin needs a file of counts.")
    table = reader.read_table(model.file, model.counts, model.prior)
    ignore = [*(model.ignore or ()), model.prior or ""]
    cells, margin_variables = read_counts(table, margins, model.counts, ignore, exact=True)
    levels = {name: list(dict.fromkeys(column)) for name, column in cells.labels.items()}
    axes = [tuple(map(list(levels).index, names)) for names in margin_variables]
    features = margin_features(list(map(len, levels.values())), axes)
    all_cells = list(itertools.product(*levels.values()))

    def expand_to_all_cells(row_values: np.ndarray, default: int) -> np.ndarray:
        cell_values = dict(zip(zip(*cells.labels.values(), strict=True), row_values, strict=True))
        return np.array([cell_values.get(cell, default) for cell in all_cells], object)

    counts, prior = expand_to_all_cells(cells.values, 0), None
    if model.prior:
        prior = expand_to_all_cells(read_masses(table, model.prior, exact=True), 1)
    labels = dict(zip(levels, zip(*all_cells, strict=True), strict=True))
    labels[cells.value_name] = tuple(counts)
    feature_names = [f"margin entry {index}" for index in range(features.shape[1])]
    return States(feature_names, features, counts @ features / counts.sum(), prior, counts, labels)


def read_seed(
    table: Table, margins: Sequence[Margin], value_name: str | None, ignore: Sequence[str] | None
) -> Cells:
    """Read the table to scale. It is wide if its header contains every level of one variable."""
    variables = list(dict.fromkeys(name for margin in margins for name in margin.variables))
    for margin in margins:
        column_variable, levels = margin.variables[0], [level[0] for level in margin.totals]
        if (
            margin.variables == (column_variable,)
            and column_variable not in table
            and all(level in table for level in levels)
        ):
            row_variables = [name for name in variables if name != column_variable]
            return _read_wide_format(table, column_variable, levels, row_variables, ignore)
    return _read_long_format(table, variables, value_name, ignore)


def _read_long_format(
    table: Table,
    margin_variables: Sequence[str],
    value_name: str | None,
    ignore: Sequence[str] | None,
    exact: bool = False,
) -> Cells:
    """Read one cell from each row. Every column except the values and `ignore` is a variable."""
    margin_columns = list(map(table.find, margin_variables))
    excluded_columns = {*margin_columns, *map(table.find, split_names(ignore, table))}
    other_columns = [name for name in table.columns if name not in excluded_columns]
    if value_name is None:
        value_name = _infer_value_column(table, other_columns)
    if (value_name := table.find(value_name)) in margin_columns:
        raise ValueError(f"{value_name!r} contains the cell values, so it cannot be in a margin.")
    if is_sum_column(table, value_name, other_columns):
        raise ValueError(
            f"{table.path}: the column {value_name!r} is the sum of other columns, as in a two-way "
            "table. List one cell in each row, or exclude those columns with --ignore."
        )
    other_variables = [name for name in other_columns if name != value_name]
    for name in other_variables:
        if is_total_label(name) and all(map(is_number, table.labels(name))):
            raise ValueError(
                f"{table.path}: the column {name!r} looks like totals rather than the levels of a "
                "variable. Exclude it with --ignore, or rename it."
            )
    variables = margin_columns + other_variables
    labels = {name: table.labels(name) for name in table.columns if name in variables}
    for name in other_variables:
        if _is_numeric_data(labels[name]):
            raise ValueError(
                f"{table.path}: the column {name!r} looks like numeric data or row numbers rather "
                "than the levels of a variable. Exclude it with --ignore."
            )
    is_duplicate = pd.DataFrame(labels).duplicated().to_numpy()
    table.require(value_name, ~is_duplicate, "is for the same cell as an earlier row")
    return Cells(labels, read_masses(table, value_name, exact), value_name)


def _infer_value_column(table: Table, candidates: list[str]) -> str:
    """Return the only candidate with a name such as `count`, or else the only candidate."""
    matches = [name for name in candidates if name.casefold() in VALUE_HEADERS] or candidates
    if len(matches) != 1:
        raise ValueError(
            f"Use --counts to name the column of {table.path} that contains the cell values. Its "
            f"columns are {', '.join(table.columns)}."
        )
    return matches[0]


def _read_wide_format(
    table: Table,
    column_variable: str,
    levels: list[str],
    row_variables: list[str],
    ignore: Sequence[str] | None,
) -> Cells:
    """Read a table with one column for each of `levels`, and one column of row labels."""
    value_columns = [name for name in table.columns if name in set(map(table.find, levels))]
    excluded_columns = {*value_columns, *map(table.find, split_names(ignore, table))}
    other_columns = [name for name in table.columns if name not in excluded_columns]
    label_columns = drop_total_columns(table, other_columns, value_columns)
    if len(label_columns) != 1 or len(row_variables) > 1:
        raise ValueError(
            f"{table.path} has a column for each level of {column_variable}, so it needs exactly "
            f"one more, for the row labels. It has {label_columns}; exclude the others with "
            "--ignore."
        )
    values = np.column_stack([table.numbers(name) for name in value_columns])
    for name, column in zip(value_columns, values.T, strict=True):
        table.require(name, column >= 0, "is negative")
    # The margins name the row variable if the header does not, as when its first cell is empty.
    is_named_by_margin = row_variables and row_variables[0] not in table
    row_variable = row_variables[0] if is_named_by_margin else label_columns[0]
    labels = {
        row_variable: np.repeat(table.labels(label_columns[0]), len(value_columns)),
        column_variable: np.tile(np.array(value_columns, object), len(table)),
    }
    return Cells(labels, values.ravel(), "seed", is_wide=True)


def _check_label_spellings(table: Table, cells: Cells, variable: str) -> None:
    """Raise `ValueError` if two labels of `variable` may be spellings of the same level.

    Labels such as `Aa` and `AA` are two levels only if both occur in otherwise equal rows.
    """
    labels = cells.labels[variable]
    keys = np.array([normalise_name(label).rstrip(".") for label in labels], object)
    if len(set(keys)) == len(set(labels)):
        return
    distinct_keys = set(keys[pd.DataFrame(cells.labels | {variable: keys}).duplicated().to_numpy()])
    first_labels: dict[str, str] = {}
    for row, (key, label) in enumerate(zip(keys, labels, strict=True)):
        if key not in distinct_keys and first_labels.setdefault(key, label) != label:
            advice = "Use one spelling or, if they are different levels, list their empty cells too"
            problem = f"may be the same level as {first_labels[key]!r}. {advice}"
            raise table.error(row, variable, problem)


def _is_numeric_data(labels: np.ndarray) -> bool:
    """Return True if `labels` are numbers that rarely repeat, unlike the levels of a variable."""
    return 2 * len(set(labels)) > len(labels) + 2 and all(map(is_number, labels))
