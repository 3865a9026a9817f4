"""Detection of duplicate stream lines, with recovery from a wrong timestamp in the future.

A line's *sort key* is its `time` or `interval` as a number. The state is stored in `Monitor.notes`,
under keys that are part of the checkpoint format:

- `order`: the sort key of the last processed line.
- `ordered_by`: the field that the sort keys come from, `"time"` or `"interval"`.
- `recent`: `[sort key, digest]` for each of the last processed lines.
- `outliers`: the digests of processed lines whose timestamp a later line showed to be wrong, so
  that they are not processed again if they are resent.

Checkpoints of earlier versions have neither `recent` nor `outliers`.
"""

import statistics
import time
from typing import Any

import numpy as np

from jaxent.cli.monitor.history import estimate_step
from jaxent.cli.monitor.protocol import Message

_MAX_RECENT_LINES = 256
_MAX_OUTLIERS = 1000
_MAX_CONSECUTIVE_OUTLIERS = 3
# A gap between sort keys is a jump if it exceeds the step between lines by this factor.
_JUMP_RATIO = 10
# The same factor, for each processed interval, if no earlier line shows the size of a step.
_JUMP_RATIO_WITHOUT_HISTORY = 1000
# A time that is ahead of the system clock by more than this is in the future.
_CLOCK_TOLERANCE_SECONDS = 86_400


def resolve_repeated_time(message: Message, notes: dict[str, Any]) -> Message:
    """Move a local time that occurs twice to its second occurrence if the first has passed."""
    if message.sort_key is None or message.sort_key == message.repeat_sort_key:
        return message
    recent_lines = _get_recent_lines(notes)
    for sort_key, digest in recent_lines:
        if digest == message.digest:
            return message._replace(sort_key=sort_key)
    has_passed = recent_lines and message.sort_key <= recent_lines[-1][0]
    return message._replace(sort_key=message.repeat_sort_key) if has_passed else message


def get_duplicate_reply(
    message: Message, notes: dict[str, Any], interval_count: int, skipped_sort_key: float | None
) -> dict[str, Any] | None:
    """Return the reply to a line that must not be processed, or None for a new interval.

    Args:
        message: The line.
        notes: The monitor's notes.
        interval_count: The number of intervals processed so far.
        skipped_sort_key: The sort key of the previous line, if that line was skipped.
    """
    if message.sort_key is None or notes.get("order") is None:
        return None
    field = notes["ordered_by"]
    if next(iter(message.timestamp)) != field:
        raise ValueError(f'this stream is ordered by "{field}"')
    if message.sort_key == notes["order"]:
        return notes["answer"] | {"repeated": True}
    if message.digest in notes.get("outliers", ()):
        return {**message.timestamp, "skipped": "the monitor has already processed this line"}
    if message.sort_key > notes["order"]:
        return None
    if _is_followed_by_outliers(message.sort_key, notes, interval_count, skipped_sort_key):
        return None
    reason = f"the monitor is already at {field} {notes['answer'].get(field)}"
    return {**message.timestamp, "skipped": reason}


def record_order(message: Message, notes: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `notes` that change when `message` is processed."""
    changes = {"order": message.sort_key, "ordered_by": next(iter(message.timestamp), None)}
    if message.sort_key is None:
        return changes
    recent_lines = _get_recent_lines(notes)
    earlier_lines = [entry for entry in recent_lines if entry[0] < message.sort_key]
    outliers = [digest for _, digest in recent_lines[len(earlier_lines) :]]
    return changes | {
        "recent": [*earlier_lines, [message.sort_key, message.digest]][-_MAX_RECENT_LINES:],
        "outliers": [*notes.get("outliers", ()), *outliers][-_MAX_OUTLIERS:],
    }


def count_missed_intervals(message: Message, notes: dict[str, Any]) -> int:
    """Count the intervals between the last line, or the end of the history, and `message`."""
    if message.sort_key is None:
        return 0
    recent_keys = np.array([entry[0] for entry in _get_recent_lines(notes)], float)
    last_key, step = notes.get("history_end", (None, None))
    if "time" not in message.timestamp:
        last_key, step = None, 1
    step = step or estimate_step(recent_keys)
    last_key = recent_keys[-1] if len(recent_keys) else last_key
    if last_key is None or step is None:
        return 0
    gap = np.clip((message.sort_key - last_key) / step, -(2**53), 2**53)
    return (round(gap) or 1) - 1


def _get_recent_lines(notes: dict[str, Any]) -> list[list]:
    """Return `[sort key, digest]` for the last processed lines, in increasing order."""
    return [] if notes.get("order") is None else notes.get("recent", [[notes["order"], None]])


def _is_followed_by_outliers(
    sort_key: float, notes: dict[str, Any], interval_count: int, skipped_sort_key: float | None
) -> bool:
    """Return True if the processed lines with keys above `sort_key` have wrong timestamps."""
    recent_keys = [entry[0] for entry in _get_recent_lines(notes)]
    if sort_key in recent_keys:
        return False
    earlier_keys = [key for key in recent_keys if key < sort_key]
    later_keys = recent_keys[len(earlier_keys) :]
    clock_limit = time.time() + _CLOCK_TOLERANCE_SECONDS
    is_future = notes["ordered_by"] == "time" and sort_key <= clock_limit < later_keys[0]
    is_isolated = len(later_keys) <= _MAX_CONSECUTIVE_OUTLIERS
    if earlier_keys:
        step = statistics.median(np.diff(np.array(earlier_keys, float))) if earlier_keys[1:] else 0
        gap = later_keys[0] - earlier_keys[-1]
        is_jump = gap > _JUMP_RATIO * max(step, sort_key - earlier_keys[-1])
        return bool(is_jump or is_future) if is_isolated else bool(is_jump and is_future)
    # The stream's first line, or the last one of a checkpoint without `recent`, has no predecessor.
    step = 0 if skipped_sort_key is None else sort_key - skipped_sort_key
    is_jump = 0 < _JUMP_RATIO_WITHOUT_HISTORY * interval_count * step < later_keys[0] - sort_key
    return is_isolated and (is_jump or is_future)
