"""The full spectrum of a step, from its Jacobian by automatic differentiation."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Inexact

from jaxent.execution.lockstep import is_any_in_batch
from jaxent.linalg import lapack
from jaxent.linalg.cholesky import factor_and_invert
from jaxent.linalg.products import matmul
from jaxent.problem.curvature import Curvature, get_binding_mask, get_min_damping, get_movable_mask
from jaxent.problem.dual import Dual, Point
from jaxent.problem.redundancy import find_redundancy
from jaxent.problem.shapes import IntScalar
from jaxent.rates.spectrum import Spectrum, compute_gap
from jaxent.solvers.base import Solver
from jaxent.typing import Array

_Matrix: TypeAlias = Float[Array, "n n"]
_Eigenpairs: TypeAlias = tuple[Inexact[Array, " n"], Inexact[Array, "n n"]]


def compute_dense_spectrum(dual: Dual, point: Point, solver: Solver) -> Spectrum:
    """Compute the spectrum of a step at the solution `point`, on the identifiable directions."""
    compute_change, row_count = solver.increments(dual, point)
    feature_count, dtype = len(point.params), point.params.dtype
    order, identity = row_count * feature_count, jnp.eye(row_count * feature_count, dtype=dtype)
    origin = jnp.zeros((row_count, feature_count), dtype)
    jacobian = jax.jacfwd(compute_change)(origin).reshape(order, order)

    is_free = get_movable_mask(dual, point)
    redundancy = find_redundancy(dual, get_binding_mask(dual, point))
    units = jnp.tile(redundancy.units, row_count)
    # The orthogonal projector onto the identifiable directions, for each row of the state.
    projector = jnp.kron(
        jnp.eye(row_count, dtype=dtype),
        jnp.diag(is_free.astype(dtype)) - redundancy.compute_null_projector(),
    )
    projected = matmul(projector, matmul(jacobian * units[None] / units[:, None], projector))
    # The other directions get an eigenvalue above all the true ones, so they are sorted last.
    norm = lax.stop_gradient(jnp.abs(projected).sum(axis=0).max())
    matrix = projected + jnp.where(norm > 0, 2 * norm, 1) * (identity - projector)
    rank = row_count * (is_free.sum() - redundancy.dimension)

    if solver.self_adjoint:
        hessian = Curvature.from_point(dual, point, form_matrix=True).compute_scaled_matrix(units)
        metric = matmul(projector, matmul(hessian, projector)) + identity - projector
        metric *= 1 + get_min_damping(dual) * identity
        shifts, vectors = _compute_self_adjoint_eigenpairs(matrix, lax.stop_gradient(metric), rank)
    else:
        shifts, vectors = _compute_eigenpairs(matrix)
    shifts = jnp.where(jnp.arange(order) < rank, shifts, jnp.nan)
    indices = jnp.argsort(compute_gap(lax.stop_gradient(shifts)))
    direction = vectors[:feature_count, indices[0]] * redundancy.units.astype(vectors.dtype)
    direction = lax.stop_gradient(direction)
    return Spectrum(shifts[indices], direction, jnp.zeros((), dtype), jacobian)


def _compute_eigenpairs(matrix: _Matrix) -> _Eigenpairs:
    """Compute the eigenvalues, in increasing order of their real parts, and the eigenvectors."""
    is_finite = jnp.isfinite(matrix).all()
    matrix = jnp.where(is_finite, matrix, 0)
    # JAX can differentiate only the eigenvalues, so the eigenvectors need a separate call.
    values = lapack.eigvals(matrix)
    constant_values, vectors = lapack.eig(lax.stop_gradient(matrix))
    values = values[jnp.argsort(values.real)]
    return jnp.where(is_finite, values, jnp.nan), vectors[:, jnp.argsort(constant_values.real)]


def _compute_self_adjoint_eigenpairs(
    matrix: _Matrix, metric: _Matrix, rank: IntScalar
) -> _Eigenpairs:
    """Compute the eigenpairs of a `matrix` that is self-adjoint in the inner product `metric`.

    Such a matrix is similar to a symmetric one. `metric` needs no derivative, because an
    antisymmetric perturbation changes no eigenvalue to first order. Only the first `rank`
    eigenvalues belong to identifiable directions.
    """
    factor, inverse_factor = factor_and_invert(metric)

    def decompose_matrix(matrix: _Matrix) -> tuple[jax.Array, jax.Array]:
        return lapack.eigh(matmul(inverse_factor, matmul(matrix.T, factor)))

    values, vectors = decompose_matrix(matrix)
    slowest_index = jnp.maximum(rank - 1, 0)
    is_tiny = jnp.abs(values[slowest_index]) < jnp.finfo(values.dtype).eps ** 0.4 * jnp.abs(
        values[0]
    )

    # Only large eigenvalues have full relative accuracy, so a tiny one is taken from the inverse.
    def refine_slowest() -> tuple[jax.Array, jax.Array]:
        inverse_values, inverse_vectors = decompose_matrix(lapack.inv(matrix))
        is_refined = is_tiny & (inverse_values[0] < 0)
        value = jnp.where(is_refined, 1 / inverse_values[0], values[slowest_index])
        vector = jnp.where(is_refined, inverse_vectors[:, 0], vectors[:, slowest_index])
        return values.at[slowest_index].set(value), vectors.at[:, slowest_index].set(vector)

    values, vectors = lax.cond(is_any_in_batch(is_tiny), refine_slowest, lambda: (values, vectors))
    return values, matmul(inverse_factor.T, lax.stop_gradient(vectors))
