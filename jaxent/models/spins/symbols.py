"""Converts rows of spins or symbols to indices into an alphabet."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxent.execution.precision import as_float, get_array_namespace
from jaxent.models.observations import get_column_labels, require_all
from jaxent.models.spins.dataset import require_size_within_limits
from jaxent.typing import Array, ArrayLike

Alphabet: TypeAlias = tuple[Hashable, ...]
Rows: TypeAlias = Sequence[str] | ArrayLike

GAP = "-"
NAMED_ALPHABETS = {"dna": "-ACGT", "rna": "-ACGU", "protein": "-ACDEFGHIKLMNPQRSTVWY"}


def read_spin_indices(spins: ArrayLike) -> Int[Array, "*rows sites"]:
    """Convert spins of -1 and 1 to 0 and 1. Any other traced value becomes -1."""
    # A large array of small integers would take eight times the memory as floats.
    is_integer_array = type(spins) is np.ndarray and spins.dtype.kind in "iu"
    values: Any = spins if is_integer_array else as_float(spins, "spins")
    is_up = values == 1
    is_valid = is_up | (values == -1)
    requirement = "-1 or 1. Recode 0 and 1 as 2 * x - 1, and drop the rows with missing values"
    if is_integer_array and values.dtype.kind == "u":
        requirement += f". Convert {values.dtype} to a signed type first"
    require_all(is_valid, values, "spins", requirement, spins)
    return get_array_namespace(values).where(is_valid, is_up.astype(np.int8), np.int8(-1))


def read_alphabet(alphabet: str | Iterable[Hashable]) -> Alphabet:
    """Validate the argument `alphabet`: a name, a string of characters, or a list of symbols."""
    if isinstance(alphabet, str):
        alphabet = NAMED_ALPHABETS.get(alphabet.lower(), alphabet)
    try:
        symbols = tuple(s.item() if isinstance(s, np.generic) else s for s in alphabet)
        is_valid = 2 <= len(set(symbols)) == len(symbols) and not isinstance(alphabet, Set)
    except TypeError:
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"alphabet must be one of {list(NAMED_ALPHABETS)}, or a string or a list of two or "
            f"more distinct symbols, not {alphabet!r:.80}"
        )
    return symbols


def read_training_rows(
    rows: Rows, alphabet: str | Iterable[Hashable] | None
) -> tuple[Int[np.ndarray, "rows sites"], Alphabet]:
    """Return the index of each symbol of `rows`, and the alphabet, by default their symbols."""
    if isinstance(rows, str | bytes | os.PathLike):
        raise TypeError(
            f"rows must be a list of sequences or a 2-D array, not the single value {rows!r:.80}. "
            "For a FASTA file, pass jaxent.files.read_fasta(path)"
        )
    values = _convert_to_array(rows)
    if values.ndim != 2 or not len(values):
        raise ValueError(f"rows must be one or more rows × sites, but has shape {values.shape}")
    require_size_within_limits("rows", values.shape)
    distinct, codes = _encode_entries(values)
    if alphabet is None:
        # An `Alignment` has one.
        alphabet = getattr(rows, "alphabet", None) if get_column_labels(rows) is None else None
    if alphabet is None:
        alphabet = [symbol for symbol in distinct if not _is_missing(symbol)]
        alphabet.sort(key=lambda s: (1, str(s)) if not isinstance(s, int | float) else (0, s))
        if len(alphabet) == len(distinct) < 2:
            raise ValueError(f"rows contains only the symbol {alphabet[0]!r}, and needs 2 or more")
        symbols = tuple(alphabet)
    else:
        symbols = read_alphabet(alphabet)
    require_size_within_limits("rows", values.shape, len(symbols))
    return _look_up_symbols(distinct, codes, symbols, rows), symbols


def read_symbol_indices(rows: Rows, alphabet: Alphabet) -> Int[Array, "*rows sites"]:
    """Return the index of each symbol of one row or several. An unknown traced symbol gets -1."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(rows)):
        if not all(isinstance(symbol, int | float) for symbol in alphabet):
            raise ValueError("rows can be traced only if the model's symbols are numbers")
        matches = as_float(rows, "rows")[..., None] == np.array(alphabet, float)
        return jnp.where(matches.any(axis=-1), matches.argmax(axis=-1), -1)
    is_one_row = isinstance(rows, str) or (
        isinstance(rows, Iterable) and all(isinstance(s, str) and s in alphabet for s in rows)
    )
    is_one_row &= get_column_labels(rows) is None
    values = np.fromiter(rows, object) if is_one_row else _convert_to_array(rows)  # type: ignore[arg-type, type-var]
    return _look_up_symbols(*_encode_entries(values), alphabet, rows)


def _convert_to_array(rows: Any) -> np.ndarray:
    """Convert `rows` to an array with one symbol in each entry. A string is split."""
    if isinstance(rows, Mapping | Set) or not isinstance(rows, Iterable):
        raise TypeError(
            f"rows must be a list of sequences, an array or a data frame, not {type(rows).__name__}"
        )
    if np.ma.is_masked(rows):
        raise ValueError("rows has masked entries. Give missing values a symbol of their own")
    if getattr(rows, "ndim", 1) != 1:
        return np.asarray(rows)
    row_list = list(rows)
    lengths = [len(row) if isinstance(row, Sequence) or np.ndim(row) else 0 for row in row_list]
    if len(set(lengths)) > 1:
        expected = int(np.bincount(lengths).argmax())
        index = next(i for i, length in enumerate(lengths) if length != expected)
        raise ValueError(
            f"row {index} has {lengths[index]} sites, but most rows have {expected}. Align the "
            "sequences first"
        )
    if any(lengths) and all(isinstance(row, str) for row in row_list):
        return np.array(row_list).view("U1").reshape(len(row_list), -1)
    return np.array([list(row) if isinstance(row, str) else row for row in row_list], object)


def _encode_entries(values: np.ndarray) -> tuple[list, Int[np.ndarray, "..."]]:
    """Return the distinct entries of `values` as Python objects, and the index of each entry."""
    if values.dtype != object:
        distinct = np.unique(values)
        return distinct.tolist(), np.searchsorted(distinct, values)
    indices: dict[Hashable, int] = {}
    try:
        codes = np.array([indices.setdefault(value, len(indices)) for value in values.flat], int)
    except TypeError as error:
        raise ValueError(f"each entry of rows must be one symbol, but one has an {error}") from None
    distinct_objects = [s.item() if isinstance(s, np.generic) else s for s in indices]
    return distinct_objects, codes.reshape(values.shape)


def _look_up_symbols(
    distinct: list, codes: np.ndarray, alphabet: Alphabet, source: Any
) -> Int[np.ndarray, "..."]:
    """Convert indices into `distinct` to indices into `alphabet`, or name an unknown symbol."""
    index_by_symbol = {symbol: index for index, symbol in enumerate(alphabet)}
    indices = np.array([index_by_symbol.get(symbol, -1) for symbol in distinct], np.int8)[codes]
    if (indices >= 0).all():
        return indices
    position = np.unravel_index(indices.argmin(), indices.shape)
    *row, site = map(int, position or (0,))
    location = f"row {', '.join(map(str, row or [0]))}, site {site}"
    if get_column_labels(source) is not None:
        location = f"row {source.index[row[0]]}, column {source.columns[site]!r},"
    if _is_missing(symbol := distinct[codes[position]]):
        raise ValueError(
            f"{location} is missing ({symbol!r}). Drop the row, or give missing values a symbol"
        )
    raise ValueError(f"{location} is {symbol!r}, which is not in the alphabet {list(alphabet)}")


def _is_missing(symbol: Any) -> bool:
    # NaN is not equal to itself, and a comparison with pandas' NA gives NA.
    return symbol is None or (symbol == symbol) is not True or symbol == ""
