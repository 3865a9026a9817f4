"""Construction and solution of a distribution's problem, and solver lookup by name."""

import jaxent
from jaxent.cli.parsing import parse_fraction
from jaxent.cli.printing import print_note
from jaxent.cli.states import States
from jaxent.execution.precision import entry_point
from jaxent.fitting.inputs import build_distribution_problem, make_task
from jaxent.fitting.solve import solve_problem
from jaxent.solvers.registry import SOLVERS_BY_NAME
from jaxent.solvers.step_sizes import (
    GRADIENT_SOLVER_NAMES,
    build_gradient_solver,
    lacks_step_size,
    replace_step_size,
)


@entry_point
def build_problem(states: States, penalty: jaxent.Penalty | None) -> jaxent.Problem:
    """Build the maximum-entropy problem for `states`."""
    return build_distribution_problem(states.features, states.targets, states.prior, penalty)


@entry_point
def solve_with_feature_names(
    problem: jaxent.Problem,
    feature_names: list[str],
    solver: jaxent.Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
) -> jaxent.Solution:
    """Solve `problem`. Error messages identify features by name instead of by index."""
    return solve_problem(
        problem, solver, tol, max_steps, names=lambda index: repr(feature_names[index])
    )


@entry_point
def resolve_solver(
    name: str, problem: jaxent.Problem, tol: float | None = None, max_steps: int | None = None
) -> jaxent.Solver | str:
    """Return the solver for a `--solver` value, with a step size that is tuned if it has none."""
    solver = parse_solver(name, problem)
    if isinstance(solver, str) or not lacks_step_size(solver):
        return solver
    # Tuning imports pandas, which is slow.
    from jaxent.fitting.tuning import tune_step_size

    step_size = tune_step_size(make_task(problem, solver, tol, max_steps)).step_size
    print_note(f"The tuned step size of {name} is {step_size:.3g}.")
    return replace_step_size(solver, step_size)


def parse_solver(name: str, problem: jaxent.Problem) -> jaxent.Solver | str:
    """Return the solver for a `--solver` value such as `iis`, `whitened-gis` or `adam:0.1`.

    A name that `fit` accepts is returned as a string. The `scaled-` and `relaxed-` solvers are
    tuned for `problem`. A gradient method has no step size unless one follows its name.
    """
    name = name.strip().lower()
    prefix, _, base_name = name.partition("-")
    if name == "auto" or name in SOLVERS_BY_NAME:
        return name
    if prefix == "whitened" and base_name in SOLVERS_BY_NAME:
        return jaxent.Whitened(SOLVERS_BY_NAME[base_name])
    if prefix == "relaxed" and base_name in SOLVERS_BY_NAME:
        return jaxent.best_relaxation(problem, solver=base_name)
    if name == "scaled-gis":
        return jaxent.best_scaling(problem)
    method, separator, text = name.removeprefix("whitened-").partition(":")
    if method not in GRADIENT_SOLVER_NAMES:
        names = ", ".join([*SOLVERS_BY_NAME, *GRADIENT_SOLVER_NAMES])
        raise ValueError(
            f"There is no solver {name!r}. --solver accepts auto, {names}, scaled-gis, "
            "relaxed-gis, or a name with the prefix whitened-."
        )
    solver: jaxent.Solver = build_gradient_solver(method)
    if separator:
        if (step_size := float(parse_fraction(text, f"The step size of {method}"))) <= 0:
            raise ValueError(f"The step size of {method} must be positive, not {text}.")
        solver = replace_step_size(solver, step_size)
    return jaxent.Whitened(solver) if prefix == "whitened" else solver
