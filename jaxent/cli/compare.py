"""The `jaxent compare` command."""

from typing import Any

from jaxent.cli import options
from jaxent.cli.option_groups import (
    ModelOptions,
    PenaltyOptions,
    ReaderOptions,
    expand_option_groups,
)
from jaxent.cli.outputs import check_table_outputs, write_output, write_plot
from jaxent.cli.parsing import split_names
from jaxent.cli.printing import print_json, print_table, print_text, to_records
from jaxent.progress import open_progress_bar

_COLUMN_HEADINGS = {
    "objective_gap": "objective\ngap",
    "compile_time": "compile\n(s)",
    "warm_time": "warm\n(s)",
    "predicted_rate": "predicted\nrate",
    "observed_rate": "observed\nrate",
}
_TUNING_HEADINGS = {
    "step_size": "step size",
    "tuning_passes": "tuning passes",
    "tuning_time": "tuning time (s)",
}


@expand_option_groups
def run_compare(
    model: ModelOptions,
    penalties: PenaltyOptions,
    reader: ReaderOptions,
    solver: options.Solvers = None,
    tol: options.Tolerance = None,
    max_steps: options.MaxSteps = None,
    output: options.Output = None,
    plot: options.Plot = None,
    json: options.Json = False,
) -> None:
    """Compare the accuracy, steps, times and convergence rates of solvers on one problem.

    Examples:

    * `jaxent compare --values 1,2,3,4,5,6 --target 4.5 --plot solvers.png`
    * `jaxent compare sites.csv --counts presence --solver gis,lbfgs,newton`
    * `jaxent compare --values 1,2,3,4,5,6 --target 4.5 --solver gis,adam,sgd:0.1`
    """
    import jaxent
    from jaxent.cli.solvers import build_problem, parse_solver, solve_with_feature_names
    from jaxent.cli.states import read_states

    check_table_outputs(output, model.input_paths, plot)
    states = read_states(model, reader)
    with open_progress_bar("Comparing"):
        problem = build_problem(states, penalties.build_penalty())
        # Solve first, so that the error for an infeasible problem names the features.
        solve_with_feature_names(problem, states.feature_names)
        solvers = {name: parse_solver(name, problem) for name in split_names(solver)}
        keywords: dict[str, Any] = {"solvers": solvers} if solvers else {}
        comparison = jaxent.compare(problem, tol=tol, max_steps=max_steps, **keywords)
    frame = comparison.table.reset_index()
    write_output(output, frame)
    write_plot(plot, "convergence", comparison)
    if json:
        print_json(to_records(frame.to_dict("list")))
        return
    print_text("Compile times are shorter for programs that are already in the compilation cache.")
    frame = frame.round({"compile_time": 2, "warm_time": 6, "tuning_time": 2})
    results = frame.drop(columns=["coordinates", *_TUNING_HEADINGS])
    print_table(results.rename(columns=_COLUMN_HEADINGS).to_dict("list"))
    if len(tuned := frame.loc[frame.tuning_passes > 0, ["solver", *_TUNING_HEADINGS]]):
        title = "The tuned step sizes, and the cost of tuning, which the table above excludes:"
        print_table(tuned.rename(columns=_TUNING_HEADINGS).to_dict("list"), title)
