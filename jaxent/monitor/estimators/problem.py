"""One interval's data, and the convex problem of its I-projection."""

import copy
from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Float

from jaxent.execution.precision import is_traced
from jaxent.monitor.network.routing import Routing, RoutingLike, WeightedPaths
from jaxent.problem.families.free_total import FreeTotal
from jaxent.problem.features.base import Features
from jaxent.problem.penalties import Penalty
from jaxent.problem.problem import Problem
from jaxent.typing import Array


class Observation(NamedTuple):
    """The data of one interval, which `Estimator.update` receives.

    Attributes:
        counts: Each link's count, shape `(links,)`. NaN marks a missing count.
        flows: Each flow's measured value, shape `(flows,)`. NaN marks a flow that was not measured.

    Example:
        >>> import numpy as np
        >>> from jaxent import monitor
        >>> observation = monitor.Observation(np.array([6.0, 7.0]), np.array([np.nan, np.nan, 5.0]))
        >>> np.flatnonzero(~np.isnan(observation.flows)).tolist()  # The measured flows.
        [2]
    """

    counts: Float[Array, " links"]
    flows: Float[Array, " flows"]


class Projection(NamedTuple):
    """The parts of a projection's `Problem` that change from one interval to the next.

    Attributes:
        targets: Each count minus the measured flows that it includes, and zero where it is missing.
        link_mask: 1.0 for a link that has a count, and 0.0 for one that does not.
        prior: The prior divided by `weights`, and zero for a measured flow.
        weights: Each flow's weight.
        noise_variances: The variance of each count's noise.
        scale: The divisor of each count's error in the residual.
    """

    targets: Float[Array, "*intervals links"]
    link_mask: Float[Array, "*intervals links"]
    prior: Float[Array, "*intervals flows"]
    weights: Float[Array, "*intervals flows"]
    noise_variances: Float[Array, "*intervals links"]
    scale: Float[Array, "*intervals links"]

    @classmethod
    def from_observation(
        cls,
        paths: Features,
        observation: Observation,
        prior: Array,
        weights: Array | None,
        noise_variances: Array | None,
    ) -> "Projection":
        """Build from the arguments of `project`."""
        is_counted, is_measured = ~jnp.isnan(observation.counts), ~jnp.isnan(observation.flows)
        counts = jnp.where(is_counted, observation.counts, 0)
        targets = counts - paths.compute_totals(jnp.where(is_measured, observation.flows, 0))
        # A remainder within round-off of zero is zero, so that it is not negative and infeasible.
        round_off = 32 * jnp.finfo(prior.dtype).eps * jnp.abs(counts)
        max_count = jnp.abs(counts).max()
        weights = jnp.ones_like(prior) if weights is None else weights
        return cls(
            jnp.where(is_counted & (jnp.abs(targets) > round_off), targets, 0),
            is_counted.astype(prior.dtype),
            jnp.where(is_measured, 0, prior / weights),
            weights,
            jnp.zeros_like(counts) if noise_variances is None else noise_variances,
            jnp.full_like(counts, jnp.where(max_count > 0, max_count, 1)),
        )

    def build_problem(
        self, paths: Features, is_signed: bool = False, is_noisy: bool = True
    ) -> Problem:
        """Build the problem, whose masses are the unmeasured flows divided by `weights`."""
        return Problem(
            WeightedPaths(paths, self.weights, self.link_mask, is_signed),
            self.targets,
            self.prior,
            FreeTotal(),
            Penalty(ridge=self.noise_variances if is_noisy else None),
            self.scale,
        )


class HasProblem:
    """Gives a result with the field `projection` the attribute `problem`.

    The routing is the same in every interval, and can be large. So it is no leaf of the result's
    pytree, which a `scan` would store once for each interval.
    """

    projection: Projection | None

    @property
    def problem(self) -> Problem:
        """The projection as a `jaxent.Problem`, with a batch axis for any intervals and seeds."""
        if "_routing" not in vars(self):
            raise ValueError(
                "this result does not know its routing, because it was copied or returned from a "
                "traced function; use result.with_routing(routing).problem"
            )
        if self.projection is None:
            raise ValueError("this estimator computes no projection, so it has no problem")
        routing, variances = vars(self)["_routing"], self.projection.noise_variances
        is_noisy = is_traced(variances) or bool(variances.any())
        return self.projection.build_problem(routing.paths, routing.is_signed, is_noisy)

    def with_routing(self, routing: RoutingLike) -> Self:
        """Return a copy that knows its routing, which `problem` needs.

        Args:
            routing: The routing that the monitor ran on.

        Returns:
            The copy. `replace` and JAX's transformations drop the routing again.
        """
        result = copy.copy(self)
        vars(result)["_routing"] = Routing.from_network(routing)
        return result
