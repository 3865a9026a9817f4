"""Estimates a model's log-partition function and entropy by annealed importance sampling."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, softmax

from jaxent.linalg.products import matmul
from jaxent.models.spins.gibbs import Sampler, to_device, to_host
from jaxent.models.spins.terms import Terms
from jaxent.typing import Array

_MIN_TEMPERATURES, _MAX_TEMPERATURES = 256, 16_384
# The standard errors are reliable only if the weights are about this even.
_MIN_EFFECTIVE_FRACTION = 0.3


class PartitionEstimate(NamedTuple):
    """An estimate of a model's log-partition function and entropy, in nats.

    Attributes:
        log_partition: The logarithm of the sum of `exp(-energy)` over all states.
        log_partition_error: Its standard error.
        entropy: The entropy.
        entropy_error: Its standard error.
        effective_fraction: The effective sample size of the importance weights, divided by the
            number of chains. Below about 0.3, the standard errors may be too small.
        temperature_count: The number of intermediate distributions.

    Example:
        >>> import jaxent
        >>> model = jaxent.fit_potts(["AA", "AB", "BA", "BB"] * 100)
        >>> round(model.estimate_partition().entropy, 1)
        1.4
    """

    log_partition: float
    log_partition_error: float
    entropy: float
    entropy_error: float
    effective_fraction: float
    temperature_count: int


def estimate_partition(
    frequencies: Float[np.ndarray, "sites symbols"],
    params: Terms,
    temperature_count: int | None,
    rng: np.random.Generator,
    report: Callable[[int, str], None],
) -> PartitionEstimate:
    """Anneal from independent sites with these `frequencies` to the indicators' `params`.

    If `temperature_count` is None, it is raised until the importance weights are even enough.
    """
    if temperature_count is not None:
        return _run_annealing(frequencies, params, temperature_count, rng, report)
    estimate = _run_annealing(frequencies, params, _MIN_TEMPERATURES, rng, report)
    while estimate.effective_fraction < _MIN_EFFECTIVE_FRACTION:
        if estimate.temperature_count >= _MAX_TEMPERATURES:
            warnings.warn(
                f"With {estimate.temperature_count:,} temperatures, the effective fraction of the "
                f"chains is only {estimate.effective_fraction:.1%}, so the standard errors may be "
                "too small. Call estimate_partition with a larger temperature_count.",
                RuntimeWarning,
                stacklevel=2,
            )
            break
        estimate = _run_annealing(frequencies, params, 4 * estimate.temperature_count, rng, report)
    return estimate


def _run_annealing(
    frequencies: np.ndarray,
    params: Terms,
    temperature_count: int,
    rng: np.random.Generator,
    report: Callable[[int, str], None],
) -> PartitionEstimate:
    sampler = Sampler(frequencies)
    start = sampler.indicators.build_independent_params(frequencies)
    terms, end = to_device((start, params))
    start_fields, chains = terms.linear, sampler.start_uniform_chains(rng)
    log_weights, mean_scores = np.zeros((2, sampler.chain_count))
    # The chains keep their weights at the last temperature, where more sweeps average the energy.
    final_count = max(temperature_count // 2, 1)
    for step in range(temperature_count + final_count):
        report(step, f"Annealing over {temperature_count:,} temperatures")
        # The first sweep samples the independent sites exactly.
        chains = sampler.run_sweeps(chains, terms, 1, rng)
        beta = np.float32(min((step + 1) / temperature_count, 1))
        terms, scores = sampler.call(_score_and_interpolate, chains, start_fields, end, beta)
        start_scores, end_scores = to_host(scores)
        if step < temperature_count:
            log_weights += (end_scores - start_scores) / temperature_count
        else:
            mean_scores += end_scores / final_count

    chain_count, weights = len(log_weights), softmax(log_weights)
    start_log_partition = -np.log(frequencies.max(axis=1)).sum()
    log_partition = start_log_partition + logsumexp(log_weights) - np.log(chain_count)
    mean_score = weights @ mean_scores
    # By the delta method, the error of each estimate is the sum of one term for each chain.
    partition_terms = weights - 1 / chain_count
    entropy_terms = partition_terms - weights * (mean_scores - mean_score)
    return PartitionEstimate(
        float(log_partition),
        float(np.linalg.norm(partition_terms)),
        float(log_partition - mean_score),
        float(np.linalg.norm(entropy_terms)),
        float(1 / (weights @ weights) / chain_count),
        temperature_count,
    )


def _score_and_interpolate(
    site_count: int, chains: Array, start_fields: Array, end: Terms, beta: Array
) -> tuple[Terms, tuple[Array, Array]]:
    """Return the parameters at `beta`, and each chain's log-weight at the start and at the end."""
    fields = end.linear[:, None] + matmul(end.quadratic, chains) / 2
    start = Terms(start_fields, 0 * end.quadratic)
    terms = jax.tree.map(lambda a, b: a + beta * (b - a), start, end)
    return terms, (matmul(start_fields, chains), (fields * chains).sum(axis=0))
