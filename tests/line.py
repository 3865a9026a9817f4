"""A line network of four nodes, and its traffic. Tests that use them share compiled programs."""

import numpy as np

from jaxent.monitor import Network

NETWORK = Network.from_links([("a", "b"), ("b", "c"), ("c", "d")], directed=False)

_random = np.random.default_rng(0)
FLOWS = np.exp(_random.normal(3, 1, 16) + _random.normal(0, 0.05, (40, 16)).cumsum(axis=0))
COUNTS = FLOWS @ NETWORK.routing.T
