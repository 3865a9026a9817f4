"""A routing is stored as a dense matrix on a GPU, under a transform, and for very long paths."""

import jax
import numpy as np
import pytest

from jaxent import monitor
from tests.line import FLOWS, NETWORK


@pytest.mark.parametrize("estimator", ["published", "learned", "pseudo-ipf"])
@pytest.mark.slow
def test_dense_routing_matches_sparse(estimator, monkeypatch):
    sparse = monitor.replay(NETWORK, FLOWS[:3], estimator=estimator)
    monkeypatch.setattr("jaxent.monitor.network.routing.is_cpu", lambda: False)
    dense = monitor.replay(NETWORK, FLOWS[:3], estimator=estimator)
    np.testing.assert_allclose(dense.estimates, sparse.estimates, rtol=1e-4, equal_nan=False)


@pytest.mark.slow
def test_default_estimator_accepts_traced_routing():
    def estimate_flows(routing):
        return monitor.replay(routing, FLOWS[:3]).estimates

    with jax.enable_x64(True):
        traced = np.array(jax.jit(estimate_flows)(NETWORK.routing))
    np.testing.assert_allclose(traced, estimate_flows(NETWORK.routing), rtol=1e-4, equal_nan=False)
