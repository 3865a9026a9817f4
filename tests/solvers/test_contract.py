"""The behaviour that every solver must have."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxent
from jaxent import GIS, IIS, L1, L2, SQUAREM, Anderson, Optax, Sequential, Status
from tests import problems


def take_gis_like_step(problem, params):
    return params + jnp.log(problem.targets / problem.moments(params)) / 8


MONOTONE = [
    GIS(),
    IIS(),
    Sequential(),
    Sequential(blocks=[[0, 2], [1], [3]]),
    Anderson(GIS()),
    SQUAREM(IIS()),
    jaxent.Relaxed(GIS(), 40.0),
    jaxent.Newton(),
    jaxent.QuasiNewton(),
    jaxent.NewtonCG(),
    jaxent.LBFGS(),
    jaxent.Scaled(GIS(), np.array([1, 2, 0.5, 1])),
]
UNPENALISED = [
    jaxent.Whitened(GIS()),
    Optax(optax.adam, learning_rate=0.05),
    Optax(optax.lbfgs()),
]
DESCENT = Optax(optax.sgd, learning_rate=2.0, momentum=0.5)
ALL_SOLVERS = [*MONOTONE, *UNPENALISED, DESCENT]


@pytest.mark.parametrize("solver", ALL_SOLVERS, ids=repr)
def test_solves_signed_redundant_and_boundary_problems_in_a_batch(solver):
    cases = [problems.make_interior_problem(seed, signed=True) for seed in range(4)]
    features, _, prior, probs = map(np.array, zip(*cases, strict=True))
    features[1, :, 3] = features[1, :, 0] - features[1, :, 1]
    features[2, :, 0], probs[2, :12] = np.arange(24) < 12, 0
    probs[2] /= probs[2].sum()
    targets = np.einsum("bs,bsk->bk", probs, features)
    targets[3, 0] = 9
    solution = jaxent.fit(features, targets, prior, solver=solver)
    assert solution.status.tolist() == [0, 0, Status.BOUNDARY, Status.INFEASIBLE]
    reference = jaxent.fit(features, targets, prior)
    np.testing.assert_allclose(solution.probs, reference.probs, atol=1e-8)
    np.testing.assert_allclose(solution.params, reference.params, atol=1e-6)


@pytest.mark.parametrize("solver", [*MONOTONE, DESCENT], ids=repr)
def test_reaches_the_penalised_optimum(solver):
    features, targets, prior, _ = problems.make_interior_problem(4)
    lasso, ridge = np.array([0.5, 0.002, 0, 0.01]), np.array([0, 0, 0.1, 0.05])
    solution = jaxent.fit(features, targets, prior, solver=solver, penalty=L1(lasso) + L2(ridge))
    gradient = solution.probs @ features - targets + ridge * solution.params
    assert solution.params[0] == 0
    np.testing.assert_allclose(gradient[1:], -(lasso * np.sign(solution.params))[1:], atol=1e-9)


@pytest.mark.parametrize("solver", MONOTONE, ids=repr)
def test_dual_is_monotone_in_float32_under_jit(solver):
    features, targets, prior, _ = problems.make_interior_problem(5)
    run_trace = jax.jit(lambda t: jaxent.trace(features * 9, t, prior, solver=solver, steps=40))
    trace = run_trace(targets * 9)
    assert trace.params.shape == (41, 4)
    assert trace.objective.dtype == np.float32
    assert np.diff(trace.objective).max() <= 1e-5
    assert trace.objective[-1] < trace.objective[0]


def test_update_function_supports_fit_acceleration_and_rate():
    features, targets, prior, probs = problems.make_interior_problem(6)
    solver = jaxent.Update(take_gis_like_step)
    unaccelerated = jaxent.fit(features, targets, prior, solver=solver)
    accelerated = jaxent.fit(features, targets, prior, solver=Anderson(solver))
    np.testing.assert_allclose([unaccelerated.probs, accelerated.probs], [probs, probs], atol=1e-8)
    assert accelerated.steps < unaccelerated.steps / 10
    gap = jaxent.rate(features, targets, prior).gap * features.sum(axis=1).max() / 8
    assert jaxent.rate(features, targets, prior, solver=solver).gap == pytest.approx(gap)


def test_solver_classes_with_the_same_fields_have_different_tree_structures():
    assert jax.tree.structure(GIS()) != jax.tree.structure(IIS())
