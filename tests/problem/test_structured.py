"""Margins, categories and stacks compared with their dense matrices."""

import itertools

import jax
import numpy as np
import pytest

from jaxent.problem.features.categories import Categories
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.margins import Margins
from jaxent.problem.features.stacked import Stacked

RNG = np.random.default_rng(0)


def make_categories(*sizes):
    return Categories(np.array([RNG.integers(np.prod(group), size=20) for group in sizes]), sizes)


def run_operations(features, params, masses, support):
    def compute_term(entry, mass, param):
        return entry * mass * param

    return (
        features.compute_scores(params),
        features.compute_masses(masses, params),
        *features.compute_masses_and_totals(masses, params),
        features.compute_totals(masses),
        features.compute_gram(masses),
        features.compute_gram_diagonal(masses),
        features.sum_entries(compute_term, (masses,), (params,)),
        *features.compute_extremes(support),
        features.compute_row_norms(),
    )


@pytest.mark.parametrize(
    "features",
    [
        Margins((2, 3, 1, 4), ((0, 3), (1,), (), (0, 1, 2), (1, 3))),
        Margins((2, 3, 4), ((0, 2), (1,), ())),
        Margins((20, 3, 2), ((0, 2), (1,), (0,), (0, 1))),
        Margins((2,) * 6, tuple(itertools.combinations(range(6), 2))),
        Margins((40, 2, 2), ((0, 1), (0, 2), (1, 2), (0,))),
        make_categories((2, 3)),
        make_categories((2, 3), (4,), (2, 2, 2), (3,), (5,)),
        make_categories((2, 3), (300,)),
        Stacked((make_categories((2, 3), (4,)), Dense(RNG.normal(size=(20, 2))))),
    ],
    ids=[
        "scanned",
        "unrolled",
        "scattered",
        "pairs",
        "long axis",
        "one group",
        "five groups",
        "wide",
        "stacked",
    ],
)
def test_every_operation_matches_the_dense_matrix(features):
    matrix, rng = features.to_scipy().toarray(), np.random.default_rng(1)
    assert matrix.shape == features.shape
    state_count, feature_count = matrix.shape
    arguments = rng.normal(size=feature_count), rng.random(state_count), np.arange(state_count) < 2
    with jax.enable_x64(True):
        results, references = (
            jax.jit(run_operations)(variant, *arguments) for variant in (features, Dense(matrix))
        )
    for actual, expected in zip(results, references, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert sum(block.shape[1] for block in features.split_blocks()) == feature_count


def test_margin_sums_over_the_other_axes():
    table = np.arange(24.0).reshape(2, 3, 4)
    matrix = Margins(table.shape, ((0, 2), (1,))).to_scipy()
    np.testing.assert_array_equal(table.ravel() @ matrix, [*table.sum(1).flat, *table.sum((0, 2))])
