"""The recursive estimator of Liang, Yu and Taft."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp

from jaxent.execution.lockstep import select_tree
from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.base import Estimate, Estimator, Setup
from jaxent.monitor.estimators.dynamics import Dynamics
from jaxent.monitor.estimators.problem import Observation
from jaxent.monitor.estimators.projection import (
    apply_prior_floor,
    estimate_mean_flow,
    solve_projection,
)
from jaxent.monitor.network.routing import Routing, RoutingLike
from jaxent.typing import Array
from jaxent.validation import require_type


class _Memory(NamedTuple):
    """The last successful estimate, and the mean flow that its link counts imply."""

    flows: Array
    mean_flow: Array


class Published(Estimator):
    """I-projects the previous estimate on to each interval's link counts and measurements.

    Without `start` or `dynamics`, the first prior is all ones. It gives no credible intervals.
    Unless `noise` is given, it treats the counts as exact, so inconsistent counts make an interval
    fail. The routing may have negative entries.

    Args:
        dynamics: If given, the prior is its forecast from the previous estimate, and its `phi`
            weighs that prior against `noise`.

    Example:
        >>> from jaxent import monitor
        >>> live = monitor.Monitor([[1, 0, 1], [0, 1, 1]], estimator=monitor.Published())
        >>> live.update([6, 6]).flows.round(3).tolist()
        [2.0, 2.0, 4.0]

    References:
        Liang, Yu and Taft, "Maximum Entropy Models: Convergence Rates and Application in Dynamic
        System Monitoring".
    """

    accepts_signed_routing: ClassVar[bool] = True

    dynamics: Dynamics | None = None

    def checked(self, routing: RoutingLike) -> "Published":
        if self.dynamics is None:
            return self
        require_type(self.dynamics, "dynamics", Dynamics)
        return self.replace(dynamics=self.dynamics.checked(Routing.from_network(routing).shape[1]))

    def init(self, setup: Setup, start: Array | None) -> _Memory:
        if start is None:
            start = jnp.ones(len(setup.possible)) if self.dynamics is None else self.dynamics.start
        return _Memory(start, start.mean())

    def variances(self, setup: Setup, memory: _Memory) -> Array:
        return apply_prior_floor(setup, self._predict_flows(memory), memory.mean_flow)

    def update(self, setup: Setup, memory: _Memory, seen: Observation) -> tuple[_Memory, Estimate]:
        mean_flow = estimate_mean_flow(setup, seen.counts)
        prior = apply_prior_floor(setup, self._predict_flows(memory), mean_flow)
        noise_variances = None
        if setup.noise is not None:
            phi = self._get_phi(memory, mean_flow)
            noise_variances = divide_or_zero(setup.noise**2, phi)
        estimate = solve_projection(setup, seen, prior, noise_variances=noise_variances)
        return select_tree(estimate.has_flows, _Memory(estimate.flows, mean_flow), memory), estimate

    def _predict_flows(self, memory: _Memory) -> Array:
        return memory.flows if self.dynamics is None else self.dynamics.predict(memory.flows)

    def _get_phi(self, memory: _Memory, mean_flow: Array) -> Array | float:
        """Return the ratio of a flow's variance to its mean."""
        if self.dynamics is not None:
            return self.dynamics.phi
        # Assume that an average flow changes by about 10% in one interval.
        return jnp.maximum(mean_flow, memory.mean_flow) / 100
