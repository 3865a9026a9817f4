"""A table of text cells, with column parsers whose errors identify the invalid cell."""

import contextlib
import dataclasses
import functools
import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from typing import Literal, Self, TypeVar, overload

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from jaxent.files import numbers
from jaxent.files.arguments import require_string
from jaxent.files.grids import Grid
from jaxent.files.times import parse_times
from jaxent.validation import validate_integer

_Value = TypeVar("_Value")

_NON_FLOAT_CHARACTER = re.compile(r"[^0-9eE+\-.]")
# A spreadsheet keeps 15 digits, and shows longer numbers with an exponent.
_MIN_ROUNDED_INTEGER = 10**15


def normalise_name(name: str) -> str:
    """Return `name` without letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Table:
    r"""The rows of a file, as returned by `read_table`.

    Column names match regardless of letter case, spaces and underscores. `len(table)` is the number
    of rows, and `name in table` tests for a column. Each method that parses a column raises a
    `ValueError` with the file, line, column and value of the first invalid cell. An empty cell is
    invalid unless `missing=True`.

    Attributes:
        path: The file that was read.
        columns: The column names, as spelled in the header.
        dropped_lines: The line numbers of the rows that were removed, such as totals.

    Example:
        >>> import pathlib, tempfile
        >>> from jaxent import files
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "sample.csv")
        ...     _ = path.write_text("Region,Base weight\nNA,9/2\n007,0.5\n")
        ...     table = files.read_table(path)
        >>> table.labels("region").tolist()
        ['NA', '007']
        >>> table.fractions("base_weight")
        [Fraction(9, 2), Fraction(1, 2)]
    """

    path: str
    columns: tuple[str, ...]
    _grid: Grid
    _decimal: str | None
    dropped_lines: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return isinstance(name, str) and normalise_name(name) in self._column_indices

    def __repr__(self) -> str:
        return f"Table({self.path!r}, {len(self)} rows, {len(self.columns)} columns)"

    @property
    def lines(self) -> Int[np.ndarray, " rows"]:
        """The line number at which each row starts, counted from 1."""
        return self._grid.lines.copy()

    def find(self, name: str) -> str:
        """Look up a column by name.

        Args:
            name: The column name, in any letter case and spacing.

        Returns:
            The name as spelled in the header.

        Raises:
            ValueError: No column matches `name`, or several do.
        """
        return self.columns[self._get_column_index(name)]

    def first_of(self, *names: str) -> str | None:
        """Look up a column that may have any of several names.

        Args:
            *names: The alternative names, in order of preference.

        Returns:
            The header's spelling of the first name that matches, or None if none does.
        """
        for name in names:
            require_string(name, "Each column name")
        return next((self.find(name) for name in names if name in self), None)

    def error(self, row: int, name: str, problem: str) -> ValueError:
        """Create an error that identifies one cell.

        Args:
            row: The row index, counted from 0.
            name: The column name.
            problem: The text that follows the value in the message, such as `"is negative"`.

        Returns:
            The exception, for the caller to raise.
        """
        row = validate_integer(row, "row")
        if row >= len(self):
            raise ValueError(f"row must be less than the row count {len(self)}, not {row}.")
        cell = self._get_cells(name)[row]
        return ValueError(
            f"{self.path}, line {self.lines[row]}, column {self.find(name)!r}: "
            f"{repr(cell[:80]) if cell else 'the empty cell'} {problem}."
        )

    def require(self, name: str, valid: Bool[np.ndarray, " rows"], problem: str) -> None:
        """Check a condition on every row of a column.

        Args:
            name: The column name.
            valid: A boolean for each row.
            problem: As in `error`.

        Raises:
            ValueError: An entry of `valid` is false. The message identifies the first such cell.
        """
        valid = self._validate_row_mask(valid, "valid")
        if not valid.all():
            raise self.error(int(valid.argmin()), name, problem)

    def to_frame(self) -> pd.DataFrame:
        """Copy the cells, for example to write the table again with a new column.

        Returns:
            A data frame of strings, with the header's column names.
        """
        return pd.DataFrame(self._grid.cells, columns=self.columns, dtype=object, copy=True)

    def select_rows(self, mask: Bool[np.ndarray, " rows"]) -> Self:
        """Select a subset of the rows.

        Args:
            mask: A boolean for each row, true for those to keep.

        Returns:
            A table whose `dropped_lines` include the other rows.
        """
        mask = self._validate_row_mask(mask, "mask")
        if mask.all():
            return self
        if not mask.any():
            raise ValueError(f"{self.path} has no data rows below its header.")
        grid = self._grid._replace(cells=self._grid.cells[mask], lines=self.lines[mask])
        dropped_lines = (*self.dropped_lines, *self.lines[~mask].tolist())
        return dataclasses.replace(self, _grid=grid, dropped_lines=dropped_lines)

    def replace_cells(self, cells: Shaped[np.ndarray, "rows columns"]) -> Self:
        """Replace every cell below the header.

        Args:
            cells: An object array of strings, shape `(row_count, column_count)`.

        Returns:
            A table with the same header and line numbers.
        """
        cells, expected_shape = np.asarray(cells, object), self._grid.cells.shape
        if cells.shape != expected_shape:
            raise ValueError(f"cells must have shape {expected_shape}, not {cells.shape}.")
        return dataclasses.replace(self, _grid=self._grid._replace(cells=cells))

    def strip_percent_signs(self, name: str) -> Self:
        """Remove trailing percent signs from a column, so that `40%` parses as 40.

        Args:
            name: The column name.

        Returns:
            A table in which only that column differs.
        """
        column = self._get_cells(name)
        if "%" not in "".join(column):
            return self
        cells = self._grid.cells.copy()
        cells[:, self._get_column_index(name)] = [
            cell.removesuffix("%").rstrip() or cell for cell in column
        ]
        return self.replace_cells(cells)

    def labels(self, name: str, *, missing: bool = False) -> Shaped[np.ndarray, " rows"]:
        """Read a column as text. `NA` and `007` are preserved.

        Args:
            name: The column name.
            missing: Whether to allow empty cells, which become empty strings.

        Returns:
            An object array with a string for each row.
        """
        cells = self._get_cells(name)
        if not missing:
            self.require(name, cells.astype(bool), "needs a label")
        return cells.copy()

    def numbers(self, name: str, *, missing: bool = False) -> Float[np.ndarray, " rows"]:
        """Parse a column as finite floats.

        Args:
            name: The column name.
            missing: Whether to allow missing values, which become NaN.

        Returns:
            A float64 array with an entry for each row.
        """
        cells, mark = self._get_cells(name), self._resolve_decimal_mark(name)
        values = None
        if mark == "." and not _NON_FLOAT_CHARACTER.search("".join(cells)):
            with contextlib.suppress(ValueError):  # `_parse_column` reports the invalid cell.
                values = (np.where(cells == "", "nan", cells) if missing else cells).astype(float)
        if values is None:
            values = np.array(
                self._parse_column(name, missing, lambda c: float(_normalise_cell(c, mark))), float
            )
        self.require(name, ~np.isinf(values), "is too large")
        return values

    @overload
    def integers(self, name: str, *, missing: Literal[False] = False) -> list[int]: ...
    @overload
    def integers(self, name: str, *, missing: bool) -> list[int | None]: ...
    def integers(self, name: str, *, missing: bool = False) -> list[int] | list[int | None]:
        """Parse a column as integers of any size, without rounding.

        Args:
            name: The column name.
            missing: Whether to allow missing values, which become None.

        Returns:
            A list with an `int` for each row.
        """
        return self._parse_column(
            name, missing, functools.partial(_parse_integer, mark=self._resolve_decimal_mark(name))
        )

    @overload
    def fractions(self, name: str, *, missing: Literal[False] = False) -> list[Fraction]: ...
    @overload
    def fractions(self, name: str, *, missing: bool) -> list[Fraction | None]: ...
    def fractions(
        self, name: str, *, missing: bool = False
    ) -> list[Fraction] | list[Fraction | None]:
        """Parse a column of values such as `9/2` or `4.5`, without rounding.

        Args:
            name: The column name.
            missing: Whether to allow missing values, which become None.

        Returns:
            A list with a `fractions.Fraction` for each row.
        """
        return self._parse_column(
            name, missing, functools.partial(_parse_fraction, mark=self._resolve_decimal_mark(name))
        )

    def times(self, name: str, *, day_first: bool | None = None) -> Float[np.ndarray, " rows"]:
        """Parse a column of dates or numeric timestamps.

        Dates are in UTC unless they specify an offset or a time zone. Numbers below 1e11 are
        seconds, and larger ones are epoch milliseconds, microseconds or nanoseconds.

        Args:
            name: The column name.
            day_first: Whether 01/02/2024 is in February. By default it is inferred from the column.

        Returns:
            A float64 array of seconds since 1970, with an entry for each row.
        """
        return parse_times(self, name, day_first=day_first).seconds

    @functools.cached_property
    def _column_indices(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for i, column in enumerate(self.columns):
            indices.setdefault(normalise_name(column), []).append(i)
        return indices

    def _validate_row_mask(self, mask: np.ndarray, argument_name: str) -> np.ndarray:
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise ValueError(
                f"{argument_name} must be a boolean array of shape ({len(self)},), not "
                f"{mask.dtype} of shape {mask.shape}."
            )
        return mask

    def _get_column_index(self, name: str) -> int:
        require_string(name, "The column name")
        candidates = self._column_indices.get(normalise_name(name), [])
        matches = [i for i in candidates if self.columns[i] == name] or candidates
        if not matches:
            column_list = ", ".join(self.columns[:30]) + (", …" if len(self.columns) > 30 else "")
            raise ValueError(f"{self.path} has no column {name!r}. Its columns are: {column_list}")
        if len(matches) > 1:
            raise ValueError(f"{self.path} has {len(matches)} columns named {name!r}.")
        return matches[0]

    def _get_cells(self, name: str) -> np.ndarray:
        return self._grid.cells[:, self._get_column_index(name)]

    def _parse_column(
        self, name: str, missing: bool, parse: Callable[[str], _Value]
    ) -> list[_Value | None]:
        """Apply `parse` once to each distinct cell, and return the value of every row."""
        cells = self._get_cells(name).tolist()
        values: dict[str, _Value | None] = dict.fromkeys(cells)
        for cell in values:
            try:
                if not (missing and numbers.is_missing(cell)):
                    values[cell] = parse(cell)
            except ValueError as error:
                raise self.error(cells.index(cell), name, str(error)) from None
        return [values[cell] for cell in cells]

    def _resolve_decimal_mark(self, name: str) -> str:
        """Return the `decimal` option, or else infer the mark from this column or the others."""
        cells, separator = self._get_cells(name), self._grid.separator
        mark = self._decimal or numbers.infer_decimal_mark(cells)
        if mark and separator:
            return mark
        if not (mark or separator) and any(map(_is_text_with_ambiguous_point, cells)):
            mark = self._table_decimal_mark
        for row, cell in enumerate(cells):
            if not (("." in cell or "," in cell) and numbers.has_ambiguous_mark(cell)):
                continue
            if "." in cell and separator in (",", None):
                # Numeric cells of a sheet are formatted with a point, whatever its text cells use.
                if mark != "," or _is_text_with_ambiguous_point(cell):
                    continue
            elif mark := mark or self._table_decimal_mark:
                if separator or mark == ".":
                    return mark
                continue
            elif "." in cell and separator != ";":
                continue
            raise self.error(
                row,
                name,
                f"may be {re.sub('[.,]', '', cell)} or {cell.replace(',', '.')}. Specify the "
                "decimal mark, or save the numbers without thousands separators",
            )
        return mark or "."

    @functools.cached_property
    def _table_decimal_mark(self) -> str | None:
        columns = self._grid.cells.T
        numeric_columns = (c for c in columns if all(map(numbers.is_number, filter(None, c[:100]))))
        marks = set(map(numbers.infer_decimal_mark, numeric_columns)) - {None}
        if not self._grid.separator:
            marks.discard(".")  # It may come from numeric cells, which always have a point.
        return marks.pop() if len(marks) == 1 else None


def _is_text_with_ambiguous_point(cell: str) -> bool:
    """Return True for a sheet's cell such as `1.200`. A numeric cell would read `1.2`."""
    return cell.endswith("0") and "." in cell and numbers.has_ambiguous_mark(cell)


def _normalise_cell(cell: str, mark: str) -> str:
    if text := numbers.normalise_number(cell, mark):
        return text
    other_mark = f" with the decimal mark {mark!r}" if numbers.is_number(cell) else ""
    raise ValueError("is not a number" + other_mark)


def _parse_fraction(cell: str, mark: str) -> Fraction:
    if ratio := re.fullmatch(r"([-+−]?\d+)\s*/\s*(\d+)", cell):
        if not int(ratio[2]):
            raise ValueError("divides by zero")
        return Fraction(int(ratio[1].replace("−", "-")), int(ratio[2]))
    return Fraction(_normalise_cell(cell, mark))


def _parse_integer(cell: str, mark: str) -> int:
    if cell.isdecimal():
        return int(cell)
    value = Fraction(_normalise_cell(cell, mark))
    if value.denominator != 1:
        raise ValueError("is not an integer")
    if "e" in cell.lower() and abs(value) >= _MIN_ROUNDED_INTEGER:
        raise ValueError("has lost its last digits. Save the column as text")
    return int(value)
