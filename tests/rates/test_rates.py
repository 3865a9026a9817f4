import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import jaxent
from jaxent.fitting.compare import estimate_observed_rate
from tests import problems
from tests.problems import FACES, MARGIN_TARGETS, MARGINS, MOMENT_TARGETS, MOMENTS


def compute_theoretical_jacobian(solver, features, probs):
    """Compute the Jacobians of Liang, Yu and Taft, for features that are not negative."""
    sums = features.sum(axis=1)
    divisors = (probs * (sums if solver == "iis" else sums.max())) @ features
    return np.eye(len(divisors)) - problems.compute_covariance(features, probs) / divisors[:, None]


@pytest.mark.parametrize(
    ("features", "targets", "gis", "iis"),
    [
        (FACES, 4.5, 0.914882, 0.898077),
        (MOMENTS, MOMENT_TARGETS, 0.999575, 0.999290),
        (MOMENTS * [6, 1], MOMENT_TARGETS * [6, 1], 0.998892, 0.998345),
        (MARGINS, MARGIN_TARGETS, 0.801563, 0.801563),
    ],
)
def test_reference_rates(features, targets, gis, iis):
    for solver, expected in (("gis", gis), ("iis", iis)):
        rate = jaxent.rate(features, targets, solver=solver)
        assert rate.eigenvalue == pytest.approx(expected, abs=1e-6)
        assert rate.steps_per_digit == pytest.approx(-1 / np.log10(rate.eigenvalue))


@pytest.mark.parametrize("solver", ["gis", "iis"])
@given(seed=st.integers(0, 2**32 - 1), signed=st.booleans())
def test_jacobians_equal_the_theorems(solver, seed, signed):
    features, targets, prior, probs = problems.make_interior_problem(seed, signed=signed)
    expected = compute_theoretical_jacobian(
        solver, features - np.minimum(features.min(axis=0), 0), probs
    )
    rate = jaxent.rate(features, targets, prior, solver=solver)
    np.testing.assert_allclose(rate.jacobian, expected, rtol=0, atol=1e-9)
    np.testing.assert_allclose(rate.spectrum, np.sort(np.linalg.eigvals(expected))[::-1], atol=1e-9)
    np.testing.assert_allclose(
        expected @ rate.direction, rate.eigenvalue * rate.direction, atol=1e-8
    )


@pytest.mark.parametrize(
    ("solver", "penalty"),
    [
        ("gis", None),
        ("iis", None),
        ("iis", jaxent.L2(0.02) + jaxent.L1([0.5, 0, 0, 0])),
        (jaxent.Whitened(jaxent.GIS()), None),
        (jaxent.Optax(optax.sgd, learning_rate=0.5, momentum=0.5), None),
    ],
    ids=str,
)
def test_the_observed_decay_matches_the_eigenvalue(solver, penalty):
    for seed in range(3):
        problem = jaxent.fit(*problems.make_interior_problem(seed)[:3], penalty=penalty).problem
        residuals = jaxent.trace(problem, solver=solver, steps=3000).residual
        observed = estimate_observed_rate(residuals[: np.argmax(residuals < 1e-13)])
        assert 1 - observed == pytest.approx(jaxent.rate(problem, solver=solver).gap, rel=0.03)


def test_only_redundant_directions_are_nan():
    spectrum = jaxent.rate(MARGINS, MARGIN_TARGETS).spectrum
    assert np.isnan(spectrum).tolist() == 6 * [False] + 6 * [True]
    rate = jaxent.rate(FACES + 1e7, 4.5 + 1e7)
    assert rate.gap == pytest.approx(1 / 0.4351278 / (1e7 + 6) / (1e7 + 4.5), rel=1e-6, abs=0)


def test_tiny_gap_has_full_relative_accuracy():
    features, _, prior, probs = problems.make_interior_problem(3)
    features = features * [1, 1e-14, 1, 1]
    divisors = probs @ features * features.sum(axis=1).max()
    inverse = np.linalg.inv(problems.compute_covariance(features, probs)) * divisors
    expected = 1 / np.linalg.eigvals(inverse).real.max()
    assert jaxent.rate(features, probs @ features, prior).gap == pytest.approx(
        expected, rel=1e-6, abs=0
    )


def test_boundary_rate_equals_rate_on_support():
    features, targets, prior, probs, _ = problems.make_boundary_problem(1)
    expected = jaxent.rate(features, targets, prior * (probs > 0)).eigenvalue
    assert jaxent.rate(features, targets, prior).eigenvalue == pytest.approx(expected)


def test_free_total_jacobian_uses_uncentred_hessian():
    matrix = np.array([[1, 0, 1], [0, 1, 1]])
    rate = jaxent.rate(jaxent.project(matrix, [6, 6], [1, 1, 1]).problem)
    np.testing.assert_allclose(
        rate.jacobian, np.eye(2) - matrix * [2, 2, 4] @ matrix.T / 12, atol=1e-9
    )


def test_sequential_rate_matches_gauss_seidel():
    assert jaxent.rate(MOMENTS, MOMENT_TARGETS, solver="sequential").eigenvalue == pytest.approx(
        0.960262
    )
    complex_count = 0
    for seed in range(8):
        features, targets, prior, probs = problems.make_interior_problem(seed)
        hessian = problems.compute_covariance(features, probs)
        expected = np.abs(np.linalg.eigvals(np.linalg.solve(np.tril(hessian), np.triu(hessian, 1))))
        for matrix_free in (True, False):
            rate = jaxent.rate(
                features, targets, prior, solver="sequential", matrix_free=matrix_free
            )
            assert rate.eigenvalue == pytest.approx(expected.max())
        complex_count += abs(rate.spectrum[0].imag) > 1e-6
    assert complex_count


def test_large_learning_rate_gives_rate_above_one():
    rate = jaxent.rate(FACES, 4.5, solver=jaxent.Optax(optax.sgd, learning_rate=1.0))
    assert rate.eigenvalue == pytest.approx(1 / 0.4351278 - 1)
    assert rate.steps_per_digit == np.inf


def test_newton_has_rate_zero():
    assert jaxent.rate(MARGINS, MARGIN_TARGETS, solver="newton").eigenvalue < 1e-9


@pytest.mark.parametrize(
    "solver", ["anderson", "squarem", "lbfgs", jaxent.Optax(optax.adam, learning_rate=0.1)], ids=str
)
def test_solvers_without_a_jacobian_raise(solver):
    with pytest.raises(ValueError, match="no Jacobian"):
        jaxent.rate(FACES, 4.5, solver=solver)


@pytest.mark.slow
def test_batch_elements_fail_independently():
    targets = np.array([4.5, 7, 6, 3.5])
    expected = [0.914882, np.nan, 0, 1 - 35 / 12 / 21]
    np.testing.assert_allclose(jaxent.rate(FACES, targets).eigenvalue, expected, atol=1e-6)
    traced = jax.jit(jax.vmap(lambda target: jaxent.rate(FACES, target).eigenvalue))(targets)
    np.testing.assert_allclose(traced, expected, atol=1e-5)


def test_the_explanation_names_the_slow_features():
    features, _, prior, probs = problems.make_interior_problem(0)
    features[:, 3] = features[:, 1] + 0.01 * features[:, 3]
    rate = jaxent.rate(features, probs @ features, prior)
    assert rate.shares[[1, 3]].sum() > 0.99
    text = rate.explain(["rain", "heat", "wind", "warmth"])
    assert ["heat" in text, "warmth" in text, "rain" in text] == [True, True, False]


def test_the_best_scaling_and_relaxation_work_in_fit():
    scaled, relaxed = (
        tune(MOMENTS, MOMENT_TARGETS) for tune in (jaxent.best_scaling, jaxent.best_relaxation)
    )
    assert jaxent.rate(MOMENTS, MOMENT_TARGETS, solver=scaled).eigenvalue == pytest.approx(
        0.998848, abs=1e-6
    )
    slow, fast = 1 - jaxent.rate(MOMENTS, MOMENT_TARGETS).spectrum
    assert relaxed.factor == pytest.approx(2 / (slow + fast))
    assert jaxent.fit(MOMENTS, MOMENT_TARGETS, solver=scaled).steps < 17_000
    assert jaxent.fit(MOMENTS, MOMENT_TARGETS, solver=relaxed).steps < 5000


@pytest.mark.slow
def test_best_scaling_is_a_local_optimum():
    best = jaxent.best_scaling(MARGINS, MARGIN_TARGETS).scales
    scales = best * np.exp(0.05 * np.random.default_rng(0).normal(size=(16, 12)))
    scales[0] = best
    gaps = jaxent.rate(MARGINS * scales[:, None], MARGIN_TARGETS * scales).gap
    assert gaps.argmax() == 0
    assert gaps[0] >= 1 - 0.801563


class TestMatrixFree:
    @pytest.mark.slow
    def test_agrees_with_the_dense_rate_on_a_thousand_features(self):
        features, _, prior, _ = problems.make_interior_problem(0, states=2000, count=1000)
        features[:, 0] = features[:, 1] + features[:, 2]
        probs = problems.compute_tilted_probs(
            features, np.random.default_rng(0).normal(size=1000) / 30, prior
        )
        problem = jaxent.fit(features, probs @ features, prior).problem
        dense, matrix_free = jaxent.rate(problem), jaxent.rate(problem, matrix_free=True)
        assert matrix_free.gap == pytest.approx(dense.gap, rel=1e-8, abs=0)
        assert matrix_free.error < 1e-4 * matrix_free.gap

    def test_ignores_a_large_null_space(self):
        features, _, prior, _ = problems.make_interior_problem(0, states=60, count=200)
        targets = prior**2 / (prior**2).sum() @ features
        dense, matrix_free = (
            jaxent.rate(features, targets, matrix_free=flag) for flag in (False, True)
        )
        assert matrix_free.gap == pytest.approx(dense.gap, rel=1e-6, abs=0)

    @pytest.mark.slow
    def test_momentum_agrees_with_the_dense_rate_in_every_regime(self):
        features, _, prior, probs = problems.make_interior_problem(0, states=60, count=20)
        features[:, 0] = features[:, 1] + features[:, 2]
        # These are limited by the smallest curvature, by the momentum, and by the largest one.
        learning_rates, momenta = np.array([1.0, 10.0, 30.0]), np.array([0.5, 0.9, 0.5])
        for learning_rate, momentum in zip(learning_rates, momenta, strict=True):
            solver = jaxent.Optax(optax.sgd, learning_rate=learning_rate, momentum=momentum)
            dense, matrix_free = (
                jaxent.rate(features, probs @ features, prior, solver=solver, matrix_free=flag)
                for flag in (False, True)
            )
            assert matrix_free.gap == pytest.approx(dense.gap, rel=1e-6)
            assert matrix_free.error < 1e-6

    def test_runs_on_twenty_thousand_features(self):
        # Ten thousand separate pairs of links, each with a shared flow: the gap is known for each.
        shared_flows = np.random.default_rng(0).uniform(0.5, 2, 10_000)
        shared_flows[1234] = 9
        matrix = sparse.kron(sparse.eye_array(10_000), [[1, 0, 1], [0, 1, 1]])
        x = np.column_stack([np.ones(10_000), np.ones(10_000), shared_flows]).ravel()
        rate = jaxent.rate(
            jaxent.project(matrix, matrix @ x, x / np.tile([2, 2, 4], 10_000)).problem
        )
        assert rate.jacobian is None
        assert rate.gap == pytest.approx(1 / (2 * (1 + 9)))
        assert rate.shares[2468:2470].sum() == pytest.approx(1)
