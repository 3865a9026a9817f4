"""Results that do not exist for some solvers. In a sweep they are NaN, so a row keeps the rest."""

import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import JaxprEqn

from jaxent.fitting.solution import Solution
from jaxent.rates.rate import Rate

# A name in the traced program, by which a sweep tells this NaN from that of a failure.
_MARKER = "jaxent_undefined"


def build_undefined_rate(solution: Solution) -> Rate:
    """Return a rate of NaN, with the batch axes of `solution` and no Jacobian."""
    nan = checkpoint_name(jnp.full(jnp.shape(solution.residual), jnp.nan), _MARKER)
    by_feature = jnp.broadcast_to(nan[..., None], solution.params.shape)
    return Rate(
        eigenvalue=nan,
        gap=nan,
        steps_per_digit=nan,
        spectrum=by_feature,
        jacobian=None,
        error=nan,
        direction=by_feature,
        shares=by_feature,
        initial_residual=nan,
    )


def is_undefined_marker(equation: JaxprEqn) -> bool:
    """Return True if `equation` outputs the NaN of an undefined result."""
    return equation.primitive.name == "name" and equation.params["name"] == _MARKER
