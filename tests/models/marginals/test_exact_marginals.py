import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxent
from jaxent import Status
from tests import shared
from tests.compilation import record_compilations
from tests.joint_tables import (
    CYCLE,
    CYCLE_SHAPE,
    TRIANGLE,
    build_features,
    compute_entropy,
    fit_by_enumeration,
    make_hidden_zero_table,
    make_marginals,
    make_scopes,
    make_table,
    seeds,
    sum_table,
)

ALL_AXES = (0, 1, 2, 3)


def build_enumerated_problem(table):
    features = build_features(table.shape, CYCLE)
    return features, table.ravel() @ features / table.sum()


@settings(max_examples=60)
@given(seeds, st.sampled_from([0.0, 0.5, 0.75]), st.booleans())
def test_fit_matches_enumeration(seed, zero_fraction, has_structural_zeros):
    shape = (2, 3, 2, 2, 2)
    table, scopes = make_table(seed, shape, zero_fraction), make_scopes(seed, len(shape))
    is_zero = (sum_table(table, (1, 4)) == 0) & has_structural_zeros
    is_allowed = np.broadcast_to(~is_zero[None, :, None, None], shape)
    expected = fit_by_enumeration(table, scopes, is_allowed)

    model = jaxent.fit_marginals(
        make_marginals(table, scopes), levels=dict(enumerate(shape)), zeros={(1, 4): is_zero}
    )

    joint = model.compute_marginal(range(len(shape)))
    np.testing.assert_allclose(joint, expected, atol=1e-8)
    np.testing.assert_array_equal(joint > 0, expected > 0)
    np.testing.assert_array_equal(model.solution.support, model.solution.masses > 0)
    is_boundary = np.any(is_allowed & (expected == 0))
    assert model.status == (Status.BOUNDARY if is_boundary else Status.CONVERGED)
    assert model.entropy == pytest.approx(compute_entropy(expected), abs=1e-7)
    with np.errstate(divide="ignore"):
        log_probs = np.log(joint.ravel())
    np.testing.assert_allclose(model.compute_log_prob(list(np.ndindex(shape))), log_probs)
    for scope in (3,), (4, 0), (2, 0, 3):
        np.testing.assert_allclose(model.compute_marginal(scope), sum_table(joint, scope))


@pytest.mark.parametrize("solver", ["auto", pytest.param("lbfgs", marks=pytest.mark.slow)])
def test_hidden_zeros_are_exact(solver):
    table = make_hidden_zero_table()
    model = jaxent.fit_marginals(make_marginals(table, TRIANGLE), solver=solver)
    assert model.status == Status.BOUNDARY
    np.testing.assert_allclose(model.compute_marginal((0, 1, 2)), table / table.sum(), rtol=1e-7)


def test_small_positive_cells_stay_positive():
    table = make_hidden_zero_table() + 1e-6
    model = jaxent.fit_marginals(make_marginals(table, TRIANGLE))
    assert model.status == Status.CONVERGED
    assert model.compute_marginal((0, 1, 2)).min() > 0


def test_cyclic_conflict_is_named_in_labels():
    equal = {("no", "no"): 5, ("yes", "yes"): 5}
    unequal = {("no", "yes"): 4, ("yes", "no"): 4, ("no", "no"): 1, ("yes", "yes"): 1}
    marginals = {("a", "b"): equal, ("b", "c"): equal, ("c", "d"): equal, ("a", "d"): unequal}
    with pytest.raises(jaxent.InfeasibleError, match=r"\(a='\w+', d='\w+'\)") as raised:
        jaxent.fit_marginals(marginals)
    last = jaxent.fit_marginals(marginals, on_failure="last")
    certificate = raised.value.certificate
    features = build_features((2,) * 4, [(0, 1), (1, 2), (2, 3), (0, 3)])
    assert certificate @ last.problem.targets > (features @ certificate).max()
    assert last.status == Status.INFEASIBLE


def test_conflict_without_zeros_is_infeasible():
    unequal = [[1, 9], [9, 1]]
    with pytest.raises(jaxent.InfeasibleError, match="every proper subset is feasible"):
        jaxent.fit_marginals(dict.fromkeys(TRIANGLE, unequal))


def test_count_in_structural_zero_is_infeasible():
    with pytest.raises(jaxent.InfeasibleError, match=r"\(age=0, job=1\)"):
        jaxent.fit_marginals({("age", "job"): [[3, 1], [2, 2]]}, zeros={("age", "job"): [(0, 1)]})


def test_disjoint_supports_are_infeasible():
    marginals = {("a", "b"): [[1, 1], [0, 0]], ("a", "c"): [[0, 0], [1, 1]]}
    model = jaxent.fit_marginals(marginals, on_failure="nan")
    assert model.status == Status.INFEASIBLE
    assert np.isnan(model.compute_marginal(("b", "c"))).all()
    with pytest.raises(ValueError, match="successful fit"):
        model.sample(5)


def test_step_limit_raises_convergence_error():
    with pytest.raises(jaxent.ConvergenceError, match="Raise max_steps"):
        jaxent.fit_marginals(make_marginals(make_table(0, (5,) * 3), TRIANGLE), max_steps=1)


def test_float32_round_off_is_accepted():
    table = make_table(0)
    marginals = make_marginals((table / table.sum()).astype(np.float32))
    assert jaxent.fit_marginals(marginals).status == Status.CONVERGED


def test_residual_is_largest_total_variation():
    table = make_table(1)
    model = jaxent.fit_marginals(make_marginals(table), tol=1e-3)
    errors = [model.compute_marginal(s) - sum_table(table, s) / table.sum() for s in CYCLE]
    assert model.residual == pytest.approx(max(abs(error).sum() / 2 for error in errors))


def test_similar_trees_share_one_executable():
    jaxent.fit_marginals(make_marginals(make_table(0)))
    with record_compilations() as compiled:
        jaxent.fit_marginals(make_marginals(make_table(0, (3, 4, 2)), TRIANGLE))
    assert not compiled


def test_warm_start_matches_names_and_axis_order():
    table = make_table(2)
    first = jaxent.fit_marginals(make_marginals(table))
    transposed = make_marginals(table, [scope[::-1] for scope in reversed(CYCLE)])
    assert jaxent.fit_marginals(transposed, init=first, tol=1e-9).steps == 0
    extended = make_marginals(table, (*CYCLE, (0, 2)))
    np.testing.assert_allclose(
        jaxent.fit_marginals(extended, init=first).compute_marginal(ALL_AXES),
        jaxent.fit_marginals(extended).compute_marginal(ALL_AXES),
        atol=1e-9,
    )


@pytest.mark.parametrize("solver", ["gis", pytest.param("sequential", marks=pytest.mark.slow)])
@settings(max_examples=8)
@given(seeds, st.sampled_from([0.0, 0.5]))
def test_rate_matches_enumeration(solver, seed, zero_fraction):
    table = make_table(seed, zero_fraction=zero_fraction)
    blocks = np.split(np.arange(20), [6, 10, 16])
    reference_solver = jaxent.Sequential(blocks) if solver == "sequential" else solver
    expected = jaxent.rate(*build_enumerated_problem(table), solver=reference_solver)
    actual = jaxent.rate(jaxent.fit_marginals(make_marginals(table)).problem, solver=solver)
    assert actual.eigenvalue == pytest.approx(expected.eigenvalue, abs=1e-6)


@pytest.mark.slow
def test_matrix_free_rate_and_comparison_agree():
    problem = jaxent.fit_marginals(make_marginals(make_table(3))).problem
    row = jaxent.compare(problem, solvers=["gis"]).table.loc["gis"]
    assert row.converged
    assert row.observed_rate == pytest.approx(row.predicted_rate, rel=0.05)
    assert jaxent.rate(problem, matrix_free=True).eigenvalue == pytest.approx(row.predicted_rate)


@pytest.mark.slow
def test_gradient_matches_enumeration():
    weights, features = make_table(9), build_features(CYCLE_SHAPE, CYCLE)

    def compute_on_tree(table):
        model = jaxent.fit_marginals(make_marginals(table))
        return jnp.sum(weights * model.compute_marginal(ALL_AXES)) + model.entropy

    def compute_by_enumeration(table):
        solution = jaxent.fit(features, table.ravel() @ features / table.sum())
        return weights.ravel() @ solution.probs + solution.entropy

    actual, expected = (jax.jit(jax.grad(f)) for f in (compute_on_tree, compute_by_enumeration))

    @given(seeds, st.booleans())
    def check_gradient(seed, has_zeros):
        table = make_table(seed)
        table[0, seed % 3] *= not has_zeros
        with jax.enable_x64(True):
            gradients = [np.asarray(gradient(table))[table > 0] for gradient in (actual, expected)]
        np.testing.assert_allclose(*gradients, atol=1e-7)

    check_gradient()


@pytest.mark.slow
def test_batch_elements_have_separate_statuses():
    valid = [
        make_marginals(t, TRIANGLE) for t in (make_table(0, (2,) * 3), make_hidden_zero_table())
    ]
    elements = [*valid, dict.fromkeys(TRIANGLE, np.array([[1.0, 9.0], [9.0, 1.0]]))]
    batch = {scope: np.stack([element[scope] for element in elements]) for scope in TRIANGLE}
    model = jaxent.fit_marginals(batch)
    assert model.status.tolist() == [Status.CONVERGED, Status.BOUNDARY, Status.INFEASIBLE]
    joint = model.compute_marginal((2, 0, 1))
    for index, marginals in enumerate(valid):
        single = jaxent.fit_marginals(marginals)
        np.testing.assert_allclose(joint[index], single.compute_marginal((2, 0, 1)), atol=1e-9)
        assert model.entropy[index] == pytest.approx(single.entropy)
    assert np.isnan(joint[2]).all()
    assert np.isnan(model.entropy[2])


def test_chain_of_thousand_positions_is_markov():
    rng = np.random.default_rng(0)
    transitions, probs, marginals = rng.dirichlet(np.ones(4) / 2, (999, 4)), np.full(4, 0.25), {}
    entropy = np.log(4)
    for position, transition in enumerate(transitions):
        marginals[position, position + 1] = probs[:, None] * transition
        entropy -= np.sum(marginals[position, position + 1] * np.log(transition))
        probs = probs @ transition
    model = jaxent.fit_marginals(marginals)
    assert (model.status, model.steps) == (Status.CONVERGED, 1)
    assert model.entropy == pytest.approx(entropy, rel=1e-10)
    expected = functools.reduce(np.matmul, transitions) / 4
    np.testing.assert_allclose(model.compute_marginal((0, 999)), expected)
    assert np.isfinite(model.compute_log_prob(model.sample(10))).all()


@pytest.mark.slow
def test_adult_has_reference_entropy_and_hidden_zeros():
    rows = pd.read_csv(shared.get_path("data/marginals/adult.csv"))
    reference = shared.load_json("data/marginals/adult_reference.json")
    levels, tree = shared.load_json("data/marginals/adult-domain.json"), reference["junction_tree"]
    model = jaxent.fit_marginals(rows, reference["pairs"], levels=levels)
    assert model.entropy == pytest.approx(reference["entropy_nats"]["limit"], abs=2e-10)
    assert (model.status, model.tree_size.cell_count) == (Status.BOUNDARY, tree["cells"])
    zero_count = tree["cells"] - np.count_nonzero(model.solution.masses)
    assert zero_count == tree["visible_zero_cells"] + tree["hidden_zero_cells"]


@pytest.mark.parametrize(
    "solver",
    [
        jaxent.Whitened(jaxent.GIS()),
        jaxent.Scaled(jaxent.GIS(), np.ones(20)),
        jaxent.Sequential([range(20)]),
    ],
)
def test_undefined_solver_names_alternatives(solver):
    with pytest.raises(ValueError, match=r"needs a list of all states.*NewtonCG"):
        jaxent.fit_marginals(make_marginals(make_table(0)), solver=solver)


def test_best_scaling_is_undefined():
    with pytest.raises(ValueError, match="best_scaling needs a list of all states"):
        jaxent.best_scaling(jaxent.fit_marginals(make_marginals(make_table(0))).problem)
