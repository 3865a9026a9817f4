"""Reads `--history`, and places timed rows on the grid of intervals that `--period` needs."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxent import files
from jaxent.monitor import Network

# Without a period, a longer gap in a history is shortened to this many intervals.
_MAX_GAP = 300


def read_history(path: Path, network: Network, keywords: dict[str, Any]) -> files.LinkCounts:
    """Read past flows from a traffic set or a table, with columns in the order of `network`."""
    if path.suffix.lower() != ".npz":
        return files.read_link_counts(path, network.flow_names, **keywords)
    traffic = files.read_traffic(path)
    columns = {name: index for index, name in enumerate(traffic.network.flow_names)}
    if unmatched_names := set(columns) ^ set(network.flow_names):
        raise ValueError(
            f"{path} must have the same flows as the network, but only one of them has "
            f"{min(unmatched_names)!r}."
        )
    flows = traffic.flows[:, [columns[name] for name in network.flow_names]]
    return files.LinkCounts(flows, None, None, ())


def estimate_step(times: np.ndarray | None) -> float | None:
    """Estimate the length of an interval from increasing `times`, if there are at least two."""
    if times is None or len(times) < 2:
        return None
    return float(np.quantile(np.diff(times), 0.25, method="lower"))


def compute_positions(times: np.ndarray, step: float, period: int | None) -> np.ndarray:
    """Compute each time's interval from 0. A long gap is shortened by whole periods."""
    gaps = np.maximum(np.round(np.diff(times) / step), 1)
    gaps = np.minimum(gaps, _MAX_GAP if period is None else period + gaps % period)
    return np.cumsum(np.append(0, gaps)).astype(int)


def insert_missing_rows(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Put `rows` at `positions`, with rows of NaN between them."""
    result = np.full((positions[-1] + 1, rows.shape[1]), np.nan)
    result[positions] = rows
    return result


def align_history(
    history: files.LinkCounts, run_times: np.ndarray | None, period: int | None
) -> np.ndarray:
    """Return a row for each interval of `history`, up to the first of `run_times` if given."""
    step = estimate_step(run_times) or estimate_step(history.times)
    if history.times is None or step is None:
        return history.counts
    first_time = history.times[-1] + step if run_times is None else run_times[0]
    if history.times[-1] >= first_time:
        last_label = (history.time_labels or ())[-1]
        raise ValueError(f"--history ends at {last_label!r}, which is not before the first count.")
    positions = compute_positions(np.append(history.times, first_time), step, period)
    rows = np.vstack([history.counts, history.counts[-1]])
    return insert_missing_rows(rows, positions)[:-1]
