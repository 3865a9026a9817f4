"""Transfers the multipliers of an earlier model to a problem with other marginals."""

import numpy as np
from jaxtyping import Float

from jaxent.execution.precision import as_float, is_traced
from jaxent.models import totals
from jaxent.models.marginals.domain import Domain
from jaxent.models.marginals.model import MarginalModel
from jaxent.problem.trees.junction_tree import JunctionTree
from jaxent.typing import Array
from jaxent.validation import require_type


def transfer_params(
    model: MarginalModel, domain: Domain, tree: JunctionTree
) -> Float[Array, "*batch features"]:
    """Return the multipliers of `model` in the features of `tree`, matched by name and label.

    A marginal or a level that `model` lacks starts at 0.
    """
    require_type(model, "init", MarginalModel, "a result of fit_marginals")
    old_domain, old_tree, old_params = model.domain, model.tree, as_float(model.params, "init")
    if old_params.ndim == 1 and not is_traced(old_params) and not np.isfinite(old_params).all():
        raise ValueError(f"init must be a successful fit, but its status is {model.status}")
    old_marginals: dict[frozenset, list[int]] = {}
    for index, scope in enumerate(old_tree.scopes):
        old_marginals.setdefault(frozenset(old_domain.get_names(scope)), []).append(index)

    # The index -1 selects a 0 that is appended to the old multipliers.
    sources = np.full(tree.feature_starts[-1], -1)
    for scope, start in zip(tree.scopes, tree.feature_starts, strict=False):
        names = domain.get_names(scope)
        if not old_marginals.get(frozenset(names)):
            continue
        index = old_marginals[frozenset(names)].pop(0)
        old_scope = old_domain.resolve_scope(names, "init")
        features = np.arange(*old_tree.feature_starts[index : index + 2])
        features = features.reshape(old_tree.get_shape(old_tree.scopes[index]))
        aligned = old_tree.align_table(features, old_tree.scopes[index], old_scope)
        padded = np.pad(aligned, (0, 1), constant_values=-1)
        pairs = zip(old_scope, scope, strict=True)
        codes = [old_domain.levels[old].get_indexer(domain.levels[new]) for old, new in pairs]
        sources[start : start + tree.count_cells(scope)] = padded[np.ix_(*codes)].ravel()
    return totals.concatenate_totals([old_params, np.zeros(1)])[..., sources]
