"""The `jaxent exact` command."""

import enum
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from jaxent.cli import options
from jaxent.cli.exit_codes import ExitCode
from jaxent.cli.option_groups import ModelOptions, ReaderOptions, expand_option_groups
from jaxent.cli.outputs import append_columns, check_table_outputs, write_output, write_plot
from jaxent.cli.printing import (
    MAX_ROWS,
    Columns,
    print_json,
    print_note,
    print_table,
    print_text,
    to_records,
)
from jaxent.errors import InfeasibleError
from jaxent.progress import open_progress_bar

if TYPE_CHECKING:
    from jaxent.algebra import ExactSolution, Probability
    from jaxent.cli.states import States

_MAX_POLYNOMIAL_LENGTH = 200


class SystemName(enum.StrEnum):
    """The values of `--system`. Each selects the function `jaxent.algebra.<name>_system`."""

    DIRECT = "direct"
    DUAL = "dual"
    SAMPLE_SUM = "sample-sum"
    DIVERGENCE = "divergence"


@expand_option_groups
def run_exact(
    model: ModelOptions,
    reader: ReaderOptions,
    margin: options.ModelMargins = None,
    digits: Annotated[int, Option(help="The number of certified significant digits.", min=1)] = 30,
    timeout_seconds: Annotated[
        float,
        Option(
            "--budget",
            help="The timeout of each algebraic computation. With 0, only digits are computed.",
            metavar="SECONDS",
        ),
    ] = 60,
    system: Annotated[
        SystemName | None, Option(help="Also print this system of polynomial equations.")
    ] = None,
    ml_degree: Annotated[
        bool, Option("--ml-degree", help="Also compute the maximum-likelihood degree.")
    ] = False,
    moves: Annotated[bool, Option("--moves", help="Also compute a minimal Markov basis.")] = False,
    test: Annotated[
        bool, Option("--test", help="Also run the exact goodness-of-fit test on the counts.")
    ] = False,
    output: options.Output = None,
    plot: options.Plot = None,
    json: options.Json = False,
) -> None:
    """Compute each probability as an exact algebraic number, with certified digits.

    Numbers are parsed exactly: 4.1 is 41/10. After a timeout, the digits are still printed.

    Examples:

    * `jaxent exact --values 1,2,3,4,5,6 --target 9/2 --digits 50`
    * `jaxent exact table.csv --margin A,B --margin B,C --margin A,C --test`
    """
    from jaxent import algebra
    from jaxent.cli.cells import read_loglinear_states
    from jaxent.cli.states import read_states

    check_table_outputs(output, model.input_paths, plot)
    if margin:
        states = read_loglinear_states(model, margin, reader)
    else:
        states = read_states(model, reader, exact=True)
    if test and states.counts is None:
        raise ValueError("--test needs observations. Name their column with --counts.")
    extras: dict[str, Any] = {}
    timeout_message = None
    with open_progress_bar("Solving"), warnings.catch_warnings():
        warnings.simplefilter("ignore", algebra.BudgetWarning)
        solution = _solve_exactly(states, timeout_seconds)
        new_columns = {"probability": [prob.digits(digits) for prob in solution.probs]}
        thetas = [theta.digits(digits) for theta in solution.theta]
        try:
            if solution.exact:
                extras["minimal_polynomials"] = [prob.minimal_polynomial for prob in solution.probs]
                new_columns["exactly"] = list(map(_format_algebraic_number, solution.probs))
            extras.update(_compute_extras(states, timeout_seconds, system, ml_degree, moves, test))
        except algebra.BudgetError as error:
            timeout_message = f"{error} Increase --budget to compute the remaining results."
    labels = {name: list(map(str, column)) for name, column in states.labels.items()}
    write_output(output, labels if states.input_frame is None else states.input_frame, new_columns)
    write_plot(plot, "distribution", list(map(float, solution.probs)), states.labels)

    state_table = append_columns(labels, new_columns).to_dict("list")
    feature_table = {"feature": states.feature_names, "theta": thetas}
    if json:
        tables = {"states": to_records(state_table), "features": to_records(feature_table)}
        print_json({"exact": solution.exact, "message": solution.message, **tables, **extras})
    else:
        _print_results(solution.message, state_table, None if margin else feature_table, extras)
    if timeout_message:
        print_note(timeout_message)
    if timeout_message or not (solution.exact or timeout_seconds == 0):
        raise typer.Exit(ExitCode.NOT_CONVERGED)


def _get_problem_arguments(states: "States") -> dict[str, Any]:
    """Return the arguments that define the problem for `algebra.solve` and the systems."""
    data = {"targets": states.targets} if states.counts is None else {"counts": states.counts}
    return {"features": states.features, "prior": states.prior, **data}


def _solve_exactly(states: "States", timeout_seconds: float) -> "ExactSolution":
    """Call `algebra.solve`. An `InfeasibleError` names the conflicting features."""
    from jaxent import algebra

    try:
        return algebra.solve(**_get_problem_arguments(states), budget=timeout_seconds)
    except InfeasibleError as error:
        names = ", ".join(repr(states.feature_names[index]) for index in error.conflict)
        message = f"infeasible: no distribution satisfies the targets of {names}"
        raise InfeasibleError(message, error.conflict, error.certificate) from None


def _compute_extras(
    states: "States",
    timeout_seconds: float,
    system: SystemName | None,
    ml_degree: bool,
    moves: bool,
    test: bool,
) -> Iterator[tuple[str, object]]:
    """Yield each requested result with its JSON key, so that a timeout keeps the earlier ones."""
    from jaxent import algebra

    keywords: dict[str, Any] = {
        "features": states.features,
        "prior": states.prior,
        "budget": timeout_seconds,
    }
    if system:
        build_system = getattr(algebra, f"{system.name.lower()}_system")
        equations = build_system(**_get_problem_arguments(states)).equations
        yield "system", [f"{equation.as_expr()} = 0" for equation in equations]
    if ml_degree:
        yield "ml_degree", vars(algebra.ml_degree(**keywords))
    if moves:
        yield "moves", algebra.toric_ideal(**keywords).moves.tolist()
    if test and states.counts is not None:
        yield "test", vars(algebra.exact_test(states.counts, **keywords))


def _format_algebraic_number(probability: "Probability") -> str:
    """Format `probability` as a fraction, or else as a root of its minimal polynomial."""
    if probability.fraction is not None:
        return str(probability.fraction)
    terms = zip(probability.minimal_polynomial, range(probability.degree, -1, -1), strict=True)
    polynomial = " + ".join(
        f"{coefficient}{('', '*p', f'*p^{power}')[min(power, 2)]}"
        for coefficient, power in terms
        if coefficient
    )
    return f"root of {polynomial.replace('+ -', '- ')}"


def _print_results(
    message: str,
    state_table: dict[str, list],
    feature_table: Columns | None,
    extras: dict[str, Any],
) -> None:
    print_text(message)
    if "minimal_polynomials" in extras:
        exact_column = list(state_table)[-1]
        state_table[exact_column] = [
            text if len(text) <= _MAX_POLYNOMIAL_LENGTH else "a long polynomial; see --json"
            for text in state_table[exact_column]
        ]
    print_table(state_table, max_rows=MAX_ROWS)
    if feature_table:
        title = "Each probability is proportional to the product of theta^feature."
        print_table(feature_table, title, MAX_ROWS)
    for name in ("system", "moves"):
        if name in extras:
            print_table({name: list(map(str, extras[name]))}, max_rows=MAX_ROWS)
    if degree := extras.get("ml_degree"):
        print_text(f"\nThe ML degree is {degree['value']} ({degree['certainty']}).")
    if test := extras.get("test"):
        p_value, standard_error = test["p_value"], test["standard_error"]
        print_text(f"\nThe exact test's p-value is {p_value:.4g} ± {standard_error:.2g}.")
