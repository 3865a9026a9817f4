"""Repeat the published monitoring study on four real networks, with the default monitor too."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import traffic_sets
from common import parse_options, save_results
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from traffic_sets import TrafficSet

from jaxent import monitor
from jaxent.typing import Array

METHODS: dict[str, dict[str, Any]] = {
    "default": {},
    "randomized": {"estimator": "published", "policy": "randomized"},
    "SRC(1)": {"estimator": "published", "policy": "src"},
    "SRC(3)": {"estimator": "published", "policy": "src", "k": 3},
    **{
        name: {"estimator": name, "k": 0}
        for name in ("gravity", "tomogravity", "gravity-mmi", "pseudo-ipf")
    },
}
QUICK_METHODS = ["default", "SRC(1)", "gravity"]


def summarise_over_seeds(name: str, values: Array) -> dict[str, float]:
    """Return the mean of `values`, and the half width of its 95% confidence interval."""
    seed_count = len(values)
    margin = (
        scipy.stats.t.ppf(0.975, seed_count - 1) * scipy.stats.sem(values)
        if seed_count > 1
        else 0.0
    )
    return {name: float(np.mean(values)), f"{name}_margin": margin}


def evaluate_method(traffic: TrafficSet, method: str, axes: Axes) -> dict[str, object]:
    """Replay `traffic` with one of `METHODS`, plot its error CDF, and return its scores."""
    settings = METHODS[method]
    takes_measurements = settings.get("k", 1) > 0
    run = monitor.replay(
        traffic.network, traffic.flows, seeds=range(5 if takes_measurements else 1), **settings
    )
    estimates_and_flows = (
        run.estimates[:, traffic.unscored_count :],
        traffic.flows[traffic.unscored_count :],
    )
    levels, fractions = monitor.error_cdf(*estimates_and_flows)
    axes.plot(levels, fractions.mean(axis=0), "-" if takes_measurements else "--", label=method)
    return {
        "set": traffic.name,
        "method": method,
        **summarise_over_seeds("top80_error", monitor.top80_error(*estimates_and_flows)),
        **summarise_over_seeds("nmae", monitor.nmae(*estimates_and_flows)),
        "failed_intervals": np.sum(~run.success),
    }


def main() -> None:
    options = parse_options(__doc__, traffic_sets.DATA_INSTRUCTIONS)
    sets, rows = traffic_sets.load_traffic_sets(options.quick), []
    figure = Figure(figsize=(2 + 3.5 * len(sets), 3.8), layout="constrained")
    for traffic, axes in zip(sets, figure.subplots(1, len(sets), squeeze=False)[0], strict=True):
        rows += [
            evaluate_method(traffic, method, axes)
            for method in (QUICK_METHODS if options.quick else METHODS)
        ]
        axes.set(title=traffic.name, xlabel="relative error", xlim=(0, 1), ylim=(0, 1))
    figure.supylabel("fraction of traffic within that error", fontsize="medium")
    figure.legend(handles=axes.lines, loc="outside right center")
    save_results(options.out / "monitoring_study", pd.DataFrame(rows), figure)


if __name__ == "__main__":
    main()
