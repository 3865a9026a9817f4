import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from optax import contrib

import jaxent
from jaxent import Optax

FACES, MULTIPLIER = np.arange(1, 7), 0.3710489381
SAM = contrib.sam(optax.sgd(0.1), optax.sgd(0.01))


@pytest.mark.parametrize(
    "solver",
    [
        Optax(contrib.sophia, learning_rate=0.01),
        Optax(optax.chain(optax.clip(1), SAM)),
        Optax(contrib.sam(optax.sgd(0.1), optax.sgd(0.01), opaque_mode=True)),
        Optax(optax.lbfgs, linesearch=optax.scale_by_backtracking_linesearch(10)),
        Optax(optax.adam, learning_rate=0.1, mu_dtype=jnp.float32),
        Optax(optax.noisy_sgd, learning_rate=0.1, key=jax.random.key(0)),
        Optax(optax.MultiSteps, opt=optax.sgd(0.1), every_k_schedule=np.int64(2)),
        Optax(contrib.reduce_on_plateau, factor=0.5, rtol=0.01),
    ],
    ids=["sophia", "sam", "opaque sam", "line search", "dtype", "key", "integer", "static float"],
)
def test_optimiser_traces(solver):
    result = jax.eval_shape(lambda target: jaxent.fit(FACES, target, solver=solver).params, 4.5)
    assert result.shape == (1,)


@pytest.mark.parametrize(
    "solver",
    [
        Optax(SAM),
        Optax(optax.polyak_sgd()),
        Optax(contrib.momo),
        Optax(optax.polyak_sgd, f_min=-10.0, max_learning_rate=0.3),
    ],
    ids=["sam", "polyak", "momo", "explicit bound"],
)
def test_optimiser_converges(solver):
    assert_allclose(jaxent.fit(FACES, 4.5, solver=solver, tol=1e-7).params, MULTIPLIER, 1e-5)


def test_explicit_lower_bound_refers_to_the_dual():
    # At the start the dual is 0 and its gradient is -1, so the Polyak step is -f_min.
    solver = Optax(optax.polyak_sgd, f_min=-0.125, max_learning_rate=0.3)
    result = jaxent.fit(FACES, 4.5, solver=solver, max_steps=1, on_failure="last")
    assert_allclose(result.params, 0.125)


@pytest.mark.parametrize(
    ("solver", "reason"),
    [
        (Optax(optax.lookahead(optax.sgd(0.1), 2, 0.5)), "fast and slow parameters"),
        (Optax(contrib.dpsgd(0.1, 1.0, 0.0, 0)), "per-example gradients"),
        (Optax(optax.adam), "learning_rate"),
        (Optax(optax.adam, lr=0.1), "'lr'"),
    ],
    ids=["lookahead", "dpsgd", "missing setting", "unknown setting"],
)
def test_unsupported_optimiser_is_rejected_with_the_reason(solver, reason):
    with pytest.raises(ValueError, match=f"Optax cannot run .*{reason}"):
        jaxent.fit(FACES, 4.5, solver=solver)
