"""`fit_marginals`, which builds the problem on a junction tree and solves it."""

import bisect
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxent.execution.precision import (
    as_float,
    entry_point,
    get_array_namespace,
    is_traced,
)
from jaxent.fitting.inputs import get_working_tol
from jaxent.fitting.solve import solve_problem
from jaxent.models import totals
from jaxent.models.argument_checks import is_concrete_unbatched
from jaxent.models.marginals import exact, noisy, reading
from jaxent.models.marginals.domain import Domain, LevelsLike, read_levels
from jaxent.models.marginals.model import MarginalModel
from jaxent.models.marginals.size import DEFAULT_MEMORY_LIMIT, require_within_memory
from jaxent.models.marginals.warm_start import transfer_params
from jaxent.models.tables.layout import MarginKey
from jaxent.problem.families.tree import Tree
from jaxent.problem.features.cliques import CliqueMarginals
from jaxent.problem.penalties import Penalty
from jaxent.problem.problem import Problem
from jaxent.problem.trees.elimination import build_tree
from jaxent.problem.trees.junction_tree import JunctionTree, Scope
from jaxent.solvers.base import Solver
from jaxent.typing import Array, ArrayLike
from jaxent.validation import broadcast_shapes, require_finite

_PRIORS = ("independent", "uniform")
# With noise, the default `tol` as a fraction of one count's standard deviation over the total.
_NOISY_TOL = 1e-2


class _Objective(NamedTuple):
    """The parts of a problem that depend on the counts, its total, and its default `tol`."""

    targets: Array
    prior: Array | float
    penalty: Penalty
    total: Array
    tol: Array | float


@entry_point
def fit_marginals(
    marginals: reading.MarginalsLike | pd.DataFrame,
    attribute_sets: Iterable[MarginKey] | None = None,
    *,
    noise: noisy.NoiseLike | None = None,
    total: ArrayLike | None = None,
    levels: LevelsLike | None = None,
    zeros: Mapping[Any, Any] | None = None,
    smoothing: ArrayLike | None = None,
    prior: str = "independent",
    init: MarginalModel | None = None,
    memory_limit: float = DEFAULT_MEMORY_LIMIT,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
) -> MarginalModel:
    """Fit the joint distribution of maximum entropy that has the given marginals.

    The joint states are never listed: the fit is exact on a junction tree, whose size depends on
    how the marginals overlap. The call works under `jit`, `vmap` and `grad`. It adds no privacy
    protection: the model reveals whatever the marginals reveal.

    Args:
        marginals: Maps a tuple of attribute names to their table of counts. A table is an array
            with an axis for each attribute, after any batch axes; or a dict, Series or DataFrame
            that is matched by label, in which a missing cell is 0. A list of `(attributes, table)`
            pairs can repeat a marginal. With `attribute_sets`, it is a DataFrame of rows.
        attribute_sets: The columns of each marginal to count, if `marginals` is a DataFrame.
        noise: The standard deviation of each count's error: one number, or a list or dict with one
            for each marginal. Noisy counts may be negative, and may disagree. With None or 0, the
            model matches a marginal exactly.
        total: The number of rows that were counted. By default it is estimated from `marginals`.
        levels: For some or all attributes, the number of levels, or their labels in order. An
            attribute that is in no marginal is uniform and independent of the others.
        zeros: The structural zeros. Maps a tuple of attributes to a list of their impossible label
            combinations, or to a boolean array that is True for those.
        smoothing: With `noise`, the L2 penalty's weight in units of `noise / total`. A larger value
            moves the model towards `prior`. Near 0, the fit is that of least squares. By default
            it is estimated from `marginals`, between 0.02 and 1.
        prior: With `noise`, `"independent"` for the product of the estimated one-way marginals, or
            `"uniform"`.
        init: An earlier model to start from. It may have other marginals.
        memory_limit: The bytes that one fit may use.
        solver: A solver or its name, as in `fit`. The default is accelerated iterative proportional
            fitting.
        tol: The largest allowed total variation between a fitted marginal and its target. The
            default is that of `fit` or, if every marginal is noisy, `noise / total / 100`.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: Whether a failed fit raises, returns NaN or returns its last iterate, as in
            `fit`.

    Returns:
        A `MarginalModel`.

    Raises:
        InfeasibleError: No distribution has these exact marginals and `zeros`.
        ConvergenceError: The solver stopped before it reached `tol`.
        ValueError: An argument is malformed, or the tree would exceed `memory_limit`.

    Example:
        >>> import jaxent
        >>> model = jaxent.fit_marginals(
        ...     {("age", "sex"): [[30, 20], [10, 40]], ("sex", "job"): [[30, 10], [15, 45]]}
        ... )
        >>> model.compute_marginal(("age", "job")).round(3).tolist()
        [[0.275, 0.225], [0.175, 0.325]]

    References:
        Jiroušek and Přeučil, "On the Effective Implementation of the Iterative Proportional Fitting
        Procedure", Computational Statistics & Data Analysis, 1995.

        McKenna, Sheldon and Miklau, "Graphical-Model Based Estimation and Inference for
        Differential Privacy", 2019.
    """
    domain, scopes, build_tables = _read_source(
        marginals, attribute_sets, levels, noise is not None
    )
    zero_masks = reading.read_zeros(zeros, domain)
    tree = build_tree(domain.sizes, scopes, [scope for scope, _ in zero_masks])
    require_within_memory(tree, domain, memory_limit)
    if not isinstance(prior, str) or prior not in _PRIORS:
        raise ValueError(f"prior must be one of {_PRIORS}, not {prior!r}")
    smoothing, total = _read_positive(smoothing, "smoothing"), _read_positive(total, "total")

    tables = build_tables()
    for scope, table in zip(scopes, tables, strict=True):
        if is_concrete_unbatched(table, len(scope)):
            locate = functools.partial(domain.describe_cell, scope)
            require_finite(table.ravel(), domain.describe_marginal(scope), locate)
    deviations = np.zeros(1) if noise is None else noisy.read_noise(noise, domain, scopes)
    if isinstance(deviations, np.ndarray) and deviations.ndim == 1 and not deviations.any():
        objective = _build_exact_objective(domain, tree, tables, total, on_failure)
    else:
        objective = _build_noisy_objective(tree, tables, total, deviations, smoothing, prior)

    cell_prior = objective.prior * _find_allowed_cells(tree, zero_masks).astype(float)
    problem = Problem(
        CliqueMarginals(tree), objective.targets, cell_prior, Tree(tree), objective.penalty
    )
    params = None if init is None else transfer_params(init, domain, tree)
    get_name = functools.partial(_describe_feature, domain, tree)
    tol = objective.tol if tol is None else tol  # type: ignore[assignment]
    solution = solve_problem(problem, solver, tol, max_steps, params, on_failure, get_name)
    return MarginalModel(solution, solution.params, objective.total, domain)


def _read_source(
    marginals: reading.MarginalsLike | pd.DataFrame,
    attribute_sets: Iterable[MarginKey] | None,
    levels: LevelsLike | None,
    is_noisy: bool,
) -> reading.Source:
    if isinstance(marginals, pd.DataFrame) != (attribute_sets is not None):
        raise ValueError(
            "pass either a dict of marginals, or a data frame of rows together with "
            'attribute_sets, such as [("age", "sex"), ("sex", "job")]'
        )
    if attribute_sets is None:
        return reading.read_marginals(marginals, read_levels(levels), is_noisy)
    if is_noisy:
        raise ValueError(
            "noise describes marginals that are already noisy, and a data frame's counts are "
            "exact. jaxent adds no noise, and no privacy protection"
        )
    return reading.read_rows(marginals, attribute_sets, read_levels(levels))


def _read_positive(value: ArrayLike | None, name: str) -> Array | None:
    array = None if value is None else as_float(value, name)
    if isinstance(array, np.ndarray) and not np.all((array > 0) & (array < np.inf)):
        raise ValueError(f"{name} must be positive and finite, not {array}")
    return array


def _flatten_tables(tree: JunctionTree, tables: Sequence[Array]) -> list[Array]:
    return [
        table.reshape(*table.shape[: -len(scope)], tree.count_cells(scope))
        for scope, table in zip(tree.scopes, tables, strict=True)
    ]


def _build_exact_objective(
    domain: Domain, tree: JunctionTree, tables: list[Array], total: Array | None, on_failure: str
) -> _Objective:
    flat_tables, tol = _flatten_tables(tree, tables), get_working_tol()
    if all(map(is_concrete_unbatched, flat_tables)):
        for scope, table in zip(tree.scopes, tables, strict=True):
            exact.require_non_negative(domain, scope, table)
        should_raise = on_failure in ("auto", "raise")
        tol = max(tol, 4 * exact.measure_disagreement(domain, tree, tables, should_raise))
    targets, total = exact.normalise_marginals(flat_tables, total)
    return _Objective(targets, 1.0, Penalty(), total, tol)


def _build_noisy_objective(
    tree: JunctionTree,
    tables: list[Array],
    total: Array | None,
    deviations: Array,
    smoothing: Array | None,
    prior: str,
) -> _Objective:
    flat_tables, noise = (
        _flatten_tables(tree, tables),
        noisy.Noise.from_deviations(deviations, tree),
    )
    counts = totals.concatenate_totals(flat_tables)
    shapes = (
        counts.shape[:-1],
        *(a.shape for a in (noise.typical, total, smoothing) if a is not None),
    )
    broadcast_shapes("the batch axes of marginals, noise, total and smoothing", *shapes)
    total = noisy.estimate_total(tree, flat_tables, noise) if total is None else total
    # A batch shares one tolerance, and a traced one would need a derivative.
    tol = get_working_tol()
    if not is_traced((deviations, total)):
        tol = np.fmax(tol, _NOISY_TOL * np.min(deviations.min(axis=-1) / total, initial=1))
    xp = get_array_namespace(total)
    total = xp.where(total > 0, total, np.nan)
    targets = counts / total[..., None]
    one_way: list[Array] = [np.full(size, 1 / size) for size in tree.sizes]
    if prior == "independent":
        one_way = noisy.estimate_one_way(tree, tables, noise, total)
    if smoothing is None:
        smoothing = noisy.estimate_smoothing(tree, targets, one_way, noise, total)
    penalty = Penalty(noisy.compute_ridge(tree, noise, total, smoothing))
    return _Objective(targets, noisy.build_prior(tree, one_way), penalty, total, tol)


def _find_allowed_cells(
    tree: JunctionTree, zero_masks: Sequence[tuple[Scope, Callable[[], np.ndarray]]]
) -> Bool[np.ndarray, " states"]:
    """Return the cells that contain a joint state which is not a structural zero."""
    is_allowed = np.zeros(tree.state_count, bool)
    for clique in range(len(tree.cliques)):
        tree.get_table(is_allowed, clique)[...] = True  # type: ignore[index]
    if not zero_masks:
        return is_allowed
    for scope, build_mask in zero_masks:
        clique = tree.find_clique(scope)
        table = tree.get_table(is_allowed, clique)
        table &= ~tree.align_table(build_mask(), scope, tree.cliques[clique])
    is_allowed = tree.propagate_zeros(is_allowed)
    if not is_allowed.any():
        raise ValueError("zeros excludes every joint state")
    return is_allowed


def _describe_feature(domain: Domain, tree: JunctionTree, index: int) -> str:
    marginal = bisect.bisect_right(tree.feature_starts, index) - 1
    return f"({domain.describe_cell(tree.scopes[marginal], index - tree.feature_starts[marginal])})"
