"""Array types. Shapes are written with jaxtyping, as in `Float[Array, "states features"]`."""

from typing import TYPE_CHECKING, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
"""A JAX array in compiled code. Around it, often a NumPy array, which keeps float64."""

Scalar: TypeAlias = Array | np.number | np.bool_ | float
"""One number or flag, which may be a Python value or a traced array."""

# An argument that is converted to an array, such as a list or a pandas object. jaxtyping can put a
# shape only on classes, so the alias is narrower at run time.
if TYPE_CHECKING:
    from numpy.typing import ArrayLike as ArrayLike
else:
    ArrayLike = Array
