import jax
import numpy as np
import pytest
from scipy import optimize, special

import jaxent
from jaxent.problem.features.dense import Dense
from tests import problems

FEATURES, TARGETS, PRIOR, PROBS = problems.make_interior_problem(0)
PROBLEM = jaxent.Problem(Dense(FEATURES), TARGETS, PRIOR)


def test_objective_matches_its_formula_for_a_batch_in_float64():
    params = np.random.default_rng(0).normal(size=(3, problems.FEATURES))
    problem = PROBLEM.replace(targets=list(TARGETS), penalty=jaxent.L2(0.1) + jaxent.L1(0.2))
    expected = special.logsumexp(params @ FEATURES.T, axis=1, b=PRIOR / PRIOR.sum())
    expected += (0.05 * params**2 + 0.2 * abs(params)).sum(axis=1) - params @ TARGETS
    np.testing.assert_allclose(problem.compute_objective(params), expected, rtol=1e-13)


def test_external_optimiser_finds_the_solution():
    with jax.enable_x64(True):
        function = jax.jit(jax.value_and_grad(PROBLEM.compute_objective))
        result = optimize.minimize(function, np.zeros(problems.FEATURES), jac=True, tol=1e-9)
    probs = problems.compute_tilted_probs(FEATURES, result.x, PRIOR)
    np.testing.assert_allclose(probs, PROBS, atol=1e-7)


@pytest.mark.parametrize("params", [0.0, np.zeros(3), None, "zeros"])
def test_malformed_params_are_rejected(params):
    with pytest.raises(ValueError, match="params must"):
        PROBLEM.compute_objective(params)
