"""Runs chains from uniformly random states, and measures their moments and their mixing."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxent.models.observations import ColumnLabels
from jaxent.models.spins.gibbs import (
    SWEEPS_PER_DRAW,
    Sampler,
    Totals,
    average_totals,
    to_device,
    to_host,
)
from jaxent.models.spins.terms import Terms, clear_site_blocks, compute_covariance
from jaxent.progress import open_progress_bar
from jaxent.typing import Array

MAX_R_HAT = 1.2
"""Chains have mixed if their potential scale reduction factor is at most this."""

# The number of draws of the first estimate. Each later one has twice as many.
_MIN_DRAWS = 128
_MAX_DRAWS = 4096
_DRAWS_PER_REPORT = 16
_COMPONENT_COUNT, _SUBSPACE_STEPS = 8, 20
# Added to each variance, so that a symbol that is rarer than about this does not decide `r_hat`.
_MIN_VARIANCE = 0.02


class FreshEstimate(NamedTuple):
    """What the last three quarters of a run of fresh chains show.

    Attributes:
        moments: The estimate of the indicators' moments.
        deviations: A difference of two estimates, scaled to have the variance of `moments`. It
            also contains any drift of the chains.
        r_hat: The largest potential scale reduction factor of an indicator, or of one of their
            leading principal components.
        slowest_index: The indicator whose chains differ most.
        sweep_count: The length of the run.
        chains: The last states.
    """

    moments: Terms
    deviations: Terms
    r_hat: float
    slowest_index: int
    sweep_count: int
    chains: Float[Array, "size chains"]

    @property
    def has_mixed(self) -> bool:
        """Whether each chain has explored about as much as all of them together."""
        return self.r_hat <= MAX_R_HAT

    @property
    def decorrelation_sweeps(self) -> int:
        """Three autocorrelation times of the slowest direction, in sweeps."""
        # The variance of a chain's mean over n sweeps is 2 τ / n of the total variance.
        autocorrelation_time = (1 - self.r_hat**-2) * 0.75 * self.sweep_count / 2
        return math.ceil(3 * max(autocorrelation_time, 1))


def run_fresh_chains(
    sampler: Sampler,
    params: Terms,
    max_draws: int,
    rng: np.random.Generator,
    report: Callable[[int], None],
) -> Iterator[FreshEstimate]:
    """Yield an estimate each time the run doubles in length, until it has `max_draws` draws.

    `report` receives the number of sweeps so far.
    """
    params, site_count = to_device(params), sampler.indicators.site_count
    burn_in_sweeps = _MIN_DRAWS // 4 * SWEEPS_PER_DRAW
    chains = sampler.run_sweeps(sampler.start_uniform_chains(rng), params, burn_in_sweeps, rng)
    draw_count, previous = _MIN_DRAWS // 4, None
    while draw_count < max(max_draws, _MIN_DRAWS):
        totals = None
        for start in range(draw_count, 2 * draw_count, _DRAWS_PER_REPORT):
            report(start * SWEEPS_PER_DRAW)
            chains, totals = sampler.draw(chains, params, _DRAWS_PER_REPORT, rng, totals)
        current = Totals(*(total / draw_count for total in to_host(totals)))
        draw_count *= 2
        if previous is not None:
            # The current period is twice as long as the previous one.
            pooled = jax.tree.map(lambda old, new: (old + 2 * new) / 3, previous, current)
            deviations = jax.tree.map(lambda old, new: (new - old) * 2**0.5 / 3, previous, current)
            moments = average_totals(site_count, pooled, 1)
            moments.quadratic[np.diag_indices(sampler.size)] = moments.linear
            r_hat, slowest_index = _measure_mixing(moments, pooled.by_chain)
            yield FreshEstimate(
                moments,
                average_totals(site_count, deviations, 1),
                r_hat,
                slowest_index,
                draw_count * SWEEPS_PER_DRAW,
                chains,
            )
        previous = current


def run_until_mixed(
    sampler: Sampler,
    params: Terms,
    rng: np.random.Generator,
    is_precise: Callable[[FreshEstimate], bool] = lambda _: True,
) -> FreshEstimate:
    """Return the first estimate that has mixed and `is_precise`, or else the last one."""
    with open_progress_bar("Running chains") as report:
        for estimate in run_fresh_chains(sampler, params, _MAX_DRAWS, rng, report):
            if estimate.has_mixed and is_precise(estimate):
                break
    return estimate


def describe_mixing(estimate: FreshEstimate, site_count: int, names: ColumnLabels | None) -> str:
    """Return a sentence about chains that have not mixed, which names their slowest site."""
    covariance = compute_covariance(estimate.moments)
    width, labels = len(covariance) // site_count, names or range(site_count)
    row = abs(clear_site_blocks(covariance, site_count)[estimate.slowest_index])
    site, partner = labels[estimate.slowest_index // width], labels[row.argmax() // width]
    return (
        f"fresh chains did not mix in {estimate.sweep_count:,} sweeps (r_hat is "
        f"{estimate.r_hat:.2f}, and the limit is {MAX_R_HAT}). They are slowest at site {site!r}, "
        f"which is most correlated with site {partner!r}."
    )


def _measure_mixing(
    moments: Terms, chain_means: Float[np.ndarray, "size chains"]
) -> tuple[float, int]:
    """Return the largest `sqrt(total variance / variance within a chain)`, and its indicator."""
    covariance = compute_covariance(moments)
    if not np.isfinite(covariance).all():
        return np.nan, 0
    # Modes differ along a leading component, even if no single indicator tells them apart.
    components = np.random.default_rng(0).normal(size=(len(covariance), _COMPONENT_COUNT))
    for _ in range(_SUBSPACE_STEPS):
        components = np.linalg.qr(covariance @ components).Q
    total = np.append(covariance.diagonal(), (components * (covariance @ components)).sum(axis=0))
    between = np.vstack([chain_means, components.T @ chain_means]).var(axis=1)
    fractions = between / (np.maximum(total, between) + _MIN_VARIANCE)
    return float((1 - fractions.max()) ** -0.5), int(fractions[: len(covariance)].argmax())
