"""Counts compilations."""

import contextlib

import jax


@contextlib.contextmanager
def record_compilations():
    """Yield a list that receives one item for each program compiled inside the `with` block."""
    compiled = []

    def record_event(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)
