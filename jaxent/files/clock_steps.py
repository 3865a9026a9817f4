"""Detection of steps in a collector's clock, such as those of daylight saving time."""

from collections.abc import Sequence

import numpy as np

from jaxent.files.time_zones import is_daylight_saving_gap

_MIN_SKIPPED_SECONDS = 3000
_MAX_BACKWARD_FRACTION = 0.01
_MAX_DUPLICATE_FRACTION = 0.25


def find_repeated_periods(
    times: np.ndarray, readings: Sequence[int | None], bits: int
) -> list[tuple[float, float]]:
    """Return the first and last time of each period that one counter's polls cover twice.

    Args:
        times: The poll times in seconds, in file order.
        readings: The reading at each time, None where missing.
        bits: The counter's width.
    """
    polls = [(t, reading) for t, reading in zip(times, readings, strict=True) if reading]
    if len(polls) < 2:
        return []
    times, values = np.array([t for t, _ in polls]), np.array([r for _, r in polls], np.uint64)
    if np.sign(np.diff(times)).sum() < 0:
        times, values = times[::-1], values[::-1]

    def compute_counts(values: np.ndarray) -> np.ndarray:
        return np.diff(values) & np.uint64(2**bits - 1)

    # In a chronological file, the clock was set back if time decreases while the counter advances.
    periods = []
    backward = np.flatnonzero(np.diff(times) < 0)
    if len(backward) <= max(1, _MAX_BACKWARD_FRACTION * len(times)):
        counts = compute_counts(values)
        periods = [
            (times[i + 1], times[i])
            for i in backward
            if 0 < counts[i] < 2 ** (bits - 1) and times[i] - times[i + 1] <= 3600
        ]
    # A retry also repeats a time, but its reading differs by much less than an interval's count.
    order = np.argsort(times, kind="stable")
    times, values = times[order], values[order]
    distances = np.minimum(compute_counts(values), compute_counts(values[::-1])[::-1])
    is_repeat = np.diff(times) == 0
    if not is_repeat.all():
        is_repeat &= distances > _MAX_DUPLICATE_FRACTION * np.median(distances[~is_repeat])
    return periods + [(time, time) for time in times[1:][is_repeat]]


def find_skipped_periods(times: np.ndarray) -> list[tuple[float, float]]:
    """Return the gaps in local poll `times` that the start of daylight saving could explain."""
    times = np.unique(times)
    gaps = np.diff(times)
    if not len(gaps):
        return []
    long_gaps = np.flatnonzero(gaps > np.quantile(gaps, 0.5, method="lower") + _MIN_SKIPPED_SECONDS)
    return [
        (times[i], times[i + 1])
        for i in long_gaps
        if is_daylight_saving_gap(times[i], times[i + 1])
    ]
