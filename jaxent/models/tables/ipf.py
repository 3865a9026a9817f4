"""Iterative proportional fitting: the table closest to a seed that has given margins."""

from collections.abc import Hashable, Mapping
from typing import Any

from jaxent.errors import InfeasibleError
from jaxent.execution.precision import entry_point
from jaxent.fitting.inputs import get_working_tol
from jaxent.fitting.solve import solve_problem
from jaxent.models import totals
from jaxent.models.argument_checks import (
    RatioBounds,
    build_family,
    is_concrete_unbatched,
    require_positive_mass,
)
from jaxent.models.tables.layout import TableLike
from jaxent.models.tables.reading import read_table
from jaxent.models.tables.table import Table
from jaxent.models.tables.targets import (
    make_constraint_formatter,
    measure_overlap_mismatch,
    read_margin,
)
from jaxent.problem.features.margins import Margins
from jaxent.problem.problem import Problem
from jaxent.solvers.base import Solver
from jaxent.typing import ArrayLike


@entry_point
def ipf(
    seed: TableLike,
    margins: Mapping[Any, ArrayLike | totals.LabelledTotals],
    batch_ndim: int = 0,
    *,
    value: Hashable | None = None,
    bounds: RatioBounds | None = None,
    rescale: bool = False,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
) -> Table:
    """Scale a table to given margins, as iterative proportional fitting does.

    The result is the table with these margins that is closest to `seed` in Kullback-Leibler
    divergence. It keeps the odds ratios of `seed` that the margins do not determine, and cells that
    are 0 in `seed` stay 0. The call works under `jit`, `vmap` and `grad`.

    Args:
        seed: The non-negative starting table. Either an array, or a labelled table: a two-way
            DataFrame, a Series indexed by the variables, or a long DataFrame with one row for each
            cell. A cell that has no row is 0.
        margins: Maps an axis, or a tuple of axes, to the target sums over all other axes. Margins
            may overlap. For a labelled table, axes are given by name, and the targets are a dict,
            Series or DataFrame that is matched by label. Extra leading axes of the targets are
            batch axes.
        batch_ndim: The number of leading batch axes of `seed`. The axis numbers in `margins` do
            not count them.
        value: The column of a long DataFrame that contains the cell values. Required only if
            several numeric columns are not named in `margins`.
        bounds: The minimum and maximum ratio of a cell to its seed value. Either may be None.
        rescale: Whether to scale every margin to the sum of the first.
        solver: A solver or its name, as in `fit`. `"sequential"` is classical iterative
            proportional fitting.
        tol: The largest allowed relative error of a margin entry. The default depends on the
            precision, and allows for round-off between overlapping margins.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: Whether a failed fit raises, returns NaN or returns its last iterate, as in
            `fit`.

    Returns:
        A `Table`, whose `table` attribute is the fitted table in the form of `seed`.

    Raises:
        InfeasibleError: The margins disagree, or cannot be satisfied with the seed's zeros or
            within `bounds`.
        ConvergenceError: The solver stopped before it reached `tol`.
        ValueError: An argument is malformed.

    Example:
        >>> import jaxent
        >>> result = jaxent.ipf([[1, 2], [3, 4]], {0: [5, 5], 1: [5, 5]})
        >>> result.table.round(3).tolist()
        [[2.247, 2.753], [2.753, 2.247]]

    References:
        Deming and Stephan, "On a Least Squares Adjustment of a Sampled Frequency Table When the
        Expected Marginal Totals Are Known", Annals of Mathematical Statistics, 1940.

        Csiszár, "I-Divergence Geometry of Probability Distributions and Minimization Problems",
        Annals of Probability, 1975.
    """
    if not isinstance(margins, Mapping) or not margins:
        raise ValueError("margins must be a dict from axes to totals, such as {(0,): row_totals}")
    prior, layout = read_table(seed, list(margins), value, batch_ndim, "seed")
    margin_axes = [layout.resolve_axes(key) for key in margins]
    features = Margins(layout.sizes, tuple(tuple(sorted(axes)) for axes in margin_axes))
    raw_targets = [
        read_margin(layout, axes, margin)
        for axes, margin in zip(margin_axes, margins.values(), strict=True)
    ]
    should_raise = on_failure in ("auto", "raise")
    margin_names = [layout.describe_margin(axes) for axes in margin_axes]
    targets = totals.reconcile_margins(raw_targets, margin_names, rescale, should_raise)
    if all(map(is_concrete_unbatched, targets)):
        round_off = totals.estimate_round_off(raw_targets)
        mismatch = measure_overlap_mismatch(layout, features, targets, round_off, should_raise)
        tol = max(get_working_tol(), 4 * mismatch) if tol is None else tol

    problem = Problem(features, totals.concatenate_totals(targets), prior, build_family(bounds))
    formatter = make_constraint_formatter(layout, features)
    try:
        solution = solve_problem(problem, solver, tol, max_steps, None, on_failure, formatter)
    except InfeasibleError as error:
        raise totals.add_infeasibility_cause(error, problem, "seed") from None
    except ValueError:
        # The solver detects an invalid seed, so the pass that locates the cell runs only here.
        if is_concrete_unbatched(prior):
            require_positive_mass(prior, "seed", layout.describe_entry)
        raise
    return Table(solution, solution.params, layout)
