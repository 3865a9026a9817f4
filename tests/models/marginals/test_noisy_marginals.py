import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import jaxent
from tests.joint_tables import (
    CYCLE,
    CYCLE_SHAPE,
    build_features,
    make_marginals,
    make_scopes,
    make_table,
    seeds,
    sum_table,
)


def add_noise(marginals, deviations, seed):
    rng, deviations = np.random.default_rng(seed), np.broadcast_to(deviations, len(marginals))
    pairs = zip(marginals.items(), deviations, strict=True)
    return {scope: rng.normal(table, deviation) for (scope, table), deviation in pairs}


@settings(max_examples=15)
@given(seeds, st.sampled_from(["independent", "uniform"]))
def test_fit_minimises_penalised_dual(seed, prior):
    scopes, shape = make_scopes(seed, 4), CYCLE_SHAPE
    deviations = np.random.default_rng(seed).uniform(2, 20, len(scopes))
    marginals = add_noise(make_marginals(make_table(seed, shape, 0.4), scopes), deviations, seed)
    model = jaxent.fit_marginals(
        marginals,
        noise=deviations,
        total=150,
        levels=dict(enumerate(shape)),
        prior=prior,
        tol=1e-10,
    )
    features, targets = build_features(shape, scopes), model.problem.targets
    start = jaxent.fit_marginals(
        marginals, noise=deviations, total=150, levels=model.levels, prior=prior, tol=1e3
    )
    log_prior, ridge = np.log(start.compute_marginal(range(4)).ravel()), model.problem.penalty.ridge

    def evaluate_dual(params):
        logits = log_prior + features @ params
        value = logsumexp(logits) - params @ (targets - ridge / 2 * params)
        return value, softmax(logits) @ features - targets + ridge * params

    params = minimize(evaluate_dual, np.zeros(len(targets)), jac=True, tol=1e-12).x
    assert model.status == jaxent.Status.CONVERGED
    np.testing.assert_allclose(
        model.compute_marginal(range(4)).ravel(), softmax(log_prior + features @ params), atol=1e-6
    )


def test_total_is_inverse_variance_mean():
    marginals = {"a": [60, 50], "b": [20, 30, 40, -10]}
    model = jaxent.fit_marginals(marginals, noise={"b": 2, "a": 1})
    assert model.total == pytest.approx((110 / 2 + 80 / 16) / (1 / 2 + 1 / 16))


def test_result_does_not_depend_on_units():
    marginals = add_noise(make_marginals(make_table(0, zero_fraction=0.7)), 10, 0)
    counts = jaxent.fit_marginals(marginals, noise=10)
    fractions = jaxent.fit_marginals({k: v / 250 for k, v in marginals.items()}, noise=10 / 250)
    np.testing.assert_allclose(counts.solution.masses, fractions.solution.masses, atol=1e-12)


def test_marginal_without_noise_holds_exactly():
    table, deviations = make_table(1), [0, 10, 10, 10]
    marginals = add_noise(make_marginals(table), deviations, 1)
    model = jaxent.fit_marginals(marginals, noise=deviations, zeros={(2, 3): [(0, 0)]})
    expected = sum_table(table, CYCLE[0]) / table.sum()
    np.testing.assert_allclose(model.compute_marginal(CYCLE[0]), expected, atol=1e-9)
    assert model.compute_marginal((2, 3))[0, 0] == 0
    assert model.status == jaxent.Status.CONVERGED


def test_repeated_marginal_is_averaged():
    model = jaxent.fit_marginals([("a", [70, 30]), ("a", [50, 50])], noise=[1, 2])
    np.testing.assert_allclose(model.compute_marginal("a"), [0.66, 0.34], atol=1e-4)


def test_smoothing_decreases_as_dependence_increases():
    def estimate_smoothing(table):
        return jaxent.fit_marginals({("a", "b"): table}, noise=1).problem.penalty.ridge[0] * 40

    tables = [[10, 10], [10, 10]], [[17, 3], [3, 17]], [[20, 0], [0, 20]]
    independent, weak, strong = map(estimate_smoothing, tables)
    assert independent == pytest.approx(1)
    assert independent > weak > strong


def test_default_has_less_error_than_least_squares():
    table = np.einsum("a,b,c->abc", *(0.6 ** np.arange(size) for size in (4, 4, 4))) * 20
    truth, errors = make_marginals(table, [(0, 1), (1, 2), (0, 2)]), np.zeros(2)
    for seed in range(10):
        marginals = add_noise(truth, 5, seed)
        for index, options in enumerate([{}, {"smoothing": 0.01, "prior": "uniform"}]):
            model = jaxent.fit_marginals(marginals, noise=5, **options)
            errors[index] += sum(
                abs(model.compute_marginal(s) - t / t.sum()).sum() for s, t in truth.items()
            )
    assert errors[0] < 0.9 * errors[1]


@pytest.mark.slow
def test_gradient_matches_finite_difference():
    marginals = add_noise(make_marginals(make_table(0)), 10, 0)
    direction = add_noise(jax.tree.map(np.zeros_like, marginals), 1, 1)

    def compute_probability(step):
        moved = {scope: table + step * direction[scope] for scope, table in marginals.items()}
        model = jaxent.fit_marginals(moved, noise=10 + step, tol=1e-12)
        return model.compute_marginal((0, 2), given={1: 0})[0, 0]

    expected = (compute_probability(1e-3) - compute_probability(-1e-3)) / 2e-3
    with jax.enable_x64(True):
        assert float(jax.jit(jax.grad(compute_probability))(0.0)) == pytest.approx(expected, 1e-5)
