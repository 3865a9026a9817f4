"""The learned estimator: the steps of one interval, and its parameter files."""

import functools
from importlib import resources
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxent.execution.lockstep import select_tree
from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.base import Estimate, Estimator, Setup
from jaxent.monitor.estimators.learned.averages import interpolate
from jaxent.monitor.estimators.learned.counts import LinkCounts
from jaxent.monitor.estimators.learned.coverage import init_coverage
from jaxent.monitor.estimators.learned.fallbacks import project_with_fallbacks
from jaxent.monitor.estimators.learned.faults import init_link_state, screen_links
from jaxent.monitor.estimators.learned.flow_state import compute_forecast, init_flow_state
from jaxent.monitor.estimators.learned.jumps import Swing
from jaxent.monitor.estimators.learned.layers import Parameters, init_parameters
from jaxent.monitor.estimators.learned.migration import migrate_parameters
from jaxent.monitor.estimators.learned.mixture import (
    compute_age_weights,
    compute_profile_bounds,
    compute_profile_weights,
    init_scores,
    update_scores,
)
from jaxent.monitor.estimators.learned.past import summarise_history
from jaxent.monitor.estimators.learned.profile import init_profile, update_profile
from jaxent.monitor.estimators.learned.proposal import (
    compute_proposal,
)
from jaxent.monitor.estimators.learned.season import init_season
from jaxent.monitor.estimators.learned.state import (
    EstimatorState,
    Posterior,
    estimate_noise,
    get_swing_lifetime,
    select_posterior,
)
from jaxent.monitor.estimators.learned.update import update_flow_state
from jaxent.monitor.estimators.problem import Observation
from jaxent.monitor.estimators.projection import (
    estimate_mean_flow,
)
from jaxent.monitor.network.routing import RoutingLike
from jaxent.serialization import storage
from jaxent.serialization.codec import translate_decode_errors
from jaxent.typing import Array
from jaxent.validation import require_finite

_FILE_KIND, _FORMAT_VERSION = "learned estimator", 2

_PROFILE_WEIGHT = 0.1
"""The weight of every flow in the projection of the simple estimator's prior."""

_INITIAL_BOUND_FACTOR = 5.0
"""Without `start`, the first credible interval spans this factor on each side of the estimate."""


class Learned(Estimator):
    """The default estimator: a weighted I-projection whose prior and weights are learned.

    Small neural networks, which all flows share, compute the prior and the weights. A simple
    estimator runs beside them, and takes over where it predicts the measured flows better. The
    estimator gives 90% credible intervals, estimates the noise of the counts from redundant links,
    sets faulty links aside, and flags corrupt intervals. Its results do not depend on the unit of
    the counts.

    Args:
        parameters: The weights of the neural networks, from `train` or `load`. By default, the
            pretrained ones in the package.

    Example:
        >>> import pathlib, tempfile
        >>> from jaxent import monitor
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "parameters.npz")
        ...     monitor.Learned().save(path)
        ...     estimator = monitor.Learned.load(path)
        >>> monitor.init([[1, 0, 1], [0, 1, 1]], estimator=estimator)
        State(estimator=Learned(), policy=Overdue(), k=1, interval=0)
    """

    policy: ClassVar[str] = "overdue"

    parameters: Parameters | None = None

    def __repr__(self) -> str:
        return "Learned()"

    def save(self, path: storage.PathLike) -> None:
        """Write the parameters to a file, atomically and without pickle.

        Args:
            path: The file to write.
        """
        storage.save(path, _FILE_KIND, _FORMAT_VERSION, self.checked(None)._get_parameters())

    @classmethod
    def load(cls, path: storage.PathLike) -> "Learned":
        """Read an estimator from a file.

        Args:
            path: A file that `save` wrote.

        Returns:
            An estimator with the file's parameters.

        Raises:
            ValueError: The file is damaged, or does not contain this estimator's parameters.
        """
        version, arrays, _ = storage.load_versioned(path, _FILE_KIND, range(1, _FORMAT_VERSION + 1))
        with translate_decode_errors(path):
            parameters: Parameters = dict(arrays)
            parameters = migrate_parameters(parameters) if version == 1 else parameters
        return cls(parameters).checked(None)

    def checked(self, routing: RoutingLike | None) -> "Learned":
        if self.parameters is None:
            pretrained = _load_pretrained_parameters()
            return self.replace(parameters={key: array.copy() for key, array in pretrained.items()})
        expected_shapes = {key: array.shape for key, array in init_parameters().items()}
        parameters = self.parameters if isinstance(self.parameters, dict) else {}
        if {key: np.shape(array) for key, array in parameters.items()} != expected_shapes:
            raise ValueError("parameters must be those of an estimator from `train` or `load`")
        for key, array in parameters.items():
            if not isinstance(array, jax.core.Tracer):
                require_finite(np.asarray(array), f"parameters[{key!r}]")
        return self

    def init(self, setup: Setup, start: Array | None) -> EstimatorState:
        flows = setup.possible * (jnp.zeros(len(setup.possible)) if start is None else start)
        unit = flows.mean()
        relative_flows = jnp.where(unit > 0, divide_or_zero(flows, unit), 1)
        posterior = Posterior(unit, unit, init_flow_state(relative_flows, unit > 0))
        return EstimatorState(
            latest=posterior,
            trusted=posterior,
            anomaly_count=jnp.int32(0),
            has_estimate=jnp.bool_(False),
            noise_variance=jnp.zeros_like(unit),
            swing=Swing(0 * unit, 0 * unit, jnp.int32(0), 0 * unit),
            profile=init_profile(
                setup.possible, flows, init_season(0 * flows, setup.period is not None)
            ),
            scores=init_scores(flows.dtype),
            coverage=init_coverage(0 * flows),
            links=init_link_state(setup),
        )

    def init_from_history(
        self, setup: Setup, start: Array | None, history: Array
    ) -> EstimatorState:
        memory = self.init(setup, start)
        history = history if start is None else jnp.asarray(history).at[-1].set(start)
        phases = _compute_phase(setup, jnp.arange(-len(history), 0), history.dtype)
        flow_state, profile, unit, units = summarise_history(
            setup.routing.paths, setup.possible, history, phases, memory.profile.season
        )
        posterior = Posterior(unit, unit, flow_state)
        low, high = jnp.quantile(units, jnp.array([0.03, 0.97], units.dtype))
        informed = memory._replace(
            latest=posterior,
            trusted=posterior,
            has_estimate=jnp.bool_(True),
            swing=Swing(low, high, jnp.int32(get_swing_lifetime(setup)), 0 * unit),
            profile=profile,
        )
        return select_tree(unit > 0, informed, memory)

    def reroute(self, setup: Setup, memory: EstimatorState) -> EstimatorState:
        return memory._replace(links=init_link_state(setup))

    def variances(self, setup: Setup, memory: EstimatorState) -> Array:
        phase = _compute_phase(setup, setup.interval, memory.noise_variance.dtype)
        flow_state, parameters = memory.current.flow_state, self._get_parameters()
        return (
            setup.possible
            * compute_forecast(parameters, flow_state, memory.profile, phase).std ** 2
        )

    def update(
        self, setup: Setup, memory: EstimatorState, seen: Observation
    ) -> tuple[EstimatorState, Estimate]:
        parameters, reported_counts = self._get_parameters(), seen.counts
        links, is_faulty, inconsistency = screen_links(
            setup, memory.links, memory.noise_variance, reported_counts
        )
        seen = seen._replace(counts=jnp.where(is_faulty, jnp.nan, reported_counts))
        posterior, swing, is_jump, is_new_jump = select_posterior(setup, memory, seen.counts)
        relative_noise, noise_variance, is_noise_spike = estimate_noise(
            memory, inconsistency, jnp.any(is_faulty)
        )
        is_corrupt, is_measured = is_new_jump | is_noise_spike, ~jnp.isnan(seen.flows)

        # Forecast and project, with volumes as multiples of `unit`.
        counts = _scale_counts(setup, seen.counts, posterior.unit, relative_noise)
        scaled = Observation(seen.counts / counts.unit, seen.flows / counts.unit)
        measurements = jnp.nan_to_num(scaled.flows)
        proposal = compute_proposal(
            parameters,
            posterior.flow_state,
            memory.profile,
            memory.scores,
            counts,
            is_measured,
            measurements,
        )
        simple = proposal.profile_estimate
        profile_weight, bounds_weight = compute_profile_weights(
            memory.scores, memory.profile, counts.flows_per_count, posterior.flow_state.staleness
        )
        proposal = proposal._replace(
            prior=interpolate(proposal.prior, simple.flows + 1e-9, profile_weight),
            weights=interpolate(proposal.weights, _PROFILE_WEIGHT, profile_weight),
        )
        # An unobserved flow keeps its absolute size, even if all the other flows have jumped.
        previous = memory.current
        last_estimate = previous.flow_state.last_estimate * jnp.where(
            previous.unit > 0, previous.unit / counts.unit, 1
        )
        estimate = project_with_fallbacks(
            setup, scaled, counts, proposal, last_estimate, memory.has_estimate
        )
        flows = estimate.flows

        flow_state, *network_bounds = update_flow_state(
            parameters, posterior.flow_state, proposal, flows, is_measured
        )
        is_known = is_measured | (posterior.unit > 0)
        flow_state = select_tree(memory.has_estimate, flow_state, init_flow_state(flows, is_known))
        profile_bounds = compute_profile_bounds(memory.scores, memory.profile, simple, flows)
        lower, upper = map(interpolate, network_bounds, profile_bounds, [bounds_weight] * 2)
        # The bounds are not trained for a first estimate, which is often wrong by a large factor.
        lower = jnp.where(is_known, lower, flows / _INITIAL_BOUND_FACTOR)
        upper = jnp.where(is_known, upper, flows * _INITIAL_BOUND_FACTOR)
        bounds = _clip_bounds(setup, counts, proposal.max_flows, flows, lower, upper)
        lower, upper = _clip_bounds(
            setup,
            counts,
            proposal.max_flows,
            flows,
            *memory.coverage.scale_bounds(flows, lower, upper),
        )

        # Renormalise the state, so that the mean of its last estimate is 1.
        growth = flows.mean()
        posterior = posterior.advance(
            counts.unit * growth,
            flow_state._replace(levels=divide_or_zero(flow_state.levels, growth)),
        )
        is_usable = (growth > 0) & (memory.has_estimate | (counts.values.max() > 0))
        is_informative = is_usable & ~is_corrupt & (counts.values.max() > 0)
        is_scored = is_measured & is_informative & memory.has_estimate
        ages, stds = previous.flow_state.age, proposal.posterior_std
        coverage = memory.coverage.check_measurements(
            interpolate(proposal.conditional_mean, simple.flows, profile_weight),
            stds,
            measurements,
            jnp.where(is_scored & (ages > 0), measurements / growth * compute_age_weights(ages), 0),
        )
        coverage = select_tree(
            is_informative, coverage.store_bounds(flows, stds, *bounds), coverage
        )
        memory = memory.advance(posterior, is_usable, is_jump | is_noise_spike)._replace(
            noise_variance=noise_variance,
            swing=swing,
            profile=update_profile(
                memory.profile, counts, simple, measurements, is_measured, is_informative
            ),
            scores=update_scores(
                memory.scores,
                proposal.conditional_mean,
                simple,
                measurements,
                is_scored,
                ages,
            ),
            coverage=coverage,
            links=links,
        )
        estimate = _restore_units(setup, seen, estimate, lower, upper, counts.unit)
        return memory, estimate.replace(
            link_residuals=reported_counts - setup.routing.paths.compute_totals(estimate.flows),
            corrupt=is_corrupt,
            faulty_links=is_faulty,
        )

    def _get_parameters(self) -> Parameters:
        """Return the parameters, which are not None after `checked`."""
        return cast(Parameters, self.parameters)


@functools.cache
def _load_pretrained_parameters() -> Parameters:
    with resources.as_file(resources.files(__package__) / "parameters.npz") as path:
        return Learned.load(path)._get_parameters()


def _compute_phase(setup: Setup, interval: Array | np.int32, dtype: np.dtype) -> Array:
    """Compute the position of `interval` in the cycle, in [0, 1)."""
    period = setup.period or 1
    return jnp.asarray(interval % period, dtype) / period


def _scale_counts(
    setup: Setup, counts: Array, last_unit: Array, relative_noise: Array
) -> LinkCounts:
    """Divide the counts by the last mean flow, or by their own if there has been no traffic."""
    mean_flow = jnp.where(last_unit > 0, last_unit, estimate_mean_flow(setup, counts))
    unit = jnp.where(mean_flow > 0, mean_flow, 1)
    values, is_counted = jnp.nan_to_num(counts) / unit, ~jnp.isnan(counts)
    noise_stds = relative_noise * values if setup.noise is None else is_counted * setup.noise / unit
    phase = _compute_phase(setup, setup.interval, counts.dtype)
    return LinkCounts(setup.routing.paths, values, is_counted, noise_stds, unit, phase)


def _clip_bounds(
    setup: Setup, counts: LinkCounts, max_flows: Array, flows: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """Clip the bounds to what the counts allow, and widen them by the solver's tolerance."""
    margin = jnp.where(max_flows > 0, setup.tol * counts.values.max(), 0)
    upper = jnp.maximum(jnp.minimum(upper, max_flows), flows)
    return jnp.maximum(lower - margin, 0), upper + margin


def _restore_units(
    setup: Setup,
    observation: Observation,
    estimate: Estimate,
    lower: Array,
    upper: Array,
    unit: Array,
) -> Estimate:
    """Convert the estimate and its bounds to the unit of the counts. Measured flows are exact."""

    def convert_flows(flows: Array) -> Array:
        measured = observation.flows
        flows = jnp.where(jnp.isnan(measured), unit * setup.possible * flows, measured)
        return jnp.where(estimate.has_flows, flows, jnp.nan)

    return estimate.replace(
        flows=convert_flows(estimate.flows),
        lower=convert_flows(lower),
        upper=convert_flows(upper),
    )
