"""The lengths and learning rates of a sampled fit's rounds, each of which ends in a check."""

import math
from typing import NamedTuple

from jaxent.models.spins.preconditioner import compute_damping

_WARM_UP_STEPS = 20
# The fractions of a round at the initial rate, and before the averaging starts.
_CONSTANT_FRACTION, _AVERAGE_START_FRACTION = 0.2, 0.6
# The first round draws this many states for each observation, and at least this many for a step.
_STATES_PER_OBSERVATION, _MIN_STATES_PER_STEP = 14, 512
_MIN_STEPS, _MIN_STEPS_SIZE = 250, 1500
_MIN_CHECK_DRAWS = 1024
# The rate falls linearly over this range of errors above `min_error`, down to a minimum factor.
_MIN_ERROR, _SLOWDOWN_RANGE, _MIN_SLOWDOWN_FACTOR = 0.7, 0.3, 0.02


class Round(NamedTuple):
    """The settings of one round.

    Attributes:
        start: The number of steps in earlier rounds.
        step_count: The number of its steps.
        draws_per_step: The number of estimates of the moments that one step averages.
        initial_rate: The learning rate after the warm-up.
        decay: The ratio of the last learning rate to `initial_rate`.
        min_error: The persistent chains' error, as a fraction of `tol`, at which the steps almost
            stop. A closer fit would overfit the sample, and mix more slowly.
    """

    start: int
    step_count: int
    draws_per_step: int
    initial_rate: float
    decay: float
    min_error: float

    @property
    def end(self) -> int:
        """The number of steps up to the end of this round."""
        return self.start + self.step_count

    @property
    def max_check_draws(self) -> int:
        """The number of draws after which the check stops extending its chains."""
        return max(self.step_count * self.draws_per_step, _MIN_CHECK_DRAWS)

    def compute_rate(self, step: int, error: float) -> float:
        """Return the learning rate of the fit's step with this index, after this `error / tol`."""
        offset = step - self.start
        progress = max(offset / self.step_count - _CONSTANT_FRACTION, 0) / (1 - _CONSTANT_FRACTION)
        max_factor = max((error - self.min_error) / _SLOWDOWN_RANGE, _MIN_SLOWDOWN_FACTOR)
        return self.initial_rate * min(
            (offset + 1) / _WARM_UP_STEPS, self.decay**progress, max_factor
        )

    def compute_average_weight(self, step: int) -> float:
        """Return the weight of the iterate after `step` in the running mean."""
        return 1 / max(step + 1 - self.start - int(_AVERAGE_START_FRACTION * self.step_count), 1)


def plan_round(index: int, sample_size: float, chain_count: int) -> Round:
    """Plan a round that aims at the sampling error of `sample_size` rows.

    Each round costs about twice as much as the one before.
    """
    first_step_count = _MIN_STEPS * max(sample_size / _MIN_STEPS_SIZE, 1) ** 0.25
    states = max(_STATES_PER_OBSERVATION * sample_size / first_step_count, _MIN_STATES_PER_STEP)
    step_counts = [round(first_step_count * 2 ** (i / 2)) for i in range(index + 1)]
    return Round(
        start=sum(step_counts[:-1]),
        step_count=step_counts[-1],
        draws_per_step=math.ceil(states / chain_count * 2 ** (index / 2)),
        # Damping shortens the steps, so it allows a higher rate.
        initial_rate=(0.25 + 0.35 * compute_damping(sample_size)) * 0.8**index,
        # The mean of noisy iterates has a bias in proportion to the rate, which must end up below
        # the sampling error.
        decay=min(5 / sample_size**0.5, 0.25),
        min_error=_MIN_ERROR * 0.8**index,
    )
