import itertools
from fractions import Fraction

import networkx
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from jaxent import algebra
from tests.algebra.problems import DIE, EPSILON, NO_THREE_WAY, SQUARE, TWO_MOMENTS


def test_binomials_vanish_on_the_parametrisation():
    model = algebra.ToricModel([-1, 0, 1, 2, 3], [1, 3, "1/2", 2, 0])
    assert model.monomials[0] == 1 / model.theta[0]
    ideal = model.ideal()
    assert ideal.moves.shape == (3, 5)
    point = dict(zip(ideal.variables, model.parametrisation, strict=True))
    assert [sympy.cancel(b.subs(point)) for b in ideal.binomials] == [0] * 4


def test_markov_bases_match_reference_values():
    assert algebra.toric_ideal([0, 1]).moves.shape == (0, 2)
    assert algebra.toric_ideal([0, 1, 1000]).moves.tolist() == [[999, -1000, 1]]
    features = algebra.margin_features((3, 3, 3), NO_THREE_WAY)
    assert algebra.toric_ideal(features).degrees == {4: 27, 6: 54}


@given(st.lists(st.tuples(st.integers(-2, 3), st.integers(0, 1)), min_size=3, max_size=7))
def test_markov_basis_connects_every_fibre_and_is_minimal(features):
    moves, size = algebra.toric_ideal(features).moves, len(features)
    assert not (moves @ np.c_[np.ones(size), features]).any()
    for total in range(1, 6):
        draws = itertools.combinations_with_replacement(range(size), total)
        tables = np.array([np.bincount(draw, minlength=size) for draw in draws])
        graph = networkx.empty_graph(map(tuple, tables))
        for move in moves:
            starts = tables[(tables + move >= 0).all(axis=1)]
            if move.clip(0).sum() == total:
                assert not networkx.has_path(graph, tuple(starts[0]), tuple(starts[0] + move))
            graph.add_edges_from(zip(map(tuple, starts), map(tuple, starts + move), strict=True))
        fibres = np.unique(tables @ features, axis=0)
        assert networkx.number_connected_components(graph) == len(fibres)


def test_contains_decides_membership_exactly():
    model = algebra.ToricModel(SQUARE)
    inside = [Fraction(n, 12) for n in (1, 2, 3, 6)]
    assert model.contains(inside)
    assert not model.contains([inside[0] + EPSILON, inside[1] - EPSILON, *inside[2:]])
    assert model.contains(["1/3", "2/3", 0, 0])
    assert not model.contains(["1/3", "2/3", 0, 0], limits=False)
    assert not algebra.ToricModel(SQUARE, [1, 1, 1, 0]).contains(inside)
    # Some lattice bases vanish here, though the ideal does not.
    assert not algebra.ToricModel(range(4)).contains(["1/2", 0, 0, "1/2"])
    assert not algebra.ToricModel(DIE).contains(algebra.solve(TWO_MOMENTS, ["9/2", 22]).probs)
    with pytest.raises(ValueError, match="sum to 1"):
        model.contains([1, 2, 3, 6])
