import itertools
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

pytest.importorskip("sklearn")

from sklearn.datasets import load_iris
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxent
from jaxent import MaxEntClassifier
from tests import shared

IRIS, SPECIES = load_iris(return_X_y=True)
X = np.repeat([[0.0], [1.0]], 4, axis=0)
Y = list("aaababbb")


@pytest.mark.slow
def test_check_estimator():
    results = check_estimator(MaxEntClassifier(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize(
    "parameters", [{"C": 0.3}, {"fit_intercept": False}, {"class_weight": {0: 3}}]
)
@pytest.mark.parametrize("first_row", [0, 50])
def test_coefficients_match_logistic_regression(parameters, first_row):
    data = IRIS[first_row:], SPECIES[first_row:] - SPECIES[first_row]
    model = MaxEntClassifier(**parameters).fit(*data)
    reference = LogisticRegression(solver="newton-cg", tol=1e-12, **parameters).fit(*data)
    assert_allclose(model.coef_, reference.coef_, atol=1e-6)
    assert_allclose(model.intercept_, reference.intercept_, atol=1e-5)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_l1_fit_satisfies_optimality_conditions(l1_ratio):
    model = MaxEntClassifier(0.2, l1_ratio=l1_ratio).fit(IRIS, SPECIES)
    errors = np.eye(3)[SPECIES] - model.predict_proba(IRIS)
    gradient, is_zero = 0.2 * errors.T @ IRIS - (1 - l1_ratio) * model.coef_, model.coef_ == 0
    assert is_zero.any()
    assert np.all(np.abs(gradient[is_zero]) <= l1_ratio + 1e-6)
    assert_allclose(gradient[~is_zero], l1_ratio * np.sign(model.coef_[~is_zero]), atol=1e-6)


@pytest.mark.parametrize("inputs", [X, X * 1e9, X + 2000, np.hstack([X, X, 0 * X + 0.1])])
def test_unpenalised_fit_reproduces_class_frequencies(inputs):
    model = MaxEntClassifier(C=np.inf).fit(inputs, Y)
    assert model.status_ == jaxent.Status.CONVERGED
    assert_allclose(model.predict_proba(inputs)[[0, -1], 1], [0.25, 0.75], atol=1e-8)


@pytest.mark.parametrize(
    ("inputs", "labels", "limits"),
    [
        ([-1, 1], [0, 1], [0, 1]),
        ([0, 0, 1], [0, 1, 1], [0.5, 0.5, 1]),
        ([0, 1, 2, 3, 3], [0, 0, 0, 0, 1], [0, 0, 0, 0.5, 0.5]),
    ],
)
def test_separation_warns_and_gives_limiting_probabilities(inputs, labels, limits):
    inputs = np.array(inputs)[:, None]
    with pytest.warns(jaxent.SeparationWarning, match="no finite optimum"):
        model = MaxEntClassifier(C=np.inf).fit(inputs, labels)
    assert model.status_ == jaxent.Status.BOUNDARY
    assert_allclose(model.predict_proba(inputs)[:, 1], limits, atol=1e-8)


def test_penalised_fit_of_separated_data_is_finite():
    model = MaxEntClassifier().fit([[-1], [1]], [0, 1])
    assert_allclose(model.coef_, [[0.674832]], atol=1e-6)
    assert_allclose(model.predict_proba([[1]])[0, 1], 0.662584, atol=1e-6)


@pytest.mark.parametrize("C", [1, np.inf])
@given(weights=st.lists(st.integers(0, 3), min_size=8, max_size=8))
def test_sample_weights_match_repeated_rows(C, weights):
    weights = np.maximum(weights, [1, 0, 0, 1, 1, 1, 0, 0])
    weighted = MaxEntClassifier(C).fit(X, Y, weights)
    repeated = MaxEntClassifier(C).fit(X.repeat(weights, axis=0), np.repeat(Y, weights))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-8)


def test_zero_weight_row_does_not_hide_separation():
    with pytest.warns(jaxent.SeparationWarning):
        model = MaxEntClassifier(np.inf).fit([[0], [1], [2]], [0, 1, 0], [2, 1, 0])
    assert_allclose(model.predict_proba([[0], [1]]), np.eye(2), atol=1e-8)


@pytest.mark.parametrize("labels", [["spam", "ham"], [-1, 7]])
def test_labels_round_trip(labels):
    model = MaxEntClassifier().fit([[0], [1]], labels)
    assert model.predict([[0], [1]]).tolist() == labels
    assert model.classes_.tolist() == sorted(labels)
    assert model.classes_[model.predict_proba([[0]]).argmax()] == labels[0]


def test_sparse_input_is_not_densified_or_modified():
    rng, size = np.random.default_rng(0), 100_000
    csr_arrays = np.ones(10 * size), rng.integers(0, size, 10 * size), np.arange(size + 1) * 10
    matrix, labels = sparse.csr_array(csr_arrays, (size, size)), rng.integers(0, 2, size)
    original_indices = matrix.indices.copy()
    tracemalloc.start()
    model = MaxEntClassifier(tol=1e-8).fit(matrix, labels)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100 * matrix.nnz
    assert_array_equal(matrix.indices, original_indices)
    assert_allclose(
        (labels - model.predict_proba(matrix)[:, 1]) @ matrix, model.coef_[0], atol=2e-3
    )


def test_sparse_fit_matches_dense_fit():
    matrix = sparse.random_array((400, 200), density=0.02, random_state=0)
    matrix, labels = sparse.hstack([matrix, matrix.tocsc()[:, :30]]), np.arange(400) % 3
    dense = MaxEntClassifier().fit(matrix.toarray(), labels)
    assert_allclose(MaxEntClassifier().fit(matrix, labels).coef_, dense.coef_, atol=1e-6)


def test_unseen_features_are_ignored():
    model = MaxEntClassifier().fit([{"u": 1}, {"v": 1}, {"u": 2, "word": "up"}], ["a", "b", "a"])
    assert model.vocabulary_ == {"u": 0, "v": 1, ("word", "up"): 2}
    scores = model.decision_function([{"u": 1}, {"u": 1, "new": 1, "word": "down"}, {}])
    assert_allclose(scores, model.intercept_ + model.coef_[0, 0] * np.array([1, 1, 0]))
    with pytest.raises(ValueError, match="fitted on mappings"):
        model.predict([[1, 0, 0]])
    with pytest.raises(ValueError, match="2 features"):
        model.fit(X, Y).predict([[1, 0]])


def test_extreme_scores_do_not_overflow():
    model = MaxEntClassifier().fit(X, Y)
    model.coef_, model.intercept_ = np.array([[-2000.0]]), np.zeros(1)
    assert_array_equal(model.predict_proba([[1]]), [[1, 0]])
    assert_array_equal(model.predict_log_proba([[1]]), [[0, -2000]])


@pytest.mark.parametrize(
    ("parameters", "data", "message"),
    [
        ({}, (X, ["a"] * 8), "one class, 'a'"),
        ({"class_weight": {"a": 0}}, (X, Y, [1, 1, 1, 0, 1, 0, 0, 0]), "class_weight is 0"),
        ({}, (X, Y, np.ones((8, 1))), "scalar or 1-D"),
        ({}, (X, Y, [1, 1, -1, 1, 1, 1, 1, 1]), r"sample_weight\[2\] is -1"),
        ({}, (X, [*Y[1:], None]), "NoneType and str|Unknown label"),
        ({}, ([{"u": 1}, {"v": np.nan}], [0, 1]), "'v' is nan in row 1"),
        (
            {},
            (pd.DataFrame({"age": [1, np.nan]}, ["p", "q"]), [0, 1]),
            "NaN in row q, column 'age'",
        ),
        ({}, (sparse.csr_array([[0, 1], [np.inf, 0]]), [0, 1]), "inf in row 1, column 0"),
        ({"C": 0}, (X, Y), "C must be a positive number"),
        ({"l1_ratio": 2}, (X, Y), "l1_ratio"),
        ({"solver": "saga"}, (X, Y), "solver must be one of"),
    ],
)
def test_invalid_input_raises_and_preserves_previous_fit(parameters, data, message):
    model = MaxEntClassifier().fit(IRIS, SPECIES)
    with pytest.raises(ValueError, match=message):
        model.set_params(**parameters).fit(*data)
    assert model.score(IRIS, SPECIES) > 0.9


def test_path_matches_separate_fits():
    path = MaxEntClassifier().path(IRIS, SPECIES, [10, 0.01, 1])
    assert [model.C for model in path] == [10, 0.01, 1]
    for model in path:
        assert_allclose(model.coef_, MaxEntClassifier(model.C).fit(IRIS, SPECIES).coef_, atol=1e-6)


def test_grid_search_over_a_pipeline():
    grid = {"maxentclassifier__C": [0.001, 10]}
    search = GridSearchCV(make_pipeline(StandardScaler(), MaxEntClassifier()), grid, cv=3)
    assert search.fit(IRIS, SPECIES).best_params_ == {"maxentclassifier__C": 10}


@pytest.mark.parametrize("solver", ["gis", "iis", "sequential"])
def test_scaling_solver_matches_default(solver):
    model = MaxEntClassifier(solver=solver).fit(X - 0.3, Y)
    assert_allclose(model.coef_, MaxEntClassifier().fit(X - 0.3, Y).coef_, atol=1e-7)


def test_unconverged_fit_raises_unless_on_failure_is_last():
    rows, labels = [{"u": 1}, {"u": 1, "w": 1}, {"u": 1}, {"u": 1}], [0, 0, 1, 1]
    model = MaxEntClassifier(np.inf, solver="gis", max_steps=2, on_failure="last").fit(rows, labels)
    assert (model.status_, model.n_iter_) == (jaxent.Status.NOT_CONVERGED, 2)
    assert model.predict_proba([{"u": 1, "w": 1}])[0, 0] > 0.99
    with pytest.raises(jaxent.ConvergenceError):
        MaxEntClassifier(max_steps=1).fit(IRIS, SPECIES)


@pytest.mark.slow
def test_problem_supports_rates_batches_and_gradients():
    problem = MaxEntClassifier().problem(X, Y)
    row = jaxent.compare(problem, solvers="gis").table.loc["gis"]
    assert_allclose(row.observed_rate, jaxent.rate(problem).eigenvalue, atol=1e-3)

    def compute_coefficient(strength):
        ridge = strength * problem.penalty.ridge
        return jaxent.solve(problem.replace(penalty=jaxent.L2(ridge))).params[..., 0]

    coefficients = compute_coefficient(np.array([[0.999], [1], [1.001]]))
    assert_allclose(coefficients[1], MaxEntClassifier().fit(X, Y).coef_[0, 0], atol=1e-8)
    assert_allclose(
        jax.grad(compute_coefficient)(1.0), (coefficients[2] - coefficients[0]) / 0.002, rtol=1e-3
    )


@pytest.mark.parametrize("inputs", [pd.DataFrame(X, columns=["x"]), [{"x": str(x)} for x in X]])
def test_save_and_load_preserve_predictions_and_parameters(inputs, tmp_path):
    model = MaxEntClassifier(2, solver=jaxent.Newton()).fit(inputs, pd.Series(Y))
    jaxent.save(model, tmp_path / "model")
    loaded = jaxent.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert_array_equal(loaded.predict(inputs), model.predict(inputs))
    assert_array_equal(loaded.predict_proba(inputs), model.predict_proba(inputs))


def test_only_estimator_requires_scikit_learn():
    script = (
        "import sys; sys.modules['sklearn'] = None; import jaxent; "
        "jaxent.fit_conditional; jaxent.MaxEntClassifier"
    )
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "pip install 'jaxent[sklearn]'" in errors


def load_attachments(split, max_ngram_size):
    path = shared.get_path(f"data/classify/ppattach_{split}.tsv.gz")
    frame = pd.read_csv(path, sep="\t", quoting=3, na_filter=False, dtype=str)
    slots = [
        c for size in range(max_ngram_size) for c in itertools.combinations(range(4), size + 1)
    ]
    words = frame[["v", "n1", "p", "n2"]].to_numpy().tolist()
    return [{c: " ".join(row[i] for i in c) for c in slots} for row in words], frame.label


@pytest.mark.parametrize(
    ("name", "max_ngram_size"), [("ppattach_unigram", 1), ("ppattach_ngram", 4)]
)
@pytest.mark.slow
def test_pp_attachment_matches_reference(name, max_ngram_size):
    data = {
        split: load_attachments(split, max_ngram_size) for split in ("training", "devset", "test")
    }
    references = shared.load_json("data/reference.json")["classify"][name]
    for intercept, key in ((False, "no_intercept"), (True, "with_intercept")):
        model, reference = MaxEntClassifier(1, intercept).fit(*data["training"]), references[key]
        losses = {
            split: log_loss(labels, model.predict_proba(rows))
            for split, (rows, labels) in data.items()
        }
        norm = np.linalg.norm(model.coef_)
        assert model.n_features_in_ == references["n_features"]
        assert_allclose(norm, reference["coef_l2_norm"], rtol=1e-7)
        assert_allclose(model.intercept_, reference.get("intercept", 0), atol=1e-6)
        objective = losses["training"] * references["n_train"] + norm**2 / 2
        assert_allclose(objective, reference["objective"], rtol=1e-11)
        for split in ("devset", "test"):
            assert_allclose(losses[split], reference[split]["mean_log_loss"], rtol=1e-7)
            assert_allclose(model.score(*data[split]), reference[split]["accuracy"])


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_class_without_weight_has_probability_zero(absent, class_weight):
    mask = absent != SPECIES
    model = MaxEntClassifier(class_weight=class_weight).fit(IRIS, SPECIES, mask)
    expected = MaxEntClassifier(class_weight=class_weight).fit(IRIS[mask], SPECIES[mask])
    inputs = np.vstack([IRIS, 1e6 * IRIS, -1e6 * IRIS])
    probabilities = model.predict_proba(inputs)
    assert_array_equal(probabilities[:, absent], 0)
    assert_allclose(np.delete(probabilities, absent, 1), expected.predict_proba(inputs), atol=1e-9)
    assert np.isfinite(model.decision_function(inputs)).all()


@pytest.mark.parametrize(("class_count", "label"), [(2, 0), (2, 1), (3, 1)])
def test_only_class_with_weight_has_probability_one(class_count, label):
    labels = SPECIES % class_count
    model = MaxEntClassifier().fit(IRIS, labels, labels == label)
    assert_array_equal(model.predict_proba(IRIS[:1]), np.eye(class_count)[[label]])
    with pytest.raises(ValueError, match="only one class has a positive weight"):
        model.problem(IRIS, labels, labels == label)


@pytest.mark.parametrize("weight", [2, np.float32(2), ["2"] * 150, pd.array([2] * 150, "Int64")])
def test_sample_weight_formats(weight):
    expected = MaxEntClassifier(C=2).fit(IRIS, SPECIES).coef_
    assert_allclose(MaxEntClassifier().fit(IRIS, SPECIES, weight).coef_, expected, atol=1e-8)


@pytest.mark.parametrize("ensemble", [BaggingClassifier, AdaBoostClassifier])
def test_ensemble_with_rare_class(ensemble):
    inputs, labels = IRIS[:101], SPECIES[:101]
    model = ensemble(MaxEntClassifier(C=100), n_estimators=6, random_state=0).fit(inputs, labels)
    assert_allclose(model.predict_proba(inputs).sum(axis=1), 1)
    assert model.score(inputs, labels) > 0.98


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.path(X, Y, "1"), "Cs must be a list"),
        (lambda model: model.path(X, Y, np.array(1.0)), "Cs must be a list"),
        (lambda model: jax.jit(model.predict_proba)(X), "X must be concrete"),
        (lambda model: jax.jit(lambda x: model.predict([[x]]))(1.0), "X must be concrete"),
        (
            lambda model: jax.jit(lambda w: model.fit(X, Y, w))(np.ones(8)),
            "sample_weight must be concrete",
        ),
        (
            lambda model: jax.grad(lambda C: model.set_params(C=C).fit(X, Y))(1.0),
            "C must be concrete",
        ),
    ],
)
def test_invalid_call_names_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call(MaxEntClassifier().fit(X, Y))
