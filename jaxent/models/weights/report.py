"""A printable summary of one set of weights."""

import dataclasses

import numpy as np
import pandas as pd

from jaxent.fitting.dispatch import call_on_host
from jaxent.models.weights.rows import Sample, States
from jaxent.problem.features.base import Features
from jaxent.problem.problem import Problem
from jaxent.typing import Array

_MAX_DISPLAYED_ROWS = 60


@dataclasses.dataclass(frozen=True)
class Report:
    """The result of `Weights.report`. It prints as text, and displays as HTML in a notebook.

    Attributes:
        margins: One row for each variable and level, with its `target`, and its weighted total
            `before` and `after` calibration. For `balance`, these are means.
        extremes: The rows with the smallest and largest weights, in increasing order. The columns
            are the `weight`, the `design` weight and their `ratio`.
        rows: The number of rows in the sample.
        effective_size: Kish's effective sample size.
        design_effect: Kish's design effect due to unequal weights.
        ratios: The minimum and maximum ratio of a weight to its design weight.

    Example:
        >>> import jaxent
        >>> report = jaxent.rake({"sex": list("ffmm")}, {"sex": {"f": 6, "m": 4}}).report()
        >>> report.margins.loc["sex", "before"].tolist()
        [2.0, 2.0]
        >>> [round(ratio, 3) for ratio in report.ratios]
        [2.0, 3.0]
    """

    margins: pd.DataFrame
    extremes: pd.DataFrame
    rows: int
    effective_size: float
    design_effect: float
    ratios: tuple[float, float]

    def __repr__(self) -> str:
        tables = (
            table.to_string(float_format="{:.7g}".format, max_rows=_MAX_DISPLAYED_ROWS)
            for table in (self.margins, self.extremes)
        )
        return "\n\n".join([self._format_summary(), *tables])

    def _repr_html_(self) -> str:
        tables = (t.to_html(max_rows=_MAX_DISPLAYED_ROWS) for t in (self.margins, self.extremes))
        return f"<p>{self._format_summary()}</p>{''.join(tables)}"

    def _format_summary(self) -> str:
        return (
            f"{self.rows:,} rows, effective size {self.effective_size:,.1f}, design effect "
            f"{self.design_effect:.3f}, ratios from {self.ratios[0]:.4g} to {self.ratios[1]:.4g}"
        )


def build_margin_table(
    problem: Problem,
    states: States,
    sample: Sample,
    weights: np.ndarray,
    design_weights: np.ndarray,
) -> pd.DataFrame:
    """Build `Report.margins`."""
    features = problem.features
    before, after = (
        call_on_host(_compute_totals, (features, states.sum_by_state(row_weights)), features)
        for row_weights in (design_weights, weights)
    )
    # A level is shown as a tuple for several variables, a label for one, and "" for a number.
    row_labels = [
        (" × ".join(map(str, variables)), level if len(level) > 1 else level[0] if level else "")
        for variables, level in sample.targets
    ]
    table = pd.DataFrame(row_labels, columns=["variable", "level"], dtype=object)
    table = table.assign(target=np.asarray(problem.targets), before=before, after=after)
    return table.set_index(["variable", "level"])


def build_extremes_table(
    sample: Sample, weights: np.ndarray, design_weights: np.ndarray, count: int
) -> pd.DataFrame:
    """Build `Report.extremes` from the `count` smallest and `count` largest weights.

    Rows whose design weight is 0 are excluded.
    """
    eligible = np.flatnonzero(design_weights)
    order = eligible[np.argsort(weights[eligible], kind="stable")]
    selected = np.delete(order, slice(count, max(len(order) - count, 0)))
    columns = {"weight": weights[selected], "design": design_weights[selected]}
    table = pd.DataFrame(columns, sample.index[selected])
    return table.assign(ratio=table.weight / table.design)


def compute_ratio_range(weights: np.ndarray, design_weights: np.ndarray) -> tuple[float, float]:
    """Compute `Report.ratios`, over the rows whose design weight is not 0."""
    eligible = np.flatnonzero(design_weights)
    ratios = weights[eligible] / design_weights[eligible]
    return float(ratios.min()), float(ratios.max())


def _compute_totals(arguments: tuple[Features, Array]) -> Array:
    features, masses = arguments
    return features.compute_totals(masses)
