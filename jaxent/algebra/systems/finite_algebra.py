"""The algebra of functions on a finite set of solutions, stored as commuting matrices."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flint import fmpq_mat, fmpq_poly, fmpz, fmpz_mat, nmod_mat, nmod_poly

from jaxent.algebra.arithmetic import compute_weighted_sum
from jaxent.algebra.reconstruction import ReconstructionError, reconstruct_from_residues
from jaxent.algebra.toric.lattice import find_independent_columns, take_columns, to_integer_rows


@dataclass(frozen=True)
class FiniteAlgebra:
    """A finite-dimensional commutative algebra whose elements are row vectors.

    Attributes:
        unit: The row of the element 1.
        multiplication_matrices: For each generator, the matrix that multiplies a row by it.
    """

    unit: fmpq_mat
    multiplication_matrices: Sequence[fmpq_mat]

    @property
    def dimension(self) -> int:
        """The number of solutions, counted with multiplicity."""
        return self.unit.ncols()

    def compute_quotient(self, ideal: fmpq_mat) -> "FiniteAlgebra":
        """Return the quotient by the ideal that the rows of `ideal` span."""
        projection, matrices = _compute_null_space(ideal), self.multiplication_matrices
        if projection.ncols() == 0:
            return FiniteAlgebra(fmpq_mat(1, 0), [fmpq_mat(0, 0)] * len(matrices))
        basis_indices = find_independent_columns(projection.transpose().numer_denom()[0])
        basis, *images = (
            fmpq_mat([rows[i] for i in basis_indices])
            for rows in (m.tolist() for m in [projection, *(a * projection for a in matrices)])
        )
        return FiniteAlgebra(self.unit * projection, [basis.solve(image) for image in images])

    def saturate(self) -> "FiniteAlgebra":
        """Remove the solutions at which a generator vanishes."""
        algebra = self
        for index in range(len(self.multiplication_matrices)):
            matrix = algebra.multiplication_matrices[index]
            while matrix.numer_denom()[0].rank() < algebra.dimension:
                annihilator = _compute_null_space(matrix.transpose()).transpose()
                algebra = algebra.compute_quotient(annihilator)
                matrix = algebra.multiplication_matrices[index]
        return algebra

    def remove_multiplicities(self) -> "FiniteAlgebra":
        """Take the radical, by a square-free equation in each generator (Seidenberg's lemma)."""
        algebra = self
        for index in range(len(self.multiplication_matrices)):
            matrix = algebra.multiplication_matrices[index]
            minimal = matrix.minpoly()
            square_free = minimal // minimal.gcd(minimal.derivative())
            powers = list_matrix_powers(matrix, square_free.length())
            algebra = algebra.compute_quotient(compute_weighted_sum(square_free.coeffs(), powers))
        return algebra

    def parametrise_generators(self) -> list[fmpq_poly]:
        """Apply `parametrise_elements` to the generators, with an α that separates solutions."""
        algebra, rng, attempt = self, random.Random(0), 0
        while True:
            matrices = algebra.multiplication_matrices
            weights = [rng.randint(1, 8**attempt) for _ in matrices]
            rows = [algebra.unit, *(algebra.unit * matrix for matrix in matrices)]
            elements = fmpq_mat([row.entries() for row in rows])
            polynomials = parametrise_elements(compute_weighted_sum(weights, matrices), elements)
            if polynomials and polynomials[0].gcd(polynomials[0].derivative()).is_one():
                return polynomials
            attempt += 1
            if attempt == 3:
                algebra = algebra.remove_multiplicities()


def make_identity(size: int) -> fmpq_mat:
    """Return the `size` × `size` identity matrix."""
    return fmpq_mat(size, size, [int(i == k) for i in range(size) for k in range(size)])


def list_matrix_powers(matrix: fmpq_mat, count: int) -> list[fmpq_mat]:
    """Return the first `count` powers of `matrix`, starting with the identity."""
    powers = [make_identity(matrix.nrows())]
    while len(powers) < count:
        powers.append(powers[-1] * matrix)
    return powers


def parametrise_elements(alpha_matrix: fmpq_mat, elements: fmpq_mat) -> list[fmpq_poly] | None:
    """Express elements of an algebra as rational functions of one element, α.

    The computation is modulo primes, combined by the Chinese remainder theorem, because the
    result's coefficients are much smaller than the intermediate ones.

    Args:
        alpha_matrix: The matrix that multiplies a row by α.
        elements: The row of 1, followed by the rows of the elements.

    Returns:
        α's monic polynomial F, followed by a polynomial G for each element, which equals
        G(α) / F′(α). None if α does not generate the algebra.
    """
    shape = elements.nrows(), alpha_matrix.nrows() + 1
    fractions = alpha_matrix.numer_denom(), elements.numer_denom()
    residues, modulus, next_reconstruction = fmpz_mat(*shape), 1, 4
    primes = (prime for prime in _generate_primes() if all(d % prime for _, d in fractions))
    for prime_count, prime in enumerate(primes, 1):
        image = _parametrise_modulo(*(nmod_mat(n, prime) / int(d % prime) for n, d in fractions))
        if image is None:
            break
        correction = (image - nmod_mat(residues, prime)) * pow(modulus, -1, prime)
        residues += fmpz_mat(*shape, list(map(int, correction.entries()))) * modulus
        modulus *= prime
        if prime_count == next_reconstruction:
            next_reconstruction += 1 + prime_count // 4
            with contextlib.suppress(ReconstructionError):
                rows = to_integer_rows(residues)
                return [reconstruct_from_residues(row, modulus) for row in rows]
    return None


def _parametrise_modulo(alpha_matrix: nmod_mat, elements: nmod_mat) -> nmod_mat | None:
    """Compute `parametrise_elements` modulo one prime, as a row of coefficients per polynomial."""
    size, prime, entries = alpha_matrix.nrows(), alpha_matrix.modulus(), elements.entries()
    power, krylov_entries = nmod_mat(1, size, entries[:size], prime), []
    for _ in range(size):
        krylov_entries += power.entries()
        power *= alpha_matrix
    krylov_matrix = nmod_mat(size, size, krylov_entries, prime)
    right_sides = nmod_mat(elements.nrows(), size, power.entries() + entries[size:], prime)
    try:
        coefficients = krylov_matrix.transpose().solve(right_sides.transpose())
    except ZeroDivisionError:
        return None
    remainder, *polynomials = (nmod_poly(row, prime) for row in coefficients.transpose().tolist())
    f = nmod_poly([0] * size + [1], prime) - remainder
    rows = [f, *(polynomial * f.derivative() % f for polynomial in polynomials)]
    return nmod_mat([row.coeffs() + [0] * (size + 1 - row.length()) for row in rows], prime)


def _generate_primes() -> Iterator[int]:
    return (n for n in range(2**62 - 1, 0, -2) if fmpz(n).is_probable_prime())


def _compute_null_space(matrix: fmpq_mat) -> fmpq_mat:
    """Return a matrix whose columns are a basis of the null space of `matrix`."""
    basis, nullity = matrix.numer_denom()[0].nullspace()
    return fmpq_mat(take_columns(basis.tolist(), range(nullity)))
