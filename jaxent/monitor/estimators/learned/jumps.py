"""Detects network-wide jumps in the counts, and learns which of them are regular."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxent.execution.lockstep import select_tree
from jaxent.linalg.products import divide_or_zero
from jaxent.typing import Array

# An interval is a jump if more than `_JUMP_LINK_FRACTION` of the links and their total change by
# more than `_JUMP_FACTOR`, or if the total alone rises by more than `_TOTAL_JUMP_FACTOR`.
_JUMP_FACTOR = 2.2
_JUMP_LINK_FRACTION = 0.7
_TOTAL_JUMP_FACTOR = 50

# Even brief jumps are regular once this many occur within about 100 intervals.
_MIN_REGULAR_JUMPS, _JUMP_DECAY = 2.7, 0.99


class Swing(NamedTuple):
    """The range of levels that the system is known to visit, such as its nights and days.

    Attributes:
        low: The lowest mean flow in the range.
        high: The highest.
        remaining_intervals: The number of intervals until the range expires, unless a jump uses it.
        jump_count: The number of recent jumps, each with a weight that decays.
    """

    low: Array
    high: Array
    remaining_intervals: Array
    jump_count: Array

    def contains(self, level: Array) -> Array:
        """Return True if a jump to the mean flow `level` is regular."""
        is_in_range = (level + self.high / 100 >= self.low / _JUMP_FACTOR) & (
            level <= self.high * _JUMP_FACTOR
        )
        return is_in_range & (self.remaining_intervals > 0)

    def advance(self, levels: Array, is_onset: Array, is_regular: Array, lifetime: int) -> "Swing":
        """Return the range after one interval.

        Args:
            levels: The mean flows of this interval and of the last one before any jump.
            is_onset: Whether a jump starts in this interval.
            is_regular: Whether this is a jump that has lasted, or that is within the range.
            lifetime: The number of intervals for which a regular jump renews the range.
        """
        jump_count = _JUMP_DECAY * self.jump_count + is_onset
        is_regular |= is_onset & (jump_count > _MIN_REGULAR_JUMPS)
        is_current = self.remaining_intervals > 0
        low = jnp.minimum(jnp.where(is_current, self.low, jnp.inf), levels.min())
        high = jnp.maximum(is_current * self.high, levels.max())
        expiring = self.low, self.high, jnp.maximum(self.remaining_intervals - 1, 0)
        renewed = low, high, jnp.int32(lifetime)
        low, high, remaining_intervals = select_tree(is_regular, renewed, expiring)
        return Swing(low, high, remaining_intervals, jump_count)


def detect_jump(counts: Array, is_counted: Array, expected_counts: Array) -> tuple[Array, Array]:
    """Detect a network-wide change, such as an outage or a collection fault.

    A burst in one flow is not a jump, because it changes only the links on that flow's path.

    Returns:
        Whether there is a jump, and the ratio of the totals if most links changed, or else 1.
    """
    expected_counts = jnp.where(is_counted, expected_counts, 0)
    is_active = expected_counts > 1e-3 * expected_counts.max()
    ratios = divide_or_zero(counts, expected_counts)
    has_risen = is_active & (ratios > _JUMP_FACTOR)
    has_fallen = is_active & (ratios < 1 / _JUMP_FACTOR)
    is_widespread = (
        jnp.maximum(has_risen.sum(), has_fallen.sum()) > _JUMP_LINK_FRACTION * is_active.sum()
    )
    total_ratio = divide_or_zero(counts.sum(), expected_counts.sum())
    is_widespread &= (total_ratio > _JUMP_FACTOR) | (total_ratio < 1 / _JUMP_FACTOR)
    is_jump = is_widespread | (total_ratio > _TOTAL_JUMP_FACTOR)
    return is_jump, jnp.where(is_widespread, total_ratio, 1)
