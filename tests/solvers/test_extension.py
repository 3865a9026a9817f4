"""Solvers and feature types that are written with only the public API."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxent
from tests.problems import DIE_MULTIPLIER, FACES


class BarzilaiBorwein(jaxent.Solver):
    first_length: float = 0.1

    def init(self, dual, point):
        return jnp.full_like(point.value, self.first_length)

    def step(self, dual, point, length):
        new = dual.evaluate(point.params - length * point.gradient, point.passes)
        step, gradient_change = new.params - point.params, new.gradient - point.gradient
        return new, step @ step / (step @ gradient_change)


class GradientDescent(jaxent.ScalingSolver):
    step_size: float

    def increment(self, dual, point, constants):
        return -self.step_size * point.gradient, 0


class TailIndicators(jaxent.Features):
    state_count: int = jaxent.static_field()

    @property
    def shape(self):
        return self.state_count, self.state_count - 1

    def compute_scores(self, params):
        return jnp.pad(jnp.cumsum(params), (1, 0))

    def to_scipy(self):
        return np.tri(*self.shape, k=-1)


def test_user_solvers_work_in_fit_rate_and_compare():
    assert_allclose(jaxent.fit(FACES, 4.5, solver=BarzilaiBorwein()).params, DIE_MULTIPLIER)
    table = jaxent.compare(FACES, 4.5, solvers=[BarzilaiBorwein(), GradientDescent(0.1)]).table
    assert table.converged.all()
    assert_allclose(table.predicted_rate, [np.nan, 1 - 0.1 / 0.4351278], rtol=1e-6)


def test_user_features_match_their_dense_matrix():
    features, targets = TailIndicators(3), [0.5, 0.2]
    assert_allclose(jaxent.fit(features, targets).probs, [0.5, 0.3, 0.2])
    expected = jaxent.rate(features.to_scipy(), targets).eigenvalue
    assert_allclose(jaxent.rate(features, targets).eigenvalue, expected)
    with pytest.raises(jaxent.InfeasibleError):
        jaxent.fit(features, [0.2, 0.5])
