import itertools
import math

import numpy as np
import pytest
from scipy import stats

from jaxent import algebra
from tests.algebra.problems import NO_THREE_WAY


def assert_close(result, expected):
    assert result.standard_error < 0.01
    assert abs(result.p_value - expected) < 4 * result.standard_error


def compute_p_value_by_enumeration(tables, observed, statistic=None):
    """Compute the exact p-value from `tables`, all the tables with the observed margins."""

    def compute_weight(table):
        return 1 / math.prod(map(math.factorial, np.ravel(table)))

    statistic = statistic or (lambda table: -math.log(compute_weight(table)))
    extreme = [t for t in tables if statistic(t) >= statistic(observed) - 1e-9]
    return sum(map(compute_weight, extreme)) / sum(map(compute_weight, tables))


@pytest.mark.parametrize(
    "table",
    [[[3, 1], [1, 3]], [[8, 2], [1, 5]], [[2, 7], [8, 2]], [[50200, 49900], [49900, 50100]]],
)
def test_p_value_matches_fisher_exact(table):
    assert_close(algebra.exact_test(table), stats.fisher_exact(table).pvalue)


@pytest.mark.parametrize("statistic", ["probability", "x2", "g2"])
def test_p_value_matches_enumeration_for_each_statistic(statistic):
    observed = np.array([[5, 1, 2], [1, 4, 3]])
    columns = observed.sum(axis=0)
    rows = [row for row in itertools.product(*(range(n + 1) for n in columns)) if sum(row) == 8]
    tables = [np.array([row, columns - row]) for row in rows]
    power = {"x2": 1, "g2": 0}.get(statistic)

    def compute_divergence(table):
        return stats.chi2_contingency(table, lambda_=power).statistic

    expected = compute_p_value_by_enumeration(
        tables, observed, None if power is None else compute_divergence
    )
    padded = np.insert(observed, 1, 0, axis=0)
    assert_close(algebra.exact_test(padded, statistic=statistic), expected)


def test_p_value_matches_enumeration_without_three_way_interaction():
    observed = np.reshape([5, 1, 2, 4, 2, 3, 4, 2], (2, 2, 2))
    move = np.reshape([1, -1, -1, 1, -1, 1, 1, -1], (2, 2, 2))
    tables = [t for k in range(-9, 9) if (t := observed + k * move).min() >= 0]
    assert_close(
        algebra.exact_test(observed, NO_THREE_WAY), compute_p_value_by_enumeration(tables, observed)
    )


def test_single_table_fibre_gives_one_and_seed_is_reproducible():
    assert algebra.exact_test([[3, 0], [4, 0]]).p_value == 1
    first, repeated, other = (algebra.exact_test([[3, 1], [1, 3]], seed=s) for s in (1, 1, 2))
    assert first == repeated != other


def test_invalid_counts_raise():
    with pytest.raises(ValueError, match="non-negative integers"):
        algebra.exact_test([[1, "1/2"], [2, 3]])
    with pytest.raises(ValueError, match="prior is 0"):
        algebra.exact_test([[1, 1], [2, 3]], prior=[0, 1, 1, 1])
