import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxent
from jaxent.models.spins import schedule
from tests import shared
from tests.compilation import record_compilations
from tests.models.spins.enumeration import (
    SPIN_COUNT,
    compute_divergence,
    enumerate_model,
    generate_spins,
)

SPINS = generate_spins()
PAIR_COUNT = SPIN_COUNT * (SPIN_COUNT - 1) // 2
# The expected divergence of the exact fit from the distribution that generated the sample.
SAMPLING_DIVERGENCE = (SPIN_COUNT + PAIR_COUNT) / (2 * len(SPINS))
# Its state contains a random key.
RANDOM_SOLVER = jaxent.Optax(optax.noisy_sgd, learning_rate=0.05, eta=1e-6, key=0)


def fit_sampled(spins=SPINS, penalty=None, **options):
    return jaxent.ising(spins, penalty, method="sampled", **options)


@pytest.fixture(scope="module")
def model():
    return fit_sampled()


@pytest.fixture(scope="module")
def exact():
    return jaxent.ising(SPINS)


def test_sampled_fit_is_within_sampling_error_of_exact_fit(model, exact):
    assert model.status is jaxent.Status.CONVERGED
    assert model.success
    assert model.residual == model.comparison.residual <= 1
    assert model.comparison.r_hat <= 1.2
    assert len(model.history) == model.steps
    assert compute_divergence(exact, model) < SAMPLING_DIVERGENCE
    assert_allclose(model.couplings, exact.couplings, atol=0.03)


def test_smaller_tol_gives_closer_fit(exact):
    assert compute_divergence(exact, fit_sampled(tol=0.2)) < 0.04 * SAMPLING_DIVERGENCE


def test_seed_makes_fit_repeatable_without_recompilation(model):
    with record_compilations() as compilations:
        assert_array_equal(fit_sampled().params, model.params)
        assert not np.array_equal(fit_sampled(seed=1).params, model.params)
    assert not compilations


def test_partition_estimate_matches_enumeration(model):
    states, log_probs, log_partition = enumerate_model(model)
    estimate = model.partition
    assert abs(model.log_partition - log_partition) < 3 * estimate.log_partition_error < 0.03
    assert abs(model.entropy + np.exp(log_probs) @ log_probs) < 3 * estimate.entropy_error < 0.06
    assert_allclose(model.compute_energy(states), -log_probs - log_partition, atol=1e-9)
    assert_allclose(model.prob(states), np.exp(log_probs), rtol=0.03)


def test_standard_errors_match_spread_over_seeds(model):
    estimates = np.array([model.estimate_partition(16, seed) for seed in range(40)])
    assert_allclose(estimates[:, [0, 2]].std(axis=0), estimates[:, [1, 3]].mean(axis=0), rtol=0.35)


def test_samples_have_model_moments(model):
    states, log_probs, _ = enumerate_model(model)
    samples = model.sample(20_000, seed=0)
    assert_allclose(samples.T @ samples / 20_000, states.T * np.exp(log_probs) @ states, atol=0.03)
    assert_array_equal(model.sample(7, seed=0), samples[:7])
    assert model.sample(0).shape == (0, SPIN_COUNT)


def test_scoring_works_under_transforms(model):
    rows, fresh_model = SPINS[:4].astype(float), model.replace()
    log_probs = jax.jit(jax.vmap(fresh_model.compute_log_prob))(rows)
    assert_allclose(log_probs, model.compute_log_prob(rows), atol=1e-5)
    assert np.isnan(jax.jit(model.compute_energy)(0 * rows)).all()
    gradient = jax.grad(lambda p: model.replace(params=p).compute_energy(rows[0]))(model.params)
    assert_allclose(gradient[:SPIN_COUNT], -rows[0])


def test_compare_moments_detects_other_data(model, exact):
    assert jaxent.compare_moments(exact, SPINS).residual < 1e-3
    assert jaxent.compare_moments(model, SPINS).residual < 1
    for candidate in (exact, model):
        comparison = jaxent.compare_moments(candidate, generate_spins(loading=1.0))
        assert comparison.residual > 3
        assert comparison.slope < 0.7


@pytest.mark.slow
def test_two_modes_are_not_converged():
    # The modes are symmetric, so fresh chains have the right moments although they do not mix.
    rng = np.random.default_rng(0)
    flips = np.where(rng.random((20_000, SPIN_COUNT)) < 0.002, -1, 1)
    frame = pd.DataFrame(np.vstack([flips, -flips]), columns=list("abcdefghi"))
    with pytest.raises(jaxent.ConvergenceError, match=r"did not mix.* at site '\w'") as raised:
        fit_sampled(frame)
    last = raised.value.solution
    assert last.status is jaxent.Status.NOT_CONVERGED
    assert last.comparison.r_hat > 1.2


def test_frozen_chains_are_not_sampled_silently(model):
    frozen = model.replace(params=np.repeat([0.0, 1.0], [SPIN_COUNT, PAIR_COUNT]))
    with pytest.raises(jaxent.ConvergenceError, match="sweep_count"):
        frozen.sample(5)
    assert frozen.sample(5, sweep_count=10).shape == (5, SPIN_COUNT)


def test_failure_modes():
    with pytest.raises(jaxent.ConvergenceError, match=r"in 2 steps.*miss the moments"):
        fit_sampled(max_steps=2)
    assert np.isfinite(fit_sampled(max_steps=0, on_failure="last").params).all()
    failed = fit_sampled(max_steps=2, on_failure="nan")
    assert not failed.success
    assert np.isnan(failed.couplings[0, 1])
    with pytest.raises(ValueError, match="failed fit"):
        failed.sample(1)


def test_silent_and_duplicate_spins_are_fitted():
    spins = SPINS.copy()
    spins[:, 0], spins[:, 1], spins[:, 2] = -1, 1, spins[:, 3]
    samples = fit_sampled(spins).sample(2000, seed=0)
    assert_allclose(samples[:, :2].mean(axis=0), [-1, 1], atol=0.01)
    assert (samples[:, 2] == samples[:, 3]).mean() > 0.97


def test_counts_as_weights_match_repeated_rows(model):
    rows, counts = np.unique(SPINS, axis=0, return_counts=True)
    weighted = fit_sampled(rows, weights=counts)
    assert weighted.steps == model.steps
    assert_allclose(weighted.params, model.params, atol=0.02)


def test_pseudocount_has_same_meaning_in_exact_fit():
    exact = jaxent.ising(SPINS, pseudocount=0.3)
    assert_allclose(fit_sampled(pseudocount=0.3).params, exact.params, atol=0.03)


def test_penalised_fit_matches_exact_fit():
    penalty = jaxent.L2(0.1) + jaxent.L1(np.repeat([0, 0.12], [SPIN_COUNT, PAIR_COUNT]))
    exact, sampled = jaxent.ising(SPINS, penalty), fit_sampled(SPINS, penalty)
    assert_allclose(sampled.params, exact.params, atol=0.01)
    assert (sampled.params == 0).any()
    assert not exact.params[sampled.params == 0].any()


def test_optax_optimiser_converges_or_diverges(exact):
    model = fit_sampled(solver=jaxent.Optax(optax.sgd, learning_rate=0.05))
    assert compute_divergence(exact, model) < SAMPLING_DIVERGENCE
    with pytest.raises(jaxent.ConvergenceError, match="diverged"):
        fit_sampled(solver=jaxent.Optax(optax.sgd, learning_rate=np.inf), max_steps=3)


@pytest.mark.parametrize("solver", ["auto", pytest.param(RANDOM_SOLVER, marks=pytest.mark.slow)])
def test_interrupted_fit_resumes_with_same_result(solver, tmp_path, monkeypatch):
    path, steps = tmp_path / "checkpoint", []
    expected, compute_rate = fit_sampled(solver=solver), schedule.Round.compute_rate

    def interrupt_once(self, step, error):
        steps.append(step)
        if len(steps) == 200:
            raise KeyboardInterrupt
        return compute_rate(self, step, error)

    monkeypatch.setattr(schedule.Round, "compute_rate", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        fit_sampled(solver=solver, checkpoint=path)
    for _ in range(2):
        assert_array_equal(fit_sampled(solver=solver, checkpoint=path).params, expected.params)
    assert len(steps) == expected.steps + 1


def test_checkpoint_of_other_fit_is_not_overwritten(model, tmp_path):
    fit_sampled(max_steps=1, on_failure="last", checkpoint=tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="other data or settings"):
        fit_sampled(-SPINS, checkpoint=tmp_path / "checkpoint")
    jaxent.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="contains a saved 'result'"):
        fit_sampled(checkpoint=tmp_path / "model")
    assert_array_equal(jaxent.load(tmp_path / "model").couplings, model.couplings)


def test_auto_method_samples_beyond_enumeration():
    spins = np.hstack([generate_spins(seed=seed) for seed in range(3)])
    with jax.enable_x64(True):
        model = jaxent.ising(spins)
        assert isinstance(model, jaxent.ApproximateIsing)
        assert isinstance(model.params, jax.Array)
        assert model.couplings[:9, :9].mean() > 0.05 > 0.01 > abs(model.couplings[:9, 9:].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spins": [SPINS, SPINS]}, "only an exact fit can be a batch"),
        ({"spins": SPINS[:, :1]}, "needs 2 or more"),
        ({"spins": (SPINS + 1) // 2}, r"spins\[\d+, \d+\] is 0"),
        ({"spins": np.broadcast_to(1, (2, 10**6))}, "the limit is 2,048"),
        ({"spins": np.broadcast_to(1, (10**9, 40))}, "the limit is 1,000,000,000 entries"),
        ({"weights": np.ones((2, len(SPINS)))}, "only an exact fit can be a batch"),
        ({"penalty": 0.1}, "penalty must be L2"),
        ({"penalty": jaxent.L2(-1)}, "finite and not negative"),
        ({"penalty": jaxent.L1([1, 2])}, "9 fields and 36 couplings"),
        ({"solver": "newton"}, "only noisy gradients"),
        ({"solver": jaxent.Optax(optax.lbfgs)}, "no objective value"),
        ({"tol": 1e-8}, "counts standard errors"),
        ({"pseudocount": 1}, "pseudocount is a fraction"),
        ({"sample_size": 0}, "sample_size must be"),
        ({"max_steps": -1}, "max_steps must be"),
        ({"seed": "a"}, "seed must be"),
        ({"on_failure": "ignore"}, "on_failure must be"),
    ],
)
def test_invalid_argument_raises(options, message):
    with pytest.raises(ValueError, match=message):
        fit_sampled(**options)


def test_traced_fit_raises():
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(fit_sampled)(SPINS)


@pytest.mark.slow
def test_twenty_retinal_cells_match_exact_fit():
    bits = np.load(shared.get_path("data/spins/retina.npz"))["bits"]
    spins = 2 * np.unpackbits(bits, axis=1, count=20).astype(np.int8) - 1
    exact = jaxent.ising(spins)
    for seed in range(3):
        model = fit_sampled(spins, seed=seed)
        assert compute_divergence(exact, model) < 5e-4
        assert abs(model.entropy - exact.entropy) < 3 * model.partition.entropy_error
