"""Comparisons with the shared reference solutions."""

import pytest

from jaxent import algebra
from tests import shared

CASES = shared.load_json("cases/algebra.json", {"cases": []})["cases"]
CASES_WITH_TARGETS = [case for case in CASES if case["targets"]]


def get_case_name(case):
    return case["name"] if isinstance(case, dict) else None


@pytest.mark.parametrize("case", CASES_WITH_TARGETS, ids=get_case_name)
def test_solution_matches_reference(case):
    solution = algebra.solve(case["features"], case["targets"], case["prior"])
    assert [p.digits(50) for p in solution.probs] == case["probs"]
    assert list(map(str, solution.probs[0].minimal_polynomial)) == case["minimal_polynomial"]
    assert solution.representation.degree == case.get("field_degree", case["degree"])
    if "exact_probs" in case:
        assert [str(p.fraction) for p in solution.probs] == case["exact_probs"]
    if "counts" in case:
        from_counts = algebra.solve(case["features"], counts=case["counts"], budget=0)
        assert [p.digits(50) for p in from_counts.probs] == case["probs"]


@pytest.mark.parametrize("case", CASES_WITH_TARGETS, ids=get_case_name)
def test_ml_degree_matches_reference(case):
    features = case["features"]
    if "support" in case:
        features = [features[state] for state in case["support"]]
    assert int(algebra.ml_degree(features, case["prior"])) == case["ml_degree"]


@pytest.mark.parametrize("case", CASES, ids=get_case_name)
def test_generator_degrees_match_reference(case):
    degrees = algebra.toric_ideal(case["features"]).degrees
    assert degrees == {int(degree): count for degree, count in case["toric"].items()}
