"""The targets of exact marginals, which must agree wherever they overlap."""

import functools
from collections.abc import Sequence

import numpy as np

from jaxent.errors import Advice, InfeasibleError
from jaxent.execution.precision import get_array_namespace, is_traced
from jaxent.models import totals
from jaxent.models.marginals.domain import Domain
from jaxent.problem.trees.junction_tree import JunctionTree, Scope
from jaxent.problem.trees.overlaps import find_shared_scopes
from jaxent.typing import Array

_NOISE_ADVICE = Advice(
    "Correct them or, if they are noisy or rounded, give their standard deviation as {noise}.",
    {"noise": None},
)


def require_non_negative(domain: Domain, scope: Scope, table: Array) -> None:
    """Raise `ValueError` if an exact marginal has a negative entry, or no positive one."""
    if table.min() < 0:
        raise ValueError(
            f"{domain.describe_marginal(scope)} has {table.min():g} at "
            f"{domain.describe_cell(scope, int(table.argmin()))}. Only noisy counts may be "
            "negative; give their standard deviation as noise"
        )
    if not table.any():
        raise ValueError(f"{domain.describe_marginal(scope)} is 0 everywhere")


def measure_disagreement(
    domain: Domain, tree: JunctionTree, tables: Sequence[Array], should_raise: bool
) -> float:
    """Return the largest difference of two marginals on shared attributes that is round-off.

    A difference is the sum of the absolute errors, as a fraction of the total.

    Raises:
        InfeasibleError: A difference exceeds round-off, and `should_raise` is True.
    """
    total, round_off, max_difference = tables[0].sum(), totals.estimate_round_off(tables), 0.0
    groups = {(): list(range(len(tables))), **find_shared_scopes(tree)}
    for shared, (first, *others) in groups.items():
        sum_marginal = functools.partial(_sum_table, tree, tables, shared)
        expected = sum_marginal(first)
        for other in others:
            actual = sum_marginal(other)
            errors = np.abs(actual - expected)
            if (difference := errors.sum() / total) <= round_off:
                max_difference = max(max_difference, difference)
            elif should_raise:
                index = int(errors.argmax())
                location = f"for {domain.describe_cell(shared, index)}" if shared else "in total"
                raise InfeasibleError(
                    f"infeasible: {location}, {domain.describe_marginal(tree.scopes[first])} gives "
                    f"{expected[index]:.12g}, but {domain.describe_marginal(tree.scopes[other])} "
                    f"gives {actual[index]:.12g}.",
                    advice=_NOISE_ADVICE,
                )
    return float(max_difference)


def normalise_marginals(flat_tables: Sequence[Array], total: Array | None) -> tuple[Array, Array]:
    """Return the targets, which are the marginals over the sum of the first, and the total."""
    sums = flat_tables[0].sum(axis=-1)
    xp = get_array_namespace(*flat_tables)
    targets = totals.concatenate_totals(flat_tables) / xp.where(sums > 0, sums, np.nan)[..., None]
    if total is None:
        return targets, sums
    if not is_traced((sums, total)) and not sums.ndim:
        is_consistent = np.isclose(total, sums, rtol=1e-6, atol=0) | np.isclose(sums, 1, rtol=1e-6)
        if not is_consistent.all():
            raise ValueError(
                f"total is {total}, but the marginals sum to {sums:.12g}; exact marginals must sum "
                "to total, or to 1"
            )
    return targets, total


def _sum_table(tree: JunctionTree, tables: Sequence[Array], shared: Scope, index: int) -> Array:
    """Sum the marginal at `index` to a flat table over `shared`."""
    scope = tree.scopes[index]
    return np.einsum(tables[index], range(len(scope)), list(map(scope.index, shared))).ravel()
