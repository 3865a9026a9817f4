import numpy as np
from flint import fmpq
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from jaxent.algebra.toric.lattice import take_columns
from jaxent.algebra.toric.polytope import find_conflict, find_face_states

POINT = st.lists(st.integers(0, 2), min_size=3, max_size=3)
DOUBLED_TARGETS = st.lists(st.integers(0, 4), min_size=3, max_size=3)


@settings(max_examples=100)
@given(st.lists(POINT, min_size=1, max_size=9), DOUBLED_TARGETS)
def test_faces_and_conflicts_match_linprog(features, doubled_targets):
    targets = [fmpq(doubled, 2) for doubled in doubled_targets]
    design = np.c_[np.ones(len(features)), features].T
    design_targets = [1, *np.divide(doubled_targets, 2)]
    maxima = [linprog(-row, A_eq=design, b_eq=design_targets) for row in np.eye(len(features))]
    if maxima[0].success:
        assert find_face_states(features, targets) == [
            j for j, r in enumerate(maxima) if r.fun < -1e-9
        ]
        return
    assert find_face_states(features, targets) is None
    direction = find_conflict(features, targets)
    hull_maximum = max(sum(d * row[i] for i, d in direction.items()) for row in features)
    assert sum(d * targets[i] for i, d in direction.items()) > hull_maximum
    for dropped in direction:
        remaining = [i for i in direction if i != dropped]
        assert find_face_states(take_columns(features, remaining), [targets[i] for i in remaining])
