"""An approximate inverse of a pairwise model's Fisher information, built from two moments.

For Gaussian variables with covariance C, the Fisher information of the couplings is `C ⊗ C`. The
product of two rare, correlated indicators varies much more than that of Gaussians, so each coupling
is also rescaled to the variance of its product. Everything takes O(size²) memory.
"""

from typing import Self

import numpy as np
from jaxtyping import Float

from jaxent.linalg.products import matmul
from jaxent.models.spins.terms import Terms, clear_site_blocks, compute_covariance
from jaxent.pytree import Record
from jaxent.typing import Array

# Up to this sample size, the damping is 1.
_FULL_DAMPING_SIZE = 1500
# A product that is 1 in fewer rows than this is scaled as if it were that frequent.
_MIN_PRODUCT_COUNT = 10
_SHRINKAGE = 0.05
# A field is nearly collinear with the sum of its couplings, and lags them at an equal rate.
_FIELD_RATE_FACTOR = 3


def compute_damping(sample_size: float) -> float:
    """Return the multiple of the identity to add to the data's covariance.

    Directions of low variance are then fitted last, which limits overfitting to a small sample.
    """
    return min(1.0, _FULL_DAMPING_SIZE / sample_size) ** 1.25


class Preconditioner(Record):
    """Maps an error of the indicators' moments to the change of the parameters that causes it."""

    means: Float[Array, " size"]
    inverse_covariance: Float[Array, "size size"]
    coupling_scales: Float[Array, "size size"]

    @classmethod
    def from_moments(cls, moments: Terms, site_count: int, sample_size: float) -> Self:
        """Build the preconditioner on the host."""
        means, covariance = moments.linear, compute_covariance(moments)
        skews, width = 1 - 2 * means, len(means) // site_count
        # The variance of a centred product, minus its value for independent indicators.
        excess_variances = covariance * (np.outer(skews, skews) - covariance)

        # The identity matrix of the one-hot code, which treats all symbols alike.
        identity = np.eye(width) - 1 / (width + 1)
        covariance += np.diag(_SHRINKAGE * covariance.diagonal())
        covariance += np.kron(np.eye(site_count), compute_damping(sample_size) * identity)
        gaussian_variances = np.outer(covariance.diagonal(), covariance.diagonal())
        variances = (gaussian_variances + excess_variances).clip(_MIN_PRODUCT_COUNT / sample_size)
        scales = clear_site_blocks(np.sqrt(gaussian_variances / variances), site_count)
        return cls(means, np.linalg.inv(covariance), scales)

    def apply(self, errors: Terms) -> Terms:
        """Multiply `errors` by the approximate inverse. Its blocks within a site are ignored."""
        cross_terms = errors.linear[:, None] * self.means[None]
        centred = (errors.quadratic - cross_terms - cross_terms.T) * self.coupling_scales
        whitened = matmul(matmul(self.inverse_covariance, centred), self.inverse_covariance)
        couplings = (whitened + whitened.T) / 2 * self.coupling_scales
        centred_fields = _FIELD_RATE_FACTOR * matmul(self.inverse_covariance, errors.linear)
        return Terms(centred_fields - matmul(couplings, self.means), couplings)
