"""The implicit form: the model's binomials, with the linear constraints solved and substituted."""

from dataclasses import dataclass

from flint import fmpq_mat, fmpz, fmpz_mpoly

from jaxent.algebra.arithmetic import compute_common_denominator
from jaxent.algebra.systems.quotient import (
    GroebnerLimits,
    QuotientRing,
    compute_groebner_basis,
    make_ring,
)
from jaxent.algebra.toric.face import Face
from jaxent.algebra.toric.lattice import build_binomial, find_pivot_columns
from jaxent.algebra.toric.markov import compute_markov_basis

# Buchberger's algorithm is the fastest strategy only if few probabilities are free.
MAX_DEGREES_OF_FREEDOM = 10
TIMEOUT_SECONDS = 3.0
_LIMITS = GroebnerLimits(polynomial_count=200, terms_per_polynomial=500, coefficient_bits=4000)


@dataclass(frozen=True)
class ImplicitForm:
    """The equations of a face, with its free probabilities as the unknowns.

    Attributes:
        probs: `denominator` times each probability, as an affine function of the unknowns.
        denominator: A positive integer.
        equations: The binomials of the Markov basis, evaluated at `probs`.
    """

    probs: list[fmpz_mpoly]
    denominator: fmpz
    equations: list[fmpz_mpoly]

    def compute_quotient(self) -> QuotientRing | None:
        """Return the quotient ring, or None if it is infinite-dimensional or exceeds `_LIMITS`."""
        ring = self.probs[0].context()
        try:
            quotient = QuotientRing(compute_groebner_basis(self.equations, ring, _LIMITS), ring)
        except OverflowError:
            return None
        return quotient if quotient.is_finite else None


def build_implicit_form(face: Face) -> ImplicitForm:
    """Build the implicit form of `face`.

    The states are reversed, so that state 0 is the last variable. In graded reverse lexicographic
    order, that variable's multiplication matrix is the cheapest to compute.
    """
    state_count, ring = len(face.prior), make_ring(face.degrees_of_freedom)
    # The unknowns are scaled by the targets' denominator, which keeps it out of the equations.
    total = compute_common_denominator(face.design_targets)
    columns = face.design.transpose().tolist()
    augmented_rows: list = [
        [*column[::-1], target * total]
        for column, target in zip(columns, face.design_targets, strict=True)
    ]
    echelon, rank = fmpq_mat(augmented_rows).rref()
    pivots = find_pivot_columns(echelon, rank)
    free_columns = (j for j in range(state_count) if j not in pivots)
    unknowns = dict(zip(free_columns, ring.gens(), strict=False))
    integer_echelon, scale = echelon.numer_denom()
    affine_forms = {j: unknown * scale for j, unknown in unknowns.items()}
    for j, row in zip(pivots, integer_echelon.tolist(), strict=True):
        affine_forms[j] = ring.constant(row[-1]) - sum(x * row[k] for k, x in unknowns.items())
    probs = [affine_forms[j] for j in reversed(range(state_count))]
    moves = compute_markov_basis(face.exponents)
    equations = [build_binomial(move, probs, face.prior) for move in moves]
    return ImplicitForm(probs, scale * total, equations)
