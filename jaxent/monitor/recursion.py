"""The monitor as three pure functions, which work under `jit`, `vmap` and `scan`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree, Shaped, UInt32

from jaxent.execution.compile import CompilerOptions, jit_nestable
from jaxent.execution.precision import as_float, entry_point, get_working_dtype
from jaxent.fitting.inputs import validate_tol
from jaxent.monitor import registry
from jaxent.monitor.estimators.base import Estimate, Estimator, Setup
from jaxent.monitor.estimators.learned.estimator import Learned
from jaxent.monitor.estimators.problem import Observation
from jaxent.monitor.network.routing import Routing, RoutingLike
from jaxent.monitor.policies.base import Policy, Probes
from jaxent.monitor.validation import as_concrete_array, validate_noise, validate_volumes
from jaxent.pytree import Record, array_field, static_field
from jaxent.solvers.base import Solver
from jaxent.solvers.newton import Newton
from jaxent.solvers.registry import resolve_solver
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_type, validate_integer

# Sizes of the routing matrix. Up to the first, compilation dominates the time of a run. Above the
# second, several threads are faster than one.
_MAX_QUICK_ENTRIES, _MAX_SERIAL_ENTRIES = 2**10, 2**18

_MAX_DEFAULT_STEPS = 10_000


class State(Record):
    """The state of a monitor between two intervals. `init` builds it, and `update` advances it.

    Attributes:
        setup: The routing and the solver's settings.
        probes: The measurements that can be made.
        estimator: The estimator of the flows.
        policy: The policy that selects probes.
        k: The number of probes in each interval.
        key: The raw data of the policy's random key.
        interval: The number of intervals processed so far.
        memory: The estimator's memory of those intervals.

    Example:
        >>> from jaxent import monitor
        >>> monitor.init([[1, 0, 1], [0, 1, 1]], estimator="published")
        State(estimator=Published(), policy=Randomized(jointly=False), k=1, interval=0)
    """

    setup: Setup
    probes: Probes
    estimator: Estimator
    policy: Policy
    k: int = static_field()
    key: UInt32[Array, "2"] = array_field(1)
    interval: Array | np.int32
    memory: PyTree

    def __repr__(self) -> str:
        return self._format_fields("estimator", "policy", "k", "interval")


@entry_point
def init(
    routing: RoutingLike,
    *,
    estimator: Estimator | str = registry.DEFAULT_ESTIMATOR,
    policy: Policy | str | None = None,
    k: int = 1,
    seed: int | Array = 0,
    start: Float[ArrayLike, " flows"] | None = None,
    history: Float[ArrayLike, "intervals flows"] | None = None,
    period: int | None = None,
    noise: Float[ArrayLike, " links"] | float | None = None,
    costs: Float[ArrayLike, " probes"] | None = None,
    groups: Shaped[ArrayLike, " flows"] | None = None,
    impossible: Bool[ArrayLike, " flows"] | None = None,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "nan",
) -> State:
    """Build the state of a monitor before its first interval.

    Args:
        routing: A `Network`, or a routing matrix of shape `(links, flows)`.
        estimator: An `Estimator`, or the name of a built-in one.
        policy: A `Policy`, or the name of a built-in one. By default, `estimator.policy`.
        k: The number of flows, or of `groups`, to measure in each interval.
        seed: The seed of the policy's random draws.
        start: The flows before the first interval, if known.
        history: Past flows that end just before the first interval, NaN where unknown.
        period: The number of intervals in a cycle of the system, such as a day.
        noise: The standard deviation of the link counts, in their unit: one number, or one for
            each link.
        costs: The positive cost of measuring each flow, or each group in the sorted order of the
            labels. An infinite cost forbids the measurement.
        groups: A label for each flow, such as `Network.origins`. Flows with the same label are
            measured together.
        impossible: A mask of the flows that are always zero.
        solver: The solver of each interval's projection. `"auto"` is Newton's method.
        tol: The error allowed in a link count, as a fraction of the interval's largest count. By
            default 1e-8 in float64, and 1e-5 in float32.
        max_steps: The limit on the solver's steps in each interval. By default it is the
            solver's own or 10,000, whichever is lower, and Newton's method finishes a projection
            that reaches it.
        on_failure: What an interval gives if the solver reaches `max_steps`: `"nan"`, or the
            `"last"` iterate, which the estimator then continues from. Either way, the status is
            `NOT_CONVERGED`.

    Returns:
        The state to pass to `choose` and `update`.

    Raises:
        ValueError: An argument is malformed, or `k` exceeds the number of allowed measurements.
        TypeError: `k`, `groups`, `impossible`, `period` or `max_steps` is traced.

    Example:
        >>> from jaxent import monitor
        >>> state = monitor.init([[1, 0, 1], [0, 1, 1]], estimator="published", k=2)
        >>> state.setup.routing.shape, state.k
        ((2, 3), 2)
    """
    prepared_routing = Routing.from_network(routing)
    link_count, flow_count = prepared_routing.shape
    estimator = registry.resolve_choice(estimator, Estimator, registry.ESTIMATORS).checked(routing)
    require_type(estimator, "the result of estimator.checked", Estimator)
    require_supported_routing(estimator, prepared_routing)
    if not isinstance(on_failure, str) or on_failure not in ("nan", "last"):
        raise ValueError(f"on_failure must be 'nan' or 'last', not {on_failure!r}")
    policy = registry.resolve_choice(
        estimator.policy if policy is None else policy, Policy, registry.POLICIES
    )
    solver = resolve_solver("newton" if solver == "auto" else solver, prepared_routing.paths)
    if tol is None:
        tol = 1e-8 if get_working_dtype() == np.float64 else 1e-5
    setup = Setup(
        prepared_routing,
        _build_possible_mask(impossible, flow_count),
        validate_noise(noise, link_count),
        solver,
        validate_tol(tol),
        min(solver.max_steps, _MAX_DEFAULT_STEPS)
        if max_steps is None
        else validate_integer(max_steps, "max_steps"),
        None if period is None else validate_integer(period, "period", minimum=2),
        on_failure,
        finishes_with_newton=max_steps is None and not isinstance(solver, Newton),
    )

    probes, k = _build_probes(flow_count, costs, groups), validate_integer(k, "k")
    is_concrete = isinstance(probes.costs, np.ndarray)
    allowed_count = np.isfinite(probes.costs).sum() if is_concrete else len(probes.costs)
    if k > allowed_count:
        raise ValueError(f"k is {k}, but only {allowed_count} measurements can be made")
    start = None if start is None else validate_volumes(start, "start", flow=flow_count)
    memory = _init_memory(estimator, setup, start, _validate_history(history, flow_count))
    return State(setup, probes, estimator, policy, k, make_key_data(seed), np.int32(0), memory)


@entry_point
def choose(state: State) -> Int[Array, " measurements"]:
    """Select the flows to measure in the next interval.

    Args:
        state: The result of `init` or `update`. The same state always gives the same flows.

    Returns:
        The indices of `k` flows. With `groups`, the indices of the flows of `k` groups, with each
        group padded with -1 to the size of the largest.

    Example:
        >>> from jaxent import monitor
        >>> routing, costs = [[1, 0, 1], [0, 1, 1]], [float("inf"), 1, float("inf")]
        >>> monitor.choose(monitor.init(routing, estimator="published", costs=costs)).tolist()
        [1]
    """
    require_type(state, "state", State)
    return _choose(state)


@entry_point
def update(
    state: State,
    link_counts: Float[ArrayLike, " links"],
    measured: Int[ArrayLike, " measurements"],
    values: Float[ArrayLike, " measurements"],
) -> tuple[State, Estimate]:
    """Process one interval.

    Args:
        state: The state before the interval.
        link_counts: Each link's count, NaN where missing.
        measured: The indices of the measured flows, usually from `choose`. An index of -1 is
            padding, and is ignored.
        values: The value of each measured flow, NaN where the measurement failed.

    Returns:
        The state after the interval, and the interval's estimate.

    Raises:
        ValueError: An array has the wrong shape, or a negative or infinite entry.

    Example:
        >>> from jaxent import monitor
        >>> state = monitor.init([[1, 0, 1], [0, 1, 1]], estimator="published")
        >>> state, estimate = monitor.update(state, [6, 7], measured=[2], values=[5])
        >>> estimate.flows.round(3).tolist()
        [1.0, 2.0, 5.0]
    """
    require_type(state, "state", State)
    routing = state.setup.routing
    counts = routing.validate_counts(link_counts, "link_counts")
    indices = _validate_flow_indices(measured, routing.shape[1])
    values = validate_volumes(values, "values", missing=True, measurement=len(indices))
    memory, estimate = _update(state, counts, indices, values)
    return state.replace(memory=memory, interval=state.interval + 1), estimate.with_routing(routing)


def require_supported_routing(estimator: Estimator, routing: Routing) -> None:
    """Raise `ValueError` if `routing` has a negative entry and `estimator` cannot use it."""
    if routing.is_signed and not estimator.accepts_signed_routing:
        link, flow = np.argwhere(routing.matrix < 0)[0]
        raise ValueError(
            f"routing is negative at link {link}, flow {flow}, which the estimator "
            f"{type(estimator).__name__} does not accept; 'published' does"
        )


def make_key_data(seed: int | Array, name: str = "seed") -> UInt32[Array, "2"]:
    """Make the raw data of the random key for `seed`, which is the same in either precision."""
    if not isinstance(seed, jax.core.Tracer):
        return np.array(divmod(validate_integer(seed, name) % 2**64, 2**32), np.uint32)
    if seed.ndim or jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        raise ValueError(f"{name} must be one integer, not an array or a random key")
    return jnp.stack([jnp.uint32(0), seed.astype(jnp.uint32)])


def select_options(state: State) -> CompilerOptions:
    """Select the compiler options for an eager run of this monitor."""
    entry_count = state.setup.routing.matrix.size
    if entry_count <= _MAX_QUICK_ENTRIES:
        return CompilerOptions.QUICK
    if entry_count <= _MAX_SERIAL_ENTRIES:
        return CompilerOptions.SERIAL
    is_long = isinstance(state.estimator, Learned)
    return CompilerOptions.LONG_PARALLEL if is_long else CompilerOptions.PARALLEL


@jit_nestable
def _init_memory(
    estimator: Estimator, setup: Setup, start: Array | None, history: Array | None
) -> PyTree:
    if history is None:
        return estimator.init(setup, start)
    return estimator.init_from_history(setup, start, history)


@jit_nestable
def _choose(state: State) -> Array:
    if not state.k:
        return jnp.zeros(0, jnp.int32)
    key = jax.random.wrap_key_data(jnp.asarray(state.key), impl="threefry2x32")
    # Float32 draws are the same in either working precision.
    draws = jax.random.uniform(jax.random.fold_in(key, state.interval), (state.k,), jnp.float32)
    setup = state.setup.replace(interval=state.interval)
    selected = state.policy.choose(setup, state.probes, state.estimator, state.memory, draws)
    if getattr(selected, "size", None) != state.k or selected.dtype.kind not in "iu":
        raise ValueError(
            f"{type(state.policy).__name__}.choose must return an integer array of k = {state.k} "
            "probe indices"
        )
    return state.probes.flows[selected].ravel()


@jit_nestable
def _update(state: State, counts: Array, indices: Array, values: Array) -> tuple[PyTree, Estimate]:
    unmeasured = jnp.full(state.setup.routing.shape[1], jnp.nan, counts.dtype)
    flows = unmeasured.at[indices].set(values, mode="drop", wrap_negative_indices=False)
    setup = state.setup.replace(interval=state.interval)
    match state.estimator.update(setup, state.memory, Observation(counts, flows)):
        case (memory, Estimate() as estimate):
            if estimate.faulty_links is None:
                estimate = estimate.replace(faulty_links=jnp.zeros(len(counts), bool))
            return memory, estimate
    raise ValueError(f"{type(state.estimator).__name__}.update must return (memory, Estimate)")


def _validate_history(history: ArrayLike | None, flow_count: int) -> Array | None:
    if history is None:
        return None
    flows = validate_volumes(history, "history", missing=True, interval=None, flow=flow_count)
    if not len(flows) or (isinstance(flows, np.ndarray) and np.isnan(flows).all()):
        raise ValueError("history has no known flow; omit it if there is none")
    return flows


def _validate_flow_indices(measured: ArrayLike, flow_count: int) -> Array:
    if isinstance(measured, jax.core.Tracer):
        if measured.ndim != 1 or measured.dtype.kind not in "iu":
            raise ValueError("measured must be a vector of integer flow indices")
        return measured
    indices = as_concrete_array(measured, "measured")
    is_numeric_vector = indices.ndim == 1 and indices.dtype.kind in "iuf"
    if not is_numeric_vector or not np.all(
        (indices >= -1) & (indices < flow_count) & (indices == np.floor(indices))
    ):
        raise ValueError(
            f"measured must be a list of indices of the {flow_count} flows, not {measured!r}"
        )
    return indices.astype(np.int32)


def _build_possible_mask(impossible: ArrayLike | None, flow_count: int) -> np.ndarray:
    if impossible is None:
        return np.ones(flow_count, bool)
    mask = as_concrete_array(impossible, "impossible")
    if mask.dtype != bool or mask.shape != (flow_count,):
        raise ValueError(f"impossible must be True or False for each of the {flow_count} flows")
    return ~mask


def _build_probes(flow_count: int, costs: ArrayLike | None, groups: ArrayLike | None) -> Probes:
    if groups is None:
        probe_flows = np.arange(flow_count, dtype=np.int32)[:, None]
    else:
        probe_flows = _group_flows(groups, flow_count)
    probe_count = len(probe_flows)
    costs = np.ones(probe_count) if costs is None else as_float(costs, "costs")
    if costs.shape != (probe_count,) or (isinstance(costs, np.ndarray) and not np.all(costs > 0)):
        noun = "flows" if groups is None else "groups"
        raise ValueError(f"costs must be a positive number for each of the {probe_count} {noun}")
    return Probes(probe_flows, costs)


def _group_flows(groups: ArrayLike, flow_count: int) -> np.ndarray:
    """Return a row of flow indices, padded with -1, for each distinct label in `groups`."""
    labels = as_concrete_array(groups, "groups")
    if labels.shape != (flow_count,):
        raise ValueError(
            f"groups has shape {labels.shape}, and must have one label for each of the "
            f"{flow_count} flows"
        )
    try:
        _, group_indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    except TypeError:
        raise ValueError("the labels in groups must be all numbers or all strings") from None
    rows = np.full((len(sizes), sizes.max()), -1, np.int32)
    rows[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(group_indices, kind="stable")
    return rows
