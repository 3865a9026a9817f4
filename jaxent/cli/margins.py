"""Reading of margin files, and matching of their labels to those of the data.

A stacked file has the columns variable, level and total, and may contain several margins. Any other
file contains a single margin, with one column for each variable and one column of totals.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from jaxent.cli.option_groups import ReaderOptions, report_total_rows
from jaxent.cli.printing import print_note
from jaxent.files import Table
from jaxent.files.table import normalise_name
from jaxent.files.totals import classify_rows, is_sum, is_total_label

Level: TypeAlias = tuple[str, ...]
"""One label for each variable of a margin. Empty for the total of a numeric column."""

Targets: TypeAlias = dict[str | tuple[str, ...], dict[str | Level, float]]
"""Totals by variable and level, as `rake` and `ipf` take them: tuples only if variables cross."""

_MAX_REPORTED_LEVELS = 12
_VARIABLE_HEADERS = ("variable", "var", "column")
_LEVEL_HEADERS = ("level", "category", "label")
VALUE_HEADERS = (
    "total",
    "target",
    "count",
    "freq",
    "frequency",
    "n",
    "population",
    "seed",
    "value",
)
_FRACTION_HEADERS = ("share", "percent", "percentage", "pct", "%", "proportion", "fraction")


@dataclasses.dataclass(frozen=True)
class Margin:
    """The target totals for one variable, or for the combinations of several.

    Attributes:
        path: The file or option that defines the margin, for error messages.
        variables: The names of the variables.
        totals: The total of each level.
        is_percentage: Whether the file gives the totals with percent signs.
        skipped_totals: The rows that were skipped as sums of other rows, by level.
    """

    path: str
    variables: tuple[str, ...]
    totals: dict[Level, float]
    is_percentage: bool = False
    skipped_totals: dict[Level, float] = dataclasses.field(default_factory=dict)

    @property
    def is_numeric(self) -> bool:
        """Whether the margin is the total of a numeric column, which has no levels."""
        return () in self.totals


def read_margins(
    paths: Iterable[Path], reader: ReaderOptions, allow_negative: bool = False
) -> list[Margin]:
    """Read the margins in `paths`, and convert percentages to totals."""
    margins = []
    for path in paths:
        table = reader.read_table(path, use_sheet=False, keep_totals=True)
        variable_column = table.first_of(*_VARIABLE_HEADERS)
        level_column = table.first_of(*_LEVEL_HEADERS)
        if variable_column and level_column:
            margins += _read_stacked_margins(table, variable_column, level_column, allow_negative)
        else:
            margins.append(_read_single_margin(table, allow_negative))
    return _scale_percentages(margins)


def require_distinct(margins: Sequence[Margin]) -> None:
    """Raise `ValueError` if two margins have the same variables."""
    first_margins: dict[frozenset[str], Margin] = {}
    for margin in margins:
        first = first_margins.setdefault(frozenset(map(normalise_name, margin.variables)), margin)
        if first is not margin:
            names = ", ".join(margin.variables)
            raise ValueError(f"Both {first.path} and {margin.path} define the margin of {names}.")


def match_labels(
    margins: Sequence[Margin], labels: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], Targets]:
    """Return the data's `labels` and the targets, both in the margins' spelling of each level.

    Matching ignores letter case, unless a margin has two labels that differ only in case.
    """
    names = {normalise_name(name): name for name in labels}
    spellings: dict[str, Sequence[str]] = {}
    targets: Targets = {}
    for margin in margins:
        variables = tuple(names[normalise_name(variable)] for variable in margin.variables)
        margin = _reconcile_total_labels(margin, [labels[variable] for variable in variables])
        columns = [
            _normalise_spellings(column, spellings.setdefault(variable, column))
            for variable, column in zip(variables, zip(*margin.totals, strict=True), strict=True)
        ]
        key = variables if len(variables) > 1 else variables[0]
        targets[key] = _relabel_totals(margin, columns)
    labels = {name: _normalise_spellings(labels[name], spellings.get(name, ())) for name in labels}
    return labels, targets


def match_margins(margins: Sequence[Margin]) -> list[tuple[tuple[str, ...], dict]]:
    """Return each margin's variables and totals, spelled as in the first margin that has them."""
    names: dict[str, str] = {}
    spellings: dict[str, dict[str, None]] = {}
    matched = []
    for margin in margins:
        if margin.is_numeric:
            raise ValueError(f"{margin.path}: a total of {margin.variables[0]} has no level.")
        _reject_case_variants(margin)
        variables = tuple(names.setdefault(normalise_name(v), v) for v in margin.variables)
        columns = []
        for variable, column in zip(variables, zip(*margin.totals, strict=True), strict=True):
            columns.append(_normalise_spellings(column, spellings.setdefault(variable, {})))
            spellings[variable] |= dict.fromkeys(columns[-1])
        matched.append((variables, _relabel_totals(margin, columns)))
    return matched


def _reject_case_variants(margin: Margin) -> None:
    """Raise `ValueError` if two labels differ only in case, and no two rows show them distinct.

    A missing cell has a count of 0, so a misspelt label would otherwise become a further level.
    """
    folded_levels = {tuple(map(str.casefold, level)) for level in margin.totals}
    if len(folded_levels) < len(margin.totals):
        return
    for variable, column in zip(margin.variables, zip(*margin.totals, strict=True), strict=True):
        spellings: dict[str, str] = {}
        for label in column:
            if (first := spellings.setdefault(label.casefold(), label)) != label:
                raise ValueError(
                    f"{margin.path}: {variable} has both {first!r} and {label!r}. Use one spelling "
                    "or, if they are different levels, add their cells of 0."
                )


def _relabel_totals(margin: Margin, columns: Sequence[np.ndarray]) -> dict:
    """Key the totals by the labels in `columns`, which form tuples only if there are several."""
    levels = zip(*columns, strict=True) if len(columns) > 1 else columns[0]
    totals = dict(zip(levels, margin.totals.values(), strict=True))
    if len(totals) < len(margin.totals):
        raise ValueError(f"{margin.path} has a level twice, in different letter case.")
    return totals


def require_targets(table: Table, labels: Mapping[str, np.ndarray], targets: Targets) -> None:
    """Raise a `ValueError` that names the first line of `table` whose label has no total."""
    for key, totals in targets.items():
        for index, name in enumerate(key if isinstance(key, tuple) else [key]):
            levels = dict.fromkeys(
                level[index] if isinstance(key, tuple) else level for level in totals
            )
            if name in table:
                has_total = np.array([label in levels for label in labels[name]])
                level_list = ", ".join(map(str, list(levels)[:_MAX_REPORTED_LEVELS]))
                table.require(name, has_total, f"has no total; the margins have {level_list}")


def _normalise_spellings(labels: Iterable[str], spellings: Iterable[str]) -> np.ndarray:
    """Replace each label that matches exactly one of `spellings`, ignoring case, by that one."""
    variants: dict[str, list[str]] = {}
    for label in set(spellings):
        variants.setdefault(label.casefold(), []).append(label)
    replacements = {key: values[0] for key, values in variants.items() if len(values) == 1}
    return np.array([replacements.get(label.casefold(), label) for label in labels], object)


def _reconcile_total_labels(margin: Margin, data_columns: Sequence[np.ndarray]) -> Margin:
    """Use the data's labels to decide whether a level such as `All` is a category or a total."""
    if not margin.skipped_totals and not any(is_total_label(c) for k in margin.totals for c in k):
        return margin
    data_labels = [{label.casefold() for label in set(column)} for column in data_columns]

    def list_absent_labels(level: Level) -> list[str]:
        pairs = zip(level, data_labels, strict=True)
        return [label for label, present in pairs if label.casefold() not in present]

    for level, total in margin.totals.items():
        if total and (absent_labels := list(filter(is_total_label, list_absent_labels(level)))):
            raise ValueError(
                f"{margin.path}: {absent_labels[0]!r} is neither a level in the data nor the sum "
                "of other rows. Correct or delete that row of totals."
            )
    restored_totals = {k: v for k, v in margin.skipped_totals.items() if not list_absent_labels(k)}
    for level in restored_totals:
        print_note(
            f"{margin.path}: kept {', '.join(level)!r} as a level, because it occurs in the data."
        )
    return dataclasses.replace(margin, totals=margin.totals | restored_totals)


def _scale_percentages(margins: list[Margin]) -> list[Margin]:
    """Convert percentages to fractions of the first margin of counts, or of 1 if there is none."""
    count_margins = (m for m in margins if not m.is_numeric and not m.is_percentage)
    population = next((sum(margin.totals.values()) for margin in count_margins), 1.0)
    return [_scale_margin(m, population) if m.is_percentage else m for m in margins]


def _scale_margin(margin: Margin, population: float) -> Margin:
    percentages = np.array(list(margin.totals.values()))
    # Rounded percentages, such as three of 33.3%, must still agree with the other margins.
    divisor = percentages.sum() if is_sum(100, percentages) else 100
    totals, skipped_totals = (
        {level: float(population * value / divisor) for level, value in entries.items()}
        for entries in (margin.totals, margin.skipped_totals)
    )
    return dataclasses.replace(margin, totals=totals, skipped_totals=skipped_totals)


def _read_stacked_margins(
    table: Table, variable_column: str, level_column: str, allow_negative: bool
) -> list[Margin]:
    """Read one margin for each name in `variable_column`."""
    candidates = [name for name in table.columns if name not in (variable_column, level_column)]
    value_column = _find_value_column(table, candidates)
    names = table.labels(variable_column, missing=True)
    labels = table.labels(level_column, missing=True)
    values = table.strip_percent_signs(value_column).numbers(value_column)
    keys = np.array([normalise_name(name) for name in names], object)
    is_total = _find_stacked_total_rows(table, names, labels, values)
    table.require(variable_column, names.astype(bool) | is_total, "needs a label")
    margins = []
    for key in dict.fromkeys(keys[~is_total]):
        row_indices = np.flatnonzero(keys == key)
        detail_rows = row_indices[~is_total[row_indices]]
        if len(detail_rows) > 1 and not all(labels[detail_rows]):
            row = max(detail_rows[1], detail_rows[labels[detail_rows] == ""][0])
            raise table.error(row, variable_column, "has totals both with and without a level")
        levels = {row: (labels[row],) if labels[row] else () for row in row_indices.tolist()}
        margins.append(
            _build_margin(
                table, (names[detail_rows[0]],), levels, value_column, is_total, allow_negative
            )
        )
    report_total_rows(table.path, table.lines[is_total].tolist())
    return margins


def _find_stacked_total_rows(
    table: Table, names: np.ndarray, labels: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return a mask of the total rows, which sum one variable's levels or every row."""
    keys = np.array([normalise_name(name) for name in names], object)
    is_total = np.zeros(len(table), bool)
    is_detail = np.zeros(len(table), bool)
    summand_groups = []
    for key in dict.fromkeys(keys):
        mask = keys == key
        if mask.sum() > 1:
            is_total[mask] = classify_rows(table.select_rows(mask)).is_total
        name = names[mask][0]
        is_summary = not name or is_total_label(name)
        mask &= np.array([bool(c) and not (is_summary and is_total_label(c)) for c in labels])
        is_detail |= mask & ~is_total
        summand_groups.append(values[mask & ~is_total])
    for row in np.flatnonzero(~is_detail & ~is_total):
        if is_total_label(names[row]) or (not names[row] and is_total_label(labels[row])):
            candidates = (*summand_groups, values[is_detail])
            is_total[row] = any(is_sum(values[row], summands) for summands in candidates)
    return is_total


def _read_single_margin(table: Table, allow_negative: bool) -> Margin:
    """Read a margin whose variables are all the columns except the totals."""
    value_column = _find_value_column(table, table.columns)
    variables = tuple(name for name in table.columns if name != value_column)
    if not variables:
        raise ValueError(f"{table.path} needs a column of labels in addition to its totals.")
    is_total = classify_rows(table).is_total
    columns = [table.labels(name, missing=True) for name in variables]
    for name, column in zip(variables, columns, strict=True):
        table.require(name, column.astype(bool) | is_total, "needs a label")
    report_total_rows(table.path, table.lines[is_total].tolist())
    levels = dict(enumerate(zip(*columns, strict=True)))
    return _build_margin(table, variables, levels, value_column, is_total, allow_negative)


def _build_margin(
    table: Table,
    variables: tuple[str, ...],
    levels: Mapping[int, Level],
    value_column: str,
    is_total: np.ndarray,
    allow_negative: bool,
) -> Margin:
    """Build a margin from the rows of `table` whose indices are the keys of `levels`."""
    values = table.strip_percent_signs(value_column).numbers(value_column)
    has_percent_sign = [cell.endswith("%") for cell in table.labels(value_column)]
    is_percentage = any(has_percent_sign[row] for row in levels if not is_total[row])
    margin = Margin(table.path, variables, {}, is_percentage)
    for row, level in levels.items():
        if is_total[row]:
            if level:
                margin.skipped_totals[level] = values[row]
            continue
        if level in margin.totals:
            raise table.error(row, value_column, f"is a second total for {', '.join(level)}")
        if level and values[row] < 0 and not allow_negative:
            raise table.error(row, value_column, "is negative")
        if is_percentage and not level:
            raise table.error(
                row, value_column, "is a percentage, but a numeric column needs its sum"
            )
        if is_percentage and values[row] and not has_percent_sign[row]:
            raise table.error(
                row, value_column, "has no percent sign, unlike the rest of its margin"
            )
        margin.totals[level] = values[row]
    return margin


def _find_value_column(table: Table, candidates: Sequence[str]) -> str:
    """Return the column of totals: by name, else the only candidate or column of percentages."""
    for synonyms in (("total",), VALUE_HEADERS, _FRACTION_HEADERS):
        if matches := [name for name in candidates if normalise_name(name) in synonyms]:
            break
    else:
        matches = [
            name
            for name in candidates
            if len(candidates) == 1
            or all(c.endswith("%") for c in table.labels(name, missing=True))
        ]
    if len(matches) == 1:
        return matches[0]
    raise ValueError(
        f"{table.path} has the columns {', '.join(table.columns)}. A margin file needs the "
        "columns variable, level and total, or one column for each variable and the column total."
    )
