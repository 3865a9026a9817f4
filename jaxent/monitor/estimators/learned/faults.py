"""Identifies links whose counts are wrong, and measures the noise of the others.

Redundant links make the counts satisfy linear identities, such as conservation at each node. A
wrong count violates them in a known direction. Links with the same direction form a group, and the
choice within a group rests on each link's own past.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from jaxent.execution.lockstep import is_any_in_batch, select_tree
from jaxent.linalg import lapack
from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.monitor.estimators.base import Setup
from jaxent.monitor.estimators.learned.averages import compute_mean_rate, interpolate
from jaxent.typing import Array

MAX_FAULTY_LINKS = 3
"""The largest number of links that one interval can set aside."""

# A fault must raise twice the log-likelihood of the inconsistency by this much over noise alone.
_MIN_LIKELIHOOD_GAIN = 25

# The error of a faulty count exceeds this fraction of the count, and of the mean count.
_MIN_RELATIVE_ERROR, _MIN_ERROR = 0.01, 1e-4

# The noise of earlier intervals counts as at most this many samples.
_MAX_NOISE_SAMPLES = 20

# With fewer identities left than this, a fault cannot be told from the onset of noise, so it needs
# `_SOME_EVIDENCE`. With `_STRONG_EVIDENCE`, a link is faulty whatever the noise seems to be.
_MIN_IDENTITY_COUNT, _SOME_EVIDENCE, _STRONG_EVIDENCE = 2.5, 2, 9


class LinkState(NamedTuple):
    """What is known about each link's counts.

    Attributes:
        last_counts: The last count that each link reported.
        expected_counts: A short moving average of the counts, with faulty ones corrected.
        volatility: The mean absolute log ratio of those to their forecast.
        repeat_rate: The frequency with which a count equals the previous one.
        relative_errors: Each link's error in the last interval, had it been the faulty one of its
            group, as a fraction of its count. It is zero for a link in no suspect group.
        evidence: The accumulated log-odds that a link is the faulty one of its group.
        noise_sample_count: The number of identities from which the noise was estimated.
        interval_count: The number of intervals in the moving averages.
    """

    last_counts: Float[Array, " links"]
    expected_counts: Float[Array, " links"]
    volatility: Float[Array, " links"]
    repeat_rate: Float[Array, " links"]
    relative_errors: Float[Array, " links"]
    evidence: Float[Array, " links"]
    noise_sample_count: Float[Array, ""]
    interval_count: Float[Array, ""]


class Inconsistency(NamedTuple):
    """The part of the counts that no flows can produce, without the links that are set aside.

    Attributes:
        identity_count: The number of independent identities among the links.
        is_exact: Whether the identities hold to within the solver's tolerance.
        relative_variance: The squared relative noise of the counts that would explain the rest.
    """

    identity_count: Array
    is_exact: Array
    relative_variance: Array


class _Diagnosis(NamedTuple):
    """The result for one choice of faulty links. `errors` is zero for the other links."""

    is_faulty: Bool[Array, " links"]
    errors: Float[Array, " links"]
    inconsistency: Inconsistency
    relative_errors: Float[Array, " links"]
    evidence: Float[Array, " links"]


def init_link_state(setup: Setup) -> LinkState:
    """Build the state for a routing whose counts have not been seen."""
    zeros = jnp.zeros(setup.routing.shape[0])
    return LinkState(zeros, zeros, zeros + 0.5, zeros + 0.05, zeros, zeros, zeros[0], zeros[0])


def screen_links(
    setup: Setup, state: LinkState, noise_variance: Array, counts: Float[Array, " links"]
) -> tuple[LinkState, Bool[Array, " links"], Inconsistency]:
    """Find the faulty links of one interval.

    Args:
        setup: The routing and the monitor's settings.
        state: The state before the interval.
        noise_variance: The squared relative noise of the counts in earlier intervals.
        counts: The link counts, NaN where missing.

    Returns:
        The next state, a mask of the faulty links, and the inconsistency of the other links.
    """
    is_counted, counts = ~jnp.isnan(counts), jnp.nan_to_num(counts)
    identities, zeros = setup.routing.left_null_space, jnp.zeros_like(counts)
    if identities is None:
        return state, zeros > 0, Inconsistency(zeros[0], jnp.bool_(False), zeros[0])

    forecast = _forecast_counts(state, counts, is_counted)
    # Complete and consistent counts are common, and need no factorisation.
    inconsistency = _measure_inconsistency(identities, counts, setup.tol)
    is_clean = is_counted.all() & inconsistency.is_exact
    clean = _Diagnosis(zeros > 0, zeros, inconsistency, zeros, state.evidence / 2)

    def diagnose() -> _Diagnosis:
        remaining = _remove_missing_links(identities, is_counted)
        diagnosis = _diagnose(setup, state, noise_variance, remaining, counts, forecast)
        return select_tree(is_clean, clean, diagnosis)

    diagnosis = lax.cond(is_any_in_batch(~is_clean), diagnose, lambda: clean)
    corrected_counts = jnp.maximum(counts - diagnosis.errors, 0)
    is_active = counts.max() > 0
    rate = is_active * is_counted * compute_mean_rate(state.interval_count + 1, 0.05)
    departures = jnp.minimum(_compute_departures(corrected_counts, forecast), 1)
    is_repeat = (counts == state.last_counts) & ~diagnosis.is_faulty
    # A suspect's repeats count little, so that a frozen link does not come to look normal.
    repeat_weight = jnp.where(diagnosis.relative_errors != 0, rate / 10, rate)
    sample_count = state.noise_sample_count + diagnosis.inconsistency.identity_count
    next_state = LinkState(
        last_counts=jnp.where(is_counted, counts, state.last_counts),
        expected_counts=jnp.where(
            is_active,
            interpolate(forecast, corrected_counts, 0.7 * is_counted.astype(counts.dtype)),
            state.expected_counts,
        ),
        volatility=interpolate(state.volatility, departures, rate),
        repeat_rate=interpolate(state.repeat_rate, is_repeat.astype(counts.dtype), repeat_weight),
        relative_errors=diagnosis.relative_errors,
        evidence=diagnosis.evidence,
        noise_sample_count=jnp.minimum(sample_count, _MAX_NOISE_SAMPLES),
        interval_count=jnp.minimum(state.interval_count + is_active, 1000),
    )
    return next_state, diagnosis.is_faulty, diagnosis.inconsistency


def _forecast_counts(state: LinkState, counts: Array, is_counted: Array) -> Array:
    """Scale the expected counts by the growth that the links share."""
    expected = jnp.where(state.interval_count > 0, state.expected_counts, counts.mean())
    weights = jnp.where(is_counted & (counts > 0), jnp.sqrt(expected), 0)
    log_ratios = jnp.log(jnp.where(weights > 0, divide_or_zero(counts, expected), 1))
    return expected * jnp.exp(divide_or_zero(jnp.sum(weights * log_ratios), weights.sum()))


def _compute_departures(counts: Array, forecast: Array) -> Array:
    """Compute the absolute log ratio of each count to its forecast."""
    offset = forecast.mean() / 100 + jnp.finfo(counts.dtype).tiny
    return jnp.abs(jnp.log((jnp.maximum(counts, 0) + offset) / (forecast + offset)))


def _measure_inconsistency(identities: Array, counts: Array, tol: Array | float) -> Inconsistency:
    """Compare the violation of the orthonormal `identities` with that of proportional noise."""
    counts, leverages = divide_or_zero(counts, counts.max()), jnp.sum(identities**2, axis=0)
    violation, noise_gain = jnp.sum(matmul(identities, counts) ** 2), jnp.sum(leverages * counts**2)
    has_redundancy = noise_gain > 1e-4
    return Inconsistency(
        jnp.where(has_redundancy, leverages.sum(), 0),
        has_redundancy & (violation < (tol / 4) ** 2),
        jnp.where(has_redundancy, divide_or_zero(violation, noise_gain), 0),
    )


def _remove_missing_links(identities: Array, is_counted: Array) -> Array:
    """Project the identities on to those that involve no link whose count is missing."""
    missing = jnp.where(is_counted[None], 0, identities)
    damping = jnp.finfo(identities.dtype).eps ** 0.6
    gram = matmul(missing, missing.T) + damping * jnp.eye(len(missing), dtype=missing.dtype)
    factor = lapack.cholesky(gram)
    # Each solve keeps the component in the Gram matrix's null space, and almost removes the rest.
    for _ in range(2):
        identities = identities - lapack.solve_factored(
            factor, matmul(missing, matmul(missing.T, identities))
        )
    return jnp.where(is_counted[None], identities, 0)


def _diagnose(
    setup: Setup,
    state: LinkState,
    noise_variance: Array,
    identities: Array,
    counts: Array,
    forecast: Array,
) -> _Diagnosis:
    """Set links aside greedily, and keep them up to the last one whose error is significant.

    Testing only at the end would let a second fault pass as noise, and so hide the first.
    """
    zeros = jnp.zeros_like(counts)
    inconsistency = _measure_inconsistency(identities, counts, setup.tol)
    none_faulty = _Diagnosis(zeros > 0, zeros, inconsistency, zeros, state.evidence / 2)

    def set_next_link_aside(_: Array, carry: tuple) -> tuple:
        identities, previous, accepted = carry
        remaining_counts = jnp.where(previous.is_faulty, 0, counts)
        leverages = jnp.sum(identities**2, axis=0)
        leverages = jnp.where(leverages > 1e-4, leverages, 0)
        errors = divide_or_zero(matmul(matmul(identities, remaining_counts), identities), leverages)
        gains = jnp.abs(errors) * jnp.sqrt(leverages)
        in_group = (gains > 0.97 * gains.max()) & (previous.relative_errors == 0)
        in_group &= ~previous.inconsistency.is_exact
        relative_errors = divide_or_zero(errors, jnp.maximum(counts, counts - errors))
        evidence = 0.9 * state.evidence + _weigh_evidence(
            state, counts, forecast, errors, relative_errors
        )
        link = jnp.argmax(jnp.where(in_group, evidence, -jnp.inf))
        is_link = (jnp.arange(len(counts)) == link) & in_group

        # `coefficients` gives the link's error as a linear function of all the counts.
        direction = divide_or_zero(identities[:, link], leverages[link]) * in_group[link]
        coefficients = matmul(direction, identities)
        identities = identities - identities[:, link, None] * coefficients[None]
        rest = _measure_inconsistency(identities, remaining_counts * ~is_link, setup.tol)
        current = _Diagnosis(
            previous.is_faulty | is_link,
            jnp.where(is_link, errors, previous.errors),
            rest,
            jnp.where(in_group, relative_errors, previous.relative_errors),
            jnp.where(in_group, jnp.maximum(evidence, -2), previous.evidence),
        )

        sample_count = state.noise_sample_count + rest.identity_count + 1e-3
        pooled_variance = (
            state.noise_sample_count * noise_variance + rest.identity_count * rest.relative_variance
        ) / sample_count
        count_stds = jnp.sqrt(pooled_variance + 1e-8) * (remaining_counts - is_link * errors)
        if setup.noise is not None:
            count_stds = jnp.maximum(count_stds, setup.noise)
        squared_score = 1 / jnp.sum((coefficients * count_stds / errors[link]) ** 2)
        is_significant = (
            sample_count * jnp.log1p(squared_score / sample_count) > _MIN_LIKELIHOOD_GAIN
        ) & ((rest.identity_count > _MIN_IDENTITY_COUNT) | (evidence[link] > _SOME_EVIDENCE))
        is_large = (jnp.abs(relative_errors[link]) > _MIN_RELATIVE_ERROR) & (
            jnp.abs(errors[link]) > _MIN_ERROR * forecast.mean()
        )
        is_fault = (
            in_group[link] & is_large & (is_significant | (evidence[link] > _STRONG_EVIDENCE))
        )
        return identities, current, select_tree(is_fault, current, accepted)

    carry = identities, none_faulty, none_faulty
    _, last, accepted = lax.fori_loop(0, MAX_FAULTY_LINKS, set_next_link_aside, carry)
    return accepted._replace(relative_errors=last.relative_errors, evidence=last.evidence)


def _weigh_evidence(
    state: LinkState, counts: Array, forecast: Array, errors: Array, relative_errors: Array
) -> Array:
    """Compute this interval's log-odds that each link has the error in `errors`."""

    def compute_surprisal(counts: Array) -> Array:
        return 2 * jnp.log1p(
            (_compute_departures(counts, forecast) / (state.volatility + 0.01)) ** 2 / 3
        )

    # After the onset, the forecasts follow the earlier choice, which may have been wrong.
    limit = jnp.where(state.evidence.max() > _SOME_EVIDENCE, 1, 7).astype(counts.dtype)
    departure = jnp.clip(
        compute_surprisal(counts) - compute_surprisal(counts - errors), -limit, limit
    )
    # A count that is scaled wrongly keeps its relative error, and a stuck one keeps its value.
    change = divide_or_zero(
        jnp.abs(relative_errors - state.relative_errors), jnp.abs(relative_errors)
    )
    is_scaled = (state.relative_errors != 0) & (counts > 0)
    persistence = jnp.where(is_scaled, jnp.clip(jnp.log(0.2 / (change + 1e-3)), -1, 5), 0)
    repetition = jnp.minimum(-jnp.log(state.repeat_rate + 1e-6), 4)
    persistence = jnp.where(counts == state.last_counts, repetition, persistence)
    return jnp.where(errors > 1.1 * counts + forecast.mean() / 20, -10, departure + persistence)
