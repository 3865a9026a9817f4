"""Weights that correct an alignment for its groups of similar sequences."""

import itertools

import numpy as np
from jaxtyping import Float

from jaxent.models.spins.dataset import read_number
from jaxent.models.spins.symbols import Rows, read_training_rows
from jaxent.progress import open_progress_bar

MAX_ROWS = 200_000
"""The limit on the number of rows, every two of which are compared."""

_BLOCK_ROWS = 2048


def compute_sequence_weights(rows: Rows, identity: float = 0.8) -> Float[np.ndarray, " rows"]:
    """Weight each row by one over the number of rows that are similar to it, itself included.

    Args:
        rows: At most 200,000 rows of symbols, as in `fit_potts`.
        identity: Two rows are similar if they agree at more than this fraction of the sites, or
            at all of them. A gap counts as a symbol.

    Returns:
        A weight for each row, for the `weights` of `fit_potts`.

    Example:
        >>> import jaxent
        >>> jaxent.compute_sequence_weights(["ACGU", "ACGA", "UUUU"], identity=0.7)
        array([0.5, 0.5, 1. ])
    """
    identity = read_number(identity, "identity")
    if not 0 < identity <= 1:
        raise ValueError(f"identity is a fraction, above 0 and at most 1, not {identity:g}")
    symbols, alphabet = read_training_rows(rows, None)
    row_count, site_count = symbols.shape
    if row_count > MAX_ROWS:
        raise ValueError(f"rows has {row_count:,} rows, and the limit for weights is {MAX_ROWS:,}")
    min_matches = min(int(identity * site_count + 1e-9) + 1, site_count)
    one_hot, counts = np.eye(len(alphabet), dtype=np.float32), np.zeros(row_count)
    blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, row_count, _BLOCK_ROWS)]
    pairs = list(itertools.combinations_with_replacement(blocks, 2))
    with open_progress_bar("Comparing rows", len(pairs)) as report:
        for index, pair in enumerate(pairs):
            first, second = (
                one_hot[symbols[block]].reshape(-1, site_count * len(alphabet)) for block in pair
            )
            is_similar = first @ second.T >= min_matches
            counts[pair[0]] += is_similar.sum(axis=1)
            if pair[0] != pair[1]:
                counts[pair[1]] += is_similar.sum(axis=0)
            report(index + 1)
    return 1 / counts
