"""The result of fitting a table."""

from typing import cast

import numpy as np
from jaxtyping import Float

from jaxent.execution.precision import require_concrete
from jaxent.models.argument_checks import make_rng
from jaxent.models.fitted import Fitted
from jaxent.models.tables.layout import Layout, TableOutput
from jaxent.models.tables.targets import make_constraint_formatter
from jaxent.problem.features.margins import Margins
from jaxent.pytree import static_field
from jaxent.typing import Array


class Table(Fitted):
    """The result of `ipf`: a table that has the target margins.

    Attributes:
        solution: The underlying `Solution`, whose states are the cells in C order.
        params: The Lagrange multipliers, one for each margin entry.

    Example:
        >>> import jaxent
        >>> result = jaxent.ipf([[1, 2], [3, 4]], {0: [5, 5], 1: [5, 5]})
        >>> result.status.name
        'CONVERGED'
        >>> result.integers().tolist()
        [[2, 3], [3, 2]]
    """

    layout: Layout = static_field()

    @property
    def table(self) -> TableOutput:
        """The fitted table, in the form of the input. A batched or traced result is an array."""
        return self.layout.to_input_form(self.solution.masses)

    @property
    def values(self) -> Float[Array, "..."]:
        """The fitted table as an array, with any batch axes first."""
        return self.layout.unflatten(self.solution.masses)

    def integers(self, seed: int | None = None) -> TableOutput:
        """Round the fitted table to integers, with exactly the same margins.

        Zero cells stay zero. Every other cell is rounded up or down, and changes by more only if
        the margins require it, which can happen with three or more margins. The `bounds` of the fit
        are not enforced. The call works only outside `jit`, `vmap` and `grad`.

        Args:
            seed: A random seed. If None, the result is close to the fitted table, which favours
                the larger cells. Otherwise each cell rounds up with a probability close to its
                fractional part, which is the better choice for a synthetic population.

        Returns:
            An int64 table, in the same form as `table`.

        Raises:
            ValueError: A target is not an integer, the fit failed, or the table has more than
                5,000,000 non-zero cells.
            InfeasibleError: No integer table has these margins and zero cells.
            ConvergenceError: No integer table was found in 60 seconds.
        """
        # This imports SciPy's optimisers, which are slow to load.
        from jaxent.models.tables.rounding import round_table

        require_concrete(self.solution, "the table for integers()")
        if not np.all(self.success):
            raise ValueError("integers() needs a successful fit; check the result's status")
        masses = np.asarray(self.solution.masses, float)
        targets = np.broadcast_to(self.problem.targets, self.params.shape)
        formatter = make_constraint_formatter(self.layout, self._features)
        rng = None if seed is None else make_rng(seed)
        rounded = np.empty(masses.shape, np.int64)
        for batch_index in np.ndindex(masses.shape[:-1]):
            rounded[batch_index] = round_table(
                self._features, masses[batch_index], targets[batch_index], formatter, rng
            )
        return self.layout.to_input_form(rounded)

    @property
    def _features(self) -> Margins:
        return cast(Margins, self.problem.features)

    def __repr__(self) -> str:
        return self._format_fields("status", "steps", "residual", "values")
