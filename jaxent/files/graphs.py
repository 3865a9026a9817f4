"""Conversion of a parsed GML or GraphML graph into a list of links."""

from collections.abc import Hashable

import networkx as nx
import numpy as np

from jaxent.files.grids import normalise_text
from jaxent.files.links import (
    CAPACITY_NAMES,
    WEIGHT_NAMES,
    LinkList,
    check_nodes_linked,
    find_attribute,
)
from jaxent.files.numbers import is_missing

_Edge = tuple[str, str, dict[str, object]]


def list_links(graph: nx.MultiGraph, directed: bool | None) -> LinkList:
    """List the links of a graph from `parse_gml` or `parse_graphml`.

    Self-loops are omitted, since no shortest path uses one. Unless `directed` is given, each
    undirected edge of a mixed graph becomes two links.
    """
    names = _assign_node_names(graph)
    edges: list[_Edge] = []
    for source, target, attributes in graph.edges(data=True):
        if source != target:
            edges.append((names[source], names[target], attributes))
            if directed is None and graph.is_directed() and not attributes["directed"]:
                edges.append((names[target], names[source], attributes))
    pairs = [(source, target) for source, target, _ in edges]
    check_nodes_linked(list(names.values()), pairs)
    weights, capacities = (_parse_attribute(edges, n) for n in (WEIGHT_NAMES, CAPACITY_NAMES))
    return LinkList(pairs, weights, capacities, graph.is_directed())


def _assign_node_names(graph: nx.MultiGraph) -> dict[Hashable, str]:
    """Name nodes by label if labels are unique, or else by id. Omit groups that have no edge."""
    names = {
        node: normalise_text(
            str(node if attributes.get("label") is None else attributes["label"])
        ).strip()
        for node, attributes in graph.nodes(data=True)
        if graph.degree(node) or not attributes.get("is_group")
    }
    return names if len(set(names.values())) == len(names) else {n: str(n) for n in names}


def _parse_attribute(edges: list[_Edge], synonyms: tuple[str, ...]) -> np.ndarray | None:
    """Return an attribute's value on each edge, NaN where missing, or None if no edge has one."""
    key = find_attribute(sorted({key for *_, attributes in edges for key in attributes}), synonyms)
    if key is None:
        return None
    values = np.full(len(edges), np.nan)
    for index, (source, target, attributes) in enumerate(edges):
        text = str(attributes.get(key, "")).strip()
        try:
            if not is_missing(text):
                # graph-tool writes doubles in hexadecimal.
                values[index] = float.fromhex(text) if "0x" in text else float(text)
        except (ValueError, OverflowError):
            raise ValueError(
                f"the {key} of link '{source}->{target}' is {text!r}, which is not a number."
            ) from None
    return None if np.isnan(values).all() else values
