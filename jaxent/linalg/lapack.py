"""Factorisations that are safe under `vmap`.

On a CPU, jaxlib distributes a batch of matrices over its thread pool and blocks until they finish.
Two concurrent calls can deadlock the pool, so these wrappers factor one matrix at a time.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Float

from jaxent.execution.devices import is_cpu
from jaxent.typing import Array

MAX_SERIAL_ORDER = 127
"""OpenBLAS factors a larger matrix on several threads, which then spin between calls."""

# OpenBLAS solves a triangular system on one thread if its right-hand side has at most this size.
_MAX_SERIAL_ENTRIES = 1023

_Solve: TypeAlias = Callable[[Float[Array, "n n"], Float[Array, " n *k"]], Float[Array, " n *k"]]


def serialize_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that `vmap` becomes a loop on a CPU. Keyword arguments are static."""

    def wrapper(*arrays: Array, **options: Any) -> Any:
        bound = functools.partial(function, **options)
        if not is_cpu():
            return bound(*arrays)
        looped = jax.custom_jvp(lambda *arrays: sequential_vmap(lambda *a: bound(*a))(*arrays))
        looped.defjvp(lambda primals, tangents: jax.jvp(bound, primals, tangents))
        return looped(*arrays)

    return wrapper


def _wrap_solve(solve: _Solve) -> _Solve:
    """Solve a small triangular system in blocks of columns that OpenBLAS keeps on one thread."""

    def solve_in_blocks(
        lower: Float[Array, "n n"], rhs: Float[Array, " n *k"]
    ) -> Float[Array, " n *k"]:
        order = len(lower)
        if not is_cpu() or order > MAX_SERIAL_ORDER or rhs.size <= _MAX_SERIAL_ENTRIES:
            return solve(lower, rhs)
        block_count = -(-rhs.shape[1] // (_MAX_SERIAL_ENTRIES // order))
        columns = jnp.pad(rhs.T, ((0, -rhs.shape[1] % block_count), (0, 0)))
        blocks = columns.reshape(block_count, -1, order)
        solution = jax.lax.map(lambda block: solve(lower, block.T).T, blocks)
        return solution.reshape(-1, order)[: rhs.shape[1]].T

    return serialize_on_cpu(solve_in_blocks)


cholesky = serialize_on_cpu(functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False))
solve_lower = _wrap_solve(functools.partial(jax.scipy.linalg.solve_triangular, lower=True))
solve_factored = _wrap_solve(lambda lower, rhs: jax.scipy.linalg.cho_solve((lower, True), rhs))
eig = serialize_on_cpu(jnp.linalg.eig)
eigh = serialize_on_cpu(jnp.linalg.eigh)
eigvals = serialize_on_cpu(jnp.linalg.eigvals)
inv = serialize_on_cpu(jnp.linalg.inv)
qr = serialize_on_cpu(jnp.linalg.qr)
svd = serialize_on_cpu(jnp.linalg.svd)
