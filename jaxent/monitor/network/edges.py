"""The gravity model, which uses only the counts of traffic that enters or leaves the network."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxent.execution.compile import jit_nestable
from jaxent.execution.precision import entry_point
from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.monitor.network.routing import Routing, RoutingLike
from jaxent.monitor.network.topology import Network
from jaxent.monitor.validation import validate_volumes
from jaxent.pytree import Record, array_field
from jaxent.typing import Array, ArrayLike


class Edges(Record):
    """Where flows enter and leave a network. On the first axis, 0 is ingress and 1 is egress.

    Attributes:
        nodes: The index of each flow's origin and destination.
        links: A mask of the links that count all of a node's ingress or egress, and nothing else.
    """

    nodes: Int[Array, "2 flows"] = array_field(2)
    links: Bool[Array, "2 nodes links"] = array_field(3)

    @classmethod
    def from_network(cls, routing: RoutingLike) -> Self:
        """Build from a `Network` that has nodes, or a matrix whose flows are sorted by origin."""
        matrix = Routing.from_network(routing).matrix
        if isinstance(matrix, jax.core.Tracer):
            raise ValueError("the gravity model needs a routing that is not traced")
        if isinstance(routing, Network) and routing.origins is not None:
            nodes = np.array([routing.origins, routing.destinations])
        else:
            nodes = _infer_endpoints(matrix.shape[1])
        incidence = nodes[:, None] == np.arange(nodes.max() + 1)[:, None]
        flow_counts = incidence.sum(axis=2, keepdims=True)
        links = (
            (incidence @ matrix.T == flow_counts)
            & (matrix.sum(axis=1) == flow_counts)
            & (flow_counts > 0)
        )
        if len(uncounted := np.argwhere(incidence.any(axis=2) & ~links.any(axis=2))):
            direction, node_index = uncounted[0]
            node_names = getattr(routing, "node_names", None) or range(links.shape[1])
            raise ValueError(
                f"the gravity model needs a link that counts all the traffic "
                f"{('entering', 'leaving')[direction]} at node {node_names[node_index]!r}, and "
                "flows that are named 'origin->destination' or are sorted by origin"
            )
        return cls(nodes, links)

    def extract_node_totals(
        self, counts: Array, fallback: Array | float
    ) -> Float[Array, "2 nodes"]:
        """Extract each node's ingress and egress from the counts, or use `fallback` if missing."""
        is_counted = self.links & ~jnp.isnan(counts)
        mean = divide_or_zero(matmul(is_counted, jnp.nan_to_num(counts)), is_counted.sum(axis=2))
        return jnp.where(is_counted.any(axis=2), mean, fallback)

    def sum_by_node(self, flows: Array) -> Float[Array, "2 nodes"]:
        """Sum `flows` by origin and by destination."""
        # A matrix product is deterministic on a GPU, and a scatter-add is not.
        incidence = self.nodes[:, None] == jnp.arange(self.links.shape[1])[:, None]
        return matmul(incidence, flows)

    def compute_gravity_flows(
        self, node_totals: Array, possible: Array | bool
    ) -> Float[Array, " flows"]:
        """Divide each origin's ingress among its `possible` flows, in proportion to egress."""
        origins, destinations = self.nodes
        egress = jnp.where(possible, node_totals[1, destinations], 0)
        ingress = node_totals[0, origins]
        return ingress * divide_or_zero(egress, self.sum_by_node(egress)[0, origins])


@entry_point
def gravity(
    routing: RoutingLike, link_counts: Float[ArrayLike, " links"]
) -> Float[Array, " flows"]:
    """Compute the gravity model's flows from one interval's counts, for example as a `start`.

    The model divides the traffic that enters at each node among the destinations, in proportion to
    the traffic that leaves at each.

    Args:
        routing: A `Network` whose flows are named `origin->destination`, or a routing matrix with
            a flow for every pair of nodes, sorted by origin and then by destination.
        link_counts: Each link's count. A missing (NaN) total of a node is replaced by the mean of
            the other totals.

    Returns:
        The flows. They need not satisfy the counts of internal links.

    Raises:
        ValueError: Some node has no link that counts all of its ingress or egress.

    Example:
        >>> from jaxent import monitor
        >>> network = monitor.Network.from_links([("a", "b")], directed=False)
        >>> monitor.gravity(network, network.routing @ [1, 3, 4, 2]).round(3).tolist()
        [2.0, 2.0, 3.0, 3.0]
    """
    edges = Edges.from_network(routing)
    counts = validate_volumes(link_counts, "link_counts", missing=True, link=edges.links.shape[2])
    return _compute_gravity(edges, counts)


@jit_nestable
def _compute_gravity(edges: Edges, counts: Array) -> Array:
    mean_total = jnp.nan_to_num(jnp.nanmean(edges.extract_node_totals(counts, jnp.nan)))
    return edges.compute_gravity_flows(edges.extract_node_totals(counts, mean_total), True)


def _infer_endpoints(flow_count: int) -> Int[np.ndarray, "2 flows"]:
    """Assume one flow for each ordered pair of nodes, with or without a node's flow to itself."""
    root = math.isqrt(flow_count)
    if flow_count not in (root**2, root * (root + 1)):
        raise ValueError("the gravity model needs a Network with flows named 'origin->destination'")
    return np.argwhere(np.ones((root, root)) if flow_count == root**2 else 1 - np.eye(root + 1)).T
