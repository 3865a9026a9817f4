"""Draws rows from a junction tree, one attribute at a time.

The rows are grouped by the attributes that the next one depends on. Each group gets a count for
each level, and its rows take those levels in a random order.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int

from jaxent.problem.trees.junction_tree import JunctionTree

_Counts: TypeAlias = Int[np.ndarray, "groups levels"]
_Weights: TypeAlias = Float[np.ndarray, "groups levels"]
_GroupSizes: TypeAlias = Int[np.ndarray, " groups"]

Allocator: TypeAlias = Callable[[_Weights, _GroupSizes, np.random.Generator], _Counts]
"""Divides the rows of each group among the levels, in proportion to the weights on average."""

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def _draw_counts(weights: _Weights, sizes: _GroupSizes, rng: np.random.Generator) -> _Counts:
    return rng.multinomial(sizes, weights / weights.sum(axis=1, keepdims=True))


def _round_counts(weights: _Weights, sizes: _GroupSizes, rng: np.random.Generator) -> _Counts:
    """Round each expected count up or down, by systematic sampling."""
    cumulative = weights.cumsum(axis=1)
    # Each offset is uniform. They are evenly spread, so the errors of adjacent groups cancel.
    offsets = (rng.random() + _GOLDEN_RATIO * np.arange(len(sizes))) % 1
    stops = cumulative / cumulative[:, -1:] * sizes[:, None] + offsets[:, None]
    return np.diff(np.minimum(stops.astype(int), sizes[:, None]), axis=1, prepend=0)


ALLOCATORS: dict[str, Allocator] = {"round": _round_counts, "independent": _draw_counts}


def sample_codes(
    tree: JunctionTree,
    masses: Float[np.ndarray, " states"],
    row_count: int,
    allocate: Allocator,
    rng: np.random.Generator,
) -> Int[np.ndarray, "attributes rows"]:
    """Draw the level index of every attribute in each of `row_count` rows."""
    codes = np.empty((len(tree.sizes), row_count), np.min_scalar_type(max(tree.sizes)))
    for index, (clique, separator) in enumerate(zip(tree.cliques, tree.separators, strict=True)):
        groups = np.zeros(row_count, int)
        for attribute in separator:
            groups = groups * tree.sizes[attribute] + codes[attribute]
        table = np.asarray(tree.get_table(masses, index))
        for axis in reversed(range(len(clique) - len(separator))):
            attribute = clique[axis]
            weights = table.sum(tuple(range(axis))).reshape(tree.sizes[attribute], -1).T
            levels = _draw_levels(weights, groups, allocate, rng)
            codes[attribute] = levels
            groups += len(weights) * levels
    return codes


def _draw_levels(
    weights: _Weights,
    groups: Int[np.ndarray, " rows"],
    allocate: Allocator,
    rng: np.random.Generator,
) -> Int[np.ndarray, " rows"]:
    group_sizes = np.bincount(groups)
    occupied = np.flatnonzero(group_sizes)
    counts = allocate(weights[occupied], group_sizes[occupied], rng)
    order = rng.permutation(len(groups))
    # NumPy's stable sort of 16-bit keys takes linear time.
    keys = groups.astype(np.min_scalar_type(len(weights)))[order]
    levels = np.empty_like(groups)
    sorted_levels = np.tile(np.arange(weights.shape[1]), len(occupied)).repeat(counts.ravel())
    levels[order[keys.argsort(kind="stable")]] = sorted_levels
    return levels
