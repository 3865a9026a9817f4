"""Moves arrays between NumPy and JAX with few copies and few calls."""

import math
from types import ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PyTree
from numpy.typing import DTypeLike

from jaxent.execution.devices import count_cores
from jaxent.execution.threads import run_all_jobs
from jaxent.pytree import Record, static_field
from jaxent.typing import Array

# On a CPU, JAX reads a NumPy array without a copy only if it is aligned to this many bytes.
_ALIGNMENT = 64
_MIN_ALIGNED_ENTRIES, _MIN_PARALLEL_ENTRIES = 2**16, 2**21


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return an uninitialised array that JAX can read in place."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def copy_as_float(source: np.ndarray) -> np.ndarray:
    """Return a float64 copy of `source` in C order, aligned if it is large."""
    if source.size < _MIN_ALIGNED_ENTRIES:
        return source.astype(np.float64, order="C")
    copy = allocate_aligned(source.shape)
    thread_count = count_cores() if source.size >= _MIN_PARALLEL_ENTRIES else 1
    pairs = zip(
        np.array_split(copy, thread_count), np.array_split(source, thread_count), strict=True
    )
    run_all_jobs(lambda pair: np.copyto(pair[0], pair[1], "unsafe"), pairs, thread_count)
    return copy


def to_numpy(result: Array) -> np.ndarray:
    """Convert a `result` that has no other reference to a writable NumPy array."""
    if not isinstance(result, jax.Array):
        return result
    if result.size < _MIN_ALIGNED_ENTRIES:
        return np.array(result)
    # JAX's view is read-only. Clearing that flag in the array interface avoids a copy.
    view = np.asarray(result)
    interface = view.__array_interface__ | {"data": (view.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))


class Packed(Record):
    """A pytree of small real arrays as one vector, since each array costs a call to transfer.

    Attributes:
        values: All their entries, in float64.
        structure: The pytree's structure.
        types: Each array's shape and dtype.
    """

    values: Float[Array, " entries"]
    structure: Any = static_field()
    types: tuple[tuple[tuple[int, ...], np.dtype], ...] = static_field()

    @classmethod
    def pack(cls, tree: PyTree, namespace: ModuleType) -> "Packed":
        """Pack `tree` with NumPy on the host, or with `jax.numpy` in compiled code."""
        leaves, structure = jax.tree.flatten(tree)
        leaves = [namespace.asarray(leaf) for leaf in leaves]
        values = namespace.concatenate(leaves, axis=None, dtype=np.float64)
        return cls(values, structure, tuple([(leaf.shape, leaf.dtype) for leaf in leaves]))

    def unpack(self, namespace: ModuleType, values: Array | None = None) -> PyTree:
        """Return the pytree, or the one with the same layout at the start of `values`."""
        values, leaves, start = namespace.array(self.values) if values is None else values, [], 0
        for shape, dtype in self.types:
            end = start + math.prod(shape)
            leaf = values[start:end].reshape(shape) if shape else values[start]
            leaves.append(leaf if dtype == np.float64 else leaf.astype(dtype))
            start = end
        return self.structure.unflatten(leaves)
