"""The convergence rate of a solver on each interval's projection."""

import jax
import numpy as np
from jaxtyping import Float

from jaxent.execution.precision import require_concrete
from jaxent.fitting.rate import rate
from jaxent.monitor.estimators.base import Estimate
from jaxent.monitor.history import Run
from jaxent.solvers.base import Solver
from jaxent.validation import require_type


def compute_rates(run: Run | Estimate, solver: Solver | str = "gis") -> Float[np.ndarray, "..."]:
    """Compute the fundamental eigenvalue of `solver` on the projection of every interval.

    Args:
        run: The result of `replay`, `track` or `Monitor.update`. It can come from any solver, since
            each projection is solved again.
        solver: The solver whose rate to compute, as in `jaxent.rate`.

    Returns:
        The factor by which one step reduces the error near each solution, with the shape of
        `run.status`. It is NaN for an interval whose projection has no solution.

    Raises:
        ValueError: The run's estimator computes no projection, or `solver` has no rate.

    Example:
        >>> from jaxent import monitor
        >>> routing, flows = [[1, 0, 1], [0, 1, 1]], [[2, 2, 4], [1, 1, 1]]
        >>> run = monitor.replay(routing, flows, estimator="published", k=0)
        >>> monitor.compute_rates(run, "gis").round(3).tolist()
        [0.833, 0.75]
    """
    require_type(run, "run", (Run, Estimate), "a Run or an Estimate")
    require_concrete(jax.tree.leaves(run), "run")
    return np.asarray(rate(run.problem, solver=solver, on_failure="nan").eigenvalue)
