"""Tables large enough to use the `SlabMargins` layout."""

import jax
import numpy as np
import pytest

import jaxent
from jaxent import Status
from jaxent.problem.families.free_total import FreeTotal
from jaxent.problem.features.layouts import select_layout
from jaxent.problem.features.margins import Margins
from jaxent.problem.features.slabs import SlabMargins

SHAPE, MARGIN_AXES = (41, 37, 45), ((0, 1), (0, 2), (1, 2))
RNG = np.random.default_rng(0)
SEED = RNG.uniform(0.1, 1, SHAPE)
TRUE_TABLE = SEED * RNG.uniform(1, 3, (41, 37, 1)) * RNG.uniform(1, 3, (37, 45))


def compute_margins(table):
    return {axes: table.sum(3 - sum(axes)) for axes in MARGIN_AXES}


@pytest.mark.parametrize(
    "features",
    [
        Margins(SHAPE, MARGIN_AXES),
        Margins((9, 20, 1, 19, 21), ((1, 3), (), (4,), (0,), (0, 1, 2, 3, 4))),
    ],
)
def test_slab_moments_match_sparse_matrix(features):
    features = select_layout(features)
    assert isinstance(features, SlabMargins) or jax.default_backend() != "cpu"
    matrix = features.to_scipy()
    base, params = RNG.random(matrix.shape[0]), RNG.normal(size=matrix.shape[1])
    with jax.enable_x64(True):
        moments = jax.jit(FreeTotal().compute_moments)(base, features, params)
    masses = base * np.exp(matrix @ params)
    for actual, expected in zip(moments, (masses.sum(), masses, masses @ matrix), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-11)


def test_fit_recovers_true_table_as_writable_array():
    result = jaxent.ipf(SEED, compute_margins(TRUE_TABLE))
    assert result.status == Status.CONVERGED
    np.testing.assert_allclose(result.table, TRUE_TABLE, rtol=1e-8)
    assert result.table.flags.writeable


def test_structural_zeros_and_zero_targets_give_boundary_status():
    support = RNG.random(SHAPE) < 0.8
    true_table = TRUE_TABLE * support
    true_table[3, 5] = 0
    result = jaxent.ipf(SEED * support, compute_margins(true_table))
    assert result.status == Status.BOUNDARY
    np.testing.assert_allclose(result.table, true_table, rtol=1e-8)


@pytest.mark.slow
def test_boundary_is_detected_when_all_targets_are_positive():
    true_table = TRUE_TABLE.copy()
    true_table[:20, :20, :20] = true_table[20:, 20:, 20:] = 0
    result = jaxent.ipf(SEED, compute_margins(true_table))
    assert result.status == Status.BOUNDARY
    np.testing.assert_allclose(result.table, true_table, rtol=1e-6)


def test_least_squares_correction_is_within_bound():
    features = Margins((3, 4, 5), MARGIN_AXES)
    matrix = features.to_scipy().toarray()
    for errors in RNG.normal(size=(20, 60)) @ matrix:
        correction = np.linalg.lstsq(matrix.T, errors)[0]
        assert np.abs(correction).max() <= features.compute_correction_bound(errors)
