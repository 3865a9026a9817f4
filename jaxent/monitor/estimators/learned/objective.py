"""The training loss of a window of intervals.

It runs the estimator's stages, but with an approximate projection and no screening for corrupt
intervals or faulty links, so that it is cheap to differentiate. The profile is an input of the
neural networks here, but is not mixed into their prior.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.lax import stop_gradient

from jaxent.linalg import lapack
from jaxent.linalg.products import matmul
from jaxent.monitor.estimators.learned.counts import LinkCounts
from jaxent.monitor.estimators.learned.episodes import MAX_K, TrainingIntervals
from jaxent.monitor.estimators.learned.flow_state import (
    PRIORITY_EXPONENT,
    FlowState,
)
from jaxent.monitor.estimators.learned.gaussian import add_keeping_positive, compute_correlation
from jaxent.monitor.estimators.learned.jumps import detect_jump
from jaxent.monitor.estimators.learned.layers import Parameters
from jaxent.monitor.estimators.learned.mixture import Scores, update_scores
from jaxent.monitor.estimators.learned.profile import Profile, update_profile
from jaxent.monitor.estimators.learned.proposal import Proposal, compute_proposal
from jaxent.monitor.estimators.learned.update import update_flow_state
from jaxent.problem.features.base import Features
from jaxent.typing import Array

_NMAE_WEIGHT = 0.6
_BOUNDS_SCORE_WEIGHT = 0.07
_NEGLIGIBLE_ERROR = 0.004
_MIN_UNIT = 1e-6


class EpisodeState(NamedTuple):
    """The parts of the estimator's memory that training carries from one interval to the next."""

    unit: Array
    flow_state: FlowState
    profile: Profile
    scores: Scores


def compute_window_loss(
    parameters: Parameters,
    state: EpisodeState,
    paths: Features,
    window: TrainingIntervals,
    average_error: Array,
) -> tuple[Array, tuple[EpisodeState, Array]]:
    """Compute the loss of one window.

    The loss is relative to the episode's `average_error`, or to the window's error if that is
    zero, so that easy and hard networks have equal weight.

    Returns:
        The loss, and as auxiliary data, the state after the window and the window's mean error.
    """
    # Recomputing each interval in the backward pass is faster than storing its many small arrays.
    step = jax.checkpoint(functools.partial(_run_interval, parameters, paths), prevent_cse=False)
    state, terms = lax.scan(step, state, window)
    error, bounds_score = (term.mean() for term in terms)
    scale = stop_gradient(jnp.where(average_error > 0, 0.7 * average_error + 0.3 * error, error))
    loss = (error + _BOUNDS_SCORE_WEIGHT * bounds_score) / (scale + _NEGLIGIBLE_ERROR)
    return loss, (state, error)


def _run_interval(
    parameters: Parameters, paths: Features, episode: EpisodeState, interval: TrainingIntervals
) -> tuple[EpisodeState, tuple[Array, Array]]:
    """Return the next state, the estimate's error and the score of its credible intervals."""
    unit, state, profile, scores = episode
    expected_counts = paths.compute_totals(stop_gradient(unit * state.last_estimate).astype(float))
    unit *= detect_jump(interval.counts, interval.is_counted, expected_counts)[1].astype(unit.dtype)
    unit = jnp.maximum(unit, _MIN_UNIT)
    true_flows, values = interval.flows / unit, interval.counts / unit
    noise_stds = interval.relative_noise * values
    counts = LinkCounts(paths, values, interval.is_counted, noise_stds, unit, interval.phase)
    # The top k after adding Gumbel noise are a sample from the policy `Overdue`.
    logits = PRIORITY_EXPONENT * jnp.log(stop_gradient(state.priority))
    is_measured = _mask_top_k(logits + interval.gumbel_noise, interval.k)
    proposal = compute_proposal(parameters, state, profile, scores, counts, is_measured, true_flows)
    flows = _project_approximately(counts, proposal, is_measured, true_flows)
    state, lower, upper = update_flow_state(parameters, state, proposal, flows, is_measured)

    estimate, network_flows = proposal.profile_estimate, stop_gradient(proposal.conditional_mean)
    scores = update_scores(
        scores, network_flows, estimate, true_flows, is_measured, episode.flow_state.age
    )
    profile = update_profile(profile, counts, estimate, true_flows, is_measured, jnp.bool_(True))
    growth = stop_gradient(flows.mean()) + 1e-6
    episode = EpisodeState(
        unit * growth, state._replace(levels=state.levels / growth), profile, scores
    )

    total = true_flows.sum()
    weights = unit * interval.top80_weights + _NMAE_WEIGHT / total
    error = jnp.sum(jnp.abs(flows - true_flows) * weights)
    # Coverage is weighted by traffic, so a flow above its bounds costs more than one below.
    penalties = 20 * jax.nn.relu(lower - true_flows) + 26 * jax.nn.relu(true_flows - upper)
    return episode, (error, jnp.sum(upper - lower + penalties) / total)


def _mask_top_k(scores: Array, k: Array) -> Array:
    """Return a mask of the `k` largest scores, where `k` is traced and at most `MAX_K`."""
    is_selected = jnp.zeros(len(scores), bool)
    for rank in range(MAX_K):
        best_index = jnp.argmax(jnp.where(is_selected, -jnp.inf, scores))
        is_selected |= (jnp.arange(len(scores)) == best_index) & (rank < k)
    return is_selected


def _project_approximately(
    counts: LinkCounts, proposal: Proposal, is_measured: Array, measurements: Array
) -> Array:
    """Take two linearised steps of the projection, which suffice from a prior that nearly fits."""
    is_fixed = is_measured | (proposal.max_flows <= 0)
    flows = jnp.where(is_fixed, is_measured * measurements, proposal.prior)
    multipliers = jnp.zeros_like(counts.values)
    for _ in range(2):
        variances = jnp.where(is_fixed, 0, flows * proposal.weights)
        correlation, inverse_stds = compute_correlation(counts, variances.astype(float))
        residual = counts.values - counts.compute_loads(flows) - counts.noise_stds**2 * multipliers
        step = inverse_stds * _solve_definite(correlation, inverse_stds * residual)
        change = variances * counts.paths.compute_scores(step).astype(flows.dtype)
        flows = jnp.where(is_fixed, flows, add_keeping_positive(flows + 1e-7, change))
        multipliers = multipliers + step
    return jnp.where(is_fixed, flows, jnp.minimum(flows, 2 * proposal.max_flows))


def _solve_definite(matrix: Array, rhs: Array) -> Array:
    """Solve a positive definite system, with a derivative that reuses the Cholesky factor."""
    factor = lapack.cholesky(stop_gradient(matrix))
    return lax.custom_linear_solve(
        lambda x: matmul(matrix, x),
        rhs,
        lambda _, b: lapack.solve_factored(factor, b),
        symmetric=True,
    )
