import jax
import numpy as np
import pytest

from jaxent.problem.families.conditional import Choice, Conditional
from jaxent.problem.features.by_class import ByClass
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.sparse import Sparse


@pytest.mark.parametrize("build_inputs", [Dense, Sparse.from_scipy])
@pytest.mark.parametrize("class_count", [2, 3])
def test_every_operation_matches_the_full_matrix(build_inputs, class_count):
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(size=(6, 3)) * (rng.random((6, 3)) < 0.6), np.ones(6)])
    class_indicators = np.eye(class_count)[:, 1:] if class_count == 2 else np.eye(class_count)
    matrix = np.kron(class_indicators, inputs)
    params, masses = rng.normal(size=matrix.shape[1]), rng.random(len(matrix))
    family = Choice(masses.reshape(class_count, -1).sum(axis=0))

    def run_operations(features, params, masses):
        return (
            features.compute_scores(params),
            features.compute_totals(masses),
            features.compute_gram(masses),
            features.compute_gram_diagonal(masses),
            features.get_column(len(params) - 2),
            features.compute_extremes(masses > 0.3),
            features.compute_extremes(np.arange(len(masses)) >= len(masses) - 6),
            features.compute_row_norms(),
            features.sum_entries(lambda f, m, p: abs(f) * m * p, (masses,), (params,)),
            family.compute_hessian(features, masses, None, params),
        )

    def compute_generic_hessian(features, masses):
        return Conditional(family.context_masses).compute_hessian(features, masses, None, params)

    features = ByClass(build_inputs(inputs), class_count)
    with jax.enable_x64(True):
        results, references = (
            jax.tree.leaves(jax.device_get(jax.jit(run_operations)(variant, params, masses)))
            for variant in (features, Dense(matrix))
        )
        hessian = np.asarray(jax.jit(compute_generic_hessian)(Dense(matrix), masses))
        variances = np.asarray(jax.jit(Choice.compute_hessian_diagonal)(family, features, masses))
    for actual, expected in zip(results, references, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-13)
    np.testing.assert_allclose(results[-1], hessian, atol=1e-13)
    np.testing.assert_allclose(variances, np.diag(hessian), atol=1e-13)
    np.testing.assert_array_equal(features.to_scipy().toarray(), matrix)
