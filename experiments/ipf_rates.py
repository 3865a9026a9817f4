"""Measure the rate of iterative proportional fitting on random, transport and boundary tables."""

import numpy as np
import pandas as pd
from common import parse_options, save_results
from matplotlib.figure import Figure

import jaxent

# Below this residual, round-off distorts the ratio of two residuals.
MIN_RESIDUAL = 1e-12

# A batch of seed tables, and the row and column totals that they share.
Tables = tuple[np.ndarray, np.ndarray, np.ndarray]


def generate_random_tables(spreads: np.ndarray, size: int) -> Tables:
    """Draw a table for each of `spreads`, the standard deviation of its cells' logarithms."""
    rng = np.random.default_rng(0)
    seeds = np.exp(spreads[:, None, None] * rng.normal(size=(len(spreads), size, size)))
    return seeds, *rng.dirichlet(np.full(size, 5), 2)


def build_transport_tables(regularisations: np.ndarray, size: int) -> Tables:
    """Transport a rising density on [0, 1] to a falling one, with squared distances as costs."""
    points = (np.arange(size) + 0.5) / size
    costs = np.subtract.outer(points, points) ** 2
    rising = (1 + points) / (1 + points).sum()
    return np.exp(-costs / regularisations[:, None, None]), rising, rising[::-1]


def measure_rates(tables: Tables, step_count: int) -> pd.DataFrame:
    """Return each table's gap, as predicted, from its singular values, and as observed."""
    seeds, row_totals, column_totals = tables
    result = jaxent.ipf(seeds, {0: row_totals, 1: column_totals}, batch_ndim=1, on_failure="raise")
    normalised = result.table / np.sqrt(np.outer(row_totals, column_totals))
    residuals = jaxent.trace(result.problem, solver="sequential", steps=step_count).residual
    return pd.DataFrame(
        {
            "predicted_gap": jaxent.rate(result.problem, solver="sequential").gap,
            "singular_value_gap": 1 - np.linalg.svd(normalised, compute_uv=False)[:, 1] ** 2,
            "observed_gap": list(map(estimate_gap, residuals)),
        }
    )


def estimate_gap(residuals: np.ndarray) -> float:
    """Return 1 − ρ over the last quarter of the steps whose residuals exceed `MIN_RESIDUAL`."""
    last = np.flatnonzero(residuals > MIN_RESIDUAL)[-1]
    first = 3 * last // 4
    return 1 - (residuals[last] / residuals[first]) ** (1 / (last - first))


def trace_boundary(block_sizes: list[int], step_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Scale tables of triangular blocks to unit margins, which only the identity matrix has."""
    size = max(block_sizes)
    seeds = np.array([np.kron(np.eye(size // n), np.tri(n)) for n in block_sizes])
    result = jaxent.ipf(seeds, {0: np.ones(size), 1: np.ones(size)}, batch_ndim=1)
    residuals = jaxent.trace(result.problem, solver="sequential", steps=step_count).residual
    summary = {
        "level": block_sizes,
        "exponent": np.log10(residuals[:, -1] / residuals[:, step_count // 10]),
        "steps_times_residual": step_count * residuals[:, -1],
        "default_status": list(map(str, result.status)),
        "default_error": np.abs(result.table - np.eye(size)).max(axis=(1, 2)),
    }
    return pd.DataFrame(summary), residuals


def plot_rates(
    random: pd.DataFrame, transport: pd.DataFrame, boundary: pd.DataFrame, residuals: np.ndarray
) -> Figure:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    random_axes, transport_axes, boundary_axes = figure.subplots(1, 3)
    for axes, x, table in (
        (random_axes, random.singular_value_gap, random),
        (transport_axes, transport.level, transport),
    ):
        axes.loglog(x, table.observed_gap, "o", fillstyle="none", label="observed")
        axes.loglog(x, table.predicted_gap, ".", label="predicted")
    random_axes.set(xlabel="1 − σ₂²", ylabel="gap, 1 − ρ", title="Random tables")
    transport_axes.plot(transport.level, transport.birkhoff_gap, "k--", label="Birkhoff's bound")
    transport_axes.set(xlabel="regularisation ε", title="Transport", ylim=(1e-3, 1.5))
    steps = np.arange(1, residuals.shape[1])
    for block_size, row in zip(boundary.level, residuals, strict=True):
        boundary_axes.loglog(steps, row[1:], label=f"blocks of {block_size}")
    boundary_axes.plot(steps, 1 / steps, "k--", label="1 / k")
    boundary_axes.set(xlabel="steps k", ylabel="residual", title="Boundary")
    for axes in figure.axes:
        axes.legend(frameon=False)
    return figure


def main() -> None:
    options = parse_options(__doc__)
    size, table_count, step_count = (4, 4, 200) if options.quick else (32, 28, 4000)
    spreads = np.linspace(0.5, 3 if options.quick else 10, table_count)
    regularisations = np.geomspace(1, 0.1 if options.quick else 0.002, table_count)

    random = measure_rates(generate_random_tables(spreads, size), step_count)
    transport = measure_rates(build_transport_tables(regularisations, size), step_count)
    random.insert(0, "level", spreads)
    transport.insert(0, "level", regularisations)
    # The bound is ρ ≤ tanh²(Δ / 4), where Δ is the largest log odds ratio of the seed.
    transport["birkhoff_gap"] = np.cosh((1 - 1 / size) ** 2 / (2 * regularisations)) ** -2.0
    boundary, residuals = trace_boundary([2, 4] if options.quick else [2, 4, 8], 5 * step_count)

    tables = {"random": random, "transport": transport, "boundary": boundary}
    table = pd.concat(tables, names=["tables"]).reset_index(level=0)
    figure = plot_rates(random, transport, boundary, residuals)
    save_results(options.out / "ipf_rates", table, figure)
    prediction_error = (table.predicted_gap - table.singular_value_gap).abs().max()
    observed_errors = (table.observed_gap / table.predicted_gap - 1).abs().dropna()
    print(f"The predicted rate differs from σ₂² by at most {prediction_error:.1e}")
    print(
        f"The observed gap's relative error has median {observed_errors.median():.1e} "
        f"and maximum {observed_errors.max():.1e}"
    )


if __name__ == "__main__":
    main()
