"""The topology reader, for tables of links, GraphML, GML, SNDlib's native format and TNTP."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Unpack

import numpy as np

from jaxent.files import sndlib, tntp
from jaxent.files.arguments import TableOptions, check_table_options
from jaxent.files.grids import SPREADSHEET_SUFFIXES, get_format_suffix, read_bytes, read_text
from jaxent.files.links import CAPACITY_NAMES, WEIGHT_NAMES, LinkList, find_attribute
from jaxent.files.reading import read_table
from jaxent.files.table import Table
from jaxent.files.totals import classify_rows, is_total_label
from jaxent.monitor.network.topology import Network
from jaxent.serialization.storage import PathLike

_SOURCE_NAMES = ("source", "src", "from", "origin")
_TARGET_NAMES = ("target", "dst", "to", "destination")


def read_topology(
    path: PathLike,
    *,
    directed: bool | None = None,
    split: bool = True,
    self_flows: bool = True,
    **options: Unpack[TableOptions],
) -> Network:
    r"""Read a network's links, and route a flow between every two nodes on the shortest paths.

    In a TNTP network, flows run only between zones.

    Args:
        path: A `.graphml` or `.gml` file, an SNDlib or TNTP network, or a table with the columns
            `source` and `target`, and optionally `weight` and `capacity`.
        directed: Whether each link is one-way. By default, a graph file determines it, and a
            table's links are one-way if any of them is also listed in reverse.
        split: Whether each node divides a flow evenly among its outgoing links that are on a
            shortest path. If false, it uses the link to the first such node by name.
        self_flows: Whether each node has a flow to itself.
        **options: Keyword arguments for `read_table`. `encoding` applies to every text format.

    Returns:
        The routing matrix, with the names of the links, flows and nodes.

    Raises:
        ValueError: The file is invalid, the direction of its links is ambiguous, or some node
            cannot be reached from another.

    Example:
        >>> import pathlib, tempfile
        >>> from jaxent import files
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "links.csv")
        ...     _ = path.write_text("source,target\na,b\nb,c\n")
        ...     network = files.read_topology(path, self_flows=False)
        >>> network.flow_names
        ('a->b', 'a->c', 'b->a', 'b->c', 'c->a', 'c->b')
    """
    check_table_options(options)
    parse = _load_parser(path, directed, options.get("encoding", "utf-8"))
    if parse is None:
        links = _read_table_links(path, directed, options)
    else:
        with _add_path_to_errors(path):
            links = parse()
    with _add_path_to_errors(path):
        return Network.from_links(
            links.pairs,
            links.weights,
            links.capacities,
            directed=links.directed if directed is None else directed,
            split=split,
            self_flows=self_flows,
            endpoints=links.endpoints,
            non_transit_nodes=links.non_transit_nodes,
        )


@contextlib.contextmanager
def _add_path_to_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _load_parser(
    path: PathLike, directed: bool | None, encoding: str
) -> Callable[[], LinkList] | None:
    """Return the parser for the file's format, bound to its content, or None for a table."""
    suffix = get_format_suffix(path)
    if suffix in SPREADSHEET_SUFFIXES:
        return None
    if suffix in (".gml", ".graphml", ".xml"):
        from jaxent.files import gml, graphml, graphs  # networkx is slow to import.

        if suffix == ".gml":
            text = read_text(path, encoding)
            return lambda: graphs.list_links(gml.parse_gml(text), directed)
        content = read_bytes(path) if encoding == "utf-8" else read_text(path, encoding)
        return lambda: graphs.list_links(graphml.parse_graphml(content), directed)
    text = read_text(path, encoding)
    if sndlib.SIGNATURE.match(text):
        return functools.partial(sndlib.parse_sndlib, text)
    if suffix == ".tntp" or tntp.SIGNATURE.match(text):
        return functools.partial(tntp.parse_tntp, text)
    return None


def _read_table_links(path: PathLike, directed: bool | None, options: TableOptions) -> LinkList:
    import networkx as nx

    options = {**options, "keep_totals": True}
    table = read_table(path, **options)
    source, target = table.first_of(*_SOURCE_NAMES), table.first_of(*_TARGET_NAMES)
    if not (source and target):
        options["columns"] = ["source", "target"]
        table = read_table(path, **options)
        source, target = "source", "target"
    table = _drop_link_totals(table, source, target)
    sources, targets = table.labels(source), table.labels(target)
    table.require(target, sources != targets, "is also the link's source")
    pairs = list(zip(sources, targets, strict=True))

    with _add_path_to_errors(path):
        weight_column = find_attribute(table.columns, WEIGHT_NAMES)
        capacity_column = find_attribute(table.columns, CAPACITY_NAMES)
    weights = capacities = None
    if weight_column and not np.isnan(table.numbers(weight_column, missing=True)).all():
        weights = table.numbers(weight_column)
        table.require(weight_column, weights > 0, "is not positive")
    if capacity_column:
        capacities = table.numbers(capacity_column, missing=True)
        table.require(capacity_column, ~(capacities <= 0), "is not positive")

    has_reverse_links = not set(pairs).isdisjoint((b, a) for a, b in pairs)
    if directed is None and not has_reverse_links and nx.is_strongly_connected(nx.DiGraph(pairs)):
        raise ValueError(
            f"{path} lists no link in reverse, but is connected as a one-way network. List both "
            "directions of each link, or specify whether the links are directed."
        )
    return LinkList(pairs, weights, capacities, has_reverse_links)


def _drop_link_totals(table: Table, source: str, target: str) -> Table:
    """Drop the total rows that cannot be links. A node may have a name such as `Total`."""
    labels = np.array([table.labels(name, missing=True) for name in (source, target)])
    has_total_label = np.vectorize(is_total_label)(labels)
    is_link = labels.astype(bool).all(axis=0) & (labels[0] != labels[1])
    is_total = has_total_label.any(axis=0) & ~is_link
    is_ambiguous = classify_rows(table).is_total & has_total_label & is_link
    for name, mask in zip((source, target), is_ambiguous, strict=True):
        table.require(name, ~mask, "may be a node or a subtotal. Rename the node or delete the row")
    return table.select_rows(~is_total)
