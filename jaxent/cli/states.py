"""Reading of the states, features and targets for `fit`, `rate`, `compare` and `exact`."""

import dataclasses
import re
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import pandas as pd

from jaxent.cli.option_groups import ModelOptions, ReaderOptions, report_total_rows
from jaxent.cli.outputs import set_numeric_columns
from jaxent.cli.parsing import parse_assignments, parse_fraction, split_names
from jaxent.cli.printing import Columns, print_note
from jaxent.files import Table
from jaxent.files.totals import classify_rows, is_sum_column, is_total_label

# Without --label, states are labelled by their feature values, or by line if there are more.
_MAX_LABEL_FEATURES = 3
# The name that `read_table` assigns to a column whose header is empty.
_GENERATED_COLUMN_NAME = re.compile(r"column \d+")


@dataclasses.dataclass(frozen=True)
class States:
    """The data of a distribution: float arrays, or object arrays of `Fraction` if read exactly.

    Attributes:
        feature_names: The name of each feature.
        features: The feature values, shape `(states, features)`.
        targets: The target mean of each feature.
        prior: The prior weight of each state, or None for a uniform prior.
        counts: The observations of each state, if the targets are their means.
        labels: The columns that identify each state in the printed result.
        input_frame: Every input column, for `--output`. None unless the states are a file's rows.
    """

    feature_names: list[str]
    features: np.ndarray
    targets: np.ndarray
    prior: np.ndarray | None
    counts: np.ndarray | None
    labels: Columns
    input_frame: pd.DataFrame | None = None


def read_states(model: ModelOptions, reader: ReaderOptions, exact: bool = False) -> States:
    """Read the states that `model` describes, as `Fraction`s if `exact` is true."""
    if (model.file is None) == (model.values is None):
        raise ValueError("Pass either a file of states or --values. See --help for examples.")
    if (model.counts is None) != bool(model.target or model.targets):
        raise ValueError("Pass either target means (--target or --targets) or --counts.")
    named_targets = parse_assignments(model.target, "--target") + _read_targets(model, reader)
    if model.file is None:
        return _build_states_from_values(model, named_targets, exact)

    target_names = [name for name, _ in named_targets]
    reserved_names = [name for name in (model.counts, model.prior, model.label) if name]
    table = reader.read_table(model.file, *reserved_names, *target_names)
    feature_names = _select_feature_names(table, model, reserved_names, target_names)
    try:
        columns = {name: _parse_numbers(table, name, exact) for name in feature_names}
    except ValueError as error:
        if model.features or any(target_names):
            raise
        advice = "If the column is not a feature, pass it to --label or --ignore."
        raise ValueError(f"{error} {advice}") from None
    features = np.column_stack(list(columns.values()))
    masses = {
        name: read_masses(table, name, exact)
        for name in (model.prior, model.counts)
        if name is not None
    }
    prior, counts = (None if name is None else masses[name] for name in (model.prior, model.counts))
    if counts is None:
        targets = np.array([mean for _, mean in named_targets], features.dtype)
    else:
        targets = _compute_observed_means(features, counts)

    labels = {"line": table.lines}
    if model.label:
        labels = {table.find(model.label): table.labels(model.label, missing=True)}
    elif len(feature_names) <= _MAX_LABEL_FEATURES:
        labels = dict(columns)
    frame = table.to_frame()
    if not exact:
        frame = set_numeric_columns(frame, columns | {table.find(n): masses[n] for n in masses})
    return States(feature_names, features, targets, prior, counts, labels, frame)


def read_masses(table: Table, name: str, exact: bool = False) -> np.ndarray:
    """Read the column `name` as counts or weights, which must be non-negative and not all 0."""
    masses = _parse_numbers(table, name, exact)
    table.require(name, masses >= 0, "is negative")
    if not masses.any():
        raise ValueError(f"{table.path}: the column {table.find(name)!r} is 0 in every row.")
    return masses


def drop_total_columns(table: Table, names: list[str], summand_names: list[str]) -> list[str]:
    """Return `names` without the columns that are totals of `summand_names`, and print a note."""
    # A grand total sums the columns that are not subtotals.
    candidates = summand_names, [name for name in summand_names if not is_total_label(name)]
    total_names = [name for name in names if any(is_sum_column(table, name, c) for c in candidates)]
    for name in total_names:
        print_note(f"{table.path}: skipped the column of totals {name!r}.")
    return [name for name in names if name not in total_names]


def _compute_observed_means(features: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Compute the feature means, clipped so that round-off cannot leave the observed range."""
    observed_features = features[counts > 0]
    means = counts @ features / counts.sum()
    return np.clip(means, observed_features.min(axis=0), observed_features.max(axis=0))


def _parse_numbers(table: Table, name: str, exact: bool) -> np.ndarray:
    """Parse the column `name`, whose cells may be fractions such as `9/2`."""
    if exact:
        return np.array(table.fractions(name), object)
    if any("/" in cell for cell in table.labels(name, missing=True)):
        return np.array(table.fractions(name), float)
    return table.numbers(name)


def _read_targets(model: ModelOptions, reader: ReaderOptions) -> list[tuple[str, Fraction]]:
    """Read the (feature name, mean) pairs in the `--targets` file, if there is one."""
    if model.targets is None:
        return []
    table = reader.read_table(model.targets, "feature", "target", use_sheet=False, keep_totals=True)
    # A row labelled `total` is a target if the file of states has a column with that name.
    names = table.labels("feature")
    is_total = np.array([is_total_label(name) for name in names])
    if is_total.any() and model.file is not None:
        state_table = reader.read_table(model.file, *names[~is_total], keep_totals=True)
        is_total &= [name not in state_table for name in names]
        is_total &= classify_rows(table).is_total
        table = table.select_rows(~is_total)
        report_total_rows(table.path, table.dropped_lines)
    return list(zip(table.labels("feature"), table.fractions("target"), strict=True))


def _select_feature_names(
    table: Table, model: ModelOptions, reserved_names: list[str], target_names: Sequence[str]
) -> list[str]:
    """Return the feature columns: those named by the targets or `--features`, or all unreserved."""
    ignored_names = {table.find(name) for name in split_names(model.ignore, table)}
    selected_names = [table.find(name) for name in split_names(model.features, table)]
    if target_names and all(target_names):
        if selected_names:
            raise ValueError("--features cannot be used when the targets name the features.")
        names = [table.find(name) for name in target_names]
    else:
        reserved_columns = set(map(table.find, reserved_names))
        names = selected_names or [name for name in table.columns if name not in reserved_columns]
    names = [name for name in names if name not in ignored_names]
    if not selected_names and not any(target_names):
        if len(target_names) != len(names):
            names = drop_total_columns(table, names, names)
        if unnamed_columns := list(filter(_GENERATED_COLUMN_NAME.fullmatch, names)):
            raise ValueError(
                f"{table.path}: {unnamed_columns[0]} has no name, and may contain row numbers. "
                f"Name it in the header, or exclude it with --ignore '{unnamed_columns[0]}'."
            )
    if target_names and len(names) != len(target_names):
        raise ValueError(
            f"Pass one target for each feature, as in --target NAME=MEAN. {table.path} has the "
            f"columns {', '.join(table.columns)}."
        )
    if duplicate_names := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
        raise ValueError(f"The feature {duplicate_names[0]!r} is specified more than once.")
    if not names:
        raise ValueError(f"{table.path} has no remaining column to use as a feature.")
    return names


def _build_states_from_values(
    model: ModelOptions, named_targets: list[tuple[str, Fraction]], exact: bool
) -> States:
    """Build one state for each number in `--values`, with that number as its only feature."""
    values = [parse_fraction(text, "--values") for text in split_names([model.values or ""])]
    if len(named_targets) != 1 or not values or model.prior or model.label or model.features:
        raise ValueError(
            "--values takes a list of numbers and exactly one --target. For several features, "
            "--prior or --label, pass a file of states."
        )
    [(name, mean)] = named_targets
    dtype, name = object if exact else float, name or "value"
    features, targets = np.array(values, dtype)[:, None], np.array([mean], dtype)
    return States([name], features, targets, None, None, {name: features[:, 0]})
