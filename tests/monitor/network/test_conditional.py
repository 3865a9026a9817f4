import numpy as np
import pytest

import jaxent
from jaxent import monitor
from tests.monitor.small_network import FLOW_COUNT, MEAN, ROUTING


def test_projection_approaches_conditional_mean():
    """Lemma 1: the I-projection is within O(φ) of the conditional mean, and both move by O(√φ)."""
    noise = np.sqrt(MEAN) * np.random.default_rng(1).normal(size=FLOW_COUNT)
    phis, distances = np.logspace(-1, -5, 5), []
    for phi in phis:
        counts = ROUTING @ (MEAN + np.sqrt(phi) * noise)
        projection = jaxent.project(ROUTING, counts, MEAN, tol=1e-14).x
        mean = monitor.conditional_mean(ROUTING, MEAN, counts)
        distances.append(
            np.linalg.norm([projection - mean, projection - MEAN, mean - MEAN], axis=1)
        )
    slopes = np.polyfit(np.log(phis), np.log(distances), 1)[0]
    assert slopes == pytest.approx([1, 0.5, 0.5], abs=0.01)


def test_conditional_variance_handles_dependent_links():
    loadings = ROUTING * MEAN
    explained = np.diag(loadings.T @ np.linalg.pinv(loadings @ ROUTING.T, 1e-12) @ loadings)
    variances = monitor.conditional_variance(ROUTING, MEAN, phi=3)
    np.testing.assert_allclose(variances, 3 * (MEAN - explained), atol=1e-8)
    assert (variances >= 0).all()
