"""Declarations of the options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print the complete result as JSON.")]
Output = Annotated[
    Path | None, Option("--output", "-o", help="Write the result to this .csv, .tsv or .xlsx file.")
]
Plot = Annotated[Path | None, Option(help="Plot the result to this .png, .svg or .pdf file.")]

_SOLVER_NAMES = (
    "auto, newton, newton-cg, quasi-newton, lbfgs, gis, iis, sequential, anderson or squarem"
)
EXTENDED_SOLVER_HELP = (
    f"The solver: {_SOLVER_NAMES}; or adam, sgd or momentum, whose step size is tuned unless it "
    "follows, as in adam:0.01. Prefix any name except auto with whitened- to decorrelate the "
    "features. scaled-gis and relaxed-gis are GIS tuned for the best rate."
)
Solver = Annotated[str, Option(help=f"The solver: {_SOLVER_NAMES}.")]
Solvers = Annotated[
    list[str] | None,
    Option(help=f"{EXTENDED_SOLVER_HELP} Accepts several names.", metavar="A,B"),
]
Tolerance = Annotated[
    float | None, Option(help="The tolerance: the largest relative error allowed in a constraint.")
]
MaxSteps = Annotated[int | None, Option(help="The maximum number of solver steps.")]

MarginFiles = Annotated[
    list[Path] | None,
    Argument(
        help="Tables of target totals. Each has the columns variable, level and total, or one "
        "column for each variable and the column total."
    ),
]
ModelMargins = Annotated[
    list[str] | None,
    Option(
        help="The variables of a margin that the log-linear model must match. Repeatable.",
        metavar="A,B",
    ),
]
Bounds = Annotated[
    tuple[float, float] | None,
    Option(
        help="The minimum and maximum factor by which a cell or weight is scaled.",
        metavar="LOW HIGH",
    ),
]
Rescale = Annotated[
    bool, Option("--rescale", help="Scale every margin to the sum of the first margin.")
]


def format_option(name: str, value: object = None) -> str:
    """Format a Python argument as an option: `max_steps` and `5` give `--max-steps 5`."""
    option = f"--{name.replace('_', '-')}"
    return option if value is None or value is True else f"{option} {value}"
