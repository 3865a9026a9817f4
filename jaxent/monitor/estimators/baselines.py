"""The baseline estimators that use only link counts, and start from the gravity model."""

from typing import ClassVar, Self, TypeAlias

import jax.numpy as jnp

from jaxent.driver.status import Status
from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.base import Estimate, Estimator, Setup
from jaxent.monitor.estimators.problem import Observation
from jaxent.monitor.estimators.projection import (
    apply_prior_floor,
    estimate_mean_flow,
    solve_projection,
)
from jaxent.monitor.network.conditional import ConditionalGaussian
from jaxent.monitor.network.edges import Edges
from jaxent.monitor.network.routing import Routing, RoutingLike, WeightedPaths
from jaxent.typing import Array

BaselineMemory: TypeAlias = dict[str, Array]
"""A baseline's memory, which includes `"flows"`. Checkpoints store the keys, so they are fixed."""


class Baseline(Estimator):
    """An estimator that uses only the link counts, and ignores measured flows."""

    policy: ClassVar[str] = "src"

    def variances(self, setup: Setup, memory: BaselineMemory) -> Array:
        return jnp.where(setup.possible, memory["flows"], 0)


def project_onto_counts(setup: Setup, counts: Array, prior: Array) -> Estimate:
    """Compute the I-projection of `prior` on to the link counts, with no measured flows."""
    mean_flow = estimate_mean_flow(setup, counts)
    # With noisy counts, assume that an average flow's prior has a relative error of 100%.
    noise_variances = None if setup.noise is None else divide_or_zero(setup.noise**2, mean_flow)
    observation = Observation(counts, jnp.full_like(prior, jnp.nan))
    prior = apply_prior_floor(setup, prior, mean_flow)
    return solve_projection(setup, observation, prior, noise_variances=noise_variances)


class Gravity(Baseline):
    """Divides each origin's traffic among the destinations, in proportion to their egress.

    It reads only the counts of traffic that enters and leaves the network, so its estimates do not
    satisfy the other counts. A missing count keeps its last value. Measurements are ignored.

    Attributes:
        edges: The links that count each node's ingress and egress. `checked` sets it.

    Example:
        >>> from jaxent import monitor
        >>> network = monitor.Network.from_links([("a", "b")], directed=False)
        >>> live = monitor.Monitor(network, estimator=monitor.Gravity(), k=0)
        >>> live.update(network.routing @ [1, 3, 4, 2]).flows.round(3).tolist()
        [2.0, 2.0, 3.0, 3.0]
    """

    edges: Edges | None = None

    def checked(self, routing: RoutingLike) -> Self:
        return self.replace(edges=Edges.from_network(routing))

    def init(self, setup: Setup, start: Array | None) -> BaselineMemory:
        assert self.edges is not None
        flows = jnp.ones(len(setup.possible)) if start is None else start
        return {"flows": flows, "totals": self.edges.sum_by_node(flows)}

    def update(
        self, setup: Setup, memory: BaselineMemory, seen: Observation
    ) -> tuple[BaselineMemory, Estimate]:
        assert self.edges is not None
        node_totals = self.edges.extract_node_totals(seen.counts, memory["totals"])
        flows = self.edges.compute_gravity_flows(node_totals, setup.possible)
        estimate = self._build_estimate(setup, seen.counts, flows)
        return {"flows": flows, "totals": node_totals}, estimate

    def _build_estimate(self, setup: Setup, counts: Array, gravity_flows: Array) -> Estimate:
        paths, link_mask = setup.routing.paths, jnp.isfinite(counts).astype(gravity_flows.dtype)
        is_unobserved = setup.routing.count_links(link_mask) == 0
        residuals = counts - paths.compute_totals(gravity_flows)
        return Estimate(gravity_flows, jnp.int32(Status.CONVERGED), residuals, is_unobserved)


class GravityMMI(Gravity):
    """Minimum mutual information: the I-projection of the gravity model on to all link counts.

    Example:
        >>> from jaxent import monitor
        >>> network = monitor.Network.from_links([("a", "b")], directed=False)
        >>> live = monitor.Monitor(network, estimator=monitor.GravityMMI(), k=0)
        >>> live.update(network.routing @ [1, 3, 4, 2]).flows.round(3).tolist()
        [1.0, 3.0, 4.0, 2.0]

    References:
        Zhang, Roughan, Lund and Donoho, "An Information-Theoretic Approach to Traffic Matrix
        Estimation", SIGCOMM 2003.
    """

    def _build_estimate(self, setup: Setup, counts: Array, gravity_flows: Array) -> Estimate:
        return project_onto_counts(setup, counts, gravity_flows)


class Tomogravity(Gravity):
    """Fits the gravity model to the link counts by least squares, with its flows as variances.

    Negative flows are then clipped, and an I-projection restores the counts.

    Example:
        >>> from jaxent import monitor
        >>> network = monitor.Network.from_links([("a", "b")], directed=False)
        >>> live = monitor.Monitor(network, estimator=monitor.Tomogravity(), k=0)
        >>> live.update(network.routing @ [1, 3, 4, 2]).flows.round(3).tolist()
        [1.0, 3.0, 4.0, 2.0]

    References:
        Zhang, Roughan, Duffield and Greenberg, "Fast Accurate Computation of Large-Scale IP
        Traffic Matrices from Link Loads", SIGMETRICS 2003.
    """

    def _build_estimate(self, setup: Setup, counts: Array, gravity_flows: Array) -> Estimate:
        paths, link_mask = setup.routing.paths, jnp.isfinite(counts).astype(gravity_flows.dtype)
        masked_routing = Routing(
            setup.routing.matrix, WeightedPaths(paths, jnp.ones_like(gravity_flows), link_mask)
        )
        innovation = jnp.nan_to_num(counts - paths.compute_totals(gravity_flows))
        conditional = ConditionalGaussian.from_variances(masked_routing, gravity_flows)
        least_squares_flows = gravity_flows + conditional.compute_mean_shift(innovation)
        return project_onto_counts(setup, counts, least_squares_flows)
