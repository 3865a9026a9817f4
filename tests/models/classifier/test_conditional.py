import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxent

RNG = np.random.default_rng(0)
FEATURES, LABELS = RNG.normal(size=(30, 3, 2)), RNG.integers(0, 3, 30)
OBSERVED = FEATURES[np.arange(30), LABELS]


def compute_feature_totals(probs):
    return np.einsum("xy,xyk->k", probs, FEATURES)


def test_saved_model_matches_observed_feature_totals(tmp_path):
    jaxent.save(jaxent.fit_conditional(FEATURES, LABELS), tmp_path / "model")
    model = jaxent.load(tmp_path / "model")
    assert_allclose(compute_feature_totals(model.probs), OBSERVED.sum(axis=0), atol=1e-7)
    assert_allclose(model.predict_proba(FEATURES[:4]), model.probs[:4])
    assert_allclose(model.log_likelihood, np.log(model.probs[np.arange(30), LABELS]).mean())


def test_sparse_and_shifted_features_match_dense_fit():
    dense = jaxent.fit_conditional(FEATURES, LABELS)
    matrix = sparse.csr_array(FEATURES.reshape(90, 2))
    assert_allclose(jaxent.fit_conditional(matrix, LABELS).predict_proba(matrix), dense.probs, 1e-8)
    shifted = FEATURES + 1e7 * np.arange(30)[:, None, None]
    assert_allclose(jaxent.fit_conditional(shifted, LABELS).probs, dense.probs, 1e-6)


def test_zero_prior_excludes_class():
    prior = np.ones((30, 3))
    prior[np.arange(10), (LABELS[:10] + 1) % 3] = 0
    model = jaxent.fit_conditional(FEATURES, LABELS, prior)
    assert model.status == jaxent.Status.CONVERGED
    np.testing.assert_array_equal(model.probs == 0, prior == 0)
    assert_allclose(compute_feature_totals(model.probs), OBSERVED.sum(axis=0), atol=1e-7)


def test_zero_weight_context_does_not_hide_separation():
    weights = OBSERVED[:, 0] == FEATURES[..., 0].max(axis=1)
    model = jaxent.fit_conditional(FEATURES, LABELS, weights=weights)
    assert model.status == jaxent.Status.BOUNDARY
    assert_allclose(model.probs[weights, LABELS[weights]], 1, atol=1e-6)


def test_batched_weights_match_repeated_contexts():
    weights = np.random.default_rng(1).multinomial(30, np.full(30, 1 / 30), size=2)
    batch = jaxent.fit_conditional(FEATURES, LABELS, weights=weights)
    for params, counts in zip(batch.params, weights, strict=True):
        unbatched = jaxent.fit_conditional(FEATURES.repeat(counts, axis=0), LABELS.repeat(counts))
        assert_allclose(params, unbatched.params, atol=1e-8)


def test_feature_gradient_matches_closed_form():
    def compute_log_likelihood(features):
        return jaxent.fit_conditional(features, LABELS).log_likelihood

    model = jaxent.fit_conditional(FEATURES, LABELS)
    expected = (np.eye(3)[LABELS] - model.probs)[..., None] * model.params / 30
    assert_allclose(jax.jit(jax.grad(compute_log_likelihood))(FEATURES), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("features", "labels", "prior", "message"),
    [
        (FEATURES[0], [0], None, "contexts × classes × features"),
        (FEATURES, LABELS[1:], None, "30 contexts, but there are 29 labels"),
        (FEATURES, LABELS + 1, None, "from 0 to 2"),
        (FEATURES, LABELS, 1 - np.eye(3)[LABELS], "positive for the observed class"),
        (FEATURES * np.nan, LABELS, None, r"features\[0, 0, 0\] is nan"),
        (sparse.eye(7), [0, 1], None, "7 rows"),
        (None, LABELS, None, "features must be an array of real numbers, not None"),
        (FEATURES, None, None, "labels must be an array of real numbers, not None"),
        (FEATURES, [], None, "labels must list one or more contexts"),
        (
            [FEATURES] * 2,
            [LABELS] * 3,
            None,
            r"features and labels do not broadcast.*\(2,\), \(3,\)",
        ),
    ],
)
def test_invalid_input_raises(features, labels, prior, message):
    with pytest.raises(ValueError, match=message):
        jaxent.fit_conditional(features, labels, prior)


def test_prediction_for_no_contexts_is_empty():
    assert jaxent.fit_conditional(FEATURES, LABELS).predict_proba(FEATURES[:0]).shape == (0, 3)
