import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxent
from jaxent.models.spins import sequence_weights
from tests import shared
from tests.models.spins.enumeration import (
    SITE_COUNT,
    SYMBOL_COUNT,
    compute_pair_frequencies,
    enumerate_model,
    generate_symbols,
)

SYMBOLS = generate_symbols()
LETTERS = np.array(list("-AC"))
SEQUENCES = ["".join(row) for row in LETTERS[SYMBOLS]]
OBSERVED = compute_pair_frequencies(SYMBOLS, np.ones(len(SYMBOLS)))


@pytest.fixture(scope="module")
def model():
    return jaxent.fit_potts(SEQUENCES)


def compute_moment_errors(model):
    states, log_probs, _ = enumerate_model(model)
    return OBSERVED - compute_pair_frequencies(states, np.exp(log_probs))


def test_enumerated_moments_are_within_reported_error(model):
    assert model.success
    assert model.alphabet == ("-", "A", "C")
    is_observed = OBSERVED > 0
    standard_errors = np.sqrt(OBSERVED * (1 - OBSERVED) / len(SYMBOLS))[is_observed]
    z_scores = compute_moment_errors(model)[is_observed] / standard_errors
    assert np.sqrt(np.mean(z_scores**2)) < min(model.residual + model.comparison.noise, 1)


def test_parameters_are_in_zero_sum_gauge(model):
    assert model.couplings.shape == (SITE_COUNT, SITE_COUNT, SYMBOL_COUNT, SYMBOL_COUNT)
    for sums in (model.fields.sum(1), model.couplings.sum(2), model.couplings.sum(3)):
        assert_allclose(sums, 0, atol=1e-12)
    assert_allclose(model.couplings, model.couplings.transpose(1, 0, 3, 2), atol=1e-12)


def test_log_probs_and_entropy_match_enumeration(model):
    states, log_probs, _ = enumerate_model(model)
    estimate = model.partition
    assert_allclose(
        model.compute_log_prob(LETTERS[states]), log_probs, atol=3 * estimate.log_partition_error
    )
    assert abs(model.entropy + np.exp(log_probs) @ log_probs) < 3 * estimate.entropy_error


def test_mutation_effects_match_energy_differences(model):
    effects, row = model.compute_mutation_effects("A-CCA"), "A-CCA"
    for (site, symbol), effect in np.ndenumerate(effects):
        mutant = row[:site] + LETTERS[symbol] + row[site + 1 :]
        assert_allclose(effect, model.compute_energy(row) - model.compute_energy(mutant), atol=1e-9)


@pytest.mark.parametrize("include_gaps", [False, True])
def test_contact_scores_rank_coupled_pair_first(model, include_gaps):
    scores = model.compute_contact_scores(include_gaps=include_gaps)
    assert np.unravel_index(np.triu(scores).argmax(), scores.shape) == (0, 3)
    assert_allclose(scores, scores.T)
    if include_gaps:
        norms = np.linalg.norm(model.couplings, axis=(2, 3))
        product = norms[0].sum() * norms[3].sum() / norms.sum() * SITE_COUNT / (SITE_COUNT - 1)
        assert_allclose(scores[0, 3], norms[0, 3] - product)


def test_samples_use_alphabet(model):
    samples = model.sample(4000, seed=0)
    assert_allclose((samples[..., None] == LETTERS).mean(axis=0), model.frequencies, atol=0.04)


def test_input_forms_give_same_fit(model):
    for rows in (SYMBOLS, LETTERS[SYMBOLS].tolist(), pd.Series(SEQUENCES)):
        assert_array_equal(jaxent.fit_potts(rows).params, model.params)


def test_save_and_load_preserve_labels(model, tmp_path):
    frame = pd.DataFrame(np.array(["no", "or", "yes"])[SYMBOLS], columns=list("vwxyz"))
    jaxent.save(jaxent.fit_potts(frame), tmp_path / "model")
    loaded = jaxent.load(tmp_path / "model")
    assert loaded.status is jaxent.Status.CONVERGED
    assert loaded.comparison.pearson == model.comparison.pearson
    expected = model.compute_energy(SEQUENCES)
    assert_allclose(loaded.compute_energy(frame[list("zyxwv")]), expected)
    assert_allclose(loaded.compute_energy(frame.iloc[0, ::-1]), expected[0])


def test_ridge_penalty_satisfies_optimality_condition():
    model = jaxent.fit_potts(SEQUENCES, jaxent.L2(0.2))
    errors = compute_moment_errors(model).reshape(2 * (SITE_COUNT, SYMBOL_COUNT))[0, :, 3]
    errors = errors - errors.mean(axis=0) - errors.mean(axis=1, keepdims=True) + errors.mean()
    assert abs(errors).max() > 0.03
    assert_allclose(errors, 0.2 * model.couplings[0, 3], atol=0.005)


def test_lasso_penalty_removes_uncoupled_pairs():
    weights = np.repeat([0, 0.02], [15, 90])
    couplings = jaxent.fit_potts(SEQUENCES, jaxent.L1(weights)).couplings
    assert np.argwhere(couplings.any(axis=(2, 3))).tolist() == [[0, 3], [3, 0]]


def test_symbol_that_never_occurs_is_improbable():
    model = jaxent.fit_potts(np.minimum(SYMBOLS, 1), alphabet=[0, 1, 2])
    assert (model.sample(2000, seed=0) == 2).mean() < 0.002


@given(st.lists(st.text("AC-", min_size=5, max_size=5), max_size=12), st.integers(1, 5))
def test_sequence_weights_match_definition(rows, mismatch_limit):
    rows, identity = ["AAAAC", *rows], 1 - mismatch_limit / 5 or 0.1
    expected = [
        1 / sum(sum(map(str.__ne__, row, other)) < mismatch_limit for other in rows) for row in rows
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequence_weights, "_BLOCK_ROWS", 4)
        assert_allclose(jaxent.compute_sequence_weights(rows, identity), expected)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["ACG", "AC", "ACU"], {}, "row 1 has 2 sites, but most rows have 3"),
        ([[0, 1], [1, 0], [1]], {}, "row 2 has 1 sites"),
        (["ACG", "ANG"], {"alphabet": "rna"}, "row 1, site 1 is 'N', which is not in the alphabet"),
        ([[0, 1], [1, np.nan]], {}, "row 1, site 1 is missing"),
        (pd.DataFrame({"a": ["x", None], "b": "y"}), {}, "row 1, column 'a', is missing"),
        (["AA", "AA"], {}, "only the symbol 'A'"),
        ([], {}, "one or more rows"),
        ([0, 1, 2], {}, "rows × sites"),
        (np.arange(200.0).reshape(100, 2), {}, "200 distinct symbols, and the limit is 64"),
        (["A" * 500], {"alphabet": "protein"}, "the limit for 21 symbols is 409"),
        (np.broadcast_to(0, (10**9, 5)), {}, "the limit is 1,000,000,000 entries"),
        (["AB"], {"alphabet": "AAB"}, "distinct symbols"),
        (["AB"], {"method": "exact"}, "method must be one of"),
        (["AB"], {"weights": [1, 2]}, "there are 1 rows"),
    ],
)
def test_invalid_rows_raise(rows, options, message):
    with pytest.raises(ValueError, match=message):
        jaxent.fit_potts(rows, **options)


def test_path_as_rows_names_reader():
    with pytest.raises(TypeError, match="read_fasta"):
        jaxent.fit_potts("family.fasta")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.compute_energy("AC"), "the model has 5 sites"),
        (lambda model: model.compute_energy(["AAAAA", "AAGAA"]), "row 1, site 2 is 'G'"),
        (lambda model: model.compute_mutation_effects(SEQUENCES[:2]), "must be one row"),
        (lambda model: model.estimate_partition(0), "temperature_count must be"),
        (lambda _: jaxent.compute_sequence_weights(SEQUENCES, 80), "identity is a fraction"),
    ],
)
def test_invalid_call_raises(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


@pytest.mark.slow
def test_rna_family_correlations_are_reproduced():
    alignment = jaxent.files.read_fasta(shared.get_path("data/spins/RF00379_train.fasta"))
    rows = [sequence[:40] for sequence in alignment]
    comparison = jaxent.fit_potts(rows, weights=jaxent.compute_sequence_weights(rows)).comparison
    assert comparison.pearson > 0.98
    assert comparison.slope > 0.85
