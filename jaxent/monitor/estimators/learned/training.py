"""Trains the learned estimator by truncated backpropagation through time."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from jaxent.execution.compile import CompilerOptions, call_compiled, jit_nestable
from jaxent.execution.precision import require_concrete
from jaxent.monitor.estimators.learned.episodes import (
    Traffic,
    TrainingIntervals,
    TrainingSet,
    build_padded_paths,
    mask_history,
    resample_in_time,
    simulate_observations,
)
from jaxent.monitor.estimators.learned.estimator import Learned
from jaxent.monitor.estimators.learned.flow_state import init_flow_state
from jaxent.monitor.estimators.learned.layers import Parameters
from jaxent.monitor.estimators.learned.mixture import init_scores
from jaxent.monitor.estimators.learned.objective import EpisodeState, compute_window_loss
from jaxent.monitor.estimators.learned.past import fit_gravity, summarise_history
from jaxent.monitor.estimators.learned.profile import init_profile, normalise
from jaxent.monitor.estimators.learned.season import BIN_COUNT, PRIOR_VARIANCE, Season
from jaxent.monitor.network.routing import Routing, RoutingLike
from jaxent.monitor.recursion import require_supported_routing
from jaxent.monitor.validation import require_callback, validate_volumes
from jaxent.problem.features.sparse import Sparse
from jaxent.typing import Array, ArrayLike, Scalar
from jaxent.validation import require_type, validate_integer

WINDOW_LENGTH = 16
"""The number of intervals in one gradient. The flow state carries over to the next window."""

_MAX_EPISODE_LENGTH = 400
_EPISODES_PER_WINDOW = 12
_WARM_UP_STEPS = 30
_KNOWN_START_PROBABILITY = 0.07
_HISTORY_PROBABILITY = 0.25


def train(
    routing: RoutingLike,
    flows: Float[ArrayLike, "intervals flows"],
    *,
    steps: int = 300,
    seed: int = 0,
    estimator: Learned | None = None,
    progress: Callable[[int], None] | None = None,
) -> Learned:
    """Fine-tune the learned estimator and its credible intervals on one network's history.

    Args:
        routing: A `Network`, or a routing matrix of shape `(links, flows)`.
        flows: The true flows, in time order and without corrupt intervals.
        steps: The number of gradient steps.
        seed: The seed of the random windows, values of `k`, noise and missing counts.
        estimator: The estimator to start from. By default, the pretrained one.
        progress: Called after each step with the number of steps done.

    Returns:
        An estimator with the new parameters.

    Raises:
        ValueError: `flows` has fewer than 17 intervals with traffic, or the routing is too large.

    Example:
        >>> from jaxent import monitor
        >>> flows = monitor.simulate(monitor.Dynamics([100, 200, 500]), steps=50)
        >>> monitor.train([[1, 0, 1], [0, 1, 1]], flows, steps=0)  # Omit `steps` in real use.
        Learned()
    """
    require_concrete(routing, "routing")
    require_concrete(flows, "flows")
    require_callback(progress, "progress")
    prepared_routing = Routing.from_network(routing)
    require_supported_routing(Learned(), prepared_routing)
    matrix = np.asarray(prepared_routing.matrix)
    history = np.asarray(validate_volumes(flows, "flows", interval=None, flow=matrix.shape[1]))
    history = history[history.any(axis=1)]
    if len(history) <= WINDOW_LENGTH:
        raise ValueError(
            f"flows has {len(history)} intervals with traffic, and needs {WINDOW_LENGTH + 1}"
        )

    def draw_episode(rng: np.random.Generator) -> Traffic:
        episode = resample_in_time(rng, history, _MAX_EPISODE_LENGTH)[0]
        has_history = len(episode) > 4 * WINDOW_LENGTH and rng.random() < _HISTORY_PROBABILITY
        scales = rng.lognormal(0, 0.2, history.shape[1])
        return Traffic(0, episode * scales, history_length=has_history * len(episode) // 2)

    estimator = Learned() if estimator is None else estimator
    require_type(estimator, "estimator", Learned)
    parameters = estimator.checked(matrix).parameters
    assert parameters is not None
    steps, seed = validate_integer(steps, "steps"), validate_integer(seed, "seed")
    training_set = TrainingSet([matrix], draw_episode, windows=2)
    return Learned(optimise_parameters(parameters, [training_set], steps, 1e-3, seed, progress))


def optimise_parameters(
    parameters: Parameters,
    training_sets: Sequence[TrainingSet],
    step_count: int,
    peak_learning_rate: float,
    seed: int = 0,
    progress: Callable[[int], None] | None = None,
) -> Parameters:
    """Return `parameters` after `step_count` steps, with a linear warm-up and a linear decay."""
    rng = np.random.default_rng(seed)
    # The neural networks run in float32, but the counts' covariance is too ill-conditioned for it.
    with jax.enable_x64(True):
        parameters = {key: jnp.asarray(array, jnp.float32) for key, array in parameters.items()}
        pools = [_EpisodePool(training_set, rng) for training_set in training_sets]
        optimiser_state = _build_optimiser(0.0).init(parameters)
        for step in range(step_count):
            gradient = {key: np.zeros(array.shape, np.float32) for key, array in parameters.items()}
            for pool in pools:
                windows_per_step, weight = pool.training_set.windows, pool.training_set.weight
                for _ in range(int((step + 1) * windows_per_step) - int(step * windows_per_step)):
                    for key, array in pool.compute_next_gradient(parameters).items():
                        gradient[key] += weight * np.asarray(array)
            schedule = min((step + 1) / _WARM_UP_STEPS, 1, 1.3 * (1 - step / step_count))
            parameters, optimiser_state = _apply_gradient(
                parameters, optimiser_state, gradient, np.float32(peak_learning_rate * schedule)
            )
            if progress is not None:
                progress(step + 1)
    return {key: np.array(array) for key, array in parameters.items()}


@dataclasses.dataclass
class _Episode:
    paths: Sparse
    intervals: TrainingIntervals
    state: EpisodeState
    next_interval: int = 0
    average_error: float = 0.0


class _EpisodePool:
    """Interleaves several episodes of one training set, to decorrelate successive windows."""

    def __init__(self, training_set: TrainingSet, rng: np.random.Generator) -> None:
        self.training_set, self._rng = training_set, rng
        self._paths = jax.device_put(build_padded_paths(training_set.routings))
        self._episodes: dict[int, _Episode] = {}

    def compute_next_gradient(self, parameters: Parameters) -> Parameters:
        """Compute the gradient on the next window of a random episode, and advance that episode."""
        slot = int(self._rng.integers(np.ceil(_EPISODES_PER_WINDOW * self.training_set.windows)))
        episode = self._episodes.pop(slot, None) or self._start_episode()
        rows = slice(episode.next_interval, episode.next_interval + WINDOW_LENGTH)
        window = TrainingIntervals(*(field[rows] for field in episode.intervals))
        average_error = np.float32(episode.average_error)
        gradient, episode.state, error = call_compiled(
            _compute_clipped_gradient,
            CompilerOptions.QUICK,
            parameters,
            episode.state,
            episode.paths,
            window,
            average_error,
        )
        episode.next_interval += WINDOW_LENGTH
        rate = 0.2 if average_error else 1
        episode.average_error += rate * (float(error) - episode.average_error)
        has_next_window = episode.next_interval + WINDOW_LENGTH <= len(episode.intervals.flows)
        if np.isfinite(error) and has_next_window:
            self._episodes[slot] = episode
        return gradient

    def _start_episode(self) -> _Episode:
        rows = np.empty(0, int)
        while len(rows) <= WINDOW_LENGTH:
            index, flows, period, history_length = self.training_set.draw(self._rng)
            rows = history_length + np.flatnonzero(flows[history_length:].any(axis=1))
        flows = flows / flows.mean()
        routing, paths = self.training_set.routings[index], self._paths[index]
        zeros = np.zeros((BIN_COUNT, flows.shape[1]), np.float32)
        season = Season(zeros, zeros + (period is not None) * np.float32(PRIOR_VARIANCE))

        def compute_phases(rows: np.ndarray) -> np.ndarray:
            return ((rows - history_length) / (period or 1) % 1).astype(np.float32)

        if history_length:
            history = mask_history(self._rng, flows[:history_length])
            phases = compute_phases(np.arange(-len(history), 0) + history_length)
            state = _init_from_history(paths, history, phases, season)
        else:
            is_known = np.bool_(self._rng.random() < _KNOWN_START_PROBABILITY)
            state = _init_from_interval(paths, flows[rows[0]].astype(np.float32), is_known, season)
            rows = rows[1:]
        intervals = simulate_observations(
            self._rng,
            routing,
            flows[rows],
            compute_phases(rows),
            paths.shape[1],
            history_length > 0,
        )
        return _Episode(paths, intervals, state)


@jit_nestable
def _init_from_history(
    paths: Sparse, history: Array, phases: Array, season: Season
) -> EpisodeState:
    summary = summarise_history(paths, jnp.ones(paths.shape[0], bool), history, phases, season)
    return EpisodeState(
        summary.unit, summary.flow_state, summary.profile, init_scores(phases.dtype)
    )


@jit_nestable
def _init_from_interval(
    paths: Sparse, flows: Array, is_known: Array, season: Season
) -> EpisodeState:
    """Build the state after a first interval, from its flows if `is_known`, or else its counts."""
    possible, relative_flows = jnp.ones(len(flows), bool), normalise(flows)
    estimate = jnp.where(is_known, relative_flows, fit_gravity(paths, possible, relative_flows))
    profile = init_profile(possible, is_known * relative_flows, season)
    return EpisodeState(
        flows.mean(),
        init_flow_state(estimate, is_known),
        profile._replace(last_estimate=estimate),
        init_scores(flows.dtype),
    )


def _compute_clipped_gradient(
    parameters: Parameters,
    state: EpisodeState,
    paths: Sparse,
    window: TrainingIntervals,
    average_error: Array,
) -> tuple[Parameters, EpisodeState, Array]:
    """Compute a window's gradient, clipped to norm 1 so that one burst cannot dominate a step."""
    gradient, (state, error) = jax.grad(compute_window_loss, has_aux=True)(
        parameters, state, paths, window, average_error
    )
    norm = optax.tree.norm(gradient)

    def clip_leaf(leaf: Array) -> Array:
        return jnp.where(jnp.isfinite(norm), leaf / jnp.maximum(norm, 1), 0)

    return jax.tree.map(clip_leaf, gradient), state, error


def _build_optimiser(learning_rate: Scalar) -> optax.GradientTransformation:
    return optax.contrib.muon(learning_rate, beta=0.9, weight_decay=0.02)


@jit_nestable
def _apply_gradient(
    parameters: Parameters, state: optax.OptState, gradient: Parameters, learning_rate: Array
) -> tuple[Parameters, optax.OptState]:
    updates, state = _build_optimiser(learning_rate).update(gradient, state, parameters)
    return optax.apply_updates(parameters, updates), state
