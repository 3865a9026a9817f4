"""Jobs for the monitor, and the published recursion in hand-written NumPy."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from scipy.linalg import lapack, qr
from threadpoolctl import threadpool_limits

from experiments.benchmarks.harness import Job
from experiments.common import DATA_DIRECTORY
from jaxent import monitor
from jaxent.typing import Array

TOL = 1e-8


# BLAS threads only slow products this small.
@threadpool_limits.wrap(limits=1)
def run_numpy_recursion(routing: np.ndarray, flows: np.ndarray, seed: int) -> np.ndarray:
    """Measure one random flow per interval, and project by damped Newton with direct LAPACK."""
    rng, flow_count = np.random.default_rng(seed), routing.shape[1]
    independent_rows = qr(routing.T, mode="r", pivoting=True)[1][: np.linalg.matrix_rank(routing)]
    reduced_routing = np.ascontiguousarray(routing[independent_rows])
    diagonal = np.diag_indices(len(reduced_routing))
    all_counts, routing_total = flows @ routing.T, routing.sum()
    estimates, estimate, floor = np.empty_like(flows), np.ones(flow_count), 0

    def factor_gram(masses: np.ndarray) -> np.ndarray:
        gram = (reduced_routing * masses) @ reduced_routing.T
        gram[diagonal] = gram[diagonal] * (1 + 1e-13) + 1e-300
        return lapack.dpotrf(gram, lower=True, clean=False, overwrite_a=True)[0]

    for t, counts in enumerate(all_counts):
        estimate = np.maximum(estimate, floor)
        loadings = lapack.dtrtrs(factor_gram(estimate), reduced_routing, lower=True)[0]
        variances = estimate - estimate * estimate * np.einsum("ij,ij->j", loadings, loadings)
        cumulative_weights = np.sqrt(np.maximum(variances, 0)).cumsum()
        measured_index = cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1])

        floor = 1e-4 * counts.sum() / routing_total
        remaining_counts = counts - routing[:, measured_index] * flows[t, measured_index]
        remaining_counts[remaining_counts <= 1e-14 * counts] = 0
        estimate = np.maximum(estimates[t - 1] if t else 1.0, floor) * (
            (remaining_counts == 0) @ routing == 0
        )
        estimate[measured_index], limit, targets = (
            0,
            TOL * counts.max(),
            remaining_counts[independent_rows],
        )
        for _ in range(200):
            excess = routing @ estimate - remaining_counts
            if np.abs(excess).max() <= limit:
                break
            step = lapack.dpotrs(factor_gram(estimate), -excess[independent_rows], lower=True)[0]
            change, linear_term = np.where(estimate > 0, step @ reduced_routing, 0), step @ targets
            step_size = min(1, 5 / max(change.max(), 1e-300))
            while (
                step_size > 1e-9
                and estimate @ np.expm1(step_size * change) > step_size * linear_term + 1e-8 * limit
            ):
                step_size /= 2
            estimate = estimate * np.exp(step_size * change)
        estimate[measured_index] = flows[t, measured_index]
        estimates[t] = estimate
    return estimates


def make_monitor_job(
    title: str,
    routing: np.ndarray,
    flows: np.ndarray,
    implementations: Mapping[str, Callable[[], object]],
) -> Job:
    def compute_error(estimates: np.ndarray) -> float:
        count_errors = np.abs((estimates - flows) @ routing.T).max(axis=-1)
        return np.max(count_errors / (flows @ routing.T).max(axis=-1))

    return Job(title, implementations, compute_error)


def make_traced_replay(
    routing: np.ndarray, flows: np.ndarray, seed_count: int, **settings: Any
) -> Callable[[], np.ndarray]:
    """Return a call that runs the pure functions in a caller's `jit`, `scan` and `vmap`."""

    def step(state: monitor.State, true_flows: Array) -> tuple[monitor.State, Array]:
        measured = monitor.choose(state)
        state, estimate = monitor.update(
            state, routing @ true_flows, measured, true_flows[measured]
        )
        return state, estimate.flows

    def run_seed(seed: Any, flows: Array) -> Array:
        return jax.lax.scan(step, monitor.init(routing, seed=seed, **settings), flows)[1]

    traced = jax.jit(jax.vmap(run_seed, (0, None)))

    def call() -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(traced(np.arange(seed_count), flows.astype(float)))

    return call


def make_replay_job(name: str = "abilene", interval_count: int = 2016, seed_count: int = 1) -> Job:
    data = np.load(DATA_DIRECTORY / f"traffic/{name}.npz")
    routing, flows = data["routing"], data["flows"][:interval_count]

    def make_replay(**settings: Any) -> Callable[[], Array]:
        return lambda: monitor.replay(routing, flows, seeds=range(seed_count), **settings).estimates

    implementations = {
        "jaxent, published": make_replay(estimator="published"),
        "jaxent, published, in scan and vmap": make_traced_replay(
            routing, flows, seed_count, estimator="published"
        ),
        "NumPy recursion": lambda: np.array(
            [run_numpy_recursion(routing, flows, s) for s in range(seed_count)]
        ),
    }
    if seed_count == 1:
        implementations["jaxent, default"] = make_replay()
    return make_monitor_job(
        f"{name}, {len(flows):,} intervals × {seed_count} runs", routing, flows, implementations
    )


def make_stream_job(node_count: int = 100, interval_count: int = 3) -> Job:
    """Time a `Monitor` that receives one interval at a time."""
    network = monitor.Network.random(node_count, seed=0)
    initial_flows = np.random.default_rng(0).lognormal(5, 1, len(network.flow_names))
    flows = np.asarray(monitor.simulate(monitor.Dynamics(initial_flows), interval_count))

    def make_stream(**settings: Any) -> Callable[[], np.ndarray]:
        live_monitor = monitor.Monitor(network, **settings)

        def process_interval(true_flows: np.ndarray) -> monitor.Estimate:
            return live_monitor.update(
                network.routing @ true_flows, {j: true_flows[j] for j in live_monitor.choose()}
            )

        return lambda: np.array([process_interval(true_flows).flows for true_flows in flows])

    implementations = {
        "jaxent, default": make_stream(),
        "jaxent, published": make_stream(estimator="published"),
    }
    title = f"{node_count} nodes, {len(initial_flows):,} flows, {interval_count} intervals"
    return make_monitor_job(title, network.routing, flows, implementations)


def make_long_stream_job(interval_count: int = 100_000) -> Job:
    """Measure the memory growth of a warm `Monitor`, which is reported as the added memory."""
    network = monitor.Network.random(5, degree=2)
    flows = monitor.simulate(monitor.Dynamics(np.linspace(100, 900, 20)), 1000)
    live_monitor = monitor.Monitor(network)

    def count_failures(interval_count: int) -> int:
        failure_count = 0
        for true_flows in itertools.islice(itertools.cycle(flows), interval_count):
            measured = {j: true_flows[j] for j in live_monitor.choose()}
            failure_count += not live_monitor.update(network.routing @ true_flows, measured).success
        return failure_count

    count_failures(1000)
    title = f"5 nodes, {interval_count:,} intervals"
    return Job(
        title, {"jaxent, default": lambda: count_failures(interval_count)}, float, is_cold=False
    )
