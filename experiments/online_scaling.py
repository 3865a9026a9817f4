"""Is warm-started iterative scaling fast enough to monitor a network online?

The published recursion runs with a fixed number of GIS or IIS steps in each interval, and carries
the unfinished projection forward. Its error is compared with that of exact projections, and with
the steps that the fundamental eigenvalue predicts.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
import traffic_sets
from common import parse_options, save_results
from matplotlib.figure import Figure
from traffic_sets import TrafficSet

from jaxent import monitor
from jaxent.typing import Array

INTERVAL_COUNT, UNSCORED_COUNT = 288, 48
STEP_COUNTS = [1, 3, 10, 30, 100, 300, 1000]


class ColdStart(monitor.Published):
    """The published recursion, with each projection started as near to equal flows as possible.

    Dividing a prior by link factors changes where the solver starts, but not the I-projection.
    `row_basis` has orthonormal rows that span those of the routing matrix.
    """

    row_basis: Any = None

    def update(self, setup: monitor.Setup, memory: Any, seen: monitor.Observation) -> tuple:
        mean_flow = memory.flows.mean()
        log_flows = jnp.log(memory.flows / mean_flow + 1e-4)
        flows = jnp.exp(log_flows - (self.row_basis @ log_flows) @ self.row_basis)
        return super().update(setup, memory._replace(flows=mean_flow * flows / flows.mean()), seen)


def study_network(traffic: TrafficSet, solvers: list[str], seed_count: int) -> list[dict[str, Any]]:
    """Return a row for each solver, start and number of steps."""
    flows, routing = traffic.flows[:INTERVAL_COUNT], traffic.network.routing
    # Uniform draws do not depend on the estimates, so every run measures the same flows.
    settings = {"policy": "src", "seeds": range(seed_count), "on_failure": "last"}

    def compute_error(estimates: Array) -> float:
        return monitor.top80_error(estimates[:, UNSCORED_COUNT:], flows[UNSCORED_COUNT:]).mean()

    exact = monitor.replay(routing, flows, estimator="published", **settings)
    row_basis = np.linalg.svd(routing, full_matrices=False)[2][: np.linalg.matrix_rank(routing)]
    estimators = {"warm": monitor.Published(), "cold": ColdStart(row_basis=row_basis)}
    rows = []
    for solver in solvers:
        rate = np.nanmedian(monitor.compute_rates(exact, solver)[:, UNSCORED_COUNT:])
        for start, estimator in estimators.items():
            for step_count in STEP_COUNTS:
                run = monitor.replay(
                    routing,
                    flows,
                    estimator=estimator,
                    solver=solver,
                    max_steps=step_count,
                    **settings,
                )
                rows.append(
                    {
                        "set": traffic.name,
                        "solver": solver,
                        "start": start,
                        "steps": step_count,
                        "top80_error": compute_error(run.estimates),
                        "exact_error": compute_error(exact.estimates),
                        "median_residual": np.median(run.residual[:, UNSCORED_COUNT:]),
                        "median_rate": rate,
                        "steps_per_digit": np.log(0.1) / np.log(rate),
                    }
                )
    return rows


def main() -> None:
    options = parse_options(__doc__, traffic_sets.DATA_INSTRUCTIONS)
    sets = traffic_sets.load_traffic_sets(options.quick)
    sets = [traffic for traffic in sets if traffic.name not in ("geant", "cmu")]
    solvers, seed_count = (["gis"], 1) if options.quick else (["gis", "iis"], 3)
    table = pd.DataFrame([row for s in sets for row in study_network(s, solvers, seed_count)])
    figure = Figure(figsize=(2 + 4 * len(sets), 3.8), layout="constrained")
    panels = figure.subplots(1, len(sets), squeeze=False)[0]
    for (name, rows), axes in zip(table.groupby("set"), panels, strict=True):
        for (solver, start), curve in rows.groupby(["solver", "start"]):
            style = ("o" if solver == "gis" else "x") + ("-" if start == "warm" else "--")
            axes.loglog(curve["steps"], curve["top80_error"], style, label=f"{solver}, {start}")
        axes.axhline(rows["exact_error"].iloc[0], color="grey", label="exact")
        axes.set(title=name, xlabel="steps in each interval", ylabel="top-80 error")
    figure.legend(handles=axes.lines, loc="outside right center")
    save_results(options.out / "online_scaling", table, figure)


if __name__ == "__main__":
    main()
