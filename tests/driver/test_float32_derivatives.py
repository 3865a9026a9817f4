import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import jaxent

POINTS = np.linspace(0.05, 1, 80)
WEIGHTS = softmax(np.sin(7 * POINTS))


@jax.jit
@jax.grad
def compute_gradient(log_prior, features, targets):
    return jnp.cos(9 * POINTS) @ jnp.log(jaxent.fit(features, targets, jnp.exp(log_prior)).probs)


def compute_gradient_error(features, independent_columns=slice(None)):
    """Compare float32 with float64 on the same rounded inputs.

    Rounded targets of redundant features conflict in float64, so the reference omits those.
    """
    arrays = [a.astype(np.float32) for a in (0 * POINTS, features, WEIGHTS @ features)]
    gradient = np.asarray(compute_gradient(*arrays))
    arrays[1:] = [array[..., independent_columns] for array in arrays[1:]]
    with jax.enable_x64(True):
        expected = np.asarray(compute_gradient(*(array.astype(float) for array in arrays)))
    return np.linalg.norm(gradient - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("spacing", [2, 1, 0.5])
@pytest.mark.slow
def test_correlated_features_have_accurate_gradients(spacing):
    assert compute_gradient_error(POINTS[:, None] ** (1 + spacing * np.arange(5))) < 0.02


def test_exactly_redundant_features_have_finite_gradients():
    levels = np.arange(80) % 3 == np.arange(3)[:, None]
    assert (
        compute_gradient_error(np.column_stack([POINTS, 2 * POINTS, *levels]), slice(1, 4)) < 1e-3
    )


def test_gradient_unresolved_in_float32_is_nan():
    noise = 6e-7 * np.cos(40 * POINTS)
    features = np.column_stack([POINTS, POINTS + noise, *np.sin([[3], [5], [11]] * POINTS)])
    assert np.isnan(compute_gradient_error(features))
