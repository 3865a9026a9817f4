"""Preallocated result columns for each group, which are filled as chunks finish."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxent.sweeps.grid import Group
from jaxent.sweeps.program import Program

MAX_RESULT_BYTES = 16_000_000_000


class Chunk(NamedTuple):
    """The results of some grid points of one group.

    Attributes:
        group_index: The index of the group among all the groups of the sweep.
        indices: The indices of the grid points in the group.
        columns: For each column, an array with a row for each of `indices`.
    """

    group_index: int
    indices: np.ndarray
    columns: Mapping[str, np.ndarray]


class GroupResults:
    """The result columns of one group. Only the rows where `is_done` is True are valid."""

    def __init__(self, group_index: int, group: Group, program: Program) -> None:
        self.group_index, self.group, self.program = group_index, group, program
        self.is_done = np.zeros(group.size, bool)
        self.columns = {
            name: np.zeros((group.size, *column.shape), column.dtype)
            for name, column in program.columns.items()
        }

    def add_chunk(self, chunk: Chunk) -> None:
        """Copy the rows of `chunk` into the columns."""
        for name, column in self.columns.items():
            column[chunk.indices] = chunk.columns[name]
        self.is_done[chunk.indices] = True

    def take_chunk(self, indices: np.ndarray) -> Chunk:
        """Return the rows of the finished grid points with these `indices`."""
        columns = {name: column[indices] for name, column in self.columns.items()}
        return Chunk(self.group_index, indices, columns)


def allocate_results(
    groups: Sequence[Group], programs: Sequence[Program | ValueError]
) -> dict[int, GroupResults]:
    """Allocate the columns of each group that has a program, keyed by the group's index."""
    pairs = enumerate(zip(groups, programs, strict=True))
    valid = [(index, group, p) for index, (group, p) in pairs if isinstance(p, Program)]
    byte_count = sum(
        group.size * math.prod(column.shape) * column.dtype.itemsize
        for _, group, program in valid
        for column in program.columns.values()
    )
    if byte_count > MAX_RESULT_BYTES:
        raise ValueError(
            f"the results would take {byte_count:,} bytes, and the limit is {MAX_RESULT_BYTES:,}; "
            "return only the values that you need from the swept function"
        )
    return {index: GroupResults(index, group, program) for index, group, program in valid}
