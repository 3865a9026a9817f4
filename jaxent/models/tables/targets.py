"""Reads a table's target margins, and checks that overlapping margins agree."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxent.errors import InfeasibleError
from jaxent.execution.precision import as_device_float, as_float, get_array_namespace
from jaxent.models import labels, totals
from jaxent.models.argument_checks import is_concrete_unbatched
from jaxent.models.tables.layout import Layout
from jaxent.problem.features.margins import Margins
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_finite


def read_margin(
    layout: Layout, axes: tuple[int, ...], margin: ArrayLike | totals.LabelledTotals
) -> Array:
    """Return the targets of the margin of `axes`, flattened with `axes` in increasing order."""
    name, shape = layout.describe_margin(axes), tuple(layout.sizes[axis] for axis in axes)
    if layout.levels and axes and totals.is_labelled(margin):
        values = _read_labelled_margin(layout, axes, margin)
    elif layout.cells is not None and axes:
        raise ValueError(f"{name} must be a dict, Series or DataFrame, to be matched by label")
    else:
        # An unbatched margin is validated on the host. A batched one can stay on its device.
        is_batched = getattr(margin, "ndim", 0) > len(axes)
        values = (as_device_float if is_batched else as_float)(margin, name)
    batch_ndim = values.ndim - len(axes)
    if batch_ndim < 0 or values.shape[batch_ndim:] != shape:
        raise ValueError(f"{name} has shape {values.shape}, but the table needs {shape}")
    values = values.transpose(*range(batch_ndim), *(batch_ndim + np.argsort(axes)).tolist())
    values = values.reshape(*values.shape[:batch_ndim], math.prod(shape))
    if is_concrete_unbatched(values):
        locate = functools.partial(layout.describe_entry, axes=sorted(axes))
        require_finite(values, name, locate, non_negative=True)
    return values


def _read_labelled_margin(
    layout: Layout, axes: tuple[int, ...], margin: totals.LabelledTotals
) -> Array:
    """Arrange labelled targets as an array whose last axes are the table's `axes`."""
    variables, shape = layout.get_axis_names(axes), [layout.sizes[axis] for axis in axes]
    levels, values = totals.read_labelled_totals(variables, margin)
    lookups = [{label: i for i, label in enumerate(layout.levels[axis])} for axis in axes]
    # Maps each margin entry to its level. Entries with no level select a 0 appended to `values`.
    level_by_entry = np.full(shape, len(levels))
    unmatched_levels = []
    for level_index, level in enumerate(levels):
        entry = tuple(lookup.get(label, -1) for lookup, label in zip(lookups, level, strict=True))
        if -1 in entry:
            unmatched_levels.append(level_index)
        else:
            level_by_entry[entry] = level_index
    is_missing = level_by_entry == len(levels)
    if layout.cells is not None:
        # An entry that covers no row of the seed needs no target.
        row_codes, has_row = np.unravel_index(layout.cells, layout.sizes), np.zeros(shape, bool)
        has_row[tuple(row_codes[axis] for axis in axes)] = True
        is_missing &= has_row
    if is_missing.any():
        keys = [level if len(level) > 1 else level[0] for level in levels]
        raise ValueError(
            f"the seed has {layout.describe_entry(int(is_missing.argmax()), axes)}, which has no "
            f"target; the targets are for {labels.format_labels(keys)}"
        )
    xp = get_array_namespace(values)
    if is_concrete_unbatched(values):
        for index in unmatched_levels:
            if values[index] != 0:
                raise InfeasibleError(
                    f"infeasible: the target of {labels.format_level(variables, levels[index])} is "
                    f"{values[index]:.12g}, but the seed has no such cell"
                )
    elif unmatched_levels:
        is_invalid = xp.any(values[..., unmatched_levels] != 0, -1, keepdims=True)
        values = xp.where(is_invalid, np.nan, values)
    return totals.concatenate_totals([values, xp.zeros(1)])[..., level_by_entry]


def measure_overlap_mismatch(
    layout: Layout,
    features: Margins,
    margins: Sequence[Array],
    round_off: float,
    should_raise: bool,
) -> float:
    """Return the largest relative difference between two margins on their common axes.

    Pairs of margins that differ by more than `round_off` are excluded from the maximum.

    Raises:
        InfeasibleError: A pair differs by more than `round_off`, and `should_raise` is True.
    """
    max_mismatch = 0.0
    for pair in itertools.combinations(zip(features.margin_axes, margins, strict=True), 2):
        (first_axes, _), (second_axes, _) = pair
        common_axes = sorted(set(first_axes) & set(second_axes))
        summed_axes = tuple(axis for axis in range(len(layout.sizes)) if axis not in common_axes)
        first, second = (
            margin.reshape(features.get_margin_shape(axes)).sum(summed_axes).ravel()
            for axes, margin in pair
        )
        scale = np.maximum(np.maximum(first, second), np.finfo(float).tiny)
        mismatches = abs(first - second) / scale
        index = int(mismatches.argmax())
        if mismatches[index] <= round_off:
            max_mismatch = max(max_mismatch, float(mismatches[index]))
        elif should_raise:
            raise InfeasibleError(
                f"infeasible: for {layout.describe_entry(index, common_axes)}, "
                f"{layout.describe_margin(first_axes)} gives {first[index]:.12g}, but "
                f"{layout.describe_margin(second_axes)} gives {second[index]:.12g}"
            )
    return max_mismatch


def make_constraint_formatter(layout: Layout, features: Margins) -> Callable[[int], str]:
    """Return a function that formats a constraint index as the labels of its margin entry."""

    def describe_constraint(index: int) -> str:
        offsets = np.cumsum([0, *features.widths])
        margin_index = np.searchsorted(offsets, index, side="right") - 1
        axes = features.margin_axes[margin_index]
        return f"({layout.describe_entry(index - offsets[margin_index], axes)})"

    return describe_constraint
