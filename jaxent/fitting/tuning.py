"""Selects a solver's step size, by running the candidates as one batch."""

import time
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxent.driver.status import is_success
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch
from jaxent.execution.runner import run_batch
from jaxent.fitting.dispatch import make_plan
from jaxent.fitting.timing import select_measured_rounds
from jaxent.solvers.step_sizes import replace_step_size

# Features are not rescaled, so the best step size can have almost any magnitude.
_COARSE_STEP_SIZES = np.array([float(f"1e{exponent}") for exponent in range(-11, 5)])
# These are within a factor of 10 of the best coarse candidate. There are as many of them, so that
# both sweeps share an executable.
_REFINEMENT_FACTORS = np.delete(np.logspace(-8 / 9, 8 / 9, 17), 8)
# A sweep first runs at least this many steps. Until a candidate converges, it is repeated with
# `_STEP_LIMIT_RATIO` times as many, so that the others do not all run to `max_steps`.
_MIN_STEP_LIMIT, _STEP_LIMIT_RATIO = 256, 4
# Objectives that differ by less than this, relative to 1 plus their magnitude, are tied.
_OBJECTIVE_ROUND_OFF = 64 * np.finfo(float).eps


class Tuning(NamedTuple):
    """The result of `tune_step_size`.

    Attributes:
        step_size: The best candidate.
        trials: A row for each candidate, with its `step_size`, `converged`, `steps`, `residual` and
            `objective`.
        passes: The passes over the features of all the trials.
        seconds: The elapsed time, including compilation.
    """

    step_size: float
    trials: pd.DataFrame
    passes: float
    seconds: float


def tune_step_size(
    task: Task, candidates: Float[np.ndarray, " candidates"] | None = None
) -> Tuning:
    """Find the step size that converges in the fewest steps, or else has the lowest objective.

    By default, the candidates are the powers of 10 from 1e-11 to 1e4, and then 16 near the best.
    """
    start_time, step_limits = time.perf_counter(), [int(task.max_steps)]
    while step_limits[0] // _STEP_LIMIT_RATIO >= _MIN_STEP_LIMIT:
        step_limits.insert(0, step_limits[0] // _STEP_LIMIT_RATIO)
    passes = 0.0
    for step_limit in step_limits:
        trials = _run_trials(
            task, _COARSE_STEP_SIZES if candidates is None else candidates, step_limit
        )
        passes += trials.passes.sum()
        if trials.converged.any():
            break
    if candidates is None:
        best = _select_best_trial(trials)
        step_limit = int(best.steps) if best.converged else step_limit
        step_sizes = [float(f"{best.step_size * factor:.2g}") for factor in _REFINEMENT_FACTORS]
        refined_trials = _run_trials(task, np.array(step_sizes), step_limit)
        passes += refined_trials.passes.sum()
        trials = pd.concat([trials, refined_trials], ignore_index=True)
    step_size = float(_select_best_trial(trials).step_size)
    trials = trials.drop(columns="passes").sort_values("step_size", ignore_index=True)
    return Tuning(step_size, trials, passes, time.perf_counter() - start_time)


def _run_trials(task: Task, step_sizes: np.ndarray, max_steps: int) -> pd.DataFrame:
    task = task.replace(solver=replace_step_size(task.solver, step_sizes), max_steps=max_steps)
    batch = Batch(task)
    plan = make_plan(task.workload, batch)
    outcome, passes, objective = jax.device_get(
        run_batch(select_measured_rounds(plan), batch, plan)
    )
    return pd.DataFrame(
        {
            "step_size": step_sizes,
            "converged": is_success(outcome.status),
            "steps": outcome.steps,
            "passes": passes,
            "residual": outcome.residual,
            "objective": objective,
        }
    )


def _select_best_trial(trials: pd.DataFrame) -> pd.Series:
    if trials.converged.any():
        return trials[trials.converged].sort_values(["steps", "residual"]).iloc[0]
    objective = trials.objective.where(np.isfinite(trials.objective + trials.residual))
    floor = objective.min() + _OBJECTIVE_ROUND_OFF * (1 + abs(objective.min()))
    ranked = trials.assign(rank=objective.clip(lower=floor))
    return ranked.sort_values(["rank", "residual", "step_size"]).iloc[0]
