"""The status codes of a fit."""

import enum
from typing import Any

import numpy as np

from jaxent.typing import Array


class Status(enum.IntEnum):
    """How a fit ended. `CONVERGED` and `BOUNDARY` are successes.

    A batch's statuses are an integer array, which can be compared with these values.

    Example:
        >>> import jaxent
        >>> solution = jaxent.fit([1, 2, 3, 4, 5, 6], [4.5, 6.0, 7.0])
        >>> print(solution.status)
        [CONVERGED BOUNDARY INFEASIBLE]
        >>> (solution.status == jaxent.Status.INFEASIBLE).tolist()
        [False, False, True]
    """

    CONVERGED = 0
    """The constraints hold, and every state with a positive prior has mass."""
    BOUNDARY = 1
    """The constraints hold, and they force some states with a positive prior to zero."""
    NOT_CONVERGED = 2
    """The solver stopped before reaching `tol`, and the targets were not shown to be infeasible."""
    INFEASIBLE = 3
    """No solution satisfies the constraints."""
    INVALID = 4
    """The input is malformed, or the working precision cannot resolve it."""

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(int(self) if spec[-1:] in set("bdnoxX") else self.name, spec)


_STATUS_BY_CODE = {int(status): status for status in Status}


class StatusArray(np.ndarray):
    """An integer array of statuses that prints their names. Arithmetic gives a plain array."""

    def __getitem__(self, index: Any) -> Any:
        return wrap_statuses(np.asarray(self)[index])

    def __array_wrap__(
        self, array: np.ndarray, context: object = None, return_scalar: bool = False
    ) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __str__(self) -> str:
        formatter: Any = {"int": lambda code: str(_STATUS_BY_CODE.get(code, code))}
        return np.array2string(np.asarray(self), formatter=formatter)

    __repr__ = __str__


def wrap_statuses(codes: Array) -> Array:
    """Return NumPy `codes` as a `Status` or a `StatusArray`. Other arrays are returned as given."""
    if not isinstance(codes, (np.ndarray, np.generic)) or codes.dtype.kind != "i":
        return codes
    if codes.ndim:
        return codes.view(StatusArray)
    return _STATUS_BY_CODE.get(int(codes), codes)  # type: ignore[return-value]


def is_success(status: Array) -> Array:
    """Return True where `status` is `CONVERGED` or `BOUNDARY`."""
    return status <= int(Status.BOUNDARY)
