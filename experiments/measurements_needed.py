"""Find the measurement count that a target error needs, and compare policies with minimax."""

import numpy as np
import pandas as pd
import traffic_sets
from common import parse_options, save_results
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from traffic_sets import TrafficSet

from jaxent import monitor

TARGET_ERROR = 0.1
POLICIES = ["randomized", "greedy", "src"]
MAX_INTERVALS = 672


def evaluate_error_curve(
    traffic: TrafficSet, estimator: str, quick: bool, axes: Axes
) -> pd.DataFrame:
    """Compute and plot the top-80 error against `k`, the number of measurements per interval."""
    requirement = monitor.required_measurements(
        traffic.network,
        traffic.flows[:MAX_INTERVALS],
        TARGET_ERROR,
        estimator=estimator,
        unscored=traffic.unscored_count,
        max_k=4 if quick else min(32, traffic.flows.shape[1]),
        seeds=range(3),
    )
    axes.plot(requirement.ks, requirement.mean, "o-", markersize=3, label=estimator)
    axes.fill_between(requirement.ks, requirement.lower, requirement.upper, alpha=0.2)
    columns = {
        "k": requirement.ks,
        "error": requirement.mean,
        "lower": requirement.lower,
        "upper": requirement.upper,
    }
    required_counts = {"k_needed": requirement.k, "k_needed_safely": requirement.safe_k}
    return pd.DataFrame({"set": traffic.name, "estimator": estimator, **columns, **required_counts})


def evaluate_minimax_ratios(traffic: TrafficSet, axes: Axes) -> pd.DataFrame:
    """Compute and plot each policy's worst-case loss over the minimax value, at ten intervals."""
    rows = np.linspace(traffic.unscored_count, len(traffic.flows) - 1, 10, dtype=int)
    games = [monitor.minimax_game(traffic.network, traffic.flows[row]) for row in rows]
    ratios = pd.DataFrame([game.multiples for game in games], dtype=float)[POLICIES]
    axes.plot(POLICIES, ratios.T.to_numpy(), "o", color="C0", alpha=0.4)
    axes.axhline(1, color="0.3", linestyle="--", linewidth=1)
    summary = ratios.agg(["median", "min", "max"]).T.reset_index(names="rule")
    summary.insert(0, "set", traffic.name)
    return summary


def main() -> None:
    options = parse_options(__doc__, traffic_sets.DATA_INSTRUCTIONS)
    sets, curves, ratio_tables = traffic_sets.load_traffic_sets(options.quick), [], []
    figure = Figure(figsize=(1 + 3.5 * len(sets), 6.5), layout="constrained")
    panels = figure.subplots(2, len(sets), squeeze=False)
    for traffic, curve_axes, ratio_axes in zip(sets, *panels, strict=True):
        for estimator in ["published"] if options.quick else ["published", "learned"]:
            curves.append(evaluate_error_curve(traffic, estimator, options.quick, curve_axes))
        curve_axes.axhline(TARGET_ERROR, color="0.3", linestyle="--", linewidth=1)
        curve_axes.set(title=traffic.name, xlabel="measurements in each interval", ylim=(0, None))
        curve_axes.locator_params(axis="x", integer=True)
        ratio_tables.append(evaluate_minimax_ratios(traffic, ratio_axes))
    panels[0, 0].set_ylabel("top-80 error")
    panels[0, 0].legend()
    panels[1, 0].set_ylabel("worst-case loss / minimax value")
    save_results(options.out / "measurements_needed", pd.concat(curves), figure)
    ratios = pd.concat(ratio_tables)
    ratios.to_csv(options.out / "distance_from_minimax.csv", index=False)
    print(ratios.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
