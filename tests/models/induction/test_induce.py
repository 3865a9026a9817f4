import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import jaxent
from jaxent.models.induction import gains, induce
from tests import shared
from tests.compilation import record_compilations

RNG = np.random.default_rng(0)
CLIMATE = pd.DataFrame(RNG.random((250, 3)), columns=["heat", "rain", "slope"])
CANDIDATES = jaxent.build_candidates(CLIMATE, knot_count=4)
MATRIX = CANDIDATES.to_numpy()
TRUE_PROBS = special.softmax(2 * CLIMATE.rain - 6 * (CLIMATE.heat - 0.5) ** 2)
OBSERVED, HELD_OUT = RNG.choice(250, (2, 400), p=TRUE_PROBS)


def induce_six(candidates=MATRIX, observed=OBSERVED, **options):
    """Induce with one value of `max_features`, so that the tests share an executable."""
    return jaxent.induce_features(candidates, observed, max_features=6, **options)


def test_model_is_the_fit_of_the_selected_columns():
    result = induce_six(CANDIDATES)
    expected = jaxent.fit_samples(CANDIDATES.iloc[:, result.selected], OBSERVED)
    assert result.stop_reason == "max_features"
    assert result.names == expected.names
    assert {"heat" in result.names[0], "heat" in result.names[1]} == {True, False}
    np.testing.assert_allclose(result.model.probs, expected.probs, rtol=1e-7)
    np.testing.assert_allclose(result.model.params, expected.params, rtol=1e-6)
    np.testing.assert_allclose(jaxent.solve(result.model.problem).probs, expected.probs, rtol=1e-7)
    for candidates in (CANDIDATES.iloc[:, ::-1], MATRIX, sparse.csr_array(MATRIX)):
        np.testing.assert_allclose(result.predict(candidates), expected.probs, rtol=1e-7)
    np.testing.assert_allclose(jax.jit(result.predict)(MATRIX), expected.probs, rtol=1e-4)


def test_each_refit_gains_at_least_the_candidates_gain():
    result = induce_six()
    increases = np.diff(result.log_likelihoods)
    assert result.log_likelihoods[0] == pytest.approx(-np.log(250))
    assert increases[0] == pytest.approx(result.gains[0], rel=1e-9)
    assert (increases[1:] > result.gains[1:]).all()
    assert result.log_likelihoods[-1] == pytest.approx(np.log(result.model.probs[OBSERVED]).mean())


def test_pruning_does_not_change_the_selection(monkeypatch):
    many_candidates = jaxent.build_candidates(CLIMATE, knot_count=50)
    pruned = induce_six(many_candidates)
    monkeypatch.setattr(gains, "compute_gain_bounds", lambda c, *_: np.full(len(c.low), np.inf))
    np.testing.assert_array_equal(pruned.selected, induce_six(many_candidates).selected)


def test_compilations_do_not_depend_on_the_number_of_features():
    assert len(induce_six(min_gain=0.05).selected) < 3
    with record_compilations() as compiled:
        assert len(induce_six().selected) == 6
    assert not compiled


def test_capacity_grows_with_the_selection(monkeypatch):
    expected = induce_six()
    monkeypatch.setattr(induce, "_INITIAL_CAPACITY", 2)
    np.testing.assert_allclose(induce_six().model.params, expected.model.params, rtol=1e-6)


def test_sparse_candidates_and_weights_give_the_same_result():
    expected, (states, counts) = induce_six(), np.unique(OBSERVED, return_counts=True)
    result = induce_six(sparse.coo_matrix(MATRIX), states, weights=counts)
    np.testing.assert_array_equal(result.selected, expected.selected)
    np.testing.assert_allclose(result.gains, expected.gains, rtol=1e-7)


def test_units_and_offsets_do_not_change_the_selection():
    scales = np.geomspace(1e-6, 1e6, MATRIX.shape[1])
    expected, result = induce_six(), induce_six((MATRIX + 1000) * scales)
    np.testing.assert_array_equal(result.selected, expected.selected)
    np.testing.assert_allclose(result.gains, expected.gains, rtol=1e-6)


def test_redundant_candidates_are_not_selected():
    heat, rain = CLIMATE.heat, CLIMATE.rain
    result = induce_six(np.column_stack([0 * heat + 3, heat, rain, rain, 1 - rain, 2 * heat]))
    assert sorted(result.selected) == [1, 2]
    assert result.stop_reason == "min_gain"


def test_held_out_likelihood_selects_the_best_model():
    result = induce_six(observed=OBSERVED[:40], held_out=HELD_OUT, early_stopping_rounds=2)
    likelihoods, count = result.held_out_log_likelihoods, len(result.selected)
    assert result.stop_reason == "held_out"
    assert len(likelihoods) == count + 3
    assert likelihoods.argmax() == count == len(result.gains) == len(result.model.params)
    assert likelihoods[count] == pytest.approx(np.log(result.model.probs[HELD_OUT]).mean())


def test_model_without_features_is_the_prior():
    prior = np.linspace(0, 1, 250) + np.isin(range(250), OBSERVED)
    result = induce_six(prior=prior, min_gain=10)
    assert result.selected.shape == result.gains.shape == result.model.params.shape == (0,)
    np.testing.assert_allclose(result.model.probs, prior / prior.sum())
    np.testing.assert_allclose(result.predict(MATRIX, prior), prior / prior.sum())


def test_slack_and_penalty_match_fit_samples():
    weights = np.linspace(0.001, 0.01, MATRIX.shape[1])
    result = induce_six(slack=0.5, penalty=jaxent.L2(weights))
    penalty = jaxent.L2(weights[result.selected])
    expected = jaxent.fit_samples(MATRIX[:, result.selected], OBSERVED, slack=0.5, penalty=penalty)
    np.testing.assert_allclose(result.model.probs, expected.probs, rtol=1e-7)


def test_candidate_that_excludes_states_gives_a_boundary_model():
    is_wet = (CLIMATE.rain > 0.6).to_numpy()
    candidates = np.column_stack([CLIMATE.heat, CLIMATE.slope, is_wet, CLIMATE**2])
    result = induce_six(candidates, OBSERVED[is_wet[OBSERVED]])
    assert (result.selected[0], result.model.status) == (2, jaxent.Status.BOUNDARY)
    assert result.gains[0] == pytest.approx(-np.log(is_wet.mean()))
    np.testing.assert_array_equal(result.model.probs > 0, is_wet)
    np.testing.assert_allclose(result.predict(candidates), result.model.probs, atol=1e-9)


def test_saved_result_predicts_at_new_sites(tmp_path):
    result = induce_six(CANDIDATES, held_out=HELD_OUT)
    jaxent.save(result, tmp_path / "induction.npz")
    loaded = jaxent.load(tmp_path / "induction.npz")
    sites = jaxent.build_candidates(
        CLIMATE[:9], knot_count=4, reference=CLIMATE, columns=loaded.names
    )
    np.testing.assert_allclose(loaded.predict(sites), result.model.probs[:9])
    with pytest.raises(ValueError, match="training covariates as reference"):
        loaded.predict(jaxent.build_candidates(CLIMATE[:9], knot_count=4))
    with pytest.raises(ValueError, match=r"call model\.predict"):
        loaded.predict(sites.to_numpy())


def test_unconverged_refit_raises():
    with pytest.raises(jaxent.ConvergenceError):
        induce_six(max_steps=1)


@pytest.mark.slow
@pytest.mark.parametrize("presence_count", [5, 116])
def test_bradypus_boundary_model_matches_its_sample(presence_count):
    sites = pd.read_csv(shared.get_path("data/species/bradypus.csv"), dtype={"ecoreg": "category"})
    observed = np.flatnonzero(sites.pop("presence"))[:presence_count]
    candidates = jaxent.build_candidates(sites)
    result = jaxent.induce_features(candidates, observed)
    features, probs = candidates.to_numpy()[:, result.selected], result.model.probs
    assert result.model.status == jaxent.Status.BOUNDARY
    errors = probs @ features - features[observed].mean(axis=0)
    np.testing.assert_allclose(errors / np.ptp(features, axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(result.predict(candidates), probs, atol=1e-8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"candidates": MATRIX[:, 0]}, "candidates must be a matrix"),
        ({"candidates": MATRIX[:, :0]}, "candidates must be a matrix"),
        ({"candidates": MATRIX[None]}, "candidates must be a matrix"),
        ({"candidates": CANDIDATES.where(CANDIDATES > 0)}, "candidates in row 0, column"),
        ({"candidates": CANDIDATES[["heat", "heat"]]}, "distinct labels"),
        ({"observed": None}, "observed must list"),
        ({"observed": [250]}, "integer from 0 to 249"),
        ({"observed": np.zeros((2, 3), int)}, "takes no batch"),
        ({"held_out": []}, "held_out must list"),
        ({"held_out": 0.2}, "held_out must list"),
        ({"held_out": np.ones(7, bool)}, "held_out is a mask of 7 states"),
        ({"prior": np.arange(250), "observed": [1, 2], "held_out": [0]}, "state in held_out"),
        ({"prior": np.ones((2, 250))}, "takes no batch"),
        ({"max_features": -1}, "max_features must be an integer"),
        ({"early_stopping_rounds": 0}, "early_stopping_rounds must be"),
        ({"min_gain": -1}, "min_gain must be"),
        ({"slack": [1, 2]}, "slack must be one number"),
        ({"slack": -1}, "slack is -1"),
        ({"penalty": 0.1}, "penalty must be L2"),
        ({"penalty": jaxent.L2([1, 2])}, "penalty has shape"),
        ({"penalty": jaxent.L1(-1)}, "not negative"),
        ({"solver": "fast"}, "solver must be"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxent.induce_features(**{"candidates": MATRIX, "observed": OBSERVED, **arguments})


def test_call_under_jit_raises():
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(induce_six)(MATRIX)
