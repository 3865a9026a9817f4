"""Solvers by name, and the choice that `solver="auto"` makes."""

from jaxent.problem.features.base import Features
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.indicators import Indicators
from jaxent.solvers.anderson import Anderson
from jaxent.solvers.base import Solver
from jaxent.solvers.gis import GIS
from jaxent.solvers.iis import IIS
from jaxent.solvers.lbfgs import LBFGS
from jaxent.solvers.minibatch import MiniBatch
from jaxent.solvers.newton import Newton, NewtonCG
from jaxent.solvers.quasi_newton import QuasiNewton
from jaxent.solvers.sequential import Sequential
from jaxent.solvers.squarem import SQUAREM
from jaxent.solvers.step_sizes import GRADIENT_SOLVER_NAMES

# From these sizes, forming a dense Hessian costs several passes, so `QuasiNewton` is faster.
_MIN_QUASI_NEWTON_FEATURES, _MIN_QUASI_NEWTON_MULTIPLICATIONS = 32, 10**7

_INDICATOR_SOLVER = Anderson(Sequential())

SOLVERS_BY_NAME: dict[str, Solver] = {
    "gis": GIS(),
    "iis": IIS(),
    "sequential": Sequential(),
    "anderson": Anderson(GIS()),
    "squarem": SQUAREM(GIS()),
    "newton": Newton(),
    "quasi-newton": QuasiNewton(),
    "newton-cg": NewtonCG(),
    "lbfgs": LBFGS(),
}


def select_newton(features: Features) -> Solver:
    """Return the form of Newton's method that suits `features`."""
    return SOLVERS_BY_NAME["newton" if features.prefers_direct_solve else "newton-cg"]


def resolve_solver(solver: Solver | str, features: Features) -> Solver:
    """Return `solver`, or the solver of that name. `"auto"` depends on the size of `features`."""
    if isinstance(solver, MiniBatch):
        return solver.index_rows(features)
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, type) and issubclass(solver, Solver):
        raise ValueError(f"solver must be an instance such as {solver.__name__}(), not the class")
    name = solver.lower() if isinstance(solver, str) else None
    if name == "auto":
        if all(isinstance(block, Indicators) for block in features.split_blocks()):
            return _INDICATOR_SOLVER
        state_count, feature_count = features.shape
        is_large = (
            feature_count >= _MIN_QUASI_NEWTON_FEATURES
            and state_count * feature_count**2 >= _MIN_QUASI_NEWTON_MULTIPLICATIONS
        )
        if isinstance(features, Dense) and features.prefers_direct_solve and is_large:
            return SOLVERS_BY_NAME["quasi-newton"]
        return select_newton(features)
    if name in GRADIENT_SOLVER_NAMES:
        raise ValueError(
            f"solver {solver!r} needs a step size, which only compare tunes; pass an instance such "
            "as Optax(optax.adam, learning_rate=0.1)"
        )
    if name not in SOLVERS_BY_NAME:
        names = ", ".join(map(repr, SOLVERS_BY_NAME))
        raise ValueError(
            f"solver must be one of 'auto', {names}, or an instance such as "
            f"GIS() or Optax(optax.adam, learning_rate=0.1), not {solver!r}"
        )
    return SOLVERS_BY_NAME[name]
