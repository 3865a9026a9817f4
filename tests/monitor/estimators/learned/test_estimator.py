"""The learned estimator's behaviour, on one small network so that few programs compile."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent import monitor
from jaxent.monitor import Learned, nmae
from jaxent.monitor.estimators.learned.layers import init_parameters
from tests.monitor.estimators.learned.systems import (
    FLOW_COUNT,
    INTERVAL_COUNT,
    LINK_COUNT,
    ROUTING,
    run_monitor,
    simulate_flows,
)


def compute_error(result, flows, rows=slice(30, None)):
    return nmae(result.estimates[rows], flows[rows])


@pytest.mark.slow
def test_learned_is_default_and_more_accurate_than_published():
    flows = simulate_flows()
    default = run_monitor(flows)
    np.testing.assert_array_equal(
        default.estimates, run_monitor(flows, estimator="learned").estimates
    )
    assert compute_error(default, flows) < 0.85 * compute_error(
        run_monitor(flows, estimator="published"), flows
    )
    assert not default.corrupt.any()


@given(seed=st.integers(0, 10_000), idle_fraction=st.floats(0, 0.7), log_std=st.floats(0, 3))
def test_estimates_satisfy_observations_and_lie_within_bounds(seed, idle_fraction, log_std):
    rng = np.random.default_rng(seed)
    flows = simulate_flows(seed) * rng.lognormal(0, log_std, (INTERVAL_COUNT, FLOW_COUNT))
    flows *= rng.random(flows.shape) >= idle_fraction
    result, counts = run_monitor(flows), flows @ ROUTING.T
    assert result.success.all()
    assert (abs(result.estimates @ ROUTING.T - counts).max(1) <= 1e-6 * counts.max(1)).all()
    assert (result.lower >= 0).all()
    assert (result.lower <= result.estimates).all()
    assert (result.estimates <= result.upper).all()
    measured_indices = np.arange(INTERVAL_COUNT)[:, None], result.measured
    for values in (result.estimates, result.lower, result.upper):
        np.testing.assert_array_equal(values[measured_indices], flows[measured_indices])


@pytest.mark.parametrize("unit", [1e-9, 3e12])
def test_estimates_scale_with_unit(unit):
    unscaled, scaled = run_monitor(simulate_flows()), run_monitor(unit * simulate_flows())
    np.testing.assert_array_equal(scaled.measured, unscaled.measured)
    np.testing.assert_allclose(scaled.estimates / unit, unscaled.estimates, rtol=1e-5)
    np.testing.assert_allclose(scaled.upper / unit, unscaled.upper, rtol=1e-5)


def test_estimates_do_not_depend_on_later_intervals():
    flows, other = simulate_flows(), simulate_flows()
    other[100:] = simulate_flows(1)[100:]
    np.testing.assert_array_equal(
        run_monitor(flows).estimates[:100], run_monitor(other).estimates[:100]
    )


@pytest.mark.parametrize("noise", [1e-7, 1e-4, 0.02])
def test_noisy_and_missing_counts_need_no_setting(noise):
    flows, rng = simulate_flows(), np.random.default_rng(0)
    counts = flows @ ROUTING.T * (1 + noise * rng.normal(size=(INTERVAL_COUNT, LINK_COUNT)))
    counts[rng.random(counts.shape) < 0.05] = np.nan
    counts[[0, 70]] = np.nan
    result = run_monitor(flows, counts)
    assert result.success.all()
    assert not result.corrupt.any()
    assert compute_error(result, flows) < 1.6 * compute_error(run_monitor(flows), flows) + noise / 2


def test_measurements_that_contradict_the_counts_still_give_an_estimate():
    flows = simulate_flows()
    reported = flows.copy()
    reported[60] = 2 * flows.sum(axis=1).max()
    result = run_monitor(reported, flows @ ROUTING.T)
    assert result.success.all()
    assert compute_error(result, flows, slice(100, None)) < 1.5 * compute_error(
        run_monitor(flows), flows, slice(100, None)
    )


@pytest.mark.parametrize("length", [1, 13])
@pytest.mark.parametrize("factor", [0, 1e-3, 1e4])
def test_corrupt_intervals_are_flagged_and_excluded_from_memory(factor, length):
    flows, end = simulate_flows(), 80 + length
    corrupted = flows.copy()
    corrupted[80:end] *= factor * np.random.default_rng(0).lognormal(0, 1, (length, FLOW_COUNT))
    result, after = run_monitor(corrupted), slice(end, end + 10)
    assert result.success.all()
    assert result.corrupt[80]
    assert not result.corrupt[:80].any()
    assert not result.corrupt[end:].any()
    assert compute_error(result, flows, after) < 1.3 * compute_error(
        run_monitor(flows), flows, after
    )


def test_outlier_count_is_set_aside():
    flows = simulate_flows()
    counts = flows @ ROUTING.T
    counts[80, -1] *= 1e5
    result, after = run_monitor(flows, counts), slice(81, 91)
    assert np.argwhere(result.faulty_links).tolist() == [[80, LINK_COUNT - 1]]
    np.testing.assert_allclose(result.estimates[80] @ ROUTING.T, flows[80] @ ROUTING.T, rtol=1e-6)
    assert compute_error(result, flows, after) < 1.3 * compute_error(
        run_monitor(flows), flows, after
    )
    np.testing.assert_allclose(result.estimates[81] @ ROUTING.T, counts[81], rtol=1e-6)


@pytest.mark.parametrize("factor", [0.05, 20])
def test_level_shift_is_accepted_after_three_intervals(factor):
    flows = simulate_flows()
    shifted = np.concatenate([flows[:60], factor * flows[60:]])
    result, after = run_monitor(shifted), slice(60, None)
    assert np.flatnonzero(result.corrupt).tolist() == [60, 61, 62]
    assert compute_error(result, shifted, after) < 1.2 * compute_error(
        run_monitor(flows), flows, after
    )


def test_start_reduces_initial_error():
    flows, early = simulate_flows(), slice(0, 10)
    assert compute_error(run_monitor(flows, start=flows[0]), flows, early) < 0.7 * compute_error(
        run_monitor(flows), flows, early
    )


def test_impossible_flows_stay_zero_and_forbidden_ones_unmeasured():
    impossible, forbidden = np.arange(FLOW_COUNT) % 6 == 0, np.arange(FLOW_COUNT) % 6 == 1
    result = run_monitor(
        simulate_flows() * ~impossible, impossible=impossible, costs=np.where(forbidden, np.inf, 1)
    )
    assert result.success.all()
    assert not result.upper[:, impossible].any()
    assert set(result.measured.ravel()) <= set(np.flatnonzero(~impossible & ~forbidden))


@pytest.mark.slow
def test_replay_runs_in_float32_under_jit_and_vmap():
    flows = simulate_flows()
    result = jax.jit(lambda flows: run_monitor(flows, seeds=[0, 1]))(flows)
    assert result.estimates.dtype == np.float32
    assert result.success.all()
    assert nmae(np.asarray(result.estimates), flows).max() < 1.2 * nmae(
        run_monitor(flows).estimates, flows
    )


def test_overdue_rejects_other_estimators():
    with pytest.raises(ValueError, match="needs the estimator 'learned'"):
        run_monitor(simulate_flows(), estimator="published", policy="overdue")


def test_parameters_round_trip_and_invalid_ones_raise(tmp_path):
    Learned().save(tmp_path / "saved")
    loaded = Learned.load(tmp_path / "saved")
    np.testing.assert_array_equal(
        run_monitor(simulate_flows(), estimator=loaded).upper, run_monitor(simulate_flows()).upper
    )
    with pytest.raises(ValueError, match="parameters must be those"):
        run_monitor(simulate_flows(), estimator=Learned({"weights": np.ones(3)}))
    with pytest.raises(ValueError, match="finite"):
        run_monitor(
            simulate_flows(),
            estimator=Learned({k: v * np.nan for k, v in loaded.parameters.items()}),
        )


def test_train_rejects_short_history():
    with pytest.raises(ValueError, match="5 intervals with traffic"):
        monitor.train(ROUTING, simulate_flows()[:5])


@pytest.mark.slow
def test_training_lowers_the_error_on_other_traffic():
    before = Learned({name: value.astype(np.float32) for name, value in init_parameters().items()})
    after = monitor.train(ROUTING, simulate_flows(1), steps=150, estimator=before)
    flows = simulate_flows()
    assert compute_error(run_monitor(flows, estimator=after), flows) < compute_error(
        run_monitor(flows, estimator=before), flows
    )
