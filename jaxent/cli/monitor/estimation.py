"""`jaxent monitor TOPOLOGY COUNTS`: estimates unknown flows from a table of link counts."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxent import files, monitor, plots
from jaxent.cli.monitor import results
from jaxent.cli.monitor.config import MonitorConfig
from jaxent.cli.monitor.history import (
    align_history,
    compute_positions,
    estimate_step,
    insert_missing_rows,
)
from jaxent.cli.printing import print_json, print_summary, print_table
from jaxent.progress import open_progress_bar

_BITS_PER_SECOND = {"bit/s": 1, "kbit/s": 1e3, "Mbit/s": 1e6, "Gbit/s": 1e9}
_MAX_PRINTED_FLOWS = 10


class CounterOptions(NamedTuple):
    """The options for raw byte counters: `--counters`, `--interval` and the capacities."""

    bits: int
    interval: float | None
    capacity: float | None
    capacity_unit: str | None

    def compute_capacities(self, network: monitor.Network) -> np.ndarray:
        """Return each link's capacity in bit/s, or NaN if it is unknown."""
        unit_factors = {name.lower(): factor for name, factor in _BITS_PER_SECOND.items()}
        unit = (self.capacity_unit or "").lower().replace("bps", "bit/s")
        # Only the capacity shows whether a 32-bit counter can wrap between two polls.
        needs_unit = self.bits == 32 and np.isfinite(network.capacities).any()
        if (unit or needs_unit) and unit not in unit_factors:
            raise ValueError(
                "Specify the unit of the topology's capacities with --capacity-unit: one of "
                f"{', '.join(_BITS_PER_SECOND)}."
            )
        capacities = network.capacities * unit_factors.get(unit, np.nan)
        default = np.nan if self.capacity is None else self.capacity
        return np.where(np.isnan(capacities), default, capacities)


def estimate_flows(
    config: MonitorConfig,
    counts_path: Path,
    counters: CounterOptions | None,
    measured_path: Path | None,
) -> None:
    """Estimate the flows in each interval, print a summary, and write the requested files."""
    network, keywords = config.read_network(), config.reader_keywords | config.time_options
    link_counts = _read_counts(counts_path, network, counters, keywords)
    rows = config.select_rows(len(link_counts.counts))
    counts, measured_flows = link_counts.counts[rows], None
    if np.isnan(counts).all():
        raise ValueError(f"{counts_path} has no count for any link.")
    if measured_path:
        measurements = files.read_link_counts(measured_path, network.flow_names, **keywords)
        measured_flows = _align_measurements(measured_path, measurements, link_counts)[rows]
    settings = config.resolve_settings(network, counts[0])
    times = None if link_counts.times is None else link_counts.times[rows]
    if history := config.read_history(network):
        settings["history"] = align_history(history, times, config.period)
    estimates = _run_monitor(config, network, counts, measured_flows, times, settings)
    estimates = _mask_corrupt_intervals(estimates)

    index_name = "interval" if link_counts.time_labels is None else "time"
    labels = [link_counts.time_labels[i] if link_counts.time_labels else i for i in rows.tolist()]
    run = results.stack_estimates([estimates])
    is_valid = (run.success & ~run.corrupt)[0]
    summary = results.describe_run(network, len(rows), settings)
    del summary["policy"], summary["k"]  # The measurements come from a file, not from a policy.
    summary["missing_counts"] = np.isnan(counts).sum()
    diagnostics = results.list_diagnostics(run, network, labels) | {
        "absent_links": list(link_counts.absent),
        "unobserved_flows": np.array(network.flow_names)[estimates.unobserved.all(axis=0)].tolist(),
    }
    if config.json:
        axis_labels = {index_name: labels, "flow_names": network.flow_names}
        arrays = {"estimates": estimates.flows, "lower": estimates.lower, "upper": estimates.upper}
        print_json({**summary, **diagnostics, **axis_labels, **arrays})
    else:
        summary |= {name: results.format_list(items) for name, items in diagnostics.items()}
        print_summary(summary)
        if is_valid[-1]:
            _print_largest_flows(estimates, network, f"{index_name} {labels[-1]}")

    if config.output:
        results.write_estimates(config.output, run, network, {index_name: labels})
    if config.plot and is_valid.any():
        mean_flows = estimates.flows[is_valid].mean(axis=0)
        plots.save(plots.traffic_matrix(mean_flows, network), config.plot)
    results.exit_on_failure(run)


def _run_monitor(
    config: MonitorConfig,
    network: monitor.Network,
    counts: np.ndarray,
    measured_flows: np.ndarray | None,
    times: np.ndarray | None,
    settings: dict[str, Any],
) -> monitor.Estimate:
    """Estimate each row. With `--period`, the intervals that the table lacks run without counts."""
    positions = np.arange(len(counts))
    if config.period and times is not None and (step := estimate_step(times)):
        positions = compute_positions(times, step, config.period)
    counts = insert_missing_rows(counts, positions)
    if measured_flows is not None:
        measured_flows = insert_missing_rows(measured_flows, positions)
    with open_progress_bar("Monitoring", len(counts)) as progress:
        run_monitor = monitor.smooth if config.smooth else monitor.track
        estimates = run_monitor(network, counts, measured_flows, progress=progress, **settings)
    return jax.tree.map(lambda rows: rows[positions], estimates.replace(projection=None))


def _mask_corrupt_intervals(estimates: monitor.Estimate) -> monitor.Estimate:
    """Replace the flows and bounds of each corrupt interval by NaN."""
    fields = {name: getattr(estimates, name) for name in ("flows", "lower", "upper")}
    is_corrupt = np.expand_dims(estimates.corrupt, -1)
    return estimates.replace(
        **{
            name: np.where(is_corrupt, np.nan, values)
            for name, values in fields.items()
            if values is not None
        }
    )


def _read_counts(
    path: Path, network: monitor.Network, counters: CounterOptions | None, keywords: dict[str, Any]
) -> files.LinkCounts:
    if counters is None:
        return files.read_link_counts(path, network.link_names, **keywords)
    return files.read_counters(
        path,
        network.link_names,
        bits=counters.bits,
        interval=counters.interval,
        capacities=counters.compute_capacities(network),
        **keywords,
    )


def _align_measurements(
    path: Path, measurements: files.LinkCounts, link_counts: files.LinkCounts
) -> np.ndarray:
    """Return the measurements with a row for each interval, matched by time or by position."""
    interval_count = len(link_counts.counts)
    if measurements.times is None or link_counts.times is None:
        if len(measurements.counts) != interval_count:
            raise ValueError(
                f"{path} has {len(measurements.counts)} rows for {interval_count} intervals. "
                "Add a column 'time' to it and to the table of counts."
            )
        return measurements.counts
    if len(unmatched_rows := np.flatnonzero(~np.isin(measurements.times, link_counts.times))):
        time = (measurements.time_labels or ())[unmatched_rows[0]]
        raise ValueError(f"{path} has the time {time!r}, which matches no interval.")
    values = np.full((interval_count, measurements.counts.shape[1]), np.nan)
    values[np.searchsorted(link_counts.times, measurements.times)] = measurements.counts
    return values


def _print_largest_flows(
    estimates: monitor.Estimate, network: monitor.Network, time_label: str
) -> None:
    """Print the largest flows of the last interval."""
    order = np.argsort(-estimates.flows[-1], kind="stable")
    values = {
        "estimate": estimates.flows,
        "90% lower": estimates.lower,
        "90% upper": estimates.upper,
    }
    columns = {name: rows[-1, order] for name, rows in values.items() if rows is not None}
    names = [network.flow_names[flow] for flow in order]
    print_table(
        {"flow": names, **columns}, f"The largest flows at {time_label}", _MAX_PRINTED_FLOWS
    )
