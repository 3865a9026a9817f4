"""The plot of solvers' residuals and objective gaps."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxent.fitting.compare import Comparison
from jaxent.fitting.trace import Trace
from jaxent.plots.figures import create_figure, escape_label
from jaxent.plots.validation import to_numpy, validate_labelled
from jaxent.validation import require_type

_METRIC_LABELS = {"residual": "residual", "objective_gap": "objective gap"}
_COST_LABELS = {"steps": "steps", "passes": "passes", "time": "time (s)"}
# There are 10 default colours and 11 markers, so 110 solvers have different pairs.
_MARKERS = "osD^v<>PXph"
_MIN_LINE_WIDTH, _MAX_LINE_WIDTH, _MAX_WIDTH_STEP = 1.0, 5.0, 1.5
_MARKER_COUNT = 5
# A diverging solver leaves the axes at this multiple of the largest initial value.
_MAX_GROWTH = 1e3


def convergence(
    comparison: Comparison | Trace | Mapping[str, Trace],
    metrics: str | Sequence[str] | None = None,
    costs: str | Sequence[str] | None = None,
) -> Figure:
    """Plot each solver's residual and objective gap against its steps, passes and time.

    The axes are logarithmic. Each line is thinner than those under it, and has its own markers, so
    that equal lines are all visible. A solver that did not converge has a dashed line.

    Args:
        comparison: The result of `jaxent.compare`; or a result of `jaxent.trace` for one problem,
            or a mapping from labels to such results.
        metrics: The rows of the figure, from `"residual"` and `"objective_gap"`. By default, those
            that were recorded.
        costs: The columns of the figure, from `"steps"`, `"passes"` and `"time"`. By default,
            those that were recorded.

    Returns:
        A figure whose `axes` list the first row and then the second.

    Raises:
        ValueError: A name in `metrics` or `costs` is unknown or was not recorded, or a trace has
            batch axes.

    Example:
        >>> import jaxent
        >>> comparison = jaxent.compare([1, 2, 3, 4, 5, 6], 4.5, solvers=["gis"])
        >>> figure = jaxent.plots.convergence(comparison, "objective_gap")
        >>> [axes.get_xlabel() for axes in figure.axes]
        ['steps', 'passes', 'time (s)']
    """
    description = "the result of jaxent.compare or jaxent.trace"
    require_type(comparison, "comparison", (Comparison, Trace, Mapping), description)
    if isinstance(comparison, Comparison):
        traces, is_converged = comparison.traces, dict(comparison.table.converged)
    else:
        traces = validate_labelled(comparison, "comparison", Trace)
        is_converged = dict.fromkeys(traces, True)
    paths = [_add_missing_steps(path) for path in traces.values()]
    metrics = _select_fields(metrics, "metrics", _METRIC_LABELS, paths)
    costs = _select_fields(costs, "costs", _COST_LABELS, paths)
    styles = [_build_style(i, len(paths), is_converged[label]) for i, label in enumerate(traces)]

    figure, panels = create_figure(len(costs), len(metrics))
    for axes, (metric, cost) in zip(panels, itertools.product(metrics, costs), strict=True):
        for index, (path, style) in enumerate(zip(paths, styles, strict=True)):
            x, y = _get_coordinates(path, cost, metric)
            axes.loglog(x, y, markevery=_select_marked_rows(x, index / len(paths)), **style)
        axes.tick_params(which="minor", labelsize="x-small")
        axes.set(xlabel=_COST_LABELS[cost], ylabel=_METRIC_LABELS[metric] * (cost == costs[0]))
    for axes, metric in zip(panels[:: len(costs)], metrics, strict=True):
        _limit_growth(axes, max(np.nan_to_num(getattr(path, metric)[0]) for path in paths))
    labels = [escape_label(s) + " (not converged)" * (not is_converged[s]) for s in traces]
    if any(labels):
        # A panel is about 40 characters wide, and a line's sample takes 8.
        column_count = max(40 * len(costs) // (8 + max(map(len, labels))), 1)
        figure.legend(
            panels[0].lines, labels, loc="outside lower center", ncols=column_count, frameon=False
        )
    return figure


def _add_missing_steps(path: Trace) -> Trace:
    """Validate `path`, and number its rows if it is from a file that has no `steps`."""
    row_count = len(to_numpy(path.residual, "the residual of a trace of one problem", 1))
    return path.replace(steps=np.arange(row_count)) if path.steps is None else path


def _select_fields(
    requested: str | Sequence[str] | None, name: str, fields: Iterable[str], paths: list[Trace]
) -> list[str]:
    """Return the fields of `Trace` that the argument `name` selects."""
    recorded = [f for f in fields if all(getattr(path, f) is not None for path in paths)]
    if requested is None:
        return recorded
    selected = list(requested) if isinstance(requested, list | tuple) else [requested]
    if not selected or not all(isinstance(f, str) and f in recorded for f in selected):
        raise ValueError(f"{name} must be among the recorded fields {recorded}, not {requested!r}")
    return list(dict.fromkeys(map(str, selected)))


def _build_style(index: int, line_count: int, is_converged: bool) -> dict[str, Any]:
    width_step = min((_MAX_LINE_WIDTH - _MIN_LINE_WIDTH) / max(line_count - 1, 1), _MAX_WIDTH_STEP)
    return {
        "color": f"C{index}",
        "linestyle": "-" if is_converged else "--",
        "linewidth": _MIN_LINE_WIDTH + width_step * (line_count - 1 - index),
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 5 + width_step * (line_count - 1 - index),
        "markerfacecolor": "white",
    }


def _get_coordinates(path: Trace, cost: str, metric: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = (np.asarray(getattr(path, field), float) for field in (cost, metric))
    # Logarithmic axes cannot show step 0 or a value of 0. A solver that took no step has its
    # initial value drawn at step 1.
    x, y = (x[1:], y[1:]) if len(x) > 1 else (np.where(x > 0, x, 1), y)
    return x, np.where(np.isfinite(y), np.maximum(y, np.finfo(float).eps), np.nan)


def _select_marked_rows(x: np.ndarray, phase: float) -> list[int]:
    """Space markers equally on a logarithmic axis, shifted by the fraction `phase` of a space."""
    fractions = (np.arange(_MARKER_COUNT) + 1 - phase) / _MARKER_COUNT
    rows = np.searchsorted(x, x[0] * (x[-1] / x[0]) ** fractions)
    return np.unique(rows.clip(max=len(x) - 1)).tolist()


def _limit_growth(axes: Axes, max_initial_value: float) -> None:
    bottom, top = axes.get_ylim()
    if top > _MAX_GROWTH * max_initial_value > bottom:
        min_value = min(
            np.nanmin(line.get_ydata(), initial=max_initial_value) for line in axes.lines
        )
        axes.set_ylim(min_value / 2, _MAX_GROWTH * max_initial_value)
