"""A scaling solver that is defined by a user's function."""

from collections.abc import Callable

import jax.numpy as jnp

from jaxent.problem.dual import Dual, Point
from jaxent.problem.problem import Problem, require_params_shape
from jaxent.problem.shapes import FeatureVector
from jaxent.pytree import static_field
from jaxent.solvers.scaling import ScalingSolver


class Update(ScalingSolver):
    """A scaling solver that iterates a function. It works with batches, accelerators and `rate`.

    Args:
        function: A traceable `function(problem, params)` that returns the next multipliers. It can
            use `problem.targets`, `problem.moments(params)` and `problem.masses(params)`.

    Example:
        >>> import jaxent
        >>> def descend(problem, params):
        ...     return params + 4 * (problem.targets - problem.moments(params))
        >>> jaxent.fit([0.0, 1.0], 0.75, solver=jaxent.Update(descend)).probs.round(3)
        array([0.25, 0.75])
    """

    function: Callable[[Problem, FeatureVector], FeatureVector] = static_field()

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"function must be a function(problem, params), not {self.function!r}")

    @property
    def accepts_padding(self) -> bool:
        return False

    def increment(self, dual: Dual, point: Point, constants: None) -> tuple[FeatureVector, int]:
        problem = dual.problem.replace(prior=jnp.where(dual.support, dual.problem.prior, 0))
        new_params = self.function(problem, point.params)
        require_params_shape(new_params, dual.features, "the result of the Update's function")
        return new_params - point.params, 1
