"""Index arrays that map the cells of a tree's cliques to the entries of smaller tables."""

from collections.abc import Callable, Sequence
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int, Shaped

from jaxent.linalg.indexing import UNCHECKED, gather, scatter_sum
from jaxent.problem.shapes import IntScalar
from jaxent.problem.trees.junction_tree import JunctionTree, Scope, compute_starts
from jaxent.pytree import Record, array_field
from jaxent.typing import Array

_Carry = TypeVar("_Carry")

Chunks = Float[Array, "chunks chunk_size"]
"""A value for each cell of a tree."""


class Links(Record):
    """A list of links, each of which maps the cells of one chunk to entries of a vector of tables.

    The links that pad the list belong to the tree's last chunk, which has no mass.

    Attributes:
        chunks: The chunk of each link.
        indices: The entry for each cell of that chunk.
    """

    chunks: Int[Array, " links"] = array_field(1)
    indices: Int[Array, "links chunk_size"] = array_field(2)

    @classmethod
    def from_tables(
        cls, tree: JunctionTree, tables: Sequence[tuple[int, Scope, int]], link_count: int
    ) -> Self:
        """Link every chunk of a clique to each table.

        Args:
            tree: The junction tree.
            tables: For each table, the index of a clique that contains it, its attributes, and the
                position of its first entry in the vector.
            link_count: The padded length of the list.
        """
        starts = compute_starts(tree.count_chunks(clique) for clique, _, _ in tables)
        chunks = np.full(link_count, tree.chunk_count - 1, np.int32)
        indices = np.zeros((link_count, tree.chunk_size), np.int32)
        for start, stop, (clique, scope, offset) in zip(starts, starts[1:], tables, strict=False):
            chunks[start:stop] = range(*tree.chunk_starts[clique : clique + 2])
            entries = offset + tree.project_cells(tree.cliques[clique], scope)
            indices[start:stop].reshape(-1)[: len(entries)] = entries
        return cls(chunks, indices)

    def spread_tables(self, tables: Float[Array, " entries"], chunk_count: int) -> Chunks:
        """Compute, for each cell, the sum of the entries of `tables` that it is linked to."""
        return scatter_sum(gather(tables, self.indices), self.chunks, chunk_count)

    def sum_cells(self, cells: Chunks, entry_count: int) -> Float[Array, " entries"]:
        """Compute, for each entry, the sum of the `cells` that are linked to it."""
        return scatter_sum(gather(cells, self.chunks).ravel(), self.indices.ravel(), entry_count)


def pad_indices(
    values: Sequence[int] | np.ndarray, fill_value: int, length: int
) -> Int[np.ndarray, " length"]:
    """Convert `values` to int32, and append `fill_value` up to this `length`."""
    padded = np.full(length, fill_value, np.int32)
    padded[: len(values)] = values
    return padded


def get_row(values: Shaped[Array, " rows *rest"], index: IntScalar) -> jax.Array:
    """Return `values[index]`, for a traced `index` that is in range."""
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)


def set_row(values: Shaped[Array, " rows *rest"], index: IntScalar, row: Array) -> jax.Array:
    """Return `values` with `row` at a traced `index` that is in range."""
    return lax.dynamic_update_index_in_dim(values, row, index, 0, allow_negative_indices=False)


def add_entries(tables: Array, indices: Int[Array, " n"], values: Float[Array, " n"]) -> jax.Array:
    """Return `tables` with `values` added at `indices`, which may repeat."""
    return jnp.asarray(tables).at[indices].add(values, **UNCHECKED)


class Window:
    """A slice of fixed size of a vector of tables. It may extend beyond the current table."""

    def __init__(self, start: IntScalar, stop: IntScalar, size: int) -> None:
        self._start, self._size = start, size
        self.is_in_table: Bool[Array, " size"] = start + jnp.arange(size, dtype=jnp.int32) < stop

    def read(self, tables: Array) -> jax.Array:
        """Return the entries of `tables` in the window."""
        return lax.dynamic_slice(tables, [self._start], [self._size], allow_negative_indices=False)

    def write(self, tables: Array, values: Array | float) -> jax.Array:
        """Return `tables` with `values` in the part of the window that is in the current table."""
        values = jnp.where(self.is_in_table, values, self.read(tables))
        return lax.dynamic_update_slice(tables, values, [self._start], allow_negative_indices=False)


def loop_over_windows(
    start: IntScalar,
    stop: IntScalar,
    size: int,
    update: Callable[[Window, _Carry], _Carry],
    init: _Carry,
) -> _Carry:
    """Apply `update` to consecutive windows of this `size` that cover `range(start, stop)`."""

    def step(carry: tuple[IntScalar, _Carry]) -> tuple[IntScalar, _Carry]:
        return carry[0] + size, update(Window(carry[0], stop, size), carry[1])

    return lax.while_loop(lambda carry: carry[0] < stop, step, (start, init))[1]
