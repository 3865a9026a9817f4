"""Reconstruction of an exact solution from balls around all of its algebraic conjugates."""

from flint import acb, acb_mat, acb_poly

from jaxent.algebra.arithmetic import compute_weighted_sum
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.proof.representation import Representation
from jaxent.algebra.reconstruction import ReconstructionError, reconstruct_from_balls
from jaxent.algebra.solving.strategies.candidates import generate_alpha_weights, verify_candidate


def reconstruct_from_conjugates(
    enclosure: Enclosure, distributions: list[list[acb]]
) -> Representation | None:
    """Return the verified solution, or None if a conjugate is missing or the balls are too wide."""
    for weights in generate_alpha_weights(len(enclosure.face.prior)):
        alphas = [compute_weighted_sum(weights, probs) for probs in distributions]
        if not any(a.overlaps(b) for k, a in enumerate(alphas) for b in alphas[:k]):
            break
    coefficients = acb_poly.from_roots(alphas).coeffs()
    try:
        eliminant = reconstruct_from_balls([coefficient.real for coefficient in coefficients])
        cofactors = acb_mat([_divide_by_linear_factor(coefficients, alpha) for alpha in alphas])
        # G_j = Σ_k p_jk Π_(l≠k) (x − α_l). Its denominator is mostly the eliminant's, so
        # multiplying by that first reduces the precision that reconstruction needs.
        sums = (acb_mat(distributions).transpose() * cofactors).real * eliminant.denom()
        numerators = [reconstruct_from_balls(row) for row in sums.tolist()]
    except ReconstructionError:
        return None
    return verify_candidate(enclosure, weights, eliminant * eliminant.denom(), numerators)


def _divide_by_linear_factor(coefficients: list[acb], root: acb) -> list[acb]:
    """Divide a polynomial by `x − root`. Coefficients are listed lowest power first."""
    quotient = [coefficients[-1]]
    for coefficient in coefficients[-2:0:-1]:
        quotient.append(coefficient + root * quotient[-1])
    return quotient[::-1]
