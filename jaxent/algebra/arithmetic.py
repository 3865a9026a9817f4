"""Helpers for FLINT's numbers and polynomials.

`fmpz` is an integer and `fmpq` a rational. `arb` and `acb` are real and complex balls: a midpoint
and a radius that are guaranteed to enclose the exact value. The suffixes `_poly`, `_mpoly` and
`_mat` mean a univariate polynomial, a multivariate polynomial and a matrix.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias, TypeVar

from flint import acb, arb, fmpq, fmpq_poly, fmpz, fmpz_poly

IntegerRows: TypeAlias = Sequence[Sequence[int]]
"""An integer matrix as a sequence of rows. Unlike a NumPy array, it cannot overflow."""

RingElement = TypeVar("RingElement", bound=Any)
"""A FLINT or SymPy number, polynomial or matrix. These types have no common base class."""

# FLINT aborts the process if it cannot allocate a number, so larger exponents raise instead.
MAX_BINARY_EXPONENT = 2**25


def to_fraction(value: fmpq) -> Fraction:
    """Convert a FLINT rational to a `Fraction`."""
    return Fraction(int(value.p), int(value.q))


def make_dyadic(mantissa: fmpz, exponent: fmpz) -> fmpq:
    """Return `mantissa · 2^exponent`, or raise `OverflowError` if it is too large to store."""
    if abs(exponent) > MAX_BINARY_EXPONENT:
        raise OverflowError(f"A number near 2^{exponent} is too extreme to convert to a fraction.")
    return mantissa * fmpq(2) ** int(exponent)


def get_exact_midpoint(ball: arb) -> fmpq:
    """Return the midpoint of `ball` as a rational."""
    return make_dyadic(*ball.mid().man_exp())


def compute_common_denominator(values: Sequence[fmpq]) -> int:
    """Return the least common multiple of the denominators of `values`."""
    return math.lcm(*{int(value.q) for value in values})


def compute_weighted_sum(
    weights: Sequence[int | fmpz | fmpq], values: Sequence[RingElement]
) -> RingElement:
    """Return `Σ weights[i] · values[i]`, skipping zero weights."""
    pairs = zip(weights, values, strict=True)
    return sum((value * weight for weight, value in pairs if weight), values[0] * 0)


def get_coefficients(polynomial: fmpz_poly) -> tuple[int, ...]:
    """Return the coefficients as Python integers, highest power first."""
    return tuple(int(entry) for entry in reversed(polynomial.coeffs()))


def isolate_complex_roots(polynomial: fmpz_poly | fmpq_poly) -> list[acb]:
    """Return disjoint balls around the roots. A real root's imaginary part is exactly zero."""
    # The result is (root, multiplicity) pairs, which python-flint's type stub does not say.
    pairs: list = polynomial.complex_roots()
    return [root for root, _ in pairs]
