"""All the margins of a table as one product, `row_indicators.T @ table @ column_indicators`.

The table is viewed as a matrix of leading axes × trailing axes. Many low-order margins share the
few groups of axes that they keep on each side, so two matrix products replace a loop over them.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from jaxent.linalg.indexing import gather, scatter_sum
from jaxent.linalg.products import matmul
from jaxent.problem.shapes import FeatureVector, StateVector

# A multiply-add in a matrix product is at least this many times cheaper than an indexed one.
_MAX_WORK_RATIO = 16
# The indicator matrices are constants of the compiled program.
_MAX_INDICATOR_ENTRIES = 2**20


class MarginProduct(NamedTuple):
    """The margins' entries as elements of one matrix product.

    Attributes:
        row_indicators: For each row of the table, its level in each group of leading axes.
        column_indicators: The same for each column and each group of trailing axes.
        indices: The flat index of each feature in the product.
    """

    row_indicators: np.ndarray
    column_indicators: np.ndarray
    indices: np.ndarray

    def compute_scores(self, params: FeatureVector) -> StateVector:
        """Compute `F @ params`."""
        left, right = (side.astype(params.dtype) for side in self[:2])
        core = scatter_sum(params, self.indices, left.shape[1] * right.shape[1])
        return matmul(matmul(left, core.reshape(left.shape[1], -1)), right.T).ravel()

    def compute_totals(self, masses: StateVector) -> FeatureVector:
        """Compute `masses @ F`."""
        left, right = (side.astype(masses.dtype) for side in self[:2])
        product = matmul(left.T, matmul(masses.reshape(len(left), -1), right))
        return gather(product.ravel(), self.indices)


def find_split_axis(sizes: tuple[int, ...]) -> int:
    """Return the number of leading axes that makes the table's matrix nearly square."""
    return int(np.argmax(np.cumprod(sizes) >= math.sqrt(math.prod(sizes)))) + 1


def list_cell_levels(sizes: tuple[int, ...], margin_shape: tuple[int, ...]) -> np.ndarray:
    """Return the entry that each cell adds to, in a margin that has size 1 on its summed axes."""
    return np.broadcast_to(np.arange(math.prod(margin_shape)).reshape(margin_shape), sizes).ravel()


@functools.lru_cache(maxsize=16)
def build_margin_product(
    sizes: tuple[int, ...], margin_shapes: tuple[tuple[int, ...], ...]
) -> MarginProduct | None:
    """Build the product, or return None if a loop over the margins would be faster."""
    split_axis = find_split_axis(sizes)
    sides = slice(None, split_axis), slice(split_axis, None)
    # For each side, the indicator columns that belong to each distinct part of a margin's shape.
    row_groups, column_groups = (
        _assign_columns([shape[side] for shape in margin_shapes]) for side in sides
    )
    row_count, column_count = (math.prod(sizes[side]) for side in sides)
    height, width = (sum(map(len, groups.values())) for groups in (row_groups, column_groups))
    work = row_count * width * (column_count + height)
    if (
        work > _MAX_WORK_RATIO * math.prod(sizes) * len(margin_shapes)
        or row_count * height + column_count * width > _MAX_INDICATOR_ENTRIES
    ):
        return None
    indices = [
        np.add.outer(width * row_groups[shape[sides[0]]], column_groups[shape[sides[1]]]).ravel()
        for shape in margin_shapes
    ]
    return MarginProduct(
        _build_indicators(sizes[sides[0]], list(row_groups)),
        _build_indicators(sizes[sides[1]], list(column_groups)),
        np.concatenate(indices, dtype=np.int32),
    )


def _assign_columns(shapes: list[tuple[int, ...]]) -> dict[tuple[int, ...], np.ndarray]:
    widths = {shape: math.prod(shape) for shape in shapes}
    stops = np.cumsum(list(widths.values()))
    return {
        shape: np.arange(stop - width, stop)
        for (shape, width), stop in zip(widths.items(), stops, strict=True)
    }


def _build_indicators(sizes: tuple[int, ...], shapes: list[tuple[int, ...]]) -> np.ndarray:
    return np.hstack(
        [list_cell_levels(sizes, shape)[:, None] == np.arange(math.prod(shape)) for shape in shapes]
    )
