"""Each interval's projection as an object of study."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxent
from jaxent import monitor
from tests.monitor.small_network import FLOW_COUNT, ROUTING, replay_published


def test_problem_of_estimate_reproduces_it(flows):
    live = monitor.Monitor(ROUTING, estimator="published")
    estimate = live.update(ROUTING @ flows[0], {3: flows[0, 3]})
    masses = jaxent.solve(estimate.problem).x
    assert_allclose(np.delete(masses, 3), np.delete(estimate.flows, 3), rtol=1e-6)
    assert estimate.steps > 0
    assert estimate.residual <= 1e-8
    with pytest.raises(ValueError, match="with_routing"):
        _ = jax.tree.map(np.asarray, estimate).problem


@pytest.mark.slow
def test_rates_predict_the_decay_of_the_residual(flows):
    def compute_first_residual(step_count):
        settings = {"solver": "gis", "max_steps": step_count, "tol": 1e-15, "on_failure": "last"}
        return replay_published(flows, **settings).residual[0]

    rates = monitor.compute_rates(replay_published(flows), "gis")
    assert rates.shape == (len(flows),)
    observed = (compute_first_residual(310) / compute_first_residual(300)) ** 0.1
    assert 1 - observed == pytest.approx(1 - rates[0], rel=0.05)


@pytest.mark.slow
def test_rate_of_failed_interval_is_nan(flows):
    counts = flows @ ROUTING.T
    counts[5, 0] *= 2
    rates = monitor.compute_rates(replay_published(flows, link_counts=counts))
    assert np.flatnonzero(np.isnan(rates)).tolist() == [5]


def test_truncated_projection_is_carried_forward_with_its_status():
    flows = np.tile(np.linspace(1, 9, FLOW_COUNT), (40, 1))
    run = replay_published(flows, solver="gis", max_steps=2, on_failure="last", k=0)
    assert (run.status == jaxent.Status.NOT_CONVERGED).all()
    assert (run.steps == 2).all()
    # With constant counts, the steps of successive intervals add up.
    longer = replay_published(flows, solver="gis", max_steps=80, on_failure="last", k=0)
    assert_allclose(run.estimates[-1], longer.estimates[0])


@pytest.mark.parametrize("solver", ["gis", pytest.param("iis", marks=pytest.mark.slow)])
def test_scaling_loses_no_interval_that_newton_solves(solver):
    rng = np.random.default_rng(0)
    flows = rng.lognormal(0, 2, (40, FLOW_COUNT)) * (rng.random((40, FLOW_COUNT)) > 0.4)
    assert replay_published(flows).success.all()
    assert replay_published(flows, solver=solver).success.all()


@pytest.mark.parametrize("solver", ["newton", pytest.param("gis", marks=pytest.mark.slow)])
def test_published_recursion_takes_signed_matrix(solver):
    rng = np.random.default_rng(0)
    matrix, flows = rng.normal(size=(4, 7)), rng.lognormal(0, 0.2, (20, 7))
    counts = flows @ matrix.T
    assert counts.min() < 0
    run = replay_published(flows, matrix, link_counts=counts, solver=solver, k=0)
    assert_allclose(run.estimates[1], jaxent.project(matrix, counts[1], run.estimates[0]).x, 1e-5)
    with pytest.raises(ValueError, match=r"routing is negative at link 0, flow 1.*'published'"):
        monitor.init(matrix)


def test_monitor_with_signed_matrix_saves_and_takes_negative_counts(tmp_path):
    monitor.Monitor([[1, -1, 0], [0, 1, 1]], estimator="published").save(tmp_path / "state")
    estimate = monitor.Monitor.load(tmp_path / "state").update({0: -2, 1: 5}, {2: 2})
    assert_allclose(estimate.flows, [1, 3, 2])
    assert not estimate.unobserved.any()
