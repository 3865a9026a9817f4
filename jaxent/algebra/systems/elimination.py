"""Gröbner bases and complex solutions of the equations in θ, without the extraneous roots.

A root is extraneous if the normaliser Z or an entry of θ is zero there.
"""

import itertools

from flint import acb, acb_poly, arb, ctx, fmpq, fmpq_mat, fmpz_mpoly, fmpz_mpoly_ctx

from jaxent.algebra.arithmetic import isolate_complex_roots
from jaxent.algebra.inputs import convert_digits_to_bits
from jaxent.algebra.systems import implicit
from jaxent.algebra.systems.equations import PolynomialEquations, Terms
from jaxent.algebra.systems.finite_algebra import FiniteAlgebra
from jaxent.algebra.systems.quotient import (
    Monomial,
    QuotientRing,
    compute_groebner_basis,
    is_divisor,
    make_ring,
    multiply_by_variable,
)
from jaxent.algebra.systems.theta_algebra import build_theta_algebra
from jaxent.algebra.toric.face import restrict_to_face

# FLINT's name for each of SymPy's monomial orders.
MONOMIAL_ORDERS = {"lex": "lex", "grlex": "deglex", "grevlex": "degrevlex"}


def compute_saturated_basis(equations: PolynomialEquations, order: str) -> list[Terms]:
    """Compute the reduced Gröbner basis of the saturated ideal, largest leading monomial first."""
    ring = make_ring(len(equations.targets), MONOMIAL_ORDERS[order])
    algebra = None if equations.has_redundant_features else _build_solution_algebra(equations)
    if algebra:
        basis = _run_fglm(algebra, ring)
    else:
        extended = _compute_extended_basis(equations, make_ring(len(equations.targets) + 1, "lex"))
        eliminated = [{m[1:]: c for m, c in p.terms()} for p in extended if p.degrees()[0] == 0]
        basis = compute_groebner_basis([ring.from_dict(terms) for terms in eliminated], ring)
    by_lead = {polynomial.monomial(0): polynomial for polynomial in basis}
    return [
        {tuple(map(int, monomial[:-1])): int(c) for monomial, c in by_lead[lead].terms()}
        for lead in ring.from_dict(dict.fromkeys(by_lead, 1)).monoms()
    ]


def compute_complex_solutions(
    equations: PolynomialEquations, digits: int
) -> list[list[tuple[str, str]]]:
    """Return each distinct solution, as its coordinates' real and imaginary parts in decimal."""
    if equations.has_redundant_features:
        raise ValueError(
            "The features are redundant, so the system has infinitely many solutions if it has "
            "any. Build it with reduced=True."
        )
    algebra = _build_solution_algebra(equations)
    if algebra is None:
        raise ValueError("The system has infinitely many complex solutions.")
    if algebra.dimension == 0:
        return []
    eliminant, *numerators = algebra.parametrise_generators()
    target_bits = convert_digits_to_bits(digits)
    for doubling_count in itertools.count(1):
        with ctx.workprec(target_bits << doubling_count):
            derivative = acb_poly(eliminant.derivative())
            points: list = [
                [acb_poly(numerator)(root) / derivative(root) for numerator in numerators]
                for root in isolate_complex_roots(eliminant)
            ]
            if all(x.rad() < abs(x) * arb(2) ** -target_bits for point in points for x in point):
                break
    return [[_format_complex(x, digits) for x in point] for point in points]


def _format_complex(number: acb, digits: int) -> tuple[str, str]:
    real, imaginary = (
        "0" if part.contains(0) else part.mid().str(digits + 3, radius=False)
        for part in (number.real, number.imag)
    )
    return real, imaginary


def _build_solution_algebra(equations: PolynomialEquations) -> FiniteAlgebra | None:
    """Build the algebra of θ for independent features, or return None if it is not finite."""
    face = restrict_to_face(equations.model, equations.targets, equations.model.support)
    is_small = face.degrees_of_freedom <= implicit.MAX_DEGREES_OF_FREEDOM
    if len(equations.targets) > 1 and is_small and (algebra := build_theta_algebra(face)):
        return algebra
    ring = make_ring(len(equations.targets) + 1)
    quotient = QuotientRing(_compute_extended_basis(equations, ring), ring)
    return quotient.to_finite_algebra(quotient.variables[1:]) if quotient.is_finite else None


def _compute_extended_basis(
    equations: PolynomialEquations, ring: fmpz_mpoly_ctx
) -> list[fmpz_mpoly]:
    """Compute a Gröbner basis in the saturation variable s and θ."""
    # The last exponent is that of the ring's marker variable.
    padded = [{(*m, 0): c for m, c in terms.items()} for terms in equations.saturated_polynomials]
    return compute_groebner_basis([ring.from_dict(terms) for terms in padded], ring)


def _run_fglm(algebra: FiniteAlgebra, ring: fmpz_mpoly_ctx) -> list[fmpz_mpoly]:
    """Compute the Gröbner basis of `algebra` in the monomial order of `ring`.

    The FGLM algorithm visits monomials in increasing order. One that is a linear combination of
    the earlier ones is the leading monomial of a basis element.
    """
    if algebra.dimension == 0:
        return [ring.constant(1)]
    pending = {(0,) * ring.nvars(): algebra.unit}
    standard: dict[Monomial, list[fmpq]] = {}
    leading: dict[Monomial, list[fmpq]] = {}
    while pending:
        monomial = tuple(map(int, ring.from_dict(dict.fromkeys(pending, 1)).monoms()[-1]))
        row = pending.pop(monomial)
        if any(is_divisor(lead, monomial) for lead in leading):
            continue
        if fmpq_mat([*standard.values(), row.entries()]).numer_denom()[0].rank() == len(standard):
            leading[monomial] = row.entries()
        else:
            standard[monomial] = row.entries()
            for index, matrix in enumerate(algebra.multiplication_matrices):
                pending[multiply_by_variable(monomial, index)] = row * matrix
    basis, dependent = (fmpq_mat(list(rows.values())).transpose() for rows in (standard, leading))
    weights, scale = basis.solve(dependent).transpose().numer_denom()
    return [
        (ring.term(scale, lead) - ring.from_dict(dict(zip(standard, row, strict=True))))
        for lead, row in zip(leading, weights.tolist(), strict=True)
    ]
