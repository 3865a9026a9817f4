import numpy as np
import optax
import pytest

import jaxent
from jaxent import MiniBatch, Optax
from jaxent.fitting import budget
from jaxent.solvers.step_sizes import get_step_size, lacks_step_size, replace_step_size
from tests.problems import FACES

DIE_VARIANCE = 1 / 0.4351278


class GradientDescent(jaxent.ScalingSolver):
    step_size: float = 0.01

    def increment(self, dual, point, constants):
        return -self.step_size * point.gradient, 0


@pytest.fixture(scope="module")
def comparison():
    return jaxent.compare(FACES, 4.5, solvers=["gis", jaxent.Anderson(jaxent.GIS())])


def test_table_has_steps_and_rates_of_each_solver(comparison):
    gis, anderson = comparison.table.iloc[0], comparison.table.iloc[1]
    assert gis.steps == jaxent.fit(FACES, 4.5, solver="gis").steps == gis.passes - 1
    assert gis.predicted_rate == pytest.approx(0.914882, abs=1e-6)
    assert gis.observed_rate == pytest.approx(gis.predicted_rate, abs=1e-4)
    assert np.isnan(anderson.predicted_rate)
    assert comparison.table.converged.all()
    assert len(comparison.residuals["gis"]) == gis.steps + 1
    assert comparison.residuals["gis"][-1] == pytest.approx(gis.residual, rel=1e-3)


def test_traces_end_at_the_values_in_the_table(comparison):
    for label, row in comparison.table.iterrows():
        path = comparison.traces[label]
        assert (path.steps[-1], path.passes[-1]) == (row.steps, row.passes)
        assert path.time[-1] == row.warm_time
        assert (np.diff(path.time, prepend=0) >= 0).all()
        assert path.objective_gap[0] == pytest.approx(np.log(6) - 1.6135811)
        assert row.objective_gap < 1e-15
        assert path.params is None
    assert comparison.trials.empty
    assert not comparison.table.tuning_passes.any()


def test_rate_over_budget_is_nan_unless_requested(monkeypatch):
    monkeypatch.setattr(budget, "_FREE_COST", -(10**9))
    options = {"solvers": "gis", "max_steps": 50, "every": 7, "record_params": True}
    default, requested = (
        jaxent.compare(FACES, 4.5, predict_rates=flag, **options) for flag in (None, True)
    )
    assert np.isnan(default.table.predicted_rate["gis"])
    assert requested.table.predicted_rate["gis"] == pytest.approx(0.914882, abs=1e-6)
    assert default.table.observed_rate["gis"] == pytest.approx(0.914882, abs=5e-3)
    assert default.traces["gis"].params.shape == (9, 1)
    assert default.table.objective_gap["gis"] == pytest.approx(
        default.traces["gis"].objective_gap[-1]
    )


def test_tuning_finds_the_inverse_curvature_and_reports_its_cost():
    comparison = jaxent.compare(FACES, 4.5, solvers=["sgd"], predict_rates=False)
    row, trials = comparison.table.loc["sgd"], comparison.trials
    assert row.step_size == pytest.approx(1 / DIE_VARIANCE, rel=0.15)
    assert row.steps == trials.steps[trials.converged].min()
    assert row.tuning_passes == (trials.steps + 1).sum() < 10_000
    assert row.tuning_time > 0
    assert get_step_size(comparison.solvers["sgd"]) == row.step_size


@pytest.mark.slow
def test_unconverged_candidates_are_ranked_by_objective():
    solvers, candidates = [jaxent.Whitened(GradientDescent()), "newton"], [0.01, 0.3, 1e300]
    comparison = jaxent.compare(FACES, 4.5, solvers=solvers, tune=candidates, max_steps=3)
    assert list(comparison.solvers) == ["Whitened(solver=GradientDescent(step_size=0.3))", "newton"]
    np.testing.assert_equal(comparison.table.step_size.to_numpy(), [0.3, np.nan])
    assert comparison.trials.objective_gap[1] == pytest.approx(
        comparison.table.objective_gap.iloc[0]
    )


@pytest.mark.parametrize(
    ("solver", "expected"),
    [
        (Optax(optax.adam), np.nan),
        (Optax(optax.sgd, learning_rate=1, momentum=0.5), 1),
        (MiniBatch(Optax(optax.sgd, learning_rate=0.5)), 0.5),
        (jaxent.Anderson(GradientDescent()), 0.01),
        (Optax(optax.adam, learning_rate=optax.constant_schedule(0.1)), None),
        (Optax(optax.lbfgs), None),
        (jaxent.Relaxed(jaxent.GIS(), 2.0), None),
    ],
)
def test_step_size_is_found_inside_wrappers(solver, expected):
    np.testing.assert_equal(get_step_size(solver), expected)
    assert lacks_step_size(solver) == (expected is np.nan)
    if expected is not None:
        assert get_step_size(replace_step_size(solver, 0.25)) == 0.25


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("one problem", {"targets": [4.5, 4.0]}),
        ("list of positive step sizes", {"tune": 0.1}),
        ("list of positive step sizes", {"tune": [0.1, -1]}),
        ("no solver has a numeric", {"solvers": ["gis"], "tune": True}),
        ("pass its factory", {"solvers": [Optax(optax.adam(0.1))], "tune": True}),
        ("predict_rates must be True or False", {"predict_rates": "auto"}),
        ("reduce max_steps=", {"record_params": True, "max_steps": 10**9}),
        ("needs a conditional model", {"solvers": [MiniBatch(Optax(optax.sgd))]}),
    ],
)
def test_invalid_argument_is_rejected(message, options):
    with pytest.raises(ValueError, match=message):
        jaxent.compare(FACES, **{"targets": 4.5, **options})
