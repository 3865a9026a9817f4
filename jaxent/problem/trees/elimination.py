"""Builds a junction tree by greedy variable elimination.

networkx's own heuristics ignore the attributes' sizes, and take quadratic time on a long chain.
"""

import heapq
import itertools
import math
from collections.abc import Sequence

import networkx as nx

from jaxent.problem.trees.buckets import round_up_chunk_count
from jaxent.problem.trees.junction_tree import JunctionTree, Scope, index_by_attribute

# A clique with more attributes than this is too large to store, so its fill-in is not counted.
_MAX_SCORED_DEGREE = 32
_CHUNK_SIZES = [2**exponent for exponent in range(6, 14)]
# One iteration of a loop over chunks has the fixed cost of this many cells.
_CHUNK_OVERHEAD = 200


def build_tree(
    sizes: Sequence[int], scopes: Sequence[Scope], extra_scopes: Sequence[Scope] = ()
) -> JunctionTree:
    """Build a small junction tree. No array is allocated, so any size is safe.

    Args:
        sizes: The number of levels of each attribute.
        scopes: The attributes of each marginal.
        extra_scopes: Further sets of attributes that must each lie in one clique.
    """
    graph = nx.empty_graph(len(sizes))
    for scope in (*scopes, *extra_scopes):
        graph.add_edges_from(itertools.combinations(scope, 2))

    def count_cells(clique: set[int]) -> int:
        return math.prod(sizes[attribute] for attribute in clique)

    cliques = _find_cliques(graph, sizes, prefers_fill=True)
    if max(map(len, cliques)) <= _MAX_SCORED_DEGREE:
        alternative = _find_cliques(graph, sizes, prefers_fill=False)
        cliques = min(cliques, alternative, key=lambda cliques: sum(map(count_cells, cliques)))
    cell_counts = list(map(count_cells, cliques))
    tree = _connect_cliques(cliques, cell_counts, len(sizes))
    order = list(nx.dfs_preorder_nodes(tree, 0))
    positions = {clique: position for position, clique in enumerate(order)}
    parents = [next(tree.predecessors(clique), -1) for clique in order]

    def order_attributes(clique: int, parent: int) -> Scope:
        separator = cliques[clique] & cliques[parent] if parent >= 0 else set()
        return *sorted(cliques[clique] - separator), *sorted(separator)

    def count_chunks(chunk_size: int) -> int:
        return sum(-(-count // chunk_size) for count in cell_counts)

    chunk_size = min(_CHUNK_SIZES, key=lambda size: count_chunks(size) * (size + _CHUNK_OVERHEAD))
    return JunctionTree(
        tuple(sizes),
        tuple(scopes),
        tuple(map(order_attributes, order, parents)),
        tuple(positions.get(parent, -1) for parent in parents),
        chunk_size,
        round_up_chunk_count(count_chunks(chunk_size) + 1, chunk_size),
    )


def _find_cliques(graph: nx.Graph, sizes: Sequence[int], prefers_fill: bool) -> list[set[int]]:
    """Return the maximal cliques of a triangulation of `graph`, in running-intersection order.

    Each step eliminates the attribute that adds the fewest edges, if `prefers_fill`, and otherwise
    the one whose clique has the fewest cells.
    """
    neighbours = {attribute: set(graph[attribute]) for attribute in graph}

    def compute_cost(attribute: int) -> tuple[float, float, int]:
        adjacent = neighbours[attribute]
        if len(adjacent) > _MAX_SCORED_DEGREE:
            return math.inf, len(adjacent), attribute
        fill_count = sum(len(adjacent - neighbours[other]) - 1 for other in adjacent)
        cell_count = sizes[attribute] * math.prod(sizes[other] for other in adjacent)
        # An attribute that adds no edge is always safe to eliminate.
        if prefers_fill or not fill_count:
            return fill_count, cell_count, attribute
        return cell_count, fill_count, attribute

    costs = {attribute: compute_cost(attribute) for attribute in graph}
    queue, eliminated = sorted(costs.values()), []
    while neighbours:
        cost = heapq.heappop(queue)
        if costs.get(attribute := cost[-1]) != cost:
            continue
        del costs[attribute]
        adjacent = neighbours.pop(attribute)
        eliminated.append((attribute, frozenset(adjacent)))
        for other in adjacent:
            neighbours[other] |= adjacent
            neighbours[other] -= {attribute, other}
        changed = set(adjacent)
        if 0 < cost[0] < math.inf:
            # A new edge also lowers the fill-in of each attribute that is adjacent to both ends.
            for first, second in itertools.combinations(adjacent, 2):
                if len(neighbours[first]) <= _MAX_SCORED_DEGREE:
                    changed |= neighbours[first] & neighbours[second]
        for other in changed:
            costs[other] = compute_cost(other)
            heapq.heappush(queue, costs[other])

    cliques: list[frozenset[int]] = []
    index_by_clique: dict[frozenset[int], int] = {}
    for attribute, separator in reversed(eliminated):
        # A clique that equals the separator is not maximal, so the new one replaces it.
        index = index_by_clique.pop(separator, len(cliques))
        cliques[index : index + 1] = [separator | {attribute}]
        index_by_clique[cliques[index]] = index
    return list(map(set, cliques))


def _connect_cliques(
    cliques: Sequence[set[int]], cell_counts: Sequence[int], attribute_count: int
) -> nx.DiGraph:
    """Attach each clique to the smallest earlier one that contains its separator."""
    tree = nx.empty_graph(len(cliques), nx.DiGraph)
    by_attribute = index_by_attribute(cliques, attribute_count)
    for index, clique in enumerate(cliques[1:], 1):
        separator = {attribute for attribute in clique if by_attribute[attribute][0] < index}
        candidates: Sequence[int] = range(index)
        if separator:
            shortest = min((by_attribute[attribute] for attribute in separator), key=len)
            candidates = [i for i in shortest if i < index and separator <= cliques[i]]
        tree.add_edge(min(candidates, key=cell_counts.__getitem__), index)
    return tree
