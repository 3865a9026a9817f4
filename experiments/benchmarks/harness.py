"""Timing of a job's implementations on one input, with an independent check of each result."""

import ctypes
import dataclasses
import gc
import re
import signal
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

WARM_SECONDS = 1.5
# A first call that is slower than this also serves as the warm time, unless it compiled.
SLOW_SECONDS = 20
# BLAS threads spin for a while after a call, and would slow the next implementation.
COOLDOWN_SECONDS = 0.2


@dataclasses.dataclass(frozen=True)
class Job:
    """One input, and the implementations that solve it.

    Attributes:
        title: A description of the input.
        implementations: Calls from NumPy input to NumPy output, by label. The first is the
            baseline of the time ratios.
        compute_error: Returns the residual of a result, independently of the implementation.
        is_cold: Whether each implementation's first call here is its first in the process.
    """

    title: str
    implementations: Mapping[str, Callable[[], Any]]
    compute_error: Callable[[Any], float]
    is_cold: bool = True


class Timed(NamedTuple):
    """The return value of an implementation that times part of its work itself."""

    seconds: float
    result: Any = None


def measure_job(job: Job) -> list[dict[str, Any]]:
    """Return each implementation's first-call time, median warm time, residual and memory."""
    rows: dict[str, dict[str, Any]] = {}
    times: dict[str, list[float]] = {}
    for name, call in job.implementations.items():
        time.sleep(COOLDOWN_SECONDS)
        initial_mb = _reset_peak_memory()
        try:
            seconds, result = _time_call(call)
        except ImportError as error:
            rows[name] = {"note": f"{error.name} is not installed"}
            continue
        except TimeoutError as error:
            rows[name] = {"note": str(error)}
            continue
        added_mb = _read_memory_mb("VmHWM") - initial_mb
        rows[name] = {"residual": float(job.compute_error(result)), "added_mb": added_mb}
        rows[name]["peak_mb"] = initial_mb + added_mb
        rows[name]["first_s"] = seconds if job.is_cold else np.nan
        includes_compilation = job.is_cold and name.startswith(("jaxent", "mbi"))
        if name.startswith("jaxent") and seconds < SLOW_SECONDS:
            del result
            initial_mb = _reset_peak_memory()
            call()
            rows[name]["warm_added_mb"] = _read_memory_mb("VmHWM") - initial_mb
        times[name] = [seconds] if seconds > SLOW_SECONDS and not includes_compilation else []

    # Interleaved rounds spread variations in machine load evenly over the implementations.
    names_to_repeat = [name for name, samples in times.items() if not samples]
    for round_index in range(3):
        for name in names_to_repeat:
            if sum(times[name]) > WARM_SECONDS * (round_index + 1):
                continue
            time.sleep(COOLDOWN_SECONDS)
            deadline = time.perf_counter() + WARM_SECONDS / 3
            while not times[name] or time.perf_counter() < deadline:
                times[name].append(_time_call(job.implementations[name])[0])

    baseline_seconds = np.median(next(iter(times.values())))
    for name, samples in times.items():
        rows[name] |= {"warm_s": np.median(samples), "ratio": np.median(samples) / baseline_seconds}
    return [{"input": job.title, "contestant": name, **row} for name, row in rows.items()]


def call_with_timeout(timeout_seconds: int, call: Callable[..., Any], *arguments: Any) -> Any:
    """Raise `TimeoutError` if `call`, which must be pure Python, exceeds `timeout_seconds`."""

    def raise_timeout(*_: object) -> None:
        raise TimeoutError(f"stopped after {timeout_seconds} s")

    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(timeout_seconds)
    try:
        return call(*arguments)
    finally:
        signal.alarm(0)


def _time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    start_time = time.perf_counter()
    result = call()
    return result if isinstance(result, Timed) else (time.perf_counter() - start_time, result)


def _reset_peak_memory() -> float:
    """Reset the peak resident memory, and return the current resident memory in megabytes."""
    gc.collect()
    if (clear_refs_path := Path("/proc/self/clear_refs")).exists():
        # Freed memory that the allocator retains would hide the next call's allocations.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        clear_refs_path.write_text("5")
    return _read_memory_mb("VmRSS")


def _read_memory_mb(field: str) -> float:
    """Read a memory `field` of /proc/self/status in megabytes, or return NaN outside Linux."""
    status_path = Path("/proc/self/status")
    match = (
        re.search(rf"{field}:\s*(\d+)", status_path.read_text()) if status_path.exists() else None
    )
    return int(match[1]) / 1000 if match else np.nan
