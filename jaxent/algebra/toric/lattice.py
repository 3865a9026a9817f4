"""Integer linear algebra on features: their lattice, and the moves that preserve their sums.

A move is an integer vector over the states. Adding it to a table of counts changes neither the
total count nor the sum of any feature.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from flint import fmpq, fmpq_mat, fmpz_mat

from jaxent.algebra.arithmetic import IntegerRows, RingElement

Entry = TypeVar("Entry")

# With more moves than this, LLL reduction costs more time than the shorter moves save.
MAX_LLL_MOVES = 200


def to_integer_rows(matrix: fmpz_mat) -> list[list[int]]:
    """Convert a FLINT matrix to lists of Python integers."""
    return [[int(entry) for entry in row] for row in matrix.tolist()]


def build_design_matrix(features: IntegerRows) -> fmpz_mat:
    """Return `features` with a leading column of ones."""
    return fmpz_mat([[1, *row] for row in features])


def find_pivot_columns(echelon: fmpz_mat | fmpq_mat, rank: int) -> list[int]:
    """Return the column of each row's first non-zero entry in a row echelon form."""
    columns, column = [], 0
    for row in range(rank):
        while echelon[row, column] == 0:
            column += 1
        columns.append(column)
    return columns


def find_independent_columns(matrix: fmpz_mat) -> list[int]:
    """Return the indices of the first columns that form a basis of the column space."""
    echelon, _, rank = matrix.rref()
    return find_pivot_columns(echelon, rank)


def take_columns(rows: Sequence[Sequence[Entry]], columns: Sequence[int]) -> list[list[Entry]]:
    """Return the submatrix of `rows` with the indices `columns`."""
    return [[row[column] for column in columns] for row in rows]


def reduce_features(features: IntegerRows) -> tuple[IntegerRows, IntegerRows]:
    """Rewrite `features` in a basis of the lattice that the differences of its rows span.

    The new features are linearly independent and small, and give each distribution exactly one θ.

    Returns:
        `exponents` and `basis`, with `features - features[0] == exponents @ basis`.
    """
    differences = [[a - b for a, b in zip(row, features[0], strict=True)] for row in features]
    hermite = [row for row in fmpz_mat(differences).hnf().tolist() if any(row)]
    if not hermite:
        return [[] for _ in features], []
    pivots = find_pivot_columns(fmpz_mat(hermite), len(hermite))
    triangular = fmpq_mat(take_columns(hermite, pivots)).transpose()
    coordinates = triangular.solve(fmpq_mat(take_columns(differences, pivots)).transpose())
    reduced, transform = coordinates.numer_denom()[0].lll(True)
    basis = fmpq_mat(transform).transpose().solve(fmpq_mat(hermite)).numer_denom()[0]
    return to_integer_rows(reduced.transpose()), to_integer_rows(basis)


def compute_lattice_basis(features: IntegerRows) -> list[list[int]]:
    """Compute a basis of the lattice of moves, the integer left null space of the design matrix."""
    design = build_design_matrix(features)
    null_space, nullity = design.transpose().nullspace()
    if nullity == 0:
        return []
    vectors = to_integer_rows(null_space.transpose())[:nullity]
    moves = [[entry // divisor for entry in u] for u in vectors for divisor in [math.gcd(*u)]]
    # Each vector's last non-zero entry is at a state where all the others are zero. If those
    # entries are all ±1, the vectors span the lattice and the slower Hermite form is not needed.
    if any(abs(next(filter(None, reversed(move)))) != 1 for move in moves):
        moves = to_integer_rows(design.hnf(True)[1])[-nullity:]
    return to_integer_rows(fmpz_mat(moves).lll()) if nullity <= MAX_LLL_MOVES else moves


def build_binomial(
    move: Sequence[int], probs: Sequence[RingElement], prior: Sequence[fmpq]
) -> RingElement:
    """Return `x^move⁺ − x^move⁻` at `x = probs / prior`, with denominators cleared."""
    positive, negative = _evaluate_monomials(move, probs)
    positive_prior, negative_prior = _evaluate_monomials(move, prior)
    ratio = positive_prior / negative_prior
    return positive * int(ratio.q) - negative * int(ratio.p)


def _evaluate_monomials(move: Sequence[int], values: Sequence[RingElement]) -> tuple:
    """Return `values^move⁺` and `values^move⁻`, for the positive and negative parts of `move`."""
    return tuple(
        math.prod(x ** (sign * u) for x, u in zip(values, move, strict=True) if sign * u > 0)
        for sign in (1, -1)
    )
