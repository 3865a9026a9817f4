import itertools
import pickle
from decimal import Decimal
from fractions import Fraction

import flint
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import jaxent
from jaxent import algebra
from jaxent.algebra import timeout
from jaxent.algebra.arithmetic import to_fraction
from tests.algebra.problems import (
    DIE,
    EPSILON,
    NO_THREE_WAY,
    SQUARE,
    TWO_MOMENTS,
    build_spin_features,
    get_endpoints,
    make_enclosure,
)


@pytest.fixture(scope="module")
def die():
    return algebra.solve(DIE, "9/2")


def test_die_solution_matches_reference_values(die):
    assert die.exact
    assert die.probs[0].minimal_polynomial == (41472, -89856, 76896, -31872, 5990, -243)
    assert die.probs[0].digits(20) == "0.054353167826491518069"
    assert die.probs[0].fraction is None
    assert die.theta[0].digits(11) == "1.4492539954"
    assert "0.0543531678265" in repr(die)


def test_theta_encloses_the_root_to_thousands_of_digits(die):
    def evaluate_polynomial(t):
        return 3 * t**5 + t**4 - t**3 - 3 * t**2 - 5 * t - 7

    low, high = die.theta[0].interval(5000)
    assert evaluate_polynomial(low) < 0 < evaluate_polynomial(high)
    assert high - low < Fraction(1, 10**5000)
    assert len(die.theta[0].digits(5000)) == 5001


def test_to_sympy_matches_certified_digits(die):
    two_moments = algebra.solve(TWO_MOMENTS, ["9/2", 22])
    for prob in (die.probs[0], die.probs[5], two_moments.probs[2]):
        assert abs(sympy.N(prob.to_sympy(), 25) - sympy.Float(prob.digits(25), 25)) < 1e-24
    assert algebra.solve(DIE, "7/2").probs[0].to_sympy() == sympy.Rational(1, 6)


def test_refinement_in_worker_matches_in_process_refinement(monkeypatch):
    expected = algebra.solve(SQUARE, ["1/3", 1], budget=0).theta[0].digits(300)
    monkeypatch.setattr(timeout, "MAX_IN_PROCESS_OPERATIONS", -1)
    assert algebra.solve(SQUARE, ["1/3", 1], budget=0).theta[0].digits(300) == expected
    assert expected == "0.5".ljust(302, "0")


def test_solution_round_trips_through_pickle(die):
    assert pickle.loads(pickle.dumps(die)).probs[1].digits(60) == die.probs[1].digits(60)


def test_digits_handle_ties_and_trailing_zeros():
    for timeout_seconds in (0, 60):
        solution = algebra.solve([0, 1], "1/8", budget=timeout_seconds)
        assert solution.probs[1].digits(2) in ("0.12", "0.13")
        assert solution.probs[1].digits(5) == "0.12500"
    assert algebra.solve(DIE, "7/2").theta[0].digits(4) == "1.000"


@pytest.mark.parametrize("target", [Fraction(9, 2), "4.5", ["9/2"], Decimal("4.5"), sympy.S(9) / 2])
def test_target_types_give_equal_representations(die, target):
    assert algebra.solve(np.array(DIE), target).representation == die.representation


def test_theta_is_in_the_units_of_fractional_shifted_features(die):
    solution = algebra.solve([Fraction(x, 2) + 10**30 for x in DIE], Fraction(9, 4) + 10**30)
    assert solution.representation == die.representation
    assert float(solution.theta[0]) == pytest.approx(float(die.theta[0]) ** 2, rel=1e-14)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": DIE, "targets": 4.1}, 'float.*"41/10"'),
        ({"features": np.arange(6.0), "targets": 4}, r"astype\(int\)"),
        ({"features": DIE, "targets": 4, "prior": [0.5] * 6}, "prior.*float"),
        ({"features": DIE, "targets": float("nan")}, "not an integer or a fraction"),
        ({"features": DIE, "targets": "1/0"}, "not an integer or a fraction"),
        ({"features": DIE, "targets": [4, 5]}, "1 features"),
        ({"features": DIE}, "either targets or counts"),
        ({"features": DIE, "counts": [1, 2]}, "6 states"),
        ({"features": DIE, "targets": 4, "prior": [-1] + [1] * 5}, "non-negative"),
        ({"features": [[1, 2], [3]], "targets": [1, 2]}, "different lengths"),
        ({"features": [], "targets": 1}, "states × features"),
        ({"features": DIE, "targets": 4, "budget": -1}, "budget"),
    ],
)
def test_invalid_input_raises_descriptive_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        algebra.solve(**arguments)


def test_targets_within_epsilon_of_a_face_are_classified_exactly():
    triangle = [[0, 0], [2, 0], [0, 2], [1, 1], [1, 0]]
    inside = algebra.solve(triangle, ["3/2", Fraction(1, 2) - EPSILON])
    assert all(inside.support)
    assert float(inside.probs[4]) == pytest.approx(1e-30, rel=1e-12)
    assert inside.exact
    on_face = algebra.solve(triangle, ["3/2", "1/2"])
    assert on_face.support == (False, True, True, True, False)
    assert (on_face.probs[0].digits(), on_face.probs[0].minimal_polynomial) == ("0", (1, 0))
    with pytest.raises(jaxent.InfeasibleError) as error_info:
        algebra.solve(triangle, ["3/2", Fraction(1, 2) + EPSILON])
    assert error_info.value.conflict == (0, 1)
    assert error_info.value.certificate.tolist() == [1, 1]


@pytest.mark.parametrize("power", [30, 400])
def test_digits_are_correct_for_target_near_a_vertex(power):
    solution = algebra.solve(DIE, 6 - Fraction(1, 10**power), budget=0)
    assert solution.probs[0].digits(5) == f"1.0000e-{5 * power}"


@given(
    st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 9)), min_size=6, max_size=6),
    st.lists(st.integers(-60, 60), min_size=12, max_size=12),
)
def test_enclosure_is_accurate_for_badly_scaled_input(features, powers):
    prior, counts = np.reshape([Fraction(10) ** power for power in powers], (2, 6))
    balls = make_enclosure(features, prior=prior, counts=counts).compute_probs(200)
    probs = np.array([to_fraction(get_endpoints(ball)[0]) for ball in balls])
    assert max(abs((probs - counts / sum(counts)) @ np.array(features, dtype=object))) < 1e-55


def test_exponent_overflow_affects_only_that_probability():
    solution = algebra.solve([0, 1, 10**12], "1/3", budget=0)
    assert solution.probs[1].digits(5) == "0.33333"
    with pytest.raises(OverflowError, match="too extreme"):
        solution.probs[2].digits(5)


def test_vertex_target_and_constant_feature_give_rational_solutions():
    assert [p.fraction for p in algebra.solve(DIE, 6).probs] == [0, 0, 0, 0, 0, 1]
    constant = algebra.solve([2, 2], 2, [1, 3])
    assert [str(p.fraction) for p in constant.probs] == ["1/4", "3/4"]
    assert float(constant.theta[0]) == 1


def test_infeasible_targets_raise_the_same_error_as_fit():
    with pytest.raises(jaxent.InfeasibleError) as numerical:
        jaxent.fit(SQUARE, [0.5, 2])
    with pytest.raises(jaxent.InfeasibleError) as exact:
        algebra.solve(SQUARE, ["1/2", 2])
    assert (str(exact.value), exact.value.conflict) == (str(numerical.value), (1,))
    with pytest.raises(jaxent.InfeasibleError):
        algebra.solve([[x, 2 * x] for x in DIE], [4, 8 + EPSILON])
    with pytest.raises(jaxent.InfeasibleError):
        algebra.solve(DIE, "11/2", [1, 1, 1, 1, 1, 0])


def test_solve_table_fits_margins():
    solution = algebra.solve_table([[3, 7, 2], [5, 1, 11]], [0, 1])
    assert solution.probs[0].fraction == Fraction(12 * 8, 29**2)
    # No margin is zero, but two opposite zero cells put the targets on a proper face.
    counts = np.reshape([0, 3, 4, 5, 6, 7, 8, 0], (2, 2, 2))
    solution = algebra.solve_table(counts, NO_THREE_WAY)
    assert [p.fraction * 33 for p in solution.probs] == counts.ravel().tolist()
    with pytest.raises(ValueError, match="distinct axes"):
        algebra.solve_table(counts, [(0, 3)])


def test_digits_are_certified_for_1024_states():
    features = np.array(build_spin_features(10, itertools.combinations(range(10), 2)))
    counts = np.random.default_rng(0).integers(0, 20, 1024)
    solution = algebra.solve(features, counts=counts, budget=0)
    probs = np.array([Fraction(p.digits(50)) for p in solution.probs])
    residuals = probs @ features * int(counts.sum()) - (counts @ features).astype(object)
    assert max(abs(residuals)) < counts.sum() * 1e-50


def test_solve_preserves_global_flint_precision():
    with flint.ctx.workprec(17):
        solution = algebra.solve(DIE, "9/2")
        assert solution.theta[0].digits(11) == "1.4492539954"
        assert solution.probs[0].digits(20) == "0.054353167826491518069"
        assert flint.ctx.prec == 17


@given(
    st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 2)), min_size=5, max_size=5),
    st.lists(st.integers(0, 9), min_size=5, max_size=5).filter(any),
    st.lists(st.integers(1, 5), min_size=5, max_size=5),
)
def test_exact_solution_matches_numerical_fit(features, counts, prior):
    solution = algebra.solve(features, prior=prior, counts=counts)
    numerical = jaxent.fit(features, np.average(features, axis=0, weights=counts), prior)
    probs = np.array(solution.probs, dtype=float)
    np.testing.assert_allclose(probs, numerical.probs, atol=1e-8)
    masses = (
        np.prod(np.array(solution.theta, dtype=float) ** features, 1) * prior * solution.support
    )
    np.testing.assert_allclose(masses / masses.sum(), probs, rtol=1e-12)
    assert algebra.ToricModel(features, prior).contains(solution.probs)
    assert solution.probs[-1].degree <= int(algebra.ml_degree(features, prior))
