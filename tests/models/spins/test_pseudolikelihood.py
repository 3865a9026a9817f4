import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxent
from jaxent.models.spins import pseudolikelihood
from jaxent.models.spins.terms import build_potts_code
from tests.models.spins.enumeration import SPIN_COUNT, generate_spins, generate_symbols


def test_ising_fit_is_stationary_and_near_exact_fit():
    spins = generate_spins()
    model = jaxent.ising(spins, jaxent.L2(0.01), method="pseudolikelihood", pseudocount=0, tol=1e-9)
    errors, means = spins - np.tanh(model.fields + spins @ model.couplings), spins.mean(axis=0)
    assert_allclose(errors.mean(axis=0), 0.01 * (model.fields + model.couplings @ means), atol=1e-8)
    products = errors.T @ (spins - means) / len(spins)
    pairs = np.triu_indices(SPIN_COUNT, 1)
    assert_allclose((products + products.T)[pairs], 0.01 * model.couplings[pairs], atol=1e-8)
    assert_allclose(model.params, jaxent.ising(spins).params, atol=0.02)


def test_potts_fit_predicts_frequencies_and_finds_coupled_pair():
    rows = generate_symbols(500)
    rows[:, 4] = 0
    model = jaxent.fit_potts(rows, method="pseudolikelihood")
    assert model.success
    conditionals = [softmax(model.compute_mutation_effects(row), axis=1) for row in rows]
    assert_allclose(np.mean(conditionals, axis=0), model.frequencies, atol=0.01)
    assert np.triu(model.compute_contact_scores()).argmax() == 3


def test_features_match_their_matrix():
    rng, code = np.random.default_rng(0), build_potts_code(2)
    features = pseudolikelihood.SiteConditionals(code, rng.normal(size=(2 * code.shape[1], 4)))
    matrix, masses = features.to_scipy(), rng.random(features.shape[0])
    assert_allclose(features.compute_totals(masses), masses @ matrix, atol=1e-4)
    assert_allclose(features.compute_gram_diagonal(masses), masses @ matrix**2, atol=1e-4)


def test_too_many_states_raise(monkeypatch):
    monkeypatch.setattr(pseudolikelihood, "MAX_STATES", 100)
    with pytest.raises(ValueError, match="at most 100 distinct rows"):
        jaxent.ising(generate_spins(), method="pseudolikelihood")
