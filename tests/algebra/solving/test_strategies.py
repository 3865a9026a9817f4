import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxent.algebra.proof.minimal_polynomial import compute_minimal_polynomial
from jaxent.algebra.solving.strategies.groebner import solve_by_groebner
from jaxent.algebra.solving.strategies.monodromy import solve_by_monodromy
from jaxent.algebra.solving.strategies.relations import solve_by_relations
from jaxent.algebra.solving.strategies.univariate import solve_univariate
from tests.algebra.problems import DIE, make_enclosure


@pytest.mark.parametrize("strategy", [solve_by_groebner, solve_by_monodromy, solve_by_relations])
@pytest.mark.parametrize(
    ("features", "targets", "expected"),
    [
        (DIE, ["9/2"], (41472, -89856, 76896, -31872, 5990, -243)),
        (DIE, ["7/2"], (6, -1)),
        ([[x, int(x == 1)] for x in DIE], [4, "1/10"], (10, -1)),
    ],
)
def test_strategies_give_the_same_minimal_polynomial(strategy, features, targets, expected):
    assert compute_minimal_polynomial(strategy(make_enclosure(features, targets)), 0) == expected


@pytest.mark.parametrize("prior", [[1, 4, 6, 4, 1], [1, 10**40, 1, "1e-30", 1], [1] * 5])
@pytest.mark.parametrize("features", [range(5), [2, -1, 0, 5, 2]])
def test_univariate_strategy_matches_groebner_for_any_prior(features, prior):
    enclosure = make_enclosure(features, ["3/2"], prior)
    expected = compute_minimal_polynomial(solve_by_groebner(enclosure), 0)
    assert compute_minimal_polynomial(solve_univariate(enclosure), 0) == expected


def test_relations_work_where_the_other_solutions_form_a_curve():
    states = [(i, j) for i in range(5) for j in range(5 - i)]
    prior = [math.comb(4, i) * math.comb(4 - i, j) + ((i, j) == (1, 1)) for i, j in states]
    solution = solve_by_relations(make_enclosure(states, [1, 1], prior))
    # θ = (1/2, 1/2) satisfies the targets, and there Z = 65/4.
    assert compute_minimal_polynomial(solution, 0) == (65, -4)


@given(
    st.lists(st.tuples(st.integers(-1, 1), st.integers(0, 2)), min_size=4, max_size=6),
    st.lists(st.integers(1, 9), min_size=6, max_size=6),
)
def test_groebner_and_relations_agree(features, counts):
    enclosure = make_enclosure(features, counts=counts[: len(features)])
    if enclosure.face.degrees_of_freedom:
        last = len(features) - 1
        expected = compute_minimal_polynomial(solve_by_relations(enclosure), last)
        assert compute_minimal_polynomial(solve_by_groebner(enclosure), last) == expected
