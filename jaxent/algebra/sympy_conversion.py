"""Conversion to SymPy objects. SymPy is slow to import, so each function imports it on use."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from flint import fmpq

from jaxent.algebra.arithmetic import to_fraction

if TYPE_CHECKING:
    import sympy


def make_symbols(name: str, count: int) -> "tuple[sympy.Symbol, ...]":
    """Return `count` symbols numbered from 0, such as `p0, p1`."""
    import sympy

    return sympy.symbols(f"{name}:{count}")


def build_laurent_terms(
    exponents: Sequence[Sequence[int | fmpq]],
    weights: Sequence[fmpq],
    variables: "Sequence[sympy.Expr]",
) -> "list[sympy.Expr]":
    """Return `weights[j] · Π_i variables[i] ** exponents[j][i]` for each row `j`."""
    import sympy

    def to_rational(value: int | fmpq) -> sympy.Rational:
        return sympy.Rational(to_fraction(fmpq(value)))

    return [
        sympy.Mul(
            to_rational(weight), *(x ** to_rational(a) for x, a in zip(variables, row, strict=True))
        )
        for row, weight in zip(exponents, weights, strict=True)
    ]


def build_polynomial(
    terms: Mapping[tuple[int, ...], int], variables: "Sequence[sympy.Symbol]"
) -> "sympy.Poly":
    """Return the primitive polynomial with `terms`, a mapping from exponents to coefficients."""
    import sympy

    return sympy.Poly.from_dict(terms, *variables, domain="ZZ").primitive()[1]
