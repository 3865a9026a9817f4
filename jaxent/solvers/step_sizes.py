"""Reads and replaces the step size of a solver, inside any wrappers."""

import dataclasses
import inspect

import numpy as np

from jaxent.pytree import is_float_leaf
from jaxent.solvers.base import Solver
from jaxent.solvers.optax import Optax
from jaxent.typing import Scalar

_FIELD_NAMES = ("step_size", "learning_rate")

GRADIENT_SOLVER_NAMES = ("adam", "sgd", "momentum")
"""The names of the solvers that `build_gradient_solver` builds."""


def build_gradient_solver(name: str) -> Optax:
    """Return the solver with this name from `GRADIENT_SOLVER_NAMES`, without a step size."""
    import optax

    if name == "momentum":
        return Optax(optax.sgd, momentum=0.9)
    return Optax(getattr(optax, name))


def get_step_size(solver: Solver) -> Scalar | None:
    """Return the step size: NaN if `solver` needs one and lacks it, and None if it takes none.

    The step size is the numeric `learning_rate` of an `Optax`, or a solver's field `step_size` or
    `learning_rate`.
    """
    if isinstance(solver, Optax):
        settings = {**solver.numbers, **dict(solver.options)}
        value = settings.get("learning_rate", _get_default_learning_rate(solver))
    elif name := _find_step_size_field(solver):
        value = getattr(solver, name)
    else:
        inner_solver = _get_inner_solver(solver)
        return None if inner_solver is None else get_step_size(inner_solver)
    return value if is_float_leaf(value) or isinstance(value, int) else None


def lacks_step_size(solver: Solver) -> bool:
    """Return True if `solver` needs a step size, and was not given one."""
    step_size = get_step_size(solver)
    return isinstance(step_size, float) and np.isnan(step_size)


def require_factory(solver: Solver | None) -> None:
    """Raise `ValueError` if `solver` contains an optimiser object, whose step size is hidden."""
    if isinstance(solver, Optax) and not callable(solver.optimiser):
        raise ValueError(
            "the step size of an optimiser object cannot be tuned; pass its factory instead, as in "
            "Optax(optax.adam)"
        )
    if solver is not None:
        require_factory(_get_inner_solver(solver))


def replace_step_size(solver: Solver, step_size: Scalar) -> Solver:
    """Return `solver`, which must take a step size, with this one. An array gives a batch."""
    if isinstance(solver, Optax):
        options = [option for option in solver.options if option[0] != "learning_rate"]
        return solver.replace(
            numbers={**solver.numbers, "learning_rate": step_size}, options=options
        )
    if name := _find_step_size_field(solver):
        return solver.replace(**{name: step_size})
    inner_solver = _get_inner_solver(solver)
    assert inner_solver is not None, f"{solver!r} has no step size"
    return solver.replace(solver=replace_step_size(inner_solver, step_size))


def _get_inner_solver(solver: Solver) -> Solver | None:
    """Return the solver that `solver` wraps, if there is one."""
    inner_solver = vars(solver).get("solver")
    return inner_solver if isinstance(inner_solver, Solver) else None


def _get_default_learning_rate(solver: Optax) -> object:
    """Return the factory's default: NaN if the argument is required, and None if it has none."""
    if not callable(solver.optimiser):
        return None
    parameter = inspect.signature(solver.optimiser).parameters.get("learning_rate")
    if parameter is None:
        return None
    return np.nan if parameter.default is parameter.empty else parameter.default


def _find_step_size_field(solver: Solver) -> str | None:
    fields = dataclasses.fields(solver)  # type: ignore[arg-type]
    # A static field or a vector of step sizes cannot be replaced by a batch of numbers.
    names = (field.name for field in fields if not any(field.metadata.values()))
    return next((name for name in names if name in _FIELD_NAMES), None)
