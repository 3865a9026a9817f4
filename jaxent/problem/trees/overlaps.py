"""The sets of attributes that marginals share, and the projection onto tables that agree there."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jaxent.linalg.indexing import gather, scatter_sum
from jaxent.linalg.products import divide_or_zero
from jaxent.problem.shapes import FeatureVector, IntScalar
from jaxent.problem.trees import buckets
from jaxent.problem.trees.junction_tree import JunctionTree, Scope, index_by_attribute
from jaxent.problem.trees.links import add_entries, pad_indices
from jaxent.pytree import Record, array_field
from jaxent.typing import Array


def find_shared_scopes(tree: JunctionTree) -> dict[Scope, list[int]]:
    """Map each non-empty intersection of two or more marginals to the marginals that contain it."""
    scopes = list(map(frozenset, tree.scopes))
    by_attribute = index_by_attribute(scopes, len(tree.sizes))
    members: dict[frozenset[int], list[int]] = {}
    pending = set(scopes)
    while pending:
        scope = pending.pop()
        neighbours = sorted(set().union(*(by_attribute[attribute] for attribute in scope)))
        members[scope] = [index for index in neighbours if scope <= scopes[index]]
        pending |= {scope & scopes[index] for index in neighbours}.difference(members)
    shared = {tuple(sorted(scope)): group for scope, group in members.items() if len(group) > 1}
    return dict(sorted(shared.items(), key=lambda item: (len(item[0]), item[0])))


class Overlaps(Record):
    """The index arrays that sum each marginal over each set of attributes that it shares.

    A *slot* is one entry of one such sum. The slots that pad the arrays have order 0.

    Attributes:
        term_features: The feature of each term of the sums.
        term_slots: The slot of each term.
        slot_groups: An index that the slots of different marginals share if they should be equal.
        slot_marginals: The marginal of each slot.
        slot_sizes: The number of terms of each slot.
        slot_orders: The number of attributes in each slot's shared set.
    """

    term_features: Int[Array, " terms"] = array_field(1)
    term_slots: Int[Array, " terms"] = array_field(1)
    slot_groups: Int[Array, " slots"] = array_field(1)
    slot_marginals: Int[Array, " slots"] = array_field(1)
    slot_sizes: Int[Array, " slots"] = array_field(1)
    slot_orders: Int[Array, " slots"] = array_field(1)

    @classmethod
    def from_tree(cls, tree: JunctionTree) -> Self:
        """Build the arrays on the host."""
        terms, slots = [np.zeros((2, 0), int)], [np.zeros((4, 0), int)]
        slot_count = group_count = 0
        for scope, marginals in find_shared_scopes(tree).items():
            groups = group_count + np.arange(tree.count_cells(scope))
            for marginal in marginals:
                features = np.arange(*tree.feature_starts[marginal : marginal + 2])
                entries = tree.project_cells(tree.scopes[marginal], scope)
                terms.append(np.stack([features, slot_count + entries]))
                fields = groups, marginal, len(features) // len(groups), len(scope)
                slots.append(np.stack(np.broadcast_arrays(*fields)))
                slot_count += len(groups)
            group_count += len(groups)
        term_fields, slot_fields = np.hstack(terms), np.hstack(slots)
        # Each entry of a two-way marginal is usually in two sums.
        min_terms = 2 * buckets.round_up_feature_count(tree.feature_starts[-1])
        term_length = buckets.round_up_feature_count(max(term_fields.shape[1], min_terms))
        slot_length = buckets.round_up_length(max(slot_count + 1, term_length // 8))
        return cls(
            *map(pad_indices, term_fields, (0, slot_count), [term_length] * 2),
            *map(pad_indices, slot_fields, (group_count, 0, 1, 0), [slot_length] * 4),
        )

    def project_tables(
        self, tables: FeatureVector, variances: Float[Array, " marginals"]
    ) -> FeatureVector:
        """Return the nearest tables that agree on every shared set, by weighted least squares.

        The `tables` must already have equal totals. Averaging over the shared sets in increasing
        order of size is then exact (Qardaji, Yang and Li, "PriView", 2014).
        """
        sizes, slot_count = self.slot_sizes.astype(tables.dtype), len(self.slot_sizes)
        weights = 1 / (gather(variances, self.slot_marginals) * sizes)
        group_weights = scatter_sum(weights, self.slot_groups, slot_count)

        def average_sums(order: IntScalar, tables: FeatureVector) -> FeatureVector:
            sums = scatter_sum(gather(tables, self.term_features), self.term_slots, slot_count)
            means = divide_or_zero(
                scatter_sum(weights * sums, self.slot_groups, slot_count), group_weights
            )
            changes = (gather(means, self.slot_groups) - sums) / sizes
            changes = jnp.where(self.slot_orders == order, changes, 0)
            return add_entries(tables, self.term_features, gather(changes, self.term_slots))

        return lax.fori_loop(jnp.int32(1), self.slot_orders.max() + 1, average_sums, tables)
