import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxent
from jaxent import monitor
from tests.line import COUNTS, FLOWS, NETWORK

MATRIX = FLOWS[0].reshape(4, 4)
GRAVITY = np.outer(MATRIX.sum(axis=1), MATRIX.sum(axis=0)).ravel() / MATRIX.sum()


def compute_first_estimate(name, counts=COUNTS[0]):
    return monitor.Monitor(NETWORK, estimator=name, k=0).update(counts, {0: 1e6})


def test_gravity_is_the_product_of_the_margins():
    assert_allclose(monitor.gravity(NETWORK, COUNTS[0]), GRAVITY)
    assert_allclose(monitor.gravity(NETWORK.routing, COUNTS[0]), GRAVITY)
    assert_allclose(compute_first_estimate("gravity").flows, GRAVITY)


def test_gravity_keeps_the_last_value_of_a_missing_count():
    live = monitor.Monitor(NETWORK, estimator="gravity", k=0)
    live.update(COUNTS[0])
    assert_allclose(live.update({}).flows, GRAVITY)


def test_gravity_error_names_missing_edge_link():
    network = monitor.Network.from_routing(NETWORK.routing[:-1], None, NETWORK.flow_names)
    with pytest.raises(ValueError, match="leaving at node 'd'"):
        monitor.gravity(network, COUNTS[0, :-1])


def test_minimum_mutual_information_is_the_projection_of_gravity():
    flows = compute_first_estimate("gravity-mmi").flows
    assert_allclose(NETWORK.routing @ flows, COUNTS[0], rtol=1e-6)
    # The I-projection's log ratio to its prior lies in the span of the routing's rows.
    log_ratios = np.log(flows / GRAVITY)
    assert_allclose(
        np.linalg.pinv(NETWORK.routing) @ NETWORK.routing @ log_ratios, log_ratios, atol=1e-8
    )


@pytest.mark.parametrize("missing", [[], [2, 3]])
def test_tomogravity_is_weighted_least_squares(missing):
    counts = NETWORK.routing @ (0.7 * GRAVITY + 0.3 * FLOWS[0])
    counted_rows = np.delete(NETWORK.routing, missing, axis=0)
    innovation = np.delete(counts, missing) - counted_rows @ GRAVITY
    expected = GRAVITY + GRAVITY * (
        counted_rows.T @ np.linalg.pinv(counted_rows * GRAVITY @ counted_rows.T) @ innovation
    )
    counts[missing] = np.nan
    estimate = compute_first_estimate("tomogravity", counts)
    assert estimate.status is jaxent.Status.CONVERGED
    assert_allclose(estimate.flows, expected, rtol=1e-6)


def test_pseudo_ipf_infers_flows_from_covariances():
    # The counts' means are the same for a shared flow of 10 or 90; only covariances differ.
    routing, rng = [[1, 0, 1], [0, 1, 1]], np.random.default_rng(0)
    for means in ([90, 90, 10], [10, 10, 90]):
        flows = rng.poisson(means, (300, 3))
        run = monitor.replay(routing, flows, estimator=monitor.PseudoIPF(window=200), k=0)
        assert run.success.all()
        assert_allclose(run.estimates[-50:].mean(axis=0), means, atol=12)
