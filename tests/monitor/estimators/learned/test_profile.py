"""The simple estimator's bound on the error, and the use of a history and a period."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent import monitor
from jaxent.monitor import interval_scores, nmae, top80_error
from jaxent.monitor.estimators.learned.layers import init_parameters
from tests.monitor.estimators.learned.systems import (
    FLOW_COUNT,
    INTERVAL_COUNT,
    ROUTING,
    build_star,
    run_monitor,
    simulate_flows,
    simulate_trips,
)

PERIOD = 15


def simulate_cycles(interval_count, seed=0):
    """Simulate flows that each peak at their own phase, which no link factor can follow."""
    rng, angles = np.random.default_rng(seed), 2 * np.pi * np.arange(interval_count) / PERIOD
    log_flows = rng.normal(3, 0.5, FLOW_COUNT) + 0.6 * np.sin(
        angles[:, None] + rng.uniform(0, 7, FLOW_COUNT)
    )
    return np.exp(log_flows + 0.03 * rng.normal(size=log_flows.shape))


@pytest.mark.slow
@pytest.mark.parametrize("is_trained", [True, False])
def test_trips_are_no_worse_than_gravity_whatever_the_parameters(is_trained):
    star, flows = build_star(16), simulate_trips(16, day_count=8)
    parameters = {key: 3 * array.astype(np.float32) for key, array in init_parameters().items()}
    estimator = monitor.Learned(None if is_trained else parameters)
    run = run_monitor(flows, routing=star, estimator=estimator)
    gravity = run_monitor(flows, routing=star, estimator="gravity", k=0)
    rows = slice(96, None)
    errors = [top80_error(result.estimates[rows], flows[rows]) for result in (run, gravity)]
    assert errors[0] < errors[1]
    assert 0.85 < interval_scores(run, flows, rows).coverage < 0.97
    assert run.success.all()
    assert not run.corrupt[48:].any()


@pytest.mark.parametrize("known_fraction", [1, 0.2])
def test_history_and_period_lower_the_error(known_fraction):
    # The history is no whole number of periods, so its phase must be counted from its end.
    history, flows = np.split(simulate_cycles(200 + INTERVAL_COUNT), [200])
    history[np.random.default_rng(0).random(history.shape) >= known_fraction] = np.nan
    run = run_monitor(flows, history=history, period=PERIOD)
    assert nmae(run.estimates, flows) < 0.7 * nmae(run_monitor(flows).estimates, flows)


@pytest.mark.slow
def test_cycle_is_learned_without_history():
    flows, rows = simulate_cycles(5 * INTERVAL_COUNT), slice(-INTERVAL_COUNT, None)
    errors = [
        nmae(run_monitor(flows, period=period).estimates[rows], flows[rows])
        for period in (PERIOD, None)
    ]
    assert errors[0] < 0.8 * errors[1]


@given(seed=st.integers(0, 1000), known_fraction=st.floats(0.001, 1), unit=st.floats(1e-6, 1e9))
def test_any_history_gives_estimates_that_satisfy_the_counts(seed, known_fraction, unit):
    rng, flows = np.random.default_rng(seed), simulate_flows()
    history = unit * rng.lognormal(0, 2, (200, FLOW_COUNT)) * (rng.random((200, 1)) < rng.random())
    history[1:][rng.random((199, FLOW_COUNT)) >= known_fraction] = np.nan
    run = run_monitor(flows, history=history, period=PERIOD)
    np.testing.assert_allclose(run.estimates @ ROUTING.T, flows @ ROUTING.T, rtol=1e-5)
    assert np.isfinite(run.upper).all()


@pytest.mark.slow
def test_history_can_be_traced_and_batched():
    history, flows = np.split(simulate_cycles(260), [200])
    estimate = jax.jit(jax.vmap(lambda h: run_monitor(flows, history=h, period=PERIOD).estimates))
    errors = nmae(np.asarray(estimate(np.stack([history, history[:, ::-1]]))), flows)
    expected = nmae(run_monitor(flows, history=history, period=PERIOD).estimates, flows)
    assert errors[0] < 1.2 * expected < errors[1]


@pytest.mark.slow
def test_backward_pass_of_smooth_keeps_the_phase():
    history, flows = np.split(simulate_cycles(260), [200])
    arguments = {"link_counts": flows @ ROUTING.T, "history": history, "period": PERIOD}
    tracked, smoothed = (run(ROUTING, **arguments) for run in (monitor.track, monitor.smooth))
    assert nmae(smoothed.flows, flows) < 1.1 * nmae(tracked.flows, flows)


def test_other_estimators_start_from_the_mean_of_history():
    history = [[1, np.nan, np.nan], [3, 8, np.nan]]
    state = monitor.init([[1, 1, 1]], estimator="published", history=history)
    np.testing.assert_allclose(monitor.update(state, [14], [], [])[1].flows, [2, 8, 4])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"history": np.ones(FLOW_COUNT)}, "history has shape"),
        ({"history": np.ones((0, FLOW_COUNT))}, "history has no known flow"),
        ({"history": np.full((3, FLOW_COUNT), np.nan)}, "history has no known flow"),
        ({"history": -np.ones((3, FLOW_COUNT))}, "history"),
        ({"period": 1}, "period"),
        ({"period": 2.5}, "period"),
        ({"on_failure": "raise"}, "on_failure must be"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        monitor.init(ROUTING, **settings)
