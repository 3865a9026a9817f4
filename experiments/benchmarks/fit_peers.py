"""Peer implementations of a dense fit: hand-written NumPy and JAX, and other packages.

Each solver takes features and targets, and returns probabilities.
"""

import numpy as np
from scipy.optimize import minimize

from jaxent.typing import Array

TOL = 1e-8


def compute_residual(features: np.ndarray, targets: np.ndarray, probs: Array) -> float:
    """Return the largest error of any constraint, as a fraction of its feature's range."""
    return np.max(np.abs(probs @ features - targets) / np.ptp(features, axis=0))


def softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def solve_numpy_newton(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Run undamped Newton without checks, with a symmetric product for the Hessian."""
    params, limit = np.zeros(len(targets)), TOL * np.ptp(features, axis=0)
    weighted = np.empty_like(features)
    for _ in range(100):
        probs = softmax(features @ params)
        means = probs @ features
        if np.all(np.abs(means - targets) <= limit):
            break
        np.multiply(features, np.sqrt(probs)[:, None], out=weighted)
        params -= np.linalg.solve(weighted.T @ weighted - np.outer(means, means), means - targets)
    return probs


def batched_numpy_newton(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Run Newton on a batch, with one product for all Hessians, dropping converged elements."""
    feature_count, limit = features.shape[1], TOL * np.ptp(features, axis=0)
    products = (features[:, :, None] * features[:, None]).reshape(len(features), -1)
    results, active = np.empty((len(targets), len(features))), np.arange(len(targets))
    params = np.zeros_like(targets)
    for _ in range(100):
        probs = softmax(params @ features.T)
        means = probs @ features
        is_unconverged = np.any(np.abs(means - targets[active]) > limit, axis=1)
        if not is_unconverged.all():
            results[active[~is_unconverged]] = probs[~is_unconverged]
            active, params, probs, means = (
                active[is_unconverged],
                params[is_unconverged],
                probs[is_unconverged],
                means[is_unconverged],
            )
        if not len(active):
            break
        hessians = (probs @ products).reshape(-1, feature_count, feature_count) - means[
            :, :, None
        ] * means[:, None]
        params -= np.linalg.solve(hessians, (means - targets[active])[..., None])[..., 0]
    return results


def solve_batch_unguarded(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Run `batched_numpy_newton` with an in-place softmax that has no guard against overflow."""
    feature_count, limit = features.shape[1], TOL * np.ptp(features, axis=0)
    rows, columns = np.triu_indices(feature_count)
    pair_indices = np.empty((feature_count, feature_count), int)
    pair_indices[rows, columns] = pair_indices[columns, rows] = np.arange(len(rows))
    terms = np.column_stack([np.ones(len(features)), features])
    products = features[:, rows] * features[:, columns]
    results, active = np.empty((len(targets), len(features))), np.arange(len(targets))
    params = np.zeros_like(targets)
    for _ in range(100):
        weights = params @ features.T
        sums = np.exp(weights, out=weights) @ terms
        means = sums[:, 1:] / sums[:, :1]
        is_done = np.all(np.abs(means - targets[active]) <= limit, axis=1)
        if is_done.any():
            results[active[is_done]] = weights[is_done] / sums[is_done, :1]
            state = active, params, weights, sums, means
            active, params, weights, sums, means = (array[~is_done] for array in state)
        if not len(active):
            break
        hessians = (weights @ products / sums[:, :1])[:, pair_indices]
        hessians -= means[:, :, None] * means[:, None]
        params -= np.linalg.solve(hessians, (means - targets[active])[..., None])[..., 0]
    return results


def solve_batch_by_gis(
    features: np.ndarray, targets: np.ndarray, drops_finished: bool = False
) -> np.ndarray:
    """Run GIS on all batch elements at once. `features` must be non-negative."""
    limit, step_size = TOL * np.ptp(features, axis=0), 1 / features.sum(axis=1).max()
    results, active = np.empty((len(targets), len(features))), np.arange(len(targets))
    params = np.zeros_like(targets)
    while len(active):
        probs = softmax(params @ features.T)
        means = probs @ features
        params += step_size * np.log(targets / means)
        is_done = np.all(np.abs(means - targets) <= limit, axis=1)
        if is_done.any() if drops_finished else is_done.all():
            results[active[is_done]] = probs[is_done]
            active, params, targets = active[~is_done], params[~is_done], targets[~is_done]
    return results


def solve_scipy_lbfgs(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    def compute_dual_and_gradient(params: np.ndarray) -> tuple[float, np.ndarray]:
        scores = features @ params
        max_score = scores.max()
        weights = np.exp(scores - max_score)
        total = weights.sum()
        return max_score + np.log(total) - params @ targets, weights @ features / total - targets

    options = {"gtol": TOL * np.ptp(features, axis=0).min(), "ftol": 0, "maxcor": 20}
    result = minimize(
        compute_dual_and_gradient,
        np.zeros(len(targets)),
        jac=True,
        method="L-BFGS-B",
        options=options,
    )
    return softmax(features @ result.x)


def solve_bare_jax_newton(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Run Newton with no checks, line search or status: a lower bound on JAX's compile time."""
    import jax
    import jax.numpy as jnp

    def solve(features: jax.Array, targets: jax.Array) -> jax.Array:
        def compute_moments(params: jax.Array) -> tuple[jax.Array, jax.Array]:
            probs = jax.nn.softmax(features @ params)
            return probs, probs @ features

        def step(params: jax.Array) -> jax.Array:
            probs, means = compute_moments(params)
            hessian = (features.T * probs) @ features - jnp.outer(means, means)
            return params - jnp.linalg.solve(hessian, means - targets)

        def is_unconverged(params: jax.Array) -> jax.Array:
            return jnp.abs(compute_moments(params)[1] - targets).max() > TOL / 2

        return compute_moments(jax.lax.while_loop(is_unconverged, step, jnp.zeros_like(targets)))[0]

    with jax.enable_x64(True):
        return np.array(jax.jit(solve)(features, targets))


def solve_maxentropy(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Run BFGS on standardised features, the package's fastest configuration for these jobs."""
    import maxentropy

    mean, deviation = features.mean(axis=0), features.std(axis=0)
    model = maxentropy.Model(((features - mean) / deviation).T, np.arange(len(features)))
    model.algorithm, model.tol = "BFGS", TOL * (np.ptp(features, axis=0) / deviation).min()
    model.fit((targets - mean) / deviation)
    return model.probdist()


def solve_empirical_calibration(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    import empirical_calibration as package

    entropy = package.Objective.ENTROPY
    return package.calibrate(features, targets[None], autoscale=True, objective=entropy)[0]


def compute_numpy_rate(features: np.ndarray, targets: np.ndarray) -> float:
    """Compute the rate of GIS from its closed form. `features` must be non-negative."""
    probs = solve_numpy_newton(features, targets)
    scaled = np.sqrt(probs)[:, None] * (features - targets) / np.sqrt(targets)
    return 1 - np.linalg.eigvalsh(scaled.T @ scaled)[0] / features.sum(axis=1).max()
