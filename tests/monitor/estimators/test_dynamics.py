import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxent.monitor import Dynamics, learn_dynamics, simulate

START = np.array([100.0, 400.0])


@pytest.mark.parametrize(
    ("form", "transition", "drift"),
    [
        ("identity", [1, 1], [0.5, 1]),
        ("diagonal", [0.5, 0.9], [50, 40]),
        ("full", [[0.5, 0.1], [0.4, 0.7]], [10, 80]),
    ],
)
def test_simulated_dynamics_are_recovered(form, transition, drift):
    history = simulate(Dynamics(START, np.array(transition), np.array(drift), 0.05), 50_000)
    history[100], history[200] = 1e4 * history[100], np.nan
    learned = learn_dynamics(history, form)
    assert_allclose(learned.transition, transition, atol=0.015)
    assert_allclose(learned.drift, drift, rtol=0.3)
    assert_allclose(learned.phi, 0.05, rtol=0.03)
    assert_allclose(learned.start, history[-1])


@pytest.mark.parametrize("form", ["identity", "diagonal", "full"])
def test_constant_and_zero_flows_are_predicted_unchanged(form):
    learned = learn_dynamics(np.tile([0.1, 0], (9, 1)), form)
    assert_allclose(learned.predict(learned.start), [0.1, 0])
    assert learned.phi == 0


def test_short_history_raises():
    with pytest.raises(ValueError, match="needs 7 or more pairs"):
        learn_dynamics(np.ones((6, 5)), "full")


def test_random_walk_step_variance_is_phi_times_flow():
    flows = simulate(Dynamics([1e4, 1e6], phi=2), 5000, seed=1)
    steps = np.diff(flows, axis=0) / np.sqrt(2 * flows[:-1])
    assert steps.std(axis=0) == pytest.approx([1, 1], abs=0.05)
    assert np.array_equal(flows, simulate(Dynamics([1e4, 1e6], phi=2), 5000, seed=1))


def test_simulation_converges_to_fixed_point():
    transition, drift = np.array([[0.5, 0.2], [0, 0.8]]), np.array([100, 50])
    flows = simulate(Dynamics([1, 1], transition, drift), 5000)
    expected = np.linalg.solve(np.eye(2) - transition, drift)
    assert flows[100:].mean(axis=0) == pytest.approx(expected, rel=0.02)


def test_simulated_flows_stay_positive():
    assert simulate(Dynamics([1, 2], phi=5), 5000).min() > 0
