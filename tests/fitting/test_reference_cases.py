"""The shared reference cases."""

import numpy as np
import pytest

import jaxent
from jaxent import Status
from tests import shared

CASES = shared.load_json("cases/fit.json")
STATUS_BY_OUTCOME = {
    "solution": Status.CONVERGED,
    "boundary": Status.BOUNDARY,
    "infeasible": Status.INFEASIBLE,
    "invalid": Status.INVALID,
}


def load_arrays(case):
    dtype = np.int32 if case["name"] == "int32_overflow" else float
    prior = np.ones(len(case["features"])) if case["prior"] is None else case["prior"]
    return (np.array(values, dtype) for values in (case["features"], case["targets"], prior))


def assert_matches_reference(case, solution):
    assert solution.status == STATUS_BY_OUTCOME[case["expect"]], case["name"]
    if case["probs"] is not None:
        expected = np.array(case["probs"])
        probs = solution.probs[: len(expected)]
        np.testing.assert_allclose(probs, expected, rtol=0, atol=1e-6, err_msg=case["name"])
        assert np.array_equal(probs == 0, expected == 0), case["name"]
        assert np.isfinite(solution.params).all()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_default_solver_matches_reference(case):
    if case["expect"] in ("solution", "boundary"):
        assert_matches_reference(case, jaxent.fit(*load_arrays(case)))
        return
    with pytest.raises(ValueError, match=r"feature|prior") as caught:
        jaxent.fit(*load_arrays(case))
    assert isinstance(caught.value, jaxent.InfeasibleError) == (case["expect"] == "infeasible")


def pad_case(case):
    """Pad with zero-prior states and zero features, so that all cases share one executable."""
    features, targets, prior = load_arrays(case)
    extra_states, extra_features = np.subtract((31, 12), features.shape)
    features = np.pad(features, ((0, extra_states), (0, extra_features)))
    return features, np.pad(targets, (0, extra_features)), np.pad(prior, (0, extra_states))


@pytest.mark.skipif(not CASES, reason="needs JAXENT_SHARED")
@pytest.mark.parametrize(
    "solver",
    ["gis", "iis", "sequential", "anderson", "squarem", "lbfgs", "newton-cg", "quasi-newton"],
)
def test_other_solvers_match_reference_or_report_not_converged(solver):
    classified_count = 0
    for case in CASES:
        if case["name"] != "shape_mismatch":
            solution = jaxent.fit(*pad_case(case), solver=solver, max_steps=5000, on_failure="nan")
            if solution.status != Status.NOT_CONVERGED:
                assert_matches_reference(case, solution)
                classified_count += 1
    assert classified_count >= 19
