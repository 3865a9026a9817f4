import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxent
from jaxent.models.tables.rounding import round_table
from jaxent.problem.features.margins import Margins


def round_with_margins(table, margin_axes, seed=None):
    features, rng = Margins(table.shape, margin_axes), seed and np.random.default_rng(seed)
    targets = table.ravel() @ features.to_scipy()
    return round_table(features, table.ravel(), targets, str, rng).reshape(table.shape)


@given(st.integers(0, 2**32), st.none() | st.integers(1, 9))
def test_rounding_preserves_margins_and_zeros(seed, rounding_seed):
    counts = np.random.default_rng(seed).poisson(3, (2, 3, 4))
    start = 1.0 * (counts > 0)
    fit = jaxent.ipf(start, {(0, 1): counts.sum(2), (0, 2): counts.sum(1), (1, 2): counts.sum(0)})
    rounded = fit.integers(rounding_seed)
    assert rounded.dtype == np.int64
    assert rounded.min() >= 0
    assert not rounded[counts == 0].any()
    for axis in range(3):
        np.testing.assert_array_equal(rounded.sum(axis), counts.sum(axis))


@pytest.mark.parametrize("seed", [None, 1])
def test_large_table_of_small_fractions_rounds_to_zero_or_one(seed):
    rounded = round_with_margins(np.full((100, 100), 0.05), ((0,), (1,)), seed)
    assert set(rounded.flat) == {0, 1}
    assert set(rounded.sum(0)) == set(rounded.sum(1)) == {5}


def test_random_rounding_is_approximately_unbiased():
    table = np.array([[0.2, 0.8, 1.0], [0.3, 0.1, 1.6], [0.5, 1.1, 0.4]])
    mean = np.mean(
        [round_with_margins(table, ((0,), (1,)), seed) for seed in range(1, 200)], axis=0
    )
    np.testing.assert_allclose(mean, table, atol=0.13)


def test_margins_without_integer_solution_raise():
    # No two of these four cells together cover each level of each axis exactly once.
    table = np.zeros((2, 2, 2))
    table[0, 0, 0] = table[1, 1, 0] = table[1, 0, 1] = table[0, 1, 1] = 0.5
    with pytest.raises(jaxent.InfeasibleError, match="no integer table"):
        round_with_margins(table, ((0,), (1,), (2,)))


def test_fractional_margins_raise():
    with pytest.raises(ValueError, match=r"axis 0=0\) is 2.5"):
        jaxent.ipf(np.ones((2, 2)), {0: [2.5, 1.5], 1: [2, 2]}).integers()
