"""The policy that the learned estimator is trained with."""

from jaxtyping import PyTree

from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.base import Estimator, Setup
from jaxent.monitor.estimators.learned.estimator import Learned
from jaxent.monitor.estimators.learned.flow_state import PRIORITY_EXPONENT
from jaxent.monitor.policies.base import Policy, Probes
from jaxent.typing import Array


class Overdue(Policy):
    """Favours flows that are large, uncertain and long unmeasured, relative to their cost.

    A flow's priority grows until it is measured, so every allowed flow is measured eventually.
    This policy works only with the estimator `Learned`, whose default it is.

    Example:
        >>> from jaxent import monitor
        >>> state = monitor.init([[1, 0, 1], [0, 1, 1]], policy=monitor.Overdue(), start=[1, 90, 1])
        >>> monitor.choose(state).tolist()
        [1]
    """

    def choose(
        self, setup: Setup, probes: Probes, estimator: Estimator, memory: PyTree, draws: Array
    ) -> Array:
        if not isinstance(estimator, Learned):
            raise ValueError("the policy 'overdue' needs the estimator 'learned'")
        flow_priorities = setup.possible * memory.current.flow_state.priority
        priorities = probes.sum_by_probe(flow_priorities) / probes.costs
        scores = divide_or_zero(priorities, priorities.max()) ** PRIORITY_EXPONENT
        return probes.select(scores, draws)
