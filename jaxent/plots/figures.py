"""The creation, labelling and saving of figures, which all plots share."""

import os
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxent.serialization.storage import PathLike, write_atomically
from jaxent.typing import ArrayLike
from jaxent.validation import require_type

_FIGURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps")


def create_figure(panel_count: int = 1, row_count: int = 1) -> tuple[Figure, list[Axes]]:
    """Create a figure with rows of `panel_count` axes. Those in a row share their y axis."""
    figure = Figure(figsize=(2 + 4.5 * panel_count, 4 * row_count), dpi=150, layout="constrained")
    panels = list(figure.subplots(row_count, panel_count, squeeze=False, sharey="row").flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, panels


def plot_line_with_band(
    axes: Axes, x: ArrayLike, y: ArrayLike, lower: ArrayLike, upper: ArrayLike, **style: Any
) -> None:
    """Plot a line with the matplotlib properties `style`, and shade from `lower` to `upper`."""
    (line,) = axes.plot(x, y, **style)
    axes.fill_between(x, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)


def escape_label(label: object) -> str:
    """Convert `label` to text that matplotlib does not interpret as a formula."""
    return str(label).replace("$", r"\$")


def require_figure_suffix(path: PathLike) -> None:
    """Raise `ValueError` unless the suffix of `path` is that of a supported image format."""
    if Path(path).suffix.lower() not in _FIGURE_SUFFIXES:
        raise ValueError(f"Cannot write {path}: its name must end in .png, .svg or .pdf.")


def save(figure: Figure, path: PathLike) -> None:
    """Write a figure atomically, so that a failed write leaves no partial file.

    Args:
        figure: A matplotlib figure.
        path: The file. Its suffix selects the format: `.png`, `.svg`, `.pdf`, `.jpg`, `.jpeg` or
            `.eps`.

    Raises:
        ValueError: The suffix is not supported, or the directory does not exist.

    Example:
        >>> import os, tempfile
        >>> from jaxent import plots
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     plots.save(plots.distribution([0.3, 0.7]), os.path.join(directory, "coin.svg"))
        ...     os.listdir(directory)
        ['coin.svg']
    """
    require_type(figure, "figure", Figure, "a matplotlib Figure")
    require_type(path, "path", (str, os.PathLike), "a file name")
    require_figure_suffix(path)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
