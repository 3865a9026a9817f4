import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from jaxent import monitor
from tests.line import FLOWS, NETWORK


def compute_conditional_variances(rows, means):
    return means - means**2 * np.diag(rows.T @ np.linalg.pinv(rows * means @ rows.T) @ rows)


@given(st.integers(0, 1000), st.floats(1e-6, 1e9))
def test_game_matches_linear_program(seed, unit):
    means = np.random.default_rng(seed).lognormal(0, 1.5, 16)
    game = monitor.minimax_game(NETWORK, means, phi=unit)
    losses = np.array(
        [compute_conditional_variances(np.vstack([NETWORK.routing, e]), means) for e in np.eye(16)]
    )
    assert_allclose(game.losses / unit, losses, atol=1e-7 * means.max())
    constraints = np.column_stack([losses.T, -np.ones(16)]), np.zeros(16), [[1] * 16 + [0]], [1]
    value = linprog(np.eye(17)[-1], *constraints).fun
    assert_allclose(game.value / unit, value, rtol=1e-5)
    assert_allclose(game.strategy.sum(), 1)
    assert_allclose(game.multiples["src"], losses.mean(axis=0).max() / value, rtol=1e-5)
    assert min(game.multiples.values()) == pytest.approx(1)


def test_value_is_zero_if_one_measurement_determines_all_flows():
    game = monitor.minimax_game(NETWORK, np.isin(np.arange(16), [2, 3, 6, 7]))
    assert game.value == 0
    assert game.multiples["randomized"] == 1
    assert game.multiples["src"] == np.inf


def test_policy_samples_strategy_and_skips_forbidden_flows():
    def draw_flow_indices(seeds, **options):
        settings = {"estimator": "published", "policy": "minimax", "start": FLOWS[0], **options}
        return [monitor.Monitor(NETWORK, seed=seed, **settings).choose()[0] for seed in seeds]

    strategy = monitor.minimax_game(NETWORK, FLOWS[0]).strategy
    assert_allclose(
        np.bincount(draw_flow_indices(range(200)), minlength=16) / 200, strategy, atol=0.1
    )
    costs = np.where(strategy > 0.01, np.inf, 1)
    assert np.isfinite(costs[draw_flow_indices(range(10), costs=costs)]).all()


def test_too_many_flows_raises():
    with pytest.raises(ValueError, match="limited to 1,000 flows"):
        monitor.minimax_game(np.ones((1, 1001)), np.ones(1001))
