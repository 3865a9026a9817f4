"""Plots of a distribution, a convergence rate, survey weights and a fitted table."""

from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxent.plots.figures import create_figure, escape_label
from jaxent.plots.validation import to_numpy, validate_labelled
from jaxent.rates.rate import Rate
from jaxent.typing import ArrayLike
from jaxent.validation import require_finite

_MAX_BARS = 40
_MAX_HORIZONTAL_LABEL_CHARACTERS = 60
# With a smaller gap, four decimals of the rate would show at most one digit of it.
_MIN_DECIMAL_GAP = 1e-3


def distribution(
    probs: Float[ArrayLike, " states"], labels: Mapping[str, Iterable[object]] | None = None
) -> Figure:
    """Plot the probability of each state.

    Args:
        probs: The probabilities, such as `Solution.probs`.
        labels: Columns that name the states, by column name. Each has one entry for each state.
            With more than 40 states, or without `labels`, the states are numbered instead.

    Returns:
        A figure with one axes.

    Raises:
        ValueError: `probs` is not a vector, or a column of `labels` has a different length.

    Example:
        >>> from jaxent import plots
        >>> figure = plots.distribution([0.3, 0.7], {"side": ["heads", "tails"]})
        >>> [label.get_text() for label in figure.axes[0].get_xticklabels()]
        ['heads', 'tails']
    """
    probs = to_numpy(probs, "probs", ndim=1)
    columns = {} if labels is None else _validate_state_labels(labels, len(probs))
    figure, (axes,) = create_figure()
    if len(probs) > _MAX_BARS or not columns:
        axes.stairs(probs, np.arange(len(probs) + 1) - 0.5, fill=True)
        axes.set(xlabel="state")
    else:
        ticks = [", ".join(map(_format_tick, row)) for row in zip(*columns.values(), strict=True)]
        axes.bar(range(len(probs)), probs, tick_label=ticks)
        is_crowded = sum(map(len, ticks)) > _MAX_HORIZONTAL_LABEL_CHARACTERS
        axes.tick_params("x", labelrotation=90 if is_crowded else 0)
        axes.set(xlabel=", ".join(map(escape_label, columns)))
    axes.set(ylabel="probability")
    return figure


def spectrum(rates: Rate | Mapping[str, Rate]) -> Figure:
    """Plot the gap `1 - |eigenvalue|` for each eigenvalue of a solver's step, slowest first.

    The gap is the fraction of the error that one step removes along that eigenvector. The vertical
    axis is logarithmic if every gap is positive. A ring marks the rate ρ, which is the largest
    magnitude, and the legend gives its value.

    Args:
        rates: The result of `jaxent.rate` for one problem, or several results by legend label.

    Returns:
        A figure with one axes, and one line for each rate.

    Raises:
        ValueError: A rate is that of a batch of problems.

    Example:
        >>> import jaxent
        >>> figure = jaxent.plots.spectrum(jaxent.rate([1, 2, 3, 4, 5, 6], 4.5, solver="gis"))
        >>> figure.axes[0].lines[0].get_ydata().round(3).tolist()
        [0.085]
    """
    rates_by_label = validate_labelled(rates, "rates", Rate)
    figure, (axes,) = create_figure()
    labels = []
    for label, rate in rates_by_label.items():
        if np.ndim(rate.gap):
            raise ValueError(f"rates must be of single problems, not a batch {np.shape(rate.gap)}")
        moduli = to_numpy(abs(rate.spectrum), "rates")
        # `rate.gap` is more accurate than `1 - moduli[0]` when it is small.
        gaps = np.append(rate.gap, 1 - moduli[1:])
        (line,) = axes.plot(np.arange(1, len(gaps) + 1), gaps, "o-", markersize=4)
        axes.scatter(1, gaps[0], 130, facecolors="none", edgecolors=line.get_color())
        axes.annotate(
            "ρ", (1, gaps[0]), (9, -9), textcoords="offset points", color=line.get_color()
        )
        labels.append(f"{escape_label(label)}, {_format_rate(rate)}".removeprefix(", "))
    axes.set(xlabel="direction, slowest first", ylabel="fraction of the error removed per step")
    if all(rate.gap > 0 for rate in rates_by_label.values()):
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(axes.lines, labels, frameon=False)
    return figure


def weights(values: Float[ArrayLike, " rows"], design: Float[ArrayLike, " rows"]) -> Figure:
    """Plot a histogram of the ratios of survey weights to their design weights.

    Args:
        values: The fitted weights, such as `Weights.values`.
        design: The design (initial) weights, such as `Weights.design`. Rows whose design weight
            is not positive are excluded.

    Returns:
        A figure with one axes.

    Raises:
        ValueError: The shapes differ, a ratio is not finite, or no design weight is positive.

    Example:
        >>> from jaxent import plots
        >>> figure = plots.weights([12.0, 8.0, 15.0], design=[10.0, 10.0, 10.0])
        >>> figure.axes[0].get_xlabel()
        'weight / design weight'
    """
    values, design = to_numpy(values, "values"), to_numpy(design, "design")
    if values.shape != design.shape:
        raise ValueError(f"values has shape {values.shape}, but design has shape {design.shape}")
    is_included = design > 0
    if not is_included.any():
        raise ValueError("design must have at least one positive weight")
    require_finite(np.where(is_included, values, 0), "values")
    ratios = values[is_included] / design[is_included]
    figure, (axes,) = create_figure()
    axes.hist(ratios, bins=_MAX_BARS, range=(0, 1.05 * ratios.max() or 1))
    axes.set(xlabel="weight / design weight", ylabel="rows")
    return figure


def cells(given: Float[ArrayLike, "*cells"], fitted: Float[ArrayLike, "*cells"]) -> Figure:
    """Plot each cell of a fitted table against the same cell of the input table.

    Args:
        given: The input table: the seed of `jaxent.ipf`, or the counts of `jaxent.loglinear`.
        fitted: The fitted table, with its cells in the same order.

    Returns:
        A figure with one axes, which also shows the line `fitted = given`.

    Raises:
        ValueError: The tables have different numbers of cells.

    Example:
        >>> from jaxent import plots
        >>> figure = plots.cells([[1, 2], [3, 4]], fitted=[[1.2, 1.8], [2.8, 4.2]])
        >>> figure.axes[0].lines[-1].get_ydata().tolist()
        [1.2, 1.8, 2.8, 4.2]
    """
    given, fitted = to_numpy(given, "given"), to_numpy(fitted, "fitted")
    if given.size != fitted.size:
        raise ValueError(f"given has {given.size} cells, but fitted has {fitted.size}")
    figure, (axes,) = create_figure()
    axes.axline((0, 0), slope=1, color="0.6", linewidth=1)
    axes.plot(given.ravel(), fitted.ravel(), "o", markersize=4, alpha=0.7)
    axes.set(xlabel="given", ylabel="fitted")
    return figure


def _validate_state_labels(
    labels: Mapping[str, Iterable[object]], state_count: int
) -> dict[str, list[object]]:
    """Return the columns of `labels` as lists, each of length `state_count`."""
    if not isinstance(labels, Mapping) or not all(map(np.iterable, labels.values())):
        raise TypeError("labels must map names to columns, as in {'side': ['heads', 'tails']}")
    columns = {name: list(column) for name, column in labels.items()}
    for name, column in columns.items():
        if len(column) != state_count:
            raise ValueError(f"labels[{name!r}] has {len(column)} entries for {state_count} states")
    return columns


def _format_rate(rate: Rate) -> str:
    is_near_one = 0 < rate.gap < _MIN_DECIMAL_GAP
    return f"ρ = 1 − {rate.gap:.2e}" if is_near_one else f"ρ = {rate.eigenvalue:.4f}"


def _format_tick(label: object) -> str:
    return f"{label:g}" if isinstance(label, float) else escape_label(label)
