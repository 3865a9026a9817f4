"""The attributes of a joint distribution, and the labels of their levels."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxent.execution.precision import require_concrete
from jaxent.models import labels
from jaxent.models.tables.layout import MarginKey, split_margin_key
from jaxent.problem.trees.junction_tree import Scope
from jaxent.validation import require_type, validate_integer

Attributes: TypeAlias = tuple[Hashable, ...]
"""The name of each axis of a table."""

# The key type of `Mapping` is invariant, so `Hashable` would reject a `dict[str, int]`.
LevelsLike: TypeAlias = Mapping[Any, int | Iterable[Hashable]]
"""For each attribute, its number of levels or their labels."""


@dataclasses.dataclass(frozen=True, eq=False)
class Domain:
    """The attributes of a joint distribution.

    Attributes:
        names: The name of each attribute.
        levels: The labels of each attribute's levels.
    """

    names: Attributes
    levels: tuple[pd.Index, ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of levels of each attribute."""
        return tuple(map(len, self.levels))

    @cached_property
    def _indices(self) -> dict[Hashable, int]:
        return {name: index for index, name in enumerate(self.names)}

    def resolve_scope(self, key: MarginKey, argument_name: str) -> Scope:
        """Return the indices of the attributes that `key` names."""
        attributes = read_attributes(key, argument_name)
        for name in attributes:
            if name not in self._indices:
                raise ValueError(
                    f"{argument_name} names {labels.format_label(name)}, but the attributes are "
                    f"{labels.format_labels(self.names)}"
                )
        return tuple(self._indices[name] for name in attributes)

    def get_names(self, scope: Iterable[int]) -> Attributes:
        """Return the names of the attributes in `scope`."""
        return tuple(self.names[attribute] for attribute in scope)

    def encode_labels(self, attribute: int, values: Any, source: str) -> Int[np.ndarray, " labels"]:
        """Return the level index of each of `values`, or raise `ValueError` that names `source`."""
        levels = self.levels[attribute]
        codes, uniques = factorize_labels(values, self.names[attribute], source)
        indices = levels.get_indexer(uniques)
        if (indices < 0).any():
            raise ValueError(
                f"{source} has {self.names[attribute]}="
                f"{labels.format_label(uniques[indices.argmin()])}, which is not among the levels "
                f"{labels.format_labels(levels)}"
            )
        return indices[codes]

    def describe_marginal(self, scope: Scope) -> str:
        """Name the marginal of `scope` for a message."""
        return describe_marginal(self.get_names(scope))

    def describe_cell(self, scope: Scope, flat_index: int) -> str:
        """Format the labels of one cell of a table over `scope`."""
        indices = np.unravel_index(flat_index, [len(self.levels[a]) for a in scope])
        level = [self.levels[a][index] for a, index in zip(scope, indices, strict=True)]
        return labels.format_level(self.get_names(scope), level)


def format_attributes(attributes: Iterable[Hashable]) -> str:
    """Format the attributes of a table, as in `age × sex`."""
    return " × ".join(map(str, attributes))


def describe_marginal(attributes: Attributes) -> str:
    """Name the marginal of `attributes` for a message."""
    return f"the marginal of {format_attributes(attributes)}"


def read_attributes(key: MarginKey, argument_name: str) -> Attributes:
    """Return the distinct attribute names in `key`, which is one name or a sequence of them."""
    if isinstance(key, Set):
        raise ValueError(
            f"{argument_name} has a set of attributes, which has no order; use a tuple"
        )
    require_concrete(key, argument_name)
    attributes = split_margin_key(list(key) if isinstance(key, pd.Index) else key)
    with labels.reject_unhashable_labels(argument_name):
        distinct_count = len(set(attributes))
    if not attributes or distinct_count < len(attributes):
        raise ValueError(
            f"{argument_name} has {labels.format_label(attributes)}, but needs one or more "
            "distinct attributes"
        )
    return attributes


def read_attribute_sets(attribute_sets: Iterable[MarginKey]) -> list[Attributes]:
    """Validate the argument `attribute_sets`."""
    rule = 'attribute_sets must be a non-empty list of tuples, such as [("age", "sex"), ("job",)]'
    if isinstance(attribute_sets, str) or not isinstance(attribute_sets, Iterable):
        raise ValueError(f"{rule}, not {attribute_sets!r}")
    keys = list(attribute_sets)
    if not keys:
        raise ValueError(rule)
    if (
        isinstance(attribute_sets, tuple)
        and len(keys) > 1
        and all(isinstance(k, str) for k in keys)
    ):
        raise ValueError(f"{rule}. For one marginal, pass [{attribute_sets!r}]")
    return [read_attributes(key, "attribute_sets") for key in keys]


def read_levels(levels: LevelsLike | None) -> dict[Hashable, pd.Index]:
    """Validate the argument `levels`. A number n becomes the labels 0 to n - 1."""
    if levels is None:
        return {}
    require_type(levels, "levels", Mapping, "a dict from attributes to their sizes or labels")
    require_concrete(levels, "levels")
    result = {}
    for name, value in levels.items():
        source = f"levels[{labels.format_label(name)}]"
        if isinstance(value, str | Set):
            raise ValueError(f"{source} must be a number or a list of labels, not {value!r}")
        if not isinstance(value, Iterable):
            result[name] = pd.RangeIndex(validate_integer(value, source, 1))
            continue
        codes, result[name] = factorize_labels(value, name, source)
        if not 0 < len(result[name]) == len(codes):
            raise ValueError(f"{source} must have one or more labels, with no duplicates")
    return result


def factorize_labels(
    values: Sequence[Hashable] | Any, attribute: Hashable, source: str
) -> tuple[Int[np.ndarray, " labels"], pd.Index]:
    """Return a code for each of `values`, and the distinct labels in order of first appearance."""
    with labels.reject_unhashable_labels(source):
        codes, uniques = pd.Index(values, tupleize_cols=False).factorize()
    if (codes < 0).any():
        raise ValueError(
            f"{source} has a missing value for {attribute} at position {codes.argmin()}; give it a "
            "label, or drop it"
        )
    return codes, uniques.rename(None)
