import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxent
from jaxent.fitting import budget
from tests.problems import DIE_MULTIPLIER, FACES


def compute_die_objective(params):
    return special.logsumexp(np.outer(params, FACES), axis=1, b=1 / 6) - 4.5 * np.ravel(params)


def trace_die(target=4.5, **options):
    return jaxent.trace(FACES, target, solver="gis", **options)


def test_objective_gap_and_time_are_recorded():
    path = trace_die(steps=30)
    expected = compute_die_objective(path.params) - compute_die_objective([DIE_MULTIPLIER])
    assert_allclose(path.objective_gap, expected, atol=1e-14)
    assert path.steps.tolist() == list(range(31))
    assert path.time.shape == (31,)
    assert (np.diff(path.time, prepend=0) > 0).all()


@pytest.mark.parametrize(("steps", "every"), [(0, 1), (20, 5), (23, 5), (3, 10), (199, 2)])
def test_thinned_trace_has_the_rows_of_the_full_one(steps, every):
    full, thinned = trace_die(steps=steps), trace_die(steps=steps, every=every)
    assert thinned.steps.tolist() == sorted({*range(0, steps, every), steps})
    for field in ("params", "residual", "objective_gap", "passes"):
        assert_allclose(getattr(thinned, field), getattr(full, field)[thinned.steps], atol=1e-14)


def test_trace_under_jit_is_thinned_and_differentiable():
    def compute_last_gap(target):
        path = trace_die(target, steps=7, every=3, record_params=False, record_gap=True)
        assert (path.params, path.time, path.steps.shape) == (None, None, (4,))
        return path.objective_gap[-1]

    gap, derivative = jax.jit(jax.value_and_grad(compute_last_gap))(4.5)
    low, expected, high = (trace_die(t, steps=7).objective_gap[-1] for t in (4.499, 4.5, 4.501))
    assert gap == pytest.approx(expected, rel=1e-4)
    assert derivative == pytest.approx((high - low) / 0.002, rel=1e-3)


def test_gap_is_measured_on_a_boundary_and_is_nan_if_infeasible():
    assert_allclose(trace_die(6.0, steps=2).objective_gap, 0, atol=1e-12)
    assert np.isnan(trace_die(7.0, steps=2).objective_gap).all()


def test_gap_is_omitted_if_disabled_and_nan_if_over_budget(monkeypatch):
    assert trace_die(steps=1, record_gap=False).objective_gap is None
    monkeypatch.setattr(budget, "_FREE_COST", 0)
    assert np.isnan(trace_die(steps=1).objective_gap).all()
    assert np.isfinite(trace_die(steps=1, record_gap=True).objective_gap).all()


def test_trace_is_saved_with_all_its_fields(tmp_path):
    path = trace_die(steps=5, every=2)
    jaxent.save(path, tmp_path / "trace")
    np.testing.assert_equal(vars(jaxent.load(tmp_path / "trace")), vars(path))


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("every must be an integer, 1 or more", {"steps": 5, "every": 0}),
        ("record_params must be True or False", {"steps": 5, "record_params": "no"}),
        ("record_gap must be True or False", {"steps": 5, "record_gap": 0.0}),
        ("raise every=1, or set record_params=False", {"steps": 10**8}),
        ("steps must be at most", {"steps": 10**10, "every": 10**9}),
    ],
)
def test_invalid_argument_is_rejected(message, options):
    with pytest.raises(ValueError, match=message):
        trace_die(**options)
