"""Detection of failed polls that a collector recorded as 0 or as all ones."""

import itertools
from collections.abc import Sequence

import numpy as np

ALL_ONES = (2**32 - 1, 2**64 - 1)

_MAX_RATE_RATIO = 10
_REFERENCE_SPAN_COUNT = 12
_MAX_UNREFERENCED_COUNT = 2**31


def find_failed_polls(
    times: np.ndarray, readings: Sequence[int], is_reset: np.ndarray, bits: int
) -> np.ndarray:
    """Return a mask of the readings of 0 or all ones that the adjacent readings contradict.

    Args:
        times: The increasing poll times, in seconds.
        readings: The counter's value at each time.
        is_reset: For each span between polls, whether the counter is known to have been reset.
        bits: The counter's width.
    """
    is_sentinel = np.array([reading == 0 or reading in ALL_ONES for reading in readings], bool)
    is_failed = np.zeros(len(readings), bool)
    if not is_sentinel.any():
        return is_failed
    differences = [last - first for first, last in itertools.pairwise(readings)]
    counts = np.array([difference % 2**bits for difference in differences], float)
    rates = counts / np.diff(times)
    is_increase = np.array([difference > 0 for difference in differences], bool)
    references = np.flatnonzero(is_increase & ~is_reset & ~is_sentinel[:-1] & ~is_sentinel[1:])
    reset_counts = np.cumsum(is_reset)

    def is_plausible(span: int) -> bool:
        center = int(np.searchsorted(references, span))
        nearby = references[max(center - _REFERENCE_SPAN_COUNT, 0) : center + _REFERENCE_SPAN_COUNT]
        nearby = nearby[reset_counts[nearby] == reset_counts[span]]
        if not len(nearby):
            return counts[span] < _MAX_UNREFERENCED_COUNT
        return rates[span] <= _MAX_RATE_RATIO * rates[nearby].max()

    boundaries = np.flatnonzero(np.diff(is_sentinel, prepend=False, append=False))
    for start, stop in boundaries.reshape(-1, 2):
        value = readings[start]
        spans = [i for i in (start - 1, stop - 1) if 0 <= i < len(counts) and not is_reset[i]]
        is_valid = stop - start == 1 or not any(readings[start:stop])
        if len(spans) == 2:
            before, after = readings[start - 1], readings[stop]
            if before <= after:
                is_valid &= before <= value <= after
            elif bits == 64 and value == 0:  # A reset, so only the following span has a count.
                spans = spans[1:]
        is_failed[start:stop] = not (is_valid and all(map(is_plausible, spans)))
    return is_failed
