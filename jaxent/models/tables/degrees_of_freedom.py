"""Degrees of freedom of a log-linear model: positive cells minus identifiable parameters."""

import itertools
import math

import jax.numpy as jnp
import numpy as np

from jaxent.driver.interior import restrict_to_face
from jaxent.driver.status import Status
from jaxent.execution.precision import is_traced
from jaxent.fitting.dispatch import map_elements
from jaxent.fitting.solution import Solution
from jaxent.problem.dual import Dual
from jaxent.problem.features.indicators import build_incidence_matrix
from jaxent.problem.features.layouts import describe_workload
from jaxent.problem.features.margins import Margins
from jaxent.problem.redundancy import find_redundancy
from jaxent.typing import Array

MAX_MATRIX_ORDER = 6000
"""The order of the largest dense matrix whose rank is computed."""


def compute_nominal_df(features: Margins) -> int:
    """Compute the degrees of freedom if every fitted cell is positive."""
    parameter_count = sum(
        math.prod(features.sizes[axis] - 1 for axis in term) for term in _list_terms(features)
    )
    return features.shape[0] - parameter_count


def compute_adjusted_df(features: Margins, solution: Solution) -> Array:
    """Compute the degrees of freedom on the support of each batch element of `solution`."""
    if is_traced(solution):
        return map_elements(_compute_traced_df, solution, describe_workload(features))
    support = solution.support & (np.asarray(solution.status) <= Status.BOUNDARY)[..., None]
    return np.apply_along_axis(lambda mask: compute_df_on_support(features, mask), -1, support)[()]


def compute_df_on_support(features: Margins, support: np.ndarray) -> int:
    """Compute the number of cells in `support` minus the rank of the design matrix on them.

    The rank is computed from the smaller of two matrices: one has a row for each zero cell, and
    the other a row for each feature.
    """
    zero_cells, feature_count = np.flatnonzero(~support), features.shape[1]
    if len(zero_cells) == len(support):
        return 0
    if min(len(zero_cells), feature_count) > MAX_MATRIX_ORDER:
        raise ValueError(
            f"the fit has {len(zero_cells):,} zero cells and {feature_count:,} margin entries. To "
            f"compute the degrees of freedom, one of these must be at most {MAX_MATRIX_ORDER:,}; "
            "use ipf to fit the table without them"
        )
    if len(zero_cells) < feature_count:
        lost_df = _compute_rank(_build_residual_projector(features, zero_cells))
        return compute_nominal_df(features) - lost_df
    design_matrix = build_incidence_matrix(
        features.compute_levels(np.flatnonzero(support)), features.widths
    )
    return design_matrix.shape[0] - _compute_rank((design_matrix.T @ design_matrix).toarray())


def _compute_traced_df(solution: Solution) -> Array:
    dual, _ = restrict_to_face(
        Dual.from_problem(solution.problem, solution.support), solution.params
    )
    all_features = jnp.ones(len(solution.params), bool)
    return dual.support.sum() - len(all_features) + find_redundancy(dual, all_features).dimension


def _list_terms(features: Margins) -> set[tuple[int, ...]]:
    """Return the model's interaction terms, which are all subsets of each margin's axes."""
    return {
        term
        for axes in features.margin_axes
        for order in range(len(axes) + 1)
        for term in itertools.combinations(axes, order)
    }


def _build_residual_projector(features: Margins, cells: np.ndarray) -> np.ndarray:
    """Build the `cells` × `cells` block of the projector onto the model's residual space.

    Its rank is the number of degrees of freedom that are lost if `cells` are removed.
    """
    index, projector = np.unravel_index(cells, features.sizes), np.eye(len(cells))
    for term in _list_terms(features):
        contrasts = (features.sizes[a] * (index[a] == index[a][:, None]) - 1.0 for a in term)
        projector -= math.prod(contrasts) / features.shape[0]
    return projector


def _compute_rank(gram: np.ndarray) -> int:
    eigenvalues = np.linalg.eigvalsh(gram)
    threshold = 64 * len(gram) * np.finfo(float).eps * eigenvalues.max(initial=1)
    return int(np.sum(eigenvalues > threshold))
