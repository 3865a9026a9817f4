"""Detects a fork after JAX has started its threads, which the child process does not inherit."""

import os

_owner_pid: int | None = None


def require_original_process() -> None:
    """Raise `RuntimeError` if this process was forked from one that had already computed."""
    global _owner_pid
    _owner_pid = _owner_pid or os.getpid()
    if _owner_pid != os.getpid():
        raise RuntimeError(
            "this process was created by the 'fork' start method after its parent had used "
            "jaxent, and JAX would deadlock in it; use multiprocessing.get_context('spawn') or "
            "'forkserver'"
        )
