"""Solvers for positive definite systems, with a batching rule for small ones."""

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from jaxent.linalg import lapack
from jaxent.typing import Array

SMALL_ORDER = 16
"""Up to this order, unrolled elimination is faster than LAPACK: it fuses, and it vectorises."""


@custom_vmap
def solve_definite(
    matrix: Float[Array, "n n"], rhs: Float[Array, " n"]
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """Solve `matrix @ x = rhs`. Return `x` and the pivots, or NaN if `matrix` is not definite."""
    solve = _solve_by_elimination if 0 < len(rhs) <= SMALL_ORDER else _solve_by_lapack
    return solve(matrix, rhs)


@solve_definite.def_vmap
def _solve_batch(
    batch_size: int, is_batched: list[bool], matrix: Array, rhs: Array
) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
    if 0 < rhs.shape[-1] <= SMALL_ORDER and is_batched[0]:
        rhs = jnp.broadcast_to(rhs, matrix.shape[:2])
        solution, pivots = _solve_by_unrolled_cholesky(jnp.moveaxis(matrix, 0, -1), rhs.T)
        return (solution.T, pivots.T), (True, True)
    in_axes = [0 if flag else None for flag in is_batched]
    return jax.vmap(_solve_by_lapack, in_axes)(matrix, rhs), (True, True)


def _solve_by_lapack(
    matrix: Float[Array, "n n"], rhs: Float[Array, " n"]
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    factor = lapack.cholesky(matrix)
    return lapack.solve_factored(factor, rhs), jnp.diagonal(factor) ** 2


def _solve_by_elimination(
    matrix: Float[Array, "n n"], rhs: Float[Array, " n"]
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """Solve by Gaussian elimination and back substitution.

    Gauss-Jordan elimination is shorter, but leaves a large residual on damped singular systems.
    """
    rows, pivots, upper_rows = jnp.concatenate([matrix, rhs[:, None]], axis=1), [], []
    while len(rows):
        pivots.append(jnp.where(rows[0, 0] > 0, rows[0, 0], jnp.nan))
        upper_rows.append(rows[0, 1:] * (1 / pivots[-1])[None])
        rows = rows[1:, 1:] - rows[1:, :1] * upper_rows[-1][None]
    solution = upper_rows.pop()
    for row in reversed(upper_rows):
        unknown = row[-1] - (row[:-1] * solution).sum(axis=0)
        solution = jnp.concatenate([unknown[None], solution])
    return solution, jnp.stack(pivots)


def _solve_by_unrolled_cholesky(
    matrix: Float[Array, "n n batch"], rhs: Float[Array, "n batch"]
) -> tuple[Float[Array, "n batch"], Float[Array, "n batch"]]:
    """Solve a batch of systems by Cholesky's method, one row of the factor at a time.

    The last operation on each row is a division, which XLA stores and does not recompute in every
    kernel that reads it.
    """
    augmented = jnp.concatenate([matrix, rhs[:, None]], axis=1)
    rows: list[Array] = []
    diagonal = []
    for k in range(len(rhs)):
        row = augmented[k, k:]
        for j, earlier_row in enumerate(rows):
            row -= earlier_row[None, k - j - 1] * earlier_row[k - j - 1 :]
        diagonal.append(jnp.sqrt(jnp.where(row[0] > 0, row[0], jnp.nan)))
        rows.append(row[1:] / diagonal[-1][None])
    solution: list[Array] = []
    for factor_row, divisor in zip(reversed(rows), reversed(diagonal), strict=True):
        terms = (factor_row[j] * x for j, x in enumerate(solution))
        solution.insert(0, (factor_row[-1] - sum(terms)) / divisor)
    return jnp.stack(solution), jnp.stack(diagonal) ** 2


def factor_and_invert(
    matrix: Float[Array, "n n"],
) -> tuple[Float[Array, "n n"], Float[Array, "n n"]]:
    """Return the lower Cholesky factor and its inverse, or NaN if `matrix` is not definite."""
    order, identity = len(matrix), jnp.eye(len(matrix), dtype=matrix.dtype)
    if order > SMALL_ORDER:
        factor = lapack.cholesky(matrix)
        return factor, lapack.solve_lower(factor, identity)
    rows, upper_rows = jnp.concatenate([matrix, identity], axis=1), []
    for k in range(order):
        upper_rows.append(rows[0] * jax.lax.rsqrt(rows[0, k]))
        rows = rows[1:] - upper_rows[k][k + 1 : order, None] * upper_rows[k][None]
    augmented = jnp.stack(upper_rows)
    return jnp.tril(augmented[:, :order].T), augmented[:, order:]
