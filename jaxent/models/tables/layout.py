"""The axes and labels of a user's table, for error messages and for formatting results."""

import dataclasses
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Self, TypeAlias

import jax
import numpy as np
import pandas as pd

from jaxent.execution.precision import require_concrete
from jaxent.models import labels
from jaxent.typing import Array, ArrayLike

TableLike: TypeAlias = ArrayLike | pd.Series | pd.DataFrame
"""A table as an argument: an array, a Series, or a two-way or long DataFrame."""

TableOutput: TypeAlias = Array | pd.Series | pd.DataFrame
"""A table as a result, in the same form as the argument."""

MarginKey: TypeAlias = Hashable | Sequence[Hashable]
"""The axes of one margin: an axis number or a variable's name, or a sequence of them."""


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """The shape, labels and input form of a table.

    Attributes:
        sizes: The table's shape.
        names: The name of each axis. Empty for an array.
        levels: The labels along each axis. Empty for an array.
        form: `"array"`, `"wide"` (a two-way frame), `"series"`, or `"long"` (a frame with one row
            for each cell).
        cells: The flat cell index of each row of a Series or a long frame, and otherwise None.
        index: The pandas index of a Series or a long frame, and otherwise None.
        value: The name of the Series, or of the long frame's value column.
        value_position: The position of the value column among the long frame's columns.
    """

    sizes: tuple[int, ...]
    names: tuple[Hashable, ...] = ()
    levels: tuple[pd.Index, ...] = ()
    form: str = "array"
    cells: np.ndarray | None = None
    index: pd.Index | None = None
    value: Hashable | None = None
    value_position: int = 0

    def resolve_axes(self, key: MarginKey) -> tuple[int, ...]:
        """Return the non-negative axis numbers that `key` names, in the order of `key`."""
        axes = tuple(map(self._resolve_axis, split_margin_key(key)))
        if len(set(axes)) < len(axes):
            raise ValueError(f"the margin {labels.format_label(key)} names an axis twice")
        return axes

    def _resolve_axis(self, name: Hashable) -> int:
        ndim = len(self.sizes)
        if name is not None and name in self.names:
            return self.names.index(name)
        if isinstance(name, int | np.integer) and -ndim <= int(name) < ndim:
            return int(name) % ndim
        require_concrete(name, "an axis in margins")
        valid_axes = self.get_axis_names(range(ndim)) if self.names else range(ndim)
        raise ValueError(
            f"a margin names {labels.format_label(name)}, but the table's axes are "
            f"{labels.format_labels(valid_axes)}"
        )

    def get_axis_names(self, axes: Iterable[int]) -> list[Hashable]:
        """Return the name of each of `axes`, or a string such as `"axis 0"` if it has none."""
        names = self.names or (None,) * len(self.sizes)
        return [f"axis {axis}" if names[axis] is None else names[axis] for axis in axes]

    def describe_margin(self, axes: Sequence[int]) -> str:
        """Name the margin of `axes` for an error message."""
        variables = " × ".join(map(str, self.get_axis_names(axes)))
        return f"the margin of {variables}" if axes else "the grand total"

    def describe_entry(self, flat_index: int, axes: Sequence[int] | None = None) -> str:
        """Format the labels of an entry of the margin of `axes`, or by default of a cell."""
        axes = range(len(self.sizes)) if axes is None else axes
        index = np.unravel_index(flat_index, [self.sizes[axis] for axis in axes])
        level = [self.levels[a][i] if self.levels else i for a, i in zip(axes, index, strict=True)]
        return labels.format_level(self.get_axis_names(axes), level) or "the whole table"

    def append_missing_cells(self) -> Self:
        """Return a layout with a row appended for each cell that has no row."""
        cell_count = math.prod(self.sizes)
        if self.cells is None or len(self.cells) == cell_count:
            return self
        cells = np.append(self.cells, np.setdiff1d(np.arange(cell_count), self.cells))
        codes = np.unravel_index(cells, self.sizes)
        index = pd.RangeIndex(len(cells))
        if self.form == "series":
            index = pd.MultiIndex(self.levels, codes, names=self.names)
        return dataclasses.replace(self, cells=cells, index=index)

    def unflatten(self, flat_values: Array) -> Array:
        """Reshape the last axis of `flat_values` to the table's shape."""
        return flat_values.reshape(*flat_values.shape[:-1], *self.sizes)

    def to_input_form(self, flat_values: Array) -> TableOutput:
        """Convert flat cell values to the input's form. Batched or traced values stay an array."""
        values = self.unflatten(flat_values)
        if self.form == "array" or flat_values.ndim > 1 or isinstance(values, jax.core.Tracer):
            return values
        if self.cells is None:
            return pd.DataFrame(np.array(values), *self.levels)
        row_values = np.asarray(values).ravel()[self.cells]
        if self.form == "series":
            return pd.Series(row_values, self.index, name=self.value)
        columns = zip(
            self.names, self.levels, np.unravel_index(self.cells, self.sizes), strict=True
        )
        frame = pd.DataFrame({name: levels.take(codes) for name, levels, codes in columns})
        frame.insert(self.value_position, self.value, row_values)
        return frame.set_axis(self.index)


def split_margin_key(key: MarginKey) -> tuple[Hashable, ...]:
    """Return the axis numbers or variable names in `key` as a tuple."""
    return tuple(key) if isinstance(key, tuple | list | np.ndarray | range) else (key,)
