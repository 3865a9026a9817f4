import tarfile

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent.files import read_topology
from jaxent.monitor.network.topology import Network
from tests import shared

GML_NODES = 'node [ id 0 label "a" ] node [ id 1 label "b" ] node [ id 2 label "c" ]'
SNDLIB = """?SNDlib native format; type: network; version: 1.0
# NODE SECTION
NODES (
  a ( 1.0 2.0 )
  b (-1.0 2.0)
  c
)
LINKS (
  L1 ( a b ) 40.00 0.00 1.00 0.00 ( 10.00 3.00 40.00 9.00 )
  L2 ( b c ) 0.00 0.00 1.00 0.00 ( )  # No installed capacity.
  L3 ( a c ) 10.00 0.00 5.00 0.00 ()
)
DEMANDS (
  D1 ( a c ) 1 42.00 UNLIMITED
)
"""
TNTP = """<NUMBER OF ZONES> 3
<NUMBER OF NODES> 5
<FIRST THRU NODE> 4
<NUMBER OF LINKS> 9
<ORIGINAL HEADER>~ Init node Term node
<END OF METADATA>

~ init_node term_node capacity length free_flow_time b ;
""" + "".join(
    f"\t{a}\t{b}\t900\t1\t{time}\t0.15;\n"
    for a, b, time in ["121", "211", "231", "321", "140", "410", "439", "349", "451"]
)


def get_route(network, flow):
    fractions = network.routing[:, network.flow_names.index(flow)]
    return {n: f for n, f in zip(network.link_names, fractions, strict=True) if f and "->" in n}


def assert_same_routing(actual, expected):
    assert actual.flow_names == expected.flow_names
    assert sorted(actual.link_names) == sorted(expected.link_names)
    rows = [actual.link_names.index(name) for name in expected.link_names]
    np.testing.assert_allclose(actual.routing[rows], expected.routing, atol=1e-12)


def wrap_graphml(body, keys="", direction="undirected"):
    return f'<graphml>{keys}<graph edgedefault="{direction}">{body}</graph></graphml>'


@given(
    weights=st.lists(st.integers(1, 9), min_size=5, max_size=5),
    exponent=st.integers(-20, 20),
    number_format=st.sampled_from(["{:g}", "{:.0E}", "{:e}", '"{:g}"']),
)
def test_gml_and_graphml_match_links(tmp_path_factory, weights, exponent, number_format):
    pairs = [(0, 1), (0, 1), (1, 2), (0, 2), (2, 3)]
    expected = Network.from_links(pairs, weights, directed=False)
    edges = [
        (*p, number_format.format(w * 10.0**exponent)) for p, w in zip(pairs, weights, strict=True)
    ]
    directory = tmp_path_factory.mktemp("graphs")
    (directory / "a.gml").write_text(
        "graph [ "
        + "".join(f"node [ id {node} ]" for node in range(4))
        + "".join(f"edge [ source {a} target {b} key 0 weight {w} ]" for a, b, w in edges)
        + "]"
    )
    body = "".join(
        f'<edge id="e" source="{a}" target="{b}"><data key="w">{w.strip(chr(34))}</data></edge>'
        for a, b, w in edges
    )
    keys = '<key id="w" for="edge" attr.name="weight" attr.type="int"/>'
    (directory / "a.graphml").write_text(wrap_graphml(body, keys))
    for name in ("a.gml", "a.graphml"):
        assert_same_routing(read_topology(directory / name), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16"])
def test_gml_dialects(write_file, encoding):
    text = """Creator "igraph [ # ]"
    # A comment with one " quote.
    graph
    [ note "two

      lines" _private 1 path "C:\\"
      node [ id 0 label "Zürich &amp; &#220;" x NaN ]
      node [ id 1 label "l&apos;\\"b\\" 1e5" y -Inf ]
      node [ id 2 label "site" isGroup 1 ]
      edge [ source 0 target 1 capacity 1e+10 ] edge [ source 1 target 1 ]
    ]"""
    network = read_topology(write_file(text.encode(encoding), "a.gml"), encoding=encoding)
    assert network.node_names == ("Zürich & Ü", 'l\'"b" 1e5')
    assert list(network.capacities[:2]) == [1e10, 1e10]


@pytest.mark.parametrize("encoding", ["utf-8", "ISO-8859-1", "utf-16"])
@pytest.mark.parametrize("scope", ['for="edge"', 'for="all"', ""])
def test_graphml_encodings_and_key_defaults(write_file, encoding, scope):
    keys = f'<key id="weight" {scope}><default>1</default></key>'
    body = '<edge source="ü" target="b"/><edge source="b" target="c"/>'
    body += '<edge source="ü" target="c"><data key="weight">0x1.8p+1</data></edge>'
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + wrap_graphml(body, keys)
    network = read_topology(write_file(text.encode(encoding), "a.graphml"))
    assert get_route(network, "ü->c") == {"ü->b": 1, "b->c": 1}


def test_graphml_labels_from_yed_and_empty_labels(write_file):
    keys = '<key id="g" for="node" yfiles.type="nodegraphics"/><key id="label" for="node"/>'
    body = """<node id="n0"><data key="g" xmlns:y="http://www.yworks.com/xml/graphml">
        <y:ShapeNode><y:NodeLabel>A &amp; B</y:NodeLabel></y:ShapeNode></data></node>
        <node id="n1"><data key="label"/></node><edge source="n0" target="n1"/>"""
    assert read_topology(write_file(wrap_graphml(body, keys), "a.graphml")).node_names == (
        "",
        "A & B",
    )


def test_mixed_and_nested_graphs(write_file):
    body = """<node id="a"><port name="p"/></node><node id="site"><graph edgedefault="directed">
        <node id="b"/><node id="rack"><graph><node id="c"/></graph></node>
        <edge source="b" target="c"/></graph></node>
        <edge source="b" target="a"/><edge source="c" target="a" directed="true"/>"""
    gml = f"""graph [ {GML_NODES} edge [ source 1 target 0 ]
        edge [ source 1 target 2 directed 1 ] edge [ source 2 target 0 directed 1 ] ]"""
    expected = Network.from_links(map(tuple, ["ab", "ba", "bc", "ca"]))
    assert_same_routing(read_topology(write_file(wrap_graphml(body), "a.graphml")), expected)
    assert_same_routing(read_topology(write_file(gml, "a.gml")), expected)


def test_sndlib_costs_and_capacities(write_file):
    network = read_topology(write_file(SNDLIB, "net.txt"))
    assert get_route(network, "c->a") == {"c->b": 1, "b->a": 1}
    np.testing.assert_array_equal(network.capacities[:6:2], [40, np.nan, 10])
    without_costs = SNDLIB.replace("1.00 0.00", "0 0").replace("5.00", "0")
    assert get_route(read_topology(write_file(without_costs, "net.txt")), "c->a") == {"c->a": 1}


def test_sndlib_links_listed_in_both_directions_are_not_doubled(write_file):
    text = SNDLIB.replace("L3 ( a c )", "L4 ( b a ) 0 0 1 0 ( )\nL3 ( c b )")
    assert read_topology(write_file(text, "net.txt")).link_names[:5] == (
        ("a->b", "b->c", "b->a", "c->b", "in:a")
    )


@pytest.mark.parametrize("name", ["a_net.tntp", "a_net.txt"])
def test_tntp_routes_between_zones_but_not_through_them(write_file, name):
    network = read_topology(write_file(TNTP, name))
    assert network.node_names == ("1", "2", "3")
    assert get_route(network, "1->3") == {"1->4": 1, "4->3": 1}
    assert get_route(network, "1->2") == {"1->2": 1}
    assert get_route(network, "1->1") == {}
    network = read_topology(write_file(TNTP.replace("NODE> 4", "NODE> 1"), name))
    assert get_route(network, "1->3") == {"1->2": 1, "2->3": 1}


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("graph [ node 1 ]", "a.gml", "must be a list"),
        ('graph [\nlabel "a ]', "a.gml", "line 2"),
        (f"graph [ {GML_NODES} edge [ source 0 target 1 ] ]", "a.gml", "'c' has no link"),
        (
            "graph [ node [ id 0 ] node [ id 1 ] edge [ source 0 target 1 cost 1,5 ] ]",
            "a.gml",
            "'1,5'",
        ),
        (wrap_graphml("<hyperedge/>"), "a.graphml", "hyperedge"),
        (wrap_graphml('<edge source="a"/>'), "a.graphml", "no attribute 'target'"),
        ("<graphml><graph/><graph/></graphml>", "a.graphml", "found 2"),
        ("<network/>", "a.xml", "root element is <network>"),
        (SNDLIB.replace("( b c )", "( b d )"), "a.txt", "line 10: the node 'd'"),
        (SNDLIB.replace("5.00", "x"), "a.txt", "line 11: the routing cost 'x'"),
        (SNDLIB[: SNDLIB.index("  L3")], "a.txt", "no closing parenthesis"),
        (TNTP.replace("LINKS> 9", "LINKS> 10"), "a.tntp", "is 10, but 9"),
        ("<NUMBER OF ZONES> 2\nOrigin 1\n", "a_trips.tntp", "line 2.*_net file"),
    ],
)
def test_invalid_graph_file_raises(write_file, text, name, message):
    with pytest.raises(ValueError, match=message):
        read_topology(write_file(text, name))


def test_weight_below_round_off_raises():
    with pytest.raises(ValueError, match="round-off"):
        Network.from_links([(0, 1), (1, 2)], [1e-20, 1], directed=False)


@given(seed=st.integers(0, 1000))
def test_routes_with_non_transit_nodes_are_shortest(seed):
    rng = np.random.default_rng(seed)
    graph = nx.complete_graph(6, nx.DiGraph)
    weights = dict(zip(graph.edges, rng.integers(1, 20, 30), strict=True))
    nx.set_edge_attributes(graph, weights, "weight")
    network = Network.from_links(
        weights, list(weights.values()), endpoints=[1, 3, 4], non_transit_nodes=[0, 3]
    )
    lengths = np.array(list(weights.values())) @ network.routing[:30]
    for name, length in zip(network.flow_names, lengths, strict=True):
        a, b = map(int, name.split("->"))
        expected = nx.dijkstra_path_length(graph.subgraph({1, 2, 4, 5, a, b}), a, b)
        assert length == pytest.approx(expected)


def test_topology_zoo_formats_agree(tmp_path):
    names = ("Airtel", "Garr201201", "Geant2012")
    with tarfile.open(shared.get_path("data/topologies/topology_zoo.tar.gz")) as archive:
        for entry in archive:
            if (name := entry.name.rpartition("/")[2]).partition(".")[0] in names:
                (tmp_path / name).write_bytes(archive.extractfile(entry).read())
    for name in names:
        assert_same_routing(*(read_topology(tmp_path / f"{name}.{s}") for s in ("gml", "graphml")))
