"""Validation and writing of a command's output files."""

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from jaxent.cli.printing import Columns, print_note

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], plot: Path | None = None
) -> None:
    """Raise `ValueError` if an output is an input, is another output, or cannot be written."""
    from jaxent.files import check_output
    from jaxent.serialization.storage import require_writable

    paths, inputs = [path for path in (*outputs, plot) if path is not None], list(inputs)
    for path in paths:
        check_output(path, inputs)
        require_writable(path)
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise ValueError("Two outputs have the same path. Use a different file for each.")
    if plot is not None:
        from jaxent.plots.figures import require_figure_suffix

        require_figure_suffix(plot)


def check_table_outputs(
    output: Path | None, inputs: Iterable[Path | None], plot: Path | None = None
) -> None:
    """Run `check_outputs`, and check that the suffix of `output` is that of a table format."""
    from jaxent.files.writing import require_table_suffix

    check_outputs([output], inputs, plot)
    if output is not None:
        require_table_suffix(output)


def append_columns(table: "pd.DataFrame | Columns", new_columns: Columns) -> "pd.DataFrame":
    """Return a copy of `table` with `new_columns`. A name in use gets a suffix: `weight_2`."""
    import pandas as pd

    from jaxent.files.table import normalise_name

    frame = pd.DataFrame(table, copy=True)
    for name, column in new_columns.items():
        used_keys = set(map(normalise_name, frame.columns))
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        frame[next(c for c in candidates if normalise_name(c) not in used_keys)] = column
    return frame


def set_numeric_columns(
    frame: "pd.DataFrame", columns: Mapping[str, "np.ndarray"]
) -> "pd.DataFrame":
    """Return a copy of `frame` with `columns` set, as int64 where that loses nothing."""
    frame = frame.copy()
    for name, values in columns.items():
        is_integral = (values % 1 == 0).all() and (abs(values) < 2**53).all()
        frame[name] = values.astype("int64") if is_integral else values
    return frame


def write_output(
    path: Path | None, table: "pd.DataFrame | Columns", new_columns: Columns | None = None
) -> None:
    """Write `table` and `new_columns` to `path`, unless it is None."""
    if path is not None:
        from jaxent.files import write_table

        frame = append_columns(table, new_columns or {})
        write_table(path, frame)
        new_names = ", ".join(frame.columns[frame.shape[1] - len(new_columns or ()) :])
        print_note(f"Wrote {path}" + (f", adding {new_names}." if new_names else "."))


def write_plot(path: Path | None, function_name: str, *arguments: object) -> None:
    """Call a function of `jaxent.plots` and save its figure to `path`, unless that is None.

    The function is passed by name, so that matplotlib is imported only if a plot is requested.
    """
    if path is not None:
        from jaxent import plots

        plots.save(getattr(plots, function_name)(*arguments), path)
        print_note(f"Wrote {path}.")
