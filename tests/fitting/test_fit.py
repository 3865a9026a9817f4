import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import jaxent
from jaxent import Status
from tests import problems
from tests.problems import DIE_MULTIPLIER, FACES, MARGIN_TARGETS, MARGINS

SEEDS = st.integers(0, 2**32 - 1)
UNIX_TIME = 1.7e9 + 60 * np.arange(6)


def test_die_matches_known_solution():
    solution = jaxent.fit(FACES, 4.5)
    assert solution.status is Status.CONVERGED
    assert solution.success
    assert solution.params == pytest.approx([DIE_MULTIPLIER])
    assert solution.entropy == pytest.approx(1.6135810982)
    assert solution.divergence == pytest.approx(np.log(6) - 1.6135810982)
    assert repr(solution).startswith("Solution(status=CONVERGED, steps=4, residual=")


def test_unnormalised_prior_is_accepted():
    solution = jaxent.fit(FACES, 4.5, [6, 5, 4, 3, 2, 1])
    assert np.exp(solution.params) == pytest.approx([2.1516988548])
    assert solution.divergence == pytest.approx(0.6884608894)


def test_prior_that_satisfies_targets_takes_zero_steps():
    solution = jaxent.fit(FACES, 3.5)
    assert (solution.steps, solution.params[0], solution.status) == (0, 0, Status.CONVERGED)
    np.testing.assert_allclose(solution.probs, 1 / 6)


@pytest.mark.parametrize("unit", [1e-100, 1e-12, 1e12, 1e100])
def test_multipliers_are_in_the_users_units(unit):
    assert jaxent.fit(FACES * unit, 4.5 * unit).params * unit == pytest.approx([DIE_MULTIPLIER])


@given(SEEDS)
def test_interior_solution_is_invariant_to_units_and_order(seed):
    features, targets, prior, probs = problems.make_interior_problem(seed, signed=True)
    features, targets = problems.rescale_problem(seed, features, targets)
    rng = np.random.default_rng(seed)
    state_order, feature_order = rng.permutation(len(prior)), rng.permutation(len(targets))
    solution = jaxent.fit(
        features[state_order][:, feature_order], targets[feature_order], prior[state_order]
    )
    assert solution.status == Status.CONVERGED
    np.testing.assert_allclose(solution.probs, probs[state_order], atol=1e-8)


def test_redundant_features_give_minimum_norm_multipliers():
    solution = jaxent.fit(MARGINS, MARGIN_TARGETS)
    centred, log_probs = MARGINS - MARGINS.mean(axis=0), np.log(solution.probs)
    np.testing.assert_allclose(solution.params, np.linalg.pinv(centred) @ log_probs, atol=1e-9)


def test_feature_varying_by_round_off_is_treated_as_constant():
    nearly_constant = 1 + np.array([0, 1, -1, 1, 0, 0]) * 2e-16
    solution = jaxent.fit(np.column_stack([FACES, nearly_constant]), [4.5, 1 + 4e-16])
    assert solution.params == pytest.approx([DIE_MULTIPLIER, 0])


@pytest.mark.parametrize(("start", "degree"), [(1990, 4), (0, 8)])
def test_nearly_dependent_features_give_accurate_probs(start, degree):
    x, powers = start + np.arange(31.0), np.arange(1, degree + 1)
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, 31), degree)[:, 1:]
    probs = problems.compute_tilted_probs(basis, np.cos(powers))
    features = x[:, None] ** powers
    np.testing.assert_allclose(jaxent.fit(features, probs @ features).probs, probs, atol=1e-6)


def test_tall_matrix_matches_known_solution():
    features, targets, prior, probs = problems.make_interior_problem(0, states=9001, count=40)
    for solver in ("auto", "anderson"):
        solution = jaxent.fit(
            features + 1e3 * (solver == "auto"),
            targets + 1e3 * (solver == "auto"),
            prior,
            solver=solver,
        )
        np.testing.assert_allclose(solution.probs, probs, rtol=1e-6)


@pytest.mark.parametrize("perturbation", [1e-4, 0])
def test_tall_matrix_too_ill_conditioned_for_float32_converges(perturbation):
    features, _, prior, _ = problems.make_interior_problem(0, states=9001, count=40)
    features[:, 0] = features[:, 1] + perturbation * features[:, 0]
    probs = problems.compute_tilted_probs(features, np.linspace(-1, 1, 40), prior)
    features *= np.geomspace(1e-60, 1e60, 40)
    solution = jaxent.fit(features, probs @ features, prior)
    assert solution.status == jaxent.Status.CONVERGED
    np.testing.assert_allclose(solution.probs, probs, rtol=1e-4)


def test_device_problem_is_solved_and_results_are_writable():
    solution = jaxent.fit(FACES, 4.5)
    with jax.enable_x64(True):
        device_solution = jaxent.solve(jax.device_put(solution.problem, jax.devices()[0]))
    np.testing.assert_allclose(device_solution.probs, solution.probs)
    assert solution.probs.flags.writeable


@pytest.mark.parametrize("solver", ["auto", "newton-cg", jaxent.Anderson(jaxent.IIS())], ids=str)
def test_sparse_features_agree_with_dense_ones(solver):
    features, _, prior, probs = problems.make_interior_problem(1, signed=True)
    features[np.abs(features) < 0.25] = 0
    expected = jaxent.fit(features, probs @ features, prior)
    solution = jaxent.fit(sparse.csc_matrix(features), probs @ features, prior, solver=solver)
    np.testing.assert_allclose(solution.probs, expected.probs, atol=1e-8)


def test_warm_start_at_solution_takes_zero_steps():
    solution = jaxent.fit(FACES, 4.5)
    assert jaxent.solve(solution.problem, init=solution.params).steps == 0


def test_solve_uses_replaced_targets():
    problem = jaxent.fit(FACES, 4.5).problem.replace(targets=[2.5])
    assert jaxent.solve(problem).params == pytest.approx([-DIE_MULTIPLIER])


def test_inputs_are_neither_mutated_nor_aliased():
    features = FACES.copy()
    solution = jaxent.fit(features, 4.5)
    assert np.array_equal(features, FACES)
    features[:] = 0
    assert np.array_equal(jaxent.solve(solution.problem).probs, solution.probs)


def test_standard_errors_match_inverse_fisher_information():
    features, targets, prior, probs = problems.make_interior_problem(2)
    expected = np.sqrt(np.diag(np.linalg.inv(problems.compute_covariance(features, probs))) / 50)
    assert jaxent.fit(features, targets, prior).standard_errors(50) == pytest.approx(expected)


class TestProject:
    def test_sum_is_unconstrained(self):
        solution = jaxent.project([[1, 0, 1], [0, 1, 1]], [6, 6], [1, 1, 1])
        assert solution.x == pytest.approx([2, 2, 4])
        assert solution.divergence == pytest.approx(12 * np.log(2) - 8 + 3)

    def test_zero_total_gives_exact_zeros(self):
        solution = jaxent.project([[1, 0, 1], [0, 1, 1]], [6, 0], [1, 1, 1])
        assert solution.status == Status.BOUNDARY
        assert solution.x.tolist() == [pytest.approx(6), 0, 0]

    def test_negative_total_is_infeasible(self):
        with pytest.raises(jaxent.InfeasibleError, match="constraint 1"):
            jaxent.project([[1, 0, 1], [0, 1, 1]], [6, -1], [1, 1, 1])

    @given(SEEDS)
    def test_each_constraint_holds_to_relative_tolerance(self, seed):
        rng = np.random.default_rng(seed)
        matrix = rng.random((6, 20)) < 0.3
        totals = matrix @ (10 ** rng.uniform(-4, 6, 20) * (rng.random(20) < 0.5))
        solution = jaxent.project(matrix, totals, 10 ** rng.uniform(-3, 3, 20))
        np.testing.assert_allclose(matrix @ solution.x, totals, rtol=1e-9)

    @pytest.mark.parametrize("solver", ["newton", "gis", "iis", "sequential"])
    def test_entries_may_have_either_sign(self, solver):
        rng = np.random.default_rng(3)
        matrix, prior = rng.normal(size=(3, 12)), rng.uniform(1, 2, 12)
        x = prior * np.exp(rng.normal(size=3) / 3 @ matrix)
        assert jaxent.project(matrix, matrix @ x, prior, solver=solver).x == pytest.approx(x)


class TestPrecision:
    def test_eager_call_returns_numpy_float64_and_restores_jax_config(self):
        probs = jaxent.fit(jnp.arange(1, 7), np.float32(4.5)).probs
        assert (type(probs), probs.dtype) == (np.ndarray, np.float64)
        assert jnp.ones(1).dtype == np.float32

    def test_with_float64_on_results_are_jax_arrays(self):
        with jax.enable_x64(True):
            probs = jaxent.fit(FACES, 4.5).probs
            assert isinstance(probs, jax.Array)
            assert probs.dtype == np.float64

    def test_call_on_constants_inside_jit_uses_float32(self):
        params = jax.jit(lambda: jaxent.fit(FACES, 4.5).params)()
        assert params.dtype == np.float32
        assert params == pytest.approx(np.array([DIE_MULTIPLIER]), rel=1e-4)

    def test_feature_unresolved_in_float32_is_invalid(self):
        assert jaxent.fit(UNIX_TIME, 1.7e9 + 210).params * 60 == pytest.approx([DIE_MULTIPLIER])
        solution = jax.jit(jaxent.fit)(UNIX_TIME, 1.7e9 + 210)
        assert solution.status == Status.INVALID
        assert np.isnan(solution.probs).all()

    def test_feature_rounded_to_constant_in_float32_is_invalid(self):
        solution = jax.jit(jaxent.fit)(1.7e9 + FACES, 1.7e9 + 4.5)
        assert solution.status == Status.INVALID

    def test_import_does_not_load_jax_or_numpy(self):
        code = "import sys, jaxent; sys.exit(bool({'jax', 'numpy'} & set(sys.modules)))"
        assert subprocess.run([sys.executable, "-c", code]).returncode == 0
