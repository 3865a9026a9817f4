"""Marginals and log-probabilities from the masses of a tree's cliques. NumPy input stays NumPy."""

import functools
import heapq
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxent.execution.compile import jit_nestable
from jaxent.execution.precision import get_array_namespace
from jaxent.models.array_ops import compute_safe_log
from jaxent.models.tables.reading import MAX_CELLS
from jaxent.problem.families.tree import Tree
from jaxent.problem.trees.junction_tree import JunctionTree, Scope
from jaxent.typing import Array

Masses = Float[Array, "*batch states"]


@jit_nestable
def condition_masses(family: Tree, masses: Masses, is_allowed: Bool[Array, " states"]) -> Masses:
    """Compute the cliques' marginals given that the joint state is allowed in every clique."""

    def condition_element(masses: Array) -> Array:
        conditionals = family.schedule.compute_conditionals(family.schedule.split_chunks(masses))
        weights = jnp.where(is_allowed, conditionals.ravel(), 0)
        result = family.to_masses(weights, weights)
        return result * jnp.where(result.sum() > 0, 1, jnp.nan)

    return jnp.vectorize(condition_element, signature="(n)->(n)")(masses)


def compute_marginal(tree: JunctionTree, masses: Masses, scope: Scope) -> Array:
    """Compute the marginal of `scope`, by elimination on the subtree that spans it."""
    _require_within_cell_limit(tree, scope)
    if (clique := tree.find_clique(scope)) >= 0:
        return _contract_tables(
            tree, [(tree.get_table(masses, clique), tree.cliques[clique])], scope
        )
    inboxes: dict[int, list[tuple[Array, Scope]]] = {
        tree.cliques_by_attribute[attribute][0]: [] for attribute in scope
    }
    # A child's index exceeds its parent's, so this queue visits the children first.
    queue = sorted(-clique for clique in inboxes)
    while True:
        clique = -heapq.heappop(queue)
        messages, is_root = inboxes.pop(clique), not queue
        table = tree.get_table(masses, clique) if is_root else get_conditional(tree, masses, clique)
        table_scope = tree.cliques[clique]
        required = set(scope).union(() if is_root else tree.separators[clique])
        while messages:
            factors = [(table, table_scope), messages.pop()]
            retained = required.union(*(message_scope for _, message_scope in messages))
            table_scope = tuple(retained.intersection((*table_scope, *factors[1][1])))
            table = _contract_tables(tree, factors, table_scope)
        result_scope = scope if is_root else tuple(required.intersection(table_scope))
        table = _contract_tables(tree, [(table, table_scope)], result_scope)
        if is_root:
            return table
        if (parent := tree.parents[clique]) not in inboxes:
            heapq.heappush(queue, -parent)
        inboxes.setdefault(parent, []).append((table, result_scope))


def compute_log_probs(
    tree: JunctionTree, masses: Masses, codes: Sequence[Int[np.ndarray, " rows"]]
) -> Float[Array, "*batch rows"]:
    """Compute the log-probability of each row, given its level index for every attribute."""

    def compute_term(clique: int) -> Array:
        conditional = get_conditional(tree, masses, clique)
        index: tuple = ..., *(codes[attribute] for attribute in tree.cliques[clique])
        return compute_safe_log(conditional[index])

    return sum(map(compute_term, range(len(tree.cliques))))  # type: ignore[return-value]


def get_conditional(tree: JunctionTree, masses: Masses, clique: int) -> Array:
    """Return a clique's distribution given its separator, with 0 where that has no mass."""
    table = tree.get_table(masses, clique)
    axes = range(-len(tree.cliques[clique]), -len(tree.separators[clique]))
    sums = table.sum(tuple(axes), keepdims=True)
    return table / get_array_namespace(table).where(sums == 0, 1, sums)


def _contract_tables(
    tree: JunctionTree, factors: Sequence[tuple[Array, Scope]], scope: Scope
) -> Array:
    """Multiply one or two tables, and sum the product to a table over `scope`."""
    _require_within_cell_limit(tree, scope)
    attributes = list({attribute for _, factor_scope in factors for attribute in factor_scope})
    operands: list = []
    for table, factor_scope in factors:
        operands += [table, [..., *map(attributes.index, factor_scope)]]
    is_numpy = get_array_namespace(*operands) is np
    contract = np.einsum if is_numpy else functools.partial(jnp.einsum, precision="highest")
    return contract(*operands, [..., *map(attributes.index, scope)], optimize=len(factors) > 1)


def _require_within_cell_limit(tree: JunctionTree, scope: Scope) -> None:
    if tree.count_cells(scope) > MAX_CELLS:
        raise ValueError(
            f"this marginal needs a table of more than {MAX_CELLS:,} cells; request fewer "
            "attributes, fix some with given, or count the rows of a sample"
        )
