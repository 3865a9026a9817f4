"""A table's column of timestamps, parsed to seconds since 1970."""

import datetime
import re
import warnings
import zoneinfo
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxent.files import numbers, time_zones

if TYPE_CHECKING:
    from jaxent.files.table import Table

_DAY_AND_MONTH = re.compile(r"(?<!\d)(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})\b")
_HAS_YEAR = re.compile(r"\d{4}|\d[- ][A-Za-z]{3}[- ]\d\d")
_COMPACT_DATE_TIME = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)([0-2]\d(?:[0-5]\d){1,2})")
# The years 1970 and 2100, as a spreadsheet's serial day numbers.
_SERIAL_DAYS = (25_569, 73_051)
# The year 1973 in seconds since 1970. Each finer unit starts 1000 times higher.
_MIN_EPOCH_SECONDS = 1e8


class Timestamps(NamedTuple):
    """A parsed time column.

    Attributes:
        seconds: Each row's time in seconds since 1970.
        is_dated: Whether the column contains dates rather than numbers.
        is_naive: Whether the dates were read as UTC because none has a time zone.
    """

    seconds: np.ndarray
    is_dated: bool
    is_naive: bool


def parse_times(
    table: "Table", name: str, *, day_first: bool | None = None, time_zone: str | None = None
) -> Timestamps:
    """Parse a column of dates, of seconds, or of epoch milli-, micro- or nanoseconds.

    Args:
        table: The table that contains the column.
        name: The column name.
        day_first: Whether 01/02/2024 is in February, if no date in the column determines it.
        time_zone: The IANA time zone of dates that specify none. By default, UTC.
    """
    if day_first not in (None, True, False):
        raise TypeError(f"day_first must be True, False or None, not {day_first!r}.")
    default_zone = None if time_zone is None else time_zones.load_zone(time_zone)
    cells = table.labels(name, missing=True).tolist()
    if all(map(_COMPACT_DATE_TIME.fullmatch, cells)):
        cells = [_COMPACT_DATE_TIME.sub(r"\1T\2", cell) for cell in cells]
    elif numbers.is_number(cells[0]):
        return Timestamps(_parse_numeric_times(table, name), is_dated=False, is_naive=False)

    text_and_zone_by_cell: dict[str, tuple[str, datetime.tzinfo | None]] = {}
    for row, cell in enumerate(cells):
        try:
            if cell not in text_and_zone_by_cell:
                text_and_zone_by_cell[cell] = time_zones.split_zone(cell, default_zone)
        except ValueError as error:
            raise table.error(row, name, str(error)) from None
    texts, zones = zip(*(text_and_zone_by_cell[cell] for cell in cells), strict=True)
    seconds = _parse_dates(table, name, _reorder_dates(table, name, list(texts), day_first))
    for zone in set(zones) - {None}:
        rows = np.flatnonzero([row_zone == zone for row_zone in zones])
        if isinstance(zone, zoneinfo.ZoneInfo):
            seconds[rows] = _convert_local_times(table, name, rows, seconds[rows], zone)
        else:
            seconds[rows] -= zone.utcoffset(None).total_seconds()
    return Timestamps(seconds, is_dated=True, is_naive=not any(zones))


def _parse_numeric_times(table: "Table", name: str) -> np.ndarray:
    values = table.numbers(name)
    in_range = _SERIAL_DAYS[0] < values.min() and values.max() < _SERIAL_DAYS[1]
    if in_range and (np.ptp(values) < len(values) - 1 or name.casefold() in ("date", "day")):
        raise table.error(0, name, "may be a spreadsheet's serial day number. Save it as a date")
    scales = np.array([1, 1e3, 1e6, 1e9])
    unit_indices = np.searchsorted(_MIN_EPOCH_SECONDS * scales[1:], values, "right")
    if not unit_indices.any():
        return values
    table.require(
        name,
        values >= _MIN_EPOCH_SECONDS,
        "is not an epoch time, but other rows look like epoch milliseconds or a finer unit. "
        "Write all times in seconds",
    )
    return np.round(values / scales[unit_indices], 6)


def _parse_dates(table: "Table", name: str, texts: list[str]) -> np.ndarray:
    """Parse dates without a time zone as if they were in UTC."""
    series = pd.Series(texts, dtype=object)
    table.require(name, series.str.contains(_HAS_YEAR).to_numpy(bool), "is not a date")
    seconds = np.full(len(series), np.nan)
    for date_format in ("ISO8601", "mixed"):
        unparsed = np.isnan(seconds)
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(series[unparsed], format=date_format, utc=True, errors="coerce")
        seconds[unparsed] = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()
    table.require(name, ~np.isnan(seconds), "is not a date")
    return seconds


def _convert_local_times(
    table: "Table", name: str, rows: np.ndarray, local_times: np.ndarray, zone: zoneinfo.ZoneInfo
) -> np.ndarray:
    """Convert to UTC. The row order resolves the hour that repeats when daylight saving ends."""
    earlier, later = time_zones.convert_to_utc(local_times, zone)
    if (is_skipped := earlier > later).any():
        raise table.error(int(rows[is_skipped][0]), name, f"does not exist in the time zone {zone}")
    seconds = earlier.copy()
    # In a table with a row for each link and time, each link passes through the hour separately.
    series = table.labels("link", missing=True)[rows] if "link" in table else np.zeros(len(rows))
    ambiguous = pd.DataFrame({"series": series, "day": local_times // 86_400})[earlier < later]
    for _, group in ambiguous.groupby(["series", "day"]):
        indices = group.index.to_numpy()
        series_times = local_times[series == series[indices[0]]]
        if series_times[0] > series_times[-1]:
            indices = indices[::-1]
        backward_steps = np.flatnonzero(np.diff(local_times[indices]) <= 0)
        if len(backward_steps) != 1:
            problem = f"occurs twice in the time zone {zone}. Add its UTC offset"
            raise table.error(int(rows[indices[0]]), name, problem)
        second_pass = indices[backward_steps[0] + 1 :]
        seconds[second_pass] = later[second_pass]
    return seconds


def _reorder_dates(
    table: "Table", name: str, texts: list[str], day_first: bool | None
) -> list[str]:
    """Rewrite dates such as 31/01/2024 as 2024-01-31."""
    dates = {row: match for row, text in enumerate(texts) if (match := _DAY_AND_MONTH.search(text))}
    if day_first is None:
        if any(int(date[1]) > 12 or date[2] == "." for date in dates.values()):
            day_first = True
        elif any(int(date[3]) > 12 for date in dates.values()):
            day_first = False
    for row, date in dates.items():
        day, month = (int(date[i]) for i in ((1, 3) if day_first else (3, 1)))
        if day_first is None and day != month:
            problem = "may have the day or the month first. Write dates as year-month-day"
            raise table.error(row, name, problem)
        if month > 12:
            raise table.error(row, name, "has its day and month in an unexpected order")
        year = date[4] if len(date[4]) == 4 else ("20" if date[4] < "69" else "19") + date[4]
        texts[row] = texts[row].replace(date[0], f"{year}-{month:02}-{day:02}")
    return texts
