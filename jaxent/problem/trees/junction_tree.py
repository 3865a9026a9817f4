"""The structure of a junction tree, and the layout of its cells in one flat vector."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxent.typing import Array

Scope: TypeAlias = tuple[int, ...]
"""The attribute index of each axis of a table."""


@dataclasses.dataclass(frozen=True)
class JunctionTree:
    """A tree of cliques, in which the cliques that contain any one attribute are connected.

    The states of a problem on the tree are the cells of its cliques. Each clique is stored in C
    order, and padded to a multiple of `chunk_size` cells. A traversal is a loop over such chunks,
    so its compiled program does not depend on the number or the shapes of the cliques.

    Attributes:
        sizes: The number of levels of each attribute.
        scopes: The attributes of each marginal.
        cliques: The attributes of each clique, in depth-first order. Those of its separator, which
            it shares with its parent, come last.
        parents: The index of each clique's parent, or -1 for the root. Independent groups of
            attributes are joined by empty separators.
        chunk_size: The number of cells in a chunk.
        chunk_count: The number of chunks. The last one belongs to no clique.
    """

    sizes: tuple[int, ...]
    scopes: tuple[Scope, ...]
    cliques: tuple[Scope, ...]
    parents: tuple[int, ...]
    chunk_size: int
    chunk_count: int

    @property
    def state_count(self) -> int:
        """The number of cells, including the padding."""
        return self.chunk_count * self.chunk_size

    @cached_property
    def separators(self) -> list[Scope]:
        """The attributes that each clique shares with its parent."""
        return [
            tuple(a for a in clique if parent >= 0 and a in self.cliques[parent])
            for clique, parent in zip(self.cliques, self.parents, strict=True)
        ]

    @cached_property
    def cell_counts(self) -> list[int]:
        """The number of cells of each clique."""
        return list(map(self.count_cells, self.cliques))

    @cached_property
    def chunk_starts(self) -> list[int]:
        """The first chunk of each clique, followed by the number of chunks in use."""
        return compute_starts(-(-count // self.chunk_size) for count in self.cell_counts)

    @cached_property
    def feature_starts(self) -> list[int]:
        """The first feature of each marginal, followed by the number of features."""
        return compute_starts(map(self.count_cells, self.scopes))

    @cached_property
    def separator_starts(self) -> list[int]:
        """The first entry of each separator in a vector of all of them, followed by its length."""
        return compute_starts(map(self.count_cells, self.separators))

    @cached_property
    def owners(self) -> list[int]:
        """The smallest clique that contains each marginal."""
        return list(map(self.find_clique, self.scopes))

    @cached_property
    def cliques_by_attribute(self) -> list[list[int]]:
        """The indices of the cliques that contain each attribute, in increasing order."""
        return index_by_attribute(self.cliques, len(self.sizes))

    @property
    def is_decomposable(self) -> bool:
        """Whether every clique is a marginal, so that the targets are the masses of its cells."""
        return set(map(frozenset, self.cliques)) <= set(map(frozenset, self.scopes))

    def get_shape(self, scope: Iterable[int]) -> tuple[int, ...]:
        """Return the shape of a table over `scope`."""
        return tuple(self.sizes[attribute] for attribute in scope)

    def count_cells(self, scope: Iterable[int]) -> int:
        """Count the cells of a table over `scope`."""
        return math.prod(self.get_shape(scope))

    def count_chunks(self, clique: int) -> int:
        """Count the chunks of the clique at this index."""
        return self.chunk_starts[clique + 1] - self.chunk_starts[clique]

    def find_clique(self, scope: Scope) -> int:
        """Return the index of the smallest clique that contains `scope`, or -1 if none does."""
        candidates = min((self.cliques_by_attribute[attribute] for attribute in scope), key=len)
        matches = (index for index in candidates if set(scope).issubset(self.cliques[index]))
        return min(matches, key=self.cell_counts.__getitem__, default=-1)

    def get_table(self, values: Array, clique: int) -> Array:
        """Return one clique's table from `values`, whose last axis is the states."""
        start = self.chunk_starts[clique] * self.chunk_size
        cells = values[..., start : start + self.cell_counts[clique]]
        return cells.reshape(*values.shape[:-1], *self.get_shape(self.cliques[clique]))

    def align_table(self, table: Array, scope: Scope, target_scope: Scope) -> Array:
        """Reorder the axes of a table over `scope` to broadcast with one over `target_scope`."""
        axes = [scope.index(attribute) for attribute in target_scope if attribute in scope]
        return table.transpose(axes).reshape(
            [self.sizes[attribute] if attribute in scope else 1 for attribute in target_scope]
        )

    def project_cells(self, source_scope: Scope, scope: Scope) -> Int[np.ndarray, " cells"]:
        """Map each cell of a table over `source_scope` to its flat index in one over `scope`."""
        indices = np.arange(self.count_cells(scope), dtype=np.int32).reshape(self.get_shape(scope))
        result = np.empty(self.get_shape(source_scope), np.int32)
        result[...] = self.align_table(indices, scope, source_scope)
        return result.ravel()

    def compute_max_marginals(
        self, scores: Float[np.ndarray, " states"]
    ) -> Float[np.ndarray, " states"]:
        """Compute, for each cell, the maximum score of a joint state that is in that cell.

        A joint state's score is the sum of `scores` over its cell in each clique. The result is
        `-inf` for the padding.
        """
        result = np.full(self.state_count, -np.inf)
        tables = [self.get_table(result, index) for index in range(len(self.cliques))]
        for index, table in enumerate(tables):
            table[...] = self.get_table(scores, index)

        def maximise_table(index: int, separator: Scope, target: int) -> np.ndarray:
            scope = self.cliques[index]
            axes = tuple(axis for axis, attribute in enumerate(scope) if attribute not in separator)
            remaining = tuple(attribute for attribute in scope if attribute in separator)
            maxima = np.asarray(tables[index].max(axes))
            return np.asarray(self.align_table(maxima, remaining, self.cliques[target]))

        edges = list(zip(itertools.count(), self.parents, self.separators))[1:]
        for child, parent, separator in reversed(edges):
            tables[parent] += maximise_table(child, separator, parent)
        for child, parent, separator in edges:
            sent = maximise_table(child, separator, child)
            tables[child] += maximise_table(parent, separator, child) - np.nan_to_num(
                sent, neginf=0
            )
        return result

    def propagate_zeros(
        self, is_allowed: Bool[np.ndarray, " states"]
    ) -> Bool[np.ndarray, " states"]:
        """Return the cells that contain a joint state which is allowed in every clique."""
        return self.compute_max_marginals(np.where(is_allowed, 0, -np.inf)) == 0


def compute_starts(lengths: Iterable[int]) -> list[int]:
    """Compute the start of each of consecutive ranges, followed by the end of the last."""
    return list(itertools.accumulate(lengths, initial=0))


def index_by_attribute(scopes: Sequence[Iterable[int]], attribute_count: int) -> list[list[int]]:
    """List, for each attribute, the indices of the `scopes` that contain it."""
    indices: list[list[int]] = [[] for _ in range(attribute_count)]
    for index, scope in enumerate(scopes):
        for attribute in scope:
            indices[attribute].append(index)
    return indices
