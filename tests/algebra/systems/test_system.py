import pytest
import sympy
from flint import fmpq
from hypothesis import given
from hypothesis import strategies as st

from jaxent import algebra
from jaxent.algebra.inputs import parse_model
from jaxent.algebra.systems.elimination import _compute_extended_basis, _run_fglm
from jaxent.algebra.systems.equations import PolynomialEquations
from jaxent.algebra.systems.quotient import QuotientRing, make_ring
from jaxent.algebra.systems.theta_algebra import build_theta_algebra
from jaxent.algebra.toric.face import restrict_to_face
from tests.algebra.problems import CYCLE_COUNTS, DIE, FOUR_CYCLE, SQUARE, TWO_MOMENTS

SYSTEM_BUILDERS = [
    algebra.direct_system,
    algebra.dual_system,
    algebra.sample_sum_system,
    algebra.divergence_system,
]


@pytest.mark.parametrize("build_system", SYSTEM_BUILDERS)
@pytest.mark.parametrize("prior", [None, [6, 5, 4, 3, 2, 1]])
def test_system_distribution_matches_exact_solution(build_system, prior):
    probs = build_system(DIE, "9/2", prior).distribution(30)
    for prob, exact in zip(probs, algebra.solve(DIE, "9/2", prior).probs, strict=True):
        assert abs(prob - sympy.Float(exact.digits(40), 40)) < 1e-29


def test_die_equations_match_reference_coefficients():
    direct = algebra.direct_system(DIE, "9/2")
    assert direct.equations[0].all_coeffs() == [3, 1, -1, -3, -5, -7]
    assert direct.groebner() == direct.equations
    assert r"3 \theta_{0}^{5}" in direct.latex()
    assert str(direct).endswith("- 7 = 0")
    weighted = algebra.divergence_system(DIE, "9/2", [6, 5, 4, 3, 2, 1])
    assert weighted.equations[0].all_coeffs() == [3, 2, -3, -12, -25, -42]


def test_log_of_dual_minimum_equals_entropy():
    sample_sum = algebra.sample_sum_system(DIE, "9/2", observations=10)
    assert len(sample_sum.solutions()) == 50
    assert float(sample_sum.solutions()[0][0]) == pytest.approx(0.9635750570)
    for system in (algebra.dual_system(DIE, "9/2"), sample_sum):
        point = {system.variables[0]: system.solutions()[0][0]}
        assert float(sympy.log(system.objective.subs(point))) == pytest.approx(1.6135810982)
        assert abs(system.objective.diff(*point).subs(point)) < 1e-10
    with pytest.raises(ValueError, match="not integers"):
        algebra.sample_sum_system(DIE, "9/2", observations=5)


def test_solutions_exclude_extraneous_roots():
    system = algebra.direct_system(SQUARE, ["1/3", "3/4"])
    assert [equation(-1, -1) for equation in system.equations] == [0, 0]
    assert [tuple(map(float, point)) for point in system.solutions()] == [(0.5, 3)]
    assert len(sympy.solve(system.saturated, dict=True)) == 1


def test_reduced_features_count_each_distribution_once():
    assert len(algebra.direct_system(TWO_MOMENTS, ["9/2", 22]).solutions()) == 34
    assert len(algebra.direct_system(TWO_MOMENTS, ["9/2", 22], reduced=True).solutions()) == 17


def test_double_root_gives_one_solution():
    system = algebra.direct_system(range(4), "3/2", [4, 0, 9, 1])
    assert system.equations[0].all_coeffs() == [1, 3, 0, -4]  # (θ − 1)(θ + 2)²
    assert [float(theta) for (theta,) in system.solutions()] == [1, -2]


@pytest.mark.parametrize("order", ["lex", "grlex", "grevlex"])
def test_groebner_basis_matches_sympy(order):
    system = algebra.direct_system([*SQUARE, [2, 1]], ["3/4", "1/2"])
    extended = sympy.groebner(system.saturated, order="lex")
    eliminated = [e for e in extended.exprs if e.free_symbols <= set(system.variables)]
    expected = sympy.groebner(eliminated, *system.variables, order=order)
    assert [p.monic() for p in system.groebner(order)] == [p.monic() for p in expected.polys]


def test_redundant_features_have_infinitely_many_solutions():
    features = [[x, 1 - x] for x in (0, 1)]
    system = algebra.direct_system(features, ["1/3", "2/3"])
    first, second = system.variables
    assert [p.as_expr() for p in system.groebner()] == [2 * first - second]
    with pytest.raises(ValueError, match="reduced=True"):
        system.solutions()


def test_boundary_targets_need_the_reduced_system():
    with pytest.raises(ValueError, match="no positive solution"):
        algebra.direct_system(SQUARE, ["1/4", 0]).distribution()
    probs = algebra.direct_system(SQUARE, ["1/4", 0], reduced=True).distribution()
    assert list(map(float, probs)) == [0.75, 0.25, 0, 0]


def test_four_cycle_has_13_solutions_of_which_5_are_real():
    system = algebra.direct_system(FOUR_CYCLE, counts=CYCLE_COUNTS)
    solutions = system.solutions(30)
    assert (len(solutions), sum(all(x.is_real for x in point) for point in solutions)) == (13, 5)
    point = dict(zip(system.variables, solutions[0], strict=True))
    basis = system.groebner()
    assert basis[-1].total_degree() == 13
    for polynomial in (*system.equations, *basis):
        assert abs(polynomial.as_expr().subs(point)) < 1e-20 * polynomial.max_norm()


@given(
    st.lists(st.tuples(st.integers(-1, 1), st.integers(0, 2)), min_size=4, max_size=5, unique=True),
    st.tuples(st.integers(-2, 2), st.integers(0, 4)),
)
def test_theta_algebra_matches_direct_groebner_basis(features, doubled_targets):
    equations = PolynomialEquations(
        parse_model(features), [fmpq(doubled, 2) for doubled in doubled_targets]
    )
    ring, lex_ring = make_ring(3), make_ring(2, "lex")
    quotient = QuotientRing(_compute_extended_basis(equations, ring), ring)
    theta_algebra = build_theta_algebra(
        restrict_to_face(equations.model, equations.targets, range(len(features)))
    )
    if theta_algebra:
        direct = quotient.to_finite_algebra(quotient.variables[1:])
        assert _run_fglm(theta_algebra, lex_ring) == _run_fglm(direct, lex_ring)
