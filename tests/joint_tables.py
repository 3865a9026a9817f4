"""Small joint tables, and reference results from listing all their states."""

import itertools

import numpy as np
from hypothesis import strategies as st
from scipy.optimize import linprog

CYCLE = ((0, 1), (2, 3), (1, 2), (3, 0))
CYCLE_SHAPE = (2, 3, 2, 2)
TRIANGLE = ((0, 1), (1, 2), (0, 2))

seeds = st.integers(0, 10**6)


def make_table(seed, shape=CYCLE_SHAPE, zero_fraction=0.0):
    rng = np.random.default_rng(seed)
    table = rng.integers(1, 20, shape) * (rng.random(shape) >= zero_fraction)
    table.flat[rng.integers(table.size)] += 1
    return table.astype(float)


def make_hidden_zero_table():
    """Return a table whose two-way marginals are positive, and force two cells to zero."""
    table = np.arange(1.0, 9.0).reshape(2, 2, 2)
    table[0, 0, 0] = table[1, 1, 1] = 0
    return table


def make_scopes(seed, attribute_count):
    """Return a few marginals of one to three attributes, mostly pairs, in random order."""
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(list(itertools.combinations(range(attribute_count), 2)))
    scopes = [rng.permutation(pair) for pair in pairs[: rng.integers(2, attribute_count + 3)]]
    scopes += [rng.permutation(attribute_count)[:order] for order in (1, 3) if rng.random() < 0.3]
    return [tuple(scope.tolist()) for scope in scopes]


def sum_table(table, scope):
    kept = sorted(scope)
    sums = table.sum(tuple(axis for axis in range(table.ndim) if axis not in scope))
    return sums.transpose([kept.index(axis) for axis in scope])


def make_marginals(table, scopes=CYCLE):
    return {scope: sum_table(table, scope) for scope in scopes}


def build_features(shape, scopes):
    """Return the indicators of the marginals' entries, states × features."""
    states = np.indices(shape).reshape(len(shape), -1)
    blocks = []
    for scope in scopes:
        sizes = [shape[axis] for axis in scope]
        blocks.append(np.eye(np.prod(sizes))[np.ravel_multi_index(states[list(scope)], sizes)])
    return np.hstack(blocks)


def fit_by_enumeration(table, scopes, is_allowed):
    """Return the maximum-entropy table: a linear program finds its support, and Newton the rest."""
    features, probs = build_features(table.shape, scopes), table.ravel() / table.sum()
    targets, count = probs @ features, table.size
    result = linprog(
        np.repeat([-1, 0, 0], [count, count, 1]),
        A_eq=np.column_stack([features.T, features.T, -table.ravel() @ features]),
        b_eq=np.zeros(len(targets)),
        bounds=[(0, limit if ok else 0) for limit in (1, None) for ok in is_allowed.flat]
        + [(0, None)],
    )
    support = result.x[:count] > 0.5
    matrix, logits = features[support], np.full(support.sum(), -np.log(support.sum()))
    for _ in range(100):
        masses = np.exp(logits)
        step = matrix @ np.linalg.lstsq((matrix.T * masses) @ matrix, targets - masses @ matrix)[0]
        logits += step / max(np.abs(step).max(), 1)
    joint = np.zeros(count)
    joint[support] = np.exp(logits)
    return joint.reshape(table.shape)


def compute_entropy(probs):
    return -np.sum(probs[probs > 0] * np.log(probs[probs > 0]))
