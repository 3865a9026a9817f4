"""The size of a junction tree, which is known before any fit."""

import dataclasses
import decimal
from collections.abc import Iterable, Sequence
from typing import Self

import networkx as nx
import numpy as np

from jaxent.execution.precision import as_float, require_concrete
from jaxent.models.marginals.domain import (
    Attributes,
    Domain,
    LevelsLike,
    format_attributes,
    read_attribute_sets,
    read_levels,
)
from jaxent.models.tables.layout import MarginKey
from jaxent.problem.trees.elimination import build_tree
from jaxent.problem.trees.junction_tree import JunctionTree, Scope

DEFAULT_MEMORY_LIMIT = 4e9

# The peak memory of a fit, for each cell, each cell's link to a table, and each marginal's entry.
_BYTES_PER_CELL, _BYTES_PER_LINK, _BYTES_PER_FEATURE = 150, 40, 600
# Indices have 32 bits.
_MAX_CELLS = 2**30
_MAX_NAMED_ITEMS = 15


@dataclasses.dataclass(frozen=True)
class TreeSize:
    """The size of the junction tree for some marginals, as `measure_tree` returns it.

    Attributes:
        cliques: The number of cells of each clique, by its attributes, largest first.
        cell_count: Their sum. The time of a solver step is about proportional to it.
        memory_bytes: An estimate of the peak memory of one fit.

    Example:
        >>> import jaxent
        >>> jaxent.measure_tree([("a", "b"), ("b", "c")], {"a": 4, "b": 3, "c": 2}).cliques
        {('a', 'b'): 12, ('b', 'c'): 6}
    """

    cliques: dict[Attributes, int]
    cell_count: int
    memory_bytes: int

    @classmethod
    def from_tree(cls, tree: JunctionTree, domain: Domain) -> Self:
        """Measure `tree`, whose attributes are those of `domain`."""
        counts = tree.cell_counts
        link_count = sum(counts[clique] for clique in (*tree.owners, *tree.parents[1:]))
        memory_bytes = (
            _BYTES_PER_CELL * sum(counts)
            + _BYTES_PER_LINK * link_count
            + _BYTES_PER_FEATURE * tree.feature_starts[-1]
        )
        order = sorted(range(len(counts)), key=counts.__getitem__, reverse=True)
        cliques = {domain.get_names(sorted(tree.cliques[i])): counts[i] for i in order}
        return cls(cliques, sum(counts), memory_bytes)


def measure_tree(attribute_sets: Iterable[MarginKey], levels: LevelsLike) -> TreeSize:
    """Compute the size of the junction tree that `fit_marginals` would use, without building it.

    Use it to decide whether one more marginal is affordable. The time does not depend on the
    number of cells.

    Args:
        attribute_sets: The attributes of each marginal, and of each entry of `zeros`.
        levels: For each attribute, its number of levels or their labels.

    Returns:
        A `TreeSize`.

    Raises:
        ValueError: An argument is malformed, or `levels` lacks an attribute.

    Example:
        >>> import jaxent
        >>> levels = {"a": 100, "b": 100, "c": 100}
        >>> jaxent.measure_tree([("a", "b"), ("b", "c")], levels).cell_count
        20000
        >>> jaxent.measure_tree([("a", "b"), ("b", "c"), ("a", "c")], levels).cell_count
        1000000
    """
    keys, all_levels = read_attribute_sets(attribute_sets), read_levels(levels)
    domain = Domain(tuple(all_levels), tuple(all_levels.values()))
    scopes = [domain.resolve_scope(key, "attribute_sets") for key in keys]
    return TreeSize.from_tree(build_tree(domain.sizes, scopes), domain)


def require_within_memory(tree: JunctionTree, domain: Domain, memory_limit: float) -> None:
    """Raise `ValueError` if a fit on `tree` would need more than `memory_limit` bytes."""
    require_concrete(memory_limit, "memory_limit")
    limit = as_float(memory_limit, "memory_limit")
    if np.ndim(limit) or not limit > 0:
        raise ValueError(f"memory_limit must be a positive number of bytes, not {memory_limit!r}")
    size = TreeSize.from_tree(tree, domain)
    if size.memory_bytes <= float(limit) and size.cell_count <= _MAX_CELLS:
        return
    clique = max(tree.cliques, key=tree.count_cells)
    causes = [format_attributes(domain.get_names(scope)) for scope in _find_causes(tree, clique)]
    excess = f"and the limit is {_MAX_CELLS:,} cells"
    remedy = "Remove a marginal, or merge levels"
    if size.cell_count <= _MAX_CELLS:
        excess = f"and needs about {size.memory_bytes / 1e9:.3g} GB, above the memory limit of "
        excess += f"{limit / 1e9:.3g} GB"
        remedy = "Remove a marginal, merge levels, or raise the memory limit"
    raise ValueError(
        f"the junction tree has {_format_count(size.cell_count)} cells, {excess}. Its largest "
        f"clique is {_join_names(domain.get_names(sorted(clique)), ' × ')}, with "
        f"{_format_count(tree.count_cells(clique))} cells. It is caused by "
        f"{'the marginals of ' + _join_names(causes, ', ') if causes else 'levels or zeros'}. "
        f"{remedy}"
    )


def _find_causes(tree: JunctionTree, clique: Scope) -> list[Scope]:
    """List the marginals that connect the attributes of `clique`, those inside it first."""
    # In this graph of attributes and marginals, a path between two attributes of the clique lies
    # in a biconnected component that contains both.
    graph = nx.Graph((scope, attribute) for scope in tree.scopes for attribute in scope)
    members = set(clique)
    blocks = (b for b in nx.biconnected_components(graph) if len(b & members) > 1)
    connected = set().union(*blocks)
    causes = [
        scope
        for scope in dict.fromkeys(tree.scopes)
        if scope in connected or len(members.intersection(scope)) >= min(len(clique), 2)
    ]
    return sorted(causes, key=lambda scope: -len(members.intersection(scope)))


def _join_names(names: Sequence[object], separator: str) -> str:
    omitted_count = len(names) - _MAX_NAMED_ITEMS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return separator.join(map(str, names[:_MAX_NAMED_ITEMS])) + suffix


def _format_count(count: int) -> str:
    # The count may exceed the largest float.
    return f"{count:,}" if count < 10**15 else f"{decimal.Decimal(count):.2e}"
