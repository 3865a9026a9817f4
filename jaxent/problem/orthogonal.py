"""A change of coordinates that makes dense features orthogonal, and is robust to outliers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxent.linalg import lapack
from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.problem.families.normalised import Normalised
from jaxent.problem.features.dense import Dense
from jaxent.problem.problem import Problem
from jaxent.problem.redundancy import Redundancy
from jaxent.problem.shapes import BoolScalar, FeatureVector, SquareMatrix
from jaxent.typing import Array

# A state is an outlier beyond this many median deviations.
_MAX_DEVIATIONS = 8
# Thresholds on a singular value, in units of the features' rounding error. Below the first, its
# direction is redundant. Between the two, the direction is known to at most one digit.
_REDUNDANT_ULPS, _RESOLVED_ULPS = 1, 6


class OrthogonalBasis(NamedTuple):
    """Coordinates z with `λ = forward @ z`, in which the features are `(F - centre) @ forward`.

    Attributes:
        centre: The offset of each feature.
        forward: The map from z to the λ of least norm. A redundant direction has a zero column.
        backward: The inverse of `forward` on the other directions.
        is_resolved: Whether every direction is either redundant or well above round-off.
    """

    centre: FeatureVector
    forward: SquareMatrix
    backward: SquareMatrix
    is_resolved: BoolScalar


def compute_orthogonal_basis(problem: Problem) -> OrthogonalBasis:
    """Orthogonalise the dense features of `problem`. The result does not depend on the targets."""
    assert isinstance(problem.features, Dense)
    matrix, family = problem.features.matrix, problem.family
    support, feature_count = problem.prior > 0, matrix.shape[1]
    masked = jnp.where(support[:, None], matrix, jnp.nan)
    centre = jnp.zeros(feature_count, matrix.dtype)
    if type(family) is Normalised:
        centre = jnp.nanquantile(masked, 0.5, axis=0, method="lower")
    deviations = jnp.abs(masked - centre[None])
    median_deviations = jnp.nanmedian(jnp.where(deviations > 0, deviations, jnp.nan), axis=0)
    distances = jnp.nanmax(
        deviations / (_MAX_DEVIATIONS * median_deviations[None]), axis=1, initial=1
    )
    weights = jnp.where(support, distances**-2, 0)

    subtract_means = jax.vmap(family.compute_relative_change, (None, 1), 1)

    def centre_and_weight(
        columns: Float[Array, "states features"],
    ) -> Float[Array, "rows features"]:
        # The second pass removes the round-off in the first one's means.
        centred = subtract_means(weights, subtract_means(weights, columns))
        padding = (0, max(feature_count - len(matrix), 0)), (0, 0)
        return jnp.pad(jnp.sqrt(weights)[:, None] * centred, padding)

    magnitudes = jnp.linalg.norm(jnp.sqrt(weights)[:, None] * matrix, axis=0)
    # In these units, rounding the features changes a singular value by about eps.
    units = jnp.where(magnitudes > 0, divide_or_zero(1, magnitudes), 1)
    axes = lapack.svd(centre_and_weight(matrix - centre[None]) * units[None], full_matrices=False)[
        2
    ]
    # The SVD's error exceeds the features' rounding, so QR measures the singular values again.
    rotated = centre_and_weight(matmul(matrix - centre[None], units[:, None] * axes.T))
    singular_values = jnp.abs(jnp.diagonal(lapack.qr(rotated, mode="r")))
    eps = jnp.finfo(matrix.dtype).eps * jnp.maximum(singular_values[0], 1)
    is_redundant = singular_values < _REDUNDANT_ULPS * eps
    is_resolved = jnp.all(is_redundant | (singular_values > _RESOLVED_ULPS * eps))

    redundancy = Redundancy(
        jnp.where(is_redundant[None], axes.T, 0)[:, jnp.argsort(~is_redundant)],
        units,
        is_redundant.sum(),
    )
    singular_values = jnp.where(is_redundant, 0, singular_values) / jnp.sqrt(weights.sum())
    projector = redundancy.compute_range_projector()
    forward = matmul(projector, units[:, None] * axes.T * divide_or_zero(1, singular_values)[None])
    backward = singular_values[:, None] * axes / units[None]
    return OrthogonalBasis(centre, forward, backward, is_resolved)
