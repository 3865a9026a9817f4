import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import stats

import jaxent
from tests import shared

SAMPLE = np.random.default_rng(0).choice([-1, 1], size=(60, 3), p=[0.4, 0.6])


def load_votes(name, non_vote_column):
    reference = shared.load_json("data/reference.json", {}).get("ising", {}).get(name)
    frame = pd.read_csv(shared.get_path(f"data/{reference['data'] if reference else name}"))
    return 2 * frame.drop(columns=non_vote_column).dropna() - 1, reference


def compute_state_probs(model):
    """Return all states, and their probabilities computed from the fields and couplings."""
    states = np.array(list(itertools.product((-1, 1), repeat=len(model.fields))))
    energies = states @ model.fields + (states @ model.couplings * states).sum(axis=1) / 2
    weights = np.exp(energies - energies.max())
    return states, weights / weights.sum()


def check_multi_information(spins, model, reference):
    up_fraction = (spins > 0).mean()
    independent = stats.entropy([up_fraction, 1 - up_fraction]).sum()
    empirical = stats.entropy(spins.value_counts())
    assert_allclose(independent, reference["entropy_independent"])
    assert_allclose(empirical, reference["entropy_empirical"])
    fraction = (independent - model.entropy) / (independent - empirical)
    assert_allclose(fraction, reference["multi_information_fraction"])


@pytest.mark.slow
def test_supreme_court_matches_reference():
    spins, reference = load_votes("supreme_court", "term")
    model = jaxent.ising(spins)
    assert model.status == jaxent.Status.CONVERGED
    assert model.problem.features.shape == (reference["n_states"], reference["n_features"])
    assert_allclose(model.fields, reference["h"], atol=1e-8)
    assert_allclose(model.couplings[np.triu_indices(9, 1)], reference["J"], atol=1e-8)
    assert_allclose(model.entropy, reference["entropy_pairwise"], atol=1e-8)
    check_multi_information(spins, model, reference)
    uncoupled = jaxent.ising(spins, jaxent.L1(np.repeat([0.0, 2.0], [9, 36])))
    assert_allclose(uncoupled.entropy, reference["entropy_independent"], atol=1e-8)


@pytest.mark.slow
def test_house_votes_are_on_the_boundary():
    spins, reference = load_votes("house_votes", "party")
    model = jaxent.ising(spins)
    assert model.status == jaxent.Status.BOUNDARY
    assert_allclose(model.entropy, reference["entropy_pairwise"], atol=1e-8)
    check_multi_information(spins, model, reference)
    states, probs = compute_state_probs(model)
    is_unobserved = np.abs(states[:, 3:6] @ [1, -1, 1]) == 3
    np.testing.assert_array_equal(model.probs == 0, is_unobserved)
    assert_allclose(probs, model.probs, atol=1e-9)


def test_penalised_house_votes_match_reference():
    spins, reference = load_votes("house_votes", "party")
    model, reference = jaxent.ising(spins, jaxent.L2(1 / len(spins))), reference["l2"]
    assert_allclose(model.params, reference["h"] + reference["J"], atol=1e-7)
    assert_allclose(model.entropy, reference["entropy"], atol=1e-8)
    objective = -np.log(model.prob(spins)).mean() + model.params @ model.params / 2 / len(spins)
    assert_allclose(objective, reference["objective"], atol=1e-10)


@given(arrays(int, st.tuples(st.integers(1, 12), st.just(3)), elements=st.sampled_from([-1, 1])))
@pytest.mark.slow
def test_fields_and_couplings_reproduce_sample_moments(spins):
    states, probs = compute_state_probs(jaxent.ising(spins))
    assert_allclose(probs @ states, spins.mean(axis=0), atol=1e-9)
    assert_allclose(states.T * probs @ states, spins.T @ spins / len(spins), atol=1e-9)


@pytest.mark.parametrize("solver", ["gis", "iis", "sequential"])
def test_scaling_solver_matches_default(solver):
    assert_allclose(jaxent.ising(SAMPLE, solver=solver).probs, jaxent.ising(SAMPLE).probs, 1e-7)


def test_rate_matches_dense_features_and_observed_rate():
    problem = jaxent.ising(SAMPLE).problem
    dense = jaxent.rate(problem.features.to_scipy(), problem.targets)
    row = jaxent.compare(problem, solvers="gis").table.loc["gis"]
    assert_allclose(row.predicted_rate, dense.eigenvalue)
    assert_allclose(row.observed_rate, dense.eigenvalue, atol=0.01)


@pytest.mark.slow
def test_batched_weights_match_repeated_samples():
    weights = np.random.default_rng(1).integers(0, 4, size=(2, 60))
    weights[1] *= SAMPLE[:, 0] > 0
    batch = jaxent.ising(SAMPLE, weights=weights)
    assert batch.status.tolist() == [jaxent.Status.CONVERGED, jaxent.Status.BOUNDARY]
    for batch_index, counts in enumerate(weights):
        unbatched = jaxent.ising(np.repeat(SAMPLE, counts, axis=0))
        assert_allclose(batch.couplings[batch_index], unbatched.couplings, atol=1e-4)
        assert_allclose(batch.probs[batch_index], unbatched.probs, atol=1e-9)
    assert batch.fields[1, 0] > 10


@pytest.mark.slow
def test_entropy_gradient_equals_negative_fields():
    means, products = SAMPLE.mean(axis=0), SAMPLE.T @ SAMPLE / 60
    compute_gradient = jax.jit(
        jax.grad(lambda means: jaxent.ising_from_moments(means, products).entropy)
    )
    assert_allclose(compute_gradient(means), -jaxent.ising(SAMPLE).fields, atol=1e-4)


def test_infeasible_moments_error_names_pairs():
    with pytest.raises(jaxent.InfeasibleError, match=r"the pair \(0, 1\), the pair \(0, 2\)"):
        jaxent.ising_from_moments(np.zeros(3), 1.5 * np.eye(3) - 0.5)
    with pytest.raises(ValueError, match="diagonal is 1"):
        jaxent.ising_from_moments(SAMPLE.mean(axis=0), np.cov(SAMPLE.T))


def test_sample_means_match_model():
    model = jaxent.ising(SAMPLE)
    assert_allclose(model.sample(40_000, seed=0).mean(axis=0), SAMPLE.mean(axis=0), atol=0.02)


def test_save_and_load_preserve_column_labels(tmp_path):
    frame = pd.DataFrame(SAMPLE, columns=["a", "b", "c"])
    jaxent.save(jaxent.ising(frame), tmp_path / "model")
    loaded = jaxent.load(tmp_path / "model")
    assert loaded.names == ("a", "b", "c")
    assert_allclose(loaded.compute_log_prob(frame), np.log(loaded.prob(SAMPLE)))
    assert_allclose(loaded.prob(frame[["c", "a", "b"]]), jaxent.ising(SAMPLE).prob(SAMPLE))


@pytest.mark.parametrize(
    ("spins", "message"),
    [
        (np.broadcast_to(1, (10**9, 40)), "at most 24 spins, not 40"),
        ([[1, 0], [1, 1]], r"spins\[0, 1\] is 0, and must be -1 or 1"),
        (pd.DataFrame({"a": [1, None]}, ["x", "y"]), "row y, column 'a', is nan"),
        ([1, -1], "samples × spins"),
        (np.ones((0, 3)), "samples × spins"),
    ],
)
def test_invalid_spins_raise(spins, message):
    with pytest.raises(ValueError, match=message):
        jaxent.ising(spins, method="exact")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.sample(2, seed="a"), "seed must be"),
        (lambda model: model.sample(2, seed=jax.random.key(0)), "seed must be"),
        (lambda model: jax.jit(model.sample)(2), "size must be concrete"),
        (lambda model: jax.jit(lambda model: model.sample(2))(model), "model must be concrete"),
        (
            lambda _: jaxent.ising([SAMPLE] * 2, weights=np.ones((3, 60))),
            "spins and weights do not broadcast",
        ),
        (
            lambda _: jaxent.ising_from_moments([[0]] * 2, [[[1]]] * 3),
            "means and products do not broadcast",
        ),
    ],
)
def test_invalid_call_names_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call(jaxent.ising(SAMPLE))
