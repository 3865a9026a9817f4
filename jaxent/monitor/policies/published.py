"""The policies of Liang, Yu and Taft: uniform, randomized and greedy."""

from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.monitor.estimators.base import Estimator, Setup
from jaxent.monitor.network.conditional import ConditionalGaussian
from jaxent.monitor.policies.base import Policy, Probes, select_sequentially
from jaxent.pytree import static_field
from jaxent.typing import Array

# A flow is already determined if its variance is below this fraction of its prior variance.
_MIN_VARIANCE_RATIO = 1e-6


class SRC(Policy):
    """Simple random choice: selects probes uniformly, or in inverse proportion to their costs.

    Example:
        >>> from jaxent import monitor
        >>> routing = [[1, 0, 1], [0, 1, 1]]
        >>> state = monitor.init(routing, estimator="published", policy=monitor.SRC(), k=3)
        >>> sorted(monitor.choose(state).tolist())
        [0, 1, 2]
    """

    def choose(
        self, setup: Setup, probes: Probes, estimator: Estimator, memory: PyTree, draws: Array
    ) -> Array:
        return select_sequentially(probes, draws, lambda _: 1 / probes.costs)


class _ConditionalStdPolicy(Policy):
    """Scores a probe by its standard deviation given the link counts, divided by its cost."""

    _is_greedy: ClassVar[bool]

    jointly: bool = static_field(default=False)

    def choose(
        self, setup: Setup, probes: Probes, estimator: Estimator, memory: PyTree, draws: Array
    ) -> Array:
        prior_variances = estimator.variances(setup, memory)
        conditional = ConditionalGaussian.from_variances(
            setup.routing.basis or setup.routing, prior_variances
        )
        group_size = probes.flows.shape[1]

        # The state is the flows' remaining variances and, if `jointly`, a partial Cholesky factor.
        def compute_scores(state: tuple) -> Array:
            return jnp.sqrt(probes.sum_by_probe(state[0])) / probes.costs

        def update_state(state: tuple, draw_index: Array, probe_index: Array) -> tuple:
            """Condition on each of the probe's flows, by steps of a pivoted Cholesky method."""

            def eliminate_flow(position: Array, state: tuple) -> tuple:
                (variances, factor), flow = state, probes.flows[probe_index, position]
                row = conditional.compute_covariance_row(flow) - matmul(factor[:, flow], factor)
                is_informative = (flow >= 0) & (
                    variances[flow] > _MIN_VARIANCE_RATIO * prior_variances[flow]
                )
                row = divide_or_zero(row, jnp.where(is_informative, jnp.sqrt(variances[flow]), 0))
                variances = jnp.maximum(variances - row**2, 0)
                return variances, factor.at[draw_index * group_size + position].set(row)

            return lax.fori_loop(0, group_size, eliminate_flow, state)

        if not self.jointly or len(draws) == 1:
            return select_sequentially(
                probes, draws, compute_scores, (conditional.variances,), greedy=self._is_greedy
            )
        factor = jnp.zeros((len(draws) * group_size, len(prior_variances)), prior_variances.dtype)
        state = conditional.variances, factor
        return select_sequentially(
            probes, draws, compute_scores, state, update_state, greedy=self._is_greedy
        )


class Randomized(_ConditionalStdPolicy):
    """Selects probes at random, in proportion to their standard deviations given the link counts.

    Each standard deviation is divided by the probe's cost.

    Args:
        jointly: Whether each draw also conditions on the probes that were drawn before it.

    Example:
        >>> from jaxent import monitor
        >>> routing = [[1, 1, 0], [0, 0, 1]]  # The second count determines flow 2.
        >>> state = monitor.init(routing, estimator="published", policy=monitor.Randomized(), k=2)
        >>> sorted(monitor.choose(state).tolist())
        [0, 1]

    References:
        Liang, Yu and Taft, "Maximum Entropy Models: Convergence Rates and Application in Dynamic
        System Monitoring".
    """

    _is_greedy: ClassVar[bool] = False


class Greedy(_ConditionalStdPolicy):
    """Selects the probes with the largest standard deviations given the link counts.

    Each standard deviation is divided by the probe's cost. This policy tends to measure the same
    few flows repeatedly.

    Args:
        jointly: Whether each selection also conditions on the probes that were selected before it.

    Example:
        >>> from jaxent import monitor
        >>> policy = monitor.Greedy()
        >>> state = monitor.init([[1, 1, 1]], estimator="published", policy=policy, start=[1, 3, 2])
        >>> monitor.choose(state).tolist()
        [1]
    """

    _is_greedy: ClassVar[bool] = True
