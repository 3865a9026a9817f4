"""The table writer, and the check that an output does not overwrite an input."""

import gzip
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from jaxent.files.grids import EXCEL_SUFFIXES, FORMULA_START, get_format_suffix, is_gzip_path
from jaxent.files.numbers import is_number
from jaxent.serialization.storage import PathLike, require_path, write_atomically

_SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".txt": "\t", "": ","}
_FORMULA = re.compile("'*" + FORMULA_START)
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767


def check_output(output: PathLike, inputs: Iterable[PathLike | None] | PathLike) -> None:
    """Check that writing `output` would not overwrite an input file.

    Args:
        output: The path to be written.
        inputs: The paths of the input files, or a single path. None entries are ignored.

    Raises:
        ValueError: `output` is one of `inputs`, including through a symbolic or hard link.

    Example:
        >>> from jaxent import files
        >>> files.check_output("weights.csv", ["sample.csv"])
        >>> files.check_output("./sample.csv", ["sample.csv"])
        Traceback (most recent call last):
        ValueError: Writing ./sample.csv would overwrite the input sample.csv.
    """
    require_path(output, "output")
    sources = [inputs] if isinstance(inputs, str) or not isinstance(inputs, Iterable) else inputs
    for source in filter(None, sources):
        require_path(source, "Each entry of inputs")
        if os.path.realpath(source) == os.path.realpath(output) or (
            os.path.exists(source) and os.path.exists(output) and os.path.samefile(source, output)
        ):
            raise ValueError(f"Writing {output} would overwrite the input {source}.")


def require_table_suffix(path: PathLike) -> None:
    """Raise a `ValueError` unless `write_table` supports the suffix of `path`."""
    suffix = get_format_suffix(path)
    if suffix not in _SEPARATOR_BY_SUFFIX and (is_gzip_path(path) or suffix != EXCEL_SUFFIXES[0]):
        raise ValueError(f"Cannot write {path}: its name must end in .csv, .tsv or .xlsx.")


def write_table(
    path: PathLike,
    table: pd.DataFrame | Mapping[str, ArrayLike],
    *,
    inputs: Iterable[PathLike | None] | PathLike = (),
) -> None:
    """Write a table atomically, without its index.

    Text that a spreadsheet would evaluate as a formula is escaped.

    Args:
        path: The output file. It must end in `.csv` or `.tsv`, optionally followed by `.gz`, or
            in `.xlsx`.
        table: A data frame, or a mapping from column names to sequences of equal length.
        inputs: Files that must not be overwritten, as in `check_output`.

    Raises:
        ValueError: `path` is one of `inputs`, has an unsupported suffix or has no parent
            directory, or `table` exceeds the limits of an Excel sheet.

    Example:
        >>> import pathlib, tempfile
        >>> from jaxent import files
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "weights.csv")
        ...     files.write_table(path, {"id": ["a", "=b"], "weight": [1.5, 2.0]})
        ...     print(path.read_text(), end="")
        id,weight
        a,1.5
        '=b,2.0
    """
    require_path(path)
    check_output(path, inputs)
    require_table_suffix(path)
    frame = _convert_to_frame(table)
    suffix = get_format_suffix(path)
    open_file = gzip.open if is_gzip_path(path) else open
    with write_atomically(path) as temporary_path:
        if suffix not in _SEPARATOR_BY_SUFFIX:
            _write_sheet(temporary_path, frame)
            return
        with open_file(temporary_path, "wt", encoding="utf-8", newline="") as file:
            # With this line ending, a lone carriage return in a label is quoted too.
            _escape_formulas(frame).to_csv(
                file, sep=_SEPARATOR_BY_SUFFIX[suffix], index=False, lineterminator="\r\n"
            )


def _convert_to_frame(table: pd.DataFrame | Mapping[str, ArrayLike]) -> pd.DataFrame:
    requirement = "table must be a data frame or a mapping of equal-length columns"
    if not isinstance(table, Iterable):
        raise TypeError(f"{requirement}, not {type(table).__name__}.")
    try:
        return pd.DataFrame(table)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{requirement}: {error}") from None


def _escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    columns = [c if c.dtype.kind in "biufmM" else c.astype(object) for _, c in frame.items()]
    # Series.map would infer a new type, and round large integers beside a missing value.
    escaped = {
        i: pd.Series([_escape_formula(v) for v in c], c.index, object) if c.dtype == object else c
        for i, c in enumerate(columns)
    }
    return pd.DataFrame(escaped).set_axis([_escape_formula(name) for name in frame.columns], axis=1)


def _escape_formula(value: object) -> object:
    if isinstance(value, str) and len(value) > 1 and _FORMULA.match(value) and not is_number(value):
        return "'" + value
    return value


def _write_sheet(path: Path, frame: pd.DataFrame) -> None:
    import openpyxl  # Slow to import, and most files are text.
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(frame) >= _MAX_SHEET_ROWS or frame.shape[1] > _MAX_SHEET_COLUMNS:
        raise ValueError(f"A table of shape {frame.shape} does not fit a sheet. Write it as CSV.")
    rows = [
        list(map(_to_cell_value, row)) for row in [frame.columns, *frame.itertuples(False, None)]
    ]
    for text in (value for row in rows for value in row if isinstance(value, str)):
        if len(text) > _MAX_CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"A sheet cannot store the text {text[:80]!r}. Write it as CSV.")

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in rows:
        cells = [WriteOnlyCell(sheet, value) for value in row]
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"
        sheet.append(cells)
    workbook.save(path)


def _to_cell_value(value: Any) -> object:
    """Return `value` if a cell can store it as a number, and otherwise its string form."""
    if pd.isna(value):
        return None
    if pd.api.types.is_integer(value):
        return value if abs(int(value)) < 10**15 else str(value)
    return value if pd.api.types.is_float(value) and math.isfinite(value) else str(value)
