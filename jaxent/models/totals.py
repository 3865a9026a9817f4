"""Reads target totals by label, and checks that they are consistent."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from jaxent.errors import Advice, InfeasibleError
from jaxent.execution.precision import as_float, get_array_namespace, is_traced, require_concrete
from jaxent.models import labels
from jaxent.models.argument_checks import is_concrete_unbatched
from jaxent.problem.families.bounded import Bounded
from jaxent.problem.problem import Problem
from jaxent.typing import Array, ArrayLike
from jaxent.validation import broadcast_shapes

# The key type of `Mapping` is invariant, so `Hashable` would reject a `dict[str, float]`.
LabelledTotals: TypeAlias = Mapping[Any, ArrayLike] | pd.Series | pd.DataFrame
"""The total of each level of one margin, keyed by label."""


def is_labelled(totals: object) -> TypeGuard[LabelledTotals]:
    """Return True if `totals` is keyed by label, and False if it is a number or an array."""
    return isinstance(totals, Mapping | pd.Series | pd.DataFrame)


def read_labelled_totals(
    variables: Sequence[Hashable], totals: LabelledTotals
) -> tuple[list[tuple], Array]:
    """Read one margin.

    Args:
        variables: The variables of the margin.
        totals: A mapping or a Series keyed by level, a two-way frame, or a long frame.

    Returns:
        The levels, each a tuple with one label for each variable, and their totals, of shape
        `(..., len(levels))`.
    """
    name = f"the margin of {labels.format_labels(variables)}"
    if isinstance(totals, pd.DataFrame):
        totals = convert_to_series(totals, variables, name)
    if isinstance(totals, pd.Series):
        if len(variables) > 1 and set(totals.index.names) == set(variables):
            totals = totals.reorder_levels(list(variables))
        keys, values = list(totals.index), labels.read_numeric_column(totals, name)
        has_multi_index = isinstance(totals.index, pd.MultiIndex)
    else:
        keys, values = list(totals), stack_totals(list(totals.values()), name)
        has_multi_index = False
    levels = keys if has_multi_index or len(variables) > 1 else [(key,) for key in keys]
    if not levels:
        raise ValueError(f"{name} has no levels")
    seen = set()
    for level in levels:
        if not isinstance(level, tuple) or len(level) != len(variables):
            raise ValueError(
                f"{name} has the key {labels.format_label(level)}, but each key must be a tuple "
                "with one label for each variable"
            )
        if any(pd.isna(label) is True for label in level):
            raise ValueError(f"{name} has a level with a missing label")
        if level in seen:
            raise ValueError(f"{name} has {labels.format_level(variables, level)} more than once")
        seen.add(level)
    return levels, values


def convert_to_series(frame: pd.DataFrame, variables: Sequence[Hashable], name: str) -> pd.Series:
    """Convert a long, two-way or one-column frame of totals to a Series indexed by level."""
    if set(variables) <= set(frame.columns) and frame.shape[1] == len(variables) + 1:
        return frame.set_index(list(variables)).iloc[:, 0]
    if frame.index.nlevels + frame.columns.nlevels == len(variables):
        return frame.stack(list(range(frame.columns.nlevels)), future_stack=True)
    if frame.shape[1] == 1:
        return frame.iloc[:, 0]
    raise ValueError(f"{name} must have exactly one column for each variable, and one of totals")


def stack_totals(totals: Sequence[ArrayLike], name: str) -> Array:
    """Stack scalars, or batches of scalars, along a new last axis."""
    if not is_traced(totals) and all(map(np.isscalar, totals)):
        return as_float(totals, name)
    return concatenate_totals([as_float(total, name)[..., None] for total in totals])


def concatenate_totals(arrays: Sequence[Array]) -> Array:
    """Concatenate `arrays` along their last axis, after broadcasting their batch axes."""
    xp, batch_shapes = get_array_namespace(*arrays), [array.shape[:-1] for array in arrays]
    batch_shape = broadcast_shapes("the batch axes of the targets", *batch_shapes)
    return xp.concatenate([xp.broadcast_to(a, (*batch_shape, a.shape[-1])) for a in arrays], -1)


def estimate_round_off(margins: Sequence[Array]) -> float:
    """Return the relative difference between sums of `margins` that counts as round-off.

    It is larger if the values appear to come from float32: all are exactly representable in it,
    and some are not integers.
    """
    xp = get_array_namespace(*margins)
    values = xp.concatenate([margin.ravel() for margin in margins])
    with np.errstate(over="ignore", invalid="ignore"):
        is_float32 = xp.array_equal(values, values.astype(np.float32)) and xp.any(values % 1)
    return 1e-6 if is_float32 else 1e-9


def reconcile_margins(
    margins: Sequence[Array], names: Sequence[str], rescale: bool, should_raise: bool
) -> list[Array]:
    """Scale each margin to the sum of the first, if they differ by round-off or `rescale` is set.

    Raises:
        InfeasibleError: Two concrete, unbatched sums disagree, and `should_raise` is True.
    """
    require_concrete(rescale, "rescale")
    if not margins or (is_traced(margins) and not rescale):
        return list(margins)
    xp = get_array_namespace(*margins)
    sums = [margin.sum(axis=-1, keepdims=True) for margin in margins]
    if len(batch_shapes := {margin.shape[:-1] for margin in margins}) > 1:
        broadcast_shapes("the batch axes of the targets", *batch_shapes)
    round_off = 0.0 if rescale else estimate_round_off(margins)
    scaled_margins = []
    for margin, total, name in zip(margins, sums, names, strict=True):
        can_scale = (total > 0) & (bool(rescale) or abs(total - sums[0]) <= round_off * total)
        if should_raise and is_concrete_unbatched(can_scale) and not can_scale and total != sums[0]:
            raise InfeasibleError(
                f"the margins disagree: {names[0]} totals {sums[0][0]:.12g}, but {name} totals "
                f"{total[0]:.12g}.",
                advice=Advice(
                    "Correct them, or pass {rescale} to scale all to the first", {"rescale": True}
                ),
            )
        factor = xp.where(can_scale, sums[0] / xp.where(can_scale, total, 1), 1)
        scaled_margins.append(margin * factor)
    return scaled_margins


def add_infeasibility_cause(
    error: InfeasibleError, problem: Problem, prior_name: str
) -> InfeasibleError:
    """Return `error` with its likely cause: a level whose prior is all 0, or the ratio bounds."""
    family, cause = problem.family, ""
    if len(error.conflict) == 1 and problem.prior.ndim == 1:
        column = problem.features.get_column(error.conflict[0])
        if not np.any(np.asarray(column) * problem.prior):
            cause = f", since none of the {prior_name} is in that level"
    if not cause and isinstance(family, Bounded):
        cause = (
            f". The bounds keep each ratio to the {prior_name} between {family.low:g} and "
            f"{family.high:g}, and wider bounds may be feasible"
        )
    return InfeasibleError(error.reason + cause, error.conflict, error.certificate, error.advice)
