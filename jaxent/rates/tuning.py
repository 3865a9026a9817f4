"""The feature scales and the over-relaxation factor with the best rate, computed on the host."""

import numpy as np
from jaxtyping import Float, Inexact

from jaxent.typing import Array, Scalar

# The relative duality gap at which the barrier method stops.
_BARRIER_TOL = 1e-9
# The scale of a feature that has no effect on the rate.
_UNUSED_SCALE = 1e-9


def find_best_factor(spectrum: Inexact[Array, " n"], gap: Scalar) -> float:
    """Find the multiple of a step that minimises its spectral radius, given the step's `Rate`."""
    from scipy.optimize import minimize_scalar

    shifts = spectrum[~np.isnan(spectrum)] - 1
    if not shifts.size:
        return 1.0
    if not np.iscomplexobj(shifts):
        # At the optimum, the largest and smallest eigenvalues have equal magnitudes.
        min_contraction = gap if spectrum[0] >= 0 else -shifts.max()
        return float(2 / (min_contraction - shifts.min()))
    max_factor = 2 / np.abs(shifts).max()

    def compute_radius(fraction: float) -> float:
        return np.abs(1 + fraction * max_factor * shifts).max()

    return max_factor * minimize_scalar(compute_radius, bounds=(0, 1), options={"xatol": 1e-12}).x


def find_best_scales(
    jacobian: Float[np.ndarray, "features features"],
    rank: int,
    magnitudes: Float[np.ndarray, "states features"],
) -> Float[np.ndarray, " features"]:
    """Find the feature scales that maximise the spectral gap of GIS.

    Scaling feature i by `s[i]` multiplies row i of `jacobian` by `s[i] / max(magnitudes @ s)`, up
    to a constant. Let `R Rᵀ` be the symmetric form of `-jacobian`. Then the best `s` minimises `c`
    subject to `Rᵀ diag(s) R ⪰ I` and `magnitudes @ s ≤ c`, which is a semidefinite program.

    Args:
        jacobian: The Jacobian of the GIS increment, which is that of its step minus the identity.
        rank: The number of identifiable directions.
        magnitudes: The absolute values of the shifted features that GIS scales.
    """
    maxima = magnitudes.max(axis=0)
    units = 1 / np.where(maxima > 0, maxima, 1)
    if not rank:
        return units
    is_used = (maxima > 0) & (np.diagonal(jacobian) < 0)
    matrix = -(units[:, None] * jacobian)[np.ix_(is_used, is_used)]
    values, vectors = np.linalg.eigh(np.sign(matrix) * np.sqrt(np.abs(matrix * matrix.T)))
    factor = vectors[:, -rank:] * np.sqrt(values[-rank:] / values[-rank])
    unique_rows = np.unique((magnitudes * units)[:, is_used], axis=0)
    scales = np.full(len(units), _UNUSED_SCALE)
    scales[is_used] = _solve_semidefinite_program(factor, unique_rows)
    return scales * units / (magnitudes @ (scales * units)).max()


def _solve_semidefinite_program(
    factor: Float[np.ndarray, "features rank"], magnitudes: Float[np.ndarray, "states features"]
) -> Float[np.ndarray, " features"]:
    """Solve the program of `find_best_scales`, with `factor` as R, by a barrier method."""
    feature_count, rank = factor.shape
    # The unknowns `x` are the scales and then c. Each entry of `inequalities @ x` must be positive.
    inequalities = np.block(
        [[-magnitudes, np.ones((len(magnitudes), 1))], [np.eye(feature_count, feature_count + 1)]]
    )
    x = np.append(np.full(feature_count, 2.0), 4 * magnitudes.sum(axis=1).max())
    objective_weight = 1 / x[-1]
    while (len(inequalities) + rank) / objective_weight > _BARRIER_TOL * x[-1]:
        objective_weight *= 4
        for _ in range(100):
            slack = (factor.T * x[:-1]) @ factor - np.eye(rank)
            inverse = factor @ np.linalg.solve(slack, factor.T)
            rows = inequalities / (inequalities @ x)[:, None]
            gradient = np.append(-np.diagonal(inverse), objective_weight) - rows.sum(axis=0)
            hessian = rows.T @ rows + np.pad(inverse**2, (0, 1))
            step = -x * np.linalg.lstsq(hessian * x * x[:, None], gradient * x)[0]
            decrement = np.sqrt(max(-gradient @ step, 0))
            # A Newton step with this damping stays feasible, so it needs no line search.
            x += step / (1 + decrement)
            if decrement < 0.1:
                break
    return x[:-1]
