import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxent
from jaxent import L1, L2, Interval, Status
from tests import problems
from tests.problems import DIE_MULTIPLIER, FACES


def test_l2_penalty_makes_any_target_feasible():
    solution = jaxent.fit(FACES, 7, penalty=L2(0.5))
    assert solution.status == Status.CONVERGED
    assert solution.probs @ FACES == pytest.approx(7 - 0.5 * solution.params[0])


def test_penalty_weights_broadcast_as_batch():
    solution = jaxent.fit(FACES, 4.5, penalty=L1(np.array([0, 0.5, 2])))
    assert solution.probs @ FACES == pytest.approx([4.5, 4, 3.5])
    assert solution.params[2] == 0


@pytest.mark.parametrize(
    ("low", "high", "multiplier"),
    [
        (4.5, 5, 1),
        (2, 2.5, -1),
        (3, 4, 0),
        (4.5, np.inf, 1),
        (-np.inf, 2.5, -1),
        (-np.inf, np.inf, 0),
    ],
)
def test_interval_is_active_at_nearer_bound(low, high, multiplier):
    solution = jaxent.fit(FACES, Interval(low, high))
    assert solution.params == pytest.approx([multiplier * DIE_MULTIPLIER])


def test_interval_at_or_beyond_feature_range():
    assert jaxent.fit(FACES, Interval(6, 7)).probs.tolist() == [0, 0, 0, 0, 0, 1]
    with pytest.raises(jaxent.InfeasibleError, match="feature 0"):
        jaxent.fit(FACES, Interval(6.5, 7))


def test_intervals_on_oblique_face_give_boundary_status():
    features = [[0, 0], [4, 0], [3, 1], [0, 4], [1, 1]]
    solution = jaxent.fit(features, Interval([2.5, 1.5], [3, np.inf]))
    assert solution.status == Status.BOUNDARY
    assert (solution.probs == 0).tolist() == [True, False, False, False, True]


@given(st.integers(0, 2**32 - 1))
def test_l1_is_optimal_on_correlated_and_repeated_features(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(problems.STATES, 1)) + 0.05 * rng.normal(size=(problems.STATES, 8))
    features[:, -1] = features[:, 0]
    targets, weight = rng.dirichlet(np.ones(len(features))) @ features, 10 ** rng.uniform(-4, -1)
    solution = jaxent.fit(features, targets, penalty=L1(weight))
    errors, is_active = solution.probs @ features - targets, solution.params != 0
    np.testing.assert_allclose(
        errors[is_active], -weight * np.sign(solution.params[is_active]), atol=1e-8
    )
    assert np.abs(errors).max() <= weight + 1e-8
