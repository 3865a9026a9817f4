"""The interface of an estimator, with its inputs and its output."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from jaxent.driver.status import is_success
from jaxent.execution.precision import get_array_namespace
from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.problem import HasProblem, Observation, Projection
from jaxent.monitor.network.routing import Routing, RoutingLike
from jaxent.pytree import Record, array_field, static_field
from jaxent.solvers.base import Solver
from jaxent.typing import Array


class Setup(Record):
    """The routing and the settings that estimators and policies receive. `init` builds it.

    Only `interval` changes between intervals, but `Monitor.reroute` replaces `routing` and `noise`.

    Attributes:
        routing: The routing. `routing.shape` is `(links, flows)`.
        possible: A mask of the flows that can be positive, shape `(flows,)`. It is the complement
            of the setting `impossible`.
        noise: The standard deviation of each link's count, shape `(links,)`, or None if not given.
        solver: The solver that `project` uses.
        tol: The error allowed in a link count, as a fraction of the interval's largest count.
        max_steps: The limit on the solver's steps in each projection.
        period: The number of intervals in a cycle of the system, or None if not given.
        on_failure: What `project` returns at `max_steps`: `"nan"` or the `"last"` iterate.
        finishes_with_newton: Whether Newton's method continues a projection from `max_steps`.
        interval: The index of the current interval. `interval % period` is its phase.

    Example:
        >>> from jaxent import monitor
        >>> setup = monitor.init([[1, 0, 1], [0, 1, 1]], estimator="published", noise=0.5).setup
        >>> setup.routing.shape, setup.possible.tolist(), setup.noise.tolist()
        ((2, 3), [True, True, True], [0.5, 0.5])
    """

    routing: Routing
    possible: Bool[Array, " flows"] = array_field(1)
    noise: Float[Array, " links"] | None = array_field(1)
    solver: Solver
    tol: Array | float
    max_steps: Array | int
    period: int | None = static_field(default=None)
    on_failure: str = static_field(default="nan")
    finishes_with_newton: bool = static_field(default=False)
    interval: Array | np.int32 = np.int32(0)


class Estimate(Record, HasProblem):
    """One interval's estimate. From `track` and `smooth`, each field has a row for each interval.

    Attributes:
        flows: The flows in the unit of the counts, shape `(flows,)`. All are NaN if the projection
            failed, except that `on_failure="last"` keeps the last iterate at `max_steps`.
        status: The `jaxent.Status` of the projection.
        link_residuals: Each link's count minus the count that `flows` implies, shape `(links,)`.
            It is NaN where the count is missing.
        unobserved: A mask of the flows that were not measured and cross no link that has a count,
            shape `(flows,)`. They keep their prior.
        lower: The lower bound of each flow's 90% credible interval, shape `(flows,)`, or None if
            the estimator gives none.
        upper: The upper bound, or None.
        corrupt: Whether the estimator classified the interval as corrupt, and so excludes it from
            its memory.
        faulty_links: A mask of the counts that the estimator set aside as wrong, shape `(links,)`.
        steps: The number of the solver's steps in the projection, or None if there is none.
        residual: The projection's largest error in a count, as a fraction of the largest count.
        projection: The arrays from which `problem` is built.

    Example:
        >>> from jaxent import monitor
        >>> live = monitor.Monitor([[1, 0, 1], [0, 1, 1]], estimator="published")
        >>> estimate = live.update([6, None])
        >>> estimate.success, estimate.flows.round(3).tolist(), estimate.unobserved.tolist()
        (True, [3.0, 1.0, 3.0], [False, True, False])
    """

    flows: Float[Array, "*intervals flows"]
    status: Int[Array, "*intervals"]
    link_residuals: Float[Array, "*intervals links"]
    unobserved: Bool[Array, "*intervals flows"]
    lower: Float[Array, "*intervals flows"] | None = None
    upper: Float[Array, "*intervals flows"] | None = None
    corrupt: Bool[Array, "*intervals"] | bool = False
    faulty_links: Bool[Array, "*intervals links"] | None = None
    steps: Int[Array, "*intervals"] | None = None
    residual: Float[Array, "*intervals"] | None = None
    projection: Projection | None = None

    @property
    def success(self) -> Bool[Array, "*intervals"]:
        """Whether the projection satisfied the counts."""
        return is_success(self.status)

    @property
    def has_flows(self) -> Bool[Array, "*intervals"]:
        """Whether `flows` is not NaN: after a success, or at `max_steps` with `"last"`."""
        return ~get_array_namespace(self.flows).isnan(self.flows).any(axis=-1)

    def __repr__(self) -> str:
        return self._format_fields("status", "flows")


class Estimator(Record):
    """The base class of recursive estimators of the flows.

    A subclass implements `init`, `update` and, for the policies that need it, `variances`. These
    run under `jit`. It is a frozen dataclass and a pytree: declare its parameters as annotated
    class attributes, which are traced unless they are declared with `static_field`.

    Its state between intervals is its *memory*, which is any pytree of arrays. The memory must
    keep its structure, shapes and dtypes. If it has an axis over links, implement `reroute` too.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxent import monitor
        >>> class LastEstimate(monitor.Estimator):
        ...     def init(self, setup, start):
        ...         return jnp.ones(setup.routing.shape[1]) if start is None else start
        ...     def variances(self, setup, memory):
        ...         return memory
        ...     def update(self, setup, memory, seen):
        ...         estimate = monitor.project(setup, seen, setup.possible * (memory + 1e-6))
        ...         return jnp.where(estimate.success, estimate.flows, memory), estimate
        >>> live = monitor.Monitor([[1, 0, 1], [0, 1, 1]], estimator=LastEstimate())
        >>> live.update([6, 6]).flows.round(3).tolist()
        [2.0, 2.0, 4.0]
    """

    policy: ClassVar[str] = "randomized"
    """The name of the policy that `init` uses by default with this estimator."""

    accepts_signed_routing: ClassVar[bool] = False
    """Whether the routing, and so the counts, may have negative entries."""

    def checked(self, routing: RoutingLike) -> "Estimator":
        """Validate the parameters, and prepare the estimator for a routing.

        The function `init` and `Monitor.reroute` call this outside compiled code, so it can use
        NumPy and raise `ValueError`.

        Args:
            routing: The routing as the user passed it: a `Network` or a matrix.

        Returns:
            The estimator to run. By default, this one.
        """
        return self

    def init(self, setup: Setup, start: Float[Array, " flows"] | None) -> PyTree:
        """Build the memory before the first interval.

        Args:
            setup: The routing and the monitor's settings.
            start: The flows before the first interval, shape `(flows,)`, or None if unknown.

        Returns:
            The memory. Its structure and shapes must be the same with and without `start`, because
            `Monitor.load` derives them from a call with None.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement init")

    def init_from_history(
        self,
        setup: Setup,
        start: Float[Array, " flows"] | None,
        history: Float[Array, "intervals flows"],
    ) -> PyTree:
        """Build the memory before the first interval, if the setting `history` is given.

        Args:
            setup: The routing and the monitor's settings.
            start: As in `init`.
            history: The past flows, NaN where unknown. Its last row is interval -1.

        Returns:
            A memory with the structure and shapes of that from `init`. By default, this calls
            `init`, with each flow's mean in `history` unless `start` is given.
        """
        if start is None:
            totals, known_counts = (
                jnp.nansum(history, axis=0),
                jnp.sum(history >= 0, axis=0, dtype=history.dtype),
            )
            overall_mean = divide_or_zero(totals.sum(), known_counts.sum())
            start = jnp.where(known_counts > 0, divide_or_zero(totals, known_counts), overall_mean)
        return self.init(setup, start)

    def reroute(self, setup: Setup, memory: PyTree) -> PyTree:
        """Adapt the memory to another routing. `Monitor.reroute` calls this.

        Args:
            setup: The new routing, and the monitor's settings.
            memory: The memory under the old routing.

        Returns:
            The memory for the next interval. By default, the same one.
        """
        return memory

    def variances(self, setup: Setup, memory: PyTree) -> Float[Array, " flows"]:
        """Compute each flow's variance in the next interval, before its counts are known.

        The policies `Randomized`, `Greedy` and `Minimax` call this.

        Args:
            setup: The routing and the monitor's settings.
            memory: The memory after the previous interval.

        Returns:
            The non-negative variances, up to a common factor, shape `(flows,)`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement variances")

    def update(self, setup: Setup, memory: PyTree, seen: Observation) -> tuple[PyTree, Estimate]:
        """Estimate one interval's flows, and advance the memory.

        Args:
            setup: The routing and the monitor's settings.
            memory: The memory after the previous interval.
            seen: The interval's link counts and measured flows.

        Returns:
            The next memory and the estimate. The flows of a failed projection are NaN, and must
            not enter the memory.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement update")
