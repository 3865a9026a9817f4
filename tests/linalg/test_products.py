import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxent.execution.lockstep import average_over_batch
from jaxent.linalg.products import matmul


@pytest.mark.parametrize(
    ("dtype", "column_count", "row_count"), [("f4", 3, 40_000), ("f8", 5, 20_000)]
)
def test_sum_of_products_is_correct_under_jit(dtype, column_count, row_count):
    """jaxlib 0.10 gets these shapes wrong if it fuses the product into the sum."""
    rng = np.random.default_rng(0)
    matrix, rows = (
        rng.random((3, column_count), dtype),
        rng.random((row_count, column_count), dtype),
    )
    with jax.enable_x64(dtype == "f8"):
        compute_norms = jax.jit(jax.vmap(lambda m, row: jnp.sum(matmul(m, row) ** 2), (None, 0)))
        np.testing.assert_allclose(
            compute_norms(matrix, rows), ((rows @ matrix.T) ** 2).sum(1), rtol=1e-4
        )


def test_batch_mean_covers_nested_vmaps():
    values = np.arange(6.0).reshape(2, 3)
    assert (jax.vmap(jax.vmap(average_over_batch))(values) == 2.5).all()
