import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxent
from jaxent.models.tables.degrees_of_freedom import compute_df_on_support
from jaxent.problem.features.margins import Margins
from tests import shared

REFERENCE = shared.load_json("data/reference.json", {}).get("tables", {})
COUNTS = np.array([[10, 20], [30, 25]])


@pytest.mark.parametrize("name", REFERENCE)
def test_statistics_match_r_loglin(name):
    reference = REFERENCE[name]
    frame = pd.read_csv(shared.get_path(f"data/{reference['data']}"))
    variables = list(frame.columns[:-1])
    two_way = jaxent.loglinear(frame, itertools.combinations(variables, 2))
    for model, expected in (
        (two_way, reference["two_way"]),
        (jaxent.loglinear(frame, variables), reference["independence"]),
    ):
        assert (model.g2, model.x2) == pytest.approx((expected["G2"], expected["X2"]), rel=1e-8)
        assert model.nominal_df == expected["df"]
        assert model.df == expected.get("df_adjusted", expected["df"])
        assert model.p_value == pytest.approx(stats.chi2.sf(model.g2, model.df))
        assert model.values.sum() == pytest.approx(reference["total"])
    fitted = pd.read_csv(shared.get_path(f"data/{reference['two_way']['fitted']}")).fitted_two_way
    np.testing.assert_allclose(two_way.table["count"], fitted, rtol=1e-8)
    assert (two_way.values == 0).sum() == reference["two_way"].get("zero_fitted_cells", 0)


def test_independence_model_matches_chi_squared_test():
    model, reference = jaxent.loglinear(COUNTS, [0, 1]), stats.chi2_contingency(COUNTS, False)
    np.testing.assert_allclose(model.table, reference.expected_freq)
    assert (model.x2, model.df) == pytest.approx((reference.statistic, 1))
    assert (model.residuals() ** 2).sum() == pytest.approx(model.x2)
    assert (model.residuals("deviance") ** 2).sum() == pytest.approx(model.g2)
    np.testing.assert_allclose(model.residuals("response"), COUNTS - reference.expected_freq)


@pytest.mark.slow
def test_boundary_with_positive_margins_reduces_df():
    counts = np.array([0, 3, 4, 5, 6, 7, 8, 0]).reshape(2, 2, 2)
    model = jaxent.loglinear(counts, [(0, 1), (0, 2), (1, 2)])
    np.testing.assert_allclose(model.table, counts, rtol=1e-8)
    assert (model.status, model.nominal_df, model.df, model.p_value) == (1, 1, 0, 1)


def test_structural_zero_reduces_df_and_rejects_positive_count():
    model = jaxent.loglinear([[0, 5], [3, 4]], [0, 1], start=[[0, 1], [1, 1]])
    assert (model.g2, model.df) == pytest.approx((0, 0), abs=1e-9)
    with pytest.raises(ValueError, match="start is 0 at axis 0=0, axis 1=0"):
        jaxent.loglinear(COUNTS, [0, 1], start=[[0, 1], [1, 1]])


def test_missing_row_has_zero_count(tmp_path):
    counts = pd.DataFrame({"a": list("xxy"), "b": list("uvu")}).value_counts()
    jaxent.save(jaxent.loglinear(counts, ["a", "b"]), tmp_path / "model")
    model = jaxent.load(tmp_path / "model")
    assert model.table["y", "v"] == pytest.approx(1 / 3)
    assert model.residuals("response")["y", "v"] == pytest.approx(-1 / 3)


@given(st.integers(0, 2**32), st.floats(0.1, 1))
def test_df_equals_support_size_minus_design_rank(seed, support_fraction):
    features = Margins((3, 4, 2, 3), ((0, 1), (1, 2), (0, 2), (3,)))
    support = np.random.default_rng(seed).random(72) < support_fraction
    support[0] = True
    rank = np.linalg.matrix_rank(features.to_scipy().toarray()[support])
    assert compute_df_on_support(features, support) == support.sum() - rank


def test_statistics_are_computed_per_batch_element():
    model = jaxent.loglinear([COUNTS, 2 * COUNTS, [[0, 0], [1, 2]], [[3, -1], [2, 2]]], [0, 1], 1)
    g2 = jaxent.loglinear(COUNTS, [0, 1]).g2
    np.testing.assert_allclose(model.g2, [g2, 2 * g2, 0, np.nan], atol=1e-9)
    assert list(model.df[:3]) == [1, 1, 0]
    assert np.isnan(model.p_value[3])


def test_jitted_g2_gradient_matches_closed_form():
    def compute_statistics(counts):
        model = jaxent.loglinear(counts, [0, 1])
        return model.g2, (model.df, model.p_value)

    gradient, (df, p_value) = jax.jit(jax.grad(compute_statistics, has_aux=True))(COUNTS * 1.0)
    model = jaxent.loglinear(COUNTS, [0, 1])
    np.testing.assert_allclose(gradient, 2 * np.log(COUNTS / model.table), rtol=1e-3)
    assert (df, p_value) == pytest.approx((1, model.p_value), rel=1e-3)


def test_observed_rate_matches_predicted_rate():
    counts = np.array([30, 5, 7, 20, 4, 11, 9, 40]).reshape(2, 2, 2)
    problem = jaxent.loglinear(counts, [(0, 1), (0, 2), (1, 2)]).problem
    row = jaxent.compare(problem, solvers="sequential").table.loc["sequential"]
    assert row.observed_rate == pytest.approx(row.predicted_rate, abs=0.05)
