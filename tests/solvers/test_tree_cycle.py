import jax
import numpy as np
import optax
import pytest

import jaxent
from tests.joint_tables import CYCLE, CYCLE_SHAPE, build_features, make_marginals, make_table

BLOCKS = np.split(np.arange(20), [6, 10, 16])
TABLE = make_table(0)
FEATURES = build_features(CYCLE_SHAPE, CYCLE)
TARGETS = TABLE.ravel() @ FEATURES / TABLE.sum()


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def problem():
    return jaxent.fit_marginals(make_marginals(TABLE)).problem


@pytest.mark.parametrize(
    ("solver", "reference_solver"),
    [
        (jaxent.Sequential(), jaxent.Sequential(BLOCKS)),
        mark_slow(jaxent.Relaxed(jaxent.IIS(), 3.0), jaxent.Relaxed(jaxent.GIS(), 3.0)),
        mark_slow(*[jaxent.Optax(optax.sgd, learning_rate=1.0, momentum=0.5)] * 2),
    ],
)
def test_steps_match_enumeration(problem, solver, reference_solver):
    actual = jaxent.trace(problem, solver=solver, steps=3)
    expected = jaxent.trace(FEATURES, TARGETS, solver=reference_solver, steps=3)
    np.testing.assert_allclose(actual.objective - np.log(TABLE.size), expected.objective, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("solver", [jaxent.NewtonCG(), jaxent.SQUAREM(jaxent.GIS())])
def test_solver_reaches_default_solution(problem, solver):
    path = jaxent.trace(problem, solver=solver, steps=60)
    assert path.residual.min() < 1e-10
    assert path.objective[-1] == pytest.approx(jaxent.solve(problem).entropy)


@pytest.mark.slow
def test_traced_float32_batch_matches_eager_fit():
    def fit_table(table):
        model = jaxent.fit_marginals(make_marginals(table))
        return model.compute_marginal((0, 2)), model.status

    tables = np.stack([make_table(seed) for seed in range(3)])
    probs, statuses = jax.jit(jax.vmap(fit_table))(tables.astype(np.float32))
    assert statuses.tolist() == [jaxent.Status.CONVERGED] * 3
    np.testing.assert_allclose(probs, [fit_table(table)[0] for table in tables], atol=2e-5)
