"""Behaviour that the published and the learned estimator have in common."""

import functools

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose

from jaxent.monitor import Monitor, Network

ROUTING = [[1, 0, 1], [0, 1, 1]]

# Without flow 2, each link has one flow. The shapes stay the same, so the executable is reused.
WITHOUT_SHARED_FLOW = {"impossible": np.array([False, False, True])}


@pytest.fixture(params=["published", "learned"])
def build_monitor(request):
    return functools.partial(Monitor, estimator=request.param, k=0)


@pytest.mark.parametrize(
    ("counts", "flows"),
    [([6, 6], [2, 2, 4]), ([6, nan], [3, 1, 3]), ([6, 0], [6, 0, 0]), ([0, 0], [0, 0, 0])],
    ids=["underdetermined", "missing", "idle", "all idle"],
)
def test_first_estimate_is_the_projection_of_the_start(build_monitor, counts, flows):
    estimate = build_monitor(ROUTING, start=[1, 1, 1]).update(counts)
    assert estimate.success
    assert_allclose(estimate.flows, flows, atol=1e-6)


def test_noisy_counts_are_reconciled(build_monitor):
    estimate = build_monitor([[1, 0], [0, 1], [1, 1]], noise=0.01).update([10, 20, 33])
    assert_allclose(estimate.flows, [11, 21], atol=5e-3)
    assert_allclose(estimate.link_residuals, [-1, -1, 1], atol=5e-3)


def test_default_estimator_reconciles_counts_with_understated_noise():
    estimate = Monitor([[1, 0], [0, 1], [1, 1]], noise=1e-6, k=0).update([10, 20, 33])
    assert_allclose(estimate.flows, [11, 21], atol=0.05)


def test_flow_recovers_from_zero(build_monitor):
    live = build_monitor(ROUTING, **WITHOUT_SHARED_FLOW)
    assert_allclose(live.update([10, 0]).flows, [10, 0, 0], atol=1e-6)
    assert_allclose(live.update([10, 5]).flows, [10, 5, 0], atol=1e-6)


def test_impossible_flow_stays_at_zero(build_monitor):
    live = build_monitor(ROUTING, **WITHOUT_SHARED_FLOW)
    for counts in ([6, 6], [10, 5]):
        flows = live.update(counts).flows
        assert flows[2] == 0
        assert_allclose(flows[:2], counts, atol=1e-6)


def test_reroute_is_not_flagged_as_corrupt(build_monitor):
    live = build_monitor(Network.from_routing(ROUTING, "pq", "abc"), **WITHOUT_SHARED_FLOW)
    live.update([10, 20])
    for routing, links in (ROUTING[::-1], "pq"), (ROUTING, "qp"):
        live.reroute(Network.from_routing(routing, links, "abc"))
        estimate = live.update({"p": 20, "q": 10})
        assert_allclose(estimate.flows, [10, 20, 0], atol=1e-6)
        assert not estimate.corrupt


@pytest.mark.parametrize("count", [15, 25])
def test_unobserved_flow_keeps_its_prior(build_monitor, count):
    live = build_monitor(ROUTING, **WITHOUT_SHARED_FLOW)
    live.update([10, 20])
    estimate = live.update([count, nan])
    assert list(estimate.unobserved) == [False, True, False]
    assert_allclose(estimate.flows, [count, 20, 0], atol=1e-6)
