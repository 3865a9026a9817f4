"""Timeouts for FLINT calls, which cannot be interrupted and so run in a process that can be killed.

A worker process is a new interpreter, because forking is unsafe once JAX has started threads. It
imports neither JAX nor the user's script, and is reused by later calls unless it was killed.
"""

import atexit
import contextlib
import faulthandler
import numbers
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

DEFAULT_TIMEOUT_SECONDS = 60.0
# Used in place of an infinite timeout, which the timers of some platforms reject.
MAX_TIMEOUT_SECONDS = 30 * 24 * 3600.0
# A FLINT call of at most this many machine-word operations does not delay Ctrl-C noticeably.
MAX_IN_PROCESS_OPERATIONS = 1e8

# Keyed by the parent's process ID, so that a forked process does not use its parent's workers.
_idle_workers: dict[int, list[subprocess.Popen[bytes]]] = defaultdict(list)


class BudgetError(TimeoutError):
    """An exact computation did not finish within its timeout, the `budget` argument.

    Example:
        >>> from jaxent import algebra
        >>> try:
        ...     algebra.toric_ideal([0, 1, 2, 3], budget=0)
        ... except algebra.BudgetError as error:
        ...     print(error)
        The timeout of 0 s expired. Pass a larger budget, or None for no limit.
    """


class Deadline:
    """A time limit that starts on construction and is shared by all calls to `run`.

    Args:
        timeout_seconds: The user's `budget` argument. None means no limit.
    """

    def __init__(self, timeout_seconds: float | None) -> None:
        if timeout_seconds is None:
            timeout_seconds = MAX_TIMEOUT_SECONDS
        elif not (isinstance(timeout_seconds, numbers.Real) and timeout_seconds >= 0):
            raise ValueError(
                f"budget must be a non-negative number of seconds or None, not {timeout_seconds!r}."
            )
        self.timeout_seconds = min(float(timeout_seconds), MAX_TIMEOUT_SECONDS)
        self._expiry_time = time.monotonic() + self.timeout_seconds

    @property
    def remaining_seconds(self) -> float:
        """The time until the deadline, or 0 if it has passed."""
        return max(self._expiry_time - time.monotonic(), 0.0)

    def run(
        self,
        function: Callable[..., Result],
        *args: object,
        max_seconds: float = MAX_TIMEOUT_SECONDS,
    ) -> Result:
        """Call `function(*args)` in a worker process. Both must be picklable.

        Raises:
            BudgetError: If the deadline passes, or the call takes more than `max_seconds`.
            MemoryError: If the worker process dies.
        """
        seconds = min(self.remaining_seconds, max_seconds)
        response = _send_request(function, args, seconds) if seconds > 0 else None
        if response is None:
            raise BudgetError(
                f"The timeout of {self.timeout_seconds:g} s expired. Pass a larger budget, or None "
                "for no limit."
            )
        succeeded, value = response
        if not succeeded:
            raise value
        return value


def run_interruptibly(
    operation_count: float, function: Callable[..., Result], *args: object
) -> Result:
    """Call `function(*args)` with no timeout, in a worker if `operation_count` is large."""
    if operation_count > MAX_IN_PROCESS_OPERATIONS:
        return Deadline(None).run(function, *args)
    return function(*args)


def _send_request(
    function: Callable[..., object], args: tuple[object, ...], timeout_seconds: float
) -> tuple[bool, Any] | None:
    """Return `(True, result)` or `(False, exception)` from a worker, or None on timeout."""
    expiry_time = time.monotonic() + timeout_seconds
    worker = _acquire_worker()
    assert worker.stdin is not None
    assert worker.stdout is not None
    kill_timer = threading.Timer(timeout_seconds, worker.kill)
    response = None
    try:
        kill_timer.start()
        pickle.dump((function, args, timeout_seconds), worker.stdin)
        worker.stdin.flush()
        response = pickle.load(worker.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        if time.monotonic() < expiry_time:
            message = "The exact solver's worker process died, probably from lack of memory."
            response = False, MemoryError(message)
        _stop_worker(worker)
    except BaseException:
        _stop_worker(worker)
        raise
    else:
        kill_timer.cancel()
        kill_timer.join()
        _idle_workers[os.getpid()].append(worker)
    finally:
        kill_timer.cancel()
    return response


def _acquire_worker() -> subprocess.Popen[bytes]:
    """Return an idle worker that is still running, or start a new one."""
    with contextlib.suppress(IndexError):
        while (worker := _idle_workers[os.getpid()].pop()).poll() is not None:
            _stop_worker(worker)
        return worker
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import run_worker_loop; run_worker_loop()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # The matrices are small, so more BLAS threads would only add contention.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        # Only the parent then receives Ctrl-C, and it stops the worker.
        start_new_session=True,
    )


def _stop_worker(worker: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), worker:
        worker.kill()


@atexit.register
def _stop_idle_workers() -> None:
    for worker in _idle_workers.pop(os.getpid(), []):
        _stop_worker(worker)


def run_worker_loop() -> None:
    """Execute pickled requests from standard input until the parent closes the pipe."""
    with open(os.devnull, "w") as null_file, contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, args, timeout_seconds = pickle.load(sys.stdin.buffer)
            # Exit even if the parent was killed. This watchdog does not need the GIL, so it also
            # fires during a FLINT call.
            faulthandler.dump_traceback_later(timeout_seconds + 1, exit=True, file=null_file)
            try:
                response = True, function(*args)
            except Exception as error:
                response = False, error
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(response, sys.stdout.buffer)
            sys.stdout.buffer.flush()
