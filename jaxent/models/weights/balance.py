"""Entropy balancing: weights that give a group's covariates the target means."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd
from jaxtyping import Float

from jaxent.execution.precision import as_device_float, as_float, entry_point, get_array_namespace
from jaxent.execution.transfer import allocate_aligned
from jaxent.fitting.inputs import build_distribution_problem
from jaxent.fitting.solve import solve_problem
from jaxent.models import labels
from jaxent.models.argument_checks import is_concrete_unbatched
from jaxent.models.totals import stack_totals
from jaxent.models.weights.result import Weights
from jaxent.models.weights.rows import Sample, States
from jaxent.problem.features.dense import Dense
from jaxent.solvers.base import Solver
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_finite


@entry_point
def balance(
    covariates: Float[ArrayLike, "*batch rows covariates"] | pd.Series | pd.DataFrame,
    target_means: Float[ArrayLike, "*batch covariates"] | pd.Series | Mapping[Any, ArrayLike],
    weights: Float[ArrayLike, "*batch rows"] | pd.Series | None = None,
    *,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
) -> Weights:
    """Compute entropy-balancing weights, under which the covariates have the target means.

    Of all such weights that sum to 1, the result is closest to the base weights in Kullback-Leibler
    divergence. Leading axes of the arrays broadcast as batch axes. The call works under `jit`,
    `vmap` and `grad`.

    Args:
        covariates: The rows to weight, as a numeric DataFrame or an array of shape
            `(..., rows, covariates)`. A Series or a 1-D array is one covariate.
        target_means: The target mean of each covariate, shape `(..., covariates)`. If `covariates`
            is a DataFrame, a Series or a dict is matched by column name.
        weights: The non-negative base weights, shape `(..., rows)`. Equal by default.
        solver: A solver or its name, as in `fit`.
        tol: The largest allowed error of a mean, relative to its covariate's spread.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: Whether a failed fit raises, returns NaN or returns its last iterate, as in
            `fit`.

    Returns:
        A `Weights`, whose `weights` attribute has one weight for each row.

    Raises:
        InfeasibleError: No weights give these means.
        ConvergenceError: The solver stopped before it reached `tol`.
        ValueError: An argument is malformed.

    Example:
        >>> import pandas as pd
        >>> import jaxent
        >>> controls = pd.DataFrame({"age": [20, 30, 40]})
        >>> jaxent.balance(controls, {"age": 33}).weights.round(3).tolist()
        [0.195, 0.31, 0.495]

    References:
        Hainmueller, "Entropy Balancing for Causal Effects: A Multivariate Reweighting Method to
        Produce Balanced Samples in Observational Studies", Political Analysis, 2012.
    """
    if isinstance(covariates, pd.Series | pd.DataFrame):
        matrix, means, sample = _read_labelled_covariates(covariates, target_means)
    else:
        matrix, means, sample = _read_array_covariates(covariates, target_means)
    if not len(sample.index):
        raise ValueError("covariates has no rows")
    if means.shape[-1:] != matrix.shape[-1:]:
        raise ValueError(
            f"target_means has shape {means.shape}, but there are {matrix.shape[-1]} covariates"
        )
    if is_concrete_unbatched(matrix, 2) and not get_array_namespace(matrix).isfinite(matrix).all():
        for index, column in enumerate(matrix.T):
            require_finite(column, sample.describe_target(index), sample.describe_row)
    if is_concrete_unbatched(means):
        require_finite(means, "target_means", sample.describe_target)
    base_weights = sample.read_design_weights(weights)
    problem = build_distribution_problem(Dense(matrix), means, base_weights, None)
    solution = solve_problem(
        problem, solver, tol, max_steps, None, on_failure, sample.describe_target
    )
    base_weights = base_weights / base_weights.sum(axis=-1, keepdims=True)
    states = States(len(sample.index))
    return Weights(solution, solution.params, solution.masses, base_weights, states, sample)


def _read_array_covariates(
    covariates: ArrayLike, target_means: ArrayLike | Mapping[Any, ArrayLike]
) -> tuple[Array, Array, Sample]:
    """Return the covariate matrix, the target means and a sample with default labels."""
    matrix = as_device_float(covariates, "covariates")
    means = as_device_float(target_means, "target_means")
    if not matrix.ndim:
        raise ValueError("covariates must be an array with one row for each unit, not a scalar")
    if matrix.ndim == 1:
        matrix, means = matrix[:, None], means[..., None]
    target_labels = tuple(((f"covariate {i}",), ()) for i in range(matrix.shape[-1]))
    return matrix, means, Sample(pd.RangeIndex(matrix.shape[-2]), False, target_labels)


def _read_labelled_covariates(
    covariates: pd.Series | pd.DataFrame,
    target_means: ArrayLike | pd.Series | Mapping[Any, ArrayLike],
) -> tuple[Array, Array, Sample]:
    """Return the covariate matrix, the target means in column order, and the sample's labels."""
    frame = pd.DataFrame(covariates)
    if isinstance(target_means, pd.DataFrame):
        raise ValueError("target_means is a DataFrame; pass the target group's .mean()")
    if isinstance(target_means, pd.Series | Mapping):
        _require_same_names(list(frame.columns), list(target_means.keys()))
        means = stack_totals([target_means[name] for name in frame.columns], "target_means")
    else:
        means = as_float(target_means, "target_means")
        means = means[..., None] if covariates.ndim == 1 else means
    matrix = allocate_aligned(frame.shape)
    for index, (name, column) in enumerate(frame.items()):
        subject = f"covariate {labels.format_label(name)} (pandas.get_dummies encodes categories)"
        matrix[:, index] = labels.read_numeric_column(column, subject)
    return matrix, means, Sample(frame.index, True, tuple(((name,), ()) for name in frame.columns))


def _require_same_names(column_names: list[Hashable], target_names: list[Hashable]) -> None:
    if missing := [name for name in column_names if name not in target_names]:
        raise ValueError(
            f"target_means has no entry for the covariate {labels.format_labels(missing)}"
        )
    if extra := [name for name in target_names if name not in column_names]:
        raise ValueError(f"target_means has {labels.format_labels(extra)}, but covariates does not")
    if len(set(target_names)) < len(target_names):
        raise ValueError("target_means names a covariate more than once")
