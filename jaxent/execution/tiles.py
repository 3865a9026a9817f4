"""Batching rules that replace every enclosing `vmap` by a loop over tiles that fit the cache."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import PyTree

from jaxent.execution.batch import Batch, Shape
from jaxent.execution.plan import Workload, plan_tiles
from jaxent.typing import Array

BatchRule = Callable[[Batch, Callable[[PyTree], PyTree], PyTree], PyTree]
"""Maps a batch, the function of one element and its output's shapes to a row for each element."""


def call_with_rule(function: Callable[[PyTree], PyTree], tree: PyTree, rule: BatchRule) -> PyTree:
    """Return `function(tree)`. Under `vmap`, at any depth, `rule` computes the whole batch."""
    leaves, structure = jax.tree.flatten(tree)

    def call_flat(*leaves: Array) -> PyTree:
        return function(jax.tree.unflatten(structure, leaves))

    traced, template = jax.make_jaxpr(call_flat, return_shape=True)(*leaves)

    def run_element(tree: PyTree) -> PyTree:
        outputs = jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *jax.tree.leaves(tree))
        return jax.tree.unflatten(jax.tree.structure(template), outputs)

    def run_elements(leaves: Sequence[Array], batch_shapes: Sequence[Shape]) -> PyTree:
        batch = Batch(jax.tree.unflatten(structure, leaves), batch_shapes)
        if batch.size <= 1 or _is_partitioned(leaves):
            return batch.map(run_element)
        rows = rule(batch, run_element, template)
        return jax.tree.map(lambda leaf: leaf.reshape(batch.shape + leaf.shape[1:]), rows)

    # `custom_vmap` cannot batch a tracer that a user's function closes over.
    if any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
        return run_element(tree)
    return _collect_batch_axes(run_elements, [()] * len(leaves), 0)(*leaves)


def call_in_tiles(function: Callable[[PyTree], PyTree], workload: Workload, tree: PyTree) -> PyTree:
    """Return `function(tree)`, one tile at a time under `vmap`. Derivatives are not tiled."""

    def map_tiles(
        batch: Batch, run_element: Callable[[PyTree], PyTree], template: PyTree
    ) -> PyTree:
        tile_count = -(-batch.size // plan_tiles(workload, batch.size).tile_size)
        tile_size = -(-batch.size // tile_count)
        indices = jnp.minimum(jnp.arange(tile_count * tile_size), batch.size - 1)
        run_tile = jax.vmap(run_element, [jax.tree.unflatten(batch.structure, batch.in_axes)])
        tiles = lax.map(lambda tile: run_tile(batch.take(tile)), indices.reshape(tile_count, -1))
        return jax.tree.map(lambda a: a.reshape(len(indices), *a.shape[2:])[: batch.size], tiles)

    tiled = jax.custom_jvp(lambda tree: call_with_rule(function, tree, map_tiles))
    tiled.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return tiled(tree)


def _collect_batch_axes(run_elements: Callable, shapes: Sequence[Shape], depth: int) -> Callable:
    """Wrap `run_elements`, for leaves with `depth` batch axes, so that `vmap` adds one more."""
    wrapped = custom_vmap(lambda *leaves: run_elements(leaves, shapes))

    @wrapped.def_vmap
    def add_batch_axis(size: int, is_batched: list[bool], *leaves: Array) -> tuple[PyTree, PyTree]:
        outer_shapes = [
            (size, *(1,) * (depth - len(shape)), *shape) if flag else shape
            for shape, flag in zip(shapes, is_batched, strict=True)
        ]
        expanded = [
            jnp.expand_dims(leaf, range(1, 1 + depth - len(shape))) if flag else leaf
            for leaf, shape, flag in zip(leaves, shapes, is_batched, strict=True)
        ]
        outputs = _collect_batch_axes(run_elements, outer_shapes, depth + 1)(*expanded)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return wrapped


def _is_partitioned(leaves: Sequence[Array]) -> bool:
    """Return True if `leaves` are sharded, so that gathering a tile would cross devices."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves)
    return any(
        size > 1 and name not in mesh.manual_axes
        for mesh in meshes
        for name, size in mesh.shape.items()
    )
