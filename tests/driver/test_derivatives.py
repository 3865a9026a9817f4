import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxent
from tests import problems
from tests.joint_tables import CYCLE, CYCLE_SHAPE, build_features, make_table
from tests.problems import FACES, MARGIN_TARGETS, MARGINS


@pytest.fixture
def enable_float64():
    with jax.enable_x64(True):
        yield


def assert_matches_finite_differences(function, point, direction):
    """Compare the reverse-mode derivative along `direction` with a central difference."""
    function = jax.jit(function)

    def evaluate_at(step):
        return function(jax.tree.map(lambda x, d: x + step * d, point, direction))

    expected = (evaluate_at(1e-5) - evaluate_at(-1e-5)) / 2e-5
    assert abs(expected) > 1e-3
    gradient = jax.tree.leaves(jax.jit(jax.grad(function))(point))
    actual = sum(map(np.vdot, gradient, jax.tree.leaves(direction)))
    assert actual == pytest.approx(float(expected), rel=1e-5)


def reduce_to_scalar(solution):
    probs, params = solution.probs, solution.params
    weighted_sum = (
        jnp.sin(jnp.arange(len(probs))) @ probs + jnp.cos(jnp.arange(len(params))) @ params
    )
    return weighted_sum + solution.entropy + 2 * solution.divergence


def test_multiplier_derivative_is_inverse_variance():
    derivative = jax.grad(lambda target: jaxent.fit(FACES, target).params[0])(4.5)
    assert derivative == pytest.approx(0.4351278, rel=1e-5)


def test_failed_fit_has_nan_derivatives():
    derivatives = jax.vmap(jax.grad(lambda t: jaxent.fit(FACES, t).params[0]))(np.array([4.5, 7]))
    assert np.isnan(derivatives).tolist() == [False, True]


@pytest.mark.usefixtures("enable_float64")
class TestInFloat64:
    @pytest.mark.slow
    def test_gradient_in_every_input_matches_finite_differences(self):
        features, targets, prior, _ = problems.make_interior_problem(0)
        point = features, targets, prior, np.full(4, 0.05), np.array([0.5, 1e-3, 1e-3, 1e-3])
        rng = np.random.default_rng(0)

        def compute_loss(inputs):
            penalty = jaxent.L2(inputs[3]) + jaxent.L1(inputs[4])
            return reduce_to_scalar(jaxent.fit(*inputs[:3], penalty=penalty, tol=1e-13))

        assert_matches_finite_differences(
            compute_loss, point, tuple(rng.normal(size=x.shape) for x in point)
        )

    @pytest.mark.slow
    def test_redundant_features_use_the_pseudo_inverse(self):
        solution = jaxent.fit(MARGINS, MARGIN_TARGETS)
        jacobian = jax.jacfwd(lambda t: jaxent.fit(MARGINS, t, solver="gis").params)(MARGIN_TARGETS)
        expected = np.linalg.pinv(
            problems.compute_covariance(MARGINS, np.asarray(solution.probs)), 1e-10
        )
        np.testing.assert_allclose(jacobian, expected, atol=1e-6)

    @pytest.mark.slow
    def test_gradient_with_redundant_features_matches_finite_differences(self):
        def compute_loss(counts):
            return reduce_to_scalar(jaxent.fit(MARGINS, counts / counts.sum() @ MARGINS, tol=1e-13))

        assert_matches_finite_differences(compute_loss, np.arange(3.0, 11), np.cos(np.arange(8)))

    def test_gradient_along_face_matches_finite_differences(self):
        features = np.array([[0, 0], [4, 0], [3, 1], [2, 2], [0, 4], [1, 1]])

        def compute_loss(x):
            return jaxent.fit(features, jnp.stack([x, 4 - x]), tol=1e-12).probs @ np.arange(6.0)

        assert_matches_finite_differences(compute_loss, 2.5, 1.0)

    @pytest.mark.slow
    def test_matrix_free_gradient_matches_finite_differences(self):
        matrix = sparse.random_array((1100, 3000), density=0.004, rng=0) + sparse.eye_array(
            1100, 3000
        )

        def compute_loss(x):
            return jaxent.project(matrix, x, np.ones(3000), tol=1e-13).x @ np.sin(np.arange(3000))

        totals = matrix @ np.linspace(1, 2, 3000)
        assert_matches_finite_differences(compute_loss, totals, np.cos(np.arange(1100)))

    @pytest.mark.slow
    def test_entropy_hessian_is_negative_inverse_covariance(self):
        features, targets, _, _ = problems.make_interior_problem(1)
        probs = np.asarray(jaxent.fit(features, targets).probs)
        hessian = jax.jit(jax.hessian(lambda t: jaxent.fit(features, t).entropy))(targets)
        np.testing.assert_allclose(
            hessian, -np.linalg.inv(problems.compute_covariance(features, probs)), 1e-6
        )

    @pytest.mark.slow
    def test_rate_gradient_matches_finite_differences(self):
        features, targets, prior, _ = problems.make_interior_problem(2)

        def compute_loss(features):
            return jnp.log(jaxent.rate(features, targets, prior, solver="iis").gap)

        assert_matches_finite_differences(
            compute_loss, features, np.sin(np.arange(96.0)).reshape(24, 4)
        )


@pytest.mark.slow
def test_gradient_is_accurate_when_a_target_is_zero(enable_float64):
    features, table = build_features(CYCLE_SHAPE, CYCLE), make_table(0)
    table[0, 0] = 0

    def compute_entropy(counts):
        return jaxent.fit(features, counts @ features / counts.sum()).entropy

    assert_matches_finite_differences(compute_entropy, table.ravel(), table.ravel() ** 2 / 10)
