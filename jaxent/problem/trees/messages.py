"""Message passing on a junction tree: its marginals, and their derivatives of any order."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jaxent.linalg.indexing import UNCHECKED, gather, scatter_sum
from jaxent.linalg.products import divide_or_zero
from jaxent.problem.shapes import FloatScalar, IntScalar
from jaxent.problem.trees import buckets
from jaxent.problem.trees.junction_tree import JunctionTree, compute_starts
from jaxent.problem.trees.links import (
    Chunks,
    Links,
    Window,
    add_entries,
    get_row,
    loop_over_windows,
    pad_indices,
    set_row,
)
from jaxent.pytree import Record, array_field, static_field
from jaxent.typing import Array

Separators = Float[Array, " separator_entries"]
"""A value for each entry of every separator. The first is the root's, which has one entry."""


class Schedule(Record):
    """The index arrays of a tree's traversals. Their lengths are padded to bucket sizes.

    Attributes:
        separator_indices: For each cell, its entry in the separator of its own clique.
        child_links: The links from each clique to the separators of its children.
        chunk_cliques: The clique of each chunk. For an unused chunk it is `clique_count`.
        chunk_lengths: The number of cells in each chunk, without the padding.
        chunk_starts: The first chunk of each clique.
        link_starts: The first of each clique's `child_links`.
        separator_starts: The first entry of each clique's separator.
        clique_count: The number of cliques.
        entry_count: The padded length of a vector of all separators.
    """

    separator_indices: Int[Array, "chunks chunk_size"] = array_field(2)
    child_links: Links
    chunk_cliques: Int[Array, " chunks"] = array_field(1)
    chunk_lengths: Int[Array, " chunks"] = array_field(1)
    chunk_starts: Int[Array, " cliques"] = array_field(1)
    link_starts: Int[Array, " cliques"] = array_field(1)
    separator_starts: Int[Array, " cliques"] = array_field(1)
    clique_count: IntScalar
    entry_count: int = static_field()

    @classmethod
    def from_tree(cls, tree: JunctionTree) -> Self:
        """Build the arrays on the host."""
        clique_count = len(tree.cliques)
        tables = list(
            zip(range(clique_count), tree.separators, tree.separator_starts, strict=False)
        )
        child_tables = [(tree.parents[child], *tables[child][1:]) for child in list_children(tree)]
        chunk_counts = np.diff([*tree.chunk_starts, tree.chunk_count])
        chunk_cliques = np.repeat(np.arange(clique_count + 1, dtype=np.int32), chunk_counts)
        stops = np.append(tree.cell_counts, 0) + tree.chunk_size * np.array(tree.chunk_starts)
        lengths = stops[chunk_cliques] - tree.chunk_size * np.arange(tree.chunk_count)
        child_counts = np.bincount(np.array(tree.parents[1:], int), minlength=clique_count)
        link_starts = compute_starts(child_counts * chunk_counts[:-1])

        def pad_starts(starts: list[int]) -> np.ndarray:
            return pad_indices(starts, starts[-1], buckets.round_up_length(len(starts)))

        return cls(
            Links.from_tables(tree, tables, tree.chunk_count).indices,
            Links.from_tables(tree, child_tables, buckets.count_child_links(tree)),
            chunk_cliques,
            lengths.clip(0, tree.chunk_size).astype(np.int32),
            pad_starts(tree.chunk_starts),
            pad_starts(link_starts),
            pad_starts(tree.separator_starts),
            np.array(clique_count, np.int32),
            buckets.count_separator_entries(tree),
        )

    def split_chunks(self, values: Array) -> jax.Array:
        """Reshape a vector with a value for each state to chunks × cells."""
        return jnp.reshape(values, self.separator_indices.shape)

    def sum_separators(self, cells: Chunks) -> Separators:
        """Sum each clique's `cells` to a table over its separator."""
        return scatter_sum(cells.ravel(), self.separator_indices.ravel(), self.entry_count)

    def compute_conditionals(self, masses: Chunks) -> Chunks:
        """Compute each clique's distribution given its separator, with 0 where that has no mass."""
        return divide_or_zero(masses, gather(self.sum_separators(masses), self.separator_indices))


def list_children(tree: JunctionTree) -> list[int]:
    """List every clique but the root, in the order of `Schedule.child_links`."""
    return sorted(range(1, len(tree.cliques)), key=tree.parents.__getitem__)


@jax.custom_jvp
@jax.jit
def compute_clique_marginals(schedule: Schedule, logits: Chunks) -> tuple[FloatScalar, Chunks]:
    """Compute `log Z` and the cliques' marginals, for the log-potentials `logits`.

    If every joint state has a potential of 0, the results are `-inf` and zeros.
    """
    log_partition, conditionals = _collect_messages(schedule, logits)
    root = jnp.zeros(schedule.entry_count, logits.dtype).at[0].set(1)
    separators = _propagate_sums(schedule, conditionals, root, is_upward=False)
    return log_partition, conditionals * gather(separators, schedule.separator_indices)


@compute_clique_marginals.defjvp
def _differentiate_marginals(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    log_partition, masses = compute_clique_marginals(*primals)
    change = compute_conditional_means(primals[0], masses, tangents[1])
    return (log_partition, masses), (jnp.sum(masses * tangents[1]), masses * change)


@jax.jit
def compute_conditional_means(schedule: Schedule, masses: Chunks, scores: Chunks) -> Chunks:
    """Compute `E[S | cell] - E[S]` for each cell, where S sums `scores` over all the cliques.

    That is the relative change of each mass when the log-potentials change by `scores`.
    """
    indices, links, entry_count = (
        schedule.separator_indices,
        schedule.child_links,
        schedule.entry_count,
    )
    conditionals = schedule.compute_conditionals(masses)

    def subtract_upward_step(values: Separators) -> Separators:
        spread = links.spread_tables(values, len(masses))
        return values - schedule.sum_separators(conditionals * spread)

    def subtract_downward_step(values: Separators) -> Separators:
        return values - links.sum_cells(conditionals * gather(values, indices), entry_count)

    def solve_upward(_: object, values: Separators) -> Separators:
        return _propagate_sums(schedule, conditionals, values, is_upward=True)

    def solve_downward(_: object, values: Separators) -> Separators:
        return _propagate_sums(schedule, conditionals, values, is_upward=False)

    # Each traversal solves a triangular system, whose transpose is that of the other. So JAX can
    # differentiate and transpose them without looking inside their loops.
    local_means = schedule.sum_separators(conditionals * scores)
    subtree_means = lax.custom_linear_solve(
        subtract_upward_step, local_means, solve_upward, solve_downward
    )
    deviations = scores + links.spread_tables(subtree_means, len(masses))
    deviations -= gather(subtree_means, indices)
    local_changes = links.sum_cells(masses * deviations, entry_count)
    separator_changes = lax.custom_linear_solve(
        subtract_downward_step, local_changes, solve_downward, solve_upward
    )
    relative_changes = divide_or_zero(separator_changes, schedule.sum_separators(masses))
    return deviations + gather(relative_changes, indices)


def _collect_messages(schedule: Schedule, logits: Chunks) -> tuple[FloatScalar, Chunks]:
    """Pass log-domain messages to the root. Return `log Z` and each clique's conditional."""
    indices, links = schedule.separator_indices, schedule.child_links
    lowest = jnp.finfo(logits.dtype).min

    def visit_clique(step: IntScalar, carry: tuple) -> tuple:
        logits, weights, maxima, sums, messages, log_scale = carry
        clique = schedule.clique_count - 1 - step

        def get_range(starts: Array) -> tuple[IntScalar, IntScalar]:
            return get_row(starts, clique), get_row(starts, clique + 1)

        def add_message(link: IntScalar, logits: Chunks) -> Chunks:
            chunk, message = (
                get_row(links.chunks, link),
                gather(messages, get_row(links.indices, link)),
            )
            return set_row(logits, chunk, get_row(logits, chunk) + message)

        def update_maxima(chunk: IntScalar, carry: tuple) -> tuple:
            row = get_row(logits, chunk)
            maxima = carry[0].at[get_row(indices, chunk)].max(row, **UNCHECKED)
            return maxima, jnp.maximum(carry[1], row.max())

        def add_weights(chunk: IntScalar, carry: tuple) -> tuple:
            entries = get_row(indices, chunk)
            row = jnp.exp(get_row(logits, chunk) - gather(maxima, entries))
            return set_row(carry[0], chunk, row), add_entries(carry[1], entries, row)

        def set_message(window: Window, messages: Separators) -> Separators:
            return window.write(
                messages, jnp.log(window.read(sums)) + (window.read(maxima) - shift)
            )

        logits = lax.fori_loop(*get_range(schedule.link_starts), add_message, logits)
        chunks = get_range(schedule.chunk_starts)
        # Without the shift, the messages along a chain would grow, and lose their last digits.
        maxima, shift = lax.fori_loop(*chunks, update_maxima, (maxima, jnp.asarray(lowest)))
        weights, sums = lax.fori_loop(*chunks, add_weights, (weights, sums))
        windows = *get_range(schedule.separator_starts), buckets.get_window_size(logits.shape[1])
        messages = loop_over_windows(*windows, set_message, messages)
        return logits, weights, maxima, sums, messages, log_scale + shift

    zeros = jnp.zeros(schedule.entry_count, logits.dtype)
    init = logits, jnp.zeros_like(logits), zeros + lowest, zeros, zeros, zeros[0]
    _, weights, _, sums, messages, log_scale = lax.fori_loop(
        jnp.int32(0), schedule.clique_count, visit_clique, init
    )
    return messages[0] + log_scale, weights * gather(divide_or_zero(1, sums), indices)


def _propagate_sums(
    schedule: Schedule, conditionals: Chunks, values: Separators, is_upward: bool
) -> Separators:
    """Accumulate `values`, weighted by `conditionals`, towards the root or away from it."""
    links, link_count = schedule.child_links, schedule.link_starts[-1]

    def follow_link(step: IntScalar, values: Separators) -> Separators:
        link = link_count - 1 - step if is_upward else step
        chunk = get_row(links.chunks, link)
        ends = get_row(schedule.separator_indices, chunk), get_row(links.indices, link)
        source, destination = reversed(ends) if is_upward else ends
        return add_entries(
            values, destination, get_row(conditionals, chunk) * gather(values, source)
        )

    return lax.fori_loop(jnp.int32(0), link_count, follow_link, values)
