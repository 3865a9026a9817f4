"""Runs a solver's loop without the interior test, and measures its work and its time."""

import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from jaxent.driver.run import Outcome
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch
from jaxent.execution.executables import Advance, Round
from jaxent.execution.plan import Plan, plan_element
from jaxent.execution.runner import Resumable, run_batch
from jaxent.fitting.eager import select_round_function
from jaxent.typing import Array

# A warm call is repeated until the calls have taken this long in total.
_MIN_FIT_SECONDS, _MIN_PREFIX_SECONDS = 0.05, 0.005


class Measurement(NamedTuple):
    """The outcome of a loop, with its pass count and its last objective."""

    outcome: Outcome
    passes: Float[Array, "*batch"]
    objective: Float[Array, "*batch"]


@dataclasses.dataclass(frozen=True)
class _MeasuredAdvance:
    """Wraps `advance` to return a `Measurement`. A new `cache_key` forces a compilation."""

    advance: Advance
    cache_key: object

    def __call__(self, task: Task, previous: Round | None, pass_limit: Array) -> Round:
        previous = previous and previous._replace(result=previous.result.outcome)
        outcome, state, is_paused = self.advance(task, previous, pass_limit)
        return Round(Measurement(outcome, state.point.passes, state.point.value), state, is_paused)


def select_measured_rounds(plan: Plan, cache_key: object = None) -> Resumable:
    """Return the resumable function that runs a task under `plan`, and returns a `Measurement`."""
    rounds = select_round_function(plan)
    advance = _MeasuredAdvance(rounds.advance, cache_key)
    return Resumable(advance, lambda result: rounds.describe(result.outcome))


class TimedFit(NamedTuple):
    """One task's loop, compiled anew and timed.

    Attributes:
        measurement: The result of the loop.
        compile_time: The seconds by which the first call was slower than a warm one.
        warm_time: The seconds of the fastest warm call.
        run: Runs the loop again, with another `max_steps`.
    """

    measurement: Measurement
    compile_time: float
    warm_time: float
    run: Callable[[int], Measurement]

    @classmethod
    def from_task(cls, task: Task) -> Self:
        """Compile, run and time `task`."""
        plan = plan_element(task.workload)
        rounds = select_measured_rounds(plan, cache_key=object())

        def run(max_steps: int) -> Measurement:
            return run_batch(rounds, Batch(task.replace(max_steps=max_steps)), plan)

        max_steps = int(task.max_steps)
        first_time, measurement = _time_call(run, max_steps)
        warm_time = _time_warm_call(run, max_steps, _MIN_FIT_SECONDS)
        return cls(jax.device_get(measurement), max(first_time - warm_time, 0), warm_time, run)

    def time_prefixes(
        self, steps: Int[np.ndarray, " iterates"]
    ) -> tuple[list[int], Float[np.ndarray, " timed_rows"]]:
        """Time fits that stop after the `steps` of the last row, half of that row, and so on.

        Returns:
            The indices of those rows in increasing order, and their times.
        """
        last_row = len(steps) - 1
        rows = sorted({last_row >> shift for shift in range(last_row.bit_length() + 1)})
        times = [_time_warm_call(self.run, int(steps[r]), _MIN_PREFIX_SECONDS) for r in rows[:-1]]
        # Noise only adds time, so a longer fit bounds the time of a shorter one.
        return rows, np.minimum.accumulate([self.warm_time, *times[::-1]])[::-1]


def _time_call(run: Callable[[int], PyTree], max_steps: int) -> tuple[float, PyTree]:
    start_time = time.perf_counter()
    result = jax.block_until_ready(run(max_steps))
    return time.perf_counter() - start_time, result


def _time_warm_call(run: Callable[[int], PyTree], max_steps: int, min_seconds: float) -> float:
    times: list[float] = []
    while sum(times) < min_seconds:
        times.append(_time_call(run, max_steps)[0])
    return min(times)
