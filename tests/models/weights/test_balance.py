import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxent
from tests import shared

CONTROLS = pd.DataFrame({"age": [20, 30, 40, 50], "male": [True, False, False, True]}, list("wxyz"))
MEANS = {"male": 0.6, "age": 38}


def build_52_moments(base_covariates):
    covariates = base_covariates.assign(
        u74=base_covariates.re74 == 0, u75=base_covariates.re75 == 0
    ).astype(float)
    excluded_products = "black*hispanic education*nodegree re74*re75 re74*u74 re75*u75"
    pairs = [*itertools.combinations(covariates, 2), ("age", "age"), ("education", "education")]
    return covariates.assign(
        **{
            f"{a}*{b}": covariates[a] * covariates[b]
            for a, b in pairs
            if f"{a}*{b}" not in excluded_products
        }
    )


@pytest.mark.parametrize("name", ["psid_8", "cps_8", "cps_52"])
def test_lalonde_weights_match_reference(name):
    people = pd.read_csv(shared.get_path("data/survey/lalonde.csv.gz"))
    lalonde = shared.load_json("data/reference.json")["survey"]["lalonde"]
    expected, (group, count) = lalonde[name], name.split("_")
    covariates = people[lalonde["moments_8"]]
    covariates = build_52_moments(covariates) if count == "52" else covariates
    treated, controls = people["sample"] == "nsw_treated", people["sample"] == group
    result = jaxent.balance(covariates[controls], covariates[treated].mean())
    actual = {
        "att": people.re78[treated].mean() - result.mean(people.re78).value,
        "kl": result.solution.divergence,
        "kish_ess": result.effective_size,
        "max_weight": result.weights.max(),
    }
    assert actual == pytest.approx({key: expected[key] for key in actual}, rel=1e-7)
    weights = pd.read_csv(shared.get_path(f"data/{expected['weights']}"))[expected["column"]]
    np.testing.assert_allclose(result.weights, weights, atol=1e-9)


def test_lalonde_experimental_effect_matches_reference():
    people = pd.read_csv(shared.get_path("data/survey/lalonde.csv.gz")).groupby("sample")
    treated, controls = (people.get_group(name) for name in ("nsw_treated", "nsw_control"))
    means = [jaxent.rake(group, {}).mean(group.re78).value for group in (treated, controls)]
    expected = shared.load_json("data/reference.json")["survey"]["lalonde"]["experimental_att"]
    assert means[0] - means[1] == pytest.approx(expected)


def test_observed_rate_matches_predicted_rate():
    problem = jaxent.balance(CONTROLS, MEANS).problem
    row = jaxent.compare(problem, solvers="gis").table.loc["gis"]
    assert row.observed_rate == pytest.approx(jaxent.rate(problem).eigenvalue, abs=1e-4)


def test_means_are_matched_by_name_and_index_is_preserved():
    result = jaxent.balance(CONTROLS, MEANS, [1, 2, 1, 1])
    assert list(result.weights.index) == list("wxyz")
    np.testing.assert_allclose(result.weights @ CONTROLS.assign(one=1).astype(float), [38, 0.6, 1])
    np.testing.assert_allclose(result.report().margins, [[38, 34, 38], [0.6, 0.4, 0.6]])
    assert result.mean(CONTROLS.age + 5).standard_error == pytest.approx(0, abs=1e-9)
    array_weights = jaxent.balance(CONTROLS.to_numpy(float), [38, 0.6], [1, 2, 1, 1]).weights
    np.testing.assert_array_equal(array_weights, result.weights.to_numpy(), strict=True)


@pytest.mark.parametrize(
    ("covariates", "means", "message"),
    [
        (CONTROLS, {**MEANS, "age": 60}, "target of age, 60, is out of its reach"),
        (CONTROLS, {"age": 38}, "no entry for the covariate 'male'"),
        (CONTROLS, {**MEANS, "height": 2}, "has 'height'"),
        (CONTROLS, {**MEANS, "age": np.nan}, "target_means has nan at age"),
        (CONTROLS, [38], "2 covariates"),
        (CONTROLS.assign(age=[20, None, 40, 50]), MEANS, "age has nan at row 'x'"),
        (CONTROLS.assign(male=list("ynny")), MEANS, "covariate 'male'.*get_dummies"),
    ],
)
def test_invalid_input_raises_descriptive_error(covariates, means, message):
    with pytest.raises(ValueError, match=message):
        jaxent.balance(covariates, means)


def test_batched_and_differentiated_means_match_targets():
    ages = CONTROLS.age.to_numpy()
    np.testing.assert_allclose(jaxent.balance(CONTROLS.age, [30, 40]).weights @ ages, [30, 40])
    gradient = jax.jit(jax.grad(lambda mean: jaxent.balance(ages, mean).weights @ (2 * ages)))(38.0)
    assert gradient == pytest.approx(2, rel=1e-4)
