"""Collects the statuses of the fits inside a sweep's function, and whether they are final."""

import contextlib
import dataclasses
import enum
from collections.abc import Iterator
from contextvars import ContextVar

import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state

from jaxent.driver.derivative import solve_task
from jaxent.driver.run import Outcome
from jaxent.driver.status import Status, is_success
from jaxent.driver.task import Task
from jaxent.fitting.dispatch import map_elements
from jaxent.fitting.inputs import make_probe_task
from jaxent.typing import Array


class Ambiguity(enum.IntEnum):
    """The further work needed to confirm that a traced fit has the status of the eager call."""

    NONE = 0
    NEEDS_PROBE = 1
    """The user's solver did not converge. That is final if a probe finds the solution interior."""
    NEEDS_EAGER_CALL = 2
    """Only the classification on the host can determine the status."""


@dataclasses.dataclass
class StatusCollector:
    """A summary of the fits that were called directly under `trace_state`.

    Attributes:
        trace_state: The trace in which collection started.
        runs_probes: Whether to solve each problem again by Newton's method, which resolves
            `NEEDS_PROBE`.
        status: The largest status code.
        ambiguity: The largest `Ambiguity`.
    """

    trace_state: object
    runs_probes: bool
    status: Array = int(Status.CONVERGED)  # type: ignore[assignment]
    ambiguity: Array | int = int(Ambiguity.NONE)

    def add_status(self, status: Array) -> None:
        """Record the final status of a fit."""
        self.status = jnp.max(jnp.asarray(status), initial=self.status)

    def add_traced_fit(self, task: Task, outcome: Outcome, is_auto_solver: bool) -> None:
        """Record a traced fit. `is_auto_solver` is True if jaxent selected its solver."""
        self.add_status(outcome.status)
        if self.runs_probes:
            probe_task = make_probe_task(task)
            probe = map_elements(solve_task, probe_task, probe_task.workload)
            is_interior = is_success(probe.status) & ~probe.needs_interior_check
            ambiguity = jnp.where(is_interior, Ambiguity.NONE, Ambiguity.NEEDS_EAGER_CALL)
        else:
            if_unconverged = Ambiguity.NEEDS_EAGER_CALL if is_auto_solver else Ambiguity.NEEDS_PROBE
            ambiguity = jnp.where(outcome.status == Status.NOT_CONVERGED, if_unconverged, 0)
            ambiguity = jnp.where(
                outcome.needs_interior_check, Ambiguity.NEEDS_EAGER_CALL, ambiguity
            )
        self.ambiguity = jnp.max(ambiguity, initial=self.ambiguity)


_collector: ContextVar[StatusCollector | None] = ContextVar("collector", default=None)


@contextlib.contextmanager
def collect_statuses(runs_probes: bool = False) -> Iterator[StatusCollector]:
    """Collect the statuses of the fits inside a `with` block."""
    token = _collector.set(collector := StatusCollector(get_opaque_trace_state(), runs_probes))
    try:
        yield collector
    finally:
        _collector.reset(token)


def get_collector() -> StatusCollector | None:
    """Return the enclosing collector, or None if there is none under the current transform."""
    collector = _collector.get()
    is_direct = collector is not None and collector.trace_state == get_opaque_trace_state()
    return collector if is_direct else None
