"""The input of the solver loop."""

from jaxtyping import Bool, Float

from jaxent.execution.plan import Workload
from jaxent.problem.features.layouts import describe_workload
from jaxent.problem.problem import Problem
from jaxent.pytree import Record, array_field
from jaxent.solvers.base import Solver
from jaxent.solvers.minibatch import MiniBatch
from jaxent.typing import Array

# A solver whose default `max_steps` exceeds this usually takes thousands of steps.
_MAX_SHORT_STEPS = 200


class Task(Record):
    """A problem with its solver and stopping criteria.

    Attributes:
        problem: The problem to solve.
        solver: The solver that updates the multipliers.
        tol: The residual at which the loop stops.
        max_steps: The maximum number of steps.
        init: The initial multipliers, or None for zeros.
        support: The mask of states that may have mass, or None to derive it from the problem.
        pass_limit: The number of passes over the features, or of steps, after which the loop
            pauses. With None it never pauses. For a matrix-free rate, it limits the products.
    """

    problem: Problem
    solver: Solver
    tol: Array | float
    max_steps: Array | int
    init: Float[Array, "*batch features"] | None = array_field(1, default=None)
    support: Bool[Array, "*batch states"] | None = array_field(1, default=None)
    pass_limit: Array | None = None

    @property
    def workload(self) -> Workload:
        """The cost of one batch element, for the execution planner."""
        if isinstance(self.solver, MiniBatch):
            return self.solver.describe_epoch(self.problem)
        is_long = self.solver.max_steps > _MAX_SHORT_STEPS
        return describe_workload(self.problem.features)._replace(is_long=is_long)
