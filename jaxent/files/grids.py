"""Reading of text files and Excel workbooks into grids of strings, with size limits."""

import csv
import gzip
import io
import itertools
import os
import re
import unicodedata
import zlib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxent.files.arguments import require_string
from jaxent.serialization.storage import PathLike, measure_uncompressed_size, require_path

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

MAX_BYTES = 500_000_000
MAX_CELLS = 100_000_000
MAX_HEADER_ROWS = 200
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
SPREADSHEET_SUFFIXES = (*EXCEL_SUFFIXES, ".xls", ".xlsb", ".ods", ".numbers")

# A spreadsheet evaluates text that starts with one of these as a formula, unless an apostrophe
# precedes it.
FORMULA_START = r"\s*[=+\-@]"
_ESCAPED_FORMULA = re.compile("'+" + FORMULA_START)
_SEPARATORS = "\t;,|"


class Grid(NamedTuple):
    """The cells of a file or a sheet, before its header is located.

    Attributes:
        cells: Strings without surrounding whitespace, shape `(row_count, column_count)`.
        lines: The line number at which each row starts, counted from 1.
        separator: The character between cells, or None for an Excel sheet.
    """

    cells: np.ndarray
    lines: np.ndarray
    separator: str | None


def get_format_suffix(path: PathLike) -> str:
    """Return the lower-case suffix that identifies the format: `.csv` for `A.CSV.gz`."""
    require_path(path)
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def is_gzip_path(path: PathLike) -> bool:
    """Return True if `path` ends in `.gz`."""
    return Path(path).suffix.lower() == ".gz"


def read_bytes(path: PathLike) -> bytes:
    """Read at most `MAX_BYTES` of content, decompressed if `path` ends in `.gz`."""
    open_file = gzip.open if is_gzip_path(path) else open
    try:
        _check_byte_count(path, os.path.getsize(path))
        with open_file(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}.") from None
    _check_byte_count(path, len(content))
    return content


def read_text(path: PathLike, encoding: str = "utf-8") -> str:
    """Read normalised text, without a byte-order mark and with `\\n` line endings."""
    require_string(encoding, "encoding")
    advice = "Save it as UTF-8 text (a table also as .xlsx), or specify its encoding."
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding).read()
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). {advice}") from None
    if "\0" in text:
        raise ValueError(f"{path} is not {encoding} text (it contains zero bytes). {advice}")
    return normalise_text(text.removeprefix("\ufeff"))


def read_delimited(path: PathLike, separator: str | None, encoding: str) -> Grid:
    """Read a CSV or TSV file. If `separator` is None, it is detected."""
    text = read_text(path, encoding)
    sample_lines = [
        line
        for line in text.split("\n", 10 * MAX_HEADER_ROWS)[: 10 * MAX_HEADER_ROWS]
        if line.strip()
    ]
    try:
        separator = separator or max(
            _SEPARATORS, key=lambda s: _score_separator(_count_fields(sample_lines, s))
        )
        width = max(_count_fields(sample_lines, separator), default=1)
        line_count = text.count("\n") + (not text.endswith("\n"))
        _check_cell_count(path, width * line_count)
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).to_numpy()
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(
            f"{path} has a row with too many cells, or a quote that is not closed: {error}".strip()
        ) from None
    lines = np.arange(1, len(cells) + 1)
    if len(cells) < line_count:  # Some quoted cells contain line breaks.
        lines[1:] += np.cumsum(["".join(row).count("\n") for row in cells[:-1]], dtype=int)
    cells = np.frompyfunc(str.strip, 1, 1)(cells)
    if _ESCAPED_FORMULA.search(text):
        cells = np.frompyfunc(lambda c: c[1:] if _ESCAPED_FORMULA.match(c) else c, 1, 1)(cells)
    return Grid(cells, lines, separator)


def read_sheets(path: PathLike) -> dict[str, Grid]:
    """Read each visible, non-empty sheet of an Excel workbook, keyed by title."""
    import openpyxl  # Slow to import, and most files are text.

    content = io.BytesIO(read_bytes(path))
    try:
        uncompressed_size = measure_uncompressed_size(content)
        sheets = {}
        if uncompressed_size <= MAX_BYTES:
            workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheets = {
                s.title: _read_rows(s) for s in workbook.worksheets if s.sheet_state == "visible"
            }
    except Exception as error:  # A damaged workbook fails in any of several parsers.
        raise ValueError(f"{path} is damaged or is not an Excel workbook: {error}") from None
    _check_byte_count(path, uncompressed_size)
    grids = {}
    for title, rows in sheets.items():
        if rows:
            _check_cell_count(path, len(rows) * max(map(len, rows.values())))
            columns = list(itertools.zip_longest(*rows.values(), fillvalue=""))
            grids[title] = Grid(np.array(columns, dtype=object).T, np.array(list(rows)), None)
    return grids


def _read_rows(sheet: "ReadOnlyWorksheet") -> dict[int, list[str]]:
    """Return the non-empty rows of `sheet`, keyed by row number."""
    sheet.reset_dimensions()  # Some programs record a wrong size.
    rows = ([_format_cell(cell) for cell in row] for row in sheet.iter_rows())
    return {line: row for line, row in enumerate(rows, 1) if any(row)}


def _format_cell(cell: "ReadOnlyCell") -> str:
    if cell.value is None:
        return ""
    text = normalise_text(str(cell.value)).strip()
    if type(cell.value) is int and not cell.number_format.strip("0"):
        return text.zfill(len(cell.number_format))  # The number 7 shown as 007.
    return text


def normalise_text(text: str) -> str:
    """Return `text` in NFC form without no-break spaces, so that labels match between files."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def _count_fields(lines: list[str], separator: str) -> list[int]:
    return [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def _score_separator(widths: list[int]) -> int:
    """Return the number of rows with the most common width above 1, or 0 if few rows are split."""
    width_counts = Counter(width for width in widths if width > 1)
    return max(width_counts.values()) if 3 * width_counts.total() > len(widths) else 0


def _check_byte_count(path: PathLike, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} is above the limit of {MAX_BYTES:,} bytes, uncompressed.")


def _check_cell_count(path: PathLike, cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise ValueError(f"{path} is above the limit of {MAX_CELLS:,} cells.")
