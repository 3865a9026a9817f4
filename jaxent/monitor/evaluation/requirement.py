"""The number of measurements that a target error requires."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from jaxent.execution.batch import Batch
from jaxent.execution.precision import entry_point, require_concrete
from jaxent.execution.runner import iterate_chunks
from jaxent.linalg.products import matmul
from jaxent.monitor.evaluation.metrics import top80_error
from jaxent.monitor.network.routing import RoutingLike
from jaxent.monitor.recursion import State, choose, init, make_key_data
from jaxent.monitor.scan import plan_runs, scan_intervals
from jaxent.monitor.validation import validate_volumes
from jaxent.pytree import Record, static_field
from jaxent.typing import Array, ArrayLike, Scalar
from jaxent.validation import validate_integer

_DEFAULT_MAX_K = 64


class Requirement(Record):
    """The result of `required_measurements`: the error as a function of `k`.

    Attributes:
        k: The smallest `k` whose mean error is at most `precision`, or None if none was found.
        safe_k: The smallest `k` tried whose upper confidence bound is at most `precision`, or None.
        precision: The target error.
        ks: The values of `k` that were tried, in increasing order.
        errors: The error for each `k` and each seed.
        mean: The mean error over the seeds.
        lower: The lower confidence bound of `mean`.
        upper: The upper confidence bound of `mean`.

    Example:
        >>> from jaxent import monitor
        >>> routing, flows = [[1, 0, 1], [0, 1, 1]], [[1, 1, 5]] * 4
        >>> result = monitor.required_measurements(routing, flows, 0.01, estimator="published")
        >>> result.ks.tolist(), result.mean.round(3).tolist()
        ([0, 1, 2, 3], [0.6, 0.0, 0.0, 0.0])
    """

    k: int | None = static_field()
    safe_k: int | None = static_field()
    precision: float = static_field()
    ks: Int[Array, " ks"]
    errors: Float[Array, "ks seeds"]
    mean: Float[Array, " ks"]
    lower: Float[Array, " ks"]
    upper: Float[Array, " ks"]

    def __repr__(self) -> str:
        return f"Requirement(k={self.k}, safe_k={self.safe_k}, precision={self.precision:g})"


@entry_point
def required_measurements(
    routing: RoutingLike,
    flows: Float[ArrayLike, "intervals flows"],
    precision: float,
    *,
    max_k: int | None = None,
    seeds: Iterable[int] = range(5),
    unscored: int = 0,
    metric: Callable[[Array, Array], Scalar] = top80_error,
    confidence: float = 0.95,
    **settings: Any,
) -> Requirement:
    """Find the smallest number of measurements in each interval that achieves a target error.

    It replays the history with k = 0, 1, 2, 4, … up to `max_k`, and then bisects the first range
    in which the mean error falls to `precision`. One executable serves every `k` and seed.

    Args:
        routing: A `Network`, or a routing matrix of shape `(links, flows)`.
        flows: The true flows.
        precision: The target error, such as 0.1 for 10%.
        max_k: The largest `k` to try. By default 64, or the number of allowed measurements if that
            is smaller.
        seeds: At least two seeds. The confidence bounds use Student's t distribution over them.
        unscored: The number of initial intervals to exclude from the error.
        metric: A function of the estimates and the true flows that returns one error.
        confidence: The level of the confidence bounds.
        **settings: `estimator`, `policy` and the other arguments of `init`, except `k` and `seed`.

    Returns:
        The smallest sufficient `k`, and the error at each `k` that was tried.

    Raises:
        ValueError: An argument is malformed.

    Example:
        >>> from jaxent import monitor
        >>> routing, flows = [[1, 0, 1], [0, 1, 1]], [[1, 1, 5]] * 4
        >>> monitor.required_measurements(routing, flows, 0.01, estimator="published")
        Requirement(k=1, safe_k=1, precision=0.01)
    """
    arguments = {"routing": routing, "flows": flows, "precision": precision, "seeds": seeds}
    for name, value in (arguments | settings).items():
        require_concrete(value, name)
    precision = float(validate_volumes(precision, "precision"))
    if not 0 < validate_volumes(confidence, "confidence") < 1:
        raise ValueError(f"confidence must be between 0 and 1, not {confidence}")
    if not callable(metric):
        raise TypeError(f"metric must be a function, such as monitor.nmae, not {metric!r}")
    if swept_names := {"k", "seed"} & set(settings):
        raise ValueError(f"{min(swept_names)} is swept by this function; pass max_k or seeds")
    keys = _make_distinct_keys(seeds)
    state = init(routing, k=validate_integer(max_k or 0, "max_k"), **settings)
    if max_k is None:
        state = state.replace(k=min(int(np.isfinite(state.probes.costs).sum()), _DEFAULT_MAX_K))
    flows = validate_volumes(flows, "flows", interval=None, flow=state.setup.routing.shape[1])
    unscored = validate_integer(unscored, "unscored")
    if unscored >= len(flows):
        raise ValueError(f"unscored is {unscored}, which leaves none of {len(flows)} intervals")

    shared = jax.device_get((state, flows))
    plan = plan_runs(state, len(keys), len(flows), None)

    def compute_errors(ks: list[int]) -> dict[int, np.ndarray]:
        rows = np.repeat(ks, len(keys)), np.tile(keys, (len(ks), 1))
        batch, errors = Batch.from_rows(rows, shared), np.empty(len(ks) * len(keys))
        for indices, runs in iterate_chunks(_estimate_flows, batch, plan, np.arange(batch.size)):
            errors[indices] = [metric(run[unscored:], shared[1][unscored:]) for run in runs]
        return dict(zip(ks, errors.reshape(len(ks), -1), strict=True))

    errors_by_k = compute_errors(sorted({0, state.k, *(2**n for n in range(state.k.bit_length()))}))
    while True:
        result = _summarize_errors(errors_by_k, precision, confidence)
        if not result.k or result.k - 1 in errors_by_k:
            return result
        insufficient_k = max(k for k in errors_by_k if k < result.k)
        errors_by_k |= compute_errors([(insufficient_k + result.k) // 2])


def _make_distinct_keys(seeds: Iterable[int]) -> list[Array]:
    seed_list = list(seeds) if np.iterable(seeds) else []
    distinct_seeds = dict.fromkeys(validate_integer(s, "each of seeds") for s in seed_list)
    if len(distinct_seeds) < 2:
        raise ValueError(f"seeds must be two or more integers, such as range(5), not {seeds}")
    return [make_key_data(seed) for seed in distinct_seeds]


def _estimate_flows(element: tuple) -> Array:
    """Run a monitor that measures only its first `k` probes, which equals a run with that `k`."""
    (k, key), (state, flows) = element

    def observe_first_k(state: State, true_flows: Array) -> tuple[Array, Array, Array]:
        indices = choose(state)
        is_measured = jnp.arange(len(indices)) < k * state.probes.flows.shape[1]
        counts = matmul(state.setup.routing.matrix, true_flows)
        return counts, jnp.where(is_measured, indices, -1), true_flows[indices]

    _, (estimates, _) = scan_intervals(observe_first_k, state.replace(key=key), flows)
    return estimates.flows


def _summarize_errors(
    errors_by_k: dict[int, np.ndarray], precision: float, confidence: float
) -> Requirement:
    ks = np.array(sorted(errors_by_k))
    errors = np.array([errors_by_k[k] for k in ks])
    mean, seed_count = errors.mean(axis=1), errors.shape[1]
    quantile = stdtrit(seed_count - 1, (1 + confidence) / 2)
    margin = quantile * errors.std(axis=1, ddof=1) / seed_count**0.5
    lower, upper = np.maximum(mean - margin, 0), mean + margin
    k, safe_k = (min(ks[curve <= precision].tolist(), default=None) for curve in (mean, upper))
    return Requirement(k, safe_k, precision, ks, errors, mean, lower, upper)
