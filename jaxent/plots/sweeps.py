"""The plot of a parameter sweep."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxent.plots.figures import create_figure, escape_label, plot_line_with_band
from jaxent.validation import require_type

_MAX_MARKERS = 40
# A logarithmic axis with at most this many values has a tick at each.
_MAX_VALUE_TICKS = 8
# Values within this ratio of each other do not need a logarithmic axis.
_MIN_LOG_RATIO = 8
# On a linear axis, a value below this fraction of the largest cannot be told from 0.
_MIN_VISIBLE_FRACTION = 0.01
# The height of one line's row of failure markers, and of all rows, as fractions of the axes.
_FAILURE_ROW_HEIGHT, _MAX_FAILURE_HEIGHT = 0.035, 0.2


def sweep(frame: pd.DataFrame, x: str, y: str, by: str | Sequence[str] = ()) -> Figure:
    """Plot the mean of a sweep's result against a parameter, with a band of two standard errors.

    An axis is logarithmic if its values are spread more evenly on that scale. Rows whose `success`
    is false are not averaged. A cross at the top, in the line's colour, marks each `x` that has
    one, and the line has a gap where no row has a finite result.

    Args:
        frame: The result of `jaxent.sweep`.
        x: The column on the horizontal axis.
        y: The numeric column on the vertical axis. It is averaged over the seeds and over every
            parameter other than `x` and `by`.
        by: One or more columns. Each combination of their values gets a separate line.

    Returns:
        A figure with one axes.

    Raises:
        ValueError: A column is missing, or `y` is not numeric.

    Example:
        >>> import pandas as pd
        >>> from jaxent import plots
        >>> frame = pd.DataFrame({"k": [1, 1, 2, 2], "error": [4.0, 6.0, 1.0, 3.0]})
        >>> figure = plots.sweep(frame, "k", "error")
        >>> figure.axes[0].lines[0].get_ydata().tolist()
        [5.0, 2.0]
    """
    require_type(frame, "frame", pd.DataFrame, "the DataFrame that jaxent.sweep returns")
    by = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    _validate_columns(frame, x, y, by)
    figure, (axes,) = create_figure()
    is_failed = (
        ~frame["success"].to_numpy(bool) if "success" in frame else np.zeros(len(frame), bool)
    )
    positions = _set_up_x_axis(axes, frame[x])
    values = np.where(is_failed, np.nan, frame[y].to_numpy(float, na_value=np.nan))
    points = pd.DataFrame({"x": positions, "y": values, "is_failed": is_failed})
    groups: list[tuple[Any, pd.DataFrame]] = [((), points)]
    if by:
        groups = list(points.groupby([frame[c].array for c in by], observed=True, dropna=False))

    labels, means, failed_lines = [], [], []
    for group_values, rows in groups:
        summary = rows.groupby("x")["y"].agg(["mean", "sem"])
        mean, half_width = summary["mean"], 2 * summary["sem"]
        marker = "o" if len(mean) <= _MAX_MARKERS else ""
        plot_line_with_band(
            axes, summary.index, mean, mean - half_width, mean + half_width, marker=marker
        )
        label = ", ".join(map(escape_label, group_values))
        if not np.isfinite(mean).any():
            label += " (failed)" if rows.is_failed.all() else " (undefined)"
        labels.append(label)
        means.extend(mean)
        if rows.is_failed.any():
            failed_lines.append((axes.lines[-1].get_color(), rows.x[rows.is_failed].unique()))
    axes.set(xlabel=escape_label(x), ylabel=escape_label(y))
    scale, scale_options = _select_scale(np.array(means))
    axes.set_yscale(scale, **scale_options)
    if failed_lines:
        _mark_failures(axes, failed_lines)
        axes.set_title(f"{is_failed.sum():,} of {len(frame):,} grid points failed", loc="left")
    if by and labels:
        axes.legend(axes.lines, labels, title=", ".join(map(escape_label, by)), frameon=False)
    return figure


def _validate_columns(frame: pd.DataFrame, x: str, y: str, by: Sequence[str]) -> None:
    for argument, column in (("x", x), ("y", y), *(("by", column) for column in by)):
        if not isinstance(column, Hashable) or column not in frame:
            raise ValueError(
                f"{argument} must name a column, but frame has no column {column!r:.60}. Its "
                f"columns are {list(frame.columns)}"
            )
        if frame[column].dtype == object and not all(map(pd.api.types.is_hashable, frame[column])):
            raise ValueError(f"{argument} must name a column of single values, not {column!r}")
    if not pd.api.types.is_numeric_dtype(frame[y]):
        raise ValueError(f"y must name a column with one number in each row, not {y!r}")


def _set_up_x_axis(axes: Axes, column: pd.Series) -> np.ndarray:
    """Set the scale and the ticks for `column`, and return the position of each of its rows."""
    if pd.api.types.is_numeric_dtype(column):
        positions = column.to_numpy(float, na_value=np.nan)
        scale, scale_options = _select_scale(positions)
        axes.set_xscale(scale, **scale_options)
        if scale == "linear" and pd.api.types.is_integer_dtype(column):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        elif scale != "linear" and len(ticks := column.dropna().unique()) <= _MAX_VALUE_TICKS:
            axes.set_xticks(
                list(ticks), [f"{tick:g}" if tick % 1 == 0 else f"{tick:.3g}" for tick in ticks]
            )
            axes.xaxis.minorticks_off()
    else:
        positions, labels = pd.factorize(column, use_na_sentinel=False)
        axes.set_xticks(range(len(labels)), list(map(escape_label, labels)))
    # The axis includes the positions at which every row failed.
    axes.update_datalim(np.column_stack([positions, positions]), updatey=False)
    return positions


def _select_scale(values: np.ndarray) -> tuple[str, dict[str, float]]:
    """Return the name and the options of the matplotlib scale that suits `values`."""
    values = np.unique(values[np.isfinite(values)])
    positive = values[values > 0]
    if not len(positive) or values[0] < 0 or positive[-1] < _MIN_LOG_RATIO * positive[0]:
        return "linear", {}
    # On a scale that spreads the values evenly, their mean is at the middle of their range.
    linear_skew, log_skew = (
        abs((a - a[0]).mean() / np.ptp(a) - 0.5) for a in (positive, np.log(positive))
    )
    # A linear scale must not hide a large ratio among the values near 0.
    near_zero = positive[positive < _MIN_VISIBLE_FRACTION * positive[-1]]
    hides_ratio = np.any(near_zero[1:] > _MIN_LOG_RATIO * near_zero[:-1])
    if linear_skew <= log_skew and not hides_ratio:
        return "linear", {}
    return ("log", {}) if values[0] > 0 else ("symlog", {"linthresh": positive[0]})


def _mark_failures(axes: Axes, failed_lines: Sequence[tuple[Any, np.ndarray]]) -> None:
    """Draw a row of crosses for each `(colour, positions)`, in a margin above the data."""
    row_height = min(_FAILURE_ROW_HEIGHT, _MAX_FAILURE_HEIGHT / len(failed_lines))
    data_height = 1 - row_height * len(failed_lines)
    scale = axes.yaxis.get_transform()
    bottom, top = scale.transform(axes.get_ylim())
    axes.set_ylim(*scale.inverted().transform([bottom, bottom + (top - bottom) / data_height]))
    for row, (colour, positions) in enumerate(failed_lines):
        heights = np.full(len(positions), 1 - (row + 0.5) * row_height)
        axes.scatter(
            positions, heights, 30, color=colour, marker="x", transform=axes.get_xaxis_transform()
        )
