import numpy as np
import pytest
from scipy.optimize import brentq

import jaxent
from tests import problems
from tests.problems import MARGIN_TARGETS, MARGINS, MOMENT_TARGETS, MOMENTS


def test_gis_takes_the_published_step():
    features, targets, prior, _ = problems.make_interior_problem(0)
    expected = np.log(targets / (prior / prior.sum() @ features)) / features.sum(axis=1).max()
    problem = jaxent.fit(features, targets, prior).problem
    np.testing.assert_allclose(jaxent.GIS().update(problem, np.zeros(4)), expected, rtol=1e-10)


def test_iis_solves_its_inner_equation():
    features, targets, prior, _ = problems.make_interior_problem(0)
    probs, sums = prior / prior.sum(), features.sum(axis=1)
    expected = [
        brentq(lambda d, f=f, t=t: probs @ (f * np.exp(d * sums)) - t, -9, 9, xtol=1e-15)
        for f, t in zip(features.T, targets, strict=True)
    ]
    trace = jaxent.trace(features, targets, prior, solver="iis", steps=1)
    np.testing.assert_allclose(trace.params, [np.zeros(4), expected], rtol=1e-10)


def test_one_cycle_satisfies_only_the_last_constraint():
    params = jaxent.trace(MOMENTS, [4.5, 22], solver="sequential", steps=1).params[1]
    moments = problems.compute_tilted_probs(MOMENTS, params) @ MOMENTS
    assert moments == pytest.approx([4.4319, 22], abs=1e-4)


def test_cycle_over_blocks_matches_proportional_fitting():
    blocks, probs = np.arange(12).reshape(3, 4), np.full(8, 1 / 8)
    for block in blocks:
        probs = probs * (MARGINS[:, block] @ (MARGIN_TARGETS / (probs @ MARGINS))[block])
    trace = jaxent.trace(MARGINS, MARGIN_TARGETS, solver=jaxent.Sequential(blocks), steps=1)
    np.testing.assert_allclose(problems.compute_tilted_probs(MARGINS, trace.params[1]), probs)


def test_acceleration_reduces_gis_steps():
    def count_steps(solver):
        return jaxent.fit(MOMENTS, MOMENT_TARGETS, solver=solver).steps

    assert count_steps("gis") == pytest.approx(45_005 * 0.99, rel=0.01)
    assert count_steps(jaxent.Anderson(jaxent.GIS())) <= 30
    assert count_steps(jaxent.SQUAREM(jaxent.GIS())) <= 4500
