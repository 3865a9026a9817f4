"""The identification of faulty links."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent.monitor import Monitor, nmae
from tests.monitor.estimators.learned.systems import (
    FLOW_COUNT,
    LINK_COUNT,
    ROUTING,
    STAR,
    run_monitor,
    simulate_flows,
)

FAULTS = {
    "zero": lambda counts: 0 * counts,
    "halved": lambda counts: counts / 2,
    "times 8": lambda counts: 8 * counts,
    "frozen": lambda counts: 1.3 * counts[0],
}


@given(
    link=st.sampled_from(np.flatnonzero(ROUTING.any(axis=1)).tolist()),
    fault=st.sampled_from(list(FAULTS)),
)
def test_faulty_link_is_set_aside_and_taken_back(link, fault):
    flows, during = simulate_flows(), slice(65, 110)
    counts, missing = flows @ ROUTING.T, flows @ ROUTING.T
    counts[60:110, link], missing[60:110, link] = FAULTS[fault](counts[60:110, link]), np.nan
    run = run_monitor(flows, counts)
    assert run.faulty_links[during, link].mean() > 0.85
    assert not np.delete(run.faulty_links[during], link, axis=1).any()
    assert not run.faulty_links[:60].any()
    assert not run.faulty_links[110:].any()
    expected = nmae(run_monitor(flows, missing).estimates[during], flows[during])
    assert nmae(run.estimates[during], flows[during]) < 1.3 * expected


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_link_of_star_is_identified(fault):
    flows = simulate_flows()
    for link in range(len(STAR)):
        counts = flows @ STAR.T
        counts[60:, link] = FAULTS[fault](counts[60:, link])
        run = run_monitor(flows, counts, routing=STAR)
        assert run.faulty_links[70:, link].mean() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("routing", [ROUTING, STAR], ids=["backbone", "star"])
@pytest.mark.parametrize("onset", [0, 60])
def test_noise_is_not_a_fault(routing, onset):
    flows, rng = simulate_flows(), np.random.default_rng(0)
    counts = flows @ routing.T
    counts[onset:] *= rng.normal(1, 0.02, counts[onset:].shape)
    counts[rng.random(counts.shape) < 0.02] = np.nan
    assert run_monitor(flows, counts, routing=routing).faulty_links.any(axis=1).mean() < 0.02


def test_two_faulty_links_are_identified_among_noisy_counts():
    flows, links = simulate_flows(), [0, LINK_COUNT - 1]
    counts = flows @ ROUTING.T * np.random.default_rng(0).normal(1, 0.005, (len(flows), LINK_COUNT))
    counts[60:, links] *= [0, 3]
    is_faulty = run_monitor(flows, counts).faulty_links[70:]
    assert (is_faulty == np.isin(np.arange(LINK_COUNT), links)).all(axis=1).mean() > 0.9


def test_link_that_goes_idle_is_not_faulty():
    flows = simulate_flows()
    flows[60:, ROUTING[0] > 0] = 0
    assert not run_monitor(flows).faulty_links.any()


@pytest.mark.slow
def test_fault_is_identified_after_reroute_to_other_links():
    live, flows = Monitor(STAR), simulate_flows()
    live.update(STAR @ flows[0])
    live.reroute(ROUTING)
    for t in range(1, 20):
        estimate = live.update(ROUTING @ flows[t] * np.where(np.arange(LINK_COUNT) == 2, t < 12, 1))
    assert np.flatnonzero(estimate.faulty_links).tolist() == [2]
    assert estimate.link_residuals[2] == pytest.approx(-ROUTING[2] @ flows[t])
    assert estimate.flows.shape == (FLOW_COUNT,)
