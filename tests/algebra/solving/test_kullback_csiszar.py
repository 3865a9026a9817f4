import numpy as np
import pytest

import jaxent
from jaxent import algebra
from tests.algebra.problems import DIE, SQUARE, TWO_MOMENTS


@pytest.mark.parametrize(
    ("features", "targets", "prior"),
    [
        (TWO_MOMENTS, ["4.5", "22"], [1] * 6),
        (
            [[-2, 1], [-1, -1], [0, 0], [1, -2], [1, 1], [2, 0]],
            ["0.3", "-0.25"],
            [1, 2, 3, 0, 1, 2],
        ),
    ],
)
def test_params_match_sequential_solver_after_each_sweep(features, targets, prior):
    exact = algebra.kullback_csiszar(features, targets, prior, sweeps=12)
    floats = np.array(targets, dtype=float)
    numerical = jaxent.trace(features, floats, prior, solver="sequential", steps=12)
    np.testing.assert_allclose(exact.params, numerical.params, atol=1e-10)


def test_each_step_is_the_root_of_its_polynomial():
    iteration = algebra.kullback_csiszar(TWO_MOMENTS, ["9/2", 22], sweeps=1)
    assert iteration.steps[0][0].polynomial.all_coeffs() == [3, 1, -1, -3, -5, -7]
    assert iteration.probs[1] @ DIE == pytest.approx(4.4319, abs=5e-5)
    for step in iteration.steps[0]:
        low, high = step.root.interval(40)
        assert step.polynomial(low) < 0 < step.polynomial(high)


def test_extreme_target_gives_zeros_and_infeasible_target_raises():
    iteration = algebra.kullback_csiszar(SQUARE, [1, "1/4"], sweeps=1)
    assert iteration.probs[-1].tolist() == [0, 0.75, 0, 0.25]
    with pytest.raises(jaxent.InfeasibleError):
        algebra.kullback_csiszar(DIE, 7, sweeps=1)
