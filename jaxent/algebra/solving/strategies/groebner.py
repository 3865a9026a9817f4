"""The exact solution from a Gröbner basis of the implicit form. Fastest for small models."""

from flint import fmpq_poly

from jaxent.algebra.arithmetic import compute_weighted_sum
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.proof.representation import Representation
from jaxent.algebra.solving.strategies.candidates import generate_alpha_weights, verify_candidate
from jaxent.algebra.systems.finite_algebra import parametrise_elements
from jaxent.algebra.systems.implicit import build_implicit_form


def solve_by_groebner(enclosure: Enclosure) -> Representation | None:
    """Return the verified solution, or None if the basis is too large or not zero-dimensional."""
    form = build_implicit_form(enclosure.face)
    quotient = form.compute_quotient()
    if quotient is None:
        return None
    affine_basis = [quotient.ring.constant(1), *quotient.variables]
    monomials = [x.monomial(0) for x in affine_basis]
    elements = quotient.compute_coordinates(affine_basis)
    for weights in generate_alpha_weights(len(form.probs)):
        scaled_alpha = compute_weighted_sum(weights, form.probs)
        alpha_matrix = quotient.build_multiplication_matrix(scaled_alpha) / form.denominator
        if parametrisation := parametrise_elements(alpha_matrix, elements):
            eliminant, *variable_numerators = parametrisation
            basis_numerators: list[fmpq_poly] = [eliminant.derivative(), *variable_numerators]
            numerators = [
                compute_weighted_sum([prob[m] for m in monomials], basis_numerators)
                / form.denominator
                for prob in form.probs
            ]
            return verify_candidate(enclosure, weights, eliminant, numerators)
    return None
