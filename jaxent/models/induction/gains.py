"""The gain of a candidate: the most that its multiplier alone can add to the log-likelihood.

For a candidate g with sample mean T and penalty R, under the current probabilities q, the gain is

    max over α of   α T − log Σ q exp(α g) − R(α)

Solving for α takes several exponentials of each entry. An upper bound takes only three sums, and
shows that most candidates cannot be the best. So all are bounded, and only the rest are solved for.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import xlog1py

from jaxent.execution.batch import take_rows
from jaxent.execution.compile import CompilerOptions, call_compiled
from jaxent.linalg.roots import find_increasing_root
from jaxent.models.induction.columns import Columns
from jaxent.problem.shapes import FeatureMask, FeatureVector, FloatScalar, StateVector
from jaxent.typing import Array

# One call solves for a block of candidates with about this many entries, within these limits.
_BLOCK_ENTRIES, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 2**14, 2, 256
_MAX_LOG_WEIGHT = 300
# Gains within this fraction of the largest are tied with it.
_TIE_FRACTION = 1e-9
# A bound allows for round-off: in a variance relative to the second moment, in a sum of
# probabilities, and relative to its own value.
_VARIANCE_ERROR, _MASS_ERROR, _BOUND_ERROR = 1e-12, 1e-10, 1e-6


class Constraints(NamedTuple):
    """The sample mean of each candidate, and the fields of its `Penalty`, with 0 for None."""

    targets: FeatureVector
    ridge: FeatureVector
    below: FeatureVector
    above: FeatureVector


def find_best_candidate(
    columns: Columns,
    constraints: Constraints,
    probs: StateVector,
    is_available: FeatureMask,
    min_gain: float,
) -> tuple[int, float] | None:
    """Return the index and the gain of the best available candidate, the first of any that tie.

    Returns None if no gain exceeds `min_gain`.
    """
    bounds = np.where(is_available, compute_gain_bounds(columns, constraints, probs), -np.inf)
    queue, gains = np.argsort(-bounds, kind="stable"), np.full(len(bounds), -np.inf)
    block_size = int(np.clip(_BLOCK_ENTRIES // len(probs), _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE))
    max_gain = min_gain
    while len(queue := queue[bounds[queue] * (1 + _BOUND_ERROR) > max_gain]):
        # A short block is filled by repetition, so that every call has the same shape.
        block, queue = np.resize(queue, block_size), queue[block_size:]
        gains[block] = compute_gains(columns.take(block), take_rows(constraints, block), probs)
        max_gain = max(max_gain, gains[block].max())
    if max_gain <= min_gain:
        return None
    index = int(np.argmax(gains >= max_gain * (1 - _TIE_FRACTION)))
    return index, float(gains[index])


def compute_gain_bounds(
    columns: Columns, constraints: Constraints, probs: StateVector
) -> FeatureVector:
    """Compute an upper bound on the gain of every candidate. It may be infinite.

    Each bound is the gain under a distribution of g on two points, whose moment-generating function
    is at most the true one.
    """
    first, second, non_zero_mass = columns.compute_statistics(probs)
    variances = np.maximum(second * (1 - _VARIANCE_ERROR) - first**2, 0)
    # An L1 weight has the effect of moving the target towards the mean. An L2 weight only lowers
    # the gain.
    errors = first - (constraints.targets - columns.origin)
    errors = errors - np.clip(errors, -constraints.below, constraints.above)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        # Given the mean and the variance, the extremal distribution has one point at the end of the
        # range that is on the other side of the mean from the target.
        distances = np.abs(np.where(errors < 0, columns.low, columns.high) - columns.origin - first)
        masses = distances**2 / (distances**2 + variances), variances / (distances**2 + variances)
        by_variance = _compute_binary_gain(*masses, np.abs(errors) / distances)
        # By Jensen's inequality, all the non-zero values can be merged at their mean.
        mass = np.minimum(non_zero_mass + _MASS_ERROR, 1)
        changes = -errors / (first + columns.origin)
        by_zeros = _compute_binary_gain(mass, 1 - mass, np.where(changes < 0, changes, np.nan))
    bounds = np.fmin(np.fmin(by_variance, by_zeros), np.inf)
    # As in a fit, a candidate that varies only by round-off is a constant.
    round_off = 4 * np.finfo(float).eps * np.maximum(-columns.low, columns.high)
    return np.where((errors != 0) & (columns.high - columns.low > round_off), bounds, 0)


def compute_gains(columns: np.ndarray, constraints: Constraints, probs: StateVector) -> np.ndarray:
    """Compute the gain of each row of `columns`, in one batched call."""
    arguments = columns, constraints, probs
    return np.asarray(call_compiled(_compute_block_gains, CompilerOptions.QUICK, *arguments))


def _compute_binary_gain(
    mass: FeatureVector, other_mass: FeatureVector, relative_change: FeatureVector
) -> FeatureVector:
    """Compute the divergence from changing one of two masses, or NaN if either becomes negative."""
    change = mass * relative_change
    other_term = xlog1py(other_mass - change, -change / other_mass)
    return xlog1py(mass + change, relative_change) + other_term


def _compute_block_gains(columns: Array, constraints: Constraints, probs: StateVector) -> Array:
    return jax.vmap(_compute_gain, (0, 0, None))(columns, constraints, probs)


def _compute_gain(column: StateVector, constraint: Constraints, probs: StateVector) -> FloatScalar:
    """Compute the gain of one candidate, whose `constraint` has scalar fields."""
    offsets, has_mass, log_probs = column - constraint.targets, probs > 0, jnp.log(probs)
    error = jnp.sum(probs * offsets)
    allowance = jnp.clip(error, -constraint.below, constraint.above)
    # These values have a target of 0 and a negative mean, so the multiplier is positive.
    values = jnp.sign(allowance - error) * (offsets - allowance)
    max_value = jnp.max(jnp.where(has_mass, values, -jnp.inf))
    # Round-off can leave the target just beyond the range.
    values = jnp.where(has_mass, values - jnp.minimum(max_value, 0), 0)
    # With the target at the end of the range, the multiplier is infinite and the gain is a limit.
    has_root = (error != allowance) & ((max_value > 0) | (constraint.ridge > 0))
    limit_gain = -jnp.log(jnp.sum(jnp.where(values == 0, probs, 0)))
    # The unknown is the logarithm of the multiplier over this guess, so its tolerance is relative.
    guess = jnp.abs(error - allowance) / (jnp.sum(probs * values**2) + constraint.ridge)

    def compute_weights(multiplier: Array) -> Array:
        # At the root no weight exceeds 1. The limit keeps the derivative finite far from it.
        return jnp.exp(jnp.minimum(log_probs + multiplier * values, _MAX_LOG_WEIGHT))

    def compare_gradient_terms(log_factor: Array) -> Array:
        """Return the log-ratio of the positive terms of the gradient to the negative ones."""
        multiplier = guess * jnp.exp(log_factor)
        weights = compute_weights(multiplier)
        positive = jnp.sum(weights * (jnp.maximum(values, 0) + constraint.ridge * multiplier))
        negative = jnp.sum(weights * jnp.maximum(-values, 0))
        return jnp.where(has_root, jnp.log(positive) - jnp.log(negative), log_factor)

    log_factor, _ = find_increasing_root(compare_gradient_terms, jnp.zeros_like(guess))
    multiplier = guess * jnp.exp(log_factor)
    gain = -jnp.log(jnp.sum(compute_weights(multiplier))) - constraint.ridge * multiplier**2 / 2
    return jnp.fmax(jnp.where(has_root, gain, limit_gain), 0)
