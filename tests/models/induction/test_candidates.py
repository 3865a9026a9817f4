import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent import build_candidates

SITES = pd.DataFrame(
    {"heat": [-3, -1, 0, 4, 9], "rain": [5.0, 1, 2, 2, 8], "soil": list("abbca"), "flat": 7},
    list("vwxyz"),
).astype({"soil": "category"})


def test_columns_of_each_kind():
    candidates = build_candidates(SITES, knot_count=1)
    assert candidates.index.equals(SITES.index)
    assert candidates.loc["v"].to_dict() == {
        "heat": -3,
        "rain": 5,
        "(heat - 0)^2": 9,
        "(rain - 2)^2": 9,
        "(heat - 0) * (rain - 2)": -9,
        "heat > 0": 0,
        "rain > 2": 1,
        "max(heat - 0, 0)": 0,
        "max(0 - heat, 0)": 3,
        "max(rain - 2, 0)": 3,
        "max(2 - rain, 0)": 0,
        "soil == a": 1,
        "soil == b": 0,
        "soil == c": 0,
    }


@given(
    seed=st.integers(0, 1000),
    offset=st.sampled_from([0, -5, 1e9]),
    scale=st.sampled_from([1e-5, 1, 1e7]),
    knot_count=st.integers(1, 40),
)
def test_each_label_is_the_exact_formula(seed, offset, scale, knot_count):
    x0, x1 = covariates = offset + scale * np.random.default_rng(seed).normal(size=(2, 30))
    candidates = build_candidates(covariates.T, knot_count=knot_count)
    assert (candidates.std() > 0).all()
    for label, column in candidates.items():
        expected = eval(label.replace("^", "**"), {"x0": x0, "x1": x1, "max": np.maximum})
        np.testing.assert_array_equal(column, expected)


def test_reference_gives_the_same_columns_at_other_sites():
    expected = build_candidates(SITES)
    sites = SITES.iloc[[4, 1], ::-1].astype({"soil": object})
    pd.testing.assert_frame_equal(build_candidates(sites, reference=SITES), expected.iloc[[4, 1]])
    unseen = build_candidates(
        sites.assign(soil="d"), reference=SITES, columns=["soil == a", "rain"]
    )
    assert unseen.to_numpy().tolist() == [[0, 8], [0, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kinds": "cubic"}, "kinds must have"),
        ({"kinds": []}, "kinds must have"),
        ({"kinds": 5}, "kinds must be a list"),
        ({"knot_count": 0}, "knot_count must be"),
        ({"knot_count": 10**9}, "the limit is"),
        ({"columns": ["snow"]}, "'snow', which is not a candidate"),
        ({"covariates": None}, "covariates must be an array"),
        ({"covariates": np.ones((2, 2, 2))}, "a row for each site"),
        ({"covariates": SITES[:0]}, "must have a site"),
        ({"covariates": SITES[["flat"]]}, "no covariate varies"),
        ({"covariates": SITES[["heat", "heat"]]}, "distinct labels"),
        ({"covariates": SITES.astype({"soil": object})}, r"astype\('category'\)"),
        ({"covariates": SITES.replace(8, np.nan)}, "missing value in row z, column 'rain'"),
        ({"covariates": SITES.replace(8, np.inf)}, "row z, column 'rain', is inf"),
        ({"covariates": np.random.default_rng(0).random((3, 500))}, "too many candidates"),
        ({"reference": SITES[["heat"]]}, "covariates must have the labels"),
        ({"covariates": np.ones((2, 2)), "reference": SITES}, "but reference has 4"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        build_candidates(**{"covariates": SITES, **arguments})
