"""Statuses print as names, and are the same eagerly, under a transform and in a sweep."""

import json

import jax
import numpy as np
import pytest
from scipy.optimize import OptimizeResult
from scipy.special import softmax

import jaxent
from jaxent.fitting.diagnosis import polytope
from tests import problems
from tests.problems import FACES


def test_statuses_print_as_names_and_compare_as_integers(tmp_path):
    solution = jaxent.fit(FACES, [4.5, 6, 7])
    jaxent.save(solution, tmp_path / "batch.npz")
    for status in (solution.status, jaxent.load(tmp_path / "batch.npz").status):
        assert str(status) == "[CONVERGED BOUNDARY INFEASIBLE]"
        assert f"{status[1]} {status[1]:d}" == "BOUNDARY 1"
        assert type(status == 3) is type(status + 1) is np.ndarray
        assert json.dumps(status.tolist()) == "[0, 1, 3]"
        assert np.bincount(status).tolist() == [1, 1, 0, 1]
    assert "INFEASIBLE" in repr(solution)
    assert jax.jit(lambda solution: solution.success.sum())(solution) == 2
    assert str(jaxent.fit(FACES, 4.5).status) == "CONVERGED"


def make_concentrated_targets(features, count, max_scale):
    rng = np.random.default_rng(1)
    params = rng.normal(size=(count, features.shape[1])) * rng.uniform(1, max_scale, (count, 1))
    return softmax(params @ features.T, axis=1) @ features


@pytest.mark.parametrize(("is_float64", "max_scale"), [(True, 6), (False, 2)])
@pytest.mark.slow
def test_traced_statuses_rarely_differ_from_eager_ones(is_float64, max_scale):
    features = problems.make_boundary_problem(0)[0]
    targets = make_concentrated_targets(features, 400, max_scale)
    with jax.enable_x64(is_float64):
        traced = jax.jit(jax.vmap(lambda row: jaxent.fit(features, row).status))(targets)
    assert np.mean(np.asarray(traced) != jaxent.fit(features, targets).status) < 0.01


@pytest.mark.parametrize("settings", [{}, {"solver": "gis", "max_steps": 50}], ids=str)
@pytest.mark.slow
def test_sweep_statuses_match_eager_call(settings):
    features, on_face, _, probs, outward = problems.make_boundary_problem(0)
    targets = make_concentrated_targets(features, 20, 30)
    targets[:2] = on_face, on_face + 1e-7 * outward

    def fit(targets):
        return jaxent.fit(features, targets, **settings)

    frame, expected = jaxent.sweep(fit, {"targets": targets}), fit(targets)
    assert frame.status.cat.codes.tolist() == expected.status.tolist()
    assert frame.status[1] == "INFEASIBLE"
    if not settings:
        assert np.array_equal(frame.probs[0] == 0, probs == 0)


def test_failed_linear_program_is_retried_and_then_warns(monkeypatch):
    solve, failure = (
        polytope.linprog,
        OptimizeResult(success=False, status=4, message="numerical difficulties"),
    )

    def fail_if_tight(*args, options, **kwargs):
        is_tight = "primal_feasibility_tolerance" in options
        return failure if is_tight else solve(*args, options=options, **kwargs)

    monkeypatch.setattr(polytope, "linprog", fail_if_tight)
    assert polytope.solve_linear_program(np.ones(1), bounds=[(2, 3)]).x == 2
    monkeypatch.setattr(polytope, "linprog", lambda *args, **kwargs: failure)
    with pytest.warns(RuntimeWarning, match="numerical difficulties"):
        assert polytope.solve_linear_program(np.ones(1), bounds=[(2, 3)]) is None
