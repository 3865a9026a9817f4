"""The learned estimator's final projection, which is retried if it fails."""

import jax.numpy as jnp

from jaxent.execution.lockstep import iterate_while
from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.base import Estimate, Setup
from jaxent.monitor.estimators.learned.counts import LinkCounts
from jaxent.monitor.estimators.learned.proposal import Proposal
from jaxent.monitor.estimators.problem import Observation, Projection
from jaxent.monitor.estimators.projection import apply_prior_floor, solve_projection
from jaxent.typing import Array

_FALLBACK_WEIGHT = 0.05
"""The weight of every flow in the second and third attempts at a projection."""

_FALLBACK_RELATIVE_NOISE = 0.02
"""The relative noise of the counts in the third attempt."""

_INITIAL_WEIGHT = 100.0
"""The weight of every flow in the first interval, whose prior is uninformative."""


def project_with_fallbacks(
    setup: Setup,
    observation: Observation,
    counts: LinkCounts,
    proposal: Proposal,
    last_estimate: Array,
    has_estimate: Array,
) -> Estimate:
    """Project the proposal. On failure, retry with uniform weights, and then with more noise."""
    last_estimate = apply_prior_floor(setup, last_estimate, 1.0)
    uses_proposal = has_estimate & (counts.sum_along_paths(1.0) > 0)
    prior = jnp.where(uses_proposal, setup.possible * proposal.prior, last_estimate)
    weights = jnp.where(has_estimate, jnp.clip(proposal.weights, 1e-6, 1e3), _INITIAL_WEIGHT)
    # A measured flow can exceed a count of zero, so that count needs fallback noise too.
    loads = jnp.maximum(counts.values, counts.compute_loads(jnp.nan_to_num(observation.flows)))
    noise_stds = jnp.where(counts.values > 0, counts.noise_stds, 0)
    fallback_stds = jnp.maximum(noise_stds, _FALLBACK_RELATIVE_NOISE * loads)
    if setup.noise is not None:
        # Keep the ratios of the user's noise, which determine how a conflict is distributed.
        rescaled_stds = noise_stds * divide_or_zero(fallback_stds.sum(), noise_stds.sum())
        fallback_stds = jnp.where(noise_stds > 0, rescaled_stds, fallback_stds)

    def try_projection(carry: tuple[Array, Estimate]) -> tuple[Array, Estimate]:
        attempt_count, _ = carry
        noise_variances = jnp.where(attempt_count == 2, fallback_stds, noise_stds) ** 2
        uniform_weight = jnp.where(has_estimate, _FALLBACK_WEIGHT, _INITIAL_WEIGHT)
        return attempt_count + 1, solve_projection(
            setup,
            observation,
            prior,
            jnp.where(attempt_count, uniform_weight, weights),
            noise_variances,
        )

    def needs_attempt(carry: tuple[Array, Estimate]) -> Array:
        attempt_count, estimate = carry
        return (attempt_count == 0) | (attempt_count < 3) & ~estimate.has_flows

    # Only the shapes and dtypes of this initial value matter.
    projection = Projection.from_observation(counts.paths, observation, prior, weights, noise_stds)
    placeholder = Estimate(
        prior,
        jnp.int32(0),
        counts.values,
        uses_proposal,
        corrupt=jnp.bool_(False),
        steps=jnp.int32(0),
        residual=counts.unit,
        projection=projection,
    )
    return iterate_while(needs_attempt, try_projection, (jnp.int32(0), placeholder))[1]
