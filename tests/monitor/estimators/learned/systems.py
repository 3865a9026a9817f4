"""Small systems for the learned estimator. Tests that share their sizes share executables."""

import numpy as np

from jaxent.monitor import Network, replay

ROUTING = Network.random(5, seed=1, self_flows=True).routing
LINK_COUNT, FLOW_COUNT = ROUTING.shape
INTERVAL_COUNT = 150


def build_star(node_count):
    endpoints = np.divmod(np.arange(node_count**2), node_count)
    return np.array([nodes == node for nodes in endpoints for node in range(node_count)], float)


STAR = build_star(5)


def simulate_flows(seed=0):
    rng = np.random.default_rng(seed)
    drift = 0.02 * rng.normal(size=(INTERVAL_COUNT, FLOW_COUNT)).cumsum(axis=0)
    return rng.lognormal(3, 1, FLOW_COUNT) * np.exp(drift + 0.1 * rng.normal(size=drift.shape))


def simulate_trips(node_count, day_count, seed=0):
    """Simulate hourly counts of trips, with idle nights and peaks in opposite directions."""
    rng, hours = np.random.default_rng(seed), np.arange(24 * day_count)[:, None, None] % 24
    sizes, residential = rng.lognormal(1, 0.5, node_count), rng.normal(size=node_count)
    rates = np.outer(sizes, sizes) * rng.lognormal(0, 0.4, (node_count, node_count))
    rates = rates * np.exp(0.5 * np.sin(hours / 3) * (residential[:, None] - residential))
    rates *= np.where(hours < 5, 0, 1 + 2 * np.isin(hours, [8, 9, 17, 18]))
    return rng.poisson(rates).reshape(len(hours), -1).astype(float)


def run_monitor(flows, counts=None, routing=ROUTING, **settings):
    return replay(routing, flows, link_counts=counts, **settings)
