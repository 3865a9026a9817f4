"""`compare`, which measures several solvers on one problem."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxent.driver.status import is_success
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch
from jaxent.execution.precision import as_float, entry_point, require_concrete
from jaxent.fitting.dispatch import call_on_host
from jaxent.fitting.inputs import SparseMatrix, build_single_problem, make_task
from jaxent.fitting.objective_gap import compute_objective_gap, evaluate_solution
from jaxent.fitting.prediction import RatePlan, plan_affordable_rate, predict_rate
from jaxent.fitting.solution import Solution
from jaxent.fitting.solve import solve_problem
from jaxent.fitting.timing import TimedFit
from jaxent.fitting.trace import Trace, interpolate_times, record_eagerly, require_trace_size
from jaxent.fitting.tuning import Tuning, tune_step_size
from jaxent.problem.features.base import Features
from jaxent.problem.penalties import Interval, Penalty
from jaxent.problem.problem import Problem
from jaxent.solvers.base import Solver
from jaxent.solvers.step_sizes import (
    GRADIENT_SOLVER_NAMES,
    build_gradient_solver,
    get_step_size,
    lacks_step_size,
    replace_step_size,
    require_factory,
)
from jaxent.typing import Array, ArrayLike
from jaxent.validation import validate_flag, validate_integer

_DEFAULT_SOLVERS = ("gis", "iis", "sequential", "anderson", "squarem", "lbfgs", "auto")
_TRIAL_COLUMNS = ["solver", "step_size", "converged", "steps", "residual", "objective_gap"]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `compare`. `jaxent.plots.convergence` plots it.

    Attributes:
        table: A data frame with a row for each solver. Its columns are `coordinates` (whether the
            solver rescales or whitens the features), `converged`, `steps`, `passes` over the
            features, `compile_time` and `warm_time` in seconds, the final `residual` and
            `objective_gap`, `predicted_rate`, `observed_rate`, the `step_size` (NaN for a solver
            with none), and the cost of tuning it: `tuning_passes`, and `tuning_time` in seconds
            with compilation.
        traces: The `Trace` of each solver. Its `time` is that of a warm fit with so many steps.
        solvers: Each solver, with the step size that it ran with.
        trials: A data frame with a row for each step size that was tried. Its columns are `solver`,
            `step_size`, `converged`, `steps`, `residual` and `objective_gap`.

    Example:
        >>> import jaxent
        >>> comparison = jaxent.compare([1, 2, 3, 4, 5, 6], 4.5, solvers=["newton"])
        >>> print(comparison.table.steps["newton"], len(comparison.traces["newton"].objective_gap))
        4 5
    """

    table: pd.DataFrame
    traces: dict[str, Trace]
    solvers: dict[str, Solver]
    trials: pd.DataFrame

    @property
    def residuals(self) -> dict[str, Float[np.ndarray, " iterates"]]:
        """For each solver, the residual at the initial point and after each recorded step."""
        return {label: np.asarray(path.residual) for label, path in self.traces.items()}

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.6g}".format)

    def _repr_html_(self) -> str:
        return self.table.to_html()


@entry_point
def compare(
    features: Float[ArrayLike, "states features"] | SparseMatrix | Features | Problem,
    targets: Float[ArrayLike, " features"] | Interval | None = None,
    prior: Float[ArrayLike, " states"] | None = None,
    *,
    solvers: Sequence[Solver | str] | Mapping[str, Solver | str] = _DEFAULT_SOLVERS,
    penalty: Penalty | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    tune: bool | Float[ArrayLike, " candidates"] = False,
    predict_rates: bool | None = None,
    every: int = 1,
    record_params: bool = False,
) -> Comparison:
    """Run several solvers on one problem, and measure their accuracy, work, times and rates.

    Each solver starts from zero multipliers, on the support of the solution. The times cover only
    the solver's loop, without the interior test. The observed rate is fitted to the second half of
    the residuals. This function cannot run under a JAX transform.

    A step size is the `learning_rate` of an `Optax`, or a field `step_size` or `learning_rate` of
    your own solver. Tuning runs the candidates as one batch, and selects the one that converges in
    the fewest steps or, if none converges, the one with the lowest objective.

    Args:
        features: The feature matrix, as in `fit`; or a `Problem`, which replaces `features`,
            `targets`, `prior` and `penalty`.
        targets: The expectation of each feature, or an `Interval`.
        prior: Non-negative weights of the states. Uniform by default.
        solvers: Solvers or their names, or a mapping from row labels to them. The names include
            `"adam"`, `"sgd"` and `"momentum"`, which is SGD with a momentum of 0.9. These are
            always tuned, as is an `Optax` whose `learning_rate` is required and omitted.
        penalty: `L2(weights)`, `L1(weights)` or their sum.
        tol: The maximum relative error of a constraint, as in `fit`.
        max_steps: The maximum number of steps of each solver. One that reaches it has
            `converged=False`, and raises no exception.
        tune: Whether to tune every step size; or the candidates with which to tune them. The
            default candidates are the powers of 10 from 1e-11 to 1e4, and then 16 near the best.
        predict_rates: Whether to compute the predicted rates. By default, a rate is NaN if it would
            cost much more than its solver's fit. It is always NaN for a solver that has none.
        every: The number of steps between two rows of each trace.
        record_params: Whether the traces contain the multipliers.

    Returns:
        A `Comparison`.

    Raises:
        InfeasibleError: No distribution has the expectations `targets`.
        ValueError: An argument is malformed, or has batch axes.

    Example:
        >>> import jaxent
        >>> table = jaxent.compare([1, 2, 3, 4, 5, 6], 4.5, solvers=["gis"]).table
        >>> print(f"{table.predicted_rate['gis']:.3f} {table.observed_rate['gis']:.3f}")
        0.915 0.915
    """
    problem = build_single_problem(features, targets, prior, penalty, "compare")
    require_concrete((solvers, tol, max_steps, tune), "each argument of compare")
    every, candidates = validate_integer(every, "every", 1), _validate_candidates(tune)
    record_params = validate_flag(record_params, "record_params")
    if predict_rates is not None:
        predict_rates = validate_flag(predict_rates, "predict_rates")
    entries = _list_solvers(solvers)
    tasks = [make_task(problem, _resolve_gradient_name(e), tol, max_steps) for e in entries]
    is_tuned = _select_tuned([task.solver for task in tasks], candidates is not None or bool(tune))
    for task in tasks:
        if shape := (batch := Batch(task)).shape:
            raise ValueError(
                f"solvers must not be batched, but {task.solver!r} has batch shape {shape}; pass "
                "candidate step sizes as tune="
            )
        if record_params:
            require_trace_size(batch, int(task.max_steps), every, record_params, "max_steps")

    solution = solve_problem(problem)
    min_objective = call_on_host(evaluate_solution, solution, problem.features)
    tasks = [task.replace(support=solution.support) for task in tasks]
    tunings = [
        tune_step_size(task, candidates) if flag else None
        for task, flag in zip(tasks, is_tuned, strict=True)
    ]
    for index, tuning in enumerate(tunings):
        if tuning is not None:
            solver = replace_step_size(tasks[index].solver, tuning.step_size)
            tasks[index] = tasks[index].replace(solver=solver)
    labels = list(solvers) if isinstance(solvers, Mapping) else _assign_labels(entries, tasks)

    rows, traces = {}, {}
    for label, task, tuning in zip(labels, tasks, tunings, strict=True):
        fit = TimedFit.from_task(task)
        traces[label] = _record_fit(task, fit, min_objective, every, record_params)
        rows[label] = {
            **_describe_fit(task, fit, min_objective),
            "predicted_rate": _predict_eigenvalue(task, fit, solution, predict_rates),
            "observed_rate": estimate_observed_rate(traces[label].residual, traces[label].steps),
            **_describe_tuning(task.solver, tuning),
        }
    return Comparison(
        pd.DataFrame.from_dict(rows, "index").rename_axis("solver"),
        traces,
        {label: task.solver for label, task in zip(labels, tasks, strict=True)},
        _collect_trials(dict(zip(labels, tunings, strict=True)), min_objective),
    )


def estimate_observed_rate(
    residuals: Float[Array, " iterates"], steps: Int[Array, " iterates"] | None = None
) -> float:
    """Estimate the residual's ratio per step, by a log-linear fit to the second half of a path."""
    rows = np.flatnonzero(np.isfinite(residuals) & (residuals > 0))
    rows = rows[(len(rows) - 1) // 2 :]
    if len(rows) < 2:
        return np.nan
    slope, _ = np.polyfit(rows if steps is None else steps[rows], np.log(residuals[rows]), 1)
    return float(np.exp(slope))


def _validate_candidates(tune: object) -> Float[np.ndarray, " candidates"] | None:
    """Return the step sizes in the argument `tune`, or None if it is a flag."""
    if isinstance(tune, bool | np.bool_):
        return None
    candidates = np.asarray(as_float(tune, "tune"))
    if candidates.ndim != 1 or not len(candidates) or not all(0 < c < np.inf for c in candidates):
        raise ValueError(f"tune must be True, False or a list of positive step sizes, not {tune!r}")
    return candidates


def _list_solvers(
    solvers: Solver | str | Iterable[Solver | str] | Mapping[str, Solver | str],
) -> list[Solver | str]:
    if isinstance(solvers, str | Solver):
        return [solvers]
    values = solvers.values() if isinstance(solvers, Mapping) else solvers
    if not isinstance(values, Iterable) or not (entries := list(values)):
        raise ValueError(
            f"solvers must be a non-empty list of solver names or instances, not {solvers!r}"
        )
    return entries


def _resolve_gradient_name(solver: Solver | str) -> Solver | str:
    if isinstance(solver, str) and solver.lower() in GRADIENT_SOLVER_NAMES:
        return build_gradient_solver(solver.lower())
    return solver


def _select_tuned(solvers: list[Solver], tune_all: bool) -> list[bool]:
    """Return whether to tune each solver."""
    if not tune_all:
        return list(map(lacks_step_size, solvers))
    for solver in solvers:
        require_factory(solver)
    if not any(is_tuned := [get_step_size(solver) is not None for solver in solvers]):
        raise ValueError("tune is set, but no solver has a numeric learning_rate or step_size")
    return is_tuned


def _assign_labels(entries: list[Solver | str], tasks: list[Task]) -> list[str]:
    """Return a unique row label for each entry: its name, or else its solver's `repr`."""
    pairs = zip(entries, tasks, strict=True)
    labels = [entry if isinstance(entry, str) else repr(task.solver) for entry, task in pairs]
    return [f"{s} ({i + 1})" if labels.count(s) > 1 else s for i, s in enumerate(labels)]


def _record_fit(
    task: Task, fit: TimedFit, min_objective: Array, every: int, record_params: bool
) -> Trace:
    """Record the steps of `fit`, with the times that they take without the recording."""
    path = record_eagerly(task, int(fit.measurement.outcome.steps), every, record_params)
    return path.replace(
        objective_gap=compute_objective_gap(path.objective, min_objective),
        time=interpolate_times(path, *fit.time_prefixes(np.asarray(path.steps))),
    )


def _describe_fit(task: Task, fit: TimedFit, min_objective: Array) -> dict[str, object]:
    outcome, passes, objective = fit.measurement
    return {
        "coordinates": task.solver.coordinates,
        "converged": bool(is_success(outcome.status)),
        "steps": int(outcome.steps),
        "passes": round(float(passes)),
        "compile_time": fit.compile_time,
        "warm_time": fit.warm_time,
        "residual": float(outcome.residual),
        "objective_gap": float(compute_objective_gap(objective, min_objective)),
    }


def _predict_eigenvalue(
    task: Task, fit: TimedFit, solution: Solution, predict_rates: bool | None
) -> float:
    if predict_rates is None:
        outcome, passes, _ = fit.measurement
        plan = plan_affordable_rate(task, int(outcome.steps), float(passes))
    else:
        plan = RatePlan() if predict_rates else None
    rate = predict_rate(task, solution, plan)
    return np.nan if rate is None else float(rate.eigenvalue)


def _describe_tuning(solver: Solver, tuning: Tuning | None) -> dict[str, object]:
    step_size = get_step_size(solver)
    return {
        "step_size": np.nan if step_size is None else float(step_size),
        "tuning_passes": 0 if tuning is None else round(tuning.passes),
        "tuning_time": 0.0 if tuning is None else tuning.seconds,
    }


def _collect_trials(tunings: Mapping[str, Tuning | None], min_objective: Array) -> pd.DataFrame:
    frames = [
        tuning.trials.assign(
            solver=[label] * len(tuning.trials),
            objective_gap=compute_objective_gap(tuning.trials.objective.to_numpy(), min_objective),
        )
        for label, tuning in tunings.items()
        if tuning is not None
    ]
    trials = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    return trials.reindex(columns=_TRIAL_COLUMNS)
