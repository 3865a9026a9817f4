"""Builds and calls the executable for one element, or for one chunk, as a `Plan` describes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding
from jaxtyping import Float, PyTree

from jaxent.execution.batch import Batch
from jaxent.execution.compile import get_executable, jit_with_options, load_unstable
from jaxent.execution.devices import list_default_devices
from jaxent.execution.plan import Plan
from jaxent.execution.transfer import Packed, to_numpy
from jaxent.typing import Array


class Round(NamedTuple):
    """The output of one call of a resumable function.

    Attributes:
        result: The element's result so far.
        state: The other values that are needed to resume.
        is_paused: Whether the function stopped only because it reached `pass_limit`. None for a
            function that cannot pause.
    """

    result: PyTree
    state: PyTree
    is_paused: Array | None


Advance = Callable[[PyTree, Round | None, Array], Round]
"""Maps an element, its previous round or None, and a pass limit to its next round."""

_AXIS_NAME = "jaxent_batch"
_REPLICATED, _SPLIT = PartitionSpec(), PartitionSpec(_AXIS_NAME)
# Below this size, transferring arrays one by one costs more than packing them into one.
_MAX_PACKED_ENTRIES = 2**12
_PACKED_DTYPES = (np.bool_, np.int32, np.float64)


def call_element(
    advance: Advance,
    batch: Batch,
    plan: Plan,
    leaves: list[Array],
    previous: Round | None,
    pass_limit: float,
) -> Round:
    """Call `advance` on the element of `batch` that has these `leaves`.

    The `result` in its output is on the host if the batch is.
    """
    is_host, structure = not batch.is_on_device, batch.structure
    if is_host and plan.is_fused and previous is not None:
        # A fused kernel's results belong to a separate XLA client, so copy them to the host.
        previous = jax.device_get(previous)

    def advance_leaves(leaves: list[Array], previous: Round | None, pass_limit: Array) -> Round:
        return advance(jax.tree.unflatten(structure, leaves), previous, pass_limit)

    def build() -> Callable[..., Round]:
        if not plan.is_fused or (unstable := load_unstable()) is None:
            return _wrap_with_fetch(jit_with_options(advance_leaves, plan.options), is_host)
        compile_fused = functools.partial(
            unstable.compile_fused, options=plan.options, is_host=is_host
        )
        if is_host and previous is None and sum(map(np.size, leaves)) <= _MAX_PACKED_ENTRIES:
            return _compile_packed(
                advance_leaves, compile_fused, Packed.pack((leaves, pass_limit), np)
            )
        return _wrap_with_fetch(compile_fused(advance_leaves), is_host)

    key = advance, structure, previous is None, is_host, plan.options, plan.is_fused
    return get_executable(key, leaves, build)(leaves, previous, pass_limit)


def _wrap_with_fetch(executable: Callable[..., Round], is_host: bool) -> Callable[..., Round]:
    """Wrap `executable` so that it returns its `result` as NumPy arrays, if `is_host`."""

    def call_and_fetch(*arguments: PyTree) -> Round:
        output = executable(*arguments)
        return output._replace(result=jax.tree.map(to_numpy, output.result))

    return call_and_fetch if is_host else executable


def _compile_packed(
    function: Callable[..., Round], jit: Callable, layout: Packed
) -> Callable[..., Round]:
    """Compile a first round that takes one vector with this `layout`, and returns one vector."""
    # Tracing records two layouts: the output without its state, and the output followed by it.
    output_layouts: list[Packed] = []

    def call_on_vector(vector: Array) -> tuple[Array, PyTree]:
        leaves, pass_limit = layout.unpack(jnp, vector)
        output = function(leaves, None, pass_limit)
        # A solver's state may contain random keys or complex numbers, which cannot be packed.
        is_packable = all(a.dtype in _PACKED_DTYPES for a in jax.tree.leaves(output.state))
        parts = output._replace(state=None), output.state if is_packable else ()
        packed = [Packed.pack(part, jnp) for part in (parts[0], parts)]
        output_layouts[:] = [part.replace(values=None) for part in packed]
        return packed[1].values, None if is_packable else output.state

    executable = jit(call_on_vector)

    def call_packed(leaves: list[Array], previous: None, pass_limit: float) -> Round:
        vector, unpacked_state = executable(
            np.concatenate([*leaves, pass_limit], axis=None, dtype=float)
        )
        vector = np.array(vector)
        output = output_layouts[0].unpack(np, vector)
        if not output.is_paused:
            return output
        return output._replace(state=unpacked_state or output_layouts[1].unpack(np, vector)[1])

    return call_packed


def call_chunk(
    advance: Advance,
    batch: Batch,
    plan: Plan,
    leaves: list[Array],
    previous: Round | None,
    pass_limits: Float[np.ndarray, " elements"],
) -> Round:
    """Call `advance` on the chunk of `batch` that has these `leaves`."""
    if plan.devices != tuple(list_default_devices()[:1]):
        specs = [_REPLICATED if axis is None else _SPLIT for axis in batch.in_axes]
        leaves = jax.device_put(leaves, [_make_sharding(plan, spec) for spec in specs])
    executable = _get_chunk_executable(advance, batch, plan, leaves, previous is None)
    return executable.function(leaves, previous, pass_limits)


def transfer_shared_leaves(batch: Batch, plan: Plan) -> Batch:
    """Transfer the leaves that all elements share to the devices, once for all chunks."""
    sharding = _make_sharding(plan, _REPLICATED)
    leaves = [
        jax.device_put(leaf, sharding) if axis is None and np.ndim(leaf) else leaf
        for leaf, axis in zip(batch.leaves, batch.in_axes, strict=True)
    ]
    transferred = Batch(
        jax.tree.unflatten(batch.structure, leaves), batch.batch_shapes, batch.shape
    )
    transferred.is_on_device = batch.is_on_device
    return transferred


def limit_chunk_size(advance: Advance, batch: Batch, plan: Plan) -> Plan:
    """Halve the plan's chunk size until XLA's estimate of its memory is within the limit."""
    while plan.memory_limit is not None and plan.chunk_size > 1:
        size = plan.chunk_size * len(plan.devices)
        leaves: list = [
            jax.ShapeDtypeStruct((size, *leaf.shape[len(shape) :]), leaf.dtype) if shape else leaf
            for leaf, shape in zip(batch.leaves, batch.batch_shapes, strict=True)
        ]
        executable = _get_chunk_executable(advance, batch, plan, leaves, True)
        if executable.memory_bytes is None:
            usage: Any = (
                executable.function.lower(leaves, None, np.zeros(size)).compile().memory_analysis()
            )
            executable.memory_bytes = usage.temp_size_in_bytes + usage.output_size_in_bytes
        if executable.memory_bytes <= plan.memory_limit:
            break
        excess_ratio = int(executable.memory_bytes / plan.memory_limit)
        plan = dataclasses.replace(
            plan, chunk_size=max(plan.chunk_size >> excess_ratio.bit_length(), 1)
        )
    return plan


def _map_over_chunk(advance: Advance, batch: Batch, plan: Plan) -> Callable[..., Round]:
    """Map `advance` over a chunk's elements and the plan's devices, which never communicate."""
    structure, in_axes = batch.structure, list(batch.in_axes)

    def advance_leaves(leaves: list[Array], previous: Round | None, pass_limit: Array) -> Round:
        return advance(jax.tree.unflatten(structure, leaves), previous, pass_limit)

    mapped = jax.vmap(advance_leaves, (in_axes, 0, 0))
    if len(plan.devices) == 1:
        return mapped
    in_specs = [_REPLICATED if axis is None else _SPLIT for axis in in_axes], _SPLIT, _SPLIT
    mesh = Mesh(np.array(plan.devices), (_AXIS_NAME,))
    return jax.shard_map(mapped, mesh=mesh, in_specs=in_specs, out_specs=_SPLIT, check_vma=False)


@dataclasses.dataclass
class _ChunkExecutable:
    function: jax.stages.Wrapped
    memory_bytes: int | None = None


def _get_chunk_executable(
    advance: Advance, batch: Batch, plan: Plan, leaves: list[Array], is_first_round: bool
) -> _ChunkExecutable:
    def build() -> _ChunkExecutable:
        return _ChunkExecutable(
            jit_with_options(_map_over_chunk(advance, batch, plan), plan.options)
        )

    key = advance, batch.structure, batch.in_axes, is_first_round, plan.options, plan.devices
    return get_executable((*key, plan.chunk_size), leaves, build)


def _make_sharding(plan: Plan, spec: PartitionSpec) -> Sharding:
    if len(plan.devices) == 1:
        return SingleDeviceSharding(plan.devices[0])
    return NamedSharding(Mesh(np.array(plan.devices), (_AXIS_NAME,)), spec)
