import numpy as np
import optax
import pytest
from scipy import sparse

import jaxent
from jaxent.execution.precision import entry_point
from jaxent.fitting import budget, prediction
from jaxent.fitting.inputs import build_distribution_problem, make_task
from jaxent.fitting.prediction import RatePlan, plan_affordable_rate
from tests import problems
from tests.problems import FACES

MOMENTUM = jaxent.Optax(optax.sgd, learning_rate=1.0, momentum=0.9)


def plan_rate(feature_count, solver, step_count):
    features = sparse.eye_array(feature_count)
    problem = build_distribution_problem(features, np.ones(feature_count), None, None)
    return plan_affordable_rate(make_task(problem, solver), step_count, step_count)


def test_plan_depends_on_the_size_and_on_the_steps_of_the_fit():
    assert plan_rate(10, "gis", 1) == RatePlan(matrix_free=False)
    assert plan_rate(10, "lbfgs", 1) is None
    assert plan_rate(1000, MOMENTUM, 100).matrix_free
    assert plan_rate(100_000, MOMENTUM, 100) is None
    short, long = (plan_rate(40_000, "gis", count).max_products for count in (100, 10_000))
    assert short < 100 < long < 10_000


def test_unconverged_fit_with_only_soft_constraints_is_not_solved_again(monkeypatch):
    monkeypatch.setattr("jaxent.fitting.diagnosis.hard_cases.classify_hard_cases", None)
    options = {"solver": "gis", "max_steps": 1, "on_failure": "last"}
    solution = jaxent.fit(FACES, 7.0, penalty=jaxent.L2(0.1), **options)
    assert solution.status == jaxent.Status.NOT_CONVERGED


def test_convergence_error_omits_a_prediction_that_is_over_budget(monkeypatch):
    monkeypatch.setattr(budget, "_FREE_COST", 0)
    monkeypatch.setattr(prediction, "run_eagerly", None)
    with pytest.raises(jaxent.ConvergenceError) as caught:
        jaxent.fit(FACES, 4.5, solver="gis", max_steps=0)
    assert caught.value.predicted_steps is None


@pytest.mark.slow
def test_truncated_rate_is_reported_only_if_it_is_accurate():
    solution = jaxent.fit(*problems.make_interior_problem(0, states=60, count=40)[:3])
    task = make_task(solution.problem, "gis")
    predict_rate = entry_point(prediction.predict_rate)
    assert predict_rate(task, solution, RatePlan(True, 3)) is None
    expected = jaxent.rate(solution.problem).gap
    assert predict_rate(task, solution, RatePlan(True, 40)).gap == pytest.approx(expected)
