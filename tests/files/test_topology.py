import networkx as nx
import numpy as np
import pytest

from jaxent.files import read_topology, read_traffic
from tests import shared


@pytest.mark.parametrize(("name", "split"), [("abilene", True), ("geant", False)])
def test_routing_matches_reference_traffic_sets(name, split):
    actual = read_topology(shared.get_path(f"data/traffic/{name}_links.csv"), split=split)
    expected = read_traffic(shared.get_path(f"data/traffic/{name}.npz")).network
    np.testing.assert_array_equal(actual.routing, expected.routing)
    np.testing.assert_array_equal(actual.origins, expected.origins)
    assert (actual.link_names, actual.flow_names) == (expected.link_names, expected.flow_names)


@pytest.mark.parametrize(
    ("name", "write"), [("a.gml", nx.write_gml), ("a.graphml", nx.write_graphml)]
)
def test_graph_file_matches_link_table(write_file, tmp_path, name, write):
    graph = nx.Graph()
    graph.add_weighted_edges_from([("a", "b", 1), ("a", "c", 5), ("b", "c", 1)], capacity=10)
    write(graph, tmp_path / name)
    network = read_topology(tmp_path / name)
    table_network = read_topology(
        write_file("From,To,OSPF weight,Capacity\na,b,1,10\na,c,5,10\nb,c,1,10\n")
    )
    assert network.link_names == table_network.link_names
    assert not network.routing[network.link_names.index("a->c")].any()
    np.testing.assert_array_equal(network.routing, table_network.routing)
    np.testing.assert_array_equal(network.capacities, table_network.capacities)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("source,target,weight\na,b,1\nb,a,\n", "a.csv", "line 3, column 'weight'"),
        ("source,target,weight\na,b,1\nb,a,0\n", "a.csv", "line 3.* not positive"),
        ("source,target\na,b\nb,a\nb,c\n", "a.csv", "No path leads from 'c'"),
        ("source,target\na,b\nb,c\nc,a\n", "a.csv", "one-way network"),
        ("x,y\na,b\n", "a.csv", "no column 'source'"),
        ("<graphml", "a.graphml", "not valid GraphML"),
        ("graph [", "a.gml", "not valid GML"),
    ],
)
def test_invalid_topology_raises(write_file, text, name, message):
    with pytest.raises(ValueError, match=message):
        read_topology(write_file(text, name))
