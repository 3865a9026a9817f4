"""One cycle of iterative proportional fitting on a junction tree.

The masses are exact only in the current clique. To reach the clique of the next marginal, the cycle
moves along the tree's edges, and at each one rescales the next clique to the separator's new table.
Moves and updates have one form: sum a clique to a table, compute factors, and rescale a clique.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int

from jaxent.linalg.indexing import gather
from jaxent.linalg.products import divide_or_zero
from jaxent.problem.dual import Dual, Point
from jaxent.problem.families.tree import Tree
from jaxent.problem.features.cliques import CliqueMarginals
from jaxent.problem.penalties import Penalty
from jaxent.problem.shapes import FeatureMask, FeatureVector, FloatScalar, IntScalar
from jaxent.problem.trees import buckets
from jaxent.problem.trees.junction_tree import JunctionTree, compute_starts
from jaxent.problem.trees.links import (
    Chunks,
    Links,
    Window,
    add_entries,
    get_row,
    loop_over_windows,
    set_row,
)
from jaxent.problem.trees.messages import list_children
from jaxent.pytree import Record, array_field
from jaxent.solvers.gis import compute_gis_step
from jaxent.typing import Array

BlockStep: TypeAlias = Callable[
    [FeatureVector, FeatureVector, FeatureVector, Penalty, FeatureMask], FeatureVector
]
"""Maps a block's moments, targets, multipliers, penalty and active mask to its step."""


class Route(Record):
    """The operations of one cycle.

    Attributes:
        operations: For each, three ranges as start and stop: the links to sum, the table's entries,
            and the links to rescale. They index `CycleConstants.links`, and a vector of all
            separators followed by all features.
        operation_count: The number of rows of `operations` that are not padding.
    """

    operations: Int[Array, "operations 6"] = array_field(2)
    operation_count: IntScalar

    @classmethod
    def from_order(cls, tree: JunctionTree, marginals: Iterable[int]) -> Self:
        """Build the route that updates the marginals at these indices, in this order."""
        children = list_children(tree)
        child_starts = compute_starts(tree.count_chunks(tree.parents[child]) for child in children)
        upward_moves = {}
        for child, start, stop in zip(children, child_starts, child_starts[1:], strict=False):
            upward_moves[child] = (
                tree.chunk_starts[child : child + 2],
                tree.separator_starts[child : child + 2],
                [tree.chunk_count + start, tree.chunk_count + stop],
            )
        link_starts = np.add(
            compute_starts(map(tree.count_chunks, tree.owners)),
            tree.chunk_count + buckets.count_child_links(tree),
        ).tolist()
        entry_starts = np.add(tree.feature_starts, buckets.count_separator_entries(tree)).tolist()
        operations, current = [], None
        for marginal in marginals:
            source = tree.owners[marginal] if current is None else current
            current = destination = tree.owners[marginal]
            descent = []
            # A parent's index is below its child's, so the larger index is not the common ancestor.
            while source != destination:
                if source > destination:
                    operations.append(upward_moves[source])
                    source = tree.parents[source]
                else:
                    descent.append(upward_moves[destination][::-1])
                    destination = tree.parents[destination]
            links = link_starts[marginal : marginal + 2]
            operations += [
                *reversed(descent),
                (links, entry_starts[marginal : marginal + 2], links),
            ]
        padded = np.zeros((buckets.round_up_length(len(operations)), 6), np.int32)
        padded[: len(operations)] = np.reshape(operations, (-1, 6))
        return cls(padded, np.array(len(operations), np.int32))


class CycleConstants(NamedTuple):
    """Which multipliers may change; and the links to parents, children and marginals, in turn."""

    is_active: FeatureMask
    links: Links

    @classmethod
    def from_dual(cls, dual: Dual) -> Self:
        """Compute the constants of a problem on a junction tree."""
        assert isinstance(dual.family, Tree)
        assert isinstance(dual.features, CliqueMarginals)
        schedule, marginal_links = dual.family.schedule, dual.features.links
        chunks = jnp.arange(len(schedule.chunk_cliques), dtype=jnp.int32)
        parts = (
            Links(chunks, schedule.separator_indices),
            schedule.child_links,
            marginal_links.replace(indices=marginal_links.indices + schedule.entry_count),
        )
        links = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)
        return cls(dual.varies | dual.is_soft, links)


class _Tables(NamedTuple):
    """Vectors of all separators followed by all features, and the current clique's total mass.

    Attributes:
        factors: The multipliers of the masses in the current operation.
        history: Each separator's last table, and each feature's step.
        total: The total mass.
    """

    factors: jax.Array
    history: jax.Array
    total: FloatScalar


def compute_block_step(
    moments: FeatureVector,
    targets: FeatureVector,
    params: FeatureVector,
    penalty: Penalty,
    is_active: FeatureMask,
) -> FeatureVector:
    """Compute the step that fits one marginal exactly."""
    return compute_gis_step(moments, None, targets, params, penalty, 1.0, is_active)


def compute_cycle_change(
    dual: Dual, point: Point, constants: CycleConstants, route: Route, compute_step: BlockStep
) -> FeatureVector:
    """Compute the change of the multipliers in one cycle along `route`."""
    assert isinstance(dual.family, Tree)
    schedule, links = dual.family.schedule, constants.links
    masses, offset = schedule.split_chunks(point.masses), schedule.entry_count
    window_size = buckets.get_window_size(masses.shape[1])
    constraints = jax.tree.map(
        lambda values: jnp.pad(values, (offset, window_size)),
        (dual.targets, point.params, dual.penalty, constants.is_active),
    )

    def apply_operation(index: IntScalar, carry: tuple) -> tuple[Chunks, jax.Array, _Tables]:
        masses, sums, tables = carry
        row = get_row(route.operations, index)
        source, entries, destination = (row[0], row[1]), (row[2], row[3]), (row[4], row[5])
        is_move, old_total = entries[0] < offset, tables.total

        def add_chunk(link: IntScalar, sums: jax.Array) -> jax.Array:
            cells = get_row(masses, get_row(links.chunks, link))
            return add_entries(sums, get_row(links.indices, link), cells)

        def compute_factors(window: Window, tables: _Tables) -> _Tables:
            table, normaliser = window.read(sums), divide_or_zero(1, old_total)
            step = compute_step(table * normaliser, *jax.tree.map(window.read, constraints))
            factors = jnp.where(
                is_move,
                divide_or_zero(table, window.read(tables.history)),
                jnp.exp(step) * normaliser,
            )
            new_table = jnp.where(is_move, table, table * factors)
            return _Tables(
                window.write(tables.factors, factors),
                window.write(tables.history, jnp.where(is_move, table, step)),
                tables.total + jnp.where(window.is_in_table, new_table, 0).sum(),
            )

        def rescale_chunk(link: IntScalar, masses: Chunks) -> Chunks:
            chunk = get_row(links.chunks, link)
            factors = gather(tables.factors, get_row(links.indices, link))
            return set_row(masses, chunk, get_row(masses, chunk) * factors)

        # Clearing `sums` after it is read, instead, would make XLA copy the whole vector.
        sums = loop_over_windows(*entries, window_size, lambda w, s: w.write(s, 0.0), sums)
        sums = lax.fori_loop(*source, add_chunk, sums)
        tables = tables._replace(total=jnp.zeros_like(old_total))
        tables = loop_over_windows(*entries, window_size, compute_factors, tables)
        return lax.fori_loop(*destination, rescale_chunk, masses), sums, tables

    history = jnp.pad(schedule.sum_separators(masses), (0, len(point.params) + window_size))
    zeros = jnp.zeros_like(history)
    init = masses, zeros, _Tables(zeros, history, jnp.ones_like(point.value))
    *_, tables = lax.fori_loop(jnp.int32(0), route.operation_count, apply_operation, init)
    return tables.history[offset:-window_size]
