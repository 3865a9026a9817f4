import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special

import jaxent
from jaxent.models.induction import gains
from jaxent.models.induction.inputs import read_training_data

STATE_COUNT = 40


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def generate_candidates(rng):
    """Return 16 columns: smooth, skewed, offset, binary, hinged, outlying and constant ones."""
    x, y = rng.normal(size=(2, STATE_COUNT))
    # The first state usually has no mass.
    outlying, remote = np.append(x[1:], 1e6), np.append(-1e10, x[1:])
    hinges = [np.maximum(x - knot, 0) for knot in (-1, 0, 1.5)]
    smooth = [x, -y, x * y, np.exp(3 * y), 1e6 + x, 1e-9 * y, outlying, remote]
    others = [x > 0, x > 1.5, np.round(y), -hinges[1], np.full(STATE_COUNT, 0.3)]
    return np.column_stack([*smooth, *hinges, *others])


def compute_reference_gain(column, probs, target, ridge, below, above):
    offsets, probs = column[probs > 0] - target, probs[probs > 0]

    def compute_loss(multiplier):
        penalty = ridge * multiplier**2 / 2 + max(below * multiplier, -above * multiplier)
        return special.logsumexp(multiplier * offsets, b=probs) + penalty

    # The loss is convex, so the best of a coarse grid brackets its minimum.
    grid = np.geomspace(1e-7, 1e13, 21) / (np.ptp(column) or 1)
    grid = np.concatenate([-grid[::-1], [0], grid])
    index = np.clip(np.argmin(list(map(compute_loss, grid))), 1, len(grid) - 2)
    low, high = grid[index - 1], grid[index + 1]
    options = {"xatol": 1e-10 * (high - low)}
    return max(-optimize.minimize_scalar(compute_loss, bounds=(low, high), options=options).fun, 0)


def generate_case(seed, penalty, convert=np.asarray):
    rng = np.random.default_rng(seed)
    matrix, observed = generate_candidates(rng), rng.integers(STATE_COUNT, size=rng.integers(1, 30))
    # Every third case has masses that span tens of orders of magnitude.
    probs = rng.dirichlet(np.full(STATE_COUNT, 0.5)) ** (1 if seed % 3 else 6)
    probs[np.setdiff1d(range(5), observed)] = 0
    data = read_training_data(convert(matrix), observed, None, None, None, None, penalty)
    return matrix, data.columns, data.build_constraints(), probs / probs.sum()


PENALTIES = [None, jaxent.L1(0.05), jaxent.L2(0.3), jaxent.L1(0.05) + jaxent.L2(0.01)]


@pytest.mark.parametrize("seed", [*range(8), 30, 58, 114])
def test_gains_match_scalar_minimisation(seed):
    matrix, _, constraints, probs = generate_case(seed, PENALTIES[seed % len(PENALTIES)])
    expected = [
        compute_reference_gain(column, probs, *constraint)
        for column, *constraint in zip(matrix.T, *constraints, strict=True)
    ]
    actual = gains.compute_gains(matrix.T, constraints, probs)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


@given(
    seed=st.integers(0, 10**6),
    penalty=st.sampled_from(PENALTIES),
    convert=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_pruning_finds_the_largest_gain(seed, penalty, convert):
    matrix, columns, constraints, probs = generate_case(seed, penalty, convert)
    all_gains = gains.compute_gains(matrix.T, constraints, probs)
    bounds = gains.compute_gain_bounds(columns, constraints, probs)
    assert (bounds >= all_gains * (1 - 1e-7) - 1e-14).all()
    index, gain = gains.find_best_candidate(columns, constraints, probs, np.ones(16, bool), 1e-10)
    assert gain == pytest.approx(all_gains.max(), rel=1e-8)
    assert gain == pytest.approx(all_gains[index], rel=1e-8)
