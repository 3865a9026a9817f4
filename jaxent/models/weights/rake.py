"""Raking: survey weights that reproduce population totals."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxent.errors import InfeasibleError
from jaxent.execution.precision import as_float, entry_point, get_array_namespace, require_concrete
from jaxent.fitting.solve import solve_problem
from jaxent.models import labels, totals
from jaxent.models.argument_checks import (
    RatioBounds,
    build_family,
    is_concrete_unbatched,
)
from jaxent.models.weights.encoding import encode_sample, select_solver
from jaxent.models.weights.result import Weights
from jaxent.models.weights.rows import Sample, TargetLabel
from jaxent.problem.problem import Problem
from jaxent.solvers.base import Solver
from jaxent.typing import Array, ArrayLike
from jaxent.validation import broadcast_shapes, require_finite


@entry_point
def rake(
    frame: pd.DataFrame | Mapping[Any, ArrayLike],
    targets: Mapping[Any, ArrayLike | totals.LabelledTotals],
    weights: Float[ArrayLike, "*batch rows"] | pd.Series | str | None = None,
    bounds: RatioBounds | None = None,
    *,
    total: Float[ArrayLike, "*batch"] | None = None,
    rescale: bool = False,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
) -> Weights:
    """Calibrate survey weights so that the weighted sample has the population's totals.

    Of all such weights, the result is closest to the design weights in Kullback-Leibler divergence.
    To solve a batch, make any total an array, or give `weights` leading axes. The totals, `weights`
    and `bounds` may be traced by `jit`, `vmap` and `grad`.

    Args:
        frame: The sample, as a DataFrame or a dict of columns.
        targets: Maps each calibration variable to its population totals. A categorical column maps
            to a dict or Series with the total of each level. A tuple of columns maps to the same,
            keyed by tuples of labels, or to a two-way or long DataFrame. A numeric column maps to
            its total.
        weights: The non-negative design weights, or the name of their column. By default, 1 for
            each row.
        bounds: The minimum and maximum ratio of a weight to its design weight. Either may be None.
            The result satisfies both the bounds and the targets.
        total: The required sum of the weights. Each categorical margin is scaled to it, so margins
            may be proportions or percentages. Numeric totals are not scaled.
        rescale: Whether to scale every categorical margin to the sum of the first.
        solver: A solver or its name, as in `fit`. `"sequential"` is classical raking.
        tol: The largest allowed relative error of a total.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: Whether a failed fit raises, returns NaN or returns its last iterate, as in
            `fit`.

    Returns:
        A `Weights`, whose `weights` attribute has one weight for each row.

    Raises:
        InfeasibleError: The targets disagree, or cannot be satisfied by this sample or within
            `bounds`.
        ConvergenceError: The solver stopped before it reached `tol`.
        ValueError: An argument is malformed, or a row's label has no target.

    Example:
        >>> import jaxent
        >>> sample = {"sex": ["f", "f", "m", "m"], "age": ["young", "old", "young", "old"]}
        >>> targets = {"sex": {"f": 60, "m": 40}, "age": {"young": 30, "old": 70}}
        >>> jaxent.rake(sample, targets).weights.round(3).tolist()
        [18.0, 42.0, 12.0, 28.0]

    References:
        Deville and Särndal, "Calibration Estimators in Survey Sampling", Journal of the American
        Statistical Association, 1992.
    """
    data = _read_frame(frame)
    if not isinstance(targets, Mapping):
        raise ValueError('targets must be a dict by column, such as {"sex": {"f": 60, "m": 40}}')
    sample, family = Sample(data.index, labelled=True), build_family(bounds)
    if weights is not None and np.isscalar(weights):
        weights = labels.get_column(data, weights)
    design_weights = sample.read_design_weights(weights)

    margins = [
        _read_categorical_target(data, key, target)
        for key, target in targets.items()
        if totals.is_labelled(target)
    ]
    numeric_targets = [
        _read_numeric_target(data, sample, key, target)
        for key, target in targets.items()
        if not totals.is_labelled(target)
    ]
    if total is not None and not margins:
        # A margin with a single level constrains the sum of the weights.
        level_indices = np.zeros(len(data), np.int32)
        margins = [_Target("the total", [(("all rows",), ())], level_indices, np.ones(1))]
    margin_totals = _reconcile_totals(margins, total, rescale, on_failure in ("auto", "raise"))
    target_labels = tuple(label for target in margins + numeric_targets for label in target.labels)
    sample = dataclasses.replace(sample, targets=target_labels)
    level_counts = [len(margin.labels) for margin in margins]
    features, states = encode_sample(
        len(data),
        [margin.column for margin in margins],
        level_counts,
        [target.column for target in numeric_targets],
    )

    # The empty array makes this valid if there are no targets.
    all_totals = [*margin_totals, *(target.totals for target in numeric_targets), np.zeros(0)]
    problem = Problem(
        features, totals.concatenate_totals(all_totals), states.sum_by_state(design_weights), family
    )
    if design_weights.ndim > 1:
        batch_shapes = [problem.targets.shape[:-1], design_weights.shape[:-1]]
        broadcast_shapes("the batch axes of the targets and weights", *batch_shapes)
    solver = select_solver(solver, features)
    init = _compute_initial_params(problem, level_counts[0]) if level_counts else None
    try:
        solution = solve_problem(
            problem, solver, tol, max_steps, init, on_failure, sample.describe_target
        )
    except InfeasibleError as error:
        raise totals.add_infeasibility_cause(error, problem, "design weight") from None
    row_weights = states.distribute_masses(solution.masses, problem, design_weights)
    return Weights(solution, solution.params, row_weights, design_weights, states, sample)


@dataclasses.dataclass(frozen=True)
class _Target:
    """One entry of the `targets` argument.

    Attributes:
        name: Its name in error messages.
        labels: The variables and level of each total.
        column: For each row, its level index if the target is categorical, and else its value.
        totals: The totals, of shape `(..., len(labels))`.
    """

    name: str
    labels: list[TargetLabel]
    column: Array
    totals: Array


def _read_frame(frame: pd.DataFrame | Mapping[Any, ArrayLike]) -> pd.DataFrame:
    rule = "frame must be a DataFrame or a dict of equally long columns, with at least one row"
    if isinstance(frame, Mapping):
        require_concrete(frame, "frame")
        try:
            frame = pd.DataFrame(frame)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{rule}. pandas reports: {error}") from None
    if not isinstance(frame, pd.DataFrame) or not len(frame):
        raise ValueError(rule)
    return frame


def _read_categorical_target(
    frame: pd.DataFrame, key: Hashable, target: totals.LabelledTotals
) -> _Target:
    # A tuple names several columns, unless it is itself a column's name.
    variables = key if isinstance(key, tuple) and key and key not in list(frame.columns) else (key,)
    columns = [labels.get_column(frame, variable) for variable in variables]
    levels, values = totals.read_labelled_totals(variables, target)
    if is_concrete_unbatched(values):
        require_finite(
            values,
            "targets",
            lambda index: labels.format_level(variables, levels[index]),
            non_negative=True,
        )
    level_indices = labels.find_level_indices(columns, levels)
    name = " × ".join(map(str, variables))
    return _Target(name, [(variables, level) for level in levels], level_indices, values)


def _read_numeric_target(
    frame: pd.DataFrame, sample: Sample, key: Hashable, target: object
) -> _Target:
    column, name = labels.get_column(frame, key), f"column {labels.format_label(key)}"
    if isinstance(target, list | tuple) or isinstance(column.dtype, pd.CategoricalDtype):
        raise ValueError(
            f"the target of {name} must be a dict of totals by level; or, if the column is "
            "numeric, one total, or an array of totals for a batch"
        )
    values = labels.read_numeric_column(column, f"{name}, whose target is not a dict by level,")
    require_finite(values, name, sample.describe_row)
    total = as_float(target, f"the target of {name}")
    if is_concrete_unbatched(total, ndim=0):
        require_finite(total, f"the target of {name}")
    return _Target(name, [((key,), ())], values, total[..., None])


def _reconcile_totals(
    margins: list[_Target], total: ArrayLike | None, rescale: bool, should_raise: bool
) -> list[Array]:
    """Scale the totals of each margin to a common sum, which is `total` if that is given."""
    values, names = [margin.totals for margin in margins], [margin.name for margin in margins]
    if total is None:
        return totals.reconcile_margins(values, names, rescale, should_raise)
    population = as_float(total, "total")[..., None]
    if is_concrete_unbatched(population) and not 0 < population[0] < np.inf:
        raise ValueError(f"total must be a positive number, not {population[0]}")
    values, names = [population, *values], ["the population", *names]
    return totals.reconcile_margins(values, names, True, should_raise)[1:]


def _compute_initial_params(problem: Problem, level_count: int) -> Array:
    """Compute multipliers that scale the design weights to the sum of the first margin.

    The first margin consists of the first `level_count` features.
    """
    xp = get_array_namespace(problem.targets, problem.prior)
    target_sum, prior_sum = problem.targets[..., :level_count].sum(-1), problem.prior.sum(-1)
    is_positive = (target_sum > 0) & (prior_sum > 0)
    ratio = xp.where(is_positive, target_sum, 1) / xp.where(is_positive, prior_sum, 1)
    return xp.log(ratio)[..., None] * (np.arange(problem.features.shape[1]) < level_count)
