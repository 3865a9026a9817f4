import itertools

import jax
import numpy as np
import pytest

from jaxent.problem.features.spins import Spins


def build_matrix(spin_count):
    states = np.array(list(itertools.product((-1.0, 1.0), repeat=spin_count)))
    first, second = np.triu_indices(spin_count, 1)
    return np.hstack([states, states[:, first] * states[:, second]])


@pytest.mark.parametrize("spin_count", [1, 2, 5, 9])
def test_every_operation_matches_the_enumerated_matrix(spin_count):
    features, matrix, rng = (
        Spins(spin_count),
        build_matrix(spin_count),
        np.random.default_rng(spin_count),
    )
    params, masses = rng.normal(size=matrix.shape[1]), rng.random(len(matrix))
    support = (matrix[:, 0] > 0) & (matrix[:, -1] * matrix[:, 0] > 0)
    gram = matrix.T * masses @ matrix

    def run_operations(params, masses, support):
        return (
            features.compute_scores(params),
            features.compute_totals(masses),
            features.compute_gram(masses),
            features.compute_gram_diagonal(masses),
            features.get_column(len(params) - 1),
            features.compute_extremes(support),
            features.compute_row_norms(),
        )

    references = (
        matrix @ params,
        masses @ matrix,
        gram,
        np.diag(gram),
        matrix[:, -1],
        (matrix[support].min(axis=0), matrix[support].max(axis=0)),
        np.abs(matrix).sum(axis=1),
    )
    with jax.enable_x64(True):
        results = jax.device_get(jax.jit(run_operations)(params, masses, support))
    for actual, expected in zip(results, references, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-11)
    np.testing.assert_array_equal(features.to_scipy(), matrix)


def test_flop_count_grows_as_n_times_two_to_the_n():
    def count_flops(spin_count):
        features = Spins(spin_count)
        step = jax.jit(lambda params: features.compute_gram(features.compute_scores(params)))
        # Not every backend counts operations before it has compiled them.
        with jax.default_device("cpu"):
            return step.lower(np.zeros(features.shape[1], np.float32)).cost_analysis()["flops"]

    assert count_flops(22) / count_flops(14) <= 1.1 * (22 * 2**22) / (14 * 2**14)
