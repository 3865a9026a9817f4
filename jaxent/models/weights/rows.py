"""The labels of a sample's rows, and the mapping from rows to the states of its problem."""

import dataclasses
from collections.abc import Hashable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxent.execution.precision import as_device_float, get_array_namespace, require_concrete
from jaxent.execution.transfer import allocate_aligned
from jaxent.models import labels
from jaxent.models.argument_checks import is_concrete_unbatched, require_positive_mass
from jaxent.models.labels import RowValues
from jaxent.problem.families.bounded import Bounded
from jaxent.problem.problem import Problem
from jaxent.pytree import Record, array_field, static_field
from jaxent.typing import Array

TargetLabel: TypeAlias = tuple[tuple[Hashable, ...], tuple[Hashable, ...]]
"""The variables of a target, and their labels. A numeric target has no labels."""


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """The labels of a sample's rows and of its targets.

    Attributes:
        index: The row labels.
        labelled: Whether the input had row labels. If so, a Series argument is matched by its
            index, and the weights are returned as a Series.
        targets: The label of each target, in the order of the features.
    """

    index: pd.Index
    labelled: bool
    targets: tuple[TargetLabel, ...] = ()

    def describe_row(self, row_index: int) -> str:
        """Name a row for an error message."""
        return f"row {labels.format_label(self.index[row_index])}"

    def describe_target(self, target_index: int) -> str:
        """Name a target for an error message."""
        variables, level = self.targets[target_index]
        return f"({labels.format_level(variables, level)})" if level else str(variables[0])

    def read_concrete_vector(self, values: RowValues, name: str) -> np.ndarray:
        """Convert the argument `name` to a NumPy vector with one float for each row."""
        require_concrete(values, name)
        vector = labels.read_row_values(values, self.index, name, self.labelled)
        if vector.ndim > 1:
            raise ValueError(f"{name} has shape {vector.shape}, but needs one value per row")
        return np.asarray(vector)

    def read_design_weights(self, weights: RowValues | None) -> Array:
        """Validate the argument `weights`, and return shape `(..., rows)`. None gives ones."""
        if weights is None:
            return np.ones(len(self.index))
        if isinstance(weights, jax.Array) and weights.shape[-1:] == self.index.shape:
            design_weights = as_device_float(weights, "weights")
        else:
            design_weights = labels.read_row_values(weights, self.index, "weights", self.labelled)
        if is_concrete_unbatched(design_weights):
            require_positive_mass(design_weights, "weights", self.describe_row)
        return design_weights


class States(Record):
    """The mapping from a sample's rows to the states of its problem.

    Either rows with equal features share a state, or row i is state i and any further states are
    padding with a prior of 0.

    Attributes:
        count: The number of states.
        cells: The state index of each row if rows share states, and otherwise None.
    """

    count: int = static_field()
    cells: Array | None = array_field(1, default=None)

    def sum_by_state(self, row_values: Array) -> Array:
        """Sum `row_values` over the rows of each state, along the last axis."""
        batch_shape, row_count, cells = row_values.shape[:-1], row_values.shape[-1], self.cells
        if get_array_namespace(row_values) is jnp:
            zeros = jnp.zeros((*batch_shape, self.count), row_values.dtype)
            return zeros.at[..., slice(row_count) if cells is None else cells].add(row_values)
        if cells is not None:
            return np.apply_along_axis(lambda v: np.bincount(cells, v, self.count), -1, row_values)
        padded = allocate_aligned((*batch_shape, self.count))
        padded[..., :row_count], padded[..., row_count:] = row_values, 0
        return padded

    def gather_by_row(self, state_values: Array, row_count: int) -> Array:
        """Return the value of each row's state, along the last axis."""
        if self.cells is None:
            return state_values[..., :row_count]
        return state_values.take(self.cells, axis=-1)

    def distribute_masses(self, masses: Array, problem: Problem, design_weights: Array) -> Array:
        """Divide each state's mass among its rows, in proportion to `design_weights`."""
        row_count = design_weights.shape[-1]
        if self.cells is None:
            return self.gather_by_row(masses, row_count)
        xp, family = get_array_namespace(masses), problem.family
        ratios = masses / xp.where(problem.prior > 0, problem.prior, 1)
        if isinstance(family, Bounded):
            # Round-off in the division can put a ratio just outside the bounds.
            ratios = xp.where(ratios > family.high, family.high, ratios)
            ratios = xp.where(ratios < family.low, family.low, ratios)
        return design_weights * self.gather_by_row(ratios, row_count)
