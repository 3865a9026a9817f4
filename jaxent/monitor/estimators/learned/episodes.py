"""Prepares training episodes, which are sequences of intervals whose true flows are known."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxent.monitor.evaluation.metrics import compute_top80_weights
from jaxent.monitor.network.routing import MAX_LINKS
from jaxent.problem.features.sparse import Sparse
from jaxent.typing import Array

MAX_K = 3
"""The largest number of flows that a training interval measures."""

MAX_HISTORY_LENGTH = 1000
"""The number of rows of history that a training episode can use."""


class Traffic(NamedTuple):
    """The true flows of one episode.

    Attributes:
        routing_index: An index into `TrainingSet.routings`.
        flows: The flows, shape `(intervals, flows)`.
        period: The length of their cycle in intervals, or None if the estimator is not given it.
        history_length: The number of leading rows that the estimator is given as history.
    """

    routing_index: int
    flows: np.ndarray
    period: float | None = None
    history_length: int = 0


class TrainingSet(NamedTuple):
    """A source of episodes on networks that have the same number of flows.

    Attributes:
        routings: The routing matrices, each of shape `(links, flows)`.
        draw: Returns the traffic of one episode.
        windows: The mean number of windows that each training step takes from this set.
        weight: The weight of each window's gradient.
    """

    routings: Sequence[np.ndarray]
    draw: Callable[[np.random.Generator], Traffic]
    windows: float = 1.0
    weight: float = 1.0


class TrainingIntervals(NamedTuple):
    """The inputs of the loss. Volumes are in units of the episode's mean flow.

    Attributes:
        flows: The true flows.
        counts: The link counts, zero where missing.
        is_counted: False where a count is missing.
        relative_noise: The relative standard deviation of the counts.
        k: The number of flows to measure.
        gumbel_noise: The noise for the policy's draws.
        phase: The position in the cycle, in [0, 1).
        top80_weights: Each flow's weight in the top-80 error.
    """

    flows: Float[Array, "*intervals flows"]
    counts: Float[Array, "*intervals links"]
    is_counted: Bool[Array, "*intervals links"]
    relative_noise: Float[Array, "*intervals"]
    k: Int[Array, "*intervals"]
    gumbel_noise: Float[Array, "*intervals flows"]
    phase: Float[Array, "*intervals"]
    top80_weights: Float[Array, "*intervals flows"]


def resample_in_time(
    rng: np.random.Generator, flows: np.ndarray, length: int
) -> tuple[np.ndarray, int]:
    """Draw at most `length` intervals from a random start, randomly downsampled and reversed.

    Returns:
        The intervals, and the number of original intervals that each spans.
    """
    stride = min(rng.choice([1, 1, 1, 2, 3]), max(len(flows) // 100, 1))
    start = rng.integers(max(len(flows) - stride * length, 0) + 1)
    length = min(length, len(flows) // stride)
    groups = flows[start : start + stride * length].reshape(length, stride, -1)
    flows = groups.mean(axis=1) if rng.random() < 0.5 else groups[:, 0]
    return flows[:: rng.choice([1, 1, -1])], stride


def build_padded_paths(routings: Sequence[np.ndarray]) -> list[Sparse]:
    """Transpose the routings, and pad them with zeros to one shape to share an executable."""
    link_count = max(map(len, routings))
    all_paths = [
        Sparse.from_scipy(np.pad(matrix.T, ((0, 0), (0, link_count - len(matrix)))), MAX_LINKS)
        for matrix in routings
    ]
    all_pairs = [paths.pairs for paths in all_paths if paths.pairs is not None]
    if len(all_pairs) < len(all_paths):
        raise ValueError("routing is too large to train on; train on a part of the network")
    entry_count = max(paths.entry_count for paths in all_paths)
    pair_count = max(len(pairs[0]) for pairs in all_pairs)

    def pad_to(array: Array, size: int) -> np.ndarray:
        return np.pad(array, (0, size - len(array)))

    return [
        paths.replace(
            rows=pad_to(paths.rows, entry_count),
            columns=pad_to(paths.columns, entry_count),
            values=pad_to(paths.values, entry_count),
            pairs=tuple(pad_to(array, pair_count) for array in pairs),
        )
        for paths, pairs in zip(all_paths, all_pairs, strict=True)
    ]


def simulate_observations(
    rng: np.random.Generator,
    routing: np.ndarray,
    flows: np.ndarray,
    phases: np.ndarray,
    padded_link_count: int,
    has_history: bool,
) -> TrainingIntervals:
    """Simulate the intervals of `flows`, with a random `k`, noise and missing counts."""
    shape = len(flows), padded_link_count
    relative_noise = (rng.random() < 0.2) * rng.uniform(0.002, 0.04)
    missing_rate = (relative_noise > 0 or rng.random() < 0.1) * rng.uniform(0, 0.1)
    is_counted = rng.random(shape) >= missing_rate
    is_counted &= rng.random((len(flows), 1)) >= missing_rate / 10  # Intervals with no counts.
    is_counted &= np.arange(padded_link_count) < len(routing)
    counts = np.pad(flows @ routing.T, ((0, 0), (0, padded_link_count - len(routing))))
    k = rng.choice(MAX_K + 1, p=[0.4, 0.5, 0.05, 0.05] if has_history else [0.05, 0.8, 0.07, 0.08])
    return TrainingIntervals(
        flows=flows.astype(np.float32),
        counts=counts * (1 + relative_noise * rng.normal(size=shape)) * is_counted,
        is_counted=is_counted,
        relative_noise=np.full(len(flows), relative_noise),
        k=np.full(len(flows), k),
        gumbel_noise=rng.gumbel(size=flows.shape).astype(np.float32),
        phase=phases.astype(np.float32),
        top80_weights=compute_top80_weights(flows).astype(np.float32),
    )


def mask_history(rng: np.random.Generator, history: np.ndarray) -> np.ndarray:
    """Sometimes hide most entries, and pad with unknown rows to `MAX_HISTORY_LENGTH`."""
    known_fraction = 1 if rng.random() < 0.75 else 10 ** rng.uniform(-2, -0.5)
    history = history[-MAX_HISTORY_LENGTH:].astype(np.float32)
    history[rng.random(history.shape) >= known_fraction] = np.nan
    padding = (MAX_HISTORY_LENGTH - len(history), 0), (0, 0)
    return np.pad(history, padding, constant_values=np.nan)
