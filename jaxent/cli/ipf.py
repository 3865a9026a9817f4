"""The `jaxent ipf` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from jaxent.cli import options
from jaxent.cli.option_groups import ReaderOptions, expand_option_groups
from jaxent.cli.outputs import (
    append_columns,
    check_table_outputs,
    set_numeric_columns,
    write_output,
    write_plot,
)
from jaxent.cli.printing import MAX_ROWS, print_json, print_summary, print_table, to_records
from jaxent.progress import open_progress_bar

if TYPE_CHECKING:
    import pandas as pd

    from jaxent.cli.cells import Cells
    from jaxent.cli.margins import Targets
    from jaxent.files import Table


@expand_option_groups
def run_ipf(
    seed: Annotated[
        Path,
        Argument(help="The table to fit: one row for each cell, or a two-way table."),
    ],
    reader: ReaderOptions,
    margins: options.MarginFiles = None,
    margin: options.ModelMargins = None,
    counts: Annotated[
        str | None, Option(help="The column that contains the cell values.", metavar="COLUMN")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(help="Columns to exclude from the variables.", metavar="A,B")
    ] = None,
    bounds: options.Bounds = None,
    rescale: options.Rescale = False,
    integers: Annotated[
        bool, Option("--integers", help="Round the cells to integers, preserving the margins.")
    ] = False,
    solver: options.Solver = "auto",
    tol: options.Tolerance = None,
    max_steps: options.MaxSteps = None,
    output: options.Output = None,
    plot: options.Plot = None,
    json: options.Json = False,
) -> None:
    """Scale a table to target margins (iterative proportional fitting), or fit a log-linear model.

    Examples:

    * `jaxent ipf seed.csv rows.csv columns.csv -o fitted.csv`
    * `jaxent ipf admissions.csv --margin Admit,Dept --margin Gender,Dept`
    """
    import jaxent
    from jaxent.cli.cells import read_counts

    if bool(margins) == bool(margin):
        raise ValueError("Pass either margin files, or --margin for a log-linear model.")
    if margin and (bounds or rescale):
        raise ValueError("--bounds and --rescale need margin files, and not --margin.")
    check_table_outputs(output, [seed, *(margins or ())], plot)
    table = reader.read_table(seed, counts)
    solver_options: dict[str, Any] = {"solver": solver, "tol": tol, "max_steps": max_steps}
    result: jaxent.Table
    with open_progress_bar("Fitting"):
        if margin:
            cells, margin_variables = read_counts(table, margin, counts, ignore)
            result = jaxent.loglinear(cells.to_series(), margin_variables, **solver_options)
        else:
            cells, series, targets = _read_ipf_inputs(table, margins or [], reader, counts, ignore)
            result = jaxent.ipf(series, targets, bounds=bounds, rescale=rescale, **solver_options)
        fitted: pd.Series = result.integers() if integers else result.table
    if margins:
        fitted.index = cells.to_series().index  # Restore the seed's spelling of the labels.

    # A log-linear model also fits the cells that have no row in the input.
    input_values = cells.to_series().reindex(fitted.index, fill_value=0).to_numpy()
    if cells.is_wide:
        frame, new_columns = _to_wide_format(fitted), {}
    else:
        frame = fitted.index.to_frame(index=False)
        frame = set_numeric_columns(frame, {cells.value_name: input_values})
        new_columns = {"fitted": fitted.to_numpy()}
    write_output(output, frame, new_columns)
    write_plot(plot, "cells", input_values, fitted.to_numpy())

    test_fields = ("g2", "x2", "df", "p_value") if margin else ()
    summary_fields = ("status", "steps", "residual", *test_fields)
    summary = {name: getattr(result, name) for name in summary_fields}
    cell_table = append_columns(frame, new_columns).to_dict("list")
    if json:
        print_json({**summary, "cells": to_records(cell_table)})
        return
    print_summary(summary)
    print_table(cell_table, max_rows=MAX_ROWS)


def _read_ipf_inputs(
    table: "Table",
    margin_paths: list[Path],
    reader: ReaderOptions,
    value_name: str | None,
    ignore: list[str] | None,
) -> tuple["Cells", "pd.Series", "Targets"]:
    """Return the seed's cells as read, the seed with the margins' spellings, and the targets."""
    from jaxent.cli.cells import read_seed
    from jaxent.cli.margins import match_labels, read_margins, require_distinct, require_targets

    margins = read_margins(margin_paths, reader)
    require_distinct(margins)
    for margin in margins:
        if margin.is_numeric:
            raise ValueError(f"{margin.path}: a total of {margin.variables[0]} has no level.")
    cells = read_seed(table, margins, value_name, ignore)
    labels, targets = match_labels(margins, cells.labels)
    if not cells.is_wide:
        require_targets(table, labels, targets)
    return cells, cells._replace(labels=labels).to_series(), targets


def _to_wide_format(cells: "pd.Series") -> "pd.DataFrame":
    """Pivot the second index level to columns, keeping the input order of the labels."""
    rows, columns = (cells.index.unique(level) for level in (0, 1))
    return cells.unstack().reindex(index=rows, columns=columns).reset_index()
