from dataclasses import replace
from fractions import Fraction

import pytest
from flint import ctx, fmpq, fmpq_poly, fmpz_poly

from jaxent.algebra.arithmetic import isolate_complex_roots
from jaxent.algebra.proof.minimal_polynomial import (
    compute_minimal_polynomial,
    is_minimal_polynomial,
)
from jaxent.algebra.proof.representation import (
    Representation,
    is_positive,
    verify_solution,
)
from jaxent.algebra.solving.strategies.groebner import solve_by_groebner
from tests.algebra.problems import (
    CYCLE_COUNTS,
    DIE,
    FOUR_CYCLE,
    TWO_MOMENTS,
    get_endpoints,
    make_enclosure,
)


@pytest.fixture(scope="module")
def cycle():
    enclosure = make_enclosure(FOUR_CYCLE, counts=CYCLE_COUNTS)
    return enclosure.face, solve_by_groebner(enclosure)


def list_real_root_intervals(candidate):
    with ctx.workprec(400):
        return [
            get_endpoints(r.real)
            for r in isolate_complex_roots(candidate.in_flint()[0])
            if r.imag == 0
        ]


def test_accepts_the_true_solution(cycle):
    assert verify_solution(*cycle)


def test_rejects_a_wrong_polynomial_at_every_real_root(cycle):
    face, solution = cycle
    wrong = replace(solution, polynomial=(*solution.polynomial[:-1], solution.polynomial[-1] + 1))
    assert not verify_solution(face, wrong)
    candidates = [replace(wrong, interval=interval) for interval in list_real_root_intervals(wrong)]
    assert any(map(is_positive, candidates))
    assert not any(verify_solution(face, candidate) for candidate in candidates)


def test_rejects_every_other_real_root(cycle):
    face, solution = cycle
    results = [
        verify_solution(face, replace(solution, interval=interval))
        for interval in list_real_root_intervals(solution)
    ]
    assert sorted(results) == [False] * 4 + [True]


def test_rejects_an_interval_without_a_root(cycle):
    face, solution = cycle
    shifted = tuple(end + Fraction(1, 10**60) for end in solution.interval)
    assert not verify_solution(face, replace(solution, interval=shifted))


def test_rejects_a_feasible_perturbation():
    enclosure = make_enclosure(DIE, ["9/2"])
    solution = solve_by_groebner(enclosure)
    f, numerators, divisor = solution.in_flint()
    interval = [fmpq(end.numerator, end.denominator) for end in solution.interval]

    def perturb_solution(distance):
        shifted = [
            (fmpq_poly(g) + fmpq_poly(divisor) * distance * u) / solution.denominator
            for g, u in zip(numerators, [1, -2, 1, 0, 0, 0], strict=True)
        ]
        return Representation.of(f, shifted, *interval)

    assert verify_solution(enclosure.face, perturb_solution(0))
    assert not verify_solution(enclosure.face, perturb_solution(fmpq(1, 10**80)))


def test_rejects_the_solution_of_another_problem():
    solution = solve_by_groebner(make_enclosure(DIE, ["9/2"]))
    assert not verify_solution(
        make_enclosure(DIE, [Fraction(9, 2) + Fraction(1, 10**80)]).face, solution
    )
    assert not verify_solution(make_enclosure(DIE, ["9/2"], [1, 1, 1, 1, 1, 2]).face, solution)


def test_rejects_a_reducible_polynomial():
    face = make_enclosure([0, 1], ["1/2"]).face
    uniform = Representation((2, -1), ((1,), (1,)), 1, (Fraction(49, 100), Fraction(51, 100)))
    assert verify_solution(face, uniform)
    assert not verify_solution(
        face, replace(uniform, polynomial=(2, 1, -1), numerators=((4, 1),) * 2, denominator=2)
    )


def test_minimal_polynomial_is_verified_by_substitution():
    solution = solve_by_groebner(make_enclosure(TWO_MOMENTS, ["9/2", 22]))
    polynomial = fmpz_poly(list(compute_minimal_polynomial(solution, 3)[::-1]))
    assert is_minimal_polynomial(polynomial, solution, 3)
    assert not is_minimal_polynomial(polynomial + 1, solution, 3)
    assert not is_minimal_polynomial(polynomial, solution, 2)
    assert not is_minimal_polynomial(polynomial * fmpz_poly([1, 1]), solution, 3)
