"""The result of the dense and the matrix-free eigenvalue computations."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float, Inexact

from jaxent.typing import Array, Scalar


class Spectrum(NamedTuple):
    """The spectrum of `J - I`, for a step's Jacobian J. Subtracting I avoids cancellation."""

    shifts: Inexact[Array, " eigenvalues"]
    """The eigenvalues of `J - I`, the slowest first, then NaN for each unidentifiable direction."""

    direction: Inexact[Array, " features"]
    """The multipliers' part of the slowest eigenvector, in the original units."""

    error: Scalar
    """An estimate of the error of the first eigenvalue, apart from round-off."""

    increment_jacobian: Float[Array, "n n"] | None
    """The matrix `J - I`, or None if it was not formed."""


def compute_gap(shifts: Inexact[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Compute `1 - |1 + shifts|` without cancellation."""
    return -(2 * shifts.real + shifts.real**2 + shifts.imag**2) / (1 + jnp.abs(1 + shifts))
