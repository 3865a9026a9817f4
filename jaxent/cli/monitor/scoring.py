"""`jaxent monitor FILE.npz`: runs a monitor on known flows, and scores its estimates."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxent import files, monitor, plots
from jaxent.cli.monitor import results
from jaxent.cli.monitor.config import MonitorConfig
from jaxent.cli.monitor.history import align_history
from jaxent.cli.printing import print_json, print_summary, print_table
from jaxent.progress import open_progress_bar
from jaxent.typing import Array


def _compute_fraction_within_10_percent(estimates: Array, flows: Array) -> Array:
    _, fractions = monitor.error_cdf(estimates, flows, np.array([0.1]))
    return fractions[:, 0]


# The printed label and the function of each metric, by JSON key.
_METRICS: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {
    "top80_error": ("top-80 error", monitor.top80_error),
    "nmae": ("NMAE", monitor.nmae),
    "within_10_percent": ("traffic within 10%", _compute_fraction_within_10_percent),
}


def score_monitor(
    config: MonitorConfig, seeds: range, unscored_count: int, cdf_path: Path | None
) -> None:
    """Replay a traffic set with each seed, print the errors, and write the requested files."""
    traffic = files.read_traffic(config.file)
    rows = config.select_rows(len(traffic.flows))
    network, flows = traffic.network, traffic.flows[rows]
    if unscored_count >= len(rows):
        raise ValueError(f"--unscored {unscored_count} leaves none of the {len(rows):,} intervals.")
    settings = config.resolve_settings(network, network.routing @ flows[0])
    if config.history and config.history.exists() and config.history.samefile(config.file):
        if not rows[0]:
            raise ValueError(
                "--history is the scored file, so --rows FIRST:END must start after 0."
            )
        settings["history"] = traffic.flows[: rows[0]]
    elif history := config.read_history(network):
        settings["history"] = align_history(history, None, config.period)
    with open_progress_bar("Monitoring", len(rows)) as progress:
        run = monitor.replay(network, flows, seeds=seeds, progress=progress, **settings)
    if config.smooth:
        run = results.stack_estimates(
            [_smooth_run(network, flows, measured, settings) for measured in run.measured],
            run.measured,
        )

    is_scored = np.arange(len(rows)) >= unscored_count
    is_scored &= run.success.all(axis=0) & flows.any(axis=1)
    estimates, true_flows = run.estimates[:, is_scored], flows[is_scored]
    scores = {}
    if is_scored.any():
        scores = {key: metric(estimates, true_flows) for key, (_, metric) in _METRICS.items()}
    summary = results.describe_run(network, len(rows), settings) | {"scored": is_scored.sum()}
    diagnostics = results.list_diagnostics(run, network, rows.tolist())
    _print_scores(config, summary, diagnostics, scores, seeds)

    if config.output:
        results.write_estimates(config.output, run, network, {"seed": seeds, "interval": rows})
    if cdf_path and scores:
        levels, fractions = monitor.error_cdf(estimates, true_flows)
        files.write_table(
            cdf_path, {"relative_error": levels, "share_of_traffic": fractions.mean(axis=0)}
        )
    if config.plot and scores:
        label = "{estimator}, {policy}, k = {k}".format(**settings)
        plots.save(plots.error_cdf({label: estimates}, true_flows), config.plot)
    results.exit_on_failure(run)
    if not scores:
        raise ValueError("The scored intervals have no traffic, so the errors are undefined.")


def _smooth_run(
    network: monitor.Network, flows: np.ndarray, measured: Array, settings: dict[str, Any]
) -> monitor.Estimate:
    """Smooth one seed's run, from the link counts and the flows with the indices `measured`."""
    counts, measurements = flows @ network.routing.T, monitor.revealed(flows, measured)
    with open_progress_bar("Smoothing", len(flows)) as progress:
        return monitor.smooth(network, counts, measurements, progress=progress, **settings)


def _print_scores(
    config: MonitorConfig,
    summary: dict[str, object],
    diagnostics: Mapping[str, list],
    scores: Mapping[str, Array],
    seeds: range,
) -> None:
    """Print the result. `scores` has one value for each metric and seed, or is empty."""
    if config.json:
        means = {key: scores[key].mean() if scores else None for key in _METRICS}
        print_json({**summary, **means, "seeds": seeds, "by_seed": scores, **diagnostics})
        return
    print_summary(
        summary | {kind: results.format_list(items) for kind, items in diagnostics.items()}
    )
    if not scores:
        return
    reductions: dict[str, Callable] = {"value": np.mean}
    title = ""
    if len(seeds) > 1:
        reductions = {"mean": np.mean, "min": np.min, "max": np.max}
        title = f"Over {len(seeds)} seeds"
    columns = {
        name: [f"{reduce(values):.4f}" for values in scores.values()]
        for name, reduce in reductions.items()
    }
    print_table({"metric": [label for label, _ in _METRICS.values()], **columns}, title)
