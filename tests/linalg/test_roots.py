import jax
import jax.numpy as jnp
import numpy as np

from jaxent.linalg.roots import find_increasing_root


def test_roots_and_derivatives_match_closed_form():
    def find_roots(targets):
        return find_increasing_root(lambda x: jnp.exp(x) - targets, jnp.zeros(3))[0]

    targets = np.array([1e-6, 1.5, 1e6])
    values, derivatives = jax.jvp(find_roots, (targets,), (np.ones(3),))
    np.testing.assert_allclose([values, derivatives], [np.log(targets), 1 / targets], rtol=1e-4)
