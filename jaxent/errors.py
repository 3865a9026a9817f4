"""The exceptions for a well-formed problem that fails. Malformed input raises `ValueError`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

# The command line imports this module at start-up, so it must not import NumPy or JAX.
if TYPE_CHECKING:
    import numpy as np


class Advice(NamedTuple):
    """A change of arguments that may avoid an error.

    Attributes:
        template: A sentence with a `{field}` for each entry of `arguments`.
        arguments: The suggested value of each argument, or None to give only its name.
    """

    template: str
    arguments: Mapping[str, object]


def format_keyword(name: str, value: object) -> str:
    """Format an argument as it appears in a Python call."""
    if value is None:
        return name
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"


class FitError(Exception):
    """The base of `InfeasibleError` and `ConvergenceError`.

    Attributes:
        reason: The message, without the advice.
        advice: The arguments to change, if any are known.
    """

    def __init__(self, reason: str, advice: Advice | None = None) -> None:
        self.reason, self.advice = reason, advice
        super().__init__(self.format_message())

    def format_message(self, format_argument: Callable[[str, object], str] = format_keyword) -> str:
        """Return the reason and the advice, with each argument written by `format_argument`."""
        if self.advice is None:
            return self.reason
        fields = {name: format_argument(name, v) for name, v in self.advice.arguments.items()}
        return f"{self.reason} {self.advice.template.format(**fields)}"


class InfeasibleError(FitError, ValueError):
    """No solution satisfies the constraints. It is a subclass of `ValueError`.

    Attributes:
        conflict: The indices of constraints that cannot hold together. Unless the message says
            otherwise, the set is irreducible: removing any one of them makes the rest feasible.
        certificate: A direction `d`, with one entry for each constraint, such that `d · targets`
            exceeds every value that the model can attain. None if there is no such proof.

    Example:
        >>> import jaxent
        >>> try:
        ...     jaxent.fit([1, 2, 3, 4, 5, 6], 7.0)
        ... except jaxent.InfeasibleError as error:
        ...     print(error.conflict, error.certificate)
        (0,) [1.]
    """

    def __init__(
        self,
        message: str,
        conflict: Sequence[int] = (),
        certificate: "np.ndarray | None" = None,
        advice: Advice | None = None,
    ) -> None:
        super().__init__(message, advice)
        self.conflict = tuple(conflict)
        self.certificate = certificate


class ConvergenceError(FitError, RuntimeError):
    """The solver stopped before it satisfied the constraints, which may still be feasible.

    It is a subclass of `RuntimeError`.

    Attributes:
        solution: The last iterate, as a `Solution`.
        predicted_steps: The total number of steps that the solver's convergence rate predicts, or
            None if the rate is not available.

    Example:
        >>> import jaxent
        >>> try:
        ...     jaxent.fit([1, 2, 3, 4, 5, 6], 4.5, solver="gis", max_steps=10)
        ... except jaxent.ConvergenceError as error:
        ...     print(error.solution.status, error.solution.steps)
        NOT_CONVERGED 10
    """

    def __init__(
        self,
        message: str,
        solution: Any = None,
        predicted_steps: float | None = None,
        advice: Advice | None = None,
    ) -> None:
        super().__init__(message, advice)
        self.solution = solution
        self.predicted_steps = predicted_steps
