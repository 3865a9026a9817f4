import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent.monitor.network.topology import Network


def get_link_fractions(network, flow):
    column = network.routing[:, network.flow_names.index(flow)]
    return {
        link: fraction
        for link, fraction in zip(network.link_names, column, strict=True)
        if fraction
    }


def test_flows_split_per_hop_and_not_per_path():
    links = [tuple(pair) for pair in ["sa", "sb", "ax", "ay", "bz", "xt", "yt", "zt"]]
    split = get_link_fractions(Network.from_links(links, directed=False), "s->t")
    assert (split["s->a"], split["s->b"], split["a->x"], split["z->t"]) == (0.5, 0.5, 0.25, 0.5)
    single = get_link_fractions(Network.from_links(links, directed=False, split=False), "s->t")
    assert single == dict.fromkeys(["s->a", "a->x", "x->t", "in:s", "out:t"], 1)


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_equal_cost_paths_tie_despite_round_off(unit):
    links, weights = [("a", "b"), ("b", "c"), ("a", "c")], np.array([0.1, 0.2, 0.3]) * unit
    assert (
        get_link_fractions(Network.from_links(links, weights, directed=False), "a->c")["a->c"]
        == 0.5
    )


def test_parallel_links_get_distinct_names_and_capacities():
    network = Network.from_links([("r10", "r2")] * 2, capacities=[5, np.nan], directed=False)
    assert network.node_names == ("r2", "r10")
    assert get_link_fractions(network, "r2->r10") == {
        "r2->r10": 0.5,
        "r2->r10#2": 0.5,
        "in:r2": 1,
        "out:r10": 1,
    }
    assert get_link_fractions(network, "r2->r2") == {"in:r2": 1, "out:r2": 1}
    np.testing.assert_array_equal(network.capacities, [5, 5] + [np.nan] * 6)


@given(st.integers(2, 12), st.integers(0, 99), st.booleans())
def test_traffic_is_conserved_along_shortest_paths(nodes, seed, split):
    pairs = [name.split("->") for name in Network.random(nodes, seed).link_names if "->" in name]
    weights = np.random.default_rng(seed).integers(1, 4, len(pairs))
    network = Network.from_links(pairs, weights, split=split)
    graph = nx.DiGraph((a, b, {"weight": w}) for (a, b), w in zip(pairs, weights, strict=True))
    lengths = dict(nx.shortest_path_length(graph, weight="weight"))
    endpoints = [name.split("->") for name in network.flow_names]
    internal, edge_rows = np.split(network.routing, [len(pairs)])
    np.testing.assert_allclose(weights @ internal, [lengths[a][b] for a, b in endpoints])
    incidence = np.array([[(n == a) - (n == b) for a, b in pairs] for n in network.node_names])
    np.testing.assert_allclose(incidence @ internal, edge_rows[::2] - edge_rows[1::2], atol=1e-12)


def test_random_network_depends_only_on_seed():
    assert repr(Network.random(100)) == "Network(100 nodes, 500 links, 9900 flows)"
    np.testing.assert_array_equal(Network.random(9, 1).routing, Network.random(9, 1).routing)
    assert Network.random(9, 1).link_names != Network.random(9, 2).link_names


def test_from_routing_makes_read_only_copy():
    matrix = np.eye(2)
    network = Network.from_routing(matrix, flow_names=["b->a", "a->b"])
    matrix[0, 0] = 7
    assert network.routing[0, 0] == 1
    assert not network.routing.flags.writeable
    assert (network.node_names, list(network.origins)) == (("b", "a"), [0, 1])
    assert Network.from_routing(matrix).origins is None


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Network.from_links([("a", "b")]), "No path leads from 'b' to 'a'"),
        (lambda: Network.from_links([("a", "a")]), "two different nodes"),
        (lambda: Network.from_links([]), "at least one link"),
        (lambda: Network.from_links([("a", "b")], [0]), "weight of link 'a->b' is 0"),
        (lambda: Network.from_routing([[1, np.inf]]), "'flow1' on link 'link0'"),
        (lambda: Network.from_routing(np.eye(2), ["x", "x"]), "2 links are named 'x'"),
        (lambda: Network.from_routing(np.eye(2), ["x"]), "2 links, but there are 1"),
        (lambda: Network.random(10**7), "limit"),
    ],
)
def test_invalid_topology_raises(build, message):
    with pytest.raises(ValueError, match=message):
        build()
