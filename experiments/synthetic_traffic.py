"""Training data for the monitor: synthetic traffic, augmented traffic and random routings."""

import numpy as np
from scipy.signal import lfilter

from jaxent.monitor import Network


def augment_flows(rng: np.random.Generator, flows: np.ndarray, node_count: int) -> np.ndarray:
    """Map all-pairs `flows` to `node_count` nodes by permuting, dropping and merging nodes."""
    source_node_count = round(np.sqrt(flows.shape[1]))
    matrices = flows.reshape(-1, source_node_count, source_node_count)
    if source_node_count < node_count:
        # Each block of the larger matrix is the same traffic at another time, on another scale.
        block_count = -(-node_count // source_node_count)

        def sample_block() -> np.ndarray:
            return np.roll(matrices, rng.integers(len(matrices)), axis=0) * rng.lognormal(0, 0.7)

        matrices = np.block(
            [[sample_block() for _ in range(block_count)] for _ in range(block_count)]
        )
        source_node_count *= block_count
    permutation = rng.permutation(source_node_count)
    selected_count = rng.choice([node_count, rng.integers(node_count, source_node_count + 1)])
    selected_nodes = permutation[:selected_count]
    groups = np.zeros((node_count, source_node_count))
    groups[np.arange(selected_count) % node_count, selected_nodes] = 1
    matrices = groups @ matrices @ groups.T
    if rng.random() < 0.5:
        matrices = matrices.swapaxes(1, 2)
    scales = rng.lognormal(0, rng.choice([0, 0.3, 0.7]), (node_count, node_count))
    if rng.random() < 0.2:
        np.fill_diagonal(scales, 0)
    return (matrices * scales).reshape(len(flows), -1)


def generate_flows(
    rng: np.random.Generator, node_count: int, interval_count: int, period: int = 96
) -> np.ndarray:
    """Generate gravity-model traffic with daily cycles, drift, noise, bursts and idle periods."""
    flow_count = node_count**2

    def sample_ar1(autocorrelation: float, column_count: int = flow_count) -> np.ndarray:
        """Sample unit-variance AR(1) series with Student's t innovations."""
        scale = np.sqrt(0.6 * (1 - autocorrelation**2))
        innovations = rng.standard_t(5, (interval_count, column_count)) * scale
        innovations[0] = rng.normal(size=column_count)
        return lfilter([1], [1, -autocorrelation], innovations, axis=0)

    def sample_pulses(active_fraction: np.ndarray, duration: np.ndarray) -> np.ndarray:
        """Sample piecewise-constant series that are non-zero for `active_fraction` of the time."""
        pulse_indices = np.cumsum(rng.random((interval_count, flow_count)) < 1 / duration, axis=0)
        heights = rng.lognormal(0, 1, (interval_count + 1, flow_count)) * (
            rng.random((interval_count + 1, flow_count)) < active_fraction
        )
        return np.take_along_axis(heights, pulse_indices, axis=0)

    def sum_endpoint_effects(effects: np.ndarray) -> np.ndarray:
        """Return each flow's origin effect plus its destination effect."""
        sums = effects[..., :node_count, None] + effects[..., None, node_count:]
        return sums.reshape(*effects.shape[:-1], flow_count)

    burstiness = rng.random()
    node_log_sizes = np.tile(rng.normal(size=node_count), 2) + 0.5 * rng.normal(size=2 * node_count)
    log_means = rng.uniform(0.4, 1.2) * sum_endpoint_effects(node_log_sizes)
    log_means += rng.normal(0, 0.5 + 2 * burstiness, flow_count)
    means = np.exp(log_means) / np.exp(log_means).mean()
    if rng.random() < 0.1:  # The random walk of the published model.
        increments = (
            rng.normal(size=(interval_count, flow_count))
            * np.sqrt(means)
            * 10 ** rng.uniform(-2.2, -1)
        )
        return np.abs(means + increments.cumsum(axis=0))

    phases = 2 * np.pi * np.arange(interval_count)[:, None] / period
    daily_cycle = (
        rng.uniform(0, 0.7)
        * rng.uniform(0.2, 1.3, flow_count)
        * np.sin(
            phases + rng.uniform(0, 7) + rng.normal(0, rng.choice([0.2, 0.4, 1.5]), flow_count)
        )
    )
    volatility = rng.lognormal(0, 0.5, flow_count)
    volatility *= np.clip(means, 0.01, 30) ** -rng.uniform(0.1, 0.3)
    flow_noise = sum(
        rng.uniform(0.03, max_amplitude) * sample_ar1(autocorrelation)
        for max_amplitude, autocorrelation in [(0.25, 0.2), (0.3, 0.9), (0.5, 0.995)]
    )
    node_noise = rng.uniform(0, 0.15) * sum_endpoint_effects(sample_ar1(0.95, 2 * node_count))
    flows = means * np.exp(daily_cycle + node_noise + np.clip(volatility * flow_noise, -4, 3))
    for duration in (1.5, 20):
        active_fraction = 0.03 * burstiness * rng.lognormal(-0.5, 1.5, flow_count)
        height = np.sqrt(means) * rng.lognormal(burstiness - 1, 1, flow_count)
        flows += (
            height
            * sample_pulses(active_fraction, duration * rng.lognormal(0, 0.7, flow_count))
            * np.exp(0.2 * sample_ar1(0.3))
        )
    idle_pulses = sample_pulses(
        burstiness * rng.random(flow_count) ** 2 / (1 + 10 * means), rng.uniform(1, 50, flow_count)
    )
    return flows * (idle_pulses == 0) * (rng.random(flow_count) > 0.1 * burstiness)


def generate_trips(
    rng: np.random.Generator, node_count: int, interval_count: int, period: int = 24
) -> np.ndarray:
    """Generate trips, whose changes are shared by origin and destination.

    They have two daily peaks in opposite directions. They are often small integer counts, idle at
    night, and some nodes open during the run.
    """
    shape = interval_count, node_count, node_count
    positions, residential = rng.random((node_count, 2)), rng.normal(size=node_count)
    log_sizes = rng.normal(0, rng.uniform(0.3, 1), node_count)
    distances = np.linalg.norm(positions[:, None] - positions, axis=-1)
    affinity = rng.normal(0, rng.uniform(0, 0.8), shape[1:])
    log_means = log_sizes[:, None] + log_sizes - rng.uniform(0, 3) * distances
    log_means += (
        affinity + rng.choice([0, 1]) * affinity.T - rng.choice([0, 3]) * np.eye(node_count)
    )

    angles = 2 * np.pi * (np.arange(interval_count) / period + rng.random())
    direction = rng.uniform(0, 0.8) * np.sin(angles)[:, None, None]
    log_rates = log_means + direction * (residential[:, None] - residential)
    log_rates += rng.uniform(0, 1) * direction * rng.normal(size=shape[1:])
    for noise_shape in [(node_count, 1), (1, node_count)]:
        innovations = rng.normal(0, rng.uniform(0, 0.15), (interval_count, *noise_shape))
        log_rates += lfilter([1], [1, -0.7], innovations, axis=0)
    log_rates += rng.normal(0, rng.uniform(0.02, 0.35), shape)

    activity = 1.1 - rng.random() * np.cos(angles) - rng.uniform(0, 0.4) * np.cos(2 * angles)
    activity = np.maximum(activity, 0.05) * (np.cos(angles) < rng.choice([0.75, 2]))
    opening_rows = rng.integers(interval_count, size=node_count) * (rng.random(node_count) < 0.07)
    is_open = np.arange(interval_count)[:, None] >= opening_rows
    rates = np.exp(log_rates - log_means.mean()) * activity[:, None, None]
    rates = (rates * is_open[:, None] * is_open[:, :, None]).reshape(interval_count, -1)
    if rng.random() < 0.3:
        return rates
    return rng.poisson(rates * 10 ** rng.uniform(0, 2.3)).astype(float)


def build_star_routing(node_count: int) -> np.ndarray:
    """Build the routing that counts only what enters and what leaves at each node."""
    endpoints = np.divmod(np.arange(node_count**2), node_count)
    return np.array([nodes == node for nodes in endpoints for node in range(node_count)], float)


def generate_routing(rng: np.random.Generator, node_count: int) -> np.ndarray:
    """Generate the routing of a random backbone, or of one or two routers."""
    if rng.random() < (0.8 if node_count < 6 else 0.3):
        routing = build_star_routing(node_count)
        if node_count < 6 or rng.random() < 0.5:
            return routing
        is_first = np.arange(node_count) < rng.integers(1, node_count)
        crossings = np.outer(is_first, ~is_first)
        return np.vstack([routing, crossings.ravel(), crossings.T.ravel()])
    degree = rng.uniform(2.6, 3.2) if node_count >= 16 else rng.uniform(2, 2.8)
    seed = int(rng.integers(2**31))
    return Network.random(node_count, seed, degree=degree, self_flows=True).routing
