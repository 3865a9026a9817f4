"""The `jaxent synthesize` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jaxent.cli import options
from jaxent.cli.option_groups import ReaderOptions, expand_option_groups
from jaxent.cli.outputs import check_table_outputs, write_output
from jaxent.cli.printing import MAX_ROWS, print_json, print_summary, print_table, to_records
from jaxent.progress import open_progress_bar

if TYPE_CHECKING:
    import pandas as pd

    from jaxent import MarginalModel


@expand_option_groups
def run_synthesize(
    marginals: Annotated[
        list[Path],
        Argument(
            help="Tables of counts, each with one column for each attribute and the column count."
        ),
    ],
    reader: ReaderOptions,
    output: options.Output = None,
    rows: Annotated[
        int | None, Option(help="The number of rows to draw. By default, the total.", min=1)
    ] = None,
    noise: Annotated[
        list[float] | None,
        Option(
            help="The standard deviation of the counts' errors. Give it once, or once for each "
            "marginal in order."
        ),
    ] = None,
    total: Annotated[
        float | None, Option(help="The number of rows that were counted. By default, an estimate.")
    ] = None,
    independent: Annotated[
        bool,
        Option(
            "--independent", help="Draw the rows independently, instead of rounding the counts."
        ),
    ] = False,
    seed: Annotated[int, Option(help="The random seed.", min=0)] = 0,
    memory_limit: Annotated[
        float | None,
        Option(help="The gigabytes that the fit may use. By default, 4.", metavar="GB"),
    ] = None,
    solver: options.Solver = "auto",
    tol: options.Tolerance = None,
    max_steps: options.MaxSteps = None,
    json: options.Json = False,
) -> None:
    """Draw synthetic rows that follow given marginals. It adds no privacy protection.

    Examples:

    * `jaxent synthesize age_sex.csv sex_job.csv -o people.csv`
    * `jaxent synthesize age_sex.csv sex_job.csv --noise 10 --rows 5000 -o people.csv`
    """
    import jaxent
    from jaxent.cli.margins import match_margins, read_margins
    from jaxent.models.marginals.size import DEFAULT_MEMORY_LIMIT

    if memory_limit is not None and not memory_limit > 0:
        raise ValueError(f"--memory-limit must be positive, not {memory_limit:g}.")
    check_table_outputs(output, marginals)
    tables = match_margins(read_margins(marginals, reader, allow_negative=True))
    with open_progress_bar("Fitting", 3) as report:
        model = jaxent.fit_marginals(
            tables,
            noise=noise or None,
            total=total,
            memory_limit=DEFAULT_MEMORY_LIMIT if memory_limit is None else memory_limit * 1e9,
            solver=solver,
            tol=tol,
            max_steps=max_steps,
        )
        report(1, "Drawing rows")
        frame = model.sample(rows, seed, method="independent" if independent else "round")
        report(2, "Measuring errors")
        errors = _measure_errors(model, [attributes for attributes, _ in tables], frame)
    write_output(output, frame)

    summary = {name: getattr(model, name) for name in ("status", "steps", "residual", "entropy")}
    summary |= {"total": model.total, "tree_cells": model.tree_size.cell_count, "rows": len(frame)}
    if json:
        print_json({**summary, "marginals": to_records(errors)})
        return
    print_summary(summary)
    print_table(errors, "Total variation from each input marginal", MAX_ROWS)


def _measure_errors(
    model: "MarginalModel", attribute_sets: Sequence[tuple[str, ...]], frame: "pd.DataFrame"
) -> dict[str, list]:
    """Compute the total variation of the model, and of the rows, from each input marginal."""
    import numpy as np

    from jaxent.models.marginals.domain import format_attributes
    from jaxent.models.marginals.reading import read_rows

    targets = np.split(np.asarray(model.problem.targets), model.tree.feature_starts[1:-1])
    row_counts = read_rows(frame, attribute_sets, model.levels).build_tables()
    estimates = {
        "model": map(model.compute_marginal, attribute_sets),
        "rows": (counts / len(frame) for counts in row_counts),
    }
    return {
        "marginal": list(map(format_attributes, attribute_sets)),
        "cells": list(map(len, targets)),
        **{
            name: [abs(p.ravel() - t).sum() / 2 for p, t in zip(probs, targets, strict=True)]
            for name, probs in estimates.items()
        },
    }
