"""The distribution of independent Gaussian flows, conditional on their link counts."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Float

from jaxent.execution.compile import jit_nestable
from jaxent.execution.precision import entry_point
from jaxent.linalg import lapack
from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.monitor.network.routing import Routing, RoutingLike
from jaxent.monitor.validation import validate_volumes
from jaxent.typing import Array, ArrayLike, Scalar


class ConditionalGaussian(NamedTuple):
    """The flows' covariance given the counts, in a factored form with no flows × flows matrix.

    An *innovation* is the difference between the link counts and their forecast.

    Attributes:
        prior_variances: Each flow's variance before the counts are known.
        whitener: The matrix that makes the innovations independent, with unit variance.
        loadings: The covariance of each whitened innovation with each flow.
    """

    prior_variances: Float[Array, " flows"]
    whitener: Float[Array, "links links"]
    loadings: Float[Array, "links flows"]

    @classmethod
    def from_variances(cls, routing: Routing, variances: Float[Array, " flows"]) -> Self:
        """Condition independent flows with these prior `variances` on every link's count."""
        covariance = routing.paths.compute_gram(variances)
        inverse_stds = divide_or_zero(1, jnp.sqrt(jnp.diagonal(covariance)))
        identity = jnp.eye(len(inverse_stds), dtype=inverse_stds.dtype)
        # Linearly dependent links make the covariance singular. The damping has no other effect,
        # because no flow has a loading in the null space.
        damping = (32 + len(inverse_stds)) * jnp.finfo(inverse_stds.dtype).eps
        correlation = covariance * inverse_stds * inverse_stds[:, None] + damping * identity
        whitener = lapack.solve_lower(lapack.cholesky(correlation), identity) * inverse_stds
        return cls(variances, whitener, matmul(whitener, routing.matrix) * variances)

    @property
    def variances(self) -> Float[Array, " flows"]:
        """Each flow's conditional variance, clipped because round-off can make it negative."""
        return jnp.maximum(self.prior_variances - jnp.sum(self.loadings**2, axis=0), 0)

    def compute_covariance_row(self, flow_index: Array) -> Float[Array, " flows"]:
        """Compute the conditional covariance of one flow with every flow."""
        is_diagonal = jnp.arange(len(self.prior_variances)) == flow_index
        prior_row = jnp.where(is_diagonal, self.prior_variances, 0)
        return prior_row - matmul(self.loadings[:, flow_index], self.loadings)

    def compute_mean_shift(self, innovation: Float[Array, " links"]) -> Float[Array, " flows"]:
        """Compute the conditional mean minus the prior mean."""
        return matmul(matmul(self.whitener, innovation), self.loadings)


@entry_point
def conditional_variance(
    routing: RoutingLike, mean: Float[ArrayLike, " flows"], phi: Scalar = 1.0
) -> Float[Array, " flows"]:
    """Compute each flow's variance given the link counts, for flows from `N(mean, phi diag(mean))`.

    The variance does not depend on the values of the counts, so a policy can use it before they
    are known.

    Args:
        routing: A `Network`, a `Routing`, or a routing matrix of shape `(links, flows)`.
        mean: The forecast of each flow, which must not be negative.
        phi: The ratio of a flow's variance to its mean.

    Returns:
        The diagonal of `Var[X | Y]`, where X is the flows and Y is the link counts.

    Example:
        >>> from jaxent import monitor
        >>> monitor.conditional_variance([[1, 1]], [2.0, 2.0]).round(3).tolist()
        [1.0, 1.0]

    References:
        Liang, Yu and Taft, "Maximum Entropy Models: Convergence Rates and Application in Dynamic
        System Monitoring", equation 11.
    """
    routing = Routing.from_network(routing)
    mean = validate_volumes(mean, "mean", flow=routing.shape[1])
    return _compute_variances(routing, validate_volumes(phi, "phi") * mean)


@entry_point
def conditional_mean(
    routing: RoutingLike, mean: Float[ArrayLike, " flows"], link_counts: Float[ArrayLike, " links"]
) -> Float[Array, " flows"]:
    """Compute each flow's mean given the link counts, for flows from `N(mean, phi diag(mean))`.

    Args:
        routing: A `Network`, a `Routing`, or a routing matrix of shape `(links, flows)`.
        mean: The forecast of each flow, which must not be negative.
        link_counts: Each link's count.

    Returns:
        `E[X | Y]`, which does not depend on `phi`. Unlike the I-projection, it can be negative.

    Example:
        >>> from jaxent import monitor
        >>> monitor.conditional_mean([[1, 1]], [1.0, 3.0], [8.0]).round(3).tolist()
        [2.0, 6.0]

    References:
        Liang, Yu and Taft, "Maximum Entropy Models: Convergence Rates and Application in Dynamic
        System Monitoring".
    """
    routing = Routing.from_network(routing)
    mean = validate_volumes(mean, "mean", flow=routing.shape[1])
    counts = validate_volumes(link_counts, "link_counts", link=routing.shape[0])
    return _compute_mean(routing, mean, counts)


@jit_nestable
def _compute_variances(routing: Routing, prior_variances: Array) -> Array:
    return ConditionalGaussian.from_variances(routing, prior_variances).variances


@jit_nestable
def _compute_mean(routing: Routing, mean: Array, counts: Array) -> Array:
    conditional = ConditionalGaussian.from_variances(routing, mean)
    return mean + conditional.compute_mean_shift(counts - routing.paths.compute_totals(mean))
