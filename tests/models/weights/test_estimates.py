import numpy as np
import pandas as pd
import pytest

import jaxent
from tests import shared

RNG = np.random.default_rng(0)
SAMPLE = pd.DataFrame(
    {
        "v": np.arange(120) % 2,
        "cluster": np.arange(120) // 3 % 20,
        "stratum": np.arange(120) // 60,
        "d": RNG.uniform(1, 2, 120),
        "y": RNG.normal(size=120) + 3 * (np.arange(120) % 2),
    }
)
DESIGN = {"clusters": SAMPLE.cluster, "strata": SAMPLE.stratum, "fpc": 50}


@pytest.fixture(scope="module")
def raked():
    return jaxent.rake(SAMPLE, {"v": {0: 100, 1: 80}}, "d")


@pytest.mark.parametrize(
    "name", ["design_weights", "rake", "rake_default_control", "rake_api99", "rake_api99_bounded"]
)
def test_california_schools_estimates_match_r_survey(name):
    schools = pd.read_csv(shared.get_path("data/survey/apiclus1.csv"))
    margins = pd.read_csv(shared.get_path("data/survey/apipop_margins.csv"), index_col=[0, 1]).total
    api = shared.load_json("data/reference.json")["survey"]["api"]
    targets = {v: margins[v] for v in ("stype", "sch.wide") if "rake" in name}
    if "api99" in name:
        targets["api99"] = api["population"]["total_api99"]
    result = jaxent.rake(schools, targets, "pw", (0.7, 1.7) if "bounded" in name else None)
    mean = result.mean(schools.api00, clusters=schools.dnum, fpc=schools.fpc)
    total = result.total(schools.enroll, clusters=schools.dnum, fpc=schools.fpc)
    actual = {
        "mean_api00": mean.value,
        "se_mean_api00": mean.standard_error,
        "total_enroll": total.value,
        "se_total_enroll": total.standard_error,
        "min_weight": result.weights.min(),
        "max_weight": result.weights.max(),
        "kish_ess": result.effective_size,
    }
    # R's default control stops before it converges.
    tolerance = 1e-5 if "default" in name else 1e-8
    assert actual == pytest.approx({key: api[name][key] for key in actual}, rel=tolerance)
    if "column" in api[name]:
        reference_weights = pd.read_csv(shared.get_path(f"data/{api['weights']}"), index_col="snum")
        np.testing.assert_allclose(
            result.weights, reference_weights[api[name]["column"]][schools.snum], 1e-8
        )


def test_calibrated_total_has_zero_standard_error(raked):
    estimate = raked.total(SAMPLE.v, **DESIGN)
    assert (estimate.value, estimate.standard_error) == pytest.approx((80, 0), abs=1e-7)


def test_uncalibrated_standard_error_matches_simple_random_sampling():
    estimate = jaxent.rake(SAMPLE, {}).mean(SAMPLE.y[::-1])
    assert (estimate.value, estimate.standard_error) == pytest.approx(
        (SAMPLE.y.mean(), SAMPLE.y.sem())
    )
    assert np.diff(estimate.interval()) == pytest.approx(2 * 1.959964 * SAMPLE.y.sem())


@pytest.mark.parametrize(("method", "tolerance"), [("jackknife", 0.03), ("bootstrap", 0.15)])
def test_replicates_satisfy_targets_and_match_linearisation(raked, method, tolerance):
    replicates = raked.replicates(method, count=64, **DESIGN)
    np.testing.assert_allclose(replicates.weights @ SAMPLE.v, 80)
    mask = SAMPLE.index % 3 > 0
    for name in ("mean", "total"):
        actual = getattr(replicates, name)(SAMPLE.y.where(mask), where=mask)
        expected = getattr(raked, name)(SAMPLE.y.where(mask), where=mask, **DESIGN)
        assert actual.value == pytest.approx(expected.value)
        assert actual.standard_error == pytest.approx(expected.standard_error, rel=tolerance)


def test_replicate_with_empty_level_raises(raked):
    with pytest.raises(jaxent.InfeasibleError, match=r"v=0.*merge rare levels"):
        raked.replicates(clusters=SAMPLE.v)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": SAMPLE.y.mask(SAMPLE.index == 4)}, "nan at row 4"),
        ({"values": SAMPLE.y[1:]}, "no entry for row 0"),
        ({"values": "y"}, "the column itself"),
        ({"clusters": "cluster"}, "a label for each row"),
        ({"clusters": SAMPLE.v.mask(SAMPLE.index == 5)}, "no label for row 5"),
        ({"strata": SAMPLE.index == 0}, "stratum True has only one cluster"),
        ({"fpc": 0.1}, "number of clusters in the population"),
        ({"where": SAMPLE.y > 99}, "no weight"),
    ],
)
def test_invalid_input_raises_descriptive_error(raked, arguments, message):
    with pytest.raises(ValueError, match=message):
        raked.mean(**{"values": SAMPLE.y, **arguments})


def test_report_matches_direct_computation(raked):
    report, weights = raked.report(extremes=2), raked.weights
    before = SAMPLE.groupby("v").d.sum()
    np.testing.assert_allclose(report.margins.loc["v"], np.c_[[100, 80], before, [100, 80]])
    assert list(report.extremes.index) == list(weights.sort_values().index[[0, 1, -2, -1]])
    assert report.effective_size == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert report.design_effect == pytest.approx(120 / report.effective_size)
    assert report.ratios == pytest.approx((80 / before[1], 100 / before[0]))


def test_html_report_escapes_labels():
    result = jaxent.rake({"v": ["<b>", "a"]}, {"v": {"<b>": 1, "a": 2}})
    assert "&lt;b&gt;" in result.report()._repr_html_()
