"""Tables of raw counter readings, converted to link counts on a regular time grid."""

import dataclasses
import datetime
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from jaxent.files import clock_steps, poll_columns
from jaxent.files.arguments import TableOptions, check_table_options, validate_link_names
from jaxent.files.reading import read_table
from jaxent.files.table import Table, normalise_name
from jaxent.files.times import parse_times
from jaxent.files.traffic import TIME_COLUMNS, LinkCounts, match_link_columns
from jaxent.monitor import counters
from jaxent.serialization.storage import PathLike

_READING_COLUMNS = ("reading", "counter", "octets", "bytes", "value")


class _Polls(NamedTuple):
    """One link's column, its rows in the table, and its reading in each."""

    column: str
    rows: np.ndarray
    readings: Sequence[int | None]


def read_counters(
    path: PathLike,
    link_names: Sequence[str],
    *,
    bits: int,
    interval: float | None = None,
    capacities: ArrayLike | None = None,
    day_first: bool | None = None,
    time_zone: str | None = None,
    **options: Unpack[TableOptions],
) -> LinkCounts:
    r"""Read raw SNMP byte counters, and convert them to link counts at regular intervals.

    A count is NaN if it cannot be determined, for example after a reboot.

    Args:
        path: A table with a `time` column, and either a column for each link or the columns `link`
            and `reading`. Columns such as `sysUpTime` and `ifCounterDiscontinuityTime` are used to
            detect counter resets.
        link_names: The links to read, usually `network.link_names`.
        bits: The width of the counters, 32 or 64.
        interval: The length of an interval in seconds. By default, the median time between
            consecutive polls of a link.
        capacities: The capacity of each link in bit/s, NaN if unknown, or one value for all links.
        day_first: Whether 01/02/2024 is in February. By default it is inferred from the dates.
        time_zone: The IANA time zone of dates that specify none, such as `"Europe/Berlin"`. By
            default, UTC.
        **options: Keyword arguments for `read_table`, such as `sheet` and `decimal`.

    Returns:
        The bytes on each link in each interval. `times` contains the start of each interval.

    Raises:
        ValueError: The table has no time column, spans less than one interval, or has an invalid
            reading.

    Example:
        >>> import pathlib, tempfile
        >>> from jaxent import files
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "polls.csv")
        ...     _ = path.write_text("time,a->b\n0,1000\n300,4000\n600,4500\n")
        ...     history = files.read_counters(path, ["a->b"], bits=64)
        >>> history.counts.tolist()
        [[3000.0], [500.0]]

    References:
        McCloghrie and Kastenholz, "The Interfaces Group MIB", RFC 2863, 2000.
    """
    counters.check_bits(bits)
    link_names = validate_link_names(link_names)
    link_capacities = _broadcast_capacities(capacities, len(link_names))
    if interval is not None and not (isinstance(interval, Real) and 0 < interval < np.inf):
        raise ValueError(f"interval must be a positive number of seconds, not {interval!r}.")
    check_table_options(options)
    table = read_table(path, **options)
    time_column = table.first_of(*TIME_COLUMNS)
    if time_column is None:
        raise ValueError(
            f"{path} has no column 'time', which counter readings require. Its header starts "
            f"with {list(table.columns[:5])}."
        )
    times, is_dated, is_naive = parse_times(
        table, time_column, day_first=day_first, time_zone=time_zone
    )
    uptime_columns = poll_columns.find_columns(table, poll_columns.UPTIME_PATTERN, link_names)
    marker_columns = poll_columns.find_columns(
        table, poll_columns.DISCONTINUITY_PATTERN, link_names
    )
    if "link" in table:
        polls = _read_long_format(table, link_names, bits)
    else:
        polls = _read_wide_format(table, link_names, bits, uptime_columns + marker_columns)
    polls = _drop_rounded_readings(table, polls)
    row_groups = [link_polls.rows for link_polls in polls.values()]
    edges = _build_edges(path, times, row_groups, interval)
    uptimes = {c: poll_columns.parse_uptime(table, c, times, row_groups) for c in uptime_columns}
    markers = {column: poll_columns.parse_markers(table, column) for column in marker_columns}
    uptimes_by_link = poll_columns.assign_columns(uptime_columns, link_names)
    markers_by_link = poll_columns.assign_columns(marker_columns, link_names)

    counts = np.full((len(edges) - 1, len(link_names)), np.nan)
    for i, link in enumerate(link_names):
        if link in polls:
            _, rows, readings = polls[link]
            increments = _compute_increments(
                times[rows],
                readings,
                [uptimes[column][rows] for column in uptimes_by_link[link]],
                [markers[column][rows] for column in markers_by_link[link]],
                bits=bits,
                capacity=link_capacities[i],
                is_naive=is_naive,
            )
            counts[:, i] = increments.resample(edges)
    labels = tuple(_format_date(edge) if is_dated else f"{edge:.15g}" for edge in edges[:-1])
    for array in (counts, edges):
        array.setflags(write=False)
    return LinkCounts(counts, edges[:-1], labels, tuple(n for n in link_names if n not in polls))


def _broadcast_capacities(capacities: ArrayLike | None, link_count: int) -> np.ndarray:
    try:
        return np.full(link_count, np.nan if capacities is None else capacities, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(
            f"capacities must be one number or {link_count} numbers, one for each of link_names. "
            "It cannot be a traced value."
        ) from None


def _compute_increments(
    times: np.ndarray,
    readings: Sequence[int | None],
    uptimes: list[np.ndarray],
    markers: list[np.ndarray],
    *,
    bits: int,
    capacity: float,
    is_naive: bool,
) -> counters.Increments:
    """Compute one link's increments, with NaN across every step of the collector's clock."""
    # Of several uptime or marker columns, the most complete one is used.
    uptime, marker = (
        min(columns, key=lambda values: np.isnan(values).sum()) if columns else None
        for columns in (uptimes, markers)
    )
    increments = counters.increments(
        times, readings, bits=bits, uptime=uptime, discontinuity_time=marker, capacity=capacity
    )
    starts, ends, counts = increments.times[:-1], increments.times[1:], increments.counts.copy()
    for first, last in clock_steps.find_repeated_periods(times, readings, bits):
        counts[(starts <= last) & (ends >= first)] = np.nan
    # An uptime at each poll already shows whether the clock skipped an hour.
    if is_naive and (uptime is None or np.isnan(uptime).any()):
        for first, last in clock_steps.find_skipped_periods(times):
            counts[(starts < last) & (ends > first)] = np.nan
    return dataclasses.replace(increments, counts=counts)


def _read_wide_format(
    table: Table, link_names: Sequence[str], bits: int, other_columns: Sequence[str]
) -> dict[str, _Polls]:
    columns, _ = match_link_columns(table, link_names, other_columns)
    rows = np.arange(len(table))
    return {
        link: _Polls(column, rows, poll_columns.parse_readings(table, column, bits))
        for link, column in columns.items()
    }


def _read_long_format(table: Table, link_names: Sequence[str], bits: int) -> dict[str, _Polls]:
    column = table.first_of(*_READING_COLUMNS) or _READING_COLUMNS[0]
    readings = poll_columns.parse_readings(table, column, bits)
    index_by_name = {link: i for i, link in enumerate(link_names)}
    index_by_key = {normalise_name(link): i for i, link in enumerate(link_names)}
    if len(index_by_key) < len(index_by_name):  # Some links differ only in case.
        index_by_key = {}
    indices = np.array(
        [
            index_by_name.get(n, index_by_key.get(normalise_name(n), -1))
            for n in table.labels("link")
        ]
    )
    table.require("link", indices >= 0, f"matches no link. Expected a name like {link_names[0]!r}")
    link_rows = {link_names[i]: np.flatnonzero(indices == i) for i in np.unique(indices)}
    return {
        link: _Polls(column, rows, [readings[row] for row in rows])
        for link, rows in link_rows.items()
    }


def _drop_rounded_readings(table: Table, polls: dict[str, _Polls]) -> dict[str, _Polls]:
    """Replace rounded readings by None, and raise a `ValueError` if that leaves no count."""
    cells = {c: table.labels(c, missing=True) for c in {p.column for p in polls.values()}}
    exact_polls, error = {}, None
    for link, (column, rows, readings) in polls.items():
        is_rounded = poll_columns.find_rounded_readings(cells[column][rows].tolist(), readings)
        if is_rounded.any() and error is None:
            problem = "has lost its last digits. Save the column as text"
            error = table.error(int(rows[is_rounded][0]), column, problem)
        exact_readings = [
            None if drop else value for value, drop in zip(readings, is_rounded, strict=True)
        ]
        exact_polls[link] = _Polls(column, rows, exact_readings)
    if error and all(sum(r is not None for r in p.readings) < 2 for p in exact_polls.values()):
        raise error
    return exact_polls


def _build_edges(
    path: PathLike, times: np.ndarray, row_groups: list[np.ndarray], interval: float | None
) -> np.ndarray:
    """Build a grid that starts after the first round of polls, so that every link covers it."""
    link_times = [np.unique(times[rows]) for rows in row_groups]
    gaps = np.concatenate([np.diff(t) for t in link_times])
    if not len(gaps):
        raise ValueError(f"{path} needs readings of a link at two or more times.")
    if interval is None:
        interval = float(np.quantile(gaps, 0.5, method="lower"))
    first_time = times.min()
    start = max((t[0] for t in link_times if t[0] < first_time + interval), default=first_time)
    edges = counters.regular_edges([start, times.max()], interval)
    if len(edges) < 2:
        raise ValueError(f"{path} spans less than one interval of {interval:g} seconds.")
    return edges


def _format_date(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()
