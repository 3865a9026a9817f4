"""Summarises past flows, complete or partly known, as the learned estimator's initial state."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.monitor.estimators.learned.counts import LinkCounts
from jaxent.monitor.estimators.learned.flow_state import (
    NEGLIGIBLE_FLOW,
    UNMEASURED_AGE,
    FlowState,
    compute_log_ratio,
    init_flow_state,
)
from jaxent.monitor.estimators.learned.layers import saturate
from jaxent.monitor.estimators.learned.profile import (
    KNOWN_VARIANCE,
    MAX_VARIANCE,
    MIN_PROFILE,
    Profile,
    init_profile,
    normalise,
    project_onto_counts,
)
from jaxent.monitor.estimators.learned.season import PRIOR_VARIANCE, Season, compute_bin_weights
from jaxent.problem.features.base import Features
from jaxent.typing import Array

# The weights, in known entries, of the gravity model in a flow's mean, and of that mean in each
# phase of its season.
_GRAVITY_WEIGHT, _MEAN_WEIGHT = 0.5, 2.0

# An entry is clipped at this many mean absolute deviations above the flow's mean.
_MAX_DEVIATIONS = 8

# The time constants, in intervals, of the rows of `FlowState.levels`.
_LEVEL_SPANS = (0.2, 3.0, 9.0, 30.0, 100.0)

# The width of the season's smoothing kernel, in bins.
_SEASON_WIDTH = 0.7


class HistorySummary(NamedTuple):
    """The estimator's state after a history.

    Attributes:
        flow_state: The neural networks' state, as multiples of the last interval's mean flow.
        profile: The simple estimator's state.
        unit: The last interval's mean flow, which is positive unless `history` has no traffic.
        units: Each interval's estimated mean flow.
    """

    flow_state: FlowState
    profile: Profile
    unit: Float[Array, ""]
    units: Float[Array, " intervals"]


def summarise_history(
    paths: Features,
    possible: Bool[Array, " flows"],
    history: Float[Array, "intervals flows"],
    phases: Float[Array, " intervals"],
    season: Season,
) -> HistorySummary:
    """Summarise `history`, which has NaN for unknown entries and ends just before the run.

    Args:
        paths: The transposed routing matrix.
        possible: A mask of the flows that can be positive.
        history: The past flows.
        phases: Each row's position in the cycle, in [0, 1).
        season: The season before any data.
    """
    is_known = ~jnp.isnan(history) & possible
    values, known = jnp.where(is_known, history, 0), is_known.astype(history.dtype)
    units = _estimate_units(values, known)
    # Rows are divided by their unit. Quiet rows are noisy, so they get less weight.
    median_unit = jnp.nanmedian(jnp.where((units > 0) & is_known.any(axis=1), units, jnp.nan))
    weights = known * jnp.minimum(jnp.nan_to_num(units / median_unit), 1)[:, None]
    values = jnp.asarray(divide_or_zero(values, units[:, None]))
    ages = jnp.arange(len(values), dtype=values.dtype)[::-1]

    def compute_means(values: Array, row_weights: Array, prior: Array, weight: float) -> Array:
        """Average each column for each row of `row_weights`, shrunk to `prior` by `weight`."""
        totals = matmul(row_weights, weights * values) + weight * prior
        return totals / (matmul(row_weights, weights) + weight)

    known_span = jnp.max(jnp.where(is_known.any(axis=1), ages + 1, 1))
    recency = jnp.minimum(1.5 * jnp.exp(-ages / known_span), 1)
    mean = compute_means(values, recency, jnp.ones_like(values[0]), 1e-3)
    deviation = compute_means(jnp.abs(values - mean[None]), recency, mean, 0.1)
    clipped = jnp.minimum(values, (mean + _MAX_DEVIATIONS * deviation)[None])

    def shrink_to_gravity(_: int, mean: Array) -> Array:
        return compute_means(clipped, recency, fit_gravity(paths, possible, mean), _GRAVITY_WEIGHT)

    mean = lax.fori_loop(0, 2, shrink_to_gravity, mean)

    bin_weights = (compute_bin_weights(phases, len(season.variance), _SEASON_WIDTH).T) * recency[
        None
    ]
    seasonal_means = compute_means(clipped, bin_weights, mean[None], _MEAN_WEIGHT)
    season = Season(
        (season.variance / PRIOR_VARIANCE) * compute_log_ratio(seasonal_means, mean[None]),
        season.variance * _MEAN_WEIGHT / (_MEAN_WEIGHT + matmul(bin_weights, weights)),
    )
    history_weight = 1 - _GRAVITY_WEIGHT / (_GRAVITY_WEIGHT + weights.sum(axis=0))
    profile = init_profile(possible, mean, season)._replace(
        variance=MAX_VARIANCE + history_weight * (KNOWN_VARIANCE - MAX_VARIANCE),
        spread=history_weight * deviation / (mean + NEGLIGIBLE_FLOW),
        history_weight=history_weight,
    )

    level_weights = jnp.exp(-ages[None] / jnp.array(_LEVEL_SPANS, ages.dtype)[:, None])
    current_profile = profile.compute_shape(jnp.zeros_like(ages[0]))
    levels = compute_means(values, level_weights, current_profile[None], 0.02)
    flow_state = _build_flow_state(levels, values, weights, ages)
    profile = profile._replace(last_estimate=current_profile)
    return HistorySummary(flow_state, profile, jnp.maximum(units[-1], units.mean() / 100), units)


def _estimate_units(values: Array, known: Array) -> Float[Array, " intervals"]:
    """Fit each row's mean flow, by alternating between the factors of the rows and the columns."""
    unknown_fractions = 1 - known.sum(axis=1) / jnp.maximum(known.max(axis=0).sum(), 1)
    average_unit = divide_or_zero(values.sum(), known.sum())
    units: Array = jnp.full_like(unknown_fractions, average_unit)
    for _ in range(2):
        means = divide_or_zero(values.sum(axis=0), matmul(units, known))
        # A row with few known entries says little, and is shrunk to the average.
        prior_weights = 20 * unknown_fractions
        units = divide_or_zero(
            values.sum(axis=1) + prior_weights * average_unit, matmul(known, means) + prior_weights
        )
    return units


def fit_gravity(paths: Features, possible: Array, flows: Array) -> Float[Array, " flows"]:
    """Find the flows of maximum entropy that have the same counts as `flows`."""
    loads = paths.compute_totals((possible * (flows + MIN_PROFILE)).astype(float))
    counts = LinkCounts(paths, loads, loads > 0, jnp.zeros_like(loads), jnp.ones(()), jnp.zeros(()))
    return project_onto_counts(counts, possible.astype(flows.dtype))


def _build_flow_state(levels: Array, values: Array, weights: Array, ages: Array) -> FlowState:
    """Build the neural networks' state, as if they had measured every known entry."""
    pair_weights = jnp.minimum(weights[1:], weights[:-1])
    changes = saturate(jnp.abs(compute_log_ratio(values[1:], values[:-1])), 2)
    pair_counts = pair_weights.sum(axis=0)
    mean_change = divide_or_zero(jnp.sum(pair_weights * changes, axis=0), pair_counts)
    age = jnp.min(jnp.where(weights > 0, ages[:, None], UNMEASURED_AGE), axis=0)
    state = init_flow_state(normalise(levels[0]), age == 0)
    return state._replace(
        levels=jnp.concatenate([state.levels[:1], levels[1:] + NEGLIGIBLE_FLOW / 10]),
        statistics=state.statistics._replace(
            long_term_change=mean_change, short_term_change=mean_change
        ),
        age=jnp.minimum(age, UNMEASURED_AGE),
        measurement_count=jnp.minimum(weights.sum(axis=0), 3),
        interval_count=jnp.minimum(pair_counts.mean(), 50),
    )
