"""Arguments on a GPU give results on that GPU, equal to the CPU's.

Each test also runs with the CPU as its device, which checks the test's own logic on any machine.
"""

import jax
import numpy as np
import pytest
from scipy.special import softmax

import jaxent

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.random((16, 3))
TARGETS = softmax(RANDOM.normal(size=(64, 3)) @ FEATURES.T, axis=1) @ FEATURES

pytestmark = pytest.mark.parametrize(
    "platform", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]
)


def assert_matches_cpu(compute, targets, platform):
    device = jax.devices(platform)[0]
    with jax.default_device("cpu"):
        expected = compute(FEATURES, targets)
    with jax.enable_x64(True):
        actual = compute(*jax.device_put((FEATURES, targets), device))
    assert actual.devices() == {device}
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-8, equal_nan=False)


@pytest.mark.parametrize("solver", ["gis", "newton"])
def test_batched_fit_stays_on_device_and_matches_cpu(solver, platform):
    def compute_probs(features, targets):
        return jaxent.fit(features, targets, solver=solver).probs

    assert_matches_cpu(compute_probs, TARGETS, platform)


def test_rate_stays_on_device_and_matches_cpu(platform):
    def compute_spectrum(features, targets):
        return jaxent.rate(features, targets).spectrum

    assert_matches_cpu(compute_spectrum, TARGETS[0], platform)
