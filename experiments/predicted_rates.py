"""Compare the predicted and observed rates of GIS and IIS as properties of the features vary."""

import time

import numpy as np
import pandas as pd
from common import parse_options, save_results
from matplotlib.figure import Figure
from scipy.special import ndtr, softmax

import jaxent

STATE_COUNT, FEATURE_COUNT = 64, 6
# The first level of each parameter is its default.
PARAMETER_LEVELS: dict[str, list[float]] = {
    "spread of scales": [1, 3, 10, 30],
    "share of zeros": [0, 0.3, 0.6, 0.9],
    "correlation": [0, 0.3, 0.6, 0.9],
    "size of one row": [1, 3, 10, 30],
}

# Batched features, batched targets, and the prior.
Problems = tuple[np.ndarray, np.ndarray, np.ndarray]


def generate_problems(problem_count: int, parameter: str, level: float) -> Problems:
    """Generate uniform features with `parameter` set to `level`, and feasible random targets."""
    settings = {name: levels[0] for name, levels in PARAMETER_LEVELS.items()} | {parameter: level}
    spread, zero_fraction, correlation, outlier_scale = settings.values()
    rng = np.random.default_rng(0)
    shared_noise, independent_noise = (
        rng.normal(size=(problem_count, STATE_COUNT, 1)),
        rng.normal(size=(problem_count, STATE_COUNT, FEATURE_COUNT)),
    )
    features = ndtr(correlation**0.5 * shared_noise + (1 - correlation) ** 0.5 * independent_noise)
    features *= rng.random(features.shape) >= zero_fraction
    probs = softmax(
        np.einsum("bsk,bk->bs", features, rng.normal(size=(problem_count, FEATURE_COUNT))), axis=1
    )
    # The large row has a small prior, like a long document in a corpus.
    prior = np.append(outlier_scale**-2.0, np.ones(STATE_COUNT - 1))
    probs = probs * prior / (probs @ prior)[:, None]
    features[:, 0] *= outlier_scale
    features *= np.geomspace(1, spread, FEATURE_COUNT)
    return features, np.einsum("bs,bsk->bk", probs, features), prior


def measure_rates(arrays: Problems, solver: str) -> dict[str, object]:
    """Return each problem's predicted gap, and its observed gap from residual 1e-8 to 1e-11."""

    def fit_to_tolerance(tol: float) -> jaxent.Solution:
        return jaxent.fit(*arrays, solver=solver, tol=tol, max_steps=10**6)

    tight_fit = fit_to_tolerance(1e-11)
    start_time = time.perf_counter()
    loose_fit = fit_to_tolerance(1e-8)
    seconds = (time.perf_counter() - start_time) / len(arrays[0])
    observed = -np.expm1(
        np.log(tight_fit.residual / loose_fit.residual) / (tight_fit.steps - loose_fit.steps)
    )
    predicted = jaxent.rate(*arrays, solver=solver).gap
    return {
        "predicted": predicted,
        "observed": observed,
        "steps": loose_fit.steps,
        "seconds": seconds,
    }


def main() -> None:
    options = parse_options(__doc__)
    problem_count, parameters = (
        (4, {"correlation": [0, 0.3]}) if options.quick else (128, PARAMETER_LEVELS)
    )
    runs = pd.concat(
        pd.DataFrame(
            measure_rates(generate_problems(problem_count, parameter, level), solver)
        ).assign(knob=parameter, level=level, solver=solver)
        for parameter, levels in parameters.items()
        for level in levels
        for solver in ("gis", "iis")
    )
    runs["error"] = (runs.observed / runs.predicted - 1).abs()
    table = runs.groupby(["knob", "level", "solver"], sort=False).agg(
        gap=("predicted", "median"),
        median_error=("error", "median"),
        within_5_percent=("error", lambda errors: (errors < 0.05).mean()),
        steps=("steps", "median"),
        seconds=("seconds", "mean"),
    )

    figure = Figure(figsize=(3.2 * (1 + len(parameters)), 3.2), layout="constrained")
    scatter_axes, *panels = figure.subplots(1, 1 + len(parameters), sharey=True)
    for solver, solver_runs in runs.groupby("solver"):
        scatter_axes.loglog(
            solver_runs.observed, solver_runs.predicted, ".", markersize=2, label=solver.upper()
        )
        for axes, parameter in zip(panels, parameters, strict=True):
            axes.semilogy(
                solver_runs[solver_runs.knob == parameter].groupby("level").predicted.median(), "o-"
            )
            axes.set_xlabel(parameter)
    scatter_axes.set(xlabel="observed gap", ylabel="predicted gap, 1 − ρ")
    scatter_axes.legend(markerscale=4)
    save_results(options.out / "predicted_rates", table.reset_index(), figure)
    print(f"{len(runs):,} rates: {(runs.error < 0.05).mean():.1%} within 5% of the observed gap")


if __name__ == "__main__":
    main()
