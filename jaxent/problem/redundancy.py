"""Directions of the multipliers that change no mass, because of linearly dependent features."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxent.execution.lockstep import is_any_in_batch
from jaxent.linalg import lapack
from jaxent.linalg.cholesky import SMALL_ORDER, solve_definite
from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.problem.dual import Dual
from jaxent.problem.families.normalised import Normalised
from jaxent.problem.shapes import FeatureMask, FeatureVector, IntScalar, SquareMatrix, StateVector


class Redundancy(NamedTuple):
    """The null space of the features on the support."""

    basis: SquareMatrix
    """An orthonormal basis in the coordinates `params / units`, followed by zero columns."""

    units: FeatureVector
    """The unit of each multiplier in `basis`."""

    dimension: IntScalar
    """The dimension of the null space."""

    def compute_null_projector(self) -> SquareMatrix:
        """Compute the orthogonal projector onto the null space, for `params / units`."""
        return matmul(self.basis, self.basis.T)

    def compute_range_projector(self) -> SquareMatrix:
        """Compute the orthogonal projector that removes the null space from `params`."""
        # Rescaling would amplify the round-off in the row of a feature that is in no dependency.
        projector = self.compute_null_projector()
        dtype = projector.dtype
        is_dependent = jnp.diagonal(projector) > jnp.finfo(dtype).eps
        rescaled_basis = jnp.where(is_dependent[:, None], self.units[:, None] * self.basis, 0)
        # The basis vectors come first, so the first columns of Q span the same space.
        is_null = jnp.arange(len(is_dependent)) < self.dimension
        orthonormal = lapack.qr(rescaled_basis)[0] * is_null[None].astype(dtype)
        return jnp.eye(len(is_dependent), dtype=dtype) - matmul(orthonormal, orthonormal.T)


def compute_uniform_masses(dual: Dual) -> StateVector:
    """Compute masses that are equal on every state of the support."""
    ones = dual.support.astype(dual.targets.dtype)
    return dual.family.to_masses(dual.base, ones) if dual.family.is_normalised else ones


def find_redundancy(dual: Dual, is_free: FeatureMask) -> Redundancy:
    """Find the redundant directions among the multipliers in `is_free`.

    The test uses uniform masses. At the solution's masses, the Hessian can be just as nearly
    singular in a direction that is identifiable but converges slowly.
    """
    hessian, norms = _compute_uniform_hessian(lax.stop_gradient(dual))
    units = jnp.where(norms > 0, divide_or_zero(1, norms), 1 / lax.stop_gradient(dual.span))
    feature_count, is_free_pair = len(is_free), is_free[None] & is_free[:, None]
    scaled = jnp.where(is_free_pair, hessian * units[None] * units[:, None], jnp.eye(feature_count))
    round_off = (64 + 4 * feature_count) * dual.eps + 64 * lax.stop_gradient(dual.resolution) ** 2

    def compute_null_space() -> Redundancy:
        values, vectors = lapack.eigh(scaled)
        is_null = values < round_off
        basis = vectors * is_null[None].astype(vectors.dtype)
        return Redundancy(basis, units, is_null.sum(dtype=int))

    if not 0 < feature_count <= SMALL_ORDER:
        return compute_null_space()
    # With no diagonal entry above 1, the smallest eigenvalue exceeds a third of the determinant.
    is_regular = solve_definite(scaled, units)[1].prod() > 12 * round_off
    empty = Redundancy(jnp.zeros_like(scaled), units, jnp.zeros((), int))
    return lax.cond(is_any_in_batch(~is_regular), compute_null_space, lambda: empty)


def _compute_uniform_hessian(dual: Dual) -> tuple[SquareMatrix, FeatureVector]:
    """Compute the Hessian under uniform masses, and the weighted norm of each feature.

    An outlying state gets less mass, since it would make the features that it dominates collinear.
    """
    family, features, masses = dual.family, dual.features, compute_uniform_masses(dual)
    if type(family) is Normalised and not features.is_binary:
        # One generic combination of the features, with coefficients in [1, 3], detects outliers.
        coefficients = 2 + jnp.cos(jnp.arange(len(dual.scale), dtype=masses.dtype))
        scores = features.compute_scores(coefficients / dual.scale)
        distances = jnp.abs(scores) / (3 * len(coefficients))
        masses = family.to_masses(dual.base, masses / jnp.maximum(distances, 1) ** 2)
    gram = features.compute_gram(masses)
    hessian = family.compute_hessian(features, masses, gram, features.compute_totals(masses))
    return hessian, jnp.sqrt(jnp.diagonal(gram))
