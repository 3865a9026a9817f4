"""Converts rows that map feature names to values into a sparse matrix."""

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

Vocabulary = dict[Hashable, int]

# `int` and `float` come first because they are much faster to test than `numbers.Real`.
_NUMBER_TYPES = (int, float, np.bool_, numbers.Real)


def read_named_rows(inputs: Any) -> Sequence[Mapping] | None:
    """Return the rows of `inputs` if they are mappings, or else None."""
    if getattr(inputs, "ndim", 1) != 1 or not hasattr(inputs, "__iter__"):
        return None
    if isinstance(inputs, Mapping):
        raise ValueError("X is a single mapping; pass a list of mappings, one for each row")
    rows = list(inputs)
    return rows if rows and isinstance(rows[0], Mapping) else None


def encode_named_rows(
    rows: Sequence[Mapping], vocabulary: Vocabulary, extend_vocabulary: bool
) -> sparse.csr_array:
    """Encode `rows` with a column for each numeric feature and for each `(name, string)` pair.

    Args:
        rows: For each row, a mapping from feature name to a number or a string.
        vocabulary: The column index of each feature.
        extend_vocabulary: Whether to add unknown features to `vocabulary` or to ignore them.
    """
    columns, values, row_offsets = [], [], [0]
    for row_index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise ValueError(f"row {row_index} of X must be a mapping, not {type(row).__name__}")
        for name, value in row.items():
            if isinstance(value, str):
                name, value = (name, value), 1
            elif not isinstance(value, _NUMBER_TYPES) or not math.isfinite(value):
                raise ValueError(
                    f"feature {name!r} is {value!r} in row {row_index}, and must be a finite "
                    "number or a string; omit a missing feature from its row"
                )
            column = (
                vocabulary.setdefault(name, len(vocabulary))
                if extend_vocabulary
                else vocabulary.get(name)
            )
            if column is not None:
                columns.append(column)
                values.append(value)
        row_offsets.append(len(columns))
    csr_arrays = np.array(values, float), np.array(columns, np.int32), np.array(row_offsets)
    return sparse.csr_array(csr_arrays, (len(rows), len(vocabulary)))
