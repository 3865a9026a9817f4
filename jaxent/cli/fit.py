"""The `jaxent fit` command."""

from typing import Annotated

from typer import Option

from jaxent.cli import options
from jaxent.cli.option_groups import (
    ModelOptions,
    PenaltyOptions,
    ReaderOptions,
    expand_option_groups,
)
from jaxent.cli.outputs import append_columns, check_table_outputs, write_output, write_plot
from jaxent.cli.printing import (
    MAX_ROWS,
    Columns,
    print_json,
    print_summary,
    print_table,
    to_records,
)
from jaxent.progress import open_progress_bar


@expand_option_groups
def run_fit(
    model: ModelOptions,
    penalties: PenaltyOptions,
    reader: ReaderOptions,
    solver: Annotated[str, Option(help=options.EXTENDED_SOLVER_HELP)] = "auto",
    tol: options.Tolerance = None,
    max_steps: options.MaxSteps = None,
    output: options.Output = None,
    plot: options.Plot = None,
    json: options.Json = False,
) -> None:
    """Fit the maximum-entropy distribution whose features have the target means.

    Examples:

    * `jaxent fit --values 1,2,3,4,5,6 --target 4.5`
    * `jaxent fit states.csv --target energy=1.2 --target spin=0 -o out.csv`
    * `jaxent fit sites.csv --counts presence --ignore region --l2 0.01`
    """
    from jaxent.cli.solvers import build_problem, resolve_solver, solve_with_feature_names
    from jaxent.cli.states import read_states

    check_table_outputs(output, model.input_paths, plot)
    states = read_states(model, reader)
    with open_progress_bar("Fitting"):
        problem = build_problem(states, penalties.build_penalty())
        resolved = resolve_solver(solver, problem, tol, max_steps)
        solution = solve_with_feature_names(problem, states.feature_names, resolved, tol, max_steps)
    new_columns = {"probability": solution.probs}
    write_output(
        output, states.labels if states.input_frame is None else states.input_frame, new_columns
    )
    write_plot(plot, "distribution", solution.probs, states.labels)

    summary_fields = ("status", "steps", "residual", "entropy", "divergence")
    summary = {name: getattr(solution, name) for name in summary_fields}
    feature_table: Columns = {
        "feature": states.feature_names,
        "target": states.targets,
        "mean": solution.probs @ states.features,
        "multiplier": solution.params,
    }
    state_table = append_columns(states.labels, new_columns).to_dict("list")
    if json:
        tables = {"features": to_records(feature_table), "states": to_records(state_table)}
        print_json(summary | tables)
        return
    print_summary(summary)
    print_table(feature_table, max_rows=MAX_ROWS)
    print_table(state_table, max_rows=MAX_ROWS)
