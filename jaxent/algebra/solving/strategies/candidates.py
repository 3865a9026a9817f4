"""Steps that all strategies share: choosing the primitive element α, and verifying a candidate."""

import random
from collections.abc import Iterator

from flint import arb, arb_poly, ctx, fmpq_poly

from jaxent.algebra.arithmetic import compute_weighted_sum, get_exact_midpoint
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.proof.representation import Representation, is_positive, verify_solution


def generate_alpha_weights(state_count: int) -> Iterator[list[int]]:
    """Yield weights w, smallest first, for which α = Σ w_j p_j may generate every probability."""
    yield [1] + [0] * (state_count - 1)
    rng = random.Random(0)
    for bound in (3, 30, 3000):
        yield [rng.randint(-bound, bound) for _ in range(state_count)]


def verify_candidate(
    enclosure: Enclosure, weights: list[int], eliminant: fmpq_poly, numerators: list[fmpq_poly]
) -> Representation | None:
    """Select the irreducible factor and the root that match the solution, and verify the result.

    Args:
        enclosure: The problem, whose certified digits identify the root.
        weights: The weights of α = Σ w_j p_j.
        eliminant: A polynomial F that has α as a simple root.
        numerators: Polynomials G_j with p_j = G_j(α) / F′(α).

    Returns:
        The verified representation, or None if the candidate is not the solution.
    """
    factors = [factor for factor, _ in eliminant.numer().factor()[1]]
    bits, max_bits = 256, 1024 + 16 * (eliminant.numer().height_bits() + eliminant.degree())
    while bits < max_bits:
        probs = enclosure.compute_probs(bits)
        with ctx.workprec(bits + 64):
            alpha = compute_weighted_sum(weights, probs) * arb(1, arb(2) ** -bits)
            factors = [factor for factor in factors if arb_poly(factor)(alpha).contains(0)]
            interval = get_exact_midpoint(alpha.lower()), get_exact_midpoint(alpha.upper())
        if not factors:
            return None
        if len(factors) == 1:
            f = fmpq_poly(factors[0])
            # At a root of f, F′ = f′ · (F / f), so divide each G_j by the cofactor modulo f.
            cofactor_inverse = (eliminant // f).xgcd(f)[1]
            reduced_numerators = [g * cofactor_inverse % f for g in numerators]
            candidate = Representation.of(factors[0], reduced_numerators, *interval)
            if is_positive(candidate):
                return candidate if verify_solution(enclosure.face, candidate) else None
        bits *= 2
    return None
