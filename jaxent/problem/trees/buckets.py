"""The padded lengths of a tree's arrays. Trees with equal lengths share their executables.

A small tree's first fit is mostly compilation, so its lengths are coarser, and have lower bounds
that make them grow together. A growing set of marginals then needs few executables.
"""

from jaxent.execution.plan import round_up_to_bucket
from jaxent.problem.trees.junction_tree import JunctionTree

_MAX_SMALL_STATES = 2**16
_MIN_CHUNKS, _MIN_FEATURES, _MIN_LENGTH = 8, 128, 64


def round_up_length(length: int) -> int:
    """Round up the length of a vector whose padding costs little, to a power of two."""
    return round_up_to_bucket(max(length, 1), 1, _MIN_LENGTH)


def round_up_chunk_count(chunk_count: int, chunk_size: int) -> int:
    """Round up the number of a tree's chunks."""
    is_small = chunk_count * chunk_size <= _MAX_SMALL_STATES
    return round_up_to_bucket(chunk_count, 1 if is_small else 2, _MIN_CHUNKS)


def round_up_feature_count(feature_count: int) -> int:
    """Round up the number of features."""
    return round_up_to_bucket(feature_count, 2, _MIN_FEATURES)


def get_window_size(chunk_size: int) -> int:
    """Return the size of a `Window`. A vector of tables needs this much padding at its end."""
    return max(chunk_size // 4, 16)


def count_child_links(tree: JunctionTree) -> int:
    """Return the padded number of links from the cliques to their children's separators."""
    return _round_up_link_count(tree, sum(map(tree.count_chunks, tree.parents[1:])), 1)


def count_marginal_links(tree: JunctionTree) -> int:
    """Return the padded number of links from the cliques to the marginals."""
    return _round_up_link_count(tree, sum(map(tree.count_chunks, tree.owners)), 2)


def count_separator_entries(tree: JunctionTree) -> int:
    """Return the padded length of a vector of all separators."""
    entry_count = tree.separator_starts[-1] + get_window_size(tree.chunk_size)
    return round_up_length(max(entry_count, tree.state_count // 16))


def _round_up_link_count(tree: JunctionTree, link_count: int, min_links_per_chunk: int) -> int:
    is_small = tree.state_count <= _MAX_SMALL_STATES
    minimum = min_links_per_chunk * tree.chunk_count if is_small else 1
    return round_up_to_bucket(max(link_count, minimum), 2)
