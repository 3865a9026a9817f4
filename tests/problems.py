"""Small problems, and random ones whose solutions are known by construction."""

import itertools

import numpy as np

FACES = np.arange(1.0, 7.0)
DIE_MULTIPLIER = 0.37104894
_WEIGHTS = np.array([1, 2, 3, 5, 4, 2]) / 17
MOMENTS = np.column_stack([FACES, FACES**2])
MOMENT_TARGETS = _WEIGHTS @ MOMENTS

_CELLS = list(itertools.product((0, 1), repeat=3))
MARGINS = np.array(
    [
        [
            (cell[a], cell[b]) == levels
            for a, b in itertools.combinations(range(3), 2)
            for levels in itertools.product((0, 1), repeat=2)
        ]
        for cell in _CELLS
    ],
    float,
)
MARGIN_TARGETS = np.array([30, 5, 7, 20, 4, 11, 9, 40]) / 126 @ MARGINS

STATES, FEATURES = 24, 4


def compute_tilted_probs(features, params, prior=1.0):
    scores = features @ params
    weights = prior * np.exp(scores - scores.max())
    return weights / weights.sum()


def make_interior_problem(seed, states=STATES, count=FEATURES, signed=False):
    """Return the features, targets, prior and solution of a random interior problem."""
    rng = np.random.default_rng(seed)
    features = rng.random((states, count)) - 0.5 * signed
    prior = rng.uniform(0.2, 1, states)
    probs = compute_tilted_probs(features, rng.normal(size=count), prior)
    return features, probs @ features, prior, probs


def make_boundary_problem(seed, states=STATES, count=FEATURES):
    """Return the same for a problem on a face of random dimension, and an outward normal.

    The features are rotated, so that no target is at the extreme of its own feature.
    """
    rng = np.random.default_rng(seed)
    codimension, face_size = rng.integers(1, count + 1), rng.integers(1, states // 2)
    features = rng.normal(size=(states, count))
    features[:, :codimension] = -rng.exponential(size=(states, codimension)) - 1e-3
    features[face_size:, 1:codimension] *= rng.random((states - face_size, codimension - 1)) < 0.7
    features[:face_size, :codimension] = 0
    prior = rng.uniform(0.2, 1, states)
    probs = compute_tilted_probs(
        features, rng.normal(size=count), prior * (np.arange(states) < face_size)
    )
    rotation = np.linalg.qr(rng.normal(size=(count, count)))[0]
    order = rng.permutation(states)
    features, prior, probs = (features @ rotation)[order], prior[order], probs[order]
    return features, probs @ features, prior, probs, rotation[0]


def rescale_problem(seed, features, targets):
    """Offset each feature, and scale it by a signed factor between 1e-9 and 1e9."""
    rng = np.random.default_rng(seed)
    count = len(targets)
    scales = rng.choice([-1, 1], count) * 10 ** rng.uniform(-9, 9, count)
    offsets = rng.normal(size=count) * 10 ** rng.uniform(-1, 3, count)
    return (features + offsets) * scales, (targets + offsets) * scales


def compute_covariance(features, probs):
    centred = features - probs @ features
    return (centred.T * probs) @ centred
