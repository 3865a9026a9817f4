"""The `jaxent rake` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jaxent.cli import options
from jaxent.cli.option_groups import ReaderOptions, expand_option_groups
from jaxent.cli.outputs import check_table_outputs, set_numeric_columns, write_output, write_plot
from jaxent.cli.parsing import parse_assignments, split_names
from jaxent.cli.printing import MAX_ROWS, print_json, print_summary, print_table, to_records
from jaxent.progress import open_progress_bar

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from jaxent.cli.margins import Margin
    from jaxent.files import Table


@expand_option_groups
def run_rake(
    sample: Annotated[Path, Argument(help="A table with one row for each respondent.")],
    reader: ReaderOptions,
    margins: options.MarginFiles = None,
    weights: Annotated[
        str | None, Option(help="The column of design (initial) weights.", metavar="COLUMN")
    ] = None,
    variables: Annotated[
        list[str] | None, Option(help="Use only the margins of these variables.", metavar="A,B")
    ] = None,
    total: Annotated[
        list[str] | None,
        Option(help="The population total of a numeric column. Repeatable.", metavar="NAME=SUM"),
    ] = None,
    population: Annotated[
        float | None, Option(help="The sum of the weights, if the margins are fractions.")
    ] = None,
    bounds: options.Bounds = None,
    rescale: options.Rescale = False,
    solver: options.Solver = "auto",
    tol: options.Tolerance = None,
    max_steps: options.MaxSteps = None,
    output: options.Output = None,
    plot: options.Plot = None,
    json: options.Json = False,
) -> None:
    """Compute survey weights with which a sample matches the population totals.

    Examples:

    * `jaxent rake sample.csv margins.csv --weights pw -o weighted.csv`
    * `jaxent rake sample.csv sex.csv age.csv --total income=3.1e6 --bounds 0.5 2`
    """
    import jaxent
    from jaxent.cli.states import read_masses

    check_table_outputs(output, [sample, *(margins or ())], plot)
    selected_margins = _collect_margins(margins or [], split_names(variables), total, reader)
    margin_variables = [name for margin in selected_margins for name in margin.variables]
    table = reader.read_table(sample, weights, *margin_variables)
    frame, targets, numeric_columns = _read_rake_inputs(table, selected_margins)
    design_weights = None
    if weights is not None:
        design_weights = numeric_columns[table.find(weights)] = read_masses(table, weights)
    with open_progress_bar("Raking"):
        result = jaxent.rake(
            frame,
            targets,
            design_weights,
            bounds,
            total=population,
            rescale=rescale,
            solver=solver,
            tol=tol,
            max_steps=max_steps,
        )
        report = result.report()
    input_frame = set_numeric_columns(table.to_frame(), numeric_columns)
    write_output(output, input_frame, {"weight": result.values})
    write_plot(plot, "weights", result.values, result.design)

    summary = {
        **{name: getattr(result, name) for name in ("status", "steps", "residual")},
        **{name: getattr(report, name) for name in ("rows", "effective_size", "design_effect")},
        "least_ratio": report.ratios[0],
        "greatest_ratio": report.ratios[1],
    }
    margin_table = report.margins.reset_index().to_dict("list")
    margin_table["level"] = [
        ", ".join(level) if isinstance(level, tuple) else level for level in margin_table["level"]
    ]
    if json:
        print_json({**summary, "margins": to_records(margin_table), "weights": result.values})
        return
    print_summary(summary)
    print_table(margin_table, max_rows=MAX_ROWS)


def _collect_margins(
    paths: list[Path], variables: list[str], totals: list[str] | None, reader: ReaderOptions
) -> list["Margin"]:
    """Return the margins in `paths`, filtered by any `variables`, and one for each `--total`."""
    from jaxent.cli.margins import Margin, read_margins, require_distinct
    from jaxent.files.table import normalise_name

    margins = read_margins(paths, reader)
    if variables:
        keys = set(map(normalise_name, variables))
        margins = [m for m in margins if keys.issuperset(map(normalise_name, m.variables))]
        used_keys = {normalise_name(name) for margin in margins for name in margin.variables}
        if unused_names := [name for name in variables if normalise_name(name) not in used_keys]:
            raise ValueError(f"--variables names {unused_names[0]!r}, which has no margin.")
    for name, value in parse_assignments(totals, "--total"):
        if not name:
            raise ValueError("--total needs a column name, as in --total income=3.1e6.")
        margins.append(Margin("--total", (name,), {(): float(value)}))
    if not margins:
        raise ValueError("Pass a margin file or --total. See --help for examples.")
    require_distinct(margins)
    return margins


def _read_rake_inputs(
    table: "Table", margins: list["Margin"]
) -> tuple["pd.DataFrame", dict, dict[str, "np.ndarray"]]:
    """Return the sample indexed by line number, its targets, and its numeric columns."""
    import pandas as pd

    from jaxent.cli.margins import match_labels, require_targets

    categorical_margins = [margin for margin in margins if not margin.is_numeric]
    names = dict.fromkeys(table.find(name) for m in categorical_margins for name in m.variables)
    labels, targets = match_labels(categorical_margins, {n: table.labels(n) for n in names})
    require_targets(table, labels, targets)
    numeric_totals = {table.find(m.variables[0]): m.totals[()] for m in margins if m.is_numeric}
    numeric_columns = {name: table.numbers(name) for name in numeric_totals}
    if conflicts := names.keys() & numeric_totals.keys():
        raise ValueError(f"{conflicts.pop()!r} has both totals by level and a numeric total.")
    frame = pd.DataFrame(labels | numeric_columns, table.lines)
    return frame, targets | numeric_totals, numeric_columns
