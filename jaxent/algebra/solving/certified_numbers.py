"""The numbers of an exact solution, which give certified digits and algebraic forms."""

import decimal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

from flint import ctx, fmpq, fmpz_poly

from jaxent.algebra.arithmetic import isolate_complex_roots, to_fraction
from jaxent.algebra.inputs import convert_digits_to_bits, parse_rational
from jaxent.algebra.proof.bounds import Interval, SolutionBounds
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.proof.minimal_polynomial import (
    compute_minimal_polynomial,
    find_trivial_minimal_polynomial,
)
from jaxent.algebra.proof.representation import Representation
from jaxent.algebra.timeout import BudgetError, Deadline

if TYPE_CHECKING:
    import sympy


class CertifiedNumber:
    """A real number that can be enclosed to any accuracy. `float()` accepts it."""

    def _compute_bounds(self, bits: int) -> Interval:
        raise NotImplementedError

    def interval(self, digits: int = 50) -> tuple[Fraction, Fraction]:
        """Compute an interval that is proved to contain the number.

        Args:
            digits: The number of significant digits to which the endpoints agree.

        Returns:
            The lower and the upper endpoint.
        """
        low, high = self._compute_bounds(convert_digits_to_bits(digits))
        return to_fraction(low), to_fraction(high)

    def digits(self, digits: int = 50) -> str:
        """Format the number in decimal, with every digit certified.

        Args:
            digits: The number of significant digits, at most 1,000,000.

        Returns:
            The number, rounded to nearest. One that cannot be distinguished from a rounding tie
            may be rounded in either direction.
        """
        bits = convert_digits_to_bits(digits)
        low, high = self._compute_bounds(bits)
        digits = int(digits)
        if _format_decimal(low, digits) != _format_decimal(high, digits):
            # If the endpoints still round differently after this, treat the number as a tie.
            low, high = self._compute_bounds(bits + 512)
        return _format_decimal((low + high) / 2, digits)

    def __float__(self) -> float:
        return float(self.digits(30))

    def __repr__(self) -> str:
        return self.digits(12)


@dataclass(frozen=True, repr=False, eq=False)
class Theta(CertifiedNumber):
    """The value θ = exp(λ) for one feature with multiplier λ, from `ExactSolution.theta`.

    Example:
        >>> from jaxent import algebra
        >>> (theta,) = algebra.solve([1, 2, 3, 4, 5, 6], "9/2", budget=0).theta
        >>> theta.digits(11)
        '1.4492539954'
    """

    _bounds: SolutionBounds
    _feature_index: int

    def _compute_bounds(self, bits: int) -> Interval:
        return self._bounds.bound_theta(self._feature_index, bits)


@dataclass(frozen=True, repr=False, eq=False)
class Probability(CertifiedNumber):
    """The probability of one state, from `ExactSolution.probs`.

    `digits` and `interval` are always available. For a positive probability, the algebraic
    properties raise `BudgetError` if the solution is not `exact`. The minimal polynomial is
    computed on first use, with a new timeout of the `budget` that was passed to `solve`.

    Example:
        >>> from jaxent import algebra
        >>> prob = algebra.solve([0, 1, 2], "1/2").probs[0]
        >>> prob.digits(10)
        '0.6162040604'
        >>> prob.minimal_polynomial
        (12, -22, 9)
    """

    _bounds: SolutionBounds
    # None if the probability is exactly zero.
    _support_index: int | None
    _representation: Representation | None
    _message: str
    _timeout_seconds: float | None

    @cached_property
    def _trivial_minimal_polynomial(self) -> tuple[int, ...] | None:
        if self._support_index is None:
            return 1, 0
        if self._representation is None:
            return None
        return find_trivial_minimal_polynomial(self._representation, self._support_index)

    def _require_representation(self) -> Representation:
        if self._representation is None:
            raise BudgetError(self._message)
        return self._representation

    @cached_property
    def minimal_polynomial(self) -> tuple[int, ...]:
        """The minimal polynomial's coprime integer coefficients, positive leading one first."""
        return self._trivial_minimal_polynomial or Deadline(self._timeout_seconds).run(
            compute_minimal_polynomial, self._require_representation(), self._support_index
        )

    @property
    def degree(self) -> int:
        """The degree of the minimal polynomial."""
        return len(self.minimal_polynomial) - 1

    @property
    def fraction(self) -> Fraction | None:
        """The probability if it is rational, or None if it is proved to be irrational."""
        polynomial = self._trivial_minimal_polynomial
        if polynomial and len(polynomial) == 2:
            return Fraction(-polynomial[1], polynomial[0])
        self._require_representation()
        return None

    def to_sympy(self) -> "sympy.Expr":
        """Convert the probability to an exact SymPy number.

        Returns:
            A `Rational`, or a `CRootOf` of the minimal polynomial.

        Raises:
            BudgetError: If the solution is not exact, or the timeout expires.
        """
        import sympy

        if self.fraction is not None:
            return sympy.Rational(self.fraction)
        polynomial = self.minimal_polynomial
        root_index = Deadline(self._timeout_seconds).run(
            _count_smaller_roots, polynomial, self._bounds.enclosure, self._support_index
        )
        # The public constructor would factor the polynomial and isolate its roots again.
        return sympy.CRootOf._new(sympy.PurePoly(polynomial, sympy.Symbol("x")), root_index)

    def _sympy_(self) -> "sympy.Expr":
        return self.to_sympy()

    def _compute_bounds(self, bits: int) -> Interval:
        if self._support_index is None:
            return fmpq(0), fmpq(0)
        if self._representation and (fraction := self.fraction) is not None:
            return (parse_rational(fraction, "probability"),) * 2
        return self._bounds.bound_probability(self._support_index, bits)

    def __repr__(self) -> str:
        low, high = self._compute_bounds(64)
        return str(low) if low == high else self.digits(12)


def extract_representation(probs: Sequence[Probability]) -> tuple[list[int], Representation]:
    """Return the indices of the positive `probs`, and their representation in that order."""
    representation = probs[0]._require_representation()
    support_indices = {
        state: prob._support_index
        for state, prob in enumerate(probs)
        if prob._support_index is not None
    }
    is_complete = sorted(support_indices.values()) == list(range(len(representation.numerators)))
    if not is_complete or any(prob._representation is not representation for prob in probs):
        raise ValueError("probs must be all the probabilities of one exact solution.")
    numerators = tuple(representation.numerators[index] for index in support_indices.values())
    return list(support_indices), replace(representation, numerators=numerators)


def _format_decimal(value: fmpq, digits: int) -> str:
    """Round `value` to `digits` significant digits, keeping trailing zeros."""
    if value == 0:
        return "0"
    context = decimal.Context(
        digits, decimal.ROUND_HALF_EVEN, decimal.MIN_EMIN, decimal.MAX_EMAX, traps=[]
    )
    # Convert through FLINT's strings, because `Decimal(int)` takes quadratic time.
    number = context.divide(decimal.Decimal(str(value.p)), decimal.Decimal(str(value.q)))
    quantum = decimal.Decimal((0, (1,), number.adjusted() - digits + 1))
    return format(context.quantize(number, quantum), "g")


def _count_smaller_roots(
    polynomial: tuple[int, ...], enclosure: Enclosure, support_index: int
) -> int:
    """Count the real roots of `polynomial` below the probability at `support_index`."""
    bits = 64
    while True:
        ball = enclosure.compute_probs(bits)[support_index]
        with ctx.workprec(bits):
            roots = isolate_complex_roots(fmpz_poly(list(polynomial[::-1])))
        real_roots = [root.real for root in roots if root.imag == 0]
        if sum(root.overlaps(ball) for root in real_roots) == 1:
            return sum(root < ball for root in real_roots)
        bits *= 2
