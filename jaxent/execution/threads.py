"""Runs jobs in worker threads that live only as long as the call."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def run_jobs(
    function: Callable[[_Job], _Result], jobs: collections.deque[_Job], worker_count: int
) -> Iterator[_Result]:
    """Yield `function(job)` for each job, as each finishes. The caller may add jobs meanwhile."""
    if worker_count == 1 or len(jobs) == 1:
        while jobs:
            yield function(jobs.popleft())
        return
    # JAX's settings are thread-local, so each worker must copy the caller's.
    config: Any = jax.config
    enable_x64, device = config.jax_enable_x64, config.jax_default_device

    def run_job(job: _Job) -> _Result:
        with jax.enable_x64(enable_x64), jax.default_device(device):
            return function(job)

    pool, running = ThreadPoolExecutor(worker_count, "jaxent"), set[Future]()
    try:
        while jobs or running:
            # One job for each worker waits in the pool, so that no worker waits for the caller.
            while jobs and len(running) < 2 * worker_count:
                running.add(pool.submit(run_job, jobs.popleft()))
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)
    finally:
        pool.shutdown(cancel_futures=True)


def run_all_jobs(
    function: Callable[[_Job], _Result], jobs: Iterable[_Job], worker_count: int
) -> list[_Result]:
    """Return `function(job)` for each job, in the order in which they finish."""
    return list(run_jobs(function, collections.deque(jobs), worker_count))
