"""The residual is relative to the fitted distribution, so outlying states do not affect it."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax

import jaxent
from jaxent import Status
from tests import problems
from tests.problems import FACES, FEATURES, STATES
from tests.promotion import use_standard_promotion

KINDS = ["cell", "row", "sentinel", "lognormal", "cauchy"]
SEEDS = st.integers(0, 10_000)


def make_problem(kind, seed, max_exponent=13):
    """Return heavy-tailed features, targets inside their hull, and the solution."""
    rng = np.random.default_rng(seed)
    features, params = rng.normal(size=(STATES, FEATURES)), rng.normal(size=FEATURES)
    magnitude = 10 ** rng.uniform(3, max_exponent)
    if kind == "cell":
        features[0, 1] = -np.sign(params[1]) * magnitude / abs(params[1])
    elif kind == "row":
        features[0] = -np.sign(params) * magnitude * rng.uniform(0.1, 1, FEATURES)
    elif kind == "sentinel":
        features[:, 0] += np.sign(params[0]) * magnitude**0.5
        features[0, 0] = 0
    else:
        samples = rng.standard_cauchy(features.shape) if kind == "cauchy" else np.exp(4 * features)
        probs = rng.dirichlet(np.ones(STATES)) / (1 + np.abs(samples).max(axis=1))
        return samples, probs @ samples / probs.sum(), None
    probs = softmax(features @ params)
    return features, probs @ features, probs


def compute_relative_error(features, targets, probs):
    deviations = features - targets
    scale = probs @ np.abs(deviations) + 1e-4 * np.abs(targets)
    return np.max(np.abs(probs @ deviations) / scale)


@pytest.mark.parametrize("solver", ["auto", "quasi-newton", "newton-cg"])
@given(kind=st.sampled_from(KINDS), seed=SEEDS)
def test_heavy_tailed_problems_are_solved(solver, kind, seed):
    features, targets, probs = make_problem(kind, seed, 13 if solver == "auto" else 6)
    solution = jaxent.fit(features, targets, solver=solver)
    assert solution.status == Status.CONVERGED
    assert compute_relative_error(features, targets, solution.probs) < 1e-9
    if probs is not None:
        assert_allclose(solution.probs, probs, atol=1e-6)


@pytest.mark.parametrize("solver", ["gis", "anderson", "sequential", "lbfgs"])
def test_no_solver_reports_a_false_success(solver):
    cases = [make_problem(kind, seed)[:2] for kind in KINDS for seed in range(6)]
    features, targets = map(np.array, zip(*cases, strict=True))
    solution = jaxent.fit(features, targets, solver=solver, max_steps=300)
    assert set(solution.status.tolist()) <= {Status.CONVERGED, Status.NOT_CONVERGED}
    for index in np.flatnonzero(solution.success):
        assert compute_relative_error(*cases[index], solution.probs[index]) < 1e-9


def test_heavy_tailed_problems_are_solved_in_float32():
    cases = [make_problem(kind, seed, 8)[:2] for kind in ("cell", "cauchy") for seed in range(20)]
    solution = jax.jit(jax.vmap(jaxent.fit))(*map(np.array, zip(*cases, strict=True)))
    assert (solution.status == Status.CONVERGED).all()
    for case, probs in zip(cases, np.asarray(solution.probs, float), strict=True):
        assert compute_relative_error(*case, probs) < 2e-4


@pytest.mark.parametrize("min_radius", [0.3, 0.02])
def test_lennard_jones_energies_give_the_inverse_temperature(min_radius):
    radius = np.linspace(min_radius, 2.5, 250)
    energy = 4 * (radius**-12 - radius**-6)
    targets = [softmax(-beta * energy) @ energy for beta in (0.5, 3)]
    assert_allclose(jaxent.fit(energy, targets).params[:, 0], [-0.5, -3], rtol=1e-8)


@pytest.mark.parametrize("outlier", [1e4, 1e11, 1e30])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_statuses_do_not_depend_on_an_outlier(outlier, convert):
    features = convert(np.append(FACES, outlier)[:, None])
    solution = jaxent.fit(features, np.array([[2.5], [1], [0.999]]))
    assert solution.status.tolist() == [Status.CONVERGED, Status.BOUNDARY, Status.INFEASIBLE]
    assert_allclose(solution.params[0], -problems.DIE_MULTIPLIER, rtol=1e-7)
    assert solution.probs[1].tolist() == [1, 0, 0, 0, 0, 0, 0]


@given(seed=SEEDS, exponent=st.integers(4, 12))
def test_face_and_conflict_are_detected_despite_outlier(seed, exponent):
    features, targets, prior, probs, outward = problems.make_boundary_problem(seed)
    features[probs.argmin()] *= 10.0**exponent
    solution = jaxent.fit(features, targets, prior)
    assert solution.status == Status.BOUNDARY
    assert np.array_equal(solution.probs == 0, probs == 0)
    with pytest.raises(jaxent.InfeasibleError):
        jaxent.fit(features, targets + 1e-4 * outward, prior)


def test_penalised_and_free_total_fits_ignore_an_outlier():
    features = np.append(FACES, 1e11)
    interval = jaxent.fit(features, jaxent.Interval(-1e12, 2.5))
    assert_allclose(interval.params, -problems.DIE_MULTIPLIER, rtol=1e-7)
    ridge = jaxent.L2(0.3)
    expected = jaxent.fit(FACES, 2.5, penalty=ridge).params
    assert_allclose(jaxent.fit(features, 2.5, penalty=ridge).params, expected, rtol=1e-7)
    projected = jaxent.project(np.stack([np.ones(7), features]), [1, 2.5])
    assert_allclose(projected.params[1], -problems.DIE_MULTIPLIER, rtol=1e-7)


def test_rates_and_gradients_ignore_an_outlying_state():
    features, targets, probs = make_problem("row", 1)
    with jax.enable_x64(True):
        jacobian = jax.jacfwd(lambda targets: jaxent.fit(features, targets).params)(targets)
    assert_allclose(
        jacobian, np.linalg.inv(problems.compute_covariance(features, probs)), rtol=1e-6
    )
    spectrum = jaxent.rate(features, targets, solver="newton").spectrum
    assert_allclose(spectrum, np.zeros(FEATURES), atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_correctly_classified_outlier_changes_no_coefficient(convert, class_count):
    use_standard_promotion()
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(60, 2))
    scores = 2 * inputs[:, :1] * np.arange(class_count) + rng.gumbel(size=(60, class_count))
    labels = np.append(class_count - 1, scores.argmax(axis=1)[1:])
    expected = jaxent.MaxEntClassifier().fit(inputs[1:], labels[1:]).coef_
    for outlier in (1e4, 1e8, 1e12):
        inputs[0, 0] = outlier
        coefficients = jaxent.MaxEntClassifier().fit(convert(inputs), labels).coef_
        assert_allclose(coefficients, expected, atol=1e-3)


def test_classifier_target_lost_to_rounding_raises_convergence_error():
    use_standard_promotion()
    inputs, labels = np.array([[1e25], [1], [2], [3], [4.0]]), [1, 0, 1, 0, 1]
    with pytest.raises(jaxent.ConvergenceError, match="rounding"):
        jaxent.MaxEntClassifier().fit(inputs, labels)


def test_extreme_cost_matches_unavailable_alternative():
    use_standard_promotion()
    rng = np.random.default_rng(0)
    costs = rng.random((50, 3, 1))
    choices = (rng.gumbel(size=(50, 3)) - 3 * costs[..., 0]).argmax(axis=1)
    is_available = np.ones((50, 3))
    is_available[0, choices[0] - 1] = 0
    expected = jaxent.fit_conditional(costs, choices, is_available).params
    costs[0, choices[0] - 1] = 1e12
    for sign in (1, -1):
        assert_allclose(jaxent.fit_conditional(sign * costs, choices).params, sign * expected)
