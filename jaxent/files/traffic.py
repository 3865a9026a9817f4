"""Readers for traffic sets, whose flows are known, and for tables of link counts."""

import dataclasses
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from jaxtyping import Float

from jaxent.files.arguments import TableOptions, check_table_options, validate_link_names
from jaxent.files.reading import read_table
from jaxent.files.table import Table
from jaxent.files.times import parse_times
from jaxent.monitor.network.topology import ARROW, Network
from jaxent.serialization.storage import PathLike, read_arrays
from jaxent.validation import require_finite

MAX_ARCHIVE_BYTES = 4_000_000_000

TIME_COLUMNS = ("time", "timestamp", "datetime", "date", "interval", "t")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Traffic:
    """A time series of known flows, as returned by `read_traffic`, which has an example.

    Attributes:
        flows: The volume of each flow in each interval, shape `(interval_count, flow_count)`.
        network: The routing matrix, with the names of the links and flows.
        interval: The length of an interval in seconds, or None if unknown.
        unit: The unit of `flows`, or None if unknown.
    """

    flows: Float[np.ndarray, "intervals flows"]
    network: Network
    interval: float | None
    unit: str | None

    def __repr__(self) -> str:
        return f"Traffic({len(self.flows)} intervals, {self.network})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LinkCounts:
    """A time series of link counts, in chronological order.

    It is the result of `read_link_counts` and `read_counters`, which have examples.

    Attributes:
        counts: Shape `(interval_count, link_count)`, in the order of `link_names`. Missing
            counts are NaN.
        times: The time of each interval in seconds, or None if the file has no time column.
        time_labels: The same times as text, or None.
        absent: The links that do not appear in the file. All their counts are NaN.
    """

    counts: Float[np.ndarray, "intervals links"]
    times: Float[np.ndarray, " intervals"] | None
    time_labels: tuple[str, ...] | None
    absent: tuple[str, ...]

    def __repr__(self) -> str:
        return "LinkCounts({} intervals, {} links)".format(*self.counts.shape)


def read_traffic(path: PathLike) -> Traffic:
    """Read known flows and their routing from a NumPy `.npz` archive.

    Args:
        path: An archive with the arrays `flows`, shape `(interval_count, flow_count)`, and
            `routing`, shape `(link_count, flow_count)`. The arrays `od_names` (the flow names),
            `link_names`, `interval_s` and `unit` are optional.

    Returns:
        The flows and their network.

    Raises:
        ValueError: The archive is unreadable or too large, or an array is missing or invalid.

    Example:
        >>> import numpy as np
        >>> import pathlib, tempfile
        >>> from jaxent import files
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "traffic.npz")
        ...     np.savez(path, flows=[[1, 2], [3, 4]], routing=[[1, 1]], interval_s=300)
        ...     traffic = files.read_traffic(path)
        >>> traffic.flows.shape, traffic.interval
        ((2, 2), 300.0)
    """
    try:
        arrays = read_arrays(path, MAX_ARCHIVE_BYTES)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        return _build_traffic(arrays)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_link_counts(
    path: PathLike,
    link_names: Sequence[str],
    *,
    day_first: bool | None = None,
    time_zone: str | None = None,
    **options: Unpack[TableOptions],
) -> LinkCounts:
    r"""Read a table of link counts, with a row for each interval.

    Args:
        path: A table with a column for each link, and optionally a `time` column by which the rows
            are sorted. An empty cell is a missing count.
        link_names: The links to read, usually `network.link_names`. If one has no column, any
            unrecognised column is an error, because it may be a misspelling.
        day_first: Whether 01/02/2024 is in February. By default it is inferred from the dates.
        time_zone: The IANA time zone of dates that specify none, such as `"Europe/Berlin"`. By
            default, UTC.
        **options: Keyword arguments for `read_table`, such as `sheet` and `decimal`.

    Returns:
        The counts, with a column for each of `link_names`.

    Raises:
        ValueError: A count is negative or invalid, a time repeats, or a column matches no link.

    Example:
        >>> import pathlib, tempfile
        >>> from jaxent import files
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "counts.csv")
        ...     _ = path.write_text("time,a->b,b->a\n300,,25\n0,10,20\n")
        ...     history = files.read_link_counts(path, ["a->b", "b->a"])
        >>> history.counts.tolist()
        [[10.0, 20.0], [nan, 25.0]]
    """
    link_names = validate_link_names(link_names)
    check_table_options(options)
    table = read_table(path, **options)
    columns, time_column = match_link_columns(table, link_names)
    counts = np.full((len(table), len(link_names)), np.nan)
    for i, link in enumerate(link_names):
        if link in columns:
            counts[:, i] = table.numbers(link, missing=True)
            table.require(link, ~(counts[:, i] < 0), "is negative")
    absent = tuple(link for link in link_names if link not in columns)
    if time_column is None:
        return LinkCounts(_make_read_only(counts), None, None, absent)
    times = parse_times(table, time_column, day_first=day_first, time_zone=time_zone).seconds
    order = np.argsort(times, kind="stable")
    is_unique = np.ones(len(times), dtype=bool)
    is_unique[order[1:]] = np.diff(times[order]) > 0
    table.require(
        time_column,
        is_unique,
        "repeats the time of an earlier row. If daylight saving ended, specify the time zone",
    )
    labels = tuple(table.labels(time_column)[order])
    return LinkCounts(_make_read_only(counts[order]), _make_read_only(times[order]), labels, absent)


def match_link_columns(
    table: Table, link_names: Sequence[str], ignored_columns: Sequence[str] = ()
) -> tuple[dict[str, str], str | None]:
    """Return the column of each link that has one, and the time column if there is one.

    Any other column may raise a `ValueError`, unless it is in `ignored_columns`.
    """
    # A header's exact spelling decides between links whose names differ only in case.
    exact_names = set(link_names) & set(table.columns)
    columns = {
        link: table.find(link)
        for link in link_names
        if link in exact_names or (link in table and table.find(link) not in exact_names)
    }
    matched = set(columns.values())
    if len(matched) < len(columns):
        raise ValueError(
            f"{table.path} has a column that matches several links. Spell their names exactly."
        )
    time_column = table.first_of(
        *(n for n in TIME_COLUMNS if n in table and table.find(n) not in matched)
    )
    recognised = {*matched, time_column, *ignored_columns}
    unknown_columns = [name for name in table.columns if name not in recognised]
    if len(columns) == len(link_names):  # No link is misspelt, so other columns may be comments.
        unknown_columns = [name for name in unknown_columns if ARROW in name]
    if unknown_columns or not columns:
        raise ValueError(
            f"{table.path}: the column {(unknown_columns or table.columns)[0]!r} matches no "
            f"link. Expected 'time' and links such as {link_names[0]!r}."
        )
    return columns, time_column


def _build_traffic(arrays: dict[str, np.ndarray]) -> Traffic:
    for name in ("flows", "routing"):
        if name not in arrays:
            raise ValueError(f"there is no array {name!r}, only {list(arrays)}.")
        if arrays[name].dtype.kind not in "biuf":
            raise ValueError(
                f"{name!r} has dtype {arrays[name].dtype}, but must contain real numbers."
            )
    link_names, flow_names = (
        arrays[key].astype(str).ravel() if key in arrays else None
        for key in ("link_names", "od_names")
    )
    network = Network.from_routing(arrays["routing"], link_names, flow_names)
    flows, flow_count = arrays["flows"].astype(float, copy=False), len(network.flow_names)
    if flows.shape[1:] != (flow_count,) or not len(flows):
        raise ValueError(
            f"'flows' has shape {flows.shape}, but the routing needs (intervals, {flow_count})."
        )
    require_finite(
        flows,
        "'flows'",
        lambda row, j: f"row {row}, flow {network.flow_names[j]!r}",
        non_negative=True,
    )
    interval, unit = arrays.get("interval_s"), arrays.get("unit")
    if interval is not None and not (
        interval.size == 1 and interval.dtype.kind in "iuf" and 0 < interval < np.inf
    ):
        raise ValueError(f"'interval_s' is {interval}, but must be one positive number.")
    return Traffic(
        _make_read_only(flows),
        network,
        None if interval is None else float(interval.item()),
        None if unit is None else " ".join(unit.astype(str).ravel()),
    )


def _make_read_only(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array
