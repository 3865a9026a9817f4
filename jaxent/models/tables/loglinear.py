"""Maximum-likelihood fits of hierarchical log-linear models."""

from collections.abc import Hashable, Iterable, Mapping

import jax.scipy.special
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxent.execution.precision import as_float, entry_point, get_array_namespace, require_concrete
from jaxent.fitting.solve import solve_problem
from jaxent.models import labels
from jaxent.models.argument_checks import (
    is_concrete_unbatched,
    require_positive_mass,
)
from jaxent.models.tables.degrees_of_freedom import compute_adjusted_df, compute_nominal_df
from jaxent.models.tables.layout import Layout, MarginKey, TableLike, TableOutput
from jaxent.models.tables.reading import read_table
from jaxent.models.tables.table import Table
from jaxent.models.tables.targets import make_constraint_formatter
from jaxent.models.totals import concatenate_totals
from jaxent.problem.families.base import compute_log_ratio_terms
from jaxent.problem.families.free_total import FreeTotal
from jaxent.problem.features.margins import Margins
from jaxent.problem.problem import Problem
from jaxent.pytree import array_field
from jaxent.solvers.base import Solver
from jaxent.typing import Array
from jaxent.validation import broadcast_shapes


class LogLinear(Table):
    """The result of `loglinear`: a `Table` of expected counts, with goodness-of-fit statistics.

    Attributes:
        counts: The observed counts, with the cells flattened in C order.
        df: The degrees of freedom, adjusted for cells whose expected count is 0.

    Example:
        >>> import jaxent
        >>> model = jaxent.loglinear([[10, 20], [30, 40]], [0, 1])
        >>> model.table.round(3).tolist()
        [[12.0, 18.0], [28.0, 42.0]]
        >>> model.residuals("response").round(3).tolist()
        [[-2.0, 2.0], [2.0, -2.0]]
    """

    counts: Float[Array, "*batch cells"] = array_field(1)
    df: Int[Array, "*batch"]

    @property
    def nominal_df(self) -> int:
        """The degrees of freedom with no adjustment for zeros, as R's `loglin` reports them."""
        return compute_nominal_df(self._features)

    @property
    def g2(self) -> Float[Array, "*batch"]:
        """The likelihood-ratio statistic G², against the saturated model."""
        return self._compute_deviances().sum(axis=-1)

    @property
    def x2(self) -> Float[Array, "*batch"]:
        """Pearson's statistic X², over the cells whose expected count is not 0."""
        return (self._compute_pearson_residuals() ** 2).sum(axis=-1)

    @property
    def p_value(self) -> Float[Array, "*batch"]:
        """The upper-tail probability of `g2` under the χ²(`df`) distribution; 1 if `df` is 0."""
        from scipy import special

        xp, g2 = get_array_namespace(self.solution.masses), self.g2
        upper_tail = (special if xp is np else jax.scipy.special).gammaincc
        return upper_tail(xp.maximum(self.df, 1) / 2, g2 * (self.df > 0) / 2)

    def residuals(self, kind: str = "pearson") -> TableOutput:
        """Compute the residual of each cell.

        Args:
            kind: `"pearson"`, whose squares sum to `x2`; `"deviance"`, whose squares sum to `g2`;
                or `"response"`, the observed count minus the expected count.

        Returns:
            The residuals, in the same form as `table`.
        """
        residuals = self.counts - self.solution.masses
        if kind == "pearson":
            residuals = self._compute_pearson_residuals()
        elif kind == "deviance":
            signs = get_array_namespace(residuals).sign(residuals)
            residuals = signs * self._compute_deviances() ** 0.5
        elif kind != "response":
            raise ValueError(f'kind must be "pearson", "deviance" or "response", not {kind!r}')
        return self.layout.to_input_form(residuals)

    def _compute_pearson_residuals(self) -> Array:
        expected = self.solution.masses
        xp = get_array_namespace(expected)
        return (self.counts - expected) / xp.where(expected == 0, 1, expected) ** 0.5

    def _compute_deviances(self) -> Array:
        expected = self.solution.masses
        terms = compute_log_ratio_terms(self.counts, expected) - self.counts + expected
        return 2 * get_array_namespace(terms).maximum(terms, 0)

    def __repr__(self) -> str:
        return self._format_fields("status", "g2", "x2", "df", "p_value")


@entry_point
def loglinear(
    counts: TableLike,
    margins: Iterable[MarginKey],
    batch_ndim: int = 0,
    *,
    value: Hashable | None = None,
    start: TableLike | str | None = None,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
) -> LogLinear:
    """Fit a hierarchical log-linear model to a table of counts by maximum likelihood.

    The given margins of `counts` are the model's sufficient statistics. If zero counts make some
    parameters infinite, the result is the extended maximum-likelihood estimate: some expected
    counts are exactly 0, and the degrees of freedom are adjusted for them. The call works under
    `jit`, `vmap` and `grad`.

    Args:
        counts: The observed table, in any form that `ipf` accepts. A cell that has no row has the
            count 0.
        margins: The model's highest-order interactions. Each is an axis number or a variable's
            name, or a tuple of them.
        batch_ndim: The number of leading batch axes of `counts`.
        value: The column of a long DataFrame that contains the counts. Required only if several
            numeric columns are not named in `margins`.
        start: A non-negative factor for each cell's expected count, such as an exposure. 0 marks
            a structural zero. It has the form of `counts`. For a long DataFrame, it is one number
            for each row, or a column's name.
        solver: A solver or its name, as in `ipf`.
        tol: The largest allowed relative error of a margin entry.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: Whether a failed fit raises, returns NaN or returns its last iterate, as in
            `fit`.

    Returns:
        A `LogLinear` with the expected counts and the test statistics.

    Raises:
        ConvergenceError: The solver stopped before it reached `tol`.
        ValueError: An argument is malformed, a structural zero has a positive count, or the fit
            has both more than 6,000 zero cells and more than 6,000 margin entries.

    Example:
        Test whether rows and columns are independent.

        >>> import jaxent
        >>> model = jaxent.loglinear([[10, 20], [30, 40]], [(0,), (1,)])
        >>> round(float(model.x2), 3), int(model.df)
        (0.794, 1)

    References:
        Bishop, Fienberg and Holland, "Discrete Multivariate Analysis: Theory and Practice", 1975.

        Fienberg and Rinaldo, "Maximum Likelihood Estimation in Log-Linear Models", Annals of
        Statistics, 2012.
    """
    if isinstance(margins, str | Mapping) or not isinstance(margins, Iterable):
        raise ValueError("margins must be a list of tuples of axes, such as [(0, 1), (2,)]")
    margin_keys = list(margins) or [()]
    if isinstance(start, str) and isinstance(counts, pd.DataFrame):
        start, counts = labels.get_column(counts, start), counts.drop(columns=[start])
    observed, layout = read_table(counts, margin_keys, value, batch_ndim, "counts")
    prior = _read_start(start, layout)
    if prior.ndim > 1:
        broadcast_shapes(
            "the batch axes of counts and start", observed.shape[:-1], prior.shape[:-1]
        )
    if is_concrete_unbatched(observed) and is_concrete_unbatched(prior):
        _validate_counts(observed, prior, layout)
    margin_axes = dict.fromkeys(tuple(sorted(layout.resolve_axes(key))) for key in margin_keys)
    features = Margins(layout.sizes, tuple(margin_axes))
    # Invalid counts become NaN, so that only their own batch element gets the status INVALID.
    is_invalid = (observed < 0) | ((prior == 0) & (observed > 0))
    observed = get_array_namespace(observed, prior).where(is_invalid, np.nan, observed)
    problem = Problem(features, _compute_margins(observed, features), prior, FreeTotal())
    formatter = make_constraint_formatter(layout, features)
    solution = solve_problem(problem, solver, tol, max_steps, None, on_failure, formatter)
    df = compute_adjusted_df(features, solution)
    return LogLinear(solution, solution.params, layout.append_missing_cells(), observed, df)


def _read_start(start: TableLike | str | None, layout: Layout) -> Array:
    """Convert `start` to flat cell values. A cell that has no row gets the value 1."""
    prior = np.ones(layout.sizes).ravel()
    if start is None:
        return prior
    if layout.cells is not None:
        require_concrete(start, "start for a Series or a long frame")
        row_values = labels.read_row_values(start, layout.index, "start")
        if row_values.size != len(layout.cells):
            raise ValueError(f"start has shape {row_values.shape}, but needs one number per row")
        prior[layout.cells] = row_values
        return prior
    if layout.levels and isinstance(start, pd.DataFrame):
        start = start.reindex(index=layout.levels[0], columns=layout.levels[1])
    values, ndim = as_float(start, "start"), len(layout.sizes)
    if values.shape[-ndim:] != layout.sizes:
        raise ValueError(f"start has shape {values.shape}, but the table has shape {layout.sizes}")
    return values.reshape(*values.shape[:-ndim], -1)


def _validate_counts(observed: Array, prior: Array, layout: Layout) -> None:
    require_positive_mass(observed, "counts", layout.describe_entry)
    require_positive_mass(prior, "start", layout.describe_entry)
    if (is_impossible := (prior == 0) & (observed > 0)).any():
        cell = layout.describe_entry(int(is_impossible.argmax()))
        raise ValueError(f"start is 0 at {cell}, a structural zero, but counts is positive there")


def _compute_margins(flat_counts: Array, features: Margins) -> Array:
    batch_shape, ndim = flat_counts.shape[:-1], len(features.sizes)
    table = flat_counts.reshape(*batch_shape, *features.sizes)
    summed_axes = (
        tuple(a - ndim for a in range(ndim) if a not in axes) for axes in features.margin_axes
    )
    return concatenate_totals([table.sum(axes).reshape(*batch_shape, -1) for axes in summed_axes])
