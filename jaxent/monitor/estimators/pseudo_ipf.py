"""Pseudo-likelihood with IPF: a baseline that infers flows from the covariance of link counts."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jaxent.execution.lockstep import select_tree
from jaxent.linalg.products import get_diagonal, matmul
from jaxent.monitor.estimators.base import Estimate, Setup
from jaxent.monitor.estimators.baselines import Baseline, BaselineMemory, project_onto_counts
from jaxent.monitor.estimators.problem import Observation
from jaxent.monitor.estimators.projection import apply_prior_floor, estimate_mean_flow
from jaxent.monitor.network.routing import RoutingLike
from jaxent.problem.features.base import Features
from jaxent.pytree import static_field
from jaxent.typing import Array
from jaxent.validation import validate_integer

# In units of the mean flow. It keeps the likelihood finite if a link is idle, two links are
# identical, or the counts in the window are constant.
_RIDGE = 1e-3


class PseudoIPF(Baseline):
    """An interpretation of Liang and Yu's pseudo-likelihood method with IPF.

    It fits `X ~ N(μ, φ diag μ)` to a moving window of link counts, by maximising the product of
    the likelihoods of all pairs of links. It then I-projects μ on to the newest counts.
    Measurements are ignored.

    Args:
        window: The number of intervals in the fit, including the newest. At least 2.
        steps: The number of L-BFGS steps in each interval, starting from the previous μ.

    Example:
        >>> from jaxent import monitor
        >>> estimator = monitor.PseudoIPF(window=20)
        >>> monitor.init([[1, 0, 1], [0, 1, 1]], estimator=estimator, k=0).estimator
        PseudoIPF(window=20, steps=20)

    References:
        Liang and Yu, "Maximum Pseudo Likelihood Estimation in Network Tomography", IEEE
        Transactions on Signal Processing 51, 2003.
    """

    window: int = static_field(default=11)
    steps: int = static_field(default=20)

    def checked(self, routing: RoutingLike) -> Self:
        return self.replace(
            window=validate_integer(self.window, "window", minimum=2),
            steps=validate_integer(self.steps, "steps"),
        )

    def init(self, setup: Setup, start: Array | None) -> BaselineMemory:
        flows = jnp.ones(len(setup.possible)) if start is None else start
        # "past" stores estimates, not counts: they reproduce the counts, and survive a reroute.
        return {"flows": flows, "past": jnp.full((self.window - 1, len(flows)), jnp.nan, float)}

    def update(
        self, setup: Setup, memory: BaselineMemory, seen: Observation
    ) -> tuple[BaselineMemory, Estimate]:
        previous_means, past_flows = memory["flows"], memory["past"]
        paths, mean_flow = setup.routing.paths, estimate_mean_flow(setup, seen.counts)
        expected_counts = paths.compute_totals(previous_means)
        newest_counts = jnp.where(jnp.isnan(seen.counts), expected_counts, seen.counts)
        window_counts = jnp.vstack([jax.vmap(paths.compute_totals)(past_flows), newest_counts])
        unit = jnp.where(mean_flow > 0, mean_flow, 1)
        rescaled_means = previous_means * unit / estimate_mean_flow(setup, expected_counts)
        initial_means = apply_prior_floor(setup, rescaled_means, unit) / unit
        # A covariance needs at least two intervals.
        can_fit = (mean_flow > 0) & jnp.isfinite(past_flows[-1, 0])
        means = unit * _fit_means(paths, window_counts / unit, initial_means, self.steps)
        means = jnp.where(can_fit & jnp.isfinite(means).all(), means, previous_means)

        estimate = project_onto_counts(setup, seen.counts, means)
        past_flows = jnp.vstack([past_flows[1:], estimate.flows])
        next_memory = {"flows": jnp.where(can_fit, means, estimate.flows), "past": past_flows}
        return select_tree(estimate.has_flows & (mean_flow > 0), next_memory, memory), estimate


def _fit_means(
    paths: Features, counts: Float[Array, "window links"], initial_means: Array, step_count: int
) -> Array:
    """Maximise the pairwise likelihood of the rows of `counts` that are not NaN."""
    import optax  # It is slow to import, and no other estimator needs it.

    sample_mean = jnp.nanmean(counts, axis=0)
    deviations = jnp.nan_to_num(counts - sample_mean)
    sample_covariance = matmul(deviations.T, deviations) / jnp.isfinite(counts[:, 0]).sum()

    def compute_loss(log_factors: Array) -> Array:
        means = initial_means * jnp.exp(log_factors)
        bias = sample_mean - paths.compute_totals(means)
        return _compute_pairwise_loss(
            paths.compute_gram(means), sample_covariance + bias * bias[:, None]
        )

    optimiser = optax.lbfgs()

    def step(_: Array, carry: tuple) -> tuple:
        log_factors, state = carry
        loss, gradient = optax.value_and_grad_from_state(compute_loss)(log_factors, state=state)
        updates, state = optimiser.update(
            gradient, state, log_factors, value=loss, grad=gradient, value_fn=compute_loss
        )
        return log_factors + updates, state

    zeros = jnp.zeros_like(initial_means)
    log_factors, _ = lax.fori_loop(0, step_count, step, (zeros, optimiser.init(zeros)))
    return initial_means * jnp.exp(log_factors)


def _compute_pairwise_loss(covariance: Array, scatter: Array) -> Array:
    """Compute -2 times the mean log-likelihood of the link pairs at the best φ, plus a constant.

    Args:
        covariance: The model's covariance of the counts for φ = 1.
        scatter: The second moments of the counts about the model's mean.
    """
    variances = get_diagonal(covariance) * (1 + _RIDGE) + _RIDGE
    determinants = variances * variances[:, None] - covariance**2
    quadratic_forms = 2 * (variances * get_diagonal(scatter)[:, None] - covariance * scatter)
    is_pair = ~jnp.eye(len(variances), dtype=bool)
    phi = jnp.mean(quadratic_forms / determinants, where=is_pair) / 2 + _RIDGE**2
    return jnp.mean(jnp.log(determinants), where=is_pair) + 2 * jnp.log(phi)
