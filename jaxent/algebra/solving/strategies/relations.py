"""The exact solution from integer relations among its digits, by LLL lattice reduction.

This is practical only at low degree. But it does not need the system's other solutions, so it
works even if they form a curve.
"""

import itertools

from flint import arb, arb_poly, ctx, fmpq_poly, fmpz, fmpz_mat, fmpz_poly

from jaxent.algebra.arithmetic import compute_weighted_sum
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.proof.representation import Representation
from jaxent.algebra.solving.strategies.candidates import generate_alpha_weights, verify_candidate

TRIAL_DEGREES = (1, 2, 4, 8, 12, 18, 27, 40, 60, 90)


def solve_by_relations(
    enclosure: Enclosure, low_degree_only: bool = False
) -> Representation | None:
    """Return the verified solution, doubling the precision until the search succeeds.

    With `low_degree_only`, return None if degree 8 and 2,048 bits do not suffice.
    """
    for doubling_count in range(4) if low_degree_only else itertools.count():
        bits = 256 << doubling_count
        max_degree = 8 if low_degree_only else 8 * 2 ** (doubling_count / 2)
        for degree in TRIAL_DEGREES:
            if degree <= max_degree and (result := _try_degree(enclosure, degree, bits)):
                return result
    return None


def _try_degree(enclosure: Enclosure, degree: int, bits: int) -> Representation | None:
    """Search with `bits` bits for a representation of at most this `degree`."""
    probs = enclosure.compute_probs(2 * bits)
    for weights in itertools.islice(generate_alpha_weights(len(probs)), 3):
        with ctx.workprec(2 * bits):
            alpha = compute_weighted_sum(weights, probs)
            powers = [alpha**power for power in range(degree + 1)]
            factors = fmpz_poly(_find_integer_relation(powers, bits)).factor()[1]
            f = next((f for f, _ in factors if arb_poly(f)(alpha).contains(0)), None)
            if f is None:
                return None
            derivative, numerators = arb_poly(f.derivative())(alpha), []
            for prob in probs:
                relation = _find_integer_relation([-derivative * prob, *powers[: f.degree()]], bits)
                if not relation or relation[0] == 0:
                    break
                numerators.append(fmpq_poly(relation[1:], relation[0]))
            else:
                return verify_candidate(enclosure, weights, fmpq_poly(f), numerators)
    return None


def _find_integer_relation(values: list[arb], bits: int) -> list[fmpz]:
    """Return small integers c with Σ c_i values[i] = 0, or an empty list if none are found.

    The search uses `bits` bits, and its result is checked at the full accuracy of `values`.
    """
    scale = arb(2) ** bits / max(abs(value).mid() for value in values)
    rows: list = [
        [*(int(i == k) for k in range(len(values))), (value * scale).mid().floor().unique_fmpz()]
        for i, value in enumerate(values)
    ]
    shortest = fmpz_mat(rows).lll().tolist()[0][:-1]
    return shortest if compute_weighted_sum(shortest, values).contains(0) else []
