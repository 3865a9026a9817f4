"""The exact solution for one feature, whose θ is a root of a univariate polynomial."""

from flint import ctx, fmpq_poly

from jaxent.algebra.arithmetic import isolate_complex_roots
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.proof.representation import Representation
from jaxent.algebra.solving.strategies.conjugates import reconstruct_from_conjugates


def solve_univariate(enclosure: Enclosure) -> Representation:
    """Return the verified solution from the roots of θZ′ − TZ, for normaliser Z and target T."""
    face = enclosure.face
    powers, normaliser = face.build_univariate_normaliser()
    target = face.design_targets[1] + powers[0]
    equation: fmpq_poly = normaliser.derivative().left_shift(1) - normaliser * target
    # A multiple root of Z is an extraneous root of the equation.
    equation //= equation.gcd(normaliser)
    bits = 256
    while True:
        with ctx.workprec(bits):
            masses = [
                [root**power * weight for power, weight in zip(powers, face.prior, strict=True)]
                for root in isolate_complex_roots(equation)
            ]
            distributions = [[m / total for m in row] for row in masses for total in [sum(row)]]
            if result := reconstruct_from_conjugates(enclosure, distributions):
                return result
        bits *= 2
