"""The benchmark job for spins: jaxent against Newton's method in NumPy on enumerated features.

Each solver takes the samples and returns the fields followed by the couplings. The peer's matrix
of enumerated features is built beforehand, so that only its solve is compared. Run this file to
check that the solvers agree.
"""

import functools

import numpy as np
from scipy import linalg
from scipy.special import logsumexp, softmax

import jaxent
from jaxent.typing import Array

TOL = 1e-10


def generate_samples(spin_count: int = 16, sample_count: int = 5000, seed: int = 0) -> np.ndarray:
    """Sample exactly from a random pairwise model. The shape is `(sample_count, spin_count)`."""
    rng = np.random.default_rng(seed)
    fields, couplings = (
        rng.normal(0, 0.3, spin_count),
        rng.normal(0, spin_count**-0.5 / 2, (spin_count, spin_count)),
    )
    # Energies are built one spin at a time, so that a large job needs no matrix of features.
    energies = np.zeros(1)
    for spin in range(spin_count):
        field = np.full(1, fields[spin])
        for coupling in couplings[spin, :spin]:
            field = np.add.outer(field, [-coupling, coupling]).ravel()
        energies = (energies[:, None] + np.outer(field, [-1, 1])).ravel()
    return _decode_states(rng.choice(2**spin_count, sample_count, p=softmax(energies)), spin_count)


def solve_jaxent(spins: np.ndarray) -> Array:
    return jaxent.ising(spins, tol=TOL).params


def solve_numpy_newton(spins: np.ndarray) -> np.ndarray:
    features, targets = enumerate_features(spins.shape[1]), _compute_targets(spins)
    params, scores = np.zeros(len(targets)), np.zeros(len(features))
    for _ in range(100):
        log_partition = logsumexp(scores)
        probs = np.exp(scores - log_partition)
        moments = probs @ features
        if np.abs(moments - targets).max() / 2 <= TOL:
            return params
        # In this form BLAS computes only one triangle.
        weighted_features = features * np.sqrt(probs)[:, None]
        hessian = weighted_features.T @ weighted_features - np.outer(moments, moments)
        step = linalg.solve(hessian, targets - moments, assume_a="pos")
        change = features @ step
        while logsumexp(scores + change) - step @ targets > log_partition + 1e-12:
            step, change = step / 2, change / 2
        params, scores = params + step, scores + change
    raise RuntimeError("Newton's method did not converge")


SOLVERS = {"jaxent": solve_jaxent, "NumPy Newton": solve_numpy_newton}


def compute_residual(spins: np.ndarray, params: Array) -> float:
    """Return the largest error of a moment, as a fraction of its range of 2."""
    spin_count = spins.shape[1]
    upper = np.zeros((spin_count, spin_count))
    upper[np.triu_indices(spin_count, 1)] = params[spin_count:]
    blocks = np.array_split(np.arange(2**spin_count), 2 ** max(spin_count - 16, 0))
    total, sums = 0.0, np.zeros(len(params))
    for block in blocks:
        states = _decode_states(block, spin_count)
        weights = np.exp(((params[:spin_count] + states @ upper) * states).sum(axis=1))
        total, sums = total + weights.sum(), sums + _sum_features(states, weights)
    return np.abs(sums / total - _compute_targets(spins)).max() / 2


@functools.cache
def enumerate_features(spin_count: int) -> np.ndarray:
    """Return the feature matrix of all `2**spin_count` states."""
    states, (first, second) = (
        _decode_states(np.arange(2**spin_count), spin_count),
        np.triu_indices(spin_count, 1),
    )
    return np.ascontiguousarray(np.hstack([states, states[:, first] * states[:, second]]))


def _decode_states(indices: np.ndarray, spin_count: int) -> np.ndarray:
    return 2.0 * (indices[:, None] >> np.arange(spin_count)[::-1] & 1) - 1


def _sum_features(spins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    products = spins.T * weights @ spins
    return np.concatenate([weights @ spins, products[np.triu_indices(len(products), 1)]])


def _compute_targets(spins: np.ndarray) -> np.ndarray:
    return _sum_features(spins, np.full(len(spins), 1 / len(spins)))


if __name__ == "__main__":
    sample = generate_samples(spin_count=8)
    results = {name: solve(sample) for name, solve in SOLVERS.items()}
    for name, params in results.items():
        print(f"{name}: residual {compute_residual(sample, params):.1e}")
        np.testing.assert_allclose(params, results["jaxent"], atol=1e-8)
