"""Rational reconstruction of coefficients with a common denominator, from residues or balls."""

import math
from collections.abc import Sequence
from fractions import Fraction

from flint import arb, fmpq_poly

# A false match has a probability of about 2^-MARGIN_BITS, so results still need verification.
MARGIN_BITS = 32


class ReconstructionError(ArithmeticError):
    """The precision is too low to identify the numbers as rationals, or they are irrational."""


def reconstruct_from_residues(residues: Sequence[int], modulus: int) -> fmpq_poly:
    """Return the rational polynomial whose coefficients are `residues` modulo `modulus`.

    Raises:
        ReconstructionError: If `modulus` is too small.
    """
    denominator = _find_denominator(residues, modulus)
    numerators = [_reduce_symmetric(value * denominator, modulus) for value in residues]
    return fmpq_poly(numerators, denominator)


def reconstruct_from_balls(balls: Sequence[arb]) -> fmpq_poly:
    """Return the rational polynomial whose coefficients lie in `balls`, lowest power first.

    Raises:
        ReconstructionError: If the balls are too wide.
    """
    if not all(ball.rad() < 2.0 ** (-2 * MARGIN_BITS) for ball in balls):
        raise ReconstructionError
    radius = max(ball.rad() for ball in balls)
    midpoints = [(int(m), int(e)) for m, e in (ball.mid().man_exp() for ball in balls)]
    if radius == 0:
        bits = 2 * MARGIN_BITS + 2 * max(0, *(-exponent for _, exponent in midpoints))
    else:
        mantissa, exponent = radius.man_exp()
        bits = -int(exponent) - mantissa.bit_length()
    fixed_point = [m << (e + bits) if e + bits >= 0 else m >> -(e + bits) for m, e in midpoints]
    denominator = _find_denominator(fixed_point, 1 << bits)
    half = 1 << (bits - 1)
    return fmpq_poly([(value * denominator + half) >> bits for value in fixed_point], denominator)


def _reduce_symmetric(value: int, modulus: int) -> int:
    """Return the residue of `value` that is nearest to zero."""
    return (value + modulus // 2) % modulus - modulus // 2


def _find_denominator(values: Sequence[int], modulus: int) -> int:
    """Find a small integer whose product with each of `values` is near a multiple of `modulus`."""
    bound, denominator = math.isqrt(modulus >> MARGIN_BITS), 1
    for value in values:
        if abs(_reduce_symmetric(value * denominator, modulus)) > bound:
            ratio = Fraction(value * denominator % modulus, modulus)
            denominator *= ratio.limit_denominator(max(bound // denominator, 1)).denominator
            if abs(_reduce_symmetric(value * denominator, modulus)) > bound:
                raise ReconstructionError
    return denominator
