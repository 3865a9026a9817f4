"""Large dense fits, which a CPU reads in blocks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import jaxent

STATE_COUNT = 24_011


def make_problem(seed):
    rng = np.random.default_rng(seed)
    features = rng.random((STATE_COUNT, 12))
    # Each block, and the first and last state, contains the maximum of some feature.
    features[np.linspace(0, STATE_COUNT - 1, 12, dtype=int), np.arange(12)] = 3
    prior = rng.random(STATE_COUNT) * (rng.random(STATE_COUNT) < 0.9)
    with np.errstate(divide="ignore"):
        probs = softmax(np.log(prior) + features @ rng.normal(size=12))
    return features, probs @ features, prior, probs


@pytest.mark.parametrize("solver", ["auto", "quasi-newton", jaxent.Anderson(jaxent.IIS())], ids=str)
def test_blocked_fit_is_correct(solver):
    *arguments, probs = make_problem(0)
    assert_allclose(jaxent.fit(*arguments, solver=solver).probs, probs, rtol=1e-7)


@pytest.mark.parametrize("state", [0, STATE_COUNT // 2, STATE_COUNT - 1])
def test_extreme_or_invalid_state_is_detected_in_every_block(state):
    features, targets, _, _ = make_problem(1)
    features[state] = 5
    assert_array_equal(jaxent.fit(features, features[state]).probs, np.arange(STATE_COUNT) == state)
    features[state, 2] = np.nan
    with pytest.raises(ValueError, match=f"nan at state {state}, feature 2"):
        jaxent.fit(features, targets)


@pytest.mark.parametrize("offset", [10, 2**30])
def test_offset_does_not_change_solution(offset):
    features, _, prior, probs = make_problem(2)
    # These values stay exact when the offset is added.
    features = np.round(features * 2**20) / 2**20
    targets = np.round(probs @ features * 2**20) / 2**20
    expected = jaxent.fit(features, targets, prior).probs
    assert_allclose(jaxent.fit(features + offset, targets + offset, prior).probs, expected, 1e-6)


def test_concurrent_fits_are_correct():
    problems = [make_problem(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        solutions = list(pool.map(lambda arguments: jaxent.fit(*arguments[:3]), problems))
    for solution, (*_, probs) in zip(solutions, problems, strict=True):
        assert_allclose(solution.probs, probs, rtol=1e-7)


def test_compare_takes_the_same_steps_as_fit():
    features, targets, prior, _ = make_problem(0)
    row = jaxent.compare(features, targets, prior, solvers="newton").table.iloc[0]
    assert row.converged
    assert row.steps == jaxent.fit(features, targets, prior).steps
