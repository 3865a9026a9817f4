"""Limits work that was not requested, such as a predicted rate, to about the cost of the fit.

A cost is a number of array entries read, so a decision does not depend on the machine's load.
"""

from jaxent.problem.features.base import Features
from jaxent.problem.features.layouts import describe_workload

# This cost is always allowed. It takes about a second, which is less than a compilation.
_FREE_COST = 2**31
_MAX_COST_RATIO = 2
# The exponentials and a solver's arithmetic cost this much for each state and each feature.
_ELEMENTWISE_COST = 16


def estimate_pass_cost(features: Features) -> int:
    """Estimate the cost of one pass over `features`."""
    return describe_workload(features).entry_count + _ELEMENTWISE_COST * sum(features.shape)


def compute_pass_budget(features: Features, pass_count: float) -> float:
    """Return the passes over `features` that may be added to a fit of `pass_count` passes."""
    return _FREE_COST / estimate_pass_cost(features) + _MAX_COST_RATIO * pass_count
