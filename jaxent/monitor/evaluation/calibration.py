"""The quality of a run's 90% credible intervals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxent.monitor.history import Run
from jaxent.monitor.validation import validate_volumes
from jaxent.typing import ArrayLike
from jaxent.validation import require_type

# The interval score of a central 1 - α credible interval charges 2 / α for each unit outside it.
_OUTSIDE_PENALTY = 20


class IntervalScores(NamedTuple):
    """The quality of the credible intervals of the flows that were not measured.

    Attributes:
        coverage: The fraction of their traffic that lies within its bounds.
        score: The total width plus 20 times the total distance outside the bounds, relative to
            the best bounds that are two fixed multiples of the estimates. Lower is better.
    """

    coverage: float
    score: float


def interval_scores(
    run: Run, flows: Float[ArrayLike, "intervals flows"], rows: slice = slice(None)
) -> IntervalScores:
    """Score a run's 90% credible intervals against the true flows, over all its seeds together.

    Args:
        run: The result of `replay`, with an estimator that gives bounds.
        flows: The true flows.
        rows: The intervals to score.

    Returns:
        A named tuple of two numbers, for the flows that were not measured. `coverage` is the
        fraction of their traffic that lies within its bounds. `score` is the total width plus 20
        times the total distance outside the bounds, divided by the same for the best bounds that
        are two fixed multiples of the estimates. A lower score is better.

    Raises:
        ValueError: The run has no bounds, `flows` has another shape, or nothing is left to score.

    Example:
        >>> import numpy as np
        >>> from jaxent import monitor
        >>> estimates, measured = np.array([[10.0, 10, 10]]), np.array([[0]])
        >>> run = monitor.Run(estimates, measured, 0, False, estimates - 3, estimates + 3)
        >>> monitor.interval_scores(run, [[10, 8, 12]])
        IntervalScores(coverage=1.0, score=1.5)

    References:
        Gneiting and Raftery, "Strictly Proper Scoring Rules, Prediction, and Estimation", Journal
        of the American Statistical Association 102, 2007.
    """
    require_type(run, "run", Run)
    if run.lower is None or run.upper is None:
        raise ValueError("run has no credible intervals, because its estimator gives none")
    *seed_shape, interval_count, flow_count = np.shape(run.estimates)
    flows = validate_volumes(flows, "flows", interval=interval_count, flow=flow_count)
    try:
        row_indices = np.arange(interval_count)[rows]
    except (IndexError, TypeError):
        raise ValueError(f"rows must be a slice of the intervals, not {rows!r}") from None
    # The extra column absorbs the index -1 that pads a group of flows.
    is_unmeasured = np.ones((*seed_shape, interval_count, flow_count + 1), bool)
    np.put_along_axis(is_unmeasured, np.asarray(run.measured), False, axis=-1)
    estimates, lower, upper, true_flows = (
        values[..., row_indices, :][is_unmeasured[..., row_indices, :flow_count]]
        for values in np.broadcast_arrays(run.estimates, run.lower, run.upper, flows)
    )

    def compute_score(lower: np.ndarray, upper: np.ndarray) -> float:
        distances = abs(true_flows - np.clip(true_flows, lower, upper))
        return np.sum(upper - lower + _OUTSIDE_PENALTY * distances)

    is_positive = estimates > 0
    if not is_positive.any():
        raise ValueError("rows selects no unmeasured flow that has a positive estimate")
    lower_ratio, upper_ratio = np.quantile(
        true_flows[is_positive] / estimates[is_positive],
        [0.05, 0.95],
        weights=estimates[is_positive],
        method="inverted_cdf",
    )
    coverage = true_flows[(lower <= true_flows) & (true_flows <= upper)].sum() / true_flows.sum()
    baseline_score = compute_score(lower_ratio * estimates, upper_ratio * estimates)
    return IntervalScores(float(coverage), float(compute_score(lower, upper) / baseline_score))
