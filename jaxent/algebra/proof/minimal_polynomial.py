"""The minimal polynomial of one probability of a verified `Representation`."""

import contextlib

from flint import acb_poly, ctx, fmpz_poly

from jaxent.algebra.arithmetic import get_coefficients, isolate_complex_roots
from jaxent.algebra.proof.representation import Representation, is_divisible, is_irreducible
from jaxent.algebra.reconstruction import ReconstructionError, reconstruct_from_balls


def find_trivial_minimal_polynomial(
    representation: Representation, index: int
) -> tuple[int, ...] | None:
    """Return the minimal polynomial if probability `index` is rational or equals α, else None."""
    f, numerators, divisor = representation.in_flint()
    numerator = numerators[index]
    numerator_lead, divisor_lead = numerator.leading_coefficient(), divisor.leading_coefficient()
    if numerator * divisor_lead == divisor * numerator_lead:
        return get_coefficients(fmpz_poly([-numerator_lead, divisor_lead]).factor()[1][0][0])
    difference = divisor.left_shift(1) - numerator
    return representation.polynomial if (difference % f).is_zero() else None


def compute_minimal_polynomial(representation: Representation, index: int) -> tuple[int, ...]:
    """Expand Π(x − c) over the conjugates c of probability `index`, and verify the result."""
    f, numerators, divisor = representation.in_flint()
    bits = 256 + 3 * f.height_bits()
    while True:
        with ctx.workprec(bits), contextlib.suppress(ReconstructionError):
            numerator, denominator = acb_poly(numerators[index]), acb_poly(divisor)
            roots = isolate_complex_roots(f)
            conjugates: list = [numerator(root) / denominator(root) for root in roots]
            coefficients = acb_poly.from_roots(conjugates).coeffs()
            product = reconstruct_from_balls([coefficient.real for coefficient in coefficients])
            candidate = product.numer().factor()[1][0][0]
            if is_minimal_polynomial(candidate, representation, index):
                return get_coefficients(candidate)
        bits *= 2


def is_minimal_polynomial(candidate: fmpz_poly, representation: Representation, index: int) -> bool:
    """Return True if `candidate` is irreducible and vanishes at probability `index`."""
    f, numerators, denominator = representation.in_flint()
    # Evaluate the homogenised candidate by Estrin's scheme, so that factors have similar sizes.
    terms, numerator = [fmpz_poly([c]) for c in candidate.coeffs()], numerators[index]
    while len(terms) > 1:
        terms += [fmpz_poly()] * (len(terms) % 2)
        pairs = zip(terms[::2], terms[1::2], strict=True)
        terms = [low * denominator + high * numerator for low, high in pairs]
        if len(terms) > 1:
            numerator, denominator = numerator * numerator, denominator * denominator
    return is_irreducible(candidate) and is_divisible(terms[0], f)
