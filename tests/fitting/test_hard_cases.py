import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxent
from jaxent import Status
from tests import problems
from tests.problems import FACES, MOMENT_TARGETS, MOMENTS

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS)
def test_random_face_has_exact_zeros_in_any_units(seed):
    features, targets, prior, probs, _ = problems.make_boundary_problem(seed)
    solution = jaxent.fit(*problems.rescale_problem(seed, features, targets), prior)
    assert solution.status == Status.BOUNDARY
    assert np.array_equal(solution.support, probs > 0)
    assert np.array_equal(solution.probs > 0, probs > 0)
    np.testing.assert_allclose(solution.probs, probs, atol=1e-7)


@given(SEEDS, st.sampled_from([1e-6, 1e-8]))
def test_targets_just_inside_face_are_interior(seed, distance):
    features, targets, prior, _, _ = problems.make_boundary_problem(seed)
    targets = targets + distance * (features.mean(axis=0) - targets)
    assert jaxent.fit(*problems.rescale_problem(seed, features, targets), prior).status == 0


@given(SEEDS)
def test_targets_just_outside_face_give_irreducible_certificate(seed):
    features, targets, prior, _, outward = problems.make_boundary_problem(seed)
    features, targets = problems.rescale_problem(seed, features, targets + 1e-5 * outward)
    with pytest.raises(jaxent.InfeasibleError) as caught:
        jaxent.fit(features, targets, prior)
    direction, conflict = caught.value.certificate, caught.value.conflict
    assert ((features - targets) @ direction < 0).all()
    assert conflict == tuple(np.flatnonzero(direction))
    for removed_index in conflict:
        mask = np.isin(np.arange(len(targets)), conflict) & (
            np.arange(len(targets)) != removed_index
        )
        assert jaxent.fit(features * mask, targets * mask, prior).success


def test_face_is_detected_when_prior_satisfies_targets():
    features, targets, _, probs, _ = problems.make_boundary_problem(5)
    solution = jaxent.fit(features, targets, probs + 1e-25)
    assert solution.status == Status.BOUNDARY
    assert np.array_equal(solution.support, probs > 0)


def test_slow_solver_is_rerun_on_detected_face():
    features, targets, prior, probs, _ = problems.make_boundary_problem(7)
    solution = jaxent.fit(features, targets, prior, solver="sequential", max_steps=3000)
    assert solution.status == Status.BOUNDARY
    np.testing.assert_allclose(solution.probs, probs, atol=1e-7)


def test_margins_can_force_a_zero():
    margins = [[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]]
    solution = jaxent.project(margins, [1, 1, 1, 1], [1, 1, 1, 0])
    assert solution.status == Status.BOUNDARY
    assert solution.x.tolist() == [0, pytest.approx(1), pytest.approx(1), 0]
    with pytest.raises(
        jaxent.InfeasibleError, match="constraint 0, constraint 1, constraint 2 and"
    ):
        jaxent.project(margins, [40, 60, 50, 51], [1, 1, 1, 1])


def test_unconverged_fit_follows_on_failure():
    with pytest.raises(jaxent.ConvergenceError, match=r'residual is 0\.176.*solver="newton"'):
        jaxent.fit(FACES, 4.5, solver="gis", max_steps=1)
    solution = jaxent.fit(FACES, 4.5, solver="gis", max_steps=1, on_failure="last")
    assert (solution.status, solution.success) == (Status.NOT_CONVERGED, False)
    assert solution.residual == pytest.approx((4.5 - solution.probs @ FACES) / 5)
    assert np.isnan(jaxent.fit(FACES, 4.5, solver="gis", max_steps=1, on_failure="nan").probs).all()


def test_default_solver_respects_max_steps():
    assert jaxent.fit(FACES, 4.5, max_steps=1, on_failure="last").status == Status.NOT_CONVERGED


def test_convergence_error_has_predicted_steps():
    with pytest.raises(jaxent.ConvergenceError, match="predicts about") as caught:
        jaxent.fit(MOMENTS, MOMENT_TARGETS, solver="gis", max_steps=100)
    assert caught.value.predicted_steps == pytest.approx(45_000, rel=0.1)
    assert caught.value.solution.steps == 100


def test_diverging_optimiser_is_not_reported_as_infeasible():
    solver = jaxent.Optax(optax.sgd, learning_rate=1e3)
    with pytest.raises(jaxent.ConvergenceError, match="cannot converge"):
        jaxent.fit(FACES, 4.5, solver=solver, max_steps=100)
