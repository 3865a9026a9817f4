"""Converts one SNMP counter's readings to the byte counts between them."""

import dataclasses
import enum
import itertools
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxent.monitor.conversion import convert_to_floats, convert_to_list, is_real_number
from jaxent.monitor.counters.failed_polls import find_failed_polls
from jaxent.monitor.counters.restarts import Continuity, check_discontinuity_time, check_uptime

MAX_INTERVALS = 10_000_000

# Timestamp jitter can make a saturated link appear to exceed its capacity.
_CAPACITY_SLACK = 1.1


class Span(enum.IntEnum):
    """The classification of a span, the time between two readings. The first two have a count.

    Example:
        >>> from jaxent.monitor import counters
        >>> counters.increments([0, 300], [900, 5], bits=64).status
        (<Span.RESET: 2>,)
    """

    COUNTED = 0
    """The counter increased or stayed the same."""
    WRAPPED = 1
    """The counter overflowed once."""
    RESET = 2
    """The device or the counter restarted."""
    AMBIGUOUS = 3
    """An undetected wrap is possible, a decrease may be a wrap or a reset, or the clock stepped."""
    OVER_CAPACITY = 4
    """The increase exceeds what the link can carry."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Increments:
    """One counter's traffic over the spans between its readings.

    Attributes:
        times: The times of the readings used, in seconds, in increasing order.
        counts: The bytes in each span, NaN where unknown.
        status: The classification of each span.

    Example:
        >>> from jaxent.monitor import counters
        >>> result = counters.increments([0, 300, 600], [100, 3100, 9100], bits=64)
        >>> result.rates.tolist()
        [10.0, 20.0]
        >>> result.resample([0, 450, 600]).tolist()
        [6000.0, 3000.0]
    """

    times: Float[np.ndarray, " spans+1"]
    counts: Float[np.ndarray, " spans"]
    status: tuple[Span, ...]

    def __post_init__(self) -> None:
        self.times.setflags(write=False)
        self.counts.setflags(write=False)

    def __repr__(self) -> str:
        return f"Increments({len(self.counts)} spans, {np.isnan(self.counts).sum()} unknown)"

    @property
    def rates(self) -> Float[np.ndarray, " spans"]:
        """The bytes per second in each span."""
        return self.counts / np.diff(self.times)

    def resample(self, edges: ArrayLike) -> Float[np.ndarray, " intervals"]:
        """Compute the bytes in other intervals, assuming a constant rate within each span.

        Args:
            edges: The increasing boundaries of the intervals, in seconds.

        Returns:
            The bytes in each interval. It is NaN unless spans with a count cover all of it.
        """
        edges = convert_to_floats(edges, "edges")
        if edges.ndim != 1 or not edges.size or not (np.diff(edges) > 0).all():
            raise ValueError("edges must be a list of increasing times, in seconds.")
        cuts = np.union1d(edges, self.times.clip(edges[0], edges[-1]))
        span_indices = np.searchsorted(self.times, cuts[:-1], side="right") - 1
        interval_indices = np.searchsorted(edges, cuts[:-1], side="right") - 1
        # Segments before the first reading and after the last both index the appended NaN.
        counts, lengths = np.append(self.counts, np.nan), np.append(np.diff(self.times), 1)
        segment_counts = counts[span_indices] * (np.diff(cuts) / lengths[span_indices])
        return np.bincount(interval_indices, segment_counts, minlength=len(edges) - 1)


def increments(
    times: ArrayLike,
    readings: Iterable[float | None],
    *,
    bits: int,
    uptime: ArrayLike | None = None,
    capacity: float | None = None,
    discontinuity_time: ArrayLike | None = None,
) -> Increments:
    """Count the bytes between one counter's readings, subtracting in exact integers.

    Args:
        times: When each poll was made, in seconds, in any order. Of several readings at one time,
            the first is used.
        readings: The counter's values, None or NaN for a missed poll. A value of 0 or all ones is
            also a missed poll if the adjacent readings contradict it. A span extends across those.
        bits: The counter's width, 32 or 64.
        uptime: The device's uptime at each poll in seconds (`sysUpTime` / 100), NaN if unknown.
        capacity: The link's capacity in bit/s, None or NaN if unknown. Without it, a counter is
            assumed to advance by less than its full range between readings.
        discontinuity_time: `ifCounterDiscontinuityTime` at each poll in any unit, NaN if unknown.
            A span in which it changes has no count.

    Returns:
        The count and the classification of each span between two valid readings.

    Raises:
        ValueError: The lengths differ, or a reading is not an exact integer that fits in `bits`.

    Example:
        >>> from jaxent.monitor import counters
        >>> result = counters.increments([0, 300], [4294967000, 704], bits=32, uptime=[900, 1200])
        >>> result.counts.tolist(), result.status
        ([1000.0], (<Span.WRAPPED: 1>,))

    References:
        McCloghrie and Kastenholz, "The Interfaces Group MIB", RFC 2863, 2000.
    """
    check_bits(bits)
    capacity = np.nan if capacity is None else capacity
    if not is_real_number(capacity) or capacity <= 0:
        raise ValueError(f"The capacity is {capacity}, but must be a positive number.")
    times, readings = _validate_times(times), convert_to_list(readings, "readings")
    uptimes, markers = (
        np.full(len(times), np.nan) if values is None else convert_to_floats(values, name)
        for name, values in (("uptime", uptime), ("discontinuity_time", discontinuity_time))
    )
    if not (len(readings),) == uptimes.shape == markers.shape == times.shape:
        raise ValueError(
            "Give one reading, and one uptime and discontinuity_time if any, for each of "
            f"{len(times)} times."
        )
    reading_by_index = {
        index: _validate_reading(reading, index, bits)
        for index, reading in enumerate(readings)
        if reading is not None and pd.isna(reading) is not True
    }
    indices = np.array(list(reading_by_index), dtype=int)
    indices = indices[np.unique(times[indices], return_index=True)[1]]

    is_reset = check_uptime(times[indices], times, uptimes) == Continuity.BROKEN
    indices = indices[
        ~find_failed_polls(times[indices], [reading_by_index[i] for i in indices], is_reset, bits)
    ]
    continuity = np.maximum(
        check_uptime(times[indices], times, uptimes), check_discontinuity_time(markers[indices])
    )
    differences = [
        reading_by_index[last] - reading_by_index[first]
        for first, last in itertools.pairwise(indices)
    ]
    max_counts = capacity / 8 * np.diff(times[indices])
    status = tuple(
        _classify_span(*span, bits)
        for span in zip(differences, max_counts.tolist(), continuity.tolist(), strict=True)
    )
    counts = [
        difference % 2**bits if span <= Span.WRAPPED else np.nan
        for difference, span in zip(differences, status, strict=True)
    ]
    return Increments(times[indices], np.array(counts, float), status)


def check_bits(bits: int) -> None:
    """Check that `bits` is the width of an SNMP counter.

    Args:
        bits: The width.

    Raises:
        ValueError: `bits` is not 32 or 64.

    Example:
        >>> from jaxent.monitor import counters
        >>> counters.check_bits(64)
    """
    if bits not in (32, 64):
        raise ValueError(f"A counter has 32 or 64 bits, not {bits!r}.")


def regular_edges(times: ArrayLike, interval: float) -> Float[np.ndarray, " edges"]:
    """Divide the time from the first poll to the last into intervals of equal length.

    Args:
        times: The times of the polls, in seconds, in any order.
        interval: The length of an interval, in seconds.

    Returns:
        The boundaries of the complete intervals, for `Increments.resample`.

    Raises:
        ValueError: There would be more than 10 million intervals.

    Example:
        >>> from jaxent.monitor import counters
        >>> counters.regular_edges([10, 310, 650], 300).tolist()
        [10.0, 310.0, 610.0]
    """
    times = _validate_times(times)
    if not (is_real_number(interval) and interval > 0):
        raise ValueError(f"The interval is {interval}, but must be positive, in seconds.")
    count = np.ptp(times) // interval
    if count > MAX_INTERVALS:
        raise ValueError(f"The polls span {count:,.0f} intervals; the limit is {MAX_INTERVALS:,}.")
    return times.min() + interval * np.arange(count + 1)


def _classify_span(difference: int, max_count: float, continuity: int, bits: int) -> Span:
    """Classify a span. `max_count` is NaN without a capacity, so it compares as false."""
    has_decreased = difference < 0
    if continuity == Continuity.BROKEN or (has_decreased and bits == 64):
        return Span.RESET
    if continuity == Continuity.CLOCK_STEP or max_count >= 2**bits:
        return Span.AMBIGUOUS
    if difference % 2**bits > max_count * _CAPACITY_SLACK:
        return Span.RESET if has_decreased else Span.OVER_CAPACITY
    if not has_decreased:
        return Span.COUNTED
    if continuity == Continuity.NO_DATA:
        return Span.AMBIGUOUS if np.isnan(max_count) else Span.WRAPPED
    return Span.WRAPPED if continuity == Continuity.CONFIRMED else Span.AMBIGUOUS


def _validate_reading(reading: float, poll_index: int, bits: int) -> int:
    if isinstance(reading, float | np.floating):
        if np.spacing(reading) > 1:
            raise ValueError(
                f"Reading {poll_index} is the float {reading}, which has lost digits. "
                "Pass integers."
            )
        is_integer = reading.is_integer()
    else:
        is_integer = isinstance(reading, int | np.integer)
    if not is_integer or not 0 <= int(reading) < 2**bits:
        raise ValueError(f"Reading {poll_index} is {reading!r}, which no {bits}-bit counter shows.")
    return int(reading)


def _validate_times(times: ArrayLike) -> np.ndarray:
    """Convert numbers, dates or durations to seconds."""
    try:
        array = np.asarray(times)
    except ValueError:
        raise ValueError("times must be a flat list, but is ragged") from None
    if array.dtype.kind == "M":
        array = array - np.datetime64(0, "s")
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    seconds = convert_to_floats(array, "times")
    if seconds.ndim != 1 or not seconds.size or not np.isfinite(seconds).all():
        raise ValueError("The times of the polls must be a list of finite numbers of seconds.")
    return seconds
