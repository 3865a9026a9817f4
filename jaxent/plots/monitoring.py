"""Plots of a monitor's estimates and errors."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxent import monitor
from jaxent.monitor import Estimate, Network, Requirement, Run
from jaxent.monitor.validation import validate_volumes
from jaxent.plots.figures import create_figure, escape_label, plot_line_with_band
from jaxent.plots.validation import to_numpy, validate_labelled
from jaxent.typing import ArrayLike
from jaxent.validation import require_type, validate_integer

_MAX_NODE_LABELS = 30
# The largest ratio between the two ends of a heat map's colour scale.
_MAX_COLOUR_RANGE = 1e4


def error_cdf(
    estimates: Mapping[str, Float[ArrayLike, "*seeds intervals flows"]],
    flows: Float[ArrayLike, "intervals flows"],
) -> Figure:
    """Plot the fraction of the traffic that is estimated to within each relative error.

    Args:
        estimates: The estimated flows of each policy or estimator, by legend label. With a leading
            axis of seeds, the line is their mean and the band is their range.
        flows: The true flows.

    Returns:
        A figure with one axes, and one line for each label.

    Raises:
        ValueError: The last two axes of an estimate do not match `flows`.

    Example:
        >>> from jaxent import plots
        >>> figure = plots.error_cdf({"model": [[3.0, 1.5]]}, flows=[[3.0, 1.0]])
        >>> float(figure.axes[0].lines[0].get_ydata()[10])  # The traffic within 10%.
        0.75
    """
    require_type(estimates, "estimates", Mapping, "a mapping such as {'label': run.estimates}")
    if not estimates:
        raise ValueError("estimates must not be empty")
    flows = to_numpy(flows, "flows")
    figure, (axes,) = create_figure()
    for label, values in estimates.items():
        levels, fractions = monitor.error_cdf(to_numpy(values, f"estimates[{label!r}]"), flows)
        by_seed = np.reshape(fractions, (-1, len(levels)))
        plot_line_with_band(axes, levels, by_seed.mean(0), by_seed.min(0), by_seed.max(0))
    axes.set(xlabel="relative error", ylabel="traffic within that error", xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(axes.lines, map(escape_label, estimates), loc="lower right")
    return figure


def flow(
    run: Run | Estimate,
    which: int | str,
    truth: Float[ArrayLike, "intervals flows"] | None = None,
    network: Network | None = None,
) -> Figure:
    """Plot one flow's estimate over time, with its 90% interval and a marker at each measurement.

    Args:
        run: The result of `monitor.replay`, `monitor.track` or `monitor.smooth`. If it has several
            seeds, the first is plotted. Only the result of `replay` records the measurements.
        which: The index of the flow, or its name in `network`.
        truth: The true flows, if known.
        network: The network, which provides the flow names.

    Returns:
        A figure with one axes.

    Raises:
        ValueError: `which` is not a flow, or `truth` or `network` does not match `run`.

    Example:
        >>> import numpy as np
        >>> from jaxent import monitor, plots
        >>> network = monitor.Network.from_links([("a", "b")], directed=False)
        >>> flows = np.arange(1.0, 13.0).reshape(3, 4)
        >>> run = monitor.replay(network, flows, estimator="published")
        >>> plots.flow(run, "a->b", flows, network).axes[0].get_title()
        'a->b'
    """
    require_type(run, "run", (Run, Estimate), "the result of replay, track or smooth")
    all_estimates = run.estimates if isinstance(run, Run) else run.flows
    if np.ndim(all_estimates) < 2:
        raise ValueError("run must have a row for each interval, as the result of replay has")
    estimates = _select_first_seed(to_numpy(all_estimates, "run"))
    interval_count, flow_count = estimates.shape
    index, title = _resolve_flow(which, flow_count, network)

    figure, (axes,) = create_figure()
    series, times = estimates[:, index], np.arange(interval_count)
    if truth is not None:
        truth = to_numpy(truth, "truth")
        truth = validate_volumes(truth, "truth", interval=interval_count, flow=flow_count)
        axes.plot(times, truth[:, index], color="0.2", linewidth=0.8, label="true")
    axes.plot(times, series, color="C0", linewidth=1, label="estimate")
    if run.lower is not None and run.upper is not None:
        lower, upper = (_select_first_seed(bound)[:, index] for bound in (run.lower, run.upper))
        axes.fill_between(times, lower, upper, color="C0", alpha=0.2, lw=0, label="90% interval")
    if isinstance(run, Run) and run.measured is not None:
        mask = (_select_first_seed(run.measured) == index).any(axis=1)
        axes.plot(times[mask], series[mask], "o", color="C3", markersize=4, label="measured")
    axes.set(title=title, xlabel="interval", ylabel="traffic", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def traffic_matrix(flows: Float[ArrayLike, " flows"], network: Network) -> Figure:
    """Plot one interval's flows as a heat map, with a logarithmic colour scale.

    Rows are origins and columns are destinations. A cell is blank if its flow is zero or NaN, or
    if the network has no flow between those nodes.

    Args:
        flows: The flows, in the order of `network.flow_names`.
        network: A network whose flows are named `origin->destination`.

    Returns:
        A figure with the heat map and its colour bar.

    Raises:
        ValueError: `flows` does not have one non-negative entry for each flow, or the flow names
            do not identify nodes.

    Example:
        >>> from jaxent import monitor, plots
        >>> network = monitor.Network.from_links([("a", "b")], directed=False)
        >>> figure = plots.traffic_matrix([1, 2, 3, 4], network)
        >>> figure.axes[0].images[0].get_array().tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """
    if getattr(network, "origins", None) is None:
        raise ValueError("network must be a Network whose flows are named 'origin->destination'")
    flows = to_numpy(flows, "flows")
    flows = validate_volumes(flows, "flows", missing=True, flow=len(network.flow_names))
    node_count = len(network.node_names)
    matrix = np.full((node_count, node_count), np.nan)
    matrix[network.origins, network.destinations] = flows
    positive_flows = np.asarray(flows[flows > 0] if (flows > 0).any() else [1.0])
    maximum = positive_flows.max()
    colour_scale = LogNorm(max(positive_flows.min(), maximum / _MAX_COLOUR_RANGE), maximum)

    figure, (axes,) = create_figure()
    figure.set_size_inches(6.5, 5.5)
    image = axes.imshow(matrix, norm=colour_scale, interpolation="nearest")
    figure.colorbar(image, label="traffic")
    ticks = range(0, node_count, -(-node_count // _MAX_NODE_LABELS))
    labels = [escape_label(network.node_names[node]) for node in ticks]
    axes.set_xticks(ticks, labels, rotation=90, fontsize="small")
    axes.set_yticks(ticks, labels, fontsize="small")
    axes.set(xlabel="destination", ylabel="origin")
    axes.grid(False)
    return figure


def error_against_k(curves: Requirement | Mapping[str, Requirement]) -> Figure:
    """Plot the mean error and its confidence band against `k`, the measurements per interval.

    A dashed line marks the target precision.

    Args:
        curves: The result of `monitor.required_measurements`, or several results by legend label.

    Returns:
        A figure with one axes, and one line for each result.

    Example:
        >>> import numpy as np
        >>> from jaxent import monitor, plots
        >>> network = monitor.Network.from_links([("a", "b")], directed=False)
        >>> flows = np.arange(1.0, 13.0).reshape(3, 4)
        >>> requirement = monitor.required_measurements(network, flows, 0.1, estimator="published")
        >>> legend = plots.error_against_k(requirement).axes[0].get_legend()
        >>> [text.get_text() for text in legend.get_texts()]
        ['mean error', 'target precision']
    """
    requirements = validate_labelled(curves, "curves", Requirement).values()
    labels = list(map(escape_label, curves)) if isinstance(curves, Mapping) else ["mean error"]
    figure, (axes,) = create_figure()
    for curve in requirements:
        plot_line_with_band(
            axes, curve.ks, curve.mean, curve.lower, curve.upper, marker="o", markersize=3
        )
    for precision in {curve.precision for curve in requirements}:
        axes.axhline(precision, color="0.3", linestyle="--", linewidth=1)
    axes.legend(axes.lines[: len(labels) + 1], [*labels, "target precision"])
    axes.set(xlabel="measurements in each interval, k", ylabel="error", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _select_first_seed(values: ArrayLike) -> np.ndarray:
    """Return the matrix of the first seed, or `values` itself if it has no axis of seeds."""
    array = np.asarray(values)
    return array if array.ndim == 2 else array[0]


def _resolve_flow(which: int | str, flow_count: int, network: Network | None) -> tuple[int, str]:
    """Return the index of the flow `which`, and a title for its plot."""
    names: tuple[str, ...] = ()
    if network is not None:
        require_type(network, "network", Network, "a Network")
        if len(names := network.flow_names) != flow_count:
            raise ValueError(f"network has {len(names)} flows, but run has {flow_count}")
    if isinstance(which, str):
        index = names.index(which) if which in names else -1
    else:
        index = validate_integer(which, "which")
    if not 0 <= index < flow_count:
        raise ValueError(
            f"there is no flow {which!r}: which must be an index below {flow_count}, or a name in "
            "network.flow_names"
        )
    return index, escape_label(names[index]) if names else f"flow {index}"
