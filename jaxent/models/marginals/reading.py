"""Converts a user's marginals, or rows, to arrays over one `Domain`.

The domain is known before any table is built, so that an oversized model is rejected at once.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxent.execution.precision import as_float, is_traced, require_concrete
from jaxent.models import labels, totals
from jaxent.models.marginals.domain import (
    Attributes,
    Domain,
    describe_marginal,
    factorize_labels,
    read_attribute_sets,
    read_attributes,
)
from jaxent.models.tables.layout import MarginKey
from jaxent.problem.trees.junction_tree import Scope
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_type

MarginalLike: TypeAlias = ArrayLike | totals.LabelledTotals
MarginalsLike: TypeAlias = Mapping[Any, MarginalLike] | Sequence[tuple[MarginKey, MarginalLike]]

# The labels that pandas and spreadsheets give to a row of sums.
_TOTAL_LABELS = ("all", "total", "grand total")


class Source(NamedTuple):
    """The marginals of one fit.

    Attributes:
        domain: All the attributes.
        scopes: The attributes of each marginal.
        build_tables: Returns each marginal as an array, with any batch axes first.
    """

    domain: Domain
    scopes: list[Scope]
    build_tables: Callable[[], list[Array]]


class _Entries(NamedTuple):
    """A labelled marginal: for each attribute, the label of each entry; and the entries' values."""

    columns: list[pd.Index]
    values: Array


def read_rows(
    frame: pd.DataFrame, attribute_sets: Iterable[MarginKey], levels: dict[Hashable, pd.Index]
) -> Source:
    """Prepare to count the rows of `frame` in the marginal of each of `attribute_sets`."""
    keys = read_attribute_sets(attribute_sets)
    if not len(frame):
        raise ValueError("the data frame has no rows")
    columns = {name: labels.get_column(frame, name) for key in keys for name in key}
    levels = {name: None for name in frame.columns if name in columns or name in levels} | levels
    for name, column in columns.items():
        if levels[name] is None:
            levels[name] = _order_levels(factorize_labels(column, name, "the data frame")[1], True)
    domain = Domain(tuple(levels), tuple(levels.values()))
    scopes = [domain.resolve_scope(key, "attribute_sets") for key in keys]

    @functools.cache
    def encode_column(attribute: int) -> np.ndarray:
        return domain.encode_labels(attribute, columns[domain.names[attribute]], "the data frame")

    def count_rows(scope: Scope) -> Array:
        shape = [len(domain.levels[attribute]) for attribute in scope]
        cells = np.ravel_multi_index(tuple(map(encode_column, scope)), shape)
        return np.bincount(cells, minlength=math.prod(shape)).reshape(shape).astype(float)

    return Source(domain, scopes, lambda: list(map(count_rows, scopes)))


def read_marginals(
    marginals: MarginalsLike, levels: dict[Hashable, pd.Index], is_noisy: bool
) -> Source:
    """Read the argument `marginals`. `levels` contains the levels that the user declared."""
    items = list(marginals.items()) if isinstance(marginals, Mapping) else marginals
    is_list = isinstance(items, Sequence) and len(items) > 0
    if not (is_list and all(isinstance(item, tuple) and len(item) == 2 for item in items)):
        raise ValueError(
            'marginals must be a non-empty dict such as {("age", "sex"): counts}, a list of such '
            "pairs, or a data frame of rows together with attribute_sets"
        )
    keys = [read_attributes(key, "marginals") for key, _ in items]
    tables = [_read_table(key, table) for key, (_, table) in zip(keys, items, strict=True)]
    all_levels = _collect_levels(keys, tables, levels)
    domain = Domain(tuple(all_levels), tuple(all_levels.values()))
    scopes = [domain.resolve_scope(key, "marginals") for key in keys]

    def build_table(scope: Scope, table: Array | _Entries) -> Array:
        if isinstance(table, _Entries):
            return _arrange_entries(domain, scope, table, levels if is_noisy else None)
        return table

    return Source(domain, scopes, lambda: list(map(build_table, scopes, tables)))


def read_zeros(
    zeros: Mapping[Any, Any] | None, domain: Domain
) -> list[tuple[Scope, Callable[[], Bool[np.ndarray, "..."]]]]:
    """Return the scope of each entry of `zeros`, and a function that builds its mask."""
    if zeros is None:
        return []
    require_type(zeros, "zeros", Mapping, "a dict from attributes to their impossible cells")
    require_concrete(zeros, "zeros")
    scopes = [domain.resolve_scope(key, "zeros") for key in zeros]
    return [
        (scope, functools.partial(_build_zero_mask, domain, scope, cells))
        for scope, cells in zip(scopes, zeros.values(), strict=True)
    ]


def _read_table(attributes: Attributes, table: MarginalLike) -> Array | _Entries:
    name = describe_marginal(attributes)
    if isinstance(table, pd.DataFrame | pd.Series):
        series = _convert_to_series(attributes, table, name)
        columns = list(map(series.index.get_level_values, range(len(attributes))))
        return _Entries(columns, labels.read_numeric_column(series, name))
    if isinstance(table, Mapping):
        cells, values = totals.read_labelled_totals(attributes, table)
        return _Entries(
            [pd.Index(c, tupleize_cols=False) for c in zip(*cells, strict=True)], values
        )
    values = as_float(table, name)
    if values.ndim < len(attributes) or 0 in values.shape[-len(attributes) :]:
        raise ValueError(
            f"{name} has shape {values.shape}, but needs a non-empty axis for each of its "
            f"{len(attributes)} attributes"
        )
    return values


def _convert_to_series(
    attributes: Attributes, table: pd.DataFrame | pd.Series, name: str
) -> pd.Series:
    """Return `table` as a Series whose index has one level for each of `attributes`, in order."""
    if isinstance(table, pd.DataFrame):
        table = totals.convert_to_series(table, attributes, name)
    index_names = table.index.names
    if table.empty or len(index_names) != len(attributes):
        raise ValueError(
            f"{name} needs one or more entries, each with {len(attributes)} labels, but has "
            f"{len(table)} entries with {len(index_names)}"
        )
    # An unnamed level takes the first attribute that no level names.
    remaining = (attribute for attribute in attributes if attribute not in index_names)
    level_names = [n if n in attributes else next(remaining, None) for n in index_names]
    if set(level_names) != set(attributes):
        raise ValueError(f"{name} has an index with the names {labels.format_labels(index_names)}")
    if len(attributes) == 1:
        return table
    return table.rename_axis([None] * len(attributes)).reorder_levels(
        list(map(level_names.index, attributes))
    )


def _collect_levels(
    keys: Sequence[Attributes],
    tables: Sequence[Array | _Entries],
    declared: dict[Hashable, pd.Index],
) -> dict[Hashable, pd.Index]:
    """Return the levels of every attribute, and check the arrays' shapes against them."""
    levels = dict(declared)
    for attributes, table in zip(keys, tables, strict=True):
        if not isinstance(table, _Entries):
            continue
        source = describe_marginal(attributes)
        factors = map(factorize_labels, table.columns, attributes, [source] * len(attributes))
        codes, uniques = zip(*factors, strict=True)
        is_grid = _is_grid(codes)
        for name, unique in zip(attributes, uniques, strict=True):
            if name not in levels:
                levels[name] = _order_levels(unique, should_sort=not is_grid)
            elif name not in declared and (is_new := ~unique.isin(levels[name])).any():
                levels[name] = levels[name].append(unique[is_new])

    labelled = {name for name in levels if name not in declared}
    for attributes, table in zip(keys, tables, strict=True):
        if isinstance(table, _Entries):
            continue
        for name, size in zip(attributes, table.shape[-len(attributes) :], strict=True):
            if name not in levels:
                levels[name] = pd.RangeIndex(size)
            if name in labelled and not levels[name].equals(pd.RangeIndex(len(levels[name]))):
                raise ValueError(
                    f"{describe_marginal(attributes)} is an array, but {name} has labels "
                    f"elsewhere; give their order in levels={{{labels.format_label(name)}: [...]}}"
                )
            if len(levels[name]) != size:
                raise ValueError(
                    f"{describe_marginal(attributes)} has shape {table.shape}, but {name} has "
                    f"{len(levels[name])} levels elsewhere; is the array transposed?"
                )
    return {name: levels[name] for name in [*declared, *(name for key in keys for name in key)]}


def _is_grid(codes: Sequence[Int[np.ndarray, " entries"]]) -> bool:
    """Return True if the entries list a full table in C order, for some order of its axes."""
    codes = sorted(codes, key=lambda column: (column > 0).argmax(), reverse=True)
    shape = [int(column.max()) + 1 for column in codes]
    is_full = math.prod(shape) == len(codes[0])
    return is_full and bool(np.all(np.diff(np.ravel_multi_index(tuple(codes), shape)) == 1))


def _order_levels(uniques: pd.Index, should_sort: bool) -> pd.Index:
    """Return the categories of a categorical, and otherwise `uniques`, sorted if requested."""
    if isinstance(uniques, pd.CategoricalIndex):
        return pd.CategoricalIndex(uniques.categories, dtype=uniques.dtype)
    with contextlib.suppress(TypeError):  # Labels of mixed types have no order.
        return uniques.sort_values() if should_sort else uniques
    return uniques


def _find_cells(
    domain: Domain, scope: Scope, columns: Sequence[Any], source: str
) -> tuple[Int[np.ndarray, " entries"], tuple[int, ...]]:
    """Return the flat index of each entry in a table over `scope`, and that table's shape."""
    pairs = zip(scope, columns, strict=True)
    codes = tuple(domain.encode_labels(attribute, column, source) for attribute, column in pairs)
    shape = tuple(len(domain.levels[attribute]) for attribute in scope)
    return np.asarray(np.ravel_multi_index(codes, shape)), shape


def _arrange_entries(
    domain: Domain, scope: Scope, entries: _Entries, optional: Mapping[Hashable, object] | None
) -> Array:
    """Build the array of a labelled marginal, with 0 in each cell that has no entry.

    Unless `optional` is None, every level of an attribute that is not in it must have an entry.
    """
    name = domain.describe_marginal(scope)
    cells, shape = _find_cells(domain, scope, entries.columns, name)
    entry_by_cell = np.full(math.prod(shape), len(cells))
    entry_by_cell[cells] = range(len(cells))
    if (is_duplicate := entry_by_cell[cells] != np.arange(len(cells))).any():
        cell = domain.describe_cell(scope, cells[is_duplicate][0])
        raise ValueError(f"{name} has {cell} more than once")
    for attribute, codes, size in zip(scope, np.unravel_index(cells, shape), shape, strict=True):
        counts = np.bincount(codes, minlength=size)
        if optional is not None and domain.names[attribute] not in optional and not counts.all():
            level = domain.describe_cell((attribute,), int(counts.argmin()))
            raise ValueError(
                f"{name} has no entry for {level}, which another marginal has. Correct the label "
                "or, if its counts are 0, add an entry of 0"
            )
    values = totals.concatenate_totals([entries.values, np.zeros(1)])[..., entry_by_cell]
    table = values.reshape(*values.shape[:-1], *shape)
    if table.ndim == len(scope) and not is_traced(table):
        _reject_total_levels(domain, scope, table)
    return table


def _reject_total_levels(domain: Domain, scope: Scope, table: Array) -> None:
    """Raise `ValueError` if a level such as `All` is the sum of the other levels."""
    for axis, attribute in enumerate(scope):
        levels = domain.levels[attribute]
        for index in {0, len(levels) - 1} if len(levels) > 2 else ():
            is_named = str(levels[index]).lower() in _TOTAL_LABELS
            if is_named and np.allclose(2 * np.take(table, index, axis), table.sum(axis)):
                raise ValueError(
                    f"in {domain.describe_marginal(scope)}, "
                    f"{domain.describe_cell((attribute,), index)} is the sum of the other levels; "
                    "remove it or, if it is a category, rename it"
                )


def _build_zero_mask(domain: Domain, scope: Scope, cells: Any) -> Bool[np.ndarray, "..."]:
    attributes = domain.get_names(scope)
    source = f"zeros[{labels.format_label(attributes)}]"
    shape = tuple(len(domain.levels[attribute]) for attribute in scope)
    rule = (
        f"{source} must be a list of cells, each a tuple with one label for each attribute, or a "
        f"boolean NumPy array of shape {shape}"
    )
    if isinstance(cells, np.ndarray | jax.Array):
        if cells.dtype != bool or cells.shape != shape:
            raise ValueError(f"{rule}, not an array of {cells.dtype} with shape {cells.shape}")
        return np.asarray(cells)
    if not isinstance(cells, list | set):
        raise ValueError(f"{rule}, not a {type(cells).__name__}")
    cells = [(c,) if len(scope) == 1 and not isinstance(c, tuple) else c for c in cells]
    if not all(isinstance(cell, tuple) and len(cell) == len(scope) for cell in cells):
        raise ValueError(rule)
    mask = np.zeros(shape, bool)
    if cells:
        mask.flat[_find_cells(domain, scope, list(zip(*cells, strict=True)), source)[0]] = True
    return mask
