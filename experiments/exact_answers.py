"""Measure the degree and cost of exact solutions, and the true error of each solver."""

import itertools
import time

import numpy as np
import pandas as pd
from common import parse_options, save_results
from matplotlib.figure import Figure

import jaxent
from jaxent import algebra

SOLVERS = ["gis", "iis", "sequential", "lbfgs", "newton"]


def make_moment_features(state_count: int, moment_count: int) -> np.ndarray:
    return np.arange(state_count)[:, None] ** np.arange(1, moment_count + 1)


def make_cycle_features(variable_count: int) -> np.ndarray:
    states = np.array(list(itertools.product((0, 1), repeat=variable_count)))
    return np.hstack([states, states * np.roll(states, 1, axis=1)])


def make_table_features(*shape: int) -> np.ndarray:
    return algebra.margin_features(shape, [(0, 1), (0, 2), (1, 2)])


def list_models(quick: bool) -> list[tuple[str, np.ndarray]]:
    """Return the family name and the features of each model."""
    if quick:
        return [("one moment", make_moment_features(6, 1))]
    shapes = [(2, 2, 2), (2, 2, 3), (2, 2, 5), (3, 3, 2), (3, 4, 2)]
    return [
        *(("one moment", make_moment_features(count, 1)) for count in (4, 6, 10, 20, 40)),
        *(("two moments", make_moment_features(count, 2)) for count in (4, 6, 8, 10)),
        *(("three-way table", make_table_features(*shape)) for shape in shapes),
        *(("binary cycle", make_cycle_features(size)) for size in (3, 4, 5, 6)),
    ]


def evaluate_model(family: str, features: np.ndarray, counts: np.ndarray) -> dict[str, object]:
    """Time the exact solution, and certify the error of each numerical solver."""
    algebra.solve([0, 1], "1/2")  # Starts the worker process outside the timed section.
    start_time = time.perf_counter()
    exact_solution = algebra.solve(features, counts=counts)
    row: dict[str, object] = {
        "family": family,
        "states": len(features),
        "seconds": time.perf_counter() - start_time,
        "route": exact_solution.route,
        "degree": exact_solution.representation.degree if exact_solution.representation else None,
    }
    targets = counts @ features / counts.sum()
    for solver in SOLVERS:
        solution = jaxent.fit(features, targets, solver=solver, on_failure="last")
        row[f"{solver}_residual"] = float(solution.residual)
        row[f"{solver}_error"] = algebra.certify(solution, counts=counts).error
    return row


def plot_results(results: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(13, 4), layout="constrained")
    degree_axes, time_axes, error_axes = figure.subplots(1, 3)
    for family, rows in results.dropna(subset="degree").groupby("family"):
        degree_axes.loglog(rows["states"], rows["degree"], "o-", label=family)
        time_axes.loglog(rows["states"], rows["seconds"], "o-")
    for solver in SOLVERS:
        residuals = results[f"{solver}_residual"].clip(lower=1e-17)
        error_axes.loglog(residuals, results[f"{solver}_error"], "o", label=solver)
    degree_axes.set(xlabel="states", ylabel="algebraic degree")
    time_axes.set(xlabel="states", ylabel="seconds, with the proof")
    error_axes.set(xlabel="reported residual", ylabel="true error of the probabilities")
    degree_axes.legend()
    error_axes.legend()
    return figure


def main() -> None:
    options = parse_options(__doc__)
    rng = np.random.default_rng(0)
    results = pd.DataFrame(
        evaluate_model(family, features, rng.integers(1, 21, len(features)))
        for family, features in list_models(options.quick)
    )
    save_results(options.out / "exact_answers", results, plot_results(results))


if __name__ == "__main__":
    main()
