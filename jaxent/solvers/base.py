"""The interface between a solver and the loop that runs it."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from jaxent.execution.precision import as_float, is_traced
from jaxent.problem.dual import Dual, Point
from jaxent.pytree import Record
from jaxent.typing import Array, Scalar
from jaxent.validation import require_finite

SolverState: TypeAlias = Any
"""A pytree of arrays, whose structure each solver chooses."""

Displacement: TypeAlias = Float[Array, "rows features"]
"""A solver's multipliers and state, minus their values at the solution. Row 0 is `params`."""

IncrementMap: TypeAlias = Callable[[Displacement], Displacement]


class NoRateError(ValueError):
    """A solver's step has no Jacobian at the solution."""


class Solver(Record):
    """The base class of solvers. A solver defines one step, and `fit` runs the loop.

    A subclass must define `step`, and also `init` if it has a state. It is a frozen dataclass and a
    pytree, so its annotated attributes are its constructor's arguments. Its methods must be
    traceable by JAX, and they see one problem, with no batch axes.

    Example:
        >>> import jaxent
        >>> class GradientDescent(jaxent.Solver):
        ...     step_size: float
        ...
        ...     def step(self, dual, point, state):
        ...         params = point.params - self.step_size * point.gradient
        ...         return dual.evaluate(params, point.passes), state
        >>> jaxent.fit([0.0, 1.0], 0.75, solver=GradientDescent(4.0)).probs.round(3)
        array([0.25, 0.75])
    """

    max_steps: ClassVar[int] = 100_000
    """The default of the `max_steps` argument of `fit`."""

    coordinates: ClassVar[str] = "as given"
    """How the solver transforms the features, for the `coordinates` column of `compare`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "step" in vars(cls):
            cls.step = _add_result_check(cls.step)  # type: ignore[method-assign]

    def init(self, dual: Dual, point: Point) -> SolverState:
        """Build the solver's state before the first step.

        Args:
            dual: The objective.
            point: The starting point.

        Returns:
            A pytree of arrays. The default is None.
        """
        return None

    def step(self, dual: Dual, point: Point, state: SolverState) -> tuple[Point, SolverState]:
        """Take one step.

        Args:
            dual: The objective.
            point: The current point.
            state: The result of `init`, or the state from the previous step.

        Returns:
            The next point, from `dual.evaluate`, and the next state. The state must keep its
            structure, shapes and dtypes.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step(dual, point, state)")

    def increments(self, dual: Dual, point: Point) -> tuple[IncrementMap, int]:
        """Express the step as a function that `rate` can differentiate at the solution.

        Args:
            dual: The objective.
            point: The solution.

        Returns:
            A function and a row count. The function takes an array of shape `(rows, features)`,
            and returns the change that one step makes to it. Row 0 is the displacement of the
            multipliers from the solution, and any other rows are that of the solver's state.

        Raises:
            ValueError: The step has no Jacobian at the solution. This is the default.
        """
        raise NoRateError(
            f"{self!r} has no Jacobian at the solution, and so no rate. Scaling solvers, Newton, "
            "gradient descent and momentum have one, as does a Solver that defines increments; "
            "`compare` gives any solver's observed rate"
        )

    def uses_masses(self, dual: Dual) -> bool:
        """Tell the loop whether it must store the masses between steps.

        Args:
            dual: The objective.

        Returns:
            True, the default, if `step` reads `point.masses`.
        """
        return True

    @property
    def self_adjoint(self) -> bool:
        """Whether the Hessian times the step's Jacobian is symmetric, so the spectrum is real."""
        return False

    @property
    def accepts_padding(self) -> bool:
        """Whether `fit` may append states with a prior of 0, to reuse a compiled program.

        It is False for a user's subclass, which may depend on the number of states.
        """
        return type(self).__module__.startswith("jaxent.")


def require_solver(value: object, owner: Solver) -> None:
    """Raise `ValueError` unless `value`, the `solver` argument of `owner`, is a `Solver`."""
    if not isinstance(value, Solver):
        raise ValueError(
            f"the solver of {type(owner).__name__} must be an instance such as GIS(), not {value!r}"
        )


def validate_setting(value: Any, name: str) -> Scalar:
    """Return a solver's non-negative numeric argument `name`, with a sequence as an array."""
    if is_traced(value):
        return as_float(value, name) if isinstance(value, list | tuple) else value
    array = as_float(value, name)
    require_finite(array, name, non_negative=True)
    return value if isinstance(value, int | float | np.ndarray | jax.Array) else array


def format_setting(value: object) -> str:
    """Format a solver's setting for its `repr`, with an ellipsis for a traced value."""
    return "..." if isinstance(value, jax.core.Tracer) else str(value)


def _add_result_check(step: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a `step` method so that a malformed result raises `ValueError` when it is traced."""

    @functools.wraps(step)
    def wrapper(self: Solver, *args: Any, **kwargs: Any) -> tuple[Point, SolverState]:
        result, name = step(self, *args, **kwargs), type(self).__name__
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Point)):
            raise ValueError(f"{name}.step must return (dual.evaluate(params, passes), state)")
        if len(args) == 3:
            before: object = jax.tree.structure(args[2])
            if before != (after := jax.tree.structure(result[1])):
                raise ValueError(
                    f"{name}.step must return a state with the structure that init returns, "
                    f"{before}, not {after}"
                )
        return result

    return wrapper
