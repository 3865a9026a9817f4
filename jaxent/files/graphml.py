"""Parser for GraphML: normalises the XML tree into the flat subset that networkx reads."""

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import networkx as nx

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_REQUIRED_ATTRIBUTES = {"key": ["id"], "node": ["id"], "edge": ["source", "target"]}


def parse_graphml(content: bytes | str) -> nx.MultiGraph:
    """Parse GraphML into a multigraph with string attributes, and `directed` on each edge.

    Args:
        content: The document. Bytes are decoded as its XML declaration says.
    """
    try:
        document = _normalise_tree(ElementTree.fromstring(content))
        graph = nx.parse_graphml(ElementTree.tostring(document), force_multigraph=True)
    except (nx.NetworkXError, ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"not valid GraphML: {error}") from None
    except RecursionError:
        raise ValueError("not valid GraphML: its elements are nested too deeply.") from None
    for *_, attributes in graph.edges(data=True):
        attributes["directed"] = attributes["directed"] == "true"
    return graph


def _normalise_tree(root: Element) -> Element:
    """Return a document with one flat graph, string-typed keys and explicit default values."""
    namespace, _, root_name = root.tag.rpartition("}")
    if root_name != "graphml":
        raise ValueError(f"the root element is <{root_name}>, not <graphml>.")
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace + "}")
    _check_structure(root)

    document = Element("graphml", xmlns=_NAMESPACE)
    keys = root.findall("key")
    for key in keys:
        name = key.get("attr.name", key.attrib["id"])
        # networkx merges parallel edges that have the same attribute `key`.
        _add_key_declaration(document, key.attrib["id"], "edge key" if name == "key" else name)
    for name in ("is_group", "directed"):
        _add_key_declaration(document, f"jaxent {name}", name)

    flat_graph = SubElement(document, "graph", edgedefault="undirected")
    for element, is_directed in _iterate_elements(root.findall("graph")[0], False):
        # Edge ids are omitted, since networkx also merges parallel edges that have the same id.
        attributes = {name: element.attrib[name] for name in _REQUIRED_ATTRIBUTES[element.tag]}
        copy = SubElement(flat_graph, element.tag, attributes)
        for key in keys:
            if key.get("for", "all") in (element.tag, "all") and key.findtext("default"):
                SubElement(copy, "data", key=key.attrib["id"]).text = key.findtext("default")
        copy.extend(element.findall("data"))
        if element.tag == "edge":
            SubElement(copy, "data", key="jaxent directed").text = str(is_directed).lower()
            if is_directed:
                flat_graph.set("edgedefault", "directed")
        elif element.find("graph") is not None:
            SubElement(copy, "data", key="jaxent is_group").text = "true"
    return document


def _check_structure(root: Element) -> None:
    if (graph_count := len(root.findall("graph"))) != 1:
        raise ValueError(f"expected one top-level <graph>, but found {graph_count}.")
    for tag in ("hyperedge", "locator"):
        if root.find(f".//{tag}") is not None:
            raise ValueError(f"<{tag}> is not supported. List each link as an <edge>.")
    for tag, names in _REQUIRED_ATTRIBUTES.items():
        for name in names:
            if any(name not in element.attrib for element in root.iter(tag)):
                raise ValueError(f"an element <{tag}> has no attribute {name!r}.")
    for node_id, count in Counter(node.get("id") for node in root.iter("node")).items():
        if count > 1:
            raise ValueError(f"{count} nodes have the id {node_id!r}.")


def _add_key_declaration(document: Element, key_id: str, name: str) -> None:
    SubElement(document, "key", {"id": key_id, "attr.name": name, "attr.type": "string"})


def _iterate_elements(graph: Element, parent_directed: bool) -> Iterator[tuple[Element, bool]]:
    """Yield the nodes and edges of `graph` and its nested graphs, and whether each is directed."""
    edge_default = graph.get("edgedefault")
    directed = parent_directed if edge_default is None else edge_default.lower() == "directed"
    for element in graph:
        if element.tag in ("node", "edge"):
            yield element, element.get("directed", str(directed)).lower() in ("true", "1")
            for nested_graph in element.findall("graph"):
                yield from _iterate_elements(nested_graph, directed)
