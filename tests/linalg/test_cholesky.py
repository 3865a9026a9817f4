import jax
import numpy as np

from jaxent.linalg.cholesky import solve_definite


def test_batched_solve_matches_unbatched():
    factors = np.random.default_rng(0).normal(size=(32, 5, 9))
    matrices, rhs = factors @ factors.mT, factors[..., 0]
    matrices[3] *= -1
    batched = jax.jit(jax.vmap(solve_definite))(matrices, rhs)
    unbatched = jax.lax.map(lambda system: solve_definite(*system), (matrices, rhs))
    np.testing.assert_allclose(batched, unbatched, rtol=1e-3, atol=1e-5)
    assert np.isnan(batched[0]).all(axis=1).tolist() == [i == 3 for i in range(32)]


def test_damped_singular_system_has_small_residual():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(32, 8, 5))
    matrices = factors @ factors.mT + 1e-13 * np.eye(8)
    rhs = (matrices @ rng.normal(size=(32, 8, 1)))[..., 0] + 1e-9
    with jax.enable_x64(True):
        solutions = np.array(jax.jit(jax.vmap(solve_definite))(matrices, rhs)[0])
    residuals = np.abs((matrices @ solutions[..., None])[..., 0] - rhs).max(axis=1)
    assert (residuals < 1e-13 * np.abs(solutions).max(axis=1)).all()
