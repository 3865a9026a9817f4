"""Detection of total and subtotal rows and columns, by label and by arithmetic."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxent.files.table import Table

_TOTAL_WORD = (
    r"(?:(?:grand|sub|sous|row|column|col|overall) ?)?(?:totals?|totale[ns]?|totaux|totaal|totalt)"
    r"|sum|sums|summe|suma|somme|gesamt(?:summe|ergebnis)?|insgesamt|zwischensumme"
    r"|total g[eé]n[eé]ral|σ|∑|合計|合计|総計|总计|小計|小计|итого|всего"
)
# Labels that rarely name a category.
_EXPLICIT_LABEL = re.compile(_TOTAL_WORD)
# Labels that often name a category, and mark a total only if the numbers confirm it.
_POSSIBLE_LABEL = re.compile(
    r"all(?: (?!others?).+)?|overall|both(?: .+)?|combined|any"
    r"|everyone|persons|margins?|tot|ensemble|alle"
)
_QUALIFIED_LABEL = re.compile(rf"(?:{_TOTAL_WORD})(?: for| of)? (.+)|(.+?) (?:{_TOTAL_WORD})")
_SUBTOTAL = re.compile(r"\bsub ?total")
# Columns of numbers and ISO dates do not match, and are skipped.
_WORD = re.compile(r"[A-Za-z]{3}|[^\x00-\x7f]")
# The largest relative error that rounding of the summands may explain, by whether the label is
# explicit.
_MAX_ROUNDING_ERROR = {True: 0.02, False: 0.002}


class RowClasses(NamedTuple):
    """The result of `classify_rows`.

    Attributes:
        is_total: Whether each row has a total label and equals the sum of the rows that it covers.
        ambiguous_cells: The row index and column of each total label that the numbers neither
            confirm nor show to be a category.
    """

    is_total: np.ndarray
    ambiguous_cells: list[tuple[int, str]]


class _Marker(NamedTuple):
    """A total label in one column, and the rows that have it."""

    column_index: int
    row_indices: np.ndarray
    is_explicit: bool
    qualifier: str | None  # `north` for the label `North total`, if the column has `North`.


def is_total_label(label: str) -> bool:
    """Return True if `label` may mark a total, as `Total`, `North subtotal` and `All` do."""
    key = _normalise_label(label)
    return any(p.fullmatch(key) for p in (_EXPLICIT_LABEL, _POSSIBLE_LABEL, _QUALIFIED_LABEL))


def is_sum(total: float, summands: np.ndarray, is_explicit: bool = True) -> bool:
    """Return True if `total` is the sum of `summands`, up to rounding. NaN summands are skipped."""
    values = np.append(summands[~np.isnan(summands)], total)
    error = abs(values[:-1].sum() - total)
    if not error <= _MAX_ROUNDING_ERROR[is_explicit] * abs(total):
        return False
    decimals = next((d for d in range(9) if (values.round(d) == values).all()), 9)
    return bool(error <= len(values) * 0.5 * 10.0**-decimals + 1e-12 * abs(total))


def is_sum_column(table: Table, name: str, summand_names: Sequence[str]) -> bool:
    """Return True if a column has a total label and sums two or more of `summand_names`.

    It may sum all the numeric ones, or any contiguous range of them that is adjacent to it.
    """
    if not is_total_label(name) or (totals := _parse_amounts(table, name)) is None:
        return False
    amounts = {n: _parse_amounts(table, n) for n in table.columns if n in summand_names}
    columns = {n: v for n, v in amounts.items() if v is not None and n != name}
    if len(columns) < 2 or not np.nansum(abs(totals)):
        return False
    values = np.column_stack(list(columns.values()))
    split = sum(table.columns.index(n) < table.columns.index(name) for n in columns)
    column_ranges = [
        values,
        *(values[:, start:split] for start in range(split - 1)),
        *(values[:, split:stop] for stop in range(split + 2, len(columns) + 1)),
    ]
    return any(all(map(is_sum, totals, summands)) for summands in column_ranges)


def drop_total_rows(table: Table) -> Table:
    """Return `table` without its total rows, or raise a `ValueError` if a row is ambiguous."""
    is_total, ambiguous_cells = classify_rows(table)
    if ambiguous_cells:
        raise table.error(
            *ambiguous_cells[0],
            "marks a row of totals, but its numbers do not confirm that it sums other rows. "
            "Delete the row or, if it is a category, rename it",
        )
    return table.select_rows(~is_total)


def classify_rows(table: Table) -> RowClasses:
    """Find the total rows. A label marks totals only if every row that has it is a sum."""
    markers = _find_markers(table)
    if not markers:
        return RowClasses(np.zeros(len(table), bool), [])
    checker = _SumChecker(table, markers)
    ambiguous_cells = []
    # A label that proves to be a category adds its rows to the sums of the other labels.
    while unconfirmed := next((m for m in checker.markers if not checker.verify_marker(m)), None):
        if (row_index := checker.find_ambiguous_row(unconfirmed)) is not None:
            ambiguous_cells.append((row_index, table.columns[unconfirmed.column_index]))
        checker.set_markers([marker for marker in checker.markers if marker is not unconfirmed])
    return RowClasses(~checker.is_detail, ambiguous_cells)


class _SumChecker:
    """Compares the rows that have a total label with the detail rows, which have none."""

    def __init__(self, table: Table, markers: list[_Marker]) -> None:
        self.cells = table.to_frame().to_numpy()
        self.set_markers(markers)
        unmarked_table = table.replace_cells(np.where(self.is_marked, "", self.cells))
        columns = {i: _parse_amounts(unmarked_table, n) for i, n in enumerate(table.columns)}
        self.amounts = {i: values for i, values in columns.items() if values is not None}
        if len(self.amounts) > 1 and 0 in self.amounts and (np.diff(self.amounts[0]) == 1).all():
            del self.amounts[0]  # Row numbers, as pandas and R write them.
        self.get_keys = functools.cache(lambda i: _normalise_column(self.cells[:, i]))

    def set_markers(self, markers: list[_Marker]) -> None:
        self.markers = markers
        self.is_marked = np.zeros(self.cells.shape, bool)
        for marker in markers:
            self.is_marked[marker.row_indices, marker.column_index] = True
        self.is_detail = np.asarray(~self.is_marked.any(axis=1))

    def verify_marker(self, marker: _Marker) -> bool:
        """Return True if every row of `marker` is a sum of detail rows.

        A sum of one row counts only for a qualified subtotal, or if there is only one detail row.
        """
        counts = []
        for row_index in marker.row_indices:
            counts.append(self._count_summands(marker, row_index))
            if not counts[-1]:
                return False
        is_only_row = marker.is_explicit and self.is_detail.sum() == 1
        return max(counts) > 1 or marker.qualifier is not None or is_only_row

    def find_ambiguous_row(self, marker: _Marker) -> int | None:
        """Return a row of an unconfirmed `marker` that still resembles a total, if there is one."""
        row_indices = marker.row_indices[:50].tolist()
        counts = {i: self._count_summands(marker, i, allow_means=True) for i in row_indices}
        mismatches = [i for i, count in counts.items() if count < 2]
        candidate = (mismatches or row_indices)[0]
        if not mismatches or (marker.is_explicit and all(counts.values())):
            return candidate
        if 2 * len(mismatches) <= len(row_indices) and (marker.is_explicit or len(row_indices) > 2):
            return candidate
        label_columns = [i for i in range(self.cells.shape[1]) if i not in self.amounts]
        labels = self.cells[candidate, label_columns]
        has_only_total_labels = len(labels) > 1 and all(not c or is_total_label(c) for c in labels)
        key = self.get_keys(marker.column_index)[candidate]
        is_first_or_last = len(row_indices) == 1 and candidate in (0, len(self.cells) - 1)
        if (len(row_indices) == 1 and has_only_total_labels) or _SUBTOTAL.search(key):
            return candidate
        if marker.qualifier or (marker.is_explicit and is_first_or_last):
            return candidate
        if not (marker.is_explicit or (is_first_or_last and _QUALIFIED_LABEL.fullmatch(key))):
            return None
        return (
            candidate if all(self._is_near_or_above_sum(marker, i) for i in row_indices) else None
        )

    def _is_near_or_above_sum(self, marker: _Marker, row_index: int) -> bool:
        """Return True if a number of the row is at least 90% of the sum of the matching rows."""
        rows = self._match_labels(marker, row_index)
        return rows.sum() > 1 and any(
            values[row_index] >= 0.9 * np.nansum(abs(values[rows])) > 0
            for values in self.amounts.values()
        )

    def _count_summands(self, marker: _Marker, row_index: int, allow_means: bool = False) -> int:
        """Return the size of the largest set of detail rows that the row sums.

        The result is 0 if the numbers contradict a total, and 1 if they are inconclusive. With an
        explicit label one column of sums suffices. Otherwise every other numeric column must be
        constant, as a numeric label is, or with `allow_means` within the range of the summands.
        """
        amounts = [values for values in self.amounts.values() if not np.isnan(values[row_index])]
        summand_count = 0
        for mask in self._iterate_row_sets(marker, row_index):
            if (row_count := int(mask.sum())) <= summand_count:
                continue
            sums, is_consistent = [], True
            for values in amounts:
                total, summands = values[row_index], values[mask]
                if is_sum(total, summands, marker.is_explicit):
                    sums.append((total, np.count_nonzero(summands)))
                elif allow_means:
                    is_consistent &= bool((summands <= total).any() and (summands >= total).any())
                else:
                    is_consistent &= bool((summands == total).all())
            # Zeros and 0/1 indicators are not evidence: `both` is 1 where `a` or `b` is 1.
            has_evidence = any(
                total and (marker.is_explicit or nonzero_count > 1 or total != 1)
                for total, nonzero_count in sums
            )
            if has_evidence and (marker.is_explicit or is_consistent):
                summand_count = row_count
            elif sums and is_consistent:
                summand_count = max(summand_count, 1)
        return summand_count

    def _iterate_row_sets(self, marker: _Marker, row_index: int) -> Iterator[np.ndarray]:
        """Yield a mask for each set of detail rows that the row might sum."""
        matching_rows = self._match_labels(marker, row_index)
        yield matching_rows
        # A numeric column may contain labels, such as years.
        narrowed_rows = matching_rows
        for values in self.amounts.values():
            is_equal = values == values[row_index]
            if (narrowed_rows & is_equal).sum() > 1:
                narrowed_rows = narrowed_rows & is_equal
                yield narrowed_rows
        # The adjacent blocks above and below, which end at the next marked row.
        if not marker.is_explicit and len(marker.row_indices) == 1:
            return
        block_ids = np.cumsum(~self.is_detail)
        for block_id in (block_ids[row_index] - 1, block_ids[row_index]):
            yield matching_rows & (block_ids == block_id)

    def _match_labels(self, marker: _Marker, row_index: int) -> np.ndarray:
        """Return a mask of the detail rows that have the row's other labels."""
        mask = self.is_detail.copy()
        for index, cell in enumerate(self.cells[row_index]):
            if index == marker.column_index and marker.qualifier:
                mask &= self.get_keys(index) == marker.qualifier
            elif cell and index not in self.amounts and not self.is_marked[row_index, index]:
                is_equal = self.get_keys(index) == self.get_keys(index)[row_index]
                if (is_equal & self.is_detail).any():  # Otherwise the cell is a comment.
                    mask &= is_equal
        return mask


def _find_markers(table: Table) -> list[_Marker]:
    """Return the total labels, with those most likely to be categories first."""
    markers = []
    for column_index, cells in enumerate(table.to_frame().to_numpy().T):
        if not _WORD.search("".join(cells)):
            continue
        keys = _normalise_column(cells)
        distinct_keys = dict.fromkeys(keys)
        for key in filter(is_total_label, distinct_keys):
            match = _QUALIFIED_LABEL.fullmatch(key)
            qualifier = match and (match[1] or match[2])
            qualifier = qualifier if qualifier in distinct_keys else None
            is_explicit = bool(qualifier or _EXPLICIT_LABEL.fullmatch(key) or _SUBTOTAL.search(key))
            markers.append(
                _Marker(column_index, np.flatnonzero(keys == key), is_explicit, qualifier)
            )
    return sorted(markers, key=lambda marker: (marker.is_explicit, -len(marker.row_indices)))


def _normalise_column(cells: np.ndarray) -> np.ndarray:
    codes, labels = pd.factorize(cells)
    return np.array([_normalise_label(label) for label in labels], object)[codes]


def _normalise_label(label: str) -> str:
    """Return `label` in lower case, with single spaces in place of punctuation."""
    return re.sub(
        r"[\s_\-–—:.,;*=()\[\]]+", " ", unicodedata.normalize("NFKC", label).casefold()
    ).strip()


def _parse_amounts(table: Table, name: str) -> np.ndarray | None:
    """Return a column as floats, with NaN where missing, or None if it is not numeric."""
    for parse in (Table.numbers, Table.fractions):
        with contextlib.suppress(ValueError, OverflowError):
            values = np.array(parse(table.strip_percent_signs(name), name, missing=True), float)
            return None if np.isnan(values).all() else values
    return None
