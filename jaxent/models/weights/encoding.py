"""Encodes a sample's calibration variables as features, and selects a solver for them."""

import math
from collections.abc import Sequence

import numpy as np

from jaxent.execution.plan import round_up_to_bucket
from jaxent.execution.transfer import allocate_aligned
from jaxent.models.weights.rows import States
from jaxent.problem.features.base import Features
from jaxent.problem.features.categories import Categories
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.margins import Margins
from jaxent.problem.features.stacked import Stacked
from jaxent.solvers.base import Solver
from jaxent.typing import Array

# Variables are combined into one code with at most this many values, so that the
# cross-classification of two such codes fits in the CPU cache.
_MAX_GROUP_CELLS = 512
# A cross-classification with at most this many cells is cheap to solve, even for few rows.
_SMALL_TABLE_CELLS = 1024


def encode_sample(
    row_count: int,
    codes: Sequence[Array],
    level_counts: Sequence[int],
    numeric_columns: Sequence[Array],
) -> tuple[Features, States]:
    """Build the features of the categorical variables, followed by those of the numeric ones.

    If all variables are categorical and their cross-classification is small, its cells are the
    states. Otherwise each row is a state.

    Args:
        row_count: The number of rows.
        codes: For each categorical variable, the level index of each row.
        level_counts: The number of levels of each categorical variable.
        numeric_columns: For each numeric variable, the value of each row.
    """
    max_table_cells = max(row_count // 4, _SMALL_TABLE_CELLS)
    if codes and not numeric_columns and math.prod(level_counts) <= max_table_cells:
        margins = Margins(tuple(level_counts), tuple((axis,) for axis in range(len(level_counts))))
        return margins, States(margins.shape[0], _combine_codes(codes, level_counts))
    states = States(round_up_to_bucket(row_count, buckets_per_doubling=4, min_step=64))
    parts: list[Features] = []
    max_group_cells = min(math.isqrt(states.count) // 2, _MAX_GROUP_CELLS)
    if groups := _group_variables(level_counts, max_group_cells):
        cells = allocate_aligned((len(groups), states.count), np.int32)
        for group_cells, group in zip(cells, groups, strict=True):
            group_cells[:row_count] = _combine_codes(codes[group], level_counts[group])
            group_cells[row_count:] = group_cells[0]
        parts.append(Categories(cells, tuple(tuple(level_counts[group]) for group in groups)))
    if numeric_columns or not codes:
        matrix = allocate_aligned((states.count, len(numeric_columns)))
        matrix[:row_count] = np.reshape(numeric_columns, (-1, row_count)).T
        matrix[row_count:] = 0
        parts.append(Dense(matrix))
    return Stacked(tuple(parts)), states


def select_solver(solver: Solver | str, features: Features) -> Solver | str:
    """Replace `"auto"` by Newton's method if a Hessian costs less than a pass over the margins."""
    return "newton" if solver == "auto" and features.prefers_direct_solve else solver


def _combine_codes(codes: Sequence[Array], level_counts: Sequence[int]) -> Array:
    """Return each row's flat index, in C order, in the cross-classification of `codes`."""
    flat_indices = codes[0].copy()
    for variable_codes, level_count in zip(codes[1:], level_counts[1:], strict=True):
        flat_indices *= level_count
        flat_indices += variable_codes
    return flat_indices


def _group_variables(level_counts: Sequence[int], max_cells: int) -> list[slice]:
    """Split the variables into consecutive groups of at most `max_cells` label combinations.

    A variable with more levels than `max_cells` forms a group by itself.
    """
    groups: list[slice] = []
    for end in range(1, len(level_counts) + 1):
        if groups and math.prod(level_counts[groups[-1].start : end]) <= max_cells:
            groups[-1] = slice(groups[-1].start, end)
        else:
            groups.append(slice(end - 1, end))
    return groups
