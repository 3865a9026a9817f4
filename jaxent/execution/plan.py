"""Chooses how a workload runs on a device. Every device-specific size is set here."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
from jaxtyping import PyTree

from jaxent.execution.compile import CompilerOptions, load_unstable
from jaxent.execution.devices import (
    count_cores,
    find_sharding,
    is_cpu,
    list_default_devices,
    list_devices,
)


class _Limits(NamedTuple):
    """Sizes for one kind of device. All but the last count array entries.

    Attributes:
        tile_entries: The size of a tile, which should stay in the cache.
        chunk_entries: The size of the batch that one call processes.
        round_entries: The entries that one call may read, which takes about a second.
        max_chunk_size: The maximum number of elements in one call.
    """

    tile_entries: int
    chunk_entries: int
    round_entries: int
    max_chunk_size: int


_CPU_LIMITS = _Limits(2**16, 2**20, 2**31, 2**11)
_GPU_LIMITS = _Limits(2**25, 2**30, 2**38, 2**21)
_DEFAULT_MEMORY_BYTES = 10**9
# An initial estimate of an element's memory for each array entry. XLA's estimate overrides it.
_BYTES_PER_ENTRY = 32
_MIN_ROUND_PASSES = 32
# A pass has a fixed overhead, so a smaller one is counted as this many entries.
_MIN_PASS_ENTRIES = 1024
# The entry counts at which `_select_options` changes the compiler options.
_TINY_ENTRIES, _SMALL_ENTRIES, _SMALL_INDEXED_ENTRIES, _MEDIUM_ENTRIES = 2**10, 2**15, 2**18, 2**19


class Workload(NamedTuple):
    """A description of one batch element, independent of the device.

    Attributes:
        entry_count: The number of array entries that one pass reads.
        is_long: Whether its loop usually takes thousands of steps.
        is_fusible: Whether it runs faster on a CPU as one kernel.
        is_indexed: Whether it is mostly gathers and scatters, which gain little from optimisation.
        is_sliced: Whether it runs in slices that are too small to divide among threads.
    """

    entry_count: int
    is_long: bool = False
    is_fusible: bool = False
    is_indexed: bool = False
    is_sliced: bool = False


class Tiling(NamedTuple):
    """The number of elements that step in lockstep, and their steps between stopping tests."""

    tile_size: int
    steps_per_test: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """How an eager call runs.

    Attributes:
        options: The compiler's options.
        devices: The devices that share each chunk. Empty for the arguments' or the default device.
        chunk_size: The elements that one device processes in one call; 1 runs without `vmap`.
        worker_count: The number of calls in flight.
        memory_limit: The bytes that one call may use on each device, or None to skip the check.
        is_fused: Whether an element compiles to one CPU kernel.
        pass_limit: The passes after which the first call of a resumable function returns.
    """

    options: CompilerOptions
    devices: tuple[jax.Device, ...] = ()
    chunk_size: int = 1
    worker_count: int = 1
    memory_limit: float | None = None
    is_fused: bool = False
    pass_limit: int = _MIN_ROUND_PASSES


def plan_tiles(workload: Workload, element_count: int) -> Tiling:
    """Choose the tiling of a batched loop."""
    limits = _CPU_LIMITS if is_cpu() else _GPU_LIMITS
    tile_size = _round_down_to_power_of_two(limits.tile_entries // max(workload.entry_count, 1))
    if not is_cpu():
        # A GPU's stopping test waits for the host, which takes longer than a short step.
        return Tiling(tile_size, 16 if workload.is_long else 1)
    # The last tile runs until its slowest element stops, so it must be a small part of the batch.
    tile_size = min(tile_size, 256, max(_round_down_to_power_of_two(element_count // 8), 32))
    return Tiling(tile_size, 1)


def plan_element(workload: Workload) -> Plan:
    """Plan a call on one element."""
    limits = _CPU_LIMITS if is_cpu() else _GPU_LIMITS
    pass_limit = _compute_pass_limit(limits, max(workload.entry_count, _MIN_PASS_ENTRIES))
    is_fused = workload.is_fusible and limits is _CPU_LIMITS and load_unstable() is not None
    return Plan(_select_options(workload), is_fused=is_fused, pass_limit=pass_limit)


def plan_batch(
    workload: Workload,
    element_count: int,
    arguments: PyTree = None,
    *,
    devices: Sequence[jax.Device] | None = None,
    memory_limit: float | None = None,
    max_chunk_size: int | None = None,
) -> Plan:
    """Plan a call on a batch.

    Args:
        workload: The cost of one element.
        element_count: The number of elements.
        arguments: The batch's arrays. If any is committed to devices, the call runs on those.
        devices: The devices to use instead.
        memory_limit: The bytes that the call may use on each device. By default, half of a GPU's
            free memory, or 1 GB.
        max_chunk_size: The maximum number of elements in one call on one device.
    """
    entries = max(workload.entry_count, 1)
    if devices is None:
        devices = _select_devices(arguments, entries * element_count)
    is_host = devices[0].platform == "cpu"
    limits = _CPU_LIMITS if is_host else _GPU_LIMITS
    worker_count = -(-count_cores() // len(devices)) if is_host else 1
    call_bytes = (memory_limit or get_memory_limit(devices)) / worker_count
    capacity = min(limits.chunk_entries, int(call_bytes // _BYTES_PER_ENTRY)) // entries
    elements_per_worker = -(-element_count // (worker_count * len(devices)))
    # Powers of two keep the number of compiled sizes small. A small batch stays in one chunk.
    chunk_size = min(
        _round_down_to_power_of_two(min(capacity, limits.max_chunk_size)),
        max(
            _round_up_to_power_of_two(elements_per_worker),
            min(_round_up_to_power_of_two(element_count), _SMALL_ENTRIES // entries, 64),
            1,
        ),
        max_chunk_size or element_count + limits.max_chunk_size,
    )
    if capacity < 2 and len(devices) == 1 and entries > limits.chunk_entries // 2:
        return dataclasses.replace(plan_element(workload), devices=tuple(devices))
    return Plan(
        CompilerOptions.SERIAL,
        tuple(devices),
        chunk_size,
        worker_count,
        call_bytes if memory_limit or not is_host else None,
        pass_limit=_compute_pass_limit(limits, max(entries * chunk_size, _MIN_PASS_ENTRIES)),
    )


def round_up_to_bucket(size: int, buckets_per_doubling: int, min_step: int = 1) -> int:
    """Round `size` up, so that similar sizes share an executable.

    `buckets_per_doubling` must be a power of two. Buckets are at least `min_step` apart.
    """
    step = max(2 ** size.bit_length() // (2 * buckets_per_doubling), min_step)
    return -(-size // step) * step


def _select_devices(arguments: PyTree, total_entries: int) -> list[jax.Device]:
    if (sharding := find_sharding(arguments)) is not None:
        return list_devices(sharding)
    devices = list_default_devices()
    is_large = devices[0].platform != "cpu" and total_entries > _GPU_LIMITS.tile_entries
    return devices if is_large else devices[:1]


def get_memory_limit(devices: Sequence[jax.Device]) -> float:
    """Return the bytes that a call may use on each of `devices` by default."""
    statistics = [device.memory_stats() or {} for device in devices]
    free_bytes = [s["bytes_limit"] - s["bytes_in_use"] for s in statistics if s.get("bytes_limit")]
    return min(free_bytes) / 2 if free_bytes else _DEFAULT_MEMORY_BYTES


def _select_options(workload: Workload) -> CompilerOptions:
    # One large kernel takes longer to optimise than the same operations one by one.
    tiny_entries = 4 * _TINY_ENTRIES if workload.is_fusible else _TINY_ENTRIES
    is_tiny = workload.entry_count <= tiny_entries and not workload.is_long
    if is_tiny or (workload.is_indexed and workload.entry_count <= _SMALL_INDEXED_ENTRIES):
        return CompilerOptions.UNOPTIMIZED
    if workload.entry_count <= _SMALL_ENTRIES or (workload.is_indexed and workload.is_sliced):
        return CompilerOptions.QUICK
    is_medium = workload.is_sliced or workload.entry_count <= _MEDIUM_ENTRIES
    return CompilerOptions.SERIAL if is_medium else CompilerOptions.PARALLEL


def _compute_pass_limit(limits: _Limits, entries: int) -> int:
    return max(limits.round_entries // entries, _MIN_ROUND_PASSES)


def _round_down_to_power_of_two(count: int) -> int:
    return 1 << max(count.bit_length() - 1, 0)


def _round_up_to_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
