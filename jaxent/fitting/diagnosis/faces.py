"""Finds the states that feasible targets force to zero.

Each state is a ray, and the target lies in the cone that the rays generate. A *face normal* is a
direction whose inner product is zero with the target, and not positive with any ray. A state is
forced to zero exactly when its ray is *off the face*: its inner product with some face normal is
negative. A face normal is also orthogonal to every state that clearly has mass, which leaves a
small subspace to search, and often none.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.sparse.linalg import lsqr

from jaxent.fitting.diagnosis.polytope import (
    MAX_LINEAR_PROGRAM_ENTRIES,
    Matrix,
    Polytope,
    compute_row_scales,
    count_nonzeros,
    divide_rows,
    solve_linear_program,
    to_dense,
)

Vector = Float[np.ndarray, " dimension"]
RayMask = Bool[np.ndarray, " rays"]

# Targets count as on a face if their distance to it is below this fraction of their range.
_FACE_TOL = 1e-12
# A state off the face has a mass of about the residual divided by its distance from the face. So a
# state whose mass exceeds this multiple of the residual is on the face.
_MIN_MASS_TO_RESIDUAL = 1e6
_MAX_DENSE_ENTRIES = 20_000_000


def find_forced_zeros(
    polytope: Polytope,
    masses: Float[np.ndarray, " states"],
    params: Float[np.ndarray, " features"],
    residual: float,
) -> Int[np.ndarray, " zeros"] | None:
    """Return the indices of the states forced to zero, or None if they cannot be determined.

    Args:
        polytope: The constraints.
        masses: The masses of an approximate solution.
        params: Its multipliers, which diverge along a face normal if there is one.
        residual: Its residual.
    """
    masses = masses[polytope.state_indices] * polytope.mass_scales
    rays, target, normal_estimate = _build_cone(polytope, masses, params * polytope.units)
    # Scaling a ray does not change the cone, and keeps an outlier from dominating the round-off.
    ray_scales = np.maximum(compute_row_scales(rays) / 2, 1)
    rays, masses = divide_rows(rays, ray_scales), masses * ray_scales[: len(masses)]
    on_face_indices = np.flatnonzero(masses > _MIN_MASS_TO_RESIDUAL * max(residual, 1e-16))
    if max(rays.shape) * rays.shape[1] <= _MAX_DENSE_ENTRIES:
        rays = to_dense(rays)
        basis, noise = _compute_null_space(rays[on_face_indices], target, polytope.resolution)
        is_off_face = _find_off_face_in_subspace(rays @ basis, normal_estimate @ basis, noise)
    else:
        is_off_face = _find_off_face_from_estimate(normal_estimate, rays, on_face_indices, target)
        if is_off_face is None:
            is_off_face = _solve_for_off_face(sparse.csr_array(rays), target[None])
    return None if is_off_face is None else polytope.state_indices[is_off_face[: len(masses)]]


def _build_cone(
    polytope: Polytope, masses: np.ndarray, params: np.ndarray
) -> tuple[Matrix, Vector, Vector]:
    """Build a ray for each state, followed by one for the slack variable of each inequality.

    Returns:
        The rays as rows, the target, and `params` in the same coordinates.
    """
    is_equality = polytope.lower == polytope.upper
    upper_indices = np.flatnonzero(np.isfinite(polytope.upper) & ~is_equality)
    lower_indices = np.flatnonzero(np.isfinite(polytope.lower) & ~is_equality)
    columns = np.concatenate([np.flatnonzero(is_equality), upper_indices, lower_indices])
    target = np.concatenate(
        [polytope.upper[is_equality], polytope.upper[upper_indices], polytope.lower[lower_indices]]
    )
    rays = polytope.matrix[:, columns]
    if polytope.normalisers is not None:
        # Subtracting the state of largest mass in each group eliminates the group's total.
        groups, group_totals = polytope.normalisers
        order = np.lexsort((-masses, groups))
        origins = order[np.searchsorted(groups[order], np.arange(len(group_totals)))]
        rays, target = rays - rays[origins[groups]], target - group_totals @ rays[origins]
    if slack_count := len(upper_indices) + len(lower_indices):
        signs = np.repeat([1.0, -1.0], [len(upper_indices), len(lower_indices)])
        shape = slack_count, len(columns)
        slack_rays = sparse.diags_array(signs, offsets=is_equality.sum(), shape=shape)
        rays = sparse.vstack([sparse.csr_array(rays), slack_rays], format="csr")
    return rays, target, params[columns]


def _compute_null_space(
    rays: Float[np.ndarray, "rays dimension"], target: Vector, resolution: float
) -> tuple[Float[np.ndarray, "dimension nullity"], float]:
    """Compute a basis of the directions that are orthogonal to `rays` and to `target`.

    Returns:
        The basis as columns, and the rounding error in the projection of a ray onto it.
    """
    dimension = len(target)
    rounding = (4 * resolution + 8 * np.finfo(float).eps) * np.sqrt(dimension)
    r_factor = np.linalg.qr(np.vstack([rays, np.zeros((dimension, dimension))]), mode="r")
    _, singular_values, directions = np.linalg.svd(r_factor)
    is_spanned = singular_values > (_FACE_TOL + rounding) * np.sqrt(len(rays))
    condition = singular_values[0] / singular_values[is_spanned][-1] if is_spanned.any() else 1
    basis, noise = directions[~is_spanned].T, _FACE_TOL + rounding * condition
    if (target_norm := np.linalg.norm(target @ basis)) > noise:
        basis = basis @ np.linalg.svd((target @ basis)[None])[2][1:].T
        noise += rounding / target_norm
    return basis, noise


def _find_off_face_in_subspace(
    rays: Float[np.ndarray, "rays dimension"], normal_estimate: Vector, noise: float
) -> RayMask | None:
    """Find the rays off the face, given their projections onto the basis of possible normals."""
    norms = np.linalg.norm(rays, axis=1)
    is_off_face = norms > noise
    rays = rays[is_off_face] / norms[is_off_face, None]
    # The estimate usually separates all these rays, so that no linear program is needed.
    if not np.all(rays @ normal_estimate < -1e-6 * np.linalg.norm(normal_estimate)):
        _, unique_indices, inverse = np.unique(
            rays.round(12), axis=0, return_index=True, return_inverse=True
        )
        unique_rays = sparse.csr_array(rays[unique_indices])
        unique_mask = _solve_for_off_face(unique_rays, np.zeros((0, rays.shape[1])))
        if unique_mask is None:
            return None
        is_off_face[is_off_face] = unique_mask[inverse]
    return is_off_face


def _find_off_face_from_estimate(
    normal_estimate: Vector, rays: Matrix, on_face_indices: np.ndarray, target: Vector
) -> RayMask | None:
    """Project `normal_estimate` so that it is orthogonal to the rays at `on_face_indices`.

    Returns:
        The mask of all other rays, if the projection proves that they are off the face. Else None.
    """
    face_rays = rays[on_face_indices]
    correction = lsqr(face_rays, face_rays @ normal_estimate, atol=1e-15, btol=1e-15, iter_lim=2000)
    normal = normal_estimate - correction[0]
    products, magnitude = rays @ normal, np.abs(normal).max(initial=0)
    is_off_face = products < -1e-6 * magnitude
    is_orthogonal = np.abs(products[on_face_indices]).max(initial=0) <= _FACE_TOL * magnitude
    is_target_on_face = abs(target @ normal) <= _FACE_TOL * np.abs(normal).sum()
    is_complete = is_off_face.sum() + len(on_face_indices) == len(products)
    return is_off_face if is_orthogonal and is_target_on_face and is_complete else None


def _solve_for_off_face(
    rays: sparse.csr_array, orthogonal_to: Float[np.ndarray, "vectors dimension"]
) -> RayMask | None:
    """Maximise the number of rays off the face, by a linear program over the face normal.

    The variables are the normal, which must be orthogonal to the rows of `orthogonal_to`, and an
    indicator in [0, 1] for each ray.
    """
    if count_nonzeros(rays) > MAX_LINEAR_PROGRAM_ENTRIES:
        return None
    ray_count, dimension = rays.shape
    result = solve_linear_program(
        np.append(np.zeros(dimension), -np.ones(ray_count)),
        A_ub=sparse.hstack([rays, sparse.eye_array(ray_count)]),
        b_ub=np.zeros(ray_count),
        A_eq=np.pad(orthogonal_to, ((0, 0), (0, ray_count))),
        b_eq=np.zeros(len(orthogonal_to)),
        bounds=np.repeat([[-np.inf, np.inf], [0, 1]], [dimension, ray_count], axis=0),
    )
    return None if result is None else result.x[dimension:] > 0.5
