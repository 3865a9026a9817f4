"""The algebraic form of an exact solution, and its verification, which every strategy shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from flint import arb, arb_poly, ctx, fmpq, fmpq_poly, fmpz_poly

from jaxent.algebra.arithmetic import (
    IntegerRows,
    compute_weighted_sum,
    get_coefficients,
    to_fraction,
)
from jaxent.algebra.inputs import parse_rational
from jaxent.algebra.toric.face import Face
from jaxent.algebra.toric.lattice import build_binomial, build_design_matrix, compute_lattice_basis


@dataclass(frozen=True, repr=False)
class Representation:
    """A rational univariate representation of probabilities, `p_j = g_j(α) / f′(α)`.

    α is the only root of the irreducible polynomial f in `interval`.

    Attributes:
        polynomial: The integer coefficients of f, highest power first.
        numerators: For each state j of the support, the integer coefficients of
            `denominator · g_j`, highest power first.
        denominator: The common denominator of the coefficients of every g_j.
        interval: Rational lower and upper bounds on α.

    Example:
        >>> from jaxent import algebra
        >>> representation = algebra.solve([0, 1, 2], "1/2").representation
        >>> representation.degree, len(representation.numerators)
        (2, 3)

    References:
        Rouillier, "Solving zero-dimensional systems through the rational univariate
        representation", Applicable Algebra in Engineering, Communication and Computing, 1999.
    """

    polynomial: tuple[int, ...]
    numerators: tuple[tuple[int, ...], ...]
    denominator: int
    interval: tuple[Fraction, Fraction]

    @classmethod
    def of(
        cls, f: fmpz_poly, numerators: Sequence[fmpq_poly], low: fmpq, high: fmpq
    ) -> "Representation":
        """Build a representation from python-flint objects, without verifying it.

        Args:
            f: The polynomial of α.
            numerators: The polynomials g_j.
            low: A lower bound on α.
            high: An upper bound on α.

        Returns:
            The representation, in Python integers and fractions.
        """
        denominator = numerators[0].denom()
        for numerator in numerators:
            denominator = denominator.lcm(numerator.denom())
        integer_numerators = tuple(get_coefficients((g * denominator).numer()) for g in numerators)
        interval = to_fraction(low), to_fraction(high)
        return cls(get_coefficients(f), integer_numerators, int(denominator), interval)

    @property
    def degree(self) -> int:
        """The degree of f, which is that of the number field that contains the probabilities."""
        return len(self.polynomial) - 1

    def in_flint(self) -> tuple[fmpz_poly, list[fmpz_poly], fmpz_poly]:
        """Convert the representation to python-flint integer polynomials.

        Returns:
            `(f, numerators, divisor)`, such that `p_j = numerators[j](α) / divisor(α)`.
        """
        f, *numerators = (fmpz_poly(list(c[::-1])) for c in (self.polynomial, *self.numerators))
        return f, numerators, f.derivative() * self.denominator

    def __repr__(self) -> str:
        return f"Representation(degree={self.degree}, α≈{float(self.interval[0]):.10g})"


def verify_solution(face: Face, candidate: Representation) -> bool:
    """Return True if `candidate` is proved to be the maximum-entropy distribution of `face`.

    By Birch's theorem, exactly one positive distribution satisfies the targets and is log-linear.
    The proof assumes nothing about how `candidate` was computed.
    """
    return (
        is_irreducible(candidate.in_flint()[0])
        and is_positive(candidate)
        and _is_feasible(candidate, face.features, face.targets)
        and is_log_linear(candidate, face.features, face.prior)
    )


def is_positive(candidate: Representation) -> bool:
    """Return True if f has one root in the interval, and every p_j is positive on all of it."""
    f, numerators, divisor = candidate.in_flint()
    low, high = (parse_rational(endpoint, "interval") for endpoint in candidate.interval)
    with ctx.workprec(2 * max(low.height_bits(), high.height_bits()) + 64):
        if not arb_poly(f)(arb(low)) * arb_poly(f)(arb(high)) < 0:
            return False
        ball = arb(low).union(arb(high))
        divisor_value = arb_poly(divisor)(ball)
        return all(arb_poly(numerator)(ball) / divisor_value > 0 for numerator in numerators)


def is_log_linear(candidate: Representation, features: IntegerRows, prior: Sequence[fmpq]) -> bool:
    """Return True if `p / prior` satisfies the binomial of each move of a lattice basis."""
    f, numerators, _ = candidate.in_flint()
    return all(
        is_divisible(build_binomial(move, numerators, prior), f)
        for move in compute_lattice_basis(features)
    )


def _is_feasible(candidate: Representation, features: IntegerRows, targets: Sequence[fmpq]) -> bool:
    """Return True if the probabilities sum to 1 and their feature means equal `targets`."""
    f, numerators, divisor = candidate.in_flint()
    columns = build_design_matrix(features).transpose().tolist()
    for column, target in zip(columns, [fmpq(1), *targets], strict=True):
        total = compute_weighted_sum(column, numerators)
        if not is_divisible(total * target.q - divisor * target.p, f):
            return False
    return True


def is_irreducible(polynomial: fmpz_poly) -> bool:
    """Return True if `polynomial` is irreducible over the rationals."""
    return [multiplicity for _, multiplicity in polynomial.factor()[1]] == [1]


def is_divisible(polynomial: fmpz_poly, factor: fmpz_poly) -> bool:
    """Return True if `factor` divides `polynomial` over the rationals."""
    # By Gauss's lemma a primitive factor leaves an integer quotient, so no fractions arise.
    return (polynomial % (factor / factor.content())).is_zero()
