import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import jaxent
from jaxent import MiniBatch, Optax, Status
from jaxent.linalg.permutations import generate_permutation

ROWS, COLUMNS, BATCH_SIZE = 250, 140, 64
SGD = Optax(optax.sgd, learning_rate=2.0)


def make_data():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(ROWS, COLUMNS)) * (rng.random((ROWS, COLUMNS)) < 0.03)
    labels = (matrix @ rng.normal(size=COLUMNS) > rng.logistic(size=ROWS)).astype(int)
    return matrix, labels, rng.uniform(0.5, 2, ROWS)


MATRIX, LABELS, WEIGHTS = make_data()
CLASSIFIER = jaxent.MaxEntClassifier(C=0.1, fit_intercept=False)
PROBLEM = CLASSIFIER.problem(sparse.csr_array(MATRIX), LABELS, WEIGHTS)


def run_numpy_sgd(seed, epoch_count, target_shift=0.0):
    params, masses = np.zeros(COLUMNS), WEIGHTS / WEIGHTS.sum()
    for epoch in range(epoch_count):
        with jax.enable_x64(True):
            key = jax.random.fold_in(jax.random.key(seed), epoch)
            batches = np.asarray(jax.jit(generate_permutation, static_argnums=1)(key, 252))
        for batch in batches.reshape(4, -1):
            rows = batch[batch < ROWS]
            errors = special.expit(MATRIX[rows] @ params) - LABELS[rows]
            gradient = 4 * (masses[rows] * errors) @ MATRIX[rows] + PROBLEM.penalty.ridge * params
            params = params - 2.0 * (gradient - target_shift)
    return params


@pytest.mark.parametrize(("seed", "target_shift"), [(0, 0.0), (7, 0.0), (7, 1e-3)])
def test_epochs_equal_a_numpy_loop(seed, target_shift):
    problem = PROBLEM.replace(targets=PROBLEM.targets + target_shift)
    solver = MiniBatch(SGD, BATCH_SIZE, seed)
    solution = jaxent.solve(problem, solver=solver, max_steps=3, on_failure="last")
    assert (solution.status, solution.steps) == (Status.NOT_CONVERGED, 3)
    assert_allclose(solution.params, run_numpy_sgd(seed, 3, target_shift), atol=1e-13)


def test_unconverged_fit_raises_with_the_solver_name_and_a_remedy():
    message = r"^MiniBatch\(Optax\(sgd, .* after 3 steps .*variance_reduction=True"
    with pytest.raises(jaxent.ConvergenceError, match=message):
        jaxent.solve(PROBLEM, solver=MiniBatch(SGD, BATCH_SIZE), max_steps=3)


def test_one_batch_equals_the_full_gradient_under_jit_with_a_traced_problem():
    adam = Optax(optax.adam, learning_rate=0.1)

    @jax.jit
    def record_both(problem, seed):
        solvers = MiniBatch(adam, 10 * ROWS, seed), adam
        return [jaxent.trace(problem, solver=solver, steps=5) for solver in solvers]

    actual, expected = record_both(PROBLEM, 3)
    assert actual.params.dtype == np.float32
    assert_allclose(actual.objective, expected.objective, atol=1e-5)
    assert actual.passes.tolist() == expected.passes.tolist() == [1, 2, 3, 4, 5, 6]


def test_classifier_reaches_the_optimum_with_variance_reduction():
    inputs, labels = MATRIX[:, :4] * 3, LABELS + (WEIGHTS > 1.5)
    solver = MiniBatch(Optax(optax.sgd, learning_rate=1.0), 32, variance_reduction=True)
    model = jaxent.MaxEntClassifier(C=0.1, solver=solver).fit(inputs, labels)
    errors = model.predict_proba(inputs) - np.eye(3)[labels]
    assert model.status_ == Status.CONVERGED
    assert_allclose(0.1 * errors.T @ inputs + model.coef_, 0, atol=1e-7)
    assert_allclose(errors.sum(axis=0), 0, atol=1e-6)


@pytest.mark.slow
def test_batch_of_seeds_equals_separate_fits():
    solver = MiniBatch(SGD, BATCH_SIZE, seed=[0, 7])
    solution = jaxent.solve(PROBLEM, solver=solver, max_steps=3, on_failure="last")
    assert_allclose(solution.params, [run_numpy_sgd(0, 3), run_numpy_sgd(7, 3)], atol=1e-13)


@pytest.mark.slow
def test_joint_features_reach_the_l1_optimum():
    offers, penalty = MATRIX[:, :6].reshape(ROWS, 3, 2) * 5, jaxent.L1([1.0, 1e-3])
    solver = MiniBatch(Optax(optax.sgd, learning_rate=0.3), 50, variance_reduction=True)
    actual = jaxent.fit_conditional(offers, LABELS, penalty=penalty, solver=solver)
    assert actual.params[0] == 0
    expected = jaxent.fit_conditional(offers, LABELS, penalty=penalty)
    assert_allclose(actual.params, expected.params, atol=1e-7)


@pytest.mark.slow
def test_line_search_on_one_batch_equals_that_on_the_full_problem():
    actual, expected = (
        jaxent.trace(PROBLEM, solver=solver, steps=4, record_gap=False)
        for solver in (MiniBatch(Optax(optax.lbfgs), ROWS), Optax(optax.lbfgs))
    )
    assert_allclose(actual.params, expected.params, atol=1e-10)
    assert actual.passes.tolist() == expected.passes.tolist()


@pytest.mark.parametrize(
    "optimiser",
    [Optax(optax.polyak_sgd), Optax(optax.contrib.sophia, learning_rate=0.01)],
    ids=repr,
)
def test_optimiser_that_needs_the_objective_traces(optimiser):
    def record_params(problem):
        return jaxent.trace(problem, solver=MiniBatch(optimiser), steps=1).params

    assert jax.eval_shape(record_params, PROBLEM).shape == (2, COLUMNS)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("must be an Optax", lambda: MiniBatch(optax.adam(0.1))),
        ("must be an Optax", lambda: MiniBatch(jaxent.GIS())),
        ("batch_size must be an integer", lambda: MiniBatch(SGD, 0)),
        ("batch_size must be an integer", lambda: MiniBatch(SGD, 0.1)),
        ("seed must be an integer", lambda: MiniBatch(SGD, seed=-1)),
        ("seed must be an integer", lambda: MiniBatch(SGD, seed=None)),
        ("seed must be an integer", lambda: MiniBatch(SGD, seed=jax.random.key(0))),
        ("variance_reduction must be True", lambda: MiniBatch(SGD, variance_reduction="svrg")),
        ("needs a conditional model", lambda: jaxent.fit([0, 1], 0.7, solver=MiniBatch(SGD))),
        (
            "needs the problem's labels",
            lambda: jaxent.solve(
                PROBLEM.replace(family=PROBLEM.family.replace(labels=None)), solver=MiniBatch(SGD)
            ),
        ),
    ],
)
def test_invalid_argument_is_rejected(message, call):
    with pytest.raises(ValueError, match=message):
        call()
