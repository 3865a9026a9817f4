"""Gröbner bases, and the quotient ring of a system with finitely many solutions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from flint import fmpq, fmpq_mat, fmpz_mpoly, fmpz_mpoly_ctx, fmpz_mpoly_vec

from jaxent.algebra.systems.finite_algebra import FiniteAlgebra

Monomial: TypeAlias = tuple[int, ...]


class GroebnerLimits(NamedTuple):
    """The sizes at which Buchberger's algorithm is abandoned."""

    polynomial_count: int
    terms_per_polynomial: int
    coefficient_bits: int


def make_ring(variable_count: int, order: str = "degrevlex") -> fmpz_mpoly_ctx:
    """Return a polynomial ring with one extra last variable, for `QuotientRing`'s marker."""
    return fmpz_mpoly_ctx.get(("x", variable_count + 1), order)


def compute_groebner_basis(
    equations: Sequence[fmpz_mpoly], ring: fmpz_mpoly_ctx, limits: GroebnerLimits | None = None
) -> list[fmpz_mpoly]:
    """Compute the reduced Gröbner basis, or raise `OverflowError` if it exceeds `limits`."""
    # python-flint's type stub omits the flag that `buchberger_naive(limits)` returns.
    generators: Any = fmpz_mpoly_vec([e.primitive()[1] for e in equations if e != 0], ring)
    if len(generators) == 0:
        return []
    if limits is None:
        return list(generators.buchberger_naive().autoreduction())
    basis, is_complete = generators.buchberger_naive(tuple(limits))
    if not is_complete:
        raise OverflowError(f"The Gröbner basis exceeded {limits}.")
    return list(basis.autoreduction())


def is_divisor(divisor: Monomial, monomial: Monomial) -> bool:
    """Return True if `divisor` divides `monomial`."""
    return all(map(int.__le__, divisor, monomial))


def multiply_by_variable(monomial: Monomial, index: int) -> Monomial:
    """Return `monomial` with the exponent of variable `index` increased by 1."""
    return (*monomial[:index], monomial[index] + 1, *monomial[index + 1 :])


class QuotientRing:
    """A ring from `make_ring` modulo a Gröbner basis, as a vector space over the rationals."""

    def __init__(self, basis: Sequence[fmpz_mpoly], ring: fmpz_mpoly_ctx) -> None:
        self.ring = ring
        self.variables = ring.gens()[:-1]
        self.basis = fmpz_mpoly_vec(list(basis), ring)
        self._leading_monomials = [tuple(map(int, polynomial.monomial(0))) for polynomial in basis]

    @property
    def is_finite(self) -> bool:
        """Whether the system has finitely many solutions."""
        return all(
            any(lead[index] == sum(lead) for lead in self._leading_monomials)
            for index in range(len(self.variables))
        )

    @cached_property
    def standard_monomials(self) -> list[Monomial]:
        """The monomials that no leading monomial divides, starting with 1.

        They are a basis of the vector space, and as many as the solutions, with multiplicity.
        """
        monomials: list[Monomial] = []
        candidates = {(0,) * self.ring.nvars()}
        while layer := sorted(filter(self._is_standard, candidates)):
            monomials += layer
            indices = range(len(self.variables))
            candidates = {multiply_by_variable(m, i) for m in layer for i in indices}
        return monomials

    def _is_standard(self, monomial: Monomial) -> bool:
        return not any(is_divisor(lead, monomial) for lead in self._leading_monomials)

    def compute_coordinates(self, polynomials: Sequence[fmpz_mpoly]) -> fmpq_mat:
        """Return each polynomial's normal form, as a row over `standard_monomials`."""
        marker: Any = self.ring.gens()[-1]
        columns = {monomial: index for index, monomial in enumerate(self.standard_monomials)}
        matrix = fmpq_mat(len(polynomials), len(columns))
        for row, polynomial in enumerate(polynomials if columns else ()):
            # FLINT reduces only up to a constant factor, which the marker's coefficient records.
            terms = (polynomial + marker).reduction_primitive_part(self.basis).to_dict()
            scale = terms.pop(marker.monomial(0))
            for monomial, coefficient in terms.items():
                matrix[row, columns[monomial]] = fmpq(coefficient, scale)
        return matrix

    def build_multiplication_matrix(self, polynomial: fmpz_mpoly) -> fmpq_mat:
        """Return the matrix that multiplies a row of coordinates by `polynomial`."""
        products = [polynomial * self.ring.term(1, m) for m in self.standard_monomials]
        return self.compute_coordinates(products)

    def to_finite_algebra(self, generators: Sequence[fmpz_mpoly]) -> FiniteAlgebra:
        """Return this ring with the multiplication matrices of `generators`."""
        unit = self.compute_coordinates([self.ring.constant(1)])
        return FiniteAlgebra(unit, [self.build_multiplication_matrix(g) for g in generators])
