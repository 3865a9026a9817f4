import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy.stats import chisquare

import jaxent
from tests.joint_tables import CYCLE, CYCLE_SHAPE, make_marginals, make_table, seeds, sum_table

AGE_SEX = pd.DataFrame(
    [[30, 20], [10, 40]], pd.Index(["young", "old"], name="age"), pd.Index(["f", "m"], name="sex")
)
SEX_JOB = {("f", "yes"): 30, ("f", "no"): 10, ("m", "yes"): 15, ("m", "no"): 45}
PEOPLE = {("age", "sex"): AGE_SEX, ("sex", "job"): SEX_JOB}
AGE_JOB = [[0.275, 0.225], [0.175, 0.325]]


@pytest.fixture(scope="module")
def model():
    return jaxent.fit_marginals(make_marginals(make_table(0, zero_fraction=0.5)))


def count_rows(frame):
    cells = np.ravel_multi_index(frame[[0, 1, 2, 3]].to_numpy().T, CYCLE_SHAPE)
    return np.bincount(cells, minlength=np.prod(CYCLE_SHAPE)).reshape(CYCLE_SHAPE)


@pytest.mark.parametrize(
    "table",
    [
        AGE_SEX,
        AGE_SEX.T,
        AGE_SEX.T.rename_axis(index=None),
        AGE_SEX.rename_axis(index=None, columns=None),
        AGE_SEX.stack(),
        AGE_SEX.stack().swaplevel(),
        AGE_SEX.stack().rename("n").reset_index(),
        AGE_SEX.stack().to_dict(),
    ],
)
def test_labelled_forms_give_same_model(table):
    model = jaxent.fit_marginals(PEOPLE | {("age", "sex"): table})
    assert model.levels["age"].tolist() == ["young", "old"]
    np.testing.assert_allclose(model.compute_marginal(("age", "job")), AGE_JOB)
    assert model.tabulate_marginal(("job", "age"))["no", "old"] == pytest.approx(0.325)


def test_rows_give_same_model_as_their_counts():
    rows = jaxent.fit_marginals(PEOPLE).sample(200).assign(unused=1.5)
    rows["age"] = pd.Categorical(rows.age, ["young", "middle", "old"], ordered=True)
    attribute_sets = [("age", "sex"), ("sex", "job")]
    model = jaxent.fit_marginals(rows, attribute_sets)
    counted = jaxent.fit_marginals({key: rows.value_counts(list(key)) for key in attribute_sets})
    assert model.attributes == ("age", "sex", "job")
    assert model.levels["job"].tolist() == ["no", "yes"]
    assert model.sample(3).age.dtype == rows.age.dtype
    np.testing.assert_allclose(model.compute_marginal("age"), [0.5, 0, 0.5])
    np.testing.assert_allclose(model.compute_log_prob(rows), counted.compute_log_prob(rows))


def test_unmeasured_attribute_is_uniform_apart_from_zeros():
    model = jaxent.fit_marginals(
        PEOPLE, levels={"pension": [False, True]}, zeros={("age", "pension"): [("young", True)]}
    )
    np.testing.assert_allclose(model.compute_marginal(("age", "pension")), [[0.5, 0], [0.25, 0.25]])
    assert model.status == jaxent.Status.CONVERGED


def test_conditional_matches_joint(model):
    selected = model.compute_marginal(range(4))[:, [0, 2], :, 1].sum(0)
    actual = model.compute_marginal((2, 0), given={1: [0, 2], 3: 1})
    np.testing.assert_allclose(actual, selected.T / selected.sum())
    rows = model.sample(50, given={1: [0, 2], 3: 1})
    assert (set(rows[1]), set(rows[3])) == ({0, 2}, {1})


def test_impossible_condition_is_rejected():
    model = jaxent.fit_marginals({("a", "b"): [[1, 0], [1, 1]], "c": [1, 2]})
    with pytest.raises(ValueError, match="probability 0"):
        model.compute_marginal("c", given={"a": 0, "b": 1})


def test_independent_rows_have_multinomial_counts(model):
    probs = model.compute_marginal(range(4))
    counts = [count_rows(model.sample(2000, seed, method="independent")) for seed in range(40)]
    statistics = [chisquare(c[probs > 0], 2000 * probs[probs > 0]).statistic for c in counts]
    assert np.mean(statistics) == pytest.approx(np.count_nonzero(probs) - 1, rel=0.15)


@settings(max_examples=10)
@given(seeds)
def test_rounded_rows_follow_marginals(model, seed):
    rows = model.sample(10_000, seed)
    for scope in CYCLE:
        errors = sum_table(count_rows(rows), scope) - 10_000 * model.compute_marginal(scope)
        assert abs(errors).max() < 6
    assert np.isfinite(model.compute_log_prob(rows)).all()
    pd.testing.assert_frame_equal(rows, model.sample(10_000, seed))


def test_rounded_rows_are_unbiased(model):
    probs, rng = model.compute_marginal(range(4)), np.random.default_rng(0)
    counts = count_rows(pd.concat([model.sample(3, rng) for _ in range(600)]))
    assert chisquare(counts[probs > 0], 1800 * probs[probs > 0]).pvalue > 0.01


def test_sample_size_defaults_to_total(model):
    assert len(model.sample()) == model.total
    assert model.sample(0).shape == (0, 4)
    assert len(jaxent.fit_marginals({"a": [0.5, 0.5]}, total=7).sample()) == 7


def test_saved_model_gives_same_results(tmp_path):
    model = jaxent.fit_marginals(PEOPLE)
    jaxent.save(model, tmp_path / "model.npz")
    loaded = jaxent.load(tmp_path / "model.npz")
    pd.testing.assert_frame_equal(loaded.sample(20), model.sample(20))
    assert loaded.entropy == model.entropy
    assert jaxent.fit_marginals(PEOPLE, init=loaded).steps == 0
    assert jaxent.solve(loaded.problem).success


def test_version_1_file_gives_same_probabilities():
    model = jaxent.load(Path(__file__).parents[1] / "stored/marginals-version-1.npz")
    np.testing.assert_allclose(model.compute_marginal(("age", "job")), AGE_JOB)
    np.testing.assert_allclose(jaxent.solve(model.problem).masses, model.solution.masses)


def test_divergence_is_from_uniform_joint(model):
    expected = np.log(np.prod(CYCLE_SHAPE)) - model.entropy
    assert model.solution.divergence == pytest.approx(expected)


def test_oversized_tree_names_clique_and_causes():
    cycle = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a")]
    marginals = dict.fromkeys([*cycle, ("d", "leaf")], np.ones((400, 400)))
    with pytest.raises(
        ValueError, match=r"clique is \w × \w × \w, with 64,000,000 cells"
    ) as raised:
        jaxent.fit_marginals(marginals)
    assert all(" × ".join(pair) in str(raised.value) for pair in cycle)
    assert "leaf" not in str(raised.value)


def test_astronomical_tree_is_rejected_before_counting():
    rows, levels = pd.DataFrame(np.zeros((1, 60), int)), dict.fromkeys(range(60), 10**6)
    with pytest.raises(ValueError, match=r"1.00e\+360 cells"):
        jaxent.fit_marginals(rows, list(itertools.combinations(range(60), 2)), levels=levels)


def test_measured_size_matches_fitted_tree(model):
    assert jaxent.measure_tree(CYCLE, model.levels) == model.tree_size


@pytest.mark.parametrize(
    ("marginals", "options", "message"),
    [
        ({}, {}, "non-empty dict"),
        (np.ones((2, 2)), {}, "non-empty dict"),
        (AGE_SEX, {}, "together with attribute_sets"),
        (AGE_SEX, {"attribute_sets": ["g"]}, "no column 'g'"),
        (AGE_SEX, {"attribute_sets": ("f", "m")}, "For one marginal"),
        (AGE_SEX, {"attribute_sets": ["f"], "noise": 1}, "no privacy protection"),
        (pd.DataFrame({"a": ["x", None]}), {"attribute_sets": ["a"]}, "missing value for a"),
        ({("a", "a"): np.eye(2)}, {}, "distinct attributes"),
        ({frozenset("ab"): np.eye(2)}, {}, "no order"),
        ({("a", "b"): np.ones(4)}, {}, "axis for each"),
        ({("a", "b"): np.ones((2, 3)), ("b", "c"): np.ones((2, 3))}, {}, "transposed"),
        ({"a": [1, np.nan]}, {"noise": 1}, "has nan at a=1"),
        ({"a": [3, -1]}, {}, "Only noisy counts may be negative"),
        ({"a": [0, 0]}, {}, "0 everywhere"),
        ({"a": [1, 2], "b": [2, 2]}, {}, "in total, the marginal of a gives 3"),
        (
            PEOPLE | {"sex": {"f": 50, "m": 50}},
            {},
            "for sex='f', the marginal of age × sex gives 40",
        ),
        (PEOPLE | {"sex": {"F": 40, "m": 60}}, {"noise": 1}, "no entry for sex='F'"),
        (PEOPLE | {"sex": [40, 60]}, {}, "give their order in levels"),
        (PEOPLE, {"levels": {"sex": ["f", "x"]}}, "sex='m', which is not among the levels"),
        (PEOPLE, {"levels": {"sex": ["f", "m", "f"]}}, "no duplicates"),
        ({"a": pd.Series([1, 2], ["x", "x"])}, {}, "a='x' more than once"),
        ({("a", "b"): pd.Series([1, 2])}, {}, "each with 2 labels"),
        ({"a": {"x": 1, "y": 2, "All": 3}}, {}, "a='All' is the sum"),
        (PEOPLE, {"total": 90}, "marginals sum to 100"),
        (PEOPLE, {"total": -1}, "total must be positive"),
        (PEOPLE, {"noise": -1}, "not negative"),
        (PEOPLE, {"noise": [1, 2, 3]}, "each of the 2 marginals"),
        (PEOPLE, {"noise": {("sex", "age"): 1}}, "no entry for the marginal of sex × job"),
        (PEOPLE, {"noise": 1, "smoothing": 0}, "smoothing must be positive"),
        (PEOPLE, {"noise": 1, "prior": "flat"}, "prior must be one of"),
        ({"a": [-3, 1]}, {"noise": 5}, "pass a positive total"),
        (PEOPLE, {"zeros": {"height": [1]}}, "zeros names 'height'"),
        (PEOPLE, {"zeros": {("age", "sex"): np.eye(2)}}, "boolean NumPy array"),
        (PEOPLE, {"zeros": {"sex": ["f", "m"]}}, "excludes every joint state"),
        (PEOPLE, {"memory_limit": 100}, "above the memory limit"),
        (PEOPLE, {"memory_limit": "1GB"}, "memory_limit must be"),
    ],
)
def test_malformed_fit_names_cause(marginals, options, message):
    with pytest.raises(ValueError, match=message):
        jaxent.fit_marginals(marginals, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.compute_marginal("x"), "attributes are 0, 1, 2, 3"),
        (lambda model: model.compute_marginal(0, given={1: 7}), "given has 1=7"),
        (lambda model: model.compute_log_prob([0, 0, 0, 0]), r"rows has shape \(4,\)"),
        (lambda model: model.compute_log_prob([[0, 0, 0, -1]]), "rows has 3=-1"),
        (lambda model: model.compute_log_prob(pd.DataFrame({0: [0]})), "no column 1"),
        (lambda model: model.sample(-1), "row_count must be"),
        (lambda model: model.sample(10**12), "at most"),
        (lambda model: model.sample(1, method="iid"), "method must be"),
    ],
)
def test_malformed_query_names_cause(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)
