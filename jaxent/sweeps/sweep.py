"""`sweep`, which evaluates a function over a grid of settings and seeds."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence

import jax
import pandas as pd

from jaxent.execution.devices import list_default_devices
from jaxent.execution.fork import require_original_process
from jaxent.execution.plan import get_memory_limit
from jaxent.execution.precision import is_traced
from jaxent.progress import open_progress_bar
from jaxent.serialization.storage import PathLike
from jaxent.sweeps.checkpoint import Checkpoint, compute_identity, validate_directory
from jaxent.sweeps.evaluation import ResourceLimits, compute_chunks
from jaxent.sweeps.frame import (
    build_frame,
    list_finished_blocks,
    list_rejected_blocks,
    validate_column_names,
)
from jaxent.sweeps.grid import list_groups, read_grid
from jaxent.sweeps.problems import PaddedProblems
from jaxent.sweeps.processes import ProcessGroup
from jaxent.sweeps.program import trace_group
from jaxent.sweeps.results import allocate_results
from jaxent.validation import validate_integer


def sweep(
    function: Callable[..., object],
    grid: Mapping[str, Collection | PaddedProblems] | None = None,
    *,
    seeds: int | Collection[int] | None = None,
    static: Collection[str] = (),
    folder: PathLike | None = None,
    memory: float | None = None,
    chunk_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Evaluate `function` for every combination of the settings and seeds, compiled and in float64.

    Each combination is a grid point. Floats, float arrays, seeds and `PaddedProblems` are traced,
    and share one vectorised program. Every other value, such as an integer or a solver's name, is
    compiled separately. After `jax.distributed.initialize`, every process must make the same call,
    and each receives all the results.

    Args:
        function: Takes a keyword argument for each setting, and `seed` if there are seeds. Returns
            a number, an array, a result such as that of `fit`, `rate` or `replay`, or a dictionary
            of those. It must work under `jax.jit`.
        grid: The values of each setting by name: a list, an array, a mapping from label to value,
            or `PaddedProblems`.
        seeds: A list of integer seeds, or a count n for the seeds 0 to n - 1.
        static: The names of settings to pass as concrete values instead of tracing them.
        folder: A directory in which to save each finished chunk of grid points. The same call
            resumes from it, and `read_sweep` reads it.
        memory: The maximum bytes that running chunks may use on each device. By default 1 GB, or
            half of an accelerator's memory.
        chunk_size: The maximum number of grid points in one call on one device.
        devices: The local devices to use. By default, all of them.
        progress: Whether to show a progress bar. By default, only in a terminal or a notebook.

    Returns:
        A data frame with a row for each grid point, and columns for the settings, the results,
        `status` and `success`. If `function` raises `ValueError` for some static settings, their
        rows have the status `INVALID` and a `message`. The rate of a solver that has none is NaN,
        and does not affect the rest of its row.

    Raises:
        TypeError: `function` is not callable, or returns an unsupported type.
        ValueError: An argument is malformed, `function` rejects every grid point, or `folder`
            contains a different sweep.

    Example:
        >>> import jaxent
        >>> frame = jaxent.sweep(lambda x, power: x**power, {"x": [2.0, 3.0], "power": [1, 2]})
        >>> frame[["x", "power", "value"]]
             x  power  value
        0  2.0      1    2.0
        1  2.0      2    4.0
        2  3.0      1    3.0
        3  3.0      2    9.0
    """
    _require_untraced((grid, seeds))
    require_original_process()
    processes = ProcessGroup()
    with processes.broadcast_errors(), jax.enable_x64(True), contextlib.ExitStack() as stack:
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        directory = None if folder is None else validate_directory(folder)
        limits = _validate_limits(devices, memory, chunk_size)
        stack.enter_context(jax.default_device(limits["devices"][0]))
        settings = read_grid({} if grid is None else grid, seeds, static)
        groups = list_groups(settings)
        programs = [trace_group(function, group) for group in groups]
        results = allocate_results(groups, programs)
        if not results and isinstance(programs[0], ValueError):
            raise programs[0]
        _require_untraced([result.program.constants for result in results.values()])
        validate_column_names(settings, results.values())

        needs_identity = directory is not None or processes.size > 1
        identity = compute_identity(settings, programs) if needs_identity else {}
        checkpoint = None if directory is None else Checkpoint(directory, identity)
        labels = {name: setting.labels for name, setting in settings.items()}
        rejected = list_rejected_blocks(groups, programs)
        if checkpoint:
            for chunk, _ in checkpoint.load_chunks():
                results[chunk.group_index].add_chunk(chunk)
            checkpoint.save_settings(labels, rejected)
        assignments = processes.assign_grid_points(results, identity)

        total_count, done_count = sum(len(indices) for _, indices in assignments), 0
        show_progress = False if processes.rank else progress
        with open_progress_bar("Sweeping", total_count, show_progress) as update_progress:
            for group_results, indices in assignments:
                for chunk in compute_chunks(function, group_results, indices, limits):
                    if checkpoint:
                        checkpoint.save_chunk(chunk, group_results.group)
                    group_results.add_chunk(chunk)
                    done_count += len(chunk.indices)
                    update_progress(done_count)
        processes.gather_results(results)
    return build_frame(labels, list_finished_blocks(results.values()) + rejected)


def _require_untraced(tree: object) -> None:
    if is_traced(tree):
        raise ValueError("sweep compiles function itself, so call it outside jit, vmap or grad")


def _validate_limits(
    devices: Sequence[jax.Device] | None, memory: float | None, chunk_size: int | None
) -> ResourceLimits:
    devices = list_default_devices() if devices is None else devices
    if not (isinstance(devices, Sequence) and devices and all(map(_is_local_device, devices))):
        raise ValueError(f"devices must be a list of this process's devices, not {devices!r}")
    if memory is not None:
        memory = validate_integer(memory, "memory", 1)
    if chunk_size is not None:
        chunk_size = validate_integer(chunk_size, "chunk_size", 1)
    memory_limit = get_memory_limit(devices) if memory is None else memory
    return ResourceLimits(devices=devices, memory_limit=memory_limit, max_chunk_size=chunk_size)


def _is_local_device(device: object) -> bool:
    return getattr(device, "process_index", None) == jax.process_index()
