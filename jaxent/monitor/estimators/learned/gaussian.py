"""The Kalman update of independent Gaussian flows by the link counts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxent.linalg import lapack
from jaxent.linalg.products import matmul
from jaxent.monitor.estimators.learned.counts import LinkCounts
from jaxent.typing import Array


class Evidence(NamedTuple):
    """The information about each flow in a residual of the counts.

    Below, S is the covariance of the counts, r is their residual, and a is the flow's column of
    the routing matrix.

    Attributes:
        gradient: `aᵀS⁻¹r`, the derivative of the log-likelihood by the flow's mean. Multiplied by
            the flow's variance, it is the shift of that mean.
        precision: `aᵀS⁻¹a`. Multiplied by the flow's variance, it is the fraction of that variance
            that the counts explain.
    """

    gradient: Float[Array, " flows"]
    precision: Float[Array, " flows"]

    @property
    def innovation(self) -> Float[Array, " flows"]:
        """The residual along each flow's path, in standard deviations."""
        return self.gradient * jax.lax.rsqrt(self.precision + 1e-12)


def compute_evidence(
    counts: LinkCounts, variances: Float[Array, " flows"], residual: Float[Array, " links"]
) -> Evidence:
    """Compute the evidence of `residual` about flows with these prior `variances`."""
    dtype, wide_variances = variances.dtype, variances.astype(float)
    correlation, inverse_stds = compute_correlation(counts, wide_variances)
    inverse_covariance = _invert_definite(correlation) * inverse_stds[:, None] * inverse_stds
    gradient = counts.paths.compute_scores(matmul(inverse_covariance, residual))
    (precision,) = jax.vjp(counts.paths.compute_gram, wide_variances)[1](inverse_covariance)
    return Evidence(gradient.astype(dtype), jnp.maximum(precision, 0).astype(dtype))


def compute_correlation(
    counts: LinkCounts, variances: Float[Array, " flows"]
) -> tuple[Float[Array, "links links"], Float[Array, " links"]]:
    """Compute the counts' correlation matrix and inverse standard deviations, 0 where missing."""
    gram = counts.paths.compute_gram(variances)
    # Redundant links make the matrix singular, so its diagonal is increased by this fraction.
    jitter = 1e-6 if variances.dtype == jnp.float64 else 1e-4
    inverse_stds = counts.is_counted * jax.lax.rsqrt(
        (1 + jitter) * jnp.diagonal(gram) + counts.noise_stds**2 + 1e-12
    )
    is_diagonal = jnp.eye(len(inverse_stds), dtype=bool)
    return jnp.where(is_diagonal, 1, gram * inverse_stds[:, None] * inverse_stds), inverse_stds


@jax.custom_jvp
def _invert_definite(matrix: Array) -> Array:
    factor = lapack.cholesky(matrix)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    inverse_factor = lapack.solve_lower(factor, identity)
    # Without the barrier, XLA folds the transpose into the product and uses a far slower kernel.
    return matmul(*jax.lax.optimization_barrier((inverse_factor.T, inverse_factor)))


@_invert_definite.defjvp
def _invert_definite_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = _invert_definite(*primals)
    return inverse, -matmul(matmul(inverse, tangents[0]), inverse)


def add_keeping_positive(means: Array, change: Array) -> Array:
    """Compute `means + change`. Below a tenth of `means`, it tends smoothly to zero instead."""
    ratio = 1 + change / means
    return means * jnp.where(ratio > 0.1, ratio, 0.01 / (0.2 - jnp.minimum(ratio, 0.1)))
