import copy
import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxent import monitor
from jaxent.monitor import Network
from tests.line import COUNTS, FLOWS, NETWORK
from tests.monitor.streaming import build_monitor, run_intervals


def test_names_and_indices_agree():
    by_index, by_name = build_monitor(), build_monitor()
    counts = COUNTS[0].copy()
    counts[:2] = np.nan
    (flow,), (name,) = by_index.choose(), by_name.choose_names()
    named = pd.Series(counts, NETWORK.link_names)[:0:-1]
    assert_array_equal(
        by_name.update(named, {name: FLOWS[0, flow], "d->d": None}).flows,
        by_index.update(counts, {flow: FLOWS[0, flow]}).flows,
    )


@pytest.mark.parametrize(
    ("counts", "measured", "message"),
    [
        ({"a->z": 1}, None, "no link 'a->z'"),
        ({"a->b": -1}, None, "link 'a->b' has -1"),
        ({"a->b": "1"}, None, "link 'a->b' has '1'"),
        ({"a->b": 10**400}, None, "finite"),
        ({}, {-1: 1}, "no flow -1"),
        ({}, {True: 1}, "no flow True"),
        ({}, {0: 1, "a->a": 2}, "'a->a' is given twice"),
        ({}, [1.0], "must map"),
        ([1, 2], None, "14 links"),
    ],
)
def test_invalid_update_raises_and_keeps_state(counts, measured, message):
    live = build_monitor()
    with pytest.raises(ValueError, match=message):
        live.update(counts, measured)
    assert live.intervals == 0


def test_rerouting_matches_flows_and_noise_by_name():
    live = build_monitor(noise=np.arange(1.0, 15))
    names = NETWORK.link_names[:0:-1], NETWORK.flow_names[::-1]
    live.reroute(Network.from_routing(NETWORK.routing[:0:-1, ::-1], *names))
    assert live.network.flow_names == NETWORK.flow_names
    assert_array_equal(live.network.routing, NETWORK.routing[:0:-1])
    assert_array_equal(live.state.setup.noise, np.arange(14, 1, -1))
    with pytest.raises(ValueError, match="'a->b' is new"):
        live.reroute(NETWORK)
    with pytest.raises(ValueError, match="same flows"):
        live.reroute(Network.from_links([("a", "b")], directed=False))


@pytest.mark.slow
def test_memory_use_does_not_grow():
    live = build_monitor()
    run_intervals(copy.copy(live), range(2))
    tracemalloc.start()
    sizes = []
    # The interpreter's own caches fill during the first rounds.
    for _ in range(8):
        run_intervals(live, [*range(40)] * 3)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[-2] < FLOWS[0].nbytes * 120 / 2


def test_concurrent_updates_are_all_applied():
    live = monitor.Monitor(np.eye(2), estimator="published")
    with ThreadPoolExecutor(4) as pool:
        estimates = list(pool.map(live.update, [[1.0, 2.0]] * 200))
    assert all(estimate.success for estimate in estimates)
    assert live.intervals == copy.deepcopy(live).intervals == 200
