"""A four-node network. Tests that share it also share executables."""

import numpy as np

from jaxent import monitor

ROUTING = monitor.Network.random(4, seed=0, degree=2, self_flows=True).routing
FLOW_COUNT = ROUTING.shape[1]
MEAN = np.random.default_rng(0).uniform(20, 200, FLOW_COUNT)


def replay_published(flows, routing=ROUTING, **settings):
    return monitor.replay(routing, flows, estimator="published", **settings)
