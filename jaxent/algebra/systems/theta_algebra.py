"""The solutions in θ, derived from those in p, whose Gröbner basis is much faster to compute."""

import itertools
import math
from collections.abc import Sequence

from flint import fmpq_mat, fmpz_mat

from jaxent.algebra.systems.finite_algebra import FiniteAlgebra, make_identity
from jaxent.algebra.systems.implicit import build_implicit_form
from jaxent.algebra.toric.face import Face
from jaxent.algebra.toric.lattice import build_design_matrix, compute_lattice_basis, to_integer_rows


def build_theta_algebra(face: Face) -> FiniteAlgebra | None:
    """Build the algebra that θ generates, or return None if the implicit form fails.

    The features must be independent. Laurent monomials in p / prior give θ^v for each v in the
    lattice of the features' differences. So the algebra of θ has one copy of the algebra of p for
    each coset of that lattice, and multiplying by θ_i maps one copy to another.
    """
    form = build_implicit_form(face)
    quotient = form.compute_quotient()
    if quotient is None:
        return None
    prob_algebra = quotient.to_finite_algebra(form.probs).saturate()
    prob_matrices, block_size = prob_algebra.multiplication_matrices, prob_algebra.dimension
    feature_count = len(face.targets)
    if block_size == 0:
        return FiniteAlgebra(prob_algebra.unit, [prob_matrices[0]] * feature_count)
    ratios = [matrix / weight for matrix, weight in zip(prob_matrices, face.prior, strict=True)]
    lattice, monomials = _compute_lattice_and_monomials(face)
    cosets = list(itertools.product(*(range(row[i]) for i, row in enumerate(lattice))))
    size = block_size * len(cosets)
    matrices = [fmpq_mat(size, size) for _ in range(feature_count)]
    for (source, coset), feature in itertools.product(enumerate(cosets), range(feature_count)):
        remainder = [c + (i == feature) for i, c in enumerate(coset)]
        exponents = [0] * len(ratios)
        for i, (row, monomial) in enumerate(zip(lattice, monomials, strict=True)):
            carry = remainder[i] // row[i]
            remainder = [a - carry * b for a, b in zip(remainder, row, strict=True)]
            exponents = [a + carry * b for a, b in zip(exponents, monomial, strict=True)]
        block = _evaluate_laurent_monomial(ratios, _reduce_exponents(exponents, face))
        destination = cosets.index(tuple(remainder))
        for i, k in itertools.product(range(block_size), repeat=2):
            matrices[feature][source * block_size + i, destination * block_size + k] = block[i, k]
    unit = fmpq_mat([prob_algebra.unit.entries() + [0] * (size - block_size)])
    return FiniteAlgebra(unit, matrices)


def _compute_lattice_and_monomials(face: Face) -> tuple[list[list[int]], list[list[int]]]:
    """Return a triangular lattice basis, and for each row v the powers of p / prior giving θ^v."""
    hermite, transform = build_design_matrix(face.features).hnf(True)
    rank = len(face.design_targets)
    return [row[1:] for row in to_integer_rows(hermite)[1:rank]], to_integer_rows(transform)[1:rank]


def _reduce_exponents(exponents: list[int], face: Face) -> list[int]:
    """Shorten `exponents` by adding moves, which leaves the monomial's value on the model equal."""
    if not any(exponents):
        return exponents
    # Kannan's embedding: with this large entry, LLL keeps `exponents` in the last row, times ±1.
    weight = 2**32 * sum(map(abs, exponents))
    rows = [[*move, 0] for move in compute_lattice_basis(face.features)] + [[*exponents, weight]]
    *reduced, signed_weight = to_integer_rows(fmpz_mat(rows).lll())[-1]
    return [entry * signed_weight // weight for entry in reduced]


def _evaluate_laurent_monomial(matrices: Sequence[fmpq_mat], exponents: Sequence[int]) -> fmpq_mat:
    """Return Π matrices[j]^exponents[j], for commuting invertible matrices."""
    identity = make_identity(matrices[0].nrows())
    numerator, denominator = (
        math.prod(
            (m for m, e in zip(matrices, exponents, strict=True) for _ in range(sign * e)),
            start=identity,
        )
        for sign in (1, -1)
    )
    return denominator.solve(numerator)
