"""A pytree whose leaves have leading axes that broadcast, viewed as a flat list of elements."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jaxent.pytree import list_core_ndims
from jaxent.typing import Array

Shape = tuple[int, ...]
Indices = Array | np.integer | int


class Batch:
    """A pytree viewed as a flat list of batch elements.

    Args:
        tree: The arguments of all elements.
        batch_shapes: The batch axes of each leaf. By default, the axes before the core axes that
            the records in `tree` declare.
        min_shape: A further shape to broadcast, for axes along which no leaf varies.

    Attributes:
        shape: The broadcast shape of the batch axes.
        size: The number of elements.
    """

    def __init__(
        self, tree: PyTree, batch_shapes: Sequence[Shape] | None = None, min_shape: Shape = ()
    ) -> None:
        self.tree = tree
        self.leaves, self.structure = jax.tree.flatten(tree)
        if batch_shapes is None:
            pairs = zip(self.leaves, _get_core_ndims(self.structure), strict=True)
            batch_shapes = [getattr(leaf, "shape", ())[: -ndim or None] for leaf, ndim in pairs]
        self.batch_shapes = batch_shapes
        try:
            self.shape = (
                np.broadcast_shapes(min_shape, *batch_shapes) if any(batch_shapes) else min_shape
            )
        except ValueError:
            raise ValueError(f"the leading axes do not broadcast: {self._format_axes()}") from None
        self.size = math.prod(self.shape)

    @classmethod
    def from_rows(cls, rows: PyTree, shared: PyTree) -> "Batch":
        """Build the batch of pairs `(row, shared)`, for each row of the leaves of `rows`."""
        row_shapes = [leaf.shape[:1] for leaf in jax.tree.leaves(rows)]
        return cls((rows, shared), row_shapes + [()] * len(jax.tree.leaves(shared)))

    @functools.cached_property
    def is_on_device(self) -> bool:
        """Whether any leaf is a JAX array."""
        # Testing for `jax.Array` is slow enough to matter to a small fit.
        return any(type(a) is not np.ndarray and isinstance(a, jax.Array) for a in self.leaves)

    @property
    def in_axes(self) -> tuple[int | None, ...]:
        """The `vmap` axis of each leaf that `take_leaves` returns."""
        return tuple(0 if shape else None for shape in self.batch_shapes)

    def take_leaves(self, indices: Indices) -> list[Array]:
        """Return the leaves of one element, or of an array of elements, by flat index."""
        if not self.shape:
            return self.leaves
        namespace = jnp if isinstance(indices, jax.Array) else np
        coordinates = namespace.unravel_index(indices, self.shape)

        def take_leaf(leaf: Array, shape: Shape) -> Array:
            axes = zip(coordinates[len(coordinates) - len(shape) :], shape, strict=True)
            index = tuple(coordinate if size > 1 else 0 * coordinate for coordinate, size in axes)
            return _gather_elements(leaf, index) if isinstance(leaf, jax.Array) else leaf[index]

        pairs = zip(self.leaves, self.batch_shapes, strict=True)
        return [take_leaf(leaf, shape) if shape else leaf for leaf, shape in pairs]

    def take(self, indices: Indices) -> PyTree:
        """Return the pytree of one element, or of an array of elements, by flat index."""
        return jax.tree.unflatten(self.structure, self.take_leaves(indices))

    def map(self, function: Callable[[PyTree], PyTree]) -> PyTree:
        """Apply `function` to every element under `vmap`. Results get the batch's axes."""
        mapped = lambda *leaves: function(jax.tree.unflatten(self.structure, leaves))  # noqa: E731
        # One `vmap` for each axis, so that no leaf is copied along an axis that it lacks.
        shapes = [(1,) * (len(self.shape) - len(shape)) + shape for shape in self.batch_shapes]
        for axis, size in reversed(list(enumerate(self.shape))):
            in_axes = [0 if shape[axis] != 1 else None for shape in shapes]
            mapped = jax.vmap(mapped, in_axes, axis_size=size)
        pairs = zip(self.leaves, self.batch_shapes, strict=True)
        return mapped(*(_squeeze_batch_axes(leaf, shape) for leaf, shape in pairs))

    def unflatten(self, rows: PyTree) -> PyTree:
        """Reshape the first axis of `rows` to the batch's shape, and shard it like the batch."""
        results = jax.tree.map(lambda leaf: leaf.reshape(self.shape + leaf.shape[1:]), rows)
        sharding = self._find_result_sharding() if self.is_on_device else None
        return results if sharding is None else jax.device_put(results, sharding)

    def _find_result_sharding(self) -> NamedSharding | None:
        """Return the sharding of the first leaf that is partitioned along a batch axis."""
        for leaf, shape in zip(self.leaves, self.batch_shapes, strict=True):
            sharding = getattr(leaf, "sharding", None)
            if isinstance(sharding, NamedSharding) and any(
                spec := tuple(sharding.spec)[: len(shape)]
            ):
                padding = (None,) * (len(self.shape) - len(shape))
                return NamedSharding(sharding.mesh, PartitionSpec(*padding, *spec))
        return None

    def _format_axes(self) -> str:
        """List the batch shape of each argument, as in "targets (3,), prior (4,)"."""
        paths = (jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(self.tree))
        names = (path.removeprefix(".problem").lstrip(".").partition(".")[0] for path in paths)
        pairs = zip(names, self.batch_shapes, strict=True)
        return ", ".join(dict.fromkeys(f"{name} {shape}" for name, shape in pairs if shape))


def take_rows(tree: PyTree, indices: Indices) -> PyTree:
    """Index the first axis of every leaf of `tree`."""
    return jax.tree.map(lambda leaf: leaf[indices], tree)


def set_rows(tree: PyTree, indices: Indices, rows: PyTree) -> PyTree:
    """Return `tree` with the rows at `indices` replaced. NumPy leaves are updated in place."""

    def set_leaf_rows(leaf: Array, values: Array) -> Array:
        if isinstance(leaf, jax.Array):
            return leaf.at[indices].set(jnp.asarray(values, leaf.dtype))
        leaf[indices] = values
        return leaf

    return jax.tree.map(set_leaf_rows, tree, rows)


@jax.jit
def _gather_elements(leaf: jax.Array, index: tuple[Array, ...]) -> Array:
    return leaf.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _squeeze_batch_axes(leaf: Array, batch_shape: Shape) -> Array:
    axes = tuple(axis for axis, size in enumerate(batch_shape) if size == 1)
    return leaf.squeeze(axes) if axes else leaf


@functools.lru_cache(maxsize=256)
def _get_core_ndims(structure: jax.tree_util.PyTreeDef) -> list[int]:
    return list_core_ndims(jax.tree.unflatten(structure, range(structure.num_leaves)))
