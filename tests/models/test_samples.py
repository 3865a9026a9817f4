import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats

import jaxent
from tests import shared

GRID = np.linspace(-9, 11, 201)
POWERS = np.column_stack([GRID, GRID**2])
FEATURES = np.array([[0, 1], [1, 0], [2, 2], [3, 0], [1, 1], [0, 0.0]])


@pytest.fixture
def bradypus():
    frame = pd.read_csv(shared.get_path("data/species/bradypus.csv"))
    reference = shared.load_json("data/reference.json")["species"]["bradypus"]
    covariates = frame[reference["covariates"]]
    scaled = (covariates - covariates.min()) / (covariates.max() - covariates.min())
    return scaled, frame.presence == 1, reference


def assert_matches_reference(model, present, reference):
    assert_allclose(model.params, reference["lambdas"], atol=1e-6)
    assert_allclose(model.entropy, reference["entropy"], atol=1e-8)
    rank_test = stats.mannwhitneyu(*(model.probs[rows].round(15) for rows in (present, ~present)))
    assert_allclose(rank_test.statistic / 116_000, reference["auc"], atol=1e-5)


def test_bradypus_matches_reference(bradypus):
    scaled, present, reference = bradypus
    model = jaxent.fit_samples(scaled, present)
    assert_matches_reference(model, present, reference["linear"])
    assert_allclose(model.predict(scaled.iloc[:5, ::-1]), model.probs[:5])


def test_bradypus_with_slack_matches_reference(bradypus):
    scaled, present, reference = bradypus
    reference, features = reference["linear_quadratic_l1"], np.hstack([scaled, scaled**2])
    model = jaxent.fit_samples(features, np.flatnonzero(present), slack=1)
    assert_matches_reference(model, present, reference)
    assert np.count_nonzero(model.params) == reference["nonzero"]
    cost = features[present].std(axis=0, ddof=1) / np.sqrt(116) @ np.abs(model.params)
    assert_allclose(cost - np.log(model.probs[present]).mean(), reference["objective"], 1e-10)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=5))
def test_predictions_reproduce_sample_means(observed):
    predicted = jaxent.fit_samples(FEATURES, observed).predict(FEATURES)
    assert_allclose(predicted @ FEATURES, FEATURES[observed].mean(axis=0), atol=1e-9)


def test_weighted_sparse_fit_matches_repeated_dense_fit():
    repeated = jaxent.fit_samples(FEATURES, [2, 2, 2, 3, 4], slack=0.3)
    weighted = jaxent.fit_samples(
        sparse.csr_array(FEATURES), [2, 3, 4], weights=[3, 1, 1], slack=0.3
    )
    assert_allclose(weighted.predict(sparse.csr_array(FEATURES)), repeated.probs, 1e-8)


def test_frame_accepts_row_labels_and_rejects_misordered_mask():
    frame = pd.DataFrame(FEATURES, index=range(5, -1, -1))
    by_label = jaxent.fit_samples(frame, frame.index[[0, 2, 3]])
    assert_allclose(by_label.probs, jaxent.fit_samples(FEATURES, [0, 2, 3]).probs)
    with pytest.raises(ValueError, match="the index of features"):
        jaxent.fit_samples(frame, frame.sort_index()[0] > 0)


def test_batched_samples_match_separate_fits():
    samples = [[0, 2, 3], [1, 4, 5], [2, 2, 2]]
    batch = jaxent.fit_samples(FEATURES, samples)
    expected = [jaxent.fit_samples(FEATURES, sample).probs for sample in samples]
    assert_allclose(batch.predict(FEATURES), expected, atol=1e-9)


def test_weight_gradient_matches_finite_difference():
    def compute_first_param(weights):
        return jaxent.fit_samples(FEATURES, [0, 2, 3], weights=weights).params[0]

    step = np.array([1e-4, 0, 0])
    difference = (compute_first_param(1 + step) - compute_first_param(1 - step)) / 2e-4
    assert_allclose(jax.jit(jax.grad(compute_first_param))(np.ones(3))[0], difference, rtol=1e-3)


def test_predicted_rate_matches_explicit_targets():
    problem = jaxent.fit_samples(FEATURES, [0, 2, 3]).problem
    row = jaxent.compare(problem, solvers="gis").table.loc["gis"]
    assert_allclose(row.predicted_rate, jaxent.rate(FEATURES, [5 / 3, 1]).eigenvalue)


def test_two_moments_give_the_normal_density(tmp_path):
    jaxent.save(jaxent.fit_density(POWERS, [1, 3], grid=GRID), tmp_path / "model")
    model, normal = jaxent.load(tmp_path / "model"), stats.norm(1, np.sqrt(2))
    assert_allclose(model.density, normal.pdf(GRID), atol=1e-8)
    assert_allclose(model.entropy, normal.entropy(), atol=1e-7)
    assert_allclose(model.predict([[0.25, 0.0625]]), normal.pdf(0.25), atol=1e-8)


def test_gauss_quadrature_with_prior_gives_gamma_density():
    nodes, weights = np.polynomial.legendre.leggauss(80)
    points = 30 * (nodes + 1)
    model = jaxent.fit_density(points, 3, prior=points**2, quadrature=30 * weights)
    assert_allclose(model.density, stats.gamma(3).pdf(points), atol=1e-8)
    assert_allclose(model.predict([2.0], prior=[4.0]), stats.gamma(3).pdf(2), atol=1e-8)
    with pytest.raises(ValueError, match="needs the points' prior"):
        model.predict([2.0])


def test_infeasible_moments_error_names_columns():
    frame = pd.DataFrame(POWERS, columns=["mean", "square"])
    with pytest.raises(jaxent.InfeasibleError, match="'mean' and 'square' conflict"):
        jaxent.fit_density(frame, {"square": 3, "mean": 2}, grid=GRID)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observed": [0, 6]}, r"observed\[1\] is 6"),
        ({"observed": [-1]}, "from 0 to 5"),
        ({"observed": [0.5]}, "an integer"),
        ({"observed": []}, "at least one"),
        ({"observed": [True, False]}, "mask of 2 states"),
        ({"observed": [False] * 6}, "observed states is 0"),
        ({"observed": [1, 0, 0, 1, 0, 0]}, "observed == 1"),
        ({"observed": [0], "slack": 1}, "size is 1"),
        ({"observed": [0, 1], "weights": [1, -1]}, r"weights\[1\] is -1"),
        ({"observed": [0, 1], "prior": [0, 1, 1, 1, 1, 1]}, "positive at an observed state"),
        ({"observed": [0, 1], "slack": 1, "penalty": 0.1}, "penalty must be"),
        ({"observed": [[0, 1]] * 2, "slack": [1, 2, 3]}, "observed and slack do not broadcast"),
        (
            {"observed": [[0, 1]] * 2, "weights": np.ones((3, 2))},
            "observed and weights do not broadcast",
        ),
        ({"features": [], "observed": [0]}, "features must have at least one row"),
    ],
)
def test_invalid_sample_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxent.fit_samples(**{"features": FEATURES, **arguments})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({}, "exactly one"),
        ({"grid": GRID[::-1]}, "positive"),
        ({"quadrature": GRID[1:]}, "201 points"),
    ],
)
def test_invalid_quadrature_raises(rule, message):
    with pytest.raises(ValueError, match=message):
        jaxent.fit_density(POWERS, [1, 3], **rule)


@pytest.mark.parametrize("seed", range(5))
def test_slack_floor_regularises_hinges_that_are_constant_over_the_sample(seed):
    random = np.random.default_rng(seed)
    sites = np.linspace(0, 10.0 ** random.integers(-3, 4), 40)
    features = np.maximum(sites[:, None] - sites[::8], 0)
    observed, slack = random.integers(10, 22, 8), random.uniform(0.5, 2)
    model = jaxent.fit_samples(features, observed, slack=slack)
    assert model.status == jaxent.Status.CONVERGED
    assert model.probs.min() > 0
    is_constant = np.ptp(features[observed], axis=0) == 0
    errors = np.where(is_constant, 0.001 * np.ptp(features, axis=0), stats.sem(features[observed]))
    gaps = abs(model.probs @ features - features[observed].mean(axis=0)) / (slack * errors)
    assert gaps.max() < 1 + 1e-5
    assert_allclose(gaps[model.params != 0], 1, rtol=1e-5)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_slack_floor_ignores_states_of_zero_prior(convert):
    features, prior = np.array([[0.0], [0], [1], [1e6]]), np.array([1.0, 1, 1, 0])

    def compute_probs(prior):
        return jaxent.fit_samples(convert(features), [0, 1], prior, slack=2).probs

    expected = [0.499, 0.499, 0.002, 0]
    assert_allclose(compute_probs(prior), expected, atol=1e-8)
    assert_allclose(jax.jit(compute_probs)(prior), expected, atol=1e-5)


def test_mapping_values_are_columns():
    frame = pd.DataFrame(POWERS, columns=["mean", "square"])
    batch = jaxent.fit_density(frame, {"square": [3, 6], "mean": [1, 2]}, grid=GRID)
    assert_allclose(batch.probs @ POWERS, [[1, 3], [2, 6]], atol=1e-7)
    assert_allclose(batch.predict(frame[100:102].to_dict("list")), batch.density[:, 100:102])
