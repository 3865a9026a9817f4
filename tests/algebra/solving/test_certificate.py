from fractions import Fraction

import pytest

import jaxent
from jaxent import algebra
from tests.algebra.problems import DIE


@pytest.mark.parametrize("tol", [1e-3, 1e-10])
def test_error_bound_is_valid_and_tight(tol):
    solution = jaxent.fit(DIE, 4.5, solver="gis", tol=tol)
    truth = [Fraction(p.digits(60)) for p in algebra.solve(DIE, "9/2").probs]
    error = max(abs(Fraction(p) - t) for p, t in zip(solution.probs, truth, strict=True))
    certificate = algebra.certify(solution)
    assert 0 < error <= certificate.error <= error * (1 + 1e-12)
    assert certificate.total_variation >= error


def test_prior_defaults_to_that_of_the_solution():
    assert algebra.certify(jaxent.fit(DIE, 4.5, [6, 5, 4, 3, 2, 0])).error < 1e-9


def test_rounded_targets_must_be_passed_exactly():
    solution = jaxent.fit(DIE, 4.1)
    with pytest.raises(ValueError, match="Pass targets="):
        algebra.certify(solution)
    assert algebra.certify(solution, targets="41/10").error < 1e-9
    assert algebra.certify(solution, DIE, "9/2").error > 0.01
