import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxent
from jaxent import InfeasibleError, Status

SEED = np.array([[1, 2], [3, 4]])
MARGINS = {(0,): [5, 5], (1,): [5, 5]}
EXPECTED_TABLE = np.array([[2.247449, 2.752551], [2.752551, 2.247449]])
LONG_FRAME = pd.DataFrame(
    {"n": [4, 1, 3, 2], "sex": ["m", "f", "m", "f"], "age": ["old", "young", "young", "old"]},
    index=[7, 5, 3, 1],
)
LABELLED_MARGINS = {"sex": {"f": 6, "m": 4}, "age": pd.Series({"young": 3, "old": 7})}


def compute_two_way_margins(table):
    return {(0, 1): table.sum(2), (0, 2): table.sum(1), (1, 2): table.sum(0)}


def test_integer_seed_is_not_truncated_or_mutated():
    seed = SEED.copy()
    result = jaxent.ipf(seed, MARGINS)
    np.testing.assert_allclose(result.table, EXPECTED_TABLE, atol=1e-6)
    np.testing.assert_array_equal(seed, SEED)
    assert repr(result).startswith("Table(status=CONVERGED")


def test_inconsistent_totals_raise_unless_rescaled():
    margins = {0: [40, 60], 1: [50, 51]}
    with pytest.raises(InfeasibleError, match=r"axis 0 totals 100, but .* axis 1 totals 101"):
        jaxent.ipf(SEED, margins)
    table = jaxent.ipf(SEED, margins, rescale=True).table
    np.testing.assert_allclose(table.sum(0), np.array([50, 51]) / 1.01)
    assert jaxent.ipf(SEED, {0: [40, 60], 1: [50, 50 + 5e-8]}).status == Status.CONVERGED
    assert jaxent.ipf(SEED, margins, on_failure="nan").status == Status.INFEASIBLE


def test_seed_that_satisfies_margins_is_unchanged():
    table = np.random.default_rng(0).random((2, 3, 4))
    np.testing.assert_allclose(
        jaxent.ipf(table, compute_two_way_margins(table)).table, table, rtol=1e-12
    )


def test_float32_round_off_in_margins_is_accepted():
    table = np.random.default_rng(0).random((2, 3, 4))
    fitted = jaxent.ipf(
        np.ones_like(table), compute_two_way_margins(table.astype(np.float32))
    ).table
    np.testing.assert_allclose(fitted.sum(0), table.sum(0), rtol=2e-6)


def test_inconsistent_overlapping_margins_raise():
    margins = {(0, 1): [[2, 3], [2, 3]], (0, 2): [[3, 3], [2, 2]]}
    with pytest.raises(InfeasibleError, match=r"axis 0=1, .* gives 5, but .* gives 4"):
        jaxent.ipf(np.ones((2, 2, 2)), margins)


def test_zero_target_gives_zero_cells():
    table = jaxent.ipf(np.ones((2, 2)), {(0,): [0, 10], (1,): [4, 6]}).table
    np.testing.assert_allclose(table, [[0, 0], [4, 6]])


def test_zero_implied_by_margins_has_boundary_status():
    result = jaxent.ipf([[1, 1], [1, 0]], {(0,): [1, 1], (1,): [1, 1]})
    assert result.status == Status.BOUNDARY
    np.testing.assert_allclose(result.table, [[0, 1], [1, 0]])


def test_structural_zeros_can_make_margins_infeasible():
    with pytest.raises(InfeasibleError, match=r"axis 0=\d.*axis 1=\d.*conflict"):
        jaxent.ipf([[1, 1], [1, 0]], {0: [1, 3], 1: [2, 2]})
    with pytest.raises(InfeasibleError, match=r"axis 0=1.*none of the seed"):
        jaxent.ipf([[1, 1], [0, 0]], MARGINS)


def test_bounds_limit_ratio_to_seed():
    table = jaxent.ipf(np.ones((2, 2)), {0: [3, 1], 1: [3, 1]}, bounds=(None, 2.1)).table
    np.testing.assert_allclose(table, [[2.1, 0.9], [0.9, 0.1]], atol=1e-8)


@given(st.integers(0, 2**32))
def test_fit_matches_margins_and_preserves_three_way_interaction(seed):
    start, true_table = np.random.default_rng(seed).lognormal(size=(2, 2, 3, 4))
    margins = {(0, 1): true_table.sum(2), (2, 0): true_table.sum(1).T, (1, -1): true_table.sum(0)}
    table = jaxent.ipf(start, margins).table
    for axis in range(3):
        np.testing.assert_allclose(table.sum(axis), true_table.sum(axis), rtol=1e-9)
    change = np.log(table / start)
    np.testing.assert_allclose(np.diff(np.diff(np.diff(change), axis=1), axis=0), 0, atol=1e-9)


def test_table_too_large_for_direct_solve_converges():
    start, true_table = np.random.default_rng(0).random((2, 10, 11, 12))
    result = jaxent.ipf(start, compute_two_way_margins(true_table))
    assert not result.problem.features.prefers_direct_solve
    assert result.status == Status.CONVERGED
    np.testing.assert_allclose(result.table.sum(0), true_table.sum(0), rtol=1e-9)


def test_labelled_result_has_input_form():
    expected = jaxent.ipf([[4, 3], [2, 1]], {0: [4, 6], 1: [7, 3]}).table.ravel()[[0, 3, 1, 2]]
    pd.testing.assert_frame_equal(
        jaxent.ipf(LONG_FRAME, LABELLED_MARGINS).table, LONG_FRAME.assign(n=expected)
    )
    series = LONG_FRAME.set_index(["sex", "age"]).n
    fitted = jaxent.ipf(series, LABELLED_MARGINS).table
    pd.testing.assert_series_equal(fitted, series * 0.0 + expected)
    pd.testing.assert_frame_equal(
        jaxent.ipf(series.unstack(), LABELLED_MARGINS).table, fitted.unstack()
    )


@pytest.mark.parametrize(("axis_name", "key"), [("sex", "sex"), (None, 0)])
def test_series_with_single_level_index_is_one_way_table(axis_name, key):
    seed = pd.Series({"f": 1.0, "m": 2.0}).rename_axis(axis_name)
    fitted = jaxent.ipf(seed, {key: {"m": 4, "f": 6}}).table
    pd.testing.assert_series_equal(fitted, pd.Series([6.0, 4.0], seed.index))


def test_missing_row_is_structural_zero():
    margins = {
        "sex": {"f": 6, "m": 4, "x": 0},
        "age": pd.DataFrame({"age": ["young", "old"], "t": [7, 3]}),
    }
    np.testing.assert_allclose(jaxent.ipf(LONG_FRAME.iloc[1:], margins).table.n, [3, 4, 3])


@pytest.mark.parametrize(
    ("seed", "margins", "message"),
    [
        ([[1, -1], [1, 1]], MARGINS, "seed has -1.0 at axis 0=0, axis 1=1"),
        ([[0, 0], [0, 0]], MARGINS, "seed is 0 everywhere"),
        (SEED, {0: [5, np.nan]}, "nan at axis 0=1"),
        (SEED, {0: [5, 5, 5]}, r"shape \(3,\), but the table needs \(2,\)"),
        (SEED, {2: [5, 5]}, "names 2, but the table's axes are 0, 1"),
        (SEED, {(0, 0): SEED}, "twice"),
        (SEED, [[5, 5], [5, 5]], "must be a dict"),
        (np.broadcast_to(1.0, (2**15, 2**15)), MARGINS, "the limit is"),
        (LONG_FRAME, {"sex": {"f": 6}}, "sex='m', which has no target"),
        (
            LONG_FRAME,
            {"sex": {"f": 6, "m": 3, "x": 1}},
            "sex='x' is 1, but the seed has no such cell",
        ),
        (LONG_FRAME, {"sex": [6, 4]}, "matched by label"),
        (LONG_FRAME, {"gender": {"f": 6}}, "no column 'gender'"),
        (LONG_FRAME.assign(m=1), LABELLED_MARGINS, "value="),
        (
            LONG_FRAME.assign(age="old"),
            LABELLED_MARGINS,
            "more than one row for sex='m', age='old'",
        ),
        (
            LONG_FRAME.assign(sex=["m", None, "m", "f"]),
            LABELLED_MARGINS,
            "row 5 of seed has no value for sex",
        ),
    ],
)
def test_invalid_input_raises_descriptive_error(seed, margins, message):
    with pytest.raises(ValueError, match=message):
        jaxent.ipf(seed, margins)


def test_batch_elements_fail_independently():
    seeds = np.stack([SEED, [[1, 1], [0, 0]], 3 * SEED, -SEED])
    result = jaxent.ipf(seeds, MARGINS, batch_ndim=1)
    assert list(result.status) == [0, Status.INFEASIBLE, 0, Status.INVALID]
    np.testing.assert_allclose(result.table[::2], [EXPECTED_TABLE, EXPECTED_TABLE], atol=1e-6)
    assert np.isnan(result.table[1::2]).all()


def test_jitted_gradient_matches_finite_difference():
    def fit_first_cell(seed, row_total):
        return jaxent.ipf(seed, {0: [row_total, 10 - row_total], 1: [5, 5]}).table[0, 0]

    seed_gradient, row_gradient = jax.jit(jax.grad(fit_first_cell, (0, 1)))(SEED * 1.0, 4.0)
    perturbation = np.array([[0, 1e-4], [0, 0]])
    baseline = fit_first_cell(SEED, 4)
    assert row_gradient == pytest.approx((fit_first_cell(SEED, 4.0001) - baseline) / 1e-4, rel=1e-3)
    assert seed_gradient[0, 1] == pytest.approx(
        (fit_first_cell(SEED + perturbation, 4) - baseline) / 1e-4, 1e-3
    )


def test_two_way_rate_equals_squared_correlation():
    result = jaxent.ipf(SEED, MARGINS)
    correlation = np.linalg.det(result.table) / 25
    rate = jaxent.rate(result.problem, solver="sequential")
    assert rate.eigenvalue == pytest.approx(correlation**2)


def test_save_and_load_preserve_labels(tmp_path):
    result = jaxent.ipf(LONG_FRAME, LABELLED_MARGINS)
    jaxent.save(result, tmp_path / "table")
    pd.testing.assert_frame_equal(jaxent.load(tmp_path / "table").table, result.table)
