"""Printing of results to standard output, and of notes to standard error.

Text from input files is printed literally: markup is not interpreted, and control characters are
escaped.
"""

import enum
import json
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Columns: TypeAlias = Mapping[str, Iterable[object]]
"""A table, as the values of each column by name."""

MAX_ROWS = 40

# Every control character except the newline. A terminal would interpret these.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
# Wide enough that rich never wraps or truncates a cell.
_CONSOLE_WIDTH = 10_000


def print_text(text: str) -> None:
    """Print part of the result to standard output."""
    print(_escape_text(text))


def print_note(text: str) -> None:
    """Print a warning, error or status message to standard error."""
    print(_escape_text(text), file=sys.stderr)


def print_summary(summary: Mapping[str, object]) -> None:
    """Print one name and value on each line, with spaces for the underscores in names."""
    width = max(map(len, summary), default=0)
    for name, value in summary.items():
        print_text(f"{name.replace('_', ' '):<{width}}  {_format_value(value)}")


def print_table(columns: Columns, title: str = "", max_rows: int | None = None) -> None:
    """Print an empty line, `title`, and the first `max_rows` rows of `columns`."""
    cells = {name: list(column) for name, column in columns.items()}
    rows = list(zip(*cells.values(), strict=True))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, column in cells.items():
        is_text = all(isinstance(cell, str) for cell in column)
        table.add_column(Text(_escape_text(name)), justify="left" if is_text else "right")
    for row in rows[:max_rows]:
        table.add_row(*(Text(_escape_text(_format_value(cell))) for cell in row))
    print_text(f"\n{title}" if title else "")
    Console(width=_CONSOLE_WIDTH).print(table)
    if max_rows is not None and len(rows) > max_rows:
        print_text(f"... and {len(rows) - max_rows:,} more rows; --json prints all rows")


def print_json(result: object) -> None:
    """Print `result` as strict JSON, with null for NaN and infinite values."""
    print(json.dumps(_to_builtin(result), indent=2, allow_nan=False))


def to_records(columns: Columns) -> list[dict[str, object]]:
    """Convert `columns` to one dictionary for each row, the form of a table in JSON output."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _format_value(value: object) -> str:
    """Format a table cell: a float with at least six digits, and None or NaN as a dash."""
    value = _to_builtin(value, keep_infinite=True)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    return "-" if value is None else str(value)


def _to_builtin(value: object, keep_infinite: bool = False) -> object:
    """Convert arrays and enums to built-in types recursively, and non-finite floats to None."""
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_builtin(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_to_builtin(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return value if keep_infinite and math.isinf(value) else None
    return value


def _escape_text(text: str) -> str:
    """Escape control characters, and characters that standard output cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    text = _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)
    return text.encode(encoding, "backslashreplace").decode(encoding)
