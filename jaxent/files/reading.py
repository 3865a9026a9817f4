"""The table reader, which selects the sheet and locates the header row."""

import statistics
from collections.abc import Iterable

import numpy as np

from jaxent.files import grids
from jaxent.files.arguments import require_string, validate_names
from jaxent.files.numbers import MISSING_VALUE_MARKERS, is_number
from jaxent.files.table import Table, normalise_name
from jaxent.files.totals import drop_total_rows
from jaxent.serialization.storage import PathLike


def read_table(
    path: PathLike,
    columns: Iterable[str] = (),
    *,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    keep_totals: bool = False,
) -> Table:
    r"""Read a CSV, TSV or Excel file into a `Table` of text cells.

    Title rows above the header, empty rows and total rows are skipped.

    Args:
        path: The file to read. A name that ends in `.gz` is decompressed.
        columns: Column names that the header must contain. They also identify the header row and
            the sheet.
        sheet: The title of the sheet to read. Required if several sheets contain `columns`.
        separator: The character between cells. By default it is detected among tab, `;`, `,`
            and `|`.
        decimal: The decimal mark, `"."` or `","`. By default it is inferred from the numbers.
        encoding: The encoding of a text file.
        keep_totals: Whether to keep total and subtotal rows. By default they are dropped, and
            their line numbers are in `Table.dropped_lines`.

    Returns:
        The rows below the header. The methods of `Table` parse its columns.

    Raises:
        ValueError: The file is unreadable, too large or ambiguous, or lacks one of `columns`.

    Example:
        >>> import pathlib, tempfile
        >>> from jaxent import files
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "votes.csv")
        ...     _ = path.write_text("Party;Votes\nred;10,5\nblue;20\nTotal;30,5\n")
        ...     table = files.read_table(path, ["party", "votes"])
        >>> table.numbers("votes").tolist()
        [10.5, 20.0]
        >>> table.dropped_lines
        (4,)
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if separator and (not isinstance(separator, str) or len(separator) > 1 or separator in '"\r\n'):
        raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
    if sheet is not None:
        require_string(sheet, "sheet")
    columns = validate_names(columns, "columns")
    suffix = grids.get_format_suffix(path)
    if suffix in grids.EXCEL_SUFFIXES:
        grid = _select_sheet(path, sheet, columns)
    elif suffix in grids.SPREADSHEET_SUFFIXES:
        raise ValueError(f"Cannot read {path}: save it as .xlsx or CSV.")
    else:
        grid = grids.read_delimited(path, separator, encoding)

    is_filled = grid.cells.astype(bool)
    rows = np.flatnonzero(is_filled.any(axis=1))
    if not len(rows):
        raise ValueError(f"{path} is empty.")
    top_rows = grid.cells[rows[: grids.MAX_HEADER_ROWS]]
    header_index = _find_row_with_names(top_rows, columns) if columns else None
    if header_index is None:
        header_index = _find_header_after_gap(
            top_rows, grid.lines[rows[: len(top_rows)]]
        ) or _infer_header_index(top_rows)
        if all(map(is_number, filter(None, top_rows[header_index]))):
            line = grid.lines[rows[header_index]]
            raise ValueError(f"{path}, line {line}: expected column names, not numbers.")
    header_row = rows[header_index]
    rows = rows[rows > header_row]
    if not len(rows):
        raise ValueError(f"{path} has no rows below its header on line {grid.lines[header_row]}.")

    width = _measure_width(is_filled[header_row])
    if len(overflow := np.argwhere(is_filled[rows, width:])):
        row, column = rows[overflow[0, 0]], width + overflow[0, 1]
        raise ValueError(
            f"{path}, line {grid.lines[row]}: {grid.cells[row, column]!r} is beyond the last "
            f"column of the header on line {grid.lines[header_row]}. Name its column, or quote a "
            "value that contains the separator."
        )
    column_indices = np.flatnonzero(is_filled[header_row:].any(axis=0))
    names = tuple(grid.cells[header_row, i] or f"column {i + 1}" for i in column_indices)
    body = grids.Grid(grid.cells[np.ix_(rows, column_indices)], grid.lines[rows], grid.separator)
    table = Table(str(path), names, body, decimal)
    for name in columns:
        table.find(name)
    return table if keep_totals else drop_total_rows(table)


def _select_sheet(path: PathLike, requested_title: str | None, columns: list[str]) -> grids.Grid:
    """Return the sheet `requested_title`, or else the only sheet that contains `columns`."""
    sheets = grids.read_sheets(path)
    if not sheets:
        raise ValueError(f"{path} is empty.")
    if requested_title is not None:
        titles = [
            title for title in sheets if normalise_name(title) == normalise_name(requested_title)
        ]
    else:
        titles = [t for t in sheets if _find_row_with_names(sheets[t].cells, columns) is not None]
        # A sheet with one row or one column is assumed to contain notes.
        titles = [t for t in titles if min(sheets[t].cells.shape) > 1] or titles or list(sheets)
    if len(titles) != 1:
        raise ValueError(f"{path} has the sheets {list(sheets)}. Specify which sheet to read.")
    return sheets[titles[0]]


def _find_header_after_gap(top_rows: np.ndarray, lines: np.ndarray) -> int | None:
    """Return 1 if the second row follows an empty line, has only names and precedes numbers.

    This skips a title that is as wide as its table, such as `Margins, 2024` above two columns.
    """
    if len(top_rows) < 3 or lines[1] - lines[0] == 1 or lines[2] - lines[1] > 1:
        return None
    has_only_names = not any(
        is_number(cell) or cell.casefold() in MISSING_VALUE_MARKERS for cell in top_rows[1]
    )
    return 1 if has_only_names and any(map(is_number, top_rows[2])) else None


def _find_row_with_names(cells: np.ndarray, columns: list[str]) -> int | None:
    """Return the index of the first row that contains all of `columns`, if there is one.

    A title may repeat a single column name, so in that case the inferred header takes precedence.
    """
    required_keys = set(map(normalise_name, columns))
    top_rows = cells[: grids.MAX_HEADER_ROWS]
    rows = (i for i, row in enumerate(top_rows) if required_keys <= set(map(normalise_name, row)))
    first_index = next(rows, None)
    if (
        first_index is not None
        and len(required_keys) == 1
        and (inferred_index := _infer_header_index(top_rows)) in rows
    ):
        return inferred_index
    return first_index


def _infer_header_index(top_rows: np.ndarray) -> int:
    """Return the index of the first row that has the most common width. Titles are narrower."""
    widths = [_measure_width(row) for row in top_rows.astype(bool)]
    modal_width = max(statistics.multimode(widths))
    index = next(i for i, width in enumerate(widths) if width >= modal_width)
    # A row with numbers is data that is wider than its header, which `read_table` then reports.
    is_numeric = [is_number(cell) for cell in top_rows[index] if cell]
    if index and (
        all(is_numeric) or (any(is_numeric) and np.count_nonzero(top_rows[index - 1]) > 1)
    ):
        return index - 1
    return index


def _measure_width(is_filled: np.ndarray) -> int:
    """Return the number of cells up to and including a row's last non-empty one."""
    return int(np.flatnonzero(is_filled)[-1]) + 1
