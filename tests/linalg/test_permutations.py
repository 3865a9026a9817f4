import jax
import numpy as np
import pytest
from scipy import stats

from jaxent.linalg.permutations import generate_permutation


def generate_many(size, count):
    def generate(seed):
        return generate_permutation(jax.random.key(seed), size)

    return np.asarray(jax.jit(jax.vmap(generate))(np.arange(count)))


@pytest.mark.parametrize("size", [1, 2, 1000])
def test_result_is_a_permutation(size):
    assert (np.sort(generate_many(size, 20)) == np.arange(size)).all()


def test_adjacent_positions_have_uniformly_distributed_pairs():
    size = 27
    first, second = generate_many(size, 20_000)[:, :2].T
    counts = np.bincount(first * size + second, minlength=size**2).reshape(size, size)
    assert stats.chisquare(counts[~np.eye(size, dtype=bool)]).pvalue > 1e-3
