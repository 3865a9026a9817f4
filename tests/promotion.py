"""Lets a test in a core package call code that is not written for strict promotion."""

import jax


def use_standard_promotion():
    """Use JAX's default dtype and rank promotion, in all threads, until the current test ends."""
    jax.config.update("jax_numpy_dtype_promotion", "standard")
    jax.config.update("jax_numpy_rank_promotion", "allow")
