"""Restarts and counter discontinuities between polls, from `sysUpTime` and RFC 2863's marker."""

import enum

import numpy as np

_UPTIME_PERIOD_SECONDS = 2**32 / 100
"""`sysUpTime` is a 32-bit count of hundredths of a second, so it wraps after 497 days."""

_JITTER_SECONDS = 15
_CLOCK_STEP_SECONDS = 1500
_CLOCK_DRIFT = 1e-3


class Continuity(enum.IntEnum):
    """Whether a counter ran without interruption during a span. A higher value takes precedence."""

    NO_DATA = 0
    CONFIRMED = 1
    UNCONFIRMED = 2
    """The column has values, but none that covers this span."""
    CLOCK_STEP = 3
    """The timestamps and the uptime disagree on the span's duration."""
    BROKEN = 4


def check_uptime(poll_times: np.ndarray, times: np.ndarray, uptime: np.ndarray) -> np.ndarray:
    """Return the `Continuity` of each span between consecutive `poll_times`.

    Args:
        poll_times: The increasing times of the valid readings, in seconds.
        times: The times of all polls, including those without a reading, in any order.
        uptime: The uptime at each of `times` in seconds, NaN where missing.
    """
    starts, ends = poll_times[:-1], poll_times[1:]
    times, uptime = _select_valid_uptimes(times, uptime)
    if not len(times):
        return np.full(len(starts), Continuity.NO_DATA)
    previous_times, elapsed = np.append(-np.inf, times[:-1]), np.diff(times, prepend=np.nan)
    advance = np.diff(uptime, prepend=np.nan)
    tolerance = _JITTER_SECONDS + _CLOCK_DRIFT * elapsed
    has_rolled_over = abs(advance + _UPTIME_PERIOD_SECONDS - elapsed) <= tolerance
    boot_times = np.where(has_rolled_over, -np.inf, times - uptime)
    has_rebooted = boot_times > previous_times
    is_same_boot = ~has_rolled_over & ~has_rebooted
    has_clock_step = abs(advance - elapsed) > _CLOCK_STEP_SECONDS + _CLOCK_DRIFT * elapsed

    def find_overlaps(mask: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        return np.searchsorted(lower[mask], ends) > np.searchsorted(upper[mask], starts, "right")

    boots = np.sort(boot_times[has_rebooted])
    is_broken = np.searchsorted(boots, ends, "right") > np.searchsorted(boots, starts, "right")
    is_broken |= find_overlaps(is_same_boot & (advance < 0), previous_times, times)
    next_boot_times = np.append(boot_times, np.inf)[np.searchsorted(times, ends)]
    return np.select(
        [
            is_broken,
            find_overlaps(is_same_boot & has_clock_step, previous_times, times),
            next_boot_times <= starts,
        ],
        [Continuity.BROKEN, Continuity.CLOCK_STEP, Continuity.CONFIRMED],
        Continuity.UNCONFIRMED,
    )


def check_discontinuity_time(markers: np.ndarray) -> np.ndarray:
    """Return the `Continuity` of each span, given the marker at each poll (NaN where missing)."""
    span_indices = np.arange(len(markers) - 1)
    known_indices = np.flatnonzero(~np.isnan(markers))
    if not len(known_indices):
        return np.full(len(span_indices), Continuity.NO_DATA)
    between = np.where(np.diff(markers[known_indices]), Continuity.BROKEN, Continuity.NO_DATA)
    # An unchanged marker does not confirm a wrap: it is also 0 before and after a reboot.
    padded = np.pad(between, 1, constant_values=Continuity.UNCONFIRMED)
    return padded[np.searchsorted(known_indices, span_indices, "right")]


def _select_valid_uptimes(times: np.ndarray, uptime: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort by time, and drop missing uptimes and the 0 or all ones of a failed poll."""
    is_known = np.isfinite(uptime) & (uptime >= 0)
    is_known &= abs(uptime - (_UPTIME_PERIOD_SECONDS - 0.01)) > 0.005
    times, indices = np.unique(times[is_known], return_index=True)
    uptime = uptime[is_known][indices]
    nonzero = np.flatnonzero(uptime)
    next_boot_times = np.append((times - uptime)[nonzero], np.inf)[
        np.searchsorted(times[nonzero], times)
    ]
    is_valid = (uptime > 0) | (next_boot_times > times - _JITTER_SECONDS)
    return times[is_valid], uptime[is_valid]
