"""Problems and helpers that several test files share."""

import itertools
from fractions import Fraction

from jaxent.algebra.arithmetic import get_exact_midpoint
from jaxent.algebra.inputs import parse_model, parse_targets
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.toric.face import restrict_to_face

DIE = [1, 2, 3, 4, 5, 6]
TWO_MOMENTS = [[x, x * x] for x in DIE]
SQUARE = [[0, 0], [1, 0], [0, 1], [1, 1]]
NO_THREE_WAY = [(0, 1), (0, 2), (1, 2)]
EPSILON = Fraction(1, 10**30)


def build_spin_features(variable_count, pairs):
    """Return binary variables and the products of `pairs` of them, for every state."""
    pairs = list(pairs)
    states = itertools.product((0, 1), repeat=variable_count)
    return [[*x, *(x[i] * x[j] for i, j in pairs)] for x in states]


FOUR_CYCLE = build_spin_features(4, [(0, 1), (1, 2), (2, 3), (0, 3)])
CYCLE_COUNTS = [19, 3, 16, 9, 2, 1, 5, 19, 16, 12, 11, 1, 9, 16, 7, 14]


def make_enclosure(features, targets=None, prior=None, counts=None):
    """Return the enclosure of a problem with interior targets, with zero initial multipliers."""
    model = parse_model(features, prior)
    face = restrict_to_face(model, parse_targets(model, targets, counts), model.support)
    return Enclosure(face, [0.0] * face.dimension)


def get_endpoints(ball):
    """Return the exact lower and upper endpoints of an `arb`."""
    midpoint, radius = get_exact_midpoint(ball), get_exact_midpoint(ball.rad())
    return midpoint - radius, midpoint + radius
