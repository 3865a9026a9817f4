import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxent
from jaxent.problem.dual import Dual
from jaxent.problem.families.conditional import Choice
from jaxent.problem.features.by_class import ByClass
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.sparse import Sparse
from jaxent.problem.features.subsets import ContextFeatures, RowIndex
from jaxent.problem.subset_objective import SubsetObjective

CONTEXTS, COLUMNS, SUBSETS = 11, 8, 3


def make_matrix(rng, row_count):
    """Return a matrix with one full row, one empty row, and one entry in each other row."""
    mask = np.arange(COLUMNS) == rng.integers(COLUMNS, size=(row_count, 1))
    mask[0], mask[1] = True, False
    return rng.permutation(mask * rng.normal(size=mask.shape))


@jax.jit
def evaluate_subsets(problem, index, params, baseline, order):
    dual = Dual.from_problem(problem)
    features = ContextFeatures.from_features(problem.features, CONTEXTS, index)
    targets = problem.targets - features.compute_totals(baseline)
    objective = SubsetObjective.from_dual(dual, features, baseline, targets)
    points = jax.lax.map(lambda i: objective.select_contexts(i, SUBSETS).evaluate(params), order)
    return points, dual.evaluate(params)


@pytest.mark.parametrize(
    ("class_count", "is_joint", "is_sparse", "has_index"),
    [
        (2, False, True, True),
        (3, False, True, False),
        (3, True, True, True),
        (2, True, False, False),
    ],
)
@given(seed=st.integers(0, 2**32 - 1))
def test_mean_over_subsets_equals_the_dual(class_count, is_joint, is_sparse, has_index, seed):
    rng = np.random.default_rng(seed)
    matrix = make_matrix(rng, CONTEXTS * (class_count if is_joint else 1))
    features = Sparse.from_scipy(matrix, 0) if is_sparse else Dense(matrix)
    features = features if is_joint else ByClass(features, class_count)
    weights, draw = (
        rng.dirichlet(np.ones(CONTEXTS)),
        functools.partial(rng.random, features.shape[1]),
    )
    baseline = (rng.dirichlet(np.ones(class_count), CONTEXTS).T * weights).ravel()
    prior = np.append(0, rng.random(len(baseline) - 1))
    penalty = jaxent.L2(draw()) + jaxent.L1(draw())
    problem = jaxent.Problem(features, draw(), prior, Choice(weights), penalty)
    order = rng.permutation(CONTEXTS + 1).astype(np.int32).reshape(SUBSETS, -1)
    index = RowIndex.from_features(features) if has_index else None
    with jax.enable_x64(True):
        points, expected = jax.device_get(
            evaluate_subsets(problem, index, draw() - 0.5, baseline, order)
        )
    np.testing.assert_allclose(points.value.mean(), expected.value, atol=1e-12)
    np.testing.assert_allclose(points.gradient.mean(axis=0), expected.gradient, atol=1e-12)


def test_only_rows_of_similar_length_are_padded_to_the_longest():
    skewed = RowIndex.from_features(Sparse.from_scipy(make_matrix(np.random.default_rng(0), 20)))
    similar = RowIndex.from_features(Sparse.from_scipy(np.tri(4)))
    assert (skewed.width, skewed.has_long_rows) == (2, True)
    assert (similar.width, similar.has_long_rows) == (4, False)
