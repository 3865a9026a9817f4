"""User-defined estimators and policies, built only from public names."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxent
from jaxent import monitor
from tests.line import COUNTS, FLOWS, NETWORK
from tests.monitor.streaming import run_intervals


class MovingAverage(monitor.Estimator):
    rate: float = 0.5

    def init(self, setup, start):
        return jnp.ones(setup.routing.shape[1]) if start is None else start

    def variances(self, setup, memory):
        return memory

    def update(self, setup, memory, seen):
        estimate = monitor.project(setup, seen, setup.possible * (memory + 1e-6))
        average = memory + self.rate * (estimate.flows - memory)
        return jnp.where(estimate.success, average, memory), estimate


class Proportional(monitor.Policy):
    greedy: bool = jaxent.static_field(default=False)

    def choose(self, setup, probes, estimator, memory, draws):
        scores = probes.sum_by_probe(estimator.variances(setup, memory))
        return probes.select(scores / probes.costs, draws, greedy=self.greedy)


class Constant(MovingAverage):
    policy = "src"

    def update(self, setup, memory, seen):
        residuals = seen.counts - setup.routing.paths.compute_totals(memory)
        status = jnp.int32(jaxent.Status.CONVERGED)
        return memory, monitor.Estimate(memory, status, residuals, jnp.isnan(seen.flows))


def test_estimator_can_set_default_policy_and_build_estimate():
    live = monitor.Monitor(NETWORK, estimator=Constant(), start=FLOWS[0])
    assert isinstance(live.state.policy, monitor.SRC)
    assert_allclose(live.update(COUNTS[0]).link_residuals, 0, atol=1e-9)
    assert monitor.replay(NETWORK, FLOWS, estimator=Constant()).success.all()


def test_custom_classes_match_in_replay_and_restored_monitor(tmp_path):
    settings = {"estimator": MovingAverage(0.3), "policy": Proportional(), "k": 2}
    live = monitor.Monitor(NETWORK, **settings)
    estimates = run_intervals(live, range(5))
    live.save(tmp_path / "state")
    estimates += run_intervals(monitor.Monitor.load(tmp_path / "state"), range(5, 10))
    run = monitor.replay(NETWORK, FLOWS[:10], **settings)
    assert_allclose(estimates, run.estimates, rtol=1e-6, equal_nan=False)


def test_eager_project_matches_published_estimator():
    live = monitor.Monitor(NETWORK, estimator="published", start=FLOWS[0])
    observation = monitor.Observation(COUNTS[1], np.full(16, np.nan))
    estimate = monitor.project(live.state.setup, observation, FLOWS[0])
    assert_allclose(estimate.flows, live.update(COUNTS[1]).flows, rtol=1e-9, equal_nan=False)


@pytest.mark.parametrize(
    ("scores", "greedy", "expected"),
    [
        ([9.0, 1.0, 3.0, 2.0], True, [2, 3, 1]),
        ([9.0, 1.0, 3.0, 2.0], False, [2, 3, 1]),
        ([9.0, np.nan, -1.0, 2.0], True, [3, 1, 2]),
    ],
)
def test_select_returns_distinct_probes_of_finite_cost(scores, greedy, expected):
    probes = monitor.Probes(np.arange(4)[:, None], np.array([np.inf, 1, 1, 1]))
    assert_array_equal(probes.select(scores, [0.5] * 3, greedy=greedy), expected)


def test_subclass_of_published_keeps_its_type_with_dynamics():
    class CustomPublished(monitor.Published):
        pass

    state = monitor.init(NETWORK, estimator=CustomPublished(monitor.Dynamics(FLOWS[0])))
    assert type(state.estimator) is CustomPublished
