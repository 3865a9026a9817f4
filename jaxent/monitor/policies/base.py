"""The interface of a policy, and the probes from which it selects."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int, PyTree

from jaxent.monitor.estimators.base import Estimator, Setup
from jaxent.pytree import Record, array_field
from jaxent.typing import Array, ArrayLike

# Scores within this relative distance of the maximum are tied, and the lowest index is selected.
_TIE_TOLERANCE = 1e-6


class Probes(Record):
    """The measurements that a policy can select from.

    A *probe* is one flow, or with the setting `groups`, a group of flows that are measured
    together. Without `groups`, probe i is flow i.

    Attributes:
        flows: The flow indices of each probe, shape `(probes, largest group)`, padded with -1.
        costs: The cost of each probe, shape `(probes,)`. An infinite cost forbids the probe.

    Example:
        >>> import numpy as np
        >>> from jaxent import monitor
        >>> probes = monitor.Probes(np.array([[0, 1], [2, -1]]), costs=np.ones(2))
        >>> scores = probes.sum_by_probe([1.0, 2.0, 4.0])
        >>> scores.tolist()
        [3.0, 4.0]
        >>> probes.select(scores, draws=[0.1]).tolist()
        [0]
        >>> probes.select(scores, draws=[0.1], greedy=True).tolist()
        [1]
    """

    flows: Int[Array, "probes group_size"] = array_field(2)
    costs: Float[Array, " probes"] = array_field(1)

    def sum_by_probe(self, values: Float[ArrayLike, " flows"]) -> Float[Array, " probes"]:
        """Sum a value over the flows of each probe.

        Args:
            values: One value for each flow, shape `(flows,)`.

        Returns:
            One sum for each probe, shape `(probes,)`.
        """
        return jnp.sum(jnp.asarray(values)[self.flows], axis=1, where=self.flows >= 0)

    def select(
        self,
        scores: Float[ArrayLike, " probes"],
        draws: Float[ArrayLike, " k"],
        *,
        greedy: bool = False,
    ) -> Int[Array, " k"]:
        """Select distinct probes at random, each in proportion to its score among those left.

        A probe of infinite cost is never selected. A score that is negative or NaN counts as zero,
        and if every remaining score is zero, the remaining probes count as equal.

        Args:
            scores: Each probe's finite score, shape `(probes,)`. To favour cheap probes, divide by
                `costs` first.
            draws: One uniform random number for each probe to select, shape `(k,)`.
            greedy: Whether to select the highest scores instead. Ties go to the lowest index.

        Returns:
            The indices of the probes in order of selection, shape `(k,)`.

        Raises:
            ValueError: `scores` or `draws` has the wrong shape.
        """
        probe_scores, draws = jnp.asarray(scores), jnp.asarray(draws)
        if probe_scores.shape != self.costs.shape or draws.ndim != 1:
            raise ValueError(
                f"scores must have shape {self.costs.shape}, one for each probe, and draws must be "
                f"a vector, but their shapes are {probe_scores.shape} and {draws.shape}"
            )
        return select_sequentially(self, draws, lambda _: probe_scores, greedy=greedy)


class Policy(Record):
    """The base class of rules that select the probes to measure before each interval.

    A subclass implements `choose`. It is a frozen dataclass and a pytree: declare its parameters
    as annotated class attributes, which are traced unless they are declared with `static_field`.
    A policy has no state between intervals, but it can read the estimator's memory.

    Example:
        >>> from jaxent import monitor
        >>> class Largest(monitor.Policy):
        ...     def choose(self, setup, probes, estimator, memory, draws):
        ...         scores = probes.sum_by_probe(estimator.variances(setup, memory))
        ...         return probes.select(scores / probes.costs, draws, greedy=True)
        >>> routing = [[1, 0, 1], [0, 1, 1]]
        >>> state = monitor.init(routing, estimator="published", policy=Largest(), start=[1, 9, 5])
        >>> monitor.choose(state).tolist()
        [1]
    """

    def choose(
        self,
        setup: Setup,
        probes: Probes,
        estimator: Estimator,
        memory: PyTree,
        draws: Float[Array, " k"],
    ) -> Int[Array, " k"]:
        """Select the probes for the next interval. This runs under `jit`, and never with `k = 0`.

        Args:
            setup: The routing and the monitor's settings.
            probes: The available probes and their costs.
            estimator: The monitor's estimator.
            memory: The estimator's memory after the previous interval.
            draws: Independent uniform random numbers in [0, 1), shape `(k,)`, in float32. They
                depend only on the seed and the interval.

        Returns:
            The indices of `k` distinct probes of finite cost, shape `(k,)`. `Probes.select`
            guarantees that. Put the most useful first: `required_measurements` uses a prefix of
            the result for each smaller `k`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement choose")


def select_sequentially(
    probes: Probes,
    draws: Float[Array, " k"],
    compute_scores: Callable[[PyTree], Array],
    score_state: PyTree = None,
    update_state: Callable[[PyTree, Array, Array], PyTree] | None = None,
    *,
    greedy: bool = False,
) -> Int[Array, " k"]:
    """Select one probe for each draw, with scores that can depend on the earlier selections.

    Args:
        probes: The available probes.
        draws: Uniform random numbers.
        compute_scores: Maps `score_state` to a score for each probe.
        score_state: The initial argument of `compute_scores`.
        update_state: Maps `(score_state, draw_index, probe_index)` to the next `score_state`.
        greedy: Whether to select the highest score, and ignore the values of `draws`.
    """

    def select_next(carry: tuple, inputs: tuple) -> tuple[tuple, Array]:
        (is_selected, score_state), (draw_index, draw) = carry, inputs
        scores = compute_scores(score_state)
        probe_index = _select_one(probes, scores, is_selected, None if greedy else draw)
        if update_state is not None:
            score_state = update_state(score_state, draw_index, probe_index)
        is_selected |= jnp.arange(len(is_selected)) == probe_index
        return (is_selected, score_state), probe_index

    initial_carry = jnp.zeros(len(probes.costs), bool), score_state
    return lax.scan(select_next, initial_carry, (jnp.arange(len(draws)), draws))[1]


def _select_one(
    probes: Probes, scores: Array, is_selected: Bool[Array, " probes"], draw: Array | None
) -> Array:
    """Select a new probe in proportion to `scores`, or the highest score if `draw` is None."""
    is_allowed = (probes.costs < jnp.inf) & ~is_selected
    scores = jnp.where(is_allowed & (scores > 0), scores, 0)
    # All scores are zero if the counts determine every flow, and then any probe will do.
    scores = jnp.where(jnp.any(scores > 0), scores, is_allowed)
    if draw is None:
        # Ties are common, and the result must not depend on round-off.
        return jnp.argmax(scores >= (1 - _TIE_TOLERANCE) * scores.max())
    cumulative_scores = jnp.cumsum(scores)
    return jnp.argmax((cumulative_scores >= draw * cumulative_scores[-1]) & (scores > 0))
