"""The routing matrix of a network, with the names of its links, flows and nodes."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.sparse.csgraph import shortest_path

from jaxent.monitor.conversion import convert_to_floats, convert_to_list, is_real_number
from jaxent.validation import require_finite, validate_integer

MAX_ROUTING_ENTRIES = 200_000_000
ARROW = "->"

# Paths whose lengths differ only by round-off, such as 0.1 + 0.2 and 0.3, cost the same.
_TIE_TOLERANCE = 1e-12


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A routing matrix with named links and flows. Build one with a class method.

    A *flow* is the traffic from one node to another, and a *link* is anything that has a counter.

    Attributes:
        routing: The fraction of each flow that crosses each link, shape `(links, flows)`.
        link_names: `a->b` for an internal link; `in:a` and `out:a` for traffic entering and
            leaving the network at `a`.
        flow_names: `origin->destination`.
        node_names: The nodes. Empty if the flows' names do not give them.
        origins: Each flow's first node, as an index into `node_names`, or None.
        destinations: Each flow's last node, as an index into `node_names`, or None.
        capacities: Each link's capacity in any unit, NaN where unknown.

    Example:
        >>> from jaxent import monitor
        >>> network = monitor.Network.from_links([("a", "b")], directed=False)
        >>> network.link_names
        ('a->b', 'b->a', 'in:a', 'out:a', 'in:b', 'out:b')
        >>> network.flow_names
        ('a->a', 'a->b', 'b->a', 'b->b')
    """

    routing: Float[np.ndarray, "links flows"]
    link_names: tuple[str, ...]
    flow_names: tuple[str, ...]
    node_names: tuple[str, ...]
    origins: Int[np.ndarray, " flows"] | None
    destinations: Int[np.ndarray, " flows"] | None
    capacities: Float[np.ndarray, " links"]

    def __post_init__(self) -> None:
        for array in (self.routing, self.origins, self.destinations, self.capacities):
            if array is not None:
                array.setflags(write=False)

    def __repr__(self) -> str:
        nodes = f"{len(self.node_names)} nodes, " if self.node_names else ""
        return f"Network({nodes}{len(self.link_names)} links, {len(self.flow_names)} flows)"

    @classmethod
    def from_routing(
        cls,
        routing: ArrayLike,
        link_names: Iterable[str] | None = None,
        flow_names: Iterable[str] | None = None,
        capacities: ArrayLike | None = None,
    ) -> Self:
        """Build a network from a routing matrix.

        Args:
            routing: The fraction of each flow that crosses each link, shape `(links, flows)`.
                Only the published estimator accepts negative entries.
            link_names: Distinct names. By default `link0`, `link1` and so on.
            flow_names: Distinct names. By default `flow0`, `flow1` and so on. Names of the form
                `origin->destination` also define the nodes.
            capacities: Each link's capacity, NaN where unknown.

        Returns:
            A network with a read-only copy of the matrix.

        Raises:
            ValueError: An entry is not finite, or the names do not fit the matrix.
        """
        matrix = convert_to_floats(routing, "routing")
        if matrix.ndim != 2 or not matrix.size:
            raise ValueError(f"The routing must be links × flows, but has shape {matrix.shape}.")
        links = _validate_names(link_names, len(matrix), "link")
        flows = _validate_names(flow_names, matrix.shape[1], "flow")
        require_finite(
            matrix,
            "routing",
            lambda link, flow: f"flow {flows[flow]!r} on link {links[link]!r}",
        )
        link_capacities = _validate_link_values(capacities, links, "capacity", default=np.nan)
        return cls(matrix, links, flows, *_parse_endpoints(flows), link_capacities)

    @classmethod
    def from_links(
        cls,
        links: Iterable[Sequence[object]],
        weights: ArrayLike | None = None,
        capacities: ArrayLike | None = None,
        *,
        directed: bool = True,
        split: bool = True,
        self_flows: bool = True,
        endpoints: Iterable[object] | None = None,
        non_transit_nodes: Iterable[object] = (),
    ) -> Self:
        """Build a network with a flow between every two nodes, routed along the shortest paths.

        Nodes are sorted by name, with `r2` before `r10`, and flows by origin, then destination.
        The rows are the links as given, then `in:` and `out:` for each node. A second link from
        `a` to `b` is named `a->b#2`.

        Args:
            links: `(source, target)` pairs.
            weights: Each link's positive cost. By default, paths have the fewest hops.
            capacities: Each link's capacity, NaN where unknown.
            directed: If false, each link is followed by an added link in the reverse direction.
            split: Whether each node divides a flow evenly among its next links of equal cost
                (ECMP). If false, it uses the link to the first node in sorted order.
            self_flows: Whether each node has a flow to itself.
            endpoints: The nodes at which flows start and end; by default, all. Only these are in
                `node_names` and have `in:` and `out:` rows.
            non_transit_nodes: Nodes that a path may start or end at, but not pass through.

        Returns:
            The network.

        Raises:
            ValueError: Some endpoint cannot reach another, or the routing matrix would have more
                than 200 million entries.
        """
        pairs = _validate_pairs(links)
        names = _build_link_names(pairs)
        costs = _validate_link_values(weights, names, "weight", default=1.0)
        link_capacities = _validate_link_values(capacities, names, "capacity", default=np.nan)
        if not directed:
            pairs = [link for a, b in pairs for link in ((a, b), (b, a))]
            names, costs, link_capacities = (
                _build_link_names(pairs),
                costs.repeat(2),
                link_capacities.repeat(2),
            )

        nodes = sorted({node for pair in pairs for node in pair}, key=_get_natural_sort_key)
        node_indices = {node: i for i, node in enumerate(nodes)}
        endpoint_indices = _find_nodes(
            nodes if endpoints is None else endpoints, "endpoints", node_indices
        )
        if not len(endpoint_indices):
            raise ValueError("endpoints must contain at least one node.")
        _check_size(len(nodes), len(pairs), len(endpoint_indices))
        # Links into a non-transit node end at a copy of it that has no outgoing links.
        non_transit_indices = _find_nodes(non_transit_nodes, "non_transit_nodes", node_indices)
        arrival_indices = np.arange(len(nodes))
        arrival_indices[non_transit_indices] = len(nodes) + np.arange(len(non_transit_indices))
        sources, targets = np.array([(node_indices[a], node_indices[b]) for a, b in pairs]).T
        targets = arrival_indices[targets]
        distances = _compute_distances(
            len(nodes) + len(non_transit_indices),
            sources,
            targets,
            costs,
            arrival_indices[endpoint_indices],
        )

        nodes = [nodes[i] for i in endpoint_indices]
        is_distinct = ~np.eye(len(nodes), dtype=bool)
        if len(
            unreachable := np.argwhere(np.isinf(distances[:, endpoint_indices].T) & is_distinct)
        ):
            origin, destination = (nodes[i] for i in unreachable[0])
            raise ValueError(
                f"No path leads from {origin!r} to {destination!r}. Is a link, or its reverse, "
                "missing?"
            )
        origins, destinations = np.nonzero(is_distinct | self_flows)
        flows = np.arange(len(origins))
        routing = np.zeros((len(pairs) + 2 * len(nodes), len(flows)))
        for index, distance in enumerate(distances):
            is_routed = (destinations == index) & (origins != index)
            routing[: len(pairs), is_routed] = _compute_fractions(
                distance, sources, targets, costs, endpoint_indices[origins[is_routed]], split
            )
        routing[len(pairs) + 2 * origins, flows] = 1
        routing[len(pairs) + 2 * destinations + 1, flows] = 1

        names += [f"{side}:{node}" for node in nodes for side in ("in", "out")]
        flow_names = tuple(nodes[origins[j]] + ARROW + nodes[destinations[j]] for j in flows)
        link_capacities = np.append(link_capacities, np.full(2 * len(nodes), np.nan))
        link_names = _validate_names(names, len(routing), "link")
        return cls(
            routing, link_names, flow_names, tuple(nodes), origins, destinations, link_capacities
        )

    @classmethod
    def random(
        cls, nodes: int, seed: int = 0, *, degree: float = 3.0, self_flows: bool = False
    ) -> Self:
        """Generate a connected network of two-way links with weights from 1 to 10.

        Args:
            nodes: The number of nodes, at least 2.
            seed: The random seed.
            degree: The mean number of neighbours, clipped to the range of connected networks.
            self_flows: Whether each node has a flow to itself.

        Returns:
            The network, with nodes named `n0`, `n1` and so on.
        """
        nodes, seed = validate_integer(nodes, "nodes", minimum=2), validate_integer(seed, "seed")
        if not is_real_number(degree) or not np.isfinite(degree):
            raise ValueError(f"degree must be a finite number, not {degree!r}")
        edge_count = min(round(degree * nodes / 2), nodes * (nodes - 1) // 2)
        _check_size(nodes, 2 * max(edge_count, nodes - 1), nodes)
        rng = np.random.default_rng(seed)
        edges = {(int(rng.integers(node)), node) for node in range(1, nodes)}  # A spanning tree.
        while len(edges) < edge_count:
            a, b = sorted(rng.choice(nodes, 2, replace=False).tolist())
            edges.add((a, b))
        links = [(f"n{a}", f"n{b}") for a, b in sorted(edges)]
        weights = rng.integers(1, 11, len(links))
        return cls.from_links(links, weights, directed=False, self_flows=self_flows)


def _find_nodes(nodes: Iterable[object], name: str, node_indices: dict[str, int]) -> np.ndarray:
    """Return the sorted indices of `nodes`, which is the argument `name`."""
    node_names = [str(node) for node in convert_to_list(nodes, name)]
    if unknown_names := [node for node in node_names if node not in node_indices]:
        raise ValueError(f"The node {unknown_names[0]!r} has no link.")
    return np.unique(np.array([node_indices[node] for node in node_names], int))


def _compute_distances(
    node_count: int,
    sources: np.ndarray,
    targets: np.ndarray,
    costs: np.ndarray,
    destinations: np.ndarray,
) -> np.ndarray:
    """Return the distance to each destination from each node, shape `(destinations, nodes)`."""
    reverse_costs = np.full((node_count, node_count), np.inf)
    # The graph routines treat a dense entry near zero as a missing link.
    np.minimum.at(reverse_costs, (targets, sources), costs / costs.min())
    return shortest_path(reverse_costs, method="D", indices=destinations) * costs.min()


def _compute_fractions(
    distance: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    costs: np.ndarray,
    origins: np.ndarray,
    split: bool,
) -> np.ndarray:
    """Return the fraction of each origin's flow on each link, given the distances to the target."""
    source_distance, target_distance = distance[sources], distance[targets]
    next_hops = np.flatnonzero(
        (target_distance < source_distance)
        & (target_distance + costs <= source_distance * (1 + _TIE_TOLERANCE))
    )
    if not np.isin(
        np.flatnonzero(np.isfinite(distance) & (distance > 0)), sources[next_hops]
    ).all():
        raise ValueError(
            f"The weights range from {costs.min():g} to {costs.max():g}, so the smallest is lost "
            "in the round-off of a path's length."
        )
    if not split:
        next_hops = next_hops[np.argsort(targets[next_hops], kind="stable")]
        next_hops = next_hops[np.unique(sources[next_hops], return_index=True)[1]]
    split_fractions = np.zeros(len(costs))
    split_fractions[next_hops] = 1 / np.bincount(sources[next_hops])[sources[next_hops]]

    # Each hop reduces the distance, so the conservation equations are triangular in that order.
    rank = np.argsort(np.argsort(-distance))
    identity = np.eye(len(distance))
    balance = identity.copy()
    np.subtract.at(balance, (rank[targets], rank[sources]), split_fractions)
    node_traffic = solve_triangular(balance, identity[:, rank[origins]], lower=True)
    return split_fractions[:, None] * node_traffic[rank[sources]]


def _validate_pairs(links: Iterable[Sequence[object]]) -> list[tuple[str, str]]:
    pairs = []
    for link in convert_to_list(links, "links"):
        is_sequence = np.iterable(link) and not isinstance(link, str | Set | Mapping)
        nodes = [str(node) for node in link] if is_sequence else []
        if len(nodes) != 2 or nodes[0] == nodes[1]:
            raise ValueError(f"The link {link!r} is not a pair of two different nodes.")
        pairs.append((nodes[0], nodes[1]))
    if not pairs:
        raise ValueError("A network needs at least one link.")
    return pairs


def _check_size(node_count: int, link_count: int, endpoint_count: int) -> None:
    entry_count = max((link_count + 2 * endpoint_count) * endpoint_count**2, 4 * node_count**2)
    if entry_count > MAX_ROUTING_ENTRIES:
        raise ValueError(
            f"{node_count:,} nodes and {link_count:,} links need a routing matrix above the "
            f"limit of {MAX_ROUTING_ENTRIES:,} entries."
        )


def _build_link_names(pairs: list[tuple[str, str]]) -> list[str]:
    occurrences: Counter[tuple[str, str]] = Counter()
    names = []
    for pair in pairs:
        occurrences[pair] += 1
        names.append(ARROW.join(pair) + (f"#{occurrences[pair]}" if occurrences[pair] > 1 else ""))
    return names


def _validate_names(inputs: Iterable[str] | None, count: int, noun: str) -> tuple[str, ...]:
    if inputs is None:
        return tuple(f"{noun}{i}" for i in range(count))
    names = tuple(map(str, convert_to_list(inputs, f"{noun}_names")))
    if len(names) != count:
        raise ValueError(f"The routing has {count} {noun}s, but there are {len(names)} names.")
    name, occurrence_count = Counter(names).most_common(1)[0]
    if occurrence_count > 1:
        raise ValueError(f"{occurrence_count} {noun}s are named {name!r}.")
    return names


def _validate_link_values(
    inputs: ArrayLike | None, links: Sequence[str], noun: str, default: float
) -> np.ndarray:
    """Return a positive value for each link. NaN is allowed only if it is the `default`."""
    if inputs is None:
        return np.full(len(links), default)
    values = convert_to_floats(inputs, f"The {noun} of each link")
    if values.shape != (len(links),):
        raise ValueError(f"Give one {noun} for each of {len(links)} links, not {values.shape}.")
    is_valid = (np.isfinite(values) & (values > 0)) | (np.isnan(values) & np.isnan(default))
    if not is_valid.all():
        i = is_valid.argmin()
        raise ValueError(f"The {noun} of link {links[i]!r} is {values[i]}, but must be positive.")
    return values


def _parse_endpoints(
    flow_names: Sequence[str],
) -> tuple[tuple[str, ...], np.ndarray | None, np.ndarray | None]:
    """Return the node names, origins and destinations, if all flows are named `a->b`."""
    pairs = [name.split(ARROW) for name in flow_names]
    if any(len(pair) != 2 for pair in pairs):
        return (), None, None
    node_indices: dict[str, int] = {}
    indices = [
        [node_indices.setdefault(node.strip(), len(node_indices)) for node in pair]
        for pair in pairs
    ]
    origins, destinations = np.array(indices).T
    return tuple(node_indices), origins, destinations


def _get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
