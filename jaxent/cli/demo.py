"""The `jaxent demo` command."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from jaxent.cli import options
from jaxent.cli.printing import Columns, print_json, print_table, print_text, to_records
from jaxent.progress import open_progress_bar

_DIE_FACES, _DIE_MEAN = [1, 2, 3, 4, 5, 6], 4.5
_SOLVER_NAMES = ("gis", "iis", "newton")
_NODE_COUNT, _INTERVAL_COUNT = 10, 200
_MEASUREMENT_COUNTS = (0, 1)


class _DemoResults(NamedTuple):
    """The tables that the demo prints, by their JSON keys, and the size of its network."""

    tables: dict[str, Columns]
    link_count: int
    flow_count: int


def run_demo(json: options.Json = False) -> None:
    """Fit a loaded die, predict the solvers' convergence rates, and monitor a simulated network.

    The demo needs no input files and no network access.
    """
    with open_progress_bar("Compiling; later runs use the cache"):
        tables, link_count, flow_count = _compute_results()
    if json:
        print_json({name: to_records(table) for name, table in tables.items()})
        return
    print_text(f"The maximum-entropy probabilities of a die with mean {_DIE_MEAN}, by solver:")
    print_table(tables["die"])
    print_table(
        tables["solvers"],
        "Each GIS or IIS step multiplies the error by a rate, which the step's Jacobian predicts.\n"
        "Each Newton step squares the error.",
    )
    print_table(
        tables["monitor"],
        f"A simulated network has {flow_count} flows but only {link_count} link counts. The "
        f"monitor measures k flows\nin each of {_INTERVAL_COUNT} intervals. The error is the mean "
        "relative error of the largest flows.",
    )
    print_text("\nTo use your own data, see jaxent --help.")


def _compute_results() -> _DemoResults:
    import numpy as np

    from jaxent import fit, trace
    from jaxent.execution.precision import entry_point
    from jaxent.fitting.compare import estimate_observed_rate
    from jaxent.fitting.rate import compute_rate_at
    from jaxent.monitor import Dynamics, Network, replay, simulate, top80_error
    from jaxent.solvers.registry import SOLVERS_BY_NAME

    def fit_die(solver: str) -> tuple:
        """Return the probabilities, followed by the solver's row of the table."""
        solution = fit(_DIE_FACES, _DIE_MEAN, solver=solver)
        predicted_rate = observed_rate = None
        if solver != "newton":
            steps = int(solution.steps)
            history = trace(solution.problem, solver=solver, steps=steps, record_gap=False)
            predicted_rate = entry_point(compute_rate_at)(
                solution, SOLVERS_BY_NAME[solver]
            ).eigenvalue
            observed_rate = estimate_observed_rate(np.asarray(history.residual))
        row = solver, solution.steps, solution.residual, predicted_rate, observed_rate
        return solution.probs, *row

    def compute_monitor_error(k: int) -> float:
        run = replay(network, flows, estimator="published", policy="randomized", k=k)
        return float(top80_error(run.estimates, flows))

    network = Network.random(_NODE_COUNT)
    initial_flows = np.random.default_rng(0).lognormal(7, 1, len(network.flow_names))
    flows = simulate(Dynamics(initial_flows), _INTERVAL_COUNT)
    # Compilation takes nearly all the time, and runs in parallel on threads.
    with ThreadPoolExecutor() as pool:
        errors = pool.map(compute_monitor_error, _MEASUREMENT_COUNTS)
        probs, *solver_columns = zip(*pool.map(fit_die, _SOLVER_NAMES), strict=True)
    column_names = ("solver", "steps", "residual", "predicted rate", "observed rate")
    tables: dict[str, Columns] = {
        "die": {"face": _DIE_FACES, **dict(zip(_SOLVER_NAMES, probs, strict=True))},
        "solvers": dict(zip(column_names, solver_columns, strict=True)),
        "monitor": {"k": _MEASUREMENT_COUNTS, "error": list(errors)},
    }
    return _DemoResults(tables, len(network.link_names), len(network.flow_names))
