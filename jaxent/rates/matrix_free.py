"""The slowest eigenvalue of a step, by Arnoldi's method on Jacobian-vector products.

The inner product is that of the Hessian, in which redundant directions have zero norm. For a
self-adjoint step, the method is then Lanczos's, with full reorthogonalisation.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Inexact

from jaxent.execution.lockstep import iterate_while
from jaxent.linalg import lapack
from jaxent.linalg.products import divide_or_zero, dot, matmul
from jaxent.problem.curvature import Curvature, get_movable_mask
from jaxent.problem.dual import Dual, Point
from jaxent.problem.shapes import BoolScalar, FloatScalar, IntScalar
from jaxent.rates.spectrum import Spectrum, compute_gap
from jaxent.solvers.base import IncrementMap, Solver
from jaxent.solvers.optax import Optax
from jaxent.typing import Array

MAX_BASIS_SIZE = 160
MAX_PRODUCTS = 30 * MAX_BASIS_SIZE

_Vector: TypeAlias = Float[Array, " n"]
_Operator: TypeAlias = Callable[[_Vector], _Vector]


class _KrylovBasis(NamedTuple):
    """The state of an Arnoldi iteration.

    Attributes:
        vectors: The basis vectors as rows, followed by zero rows.
        metric_vectors: The product of the metric with each of them.
        hessenberg: The operator in this basis.
        size: The number of columns of `hessenberg` that are filled.
        can_extend: False once the subspace is invariant, or round-off dominates the last vector.
    """

    vectors: Float[jax.Array, "basis+1 n"]
    metric_vectors: Float[jax.Array, "basis+1 n"]
    hessenberg: Float[jax.Array, "basis+1 basis"]
    size: IntScalar | int
    can_extend: BoolScalar


class _RitzState(NamedTuple):
    """The current estimate of the slowest eigenpair, and the start of the next Arnoldi cycle."""

    value: Inexact[Array, ""]
    vector: Inexact[Array, " n"]
    restart_vector: _Vector
    error: FloatScalar
    is_converged: BoolScalar
    product_count: IntScalar | int


def compute_matrix_free_spectrum(
    dual: Dual, point: Point, solver: Solver, max_products: Array | int | None = None
) -> Spectrum:
    """Compute the slowest eigenvalue of a step at the solution `point`, with an error estimate.

    It stops after about `max_products` Jacobian-vector products, even if the error is still large.
    """
    compute_change, row_count = solver.increments(dual, point)
    _, jvp = jax.linearize(
        compute_change, jnp.zeros((row_count, len(point.params)), point.params.dtype)
    )
    curvature = Curvature.from_point(dual, point, form_matrix=False)
    curvature = curvature.replace(
        units=jnp.where(get_movable_mask(dual, point), curvature.units, 0)
    )
    max_products = MAX_PRODUCTS if max_products is None else max_products
    if isinstance(solver, Optax) and solver.is_gradient_descent:
        return _compute_descent_spectrum(jvp, row_count, curvature, max_products)
    return _find_slowest_eigenpair(jvp, row_count, curvature, solver.self_adjoint, max_products)


def _compute_descent_spectrum(
    jvp: IncrementMap, row_count: int, curvature: Curvature, max_products: Array | int
) -> Spectrum:
    """Compute the slowest eigenvalue of gradient descent, with or without momentum.

    Most eigenvalues of momentum lie on a circle, where Arnoldi's method does not converge. But the
    step acts on each eigenvector of the Hessian separately, with a rate that is quasi-convex in its
    eigenvalue. So only the Hessian's two extreme eigenvectors are needed.
    """
    dtype = curvature.units.dtype

    def find_extreme(factor: FloatScalar, _: None) -> tuple[FloatScalar, Spectrum]:
        """Find the largest eigenvector if `factor` is positive, and otherwise the smallest."""
        extreme = _find_slowest_eigenpair(
            lambda rows: factor * curvature.multiply(rows[0])[None],
            1,
            curvature,
            True,
            max_products,
        )
        shift, vector = extreme.shifts[0], extreme.direction
        dual_vector = curvature.multiply(vector)
        dual_vector = divide_or_zero(dual_vector, dot(dual_vector, vector))
        displacements = jnp.eye(row_count, dtype=dtype)[:, :, None] * vector[None, None]
        values, _ = lapack.eig(jnp.nan_to_num(matmul(lax.map(jvp, displacements), dual_vector)))
        slowest = values[jnp.argmin(compute_gap(values))]
        # The gap has about the relative error of the Hessian's eigenvalue.
        error = jnp.abs(slowest * divide_or_zero(extreme.error, shift).astype(values.dtype))
        slowest = jnp.where(jnp.any(vector != 0), slowest, -1)
        return -divide_or_zero(factor, 2 * shift), Spectrum(slowest[None], vector, error, None)

    # The Hessian's diagonal sets the scale of its largest eigenvalue.
    min_unit = jnp.min(curvature.units, where=curvature.units > 0, initial=1)
    _, candidates = lax.scan(find_extreme, min_unit**2, length=2)  # type: ignore[arg-type]
    index = jnp.argmin(compute_gap(candidates.shifts[:, 0]))
    slowest = jax.tree.map(lambda field: field[index], candidates)
    return slowest._replace(direction=slowest.direction.astype(slowest.shifts.dtype))


def _find_slowest_eigenpair(
    jvp: IncrementMap,
    row_count: int,
    curvature: Curvature,
    is_self_adjoint: bool,
    max_products: Array | int,
) -> Spectrum:
    """Run Arnoldi's method with restarts on `jvp`, in the directions that have a positive unit."""
    units, eps = curvature.units, curvature.dual.eps
    feature_count, dtype = len(units), units.dtype
    state_shape = row_count, feature_count

    def multiply_jacobian(vector: _Vector) -> _Vector:
        return divide_or_zero(jvp(vector.reshape(state_shape) * units[None]), units[None]).ravel()

    def multiply_metric(vector: _Vector) -> _Vector:
        products = jax.vmap(curvature.multiply)(vector.reshape(state_shape) * units[None])
        return (units[None] * products).ravel()

    def is_running(state: _RitzState) -> BoolScalar:
        return ~state.is_converged & (state.product_count < max_products)

    def run_cycle(state: _RitzState) -> _RitzState:
        size_limit = max_products - state.product_count
        basis = _build_krylov_basis(
            multiply_jacobian, multiply_metric, state.restart_vector, size_limit
        )
        value, coefficients, error = _find_slowest_ritz_pair(basis, is_self_adjoint)
        vector = matmul(coefficients, basis.vectors[:-1].astype(coefficients.dtype))
        restart_vector = vector.real + vector.imag
        # Components in redundant directions can grow, because they have zero norm. One product with
        # the Jacobian removes them, and loses some accuracy.
        restart_vector = jnp.where(
            basis.can_extend, restart_vector, multiply_jacobian(restart_vector)
        )
        tol = eps**0.5 * jnp.abs(compute_gap(value)) + 1e3 * eps * jnp.abs(basis.hessenberg).max()
        product_count = state.product_count + MAX_BASIS_SIZE
        return _RitzState(value, vector, restart_vector, error, ~(error > tol), product_count)

    start = jax.random.normal(jax.random.key(0), (row_count * feature_count,), dtype)
    value_dtype = dtype if is_self_adjoint else np.result_type(dtype, np.complex64)
    state = _RitzState(
        jnp.zeros((), value_dtype), start.astype(value_dtype), start, start[0], jnp.bool_(False), 0
    )
    state = iterate_while(is_running, run_cycle, state)
    shifts, direction = state.value[None], state.vector[:feature_count] * units.astype(value_dtype)
    return Spectrum(shifts, direction, state.error, None)


def _build_krylov_basis(
    multiply_jacobian: _Operator,
    multiply_metric: _Operator,
    start: _Vector,
    size_limit: IntScalar | int,
) -> _KrylovBasis:
    """Build a Krylov basis from `start` that is orthonormal in the metric, up to `size_limit`."""
    max_size, eps = min(MAX_BASIS_SIZE, len(start)), jnp.finfo(start.dtype).eps

    def normalise_vector(vector: _Vector) -> tuple[_Vector, _Vector, FloatScalar]:
        metric_vector = multiply_metric(vector)
        norm = jnp.sqrt(jnp.maximum(dot(vector, metric_vector), 0))
        return divide_or_zero(vector, norm), divide_or_zero(metric_vector, norm), norm

    def extend_basis(basis: _KrylovBasis) -> _KrylovBasis:
        vector = multiply_jacobian(basis.vectors[basis.size])
        column = jnp.zeros(max_size + 1, start.dtype)
        # The second Gram-Schmidt pass removes the round-off of the first.
        for _ in range(2):
            projections = matmul(basis.metric_vectors, vector)
            vector, column = vector - matmul(projections, basis.vectors), column + projections
        vector, metric_vector, norm = normalise_vector(vector)
        size = basis.size + 1
        return _KrylovBasis(
            basis.vectors.at[size].set(vector),
            basis.metric_vectors.at[size].set(metric_vector),
            basis.hessenberg.at[:, basis.size].set(column.at[size].set(norm)),
            size,
            (norm > 64 * eps * jnp.linalg.norm(column)) & (jnp.linalg.norm(vector) < eps**-0.4),
        )

    vector, metric_vector, _ = normalise_vector(start)
    zeros = jnp.zeros((max_size + 1, len(start)), start.dtype)
    hessenberg = jnp.zeros((max_size + 1, max_size), start.dtype)
    basis = _KrylovBasis(
        zeros.at[0].set(vector), zeros.at[0].set(metric_vector), hessenberg, 0, jnp.bool_(True)
    )
    size_limit = jnp.minimum(size_limit, max_size)
    return lax.while_loop(lambda b: b.can_extend & (b.size < size_limit), extend_basis, basis)


def _find_slowest_ritz_pair(
    basis: _KrylovBasis, is_symmetric: bool
) -> tuple[Inexact[Array, ""], Inexact[Array, " basis"], FloatScalar]:
    """Return the slowest Ritz value, its vector in `basis`, and its residual norm."""
    is_filled = jnp.arange(basis.hessenberg.shape[1]) < basis.size
    matrix = jnp.where(is_filled[:, None], jnp.nan_to_num(basis.hessenberg[:-1]), 0)
    # The unfilled rows get an eigenvalue that is distinct from every Ritz value.
    matrix -= jnp.diag(jnp.where(is_filled, 0, 2 * jnp.abs(matrix).sum(axis=0).max()))
    values, vectors = lapack.eigh(matrix) if is_symmetric else lapack.eig(matrix)
    is_ritz_pair = jnp.sum(jnp.abs(vectors) ** 2, axis=0, where=is_filled[:, None]) > 0.5
    slowest_index = jnp.argmin(jnp.where(is_ritz_pair, compute_gap(values), jnp.inf))
    last_index = basis.size - 1
    error = basis.hessenberg[basis.size, last_index] * jnp.abs(vectors[last_index, slowest_index])
    return values[slowest_index], vectors[:, slowest_index], error
