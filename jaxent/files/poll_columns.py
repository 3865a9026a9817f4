"""The columns of a table of SNMP polls: readings, uptimes and discontinuity markers."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxent.files import numbers
from jaxent.files.table import Table, normalise_name
from jaxent.monitor.counters.failed_polls import ALL_ONES
from jaxent.monitor.network.topology import ARROW

UPTIME_PATTERN = re.compile(
    r"(?<!look)(?<!back)(?<!set)(?<!start)up[-.]?time(?!.*(%|percent|pct))|snmpenginetime"
    r"|timeticks|since(last)?(re)?boot|3\.6\.1\.2\.1\.(1\.3|25\.1\.1)\b"
)
DISCONTINUITY_PATTERN = re.compile(
    r"discontinuity|snmpengineboots|3\.6\.1\.2\.1\.31\.1\.1\.1\.19\b"
)

_OID_OR_UNIT = re.compile(r"[\d.]*3\.6\.1[\d.]*|\.0$|[\s_(\[]+[cm]?s[)\]]?$")
_TICKS_NAME = re.compile(r"sys(tem)?[-.]?up[-.]?time|ticks|3\.6\.1\.2\.1")
_UNITS_PER_SECOND = np.array([1, 100, 1000, 1 / 60, 1 / 3600, 1 / 86_400])
_TICKS_TEXT = re.compile(r"(?:timeticks:\s*)?\((\d+)\).*", re.IGNORECASE)
_DURATION_TEXT = re.compile(
    r"(?:(\d+)(?:\s*d(?:ays?)?,?\s*|:))?(\d+):(\d\d?):(\d\d?(?:\.\d+)?)", re.IGNORECASE
)
_EXPONENT_NOTATION = re.compile(r"\+?\d*(?:[.,](\d*))?[eE]\+?(\d+)")
_SNMP_ERROR = re.compile(r"no ?such|time ?out", re.IGNORECASE)
_SPREADSHEET_DIGITS, _DISPLAYED_DIGITS = 15, 6


def find_columns(table: Table, pattern: re.Pattern, link_names: Sequence[str]) -> list[str]:
    """Return the columns whose name contains `pattern` and is not a link's name."""
    link_keys = set(map(normalise_name, link_names))
    keys = {column: normalise_name(column) for column in table.columns}
    return [column for column, key in keys.items() if pattern.search(key) and key not in link_keys]


def assign_columns(columns: Sequence[str], link_names: Sequence[str]) -> dict[str, list[str]]:
    """Map each link to the `columns` that apply to it.

    These are the columns whose name contains the link's name, or else its router's name, or else
    the name of no link or router.
    """
    routers = {link: re.sub(r"^(in|out):", "", link.partition(ARROW)[0]) for link in link_names}
    names = sorted({*link_names, *routers.values()}, key=len, reverse=True)
    pattern = re.compile(
        rf"(?<![^\W_])({'|'.join(map(re.escape, names))})(?![^\W_])", re.IGNORECASE
    )
    columns_by_owner: dict[str | None, list[str]] = {}
    for column in columns:
        match = pattern.search(_OID_OR_UNIT.sub("", column))
        columns_by_owner.setdefault(normalise_name(match[0]) if match else None, []).append(column)
    return {
        link: columns_by_owner.get(normalise_name(link))
        or columns_by_owner.get(normalise_name(router))
        or columns_by_owner.get(None, [])
        for link, router in routers.items()
    }


def parse_uptime(
    table: Table, column: str, times: np.ndarray, row_groups: Sequence[np.ndarray]
) -> np.ndarray:
    """Parse an uptime column to seconds, NaN where missing.

    The unit of numbers is the one that matches their rate of increase within each of `row_groups`.
    If none matches, the column's name determines it.
    """
    cells = table.labels(column, missing=True)
    if any(":" in cell or "(" in cell or _SNMP_ERROR.match(cell) for cell in cells):
        values = np.array([_parse_duration(table, column, *item) for item in enumerate(cells)])
    else:
        values = table.numbers(column, missing=True)
    rates = []
    for rows in row_groups:
        rows = rows[~np.isnan(values[rows])]
        unique_times, indices = np.unique(times[rows], return_index=True)
        rates.extend(np.diff(values[rows[indices]]) / np.diff(unique_times))
    if positive_rates := [rate for rate in rates if rate > 0]:
        ratios = np.quantile(positive_rates, 0.5, method="higher") / _UNITS_PER_SECOND
        if (is_match := abs(ratios - 1) < 0.2).any():
            return values / _UNITS_PER_SECOND[is_match][0]
    is_ticks = _TICKS_NAME.search(normalise_name(column)) and any(map(numbers.is_number, cells))
    return values / (100 if is_ticks else 1)


def parse_markers(table: Table, column: str) -> np.ndarray:
    """Return a code for each distinct value of a discontinuity column, NaN where missing."""
    cells = table.labels(column, missing=True)
    return np.where(list(map(_is_missing, cells)), np.nan, pd.factorize(cells)[0])


def parse_readings(table: Table, column: str, bits: int) -> list[int | None]:
    """Parse counter readings, with None for a missing value.

    -1 and the all-ones value of a wider counter indicate a failed poll, and also become None.
    """
    readings = [
        None if reading == -1 or (reading in ALL_ONES and reading >= 2**bits) else reading
        for reading in table.integers(column, missing=True)
    ]
    in_range = np.array([0 <= (reading or 0) < 2**bits for reading in readings])
    table.require(column, in_range, f"is outside the range of a {bits}-bit counter")
    return readings


def find_rounded_readings(cells: Sequence[str], readings: Sequence[int | None]) -> np.ndarray:
    """Return a mask of one counter's readings that a spreadsheet or a float has rounded."""
    values = np.array([reading or 0 for reading in readings], np.uint64)
    is_rounded = np.array(list(map(_has_lost_digits, cells, values.tolist())), bool)
    # Rounded numbers that were saved without an exponent end in zeros.
    digit_counts = np.array([len(str(value).rstrip("0")) for value in values.tolist()])
    is_long = (values >= 10**_SPREADSHEET_DIGITS) & (values != ALL_ONES[1])
    if is_long.sum() > 1 and digit_counts[is_long].max() == _SPREADSHEET_DIGITS:
        is_rounded |= is_long
    is_long = values >= 10**11  # The default cell format shows these with an exponent.
    has_repeats = 1 < len(np.unique(values[is_long])) < is_long.sum()
    if has_repeats and digit_counts[is_long].max() == _DISPLAYED_DIGITS:
        is_rounded |= is_long
    return is_rounded


def _has_lost_digits(cell: str, value: int) -> bool:
    if cell.isdecimal() or not value:
        return False
    if match := _EXPONENT_NOTATION.fullmatch(cell):
        return int(match[2]) > len(match[1] or "")
    return value > 2**53 and cell.endswith((".0", ",0"))


def _is_missing(cell: str) -> bool:
    return numbers.is_missing(cell) or bool(_SNMP_ERROR.match(cell))


def _parse_duration(table: Table, column: str, row: int, cell: str) -> float:
    """Parse a number, or return the seconds in Net-SNMP's or Python's format of a duration."""
    if _is_missing(cell):
        return np.nan
    if cell.isdecimal():
        return float(cell)
    if match := _TICKS_TEXT.fullmatch(cell):
        return int(match[1]) / 100
    if match := _DURATION_TEXT.fullmatch(cell):
        return float(np.dot([float(part or 0) for part in match.groups()], [86_400, 3600, 60, 1]))
    raise table.error(row, column, "is not a number or a duration such as '3 days, 4:05:06'")
