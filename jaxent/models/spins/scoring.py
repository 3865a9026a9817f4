"""Compares any pairwise model with data, such as a validation set."""

import numpy as np
from jaxtyping import Float

from jaxent.execution.precision import entry_point, require_concrete
from jaxent.models.argument_checks import make_rng
from jaxent.models.observations import order_by_labels
from jaxent.models.spins.comparison import ErrorScale, MomentComparison
from jaxent.models.spins.dataset import Dataset
from jaxent.models.spins.fresh_chains import FreshEstimate, run_until_mixed
from jaxent.models.spins.gibbs import Sampler
from jaxent.models.spins.ising import Ising
from jaxent.models.spins.model import PairwiseModel
from jaxent.models.spins.symbols import Rows, read_spin_indices
from jaxent.models.spins.terms import SPIN_CODE, Indicators, Terms, unflatten_terms
from jaxent.typing import ArrayLike
from jaxent.validation import require_type

# The chains run until their own error is below this many standard errors of the data.
_MAX_NOISE = 0.5


@entry_point
def compare_moments(
    model: Ising | PairwiseModel,
    rows: Rows,
    weights: Float[ArrayLike, " rows"] | None = None,
    *,
    seed: int | np.random.Generator | None = 0,
) -> MomentComparison:
    """Compare the moments of an Ising or Potts model with those of `rows`.

    An exact model's moments are exact. Any other's come from fresh chains, which run until they mix
    and their noise is at most half the data's sampling error, or else for 12,288 sweeps.

    Args:
        model: The result of `ising` or `fit_potts`.
        rows: Rows of the model's spins or symbols.
        weights: The non-negative weight of each row. Equal by default.
        seed: The seed of the chains, as for `numpy.random.default_rng`.

    Returns:
        The moments, and measures of their agreement.

    Example:
        >>> import jaxent
        >>> model = jaxent.ising_from_moments([0, 0], [[1, 0.5], [0.5, 1]])
        >>> comparison = jaxent.compare_moments(model, [[1, 1], [-1, -1]])
        >>> round(comparison.slope, 2)
        0.5
    """
    require_type(model, "model", (Ising, PairwiseModel), "the result of ising or fit_potts")
    require_concrete((model, rows, weights), "each argument")
    if isinstance(model, PairwiseModel):
        symbols, symbol_count = model._read_rows(rows), model.frequencies.shape[1]
    else:
        if model.params.ndim > 1:
            raise ValueError("compare_moments needs one model, not a batch")
        symbols, symbol_count = read_spin_indices(order_by_labels(rows, model.names, "spins")), 2
    site_count = len(model.fields)  # type: ignore[union-attr]
    if symbols.shape[1:] != (site_count,) or not len(symbols):
        raise ValueError(f"rows must be one or more rows × {site_count} sites, not {symbols.shape}")
    dataset = Dataset.from_arguments(np.asarray(symbols), symbol_count, weights, pseudocount=0)

    if isinstance(model, PairwiseModel):
        indicators, params = model._get_indicator_params()
        observed = dataset.compute_moments(indicators)
        scale = ErrorScale.from_targets(observed, indicators, dataset.sample_size)
        estimate = run_until_mixed(
            Sampler(model.frequencies),
            params,
            make_rng(seed),
            lambda estimate: bool(scale.compute_rms_z(estimate.deviations) <= _MAX_NOISE),
        )
    else:
        indicators = Indicators.from_frequencies(dataset.frequencies)
        observed, estimate = dataset.compute_moments(indicators), _sum_states(model, indicators)
    return MomentComparison.from_estimate(
        estimate, observed, observed, indicators, dataset.sample_size
    )


def _sum_states(model: Ising, indicators: Indicators) -> FreshEstimate:
    """Return the exact moments of the indicators, as an estimate without noise."""
    totals = np.asarray(model.problem.features.compute_totals(model.probs))
    means, products = unflatten_terms(totals, indicators.site_count, 1)
    spin_moments = Terms(means, products + np.eye(len(means)))
    moments = indicators.map_to(SPIN_CODE).invert().push_moments(spin_moments)
    return FreshEstimate(moments, Terms(0 * means, 0 * products), 1.0, 0, 0, np.empty((0, 0)))
