import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxent
from jaxent import InfeasibleError, Status

SAMPLE = pd.DataFrame({"row": list("aabb"), "column": list("uvuv")}, index=[9, 8, 7, 6])
TARGETS = {"row": {"a": 3, "b": 1}, "column": {"u": 3, "v": 1}}


def make_survey(seed, low=0.5, high=2.0):
    """Return a sample, and targets that are feasible with ratios between `low` and `high`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {name: np.arange(60) % size for name, size in zip("abc", (2, 3, 5), strict=True)}
    )
    frame = frame.assign(x=rng.normal(size=60), d=rng.lognormal(size=60))
    true_weights = frame.d * np.exp(frame.x + frame.a - frame.b * rng.random()).clip(low, high)
    targets = {name: true_weights.groupby(frame[name]).sum() for name in "abc"}
    return frame, {**targets, "x": true_weights @ frame.x}


@pytest.mark.parametrize("targets", [{"f": 60, "m": 40}, pd.Series({"m": 40, "f": 60})])
@pytest.mark.parametrize("dtype", [object, "str", "string", "category"])
def test_targets_are_matched_by_label(targets, dtype):
    frame = pd.DataFrame({"sex": ["m", "f", "f"]}, index=["z", "x", "y"], dtype=dtype)
    expected = pd.Series([40.0, 30, 30], frame.index, name="weight")
    pd.testing.assert_series_equal(jaxent.rake(frame, {"sex": targets}).weights, expected)


@pytest.mark.parametrize(
    "labels",
    [[1, 0], [-3, 10**12], [True, False], [0.5, 2.0], list(pd.date_range("2020", periods=2))],
)
def test_non_string_labels_are_matched(labels):
    first, second = labels
    result = jaxent.rake({"v": [first, second, second]}, {"v": {second: 6, first: 4}})
    np.testing.assert_allclose(result.weights, [4, 3, 3])


def test_equal_strings_at_distinct_addresses_are_one_level():
    for row_count in (10, 2000):
        column = [f"level {i % 2}" for i in range(row_count)]
        result = jaxent.rake({"v": column}, {"v": {"level 0": row_count, "level 1": 2 * row_count}})
        np.testing.assert_allclose(result.weights, [2, 4] * (row_count // 2))


@pytest.mark.parametrize("weights", ["d", [1, 3, 2], pd.Series([2, 3, 1], [2, 1, 0])])
def test_design_weights_are_applied_and_frame_is_not_mutated(weights):
    frame = pd.DataFrame({"v": list("aab"), "d": [1, 3, 2]})
    before = frame.copy()
    np.testing.assert_allclose(
        jaxent.rake(frame, {"v": {"a": 8, "b": 2}}, weights).weights, [2, 6, 2]
    )
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (None, [2.25, 0.75, 0.75, 0.25]),
        ((None, 2.1), [2.1, 0.9, 0.9, 0.1]),
        ((0.4, np.inf), [2.4, 0.6, 0.6, 0.4]),
    ],
)
def test_bounds_limit_weight_ratios(bounds, expected):
    np.testing.assert_allclose(jaxent.rake(SAMPLE, TARGETS, None, bounds).weights, expected, 1e-8)


def test_infeasible_upper_bound_raises():
    with pytest.raises(InfeasibleError, match=r"row=.*column=.*between 0 and 1.9"):
        jaxent.rake(SAMPLE, TARGETS, bounds=(0, 1.9))


@pytest.mark.parametrize(
    "bounds", [2.0, (2, 1), (-1, 2), (0, np.nan), (0, 1, 2), (0, [2, 2, 2, 2]), "ab"]
)
def test_invalid_bounds_raise(bounds):
    with pytest.raises(ValueError, match="bounds must be"):
        jaxent.rake(SAMPLE, TARGETS, bounds=bounds)


@given(st.integers(0, 2**32), st.booleans())
def test_feasible_targets_are_satisfied_within_bounds(seed, has_numeric_target):
    frame, targets = make_survey(seed)
    targets = targets if has_numeric_target else {name: targets[name] for name in "abc"}
    weights = jaxent.rake(frame, targets, "d", (0.49, 2.01)).weights
    assert (weights >= 0.49 * frame.d).all()
    assert (weights <= 2.01 * frame.d).all()
    for name, target in targets.items():
        actual = weights @ frame.x if name == "x" else weights.groupby(frame[name]).sum()
        np.testing.assert_allclose(actual, target, rtol=1e-8, atol=1e-7)


def test_empty_level_is_feasible_only_with_zero_target():
    frame = {"v": ["a", "b"]}
    with pytest.raises(InfeasibleError, match=r"v='c'.*none of the design weight"):
        jaxent.rake(frame, {"v": {"a": 4, "b": 4, "c": 2}})
    result = jaxent.rake(frame, {"v": {"a": 4, "b": 4, "c": 0}})
    assert result.status == Status.CONVERGED
    np.testing.assert_allclose(result.weights, [4, 4])


def test_inconsistent_totals_raise_unless_rescaled():
    targets = {"row": {"a": 40, "b": 60}, "column": {"u": 50, "v": 51}}
    with pytest.raises(InfeasibleError, match="row totals 100, but column totals 101"):
        jaxent.rake(SAMPLE, targets)
    assert jaxent.rake(SAMPLE, targets, rescale=True).weights.sum() == pytest.approx(100)
    assert jaxent.rake(SAMPLE, targets, total=3e8).weights.sum() == pytest.approx(3e8)


def test_crossed_margin_accepts_dict_series_and_frames():
    cells = {("b", "v"): 4, ("a", "u"): 1, ("a", "v"): 2, ("b", "u"): 3}
    series = pd.Series(cells).rename_axis(["row", "column"])
    for form in (cells, series, series.swaplevel(), series.unstack().T, series.reset_index()):
        np.testing.assert_allclose(
            jaxent.rake(SAMPLE, {("row", "column"): form}).weights, [1, 2, 3, 4]
        )


@pytest.mark.parametrize(
    ("changes", "targets", "message"),
    [
        (
            {"row": list("aabc")},
            TARGETS,
            "row 6 of the sample has row='c', which has no target",
        ),
        ({"row": ["a", None, "b", "b"]}, TARGETS, "row 8 of the sample has no value for row"),
        ({"row": [1, 1, 2, 2]}, {"row": {"1": 2, "2": 2}}, "row=1, .* are for '1', '2'"),
        ({"d": [1, 1, np.nan, 1]}, TARGETS, "weights has nan at row 7"),
        ({"d": [1, 1, 1, -1]}, TARGETS, "weights has -1.0 at row 6"),
        ({"x": [1, None, 1, 1]}, {"x": 3}, "column 'x' has nan at row 8"),
        ({}, {"row": {"a": -1, "b": 5}}, "targets has -1.0 at row='a'"),
        ({}, {"row": pd.Series([1, 2, 3], list("aba"))}, "row='a' more than once"),
        ({}, {("row", "column"): {("a", "u"): 1, ("b", "v"): 1}}, "row 8 .* row='a', column='v'"),
        ({}, {"row": 4}, "column 'row', whose target is not a dict"),
        ({}, {"d": [1, 3]}, "must be a dict of totals by level"),
        ({}, {"Row": {"a": 1}}, "no column 'Row' among 'row'"),
    ],
)
def test_invalid_input_raises_descriptive_error(changes, targets, message):
    with pytest.raises(ValueError, match=message):
        jaxent.rake(SAMPLE.assign(d=1).assign(**changes), targets, "d")


def test_batch_elements_fail_independently():
    targets = {**TARGETS, "row": {"a": np.array([3, 2, 2]), "b": np.array([1, 2, 3])}}
    result = jaxent.rake(SAMPLE, targets)
    assert list(result.status) == [0, 0, Status.INFEASIBLE]
    expected = [[2.25, 0.75, 0.75, 0.25], [1.5, 0.5, 1.5, 0.5], [np.nan] * 4]
    np.testing.assert_allclose(result.weights, expected)


@pytest.mark.parametrize("bounds", [(None, 1.5), (0.7, None)])
def test_jitted_gradient_matches_finite_difference(bounds):
    frame, targets = make_survey(0, 0.8, 1.4)
    outcome = np.cos(np.arange(60))

    def estimate_total(total, design):
        return jaxent.rake(frame, {"a": targets["a"], "x": total}, design, bounds).values @ outcome

    total, design, perturbation = targets["x"], frame.d.to_numpy(), 1e-6 * np.sin(np.arange(60))
    total_gradient, design_gradient = jax.jit(jax.grad(estimate_total, (0, 1)))(total, design)
    baseline = estimate_total(total, design)
    assert total_gradient == pytest.approx(
        (estimate_total(total + 1e-6, design) - baseline) / 1e-6, rel=2e-3
    )
    assert design_gradient @ perturbation == pytest.approx(
        estimate_total(total, design + perturbation) - baseline, rel=2e-3
    )


@pytest.mark.parametrize("solver", ["sequential", "iis"])
def test_scaling_solvers_match_newton(solver):
    frame, targets = make_survey(0)
    actual = jaxent.rake(frame, targets, "d", solver=solver).weights
    np.testing.assert_allclose(actual, jaxent.rake(frame, targets, "d").weights, rtol=1e-7)


def test_observed_rate_matches_predicted_rate():
    problem = jaxent.rake(SAMPLE, TARGETS, [9, 1, 1, 9]).problem
    row = jaxent.compare(problem, solvers=["sequential"]).table.loc["sequential"]
    assert row.observed_rate == pytest.approx(row.predicted_rate, rel=1e-3)


def test_save_and_load_preserve_weights_and_report(tmp_path):
    frame, targets = make_survey(0)
    result = jaxent.rake(frame, targets, "d")
    jaxent.save(result, tmp_path / "weights")
    loaded = jaxent.load(tmp_path / "weights")
    pd.testing.assert_series_equal(loaded.weights, result.weights)
    assert repr(loaded.report()) == repr(result.report())
