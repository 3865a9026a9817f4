"""Plots of Ising and Potts models."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxent.models.spins.approximate_ising import ApproximateIsing
from jaxent.models.spins.comparison import MomentComparison
from jaxent.models.spins.ising import Ising
from jaxent.models.spins.model import PairwiseModel
from jaxent.models.spins.potts import Potts
from jaxent.plots.figures import create_figure, escape_label
from jaxent.plots.validation import to_numpy
from jaxent.validation import require_type

_MAX_POINTS = 40_000
_MAX_LABELS = 30


def moments(comparison: MomentComparison | PairwiseModel) -> Figure:
    """Plot a model's frequencies and connected correlations against the data's.

    Of more than 40,000 correlations, the plot shows the 20,000 largest and an even selection of the
    others.

    Args:
        comparison: The result of `compare_moments`, or a model from a sampled fit.

    Returns:
        A figure with two axes: frequencies on the left, and correlations on the right.

    Example:
        >>> import jaxent
        >>> spins = [[1, 1], [1, -1], [-1, 1], [-1, -1], [1, 1]]
        >>> figure = jaxent.plots.moments(jaxent.compare_moments(jaxent.ising(spins), spins))
        >>> figure.axes[0].get_xlabel()
        'data'
    """
    values = getattr(comparison, "comparison", None) or comparison
    description = "the result of compare_moments(model, rows), or a model from a sampled fit"
    require_type(values, "comparison", MomentComparison, description)
    assert isinstance(values, MomentComparison)
    figure = Figure(figsize=(9, 4.5), dpi=150, layout="constrained")
    panels = {
        "frequencies": (values.data_frequencies, values.model_frequencies),
        f"correlations: Pearson {values.pearson:.3f}, slope {values.slope:.2f}": (
            values.data_correlations,
            values.model_correlations,
        ),
    }
    for axes, (title, pair) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        data, model = _select_points(*map(np.ravel, pair))
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        axes.plot(data, model, ".", markersize=3, alpha=0.6, rasterized=True)
        axes.set(title=title, xlabel="data", ylabel="model")
        axes.set_aspect("equal", "datalim")
    return figure


def couplings(model: Ising | ApproximateIsing | Potts) -> Figure:
    """Plot the couplings of an Ising model, or the contact scores of a Potts model, as a map.

    Args:
        model: The result of `ising` or `fit_potts`.

    Returns:
        A figure with the map and its colour bar. Sites without names are numbered from 1.

    Example:
        >>> import jaxent
        >>> model = jaxent.ising_from_moments([0, 0], [[1, 0.5], [0.5, 1]])
        >>> jaxent.plots.couplings(model).axes[1].get_ylabel()
        'coupling'
    """
    require_type(model, "model", (Ising, ApproximateIsing, Potts), "an Ising or Potts model")
    if isinstance(model, Potts):
        label, values = "contact score", model.compute_contact_scores()
    else:
        label, values = "coupling", model.couplings
    matrix = to_numpy(values, "the model's couplings", 2)
    limit, edge = np.nan_to_num(abs(matrix)).max() or 1, len(matrix) + 0.5
    figure, (axes,) = create_figure()
    image = axes.imshow(
        matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, extent=(0.5, edge, edge, 0.5)
    )
    figure.colorbar(image, label=label)
    axes.grid(False)
    axes.set(xlabel="site", ylabel="site")
    for axis, rotation in ((axes.xaxis, 90), (axes.yaxis, 0)):
        if model.names and len(matrix) <= _MAX_LABELS:
            names = list(map(escape_label, model.names))
            axis.set_ticks(range(1, len(names) + 1), names, rotation=rotation, fontsize="x-small")
        else:
            axis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _select_points(data: np.ndarray, model: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(data) <= _MAX_POINTS:
        return data, model
    half = _MAX_POINTS // 2
    order = np.argpartition(-np.maximum(abs(data), abs(model)), half)
    indices = np.append(order[:half], order[half :: -(-(len(order) - half) // half)])
    return data[indices], model[indices]
