"""The `jaxent rate` command."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxent.cli import options
from jaxent.cli.option_groups import (
    ModelOptions,
    PenaltyOptions,
    ReaderOptions,
    expand_option_groups,
)
from jaxent.cli.outputs import check_outputs, write_plot
from jaxent.cli.parsing import split_names
from jaxent.cli.printing import print_json, print_table, print_text, to_records
from jaxent.progress import open_progress_bar

if TYPE_CHECKING:
    from jaxent import Rate
    from jaxent.cli.states import States
    from jaxent.typing import Array

_MAX_PRINTED_FEATURES = 8
_SLOW_STEP_COUNT = 10_000
_SLOW_CONVERGENCE_ADVICE = """
Convergence is slow. GIS and IIS size each step for all features together, so they converge slowly
along features with a small range and along differences of correlated features. --solver sequential
uses a step size for each feature, and whitened-sequential also decorrelates the features. Newton's
method, the default solver of jaxent fit, is affected by neither cause."""


@expand_option_groups
def run_rate(
    model: ModelOptions,
    penalties: PenaltyOptions,
    reader: ReaderOptions,
    solver: options.Solvers = None,
    tol: Annotated[float, Option(help="Predict the steps needed to reach this residual.")] = 1e-10,
    plot: options.Plot = None,
    json: options.Json = False,
) -> None:
    """Predict a solver's convergence rate (GIS by default), and list the features that limit it.

    Examples:

    * `jaxent rate --values 1,2,3,4,5,6 --target 4.5 --solver gis,iis`
    * `jaxent rate sites.csv --counts presence --solver gis,whitened-gis`
    """
    import jaxent
    from jaxent.cli.solvers import build_problem, resolve_solver, solve_with_feature_names
    from jaxent.cli.states import read_states

    if not 0 < tol < 1:
        raise ValueError(f"--tol must be between 0 and 1, not {tol}.")
    check_outputs([], model.input_paths, plot)
    states = read_states(model, reader)
    with open_progress_bar("Computing the rate"):
        problem = build_problem(states, penalties.build_penalty())
        # Solve first, so that the error for an infeasible problem names the features.
        solve_with_feature_names(problem, states.feature_names)
        names = split_names(solver) or ["gis"]
        solvers = {name: resolve_solver(name, problem, tol) for name in names}
        rates = {name: jaxent.rate(problem, solver=solvers[name]) for name in solvers}
    write_plot(plot, "spectrum", rates)

    fields = ("eigenvalue", "gap", "steps_per_digit")
    table: dict[str, list] = {
        "solver": list(rates),
        **{field: [getattr(rate, field) for rate in rates.values()] for field in fields},
        "predicted_steps": [rate.steps_to(tol) for rate in rates.values()],
    }
    directions = [_describe_slowest_direction(rate, states) for rate in rates.values()]
    if json:
        table["moduli"] = [abs(rate.spectrum) for rate in rates.values()]
        table["slowest_direction"] = list(map(to_records, directions))
        print_json(to_records(table))
        return
    print_text(
        "Each step multiplies the error by the eigenvalue. The predicted steps reach a residual "
        f"of {tol:g}."
    )
    print_table({name.replace("_", " "): column for name, column in table.items()})
    if len(states.feature_names) > 1:
        _print_slowest_direction(table["solver"][0], directions[0])
    if len(rates) == 1 and table["predicted_steps"][0] > _SLOW_STEP_COUNT:
        print_text(_SLOW_CONVERGENCE_ADVICE)


def _describe_slowest_direction(rate: "Rate", states: "States") -> dict[str, "Array"]:
    """Return a table of the features, in decreasing order of their `Rate.shares`."""
    import numpy as np

    order = np.argsort(-rate.shares, kind="stable")
    return {
        "feature": np.array(states.feature_names, object)[order],
        "share": rate.shares[order],
        "direction": rate.direction[order],
        "range": np.ptp(states.features, axis=0)[order],
    }


def _print_slowest_direction(solver_name: str, table: dict[str, "Array"]) -> None:
    print_table(
        {name: column[:_MAX_PRINTED_FEATURES] for name, column in table.items()},
        f"The features that contribute most to the slowest direction of {solver_name}:",
    )
    ranges = table["range"]
    widest_feature = table["feature"][ranges.argmax()]
    print_text(f"The widest feature is {widest_feature}, with a range of {ranges.max():g}.")
