import jax
import numpy as np
import pytest

import jaxent
from jaxent import Status
from tests import problems
from tests.compilation import record_compilations
from tests.problems import FACES


def test_batch_elements_fail_independently():
    solution = jaxent.fit(FACES, [4.5, 7, 3.5, 6, np.nan])
    expected = [
        Status.CONVERGED,
        Status.INFEASIBLE,
        Status.CONVERGED,
        Status.BOUNDARY,
        Status.INVALID,
    ]
    assert solution.status.tolist() == expected
    assert np.isnan(solution.probs).all(axis=1).tolist() == [False, True, False, False, True]
    assert np.isnan(solution.entropy[1])
    assert solution.probs[3].tolist() == [0, 0, 0, 0, 0, 1]


def test_error_names_failed_batch_index():
    with pytest.raises(jaxent.InfeasibleError, match="batch element 1: "):
        jaxent.fit(FACES, [4.5, 7, 3.5, 6, 2], on_failure="raise")


def test_batch_classifies_boundary_and_infeasible_elements():
    cases = [problems.make_boundary_problem(seed) for seed in range(4)]
    features, targets, prior, probs, outward = map(np.array, zip(*cases, strict=True))
    targets[1] += 1e-5 * outward[1]
    solution = jaxent.fit(features, targets, prior)
    assert solution.status.tolist() == [Status.BOUNDARY, Status.INFEASIBLE] + 2 * [Status.BOUNDARY]
    assert np.array_equal(solution.probs[[0, 2, 3]] == 0, probs[[0, 2, 3]] == 0)


def test_leading_axes_broadcast():
    features = np.stack([FACES, FACES + 0.5])[:, None, :, None]
    targets = np.array([[2.0], [3.0], [4.0]])
    solution = jaxent.fit(features, targets)
    assert solution.probs.shape == (2, 3, 6)
    np.testing.assert_allclose((solution.probs * features[..., 0]).sum(-1), [[2, 3, 4]] * 2)


def test_empty_batch_has_empty_results():
    assert jaxent.fit(FACES, np.zeros((0, 3))).probs.shape == (0, 3, 6)


def test_slow_elements_of_large_batch_converge():
    targets = np.linspace(2, 5, 3000)
    targets[::100] = 6 - 1e-6
    solution = jaxent.fit(FACES, targets)
    assert (solution.status == Status.CONVERGED).all()
    np.testing.assert_allclose(solution.probs @ FACES, targets, atol=1e-9)
    assert solution.steps[100] == jaxent.fit(FACES, targets[100]).steps


def test_new_values_of_same_shape_do_not_recompile():
    for targets in (4.5, np.linspace(2, 5, 3001)):
        jaxent.fit(FACES, targets, tol=1e-9, max_steps=50)
        with record_compilations() as compiled:
            jaxent.fit(FACES + 0.5, targets + 0.25, FACES, tol=1e-8, max_steps=60)
        assert not compiled


def test_jit_vmap_gives_status_per_element():
    solution = jax.jit(jax.vmap(lambda target: jaxent.fit(FACES, target)))(np.array([4.5, 7, 6]))
    assert solution.status.tolist() == [Status.CONVERGED, Status.INFEASIBLE, Status.BOUNDARY]
    np.testing.assert_allclose(solution.probs[0], jaxent.fit(FACES, 4.5).probs, atol=1e-5)
    assert np.isnan(solution.probs[1]).all()


def test_broadcast_batch_works_inside_vmap():
    targets = np.linspace(2, 5, 40).reshape(2, 20)
    probs = jax.vmap(lambda row: jaxent.fit(FACES, row).probs)(targets)
    np.testing.assert_allclose(probs @ FACES, targets, atol=1e-4)


def test_traced_fit_on_face_has_boundary_status():
    features, targets, prior, probs, _ = problems.make_boundary_problem(0)
    with jax.enable_x64(True):
        solution = jax.jit(jaxent.fit)(features, targets, prior)
    assert int(solution.status) == Status.BOUNDARY
    np.testing.assert_allclose(solution.probs, probs, atol=1e-6)


def test_on_failure_raise_is_rejected_under_jit():
    with pytest.raises(ValueError, match="cannot work under jit"):
        jax.jit(lambda target: jaxent.fit(FACES, target, on_failure="raise"))(4.5)
