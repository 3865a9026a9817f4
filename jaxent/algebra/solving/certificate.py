"""A proved bound on the error of a numerical fit."""

import math
from dataclasses import dataclass
from fractions import Fraction

import jax
import numpy as np
from jaxtyping import Float

from jaxent.algebra.inputs import ExactArrayLike
from jaxent.algebra.solving.solution import ExactSolution, solve
from jaxent.fitting.solution import Solution
from jaxent.problem.families.normalised import Normalised
from jaxent.problem.features.dense import Dense
from jaxent.typing import Array

# A float with at most this many significant bits is assumed to be exact. Rounding produces such a
# float about once in 10⁹ times.
MAX_EXACT_MANTISSA_BITS = 23


@dataclass(frozen=True, repr=False, eq=False)
class Certificate:
    """Proved upper bounds on the error of a numerical fit's probabilities, from `certify`.

    Attributes:
        errors: A bound on the absolute error of each probability.
        error: The largest of `errors`.
        total_variation: A bound on half the sum of the absolute errors, and so on the error of
            any event's probability.
        truth: The true distribution, with certified digits only.

    Example:
        >>> import jaxent
        >>> certificate = jaxent.algebra.certify(jaxent.fit([1, 2, 3, 4, 5, 6], 4.5))
        >>> certificate.errors.shape, certificate.truth.probs[0].digits(5)
        ((6,), '0.054353')
    """

    errors: Float[np.ndarray, " states"]
    error: float
    total_variation: float
    truth: ExactSolution

    def __repr__(self) -> str:
        return f"Certificate(error={self.error!r}, total_variation={self.total_variation!r})"


def certify(
    solution: Solution,
    features: ExactArrayLike | None = None,
    targets: ExactArrayLike | None = None,
    prior: ExactArrayLike | None = None,
    *,
    counts: ExactArrayLike | None = None,
) -> Certificate:
    """Bound the error of a result of `jaxent.fit`, relative to the exact solution.

    `solution` stores its problem as floats. They are used if they are integers or short binary
    fractions, such as 3 or 4.5. An argument with any other value, such as 4.1, must be passed
    again as exact numbers.

    Args:
        solution: One result of `jaxent.fit`, with no penalty and no batch axes.
        features: The exact features, as for `solve`. By default those of `solution`.
        targets: The exact targets. By default those of `solution`.
        prior: The exact prior. By default that of `solution`.
        counts: The number of observations of each state, whose means replace `targets`.

    Returns:
        Upper bounds on the errors of `solution.probs`.

    Raises:
        TypeError: If `solution` is not the result of a fit, or is traced.
        ValueError: If `solution` is batched or penalised, or a value in it may have been rounded.

    Example:
        >>> import jaxent
        >>> solution = jaxent.fit([1, 2, 3, 4, 5, 6], 4.1)
        >>> jaxent.algebra.certify(solution, targets="41/10").error < 1e-9
        True
    """
    # The results of some models, such as `fit_samples`, are accepted too.
    if not (hasattr(solution, "probs") and hasattr(solution, "problem")):
        raise TypeError(f"solution must be a result of jaxent.fit, not {type(solution).__name__}.")
    if isinstance(solution.probs, jax.core.Tracer):
        raise TypeError("solution must be concrete. certify cannot run under jit, vmap or grad.")
    probs, problem = np.asarray(solution.probs, dtype=float), solution.problem
    if probs.ndim != 1 or not np.isfinite(probs).all():
        raise ValueError("solution must be one fit with finite probabilities, and not a batch.")
    is_penalised = problem.penalty.ridge is not None or problem.penalty.below is not None
    if type(problem.family) is not Normalised or is_penalised:
        raise ValueError("solution must be a normalised distribution from fit, with no penalty.")
    if features is None:
        if not isinstance(problem.features, Dense):
            raise ValueError("The solution's features are not a dense matrix. Pass features=.")
        features = _convert_exact_floats(problem.features.matrix, "features")
    if targets is None and counts is None:
        targets = _convert_exact_floats(problem.targets, "targets")
    if prior is None:
        weights = np.asarray(problem.prior)
        is_uniform = np.all((weights == 0) | (weights == weights.max()))
        prior = weights > 0 if is_uniform else _convert_exact_floats(weights, "prior")
    truth = solve(features, targets, prior, counts=counts, budget=0)
    if len(truth.probs) != len(probs):
        raise ValueError(f"features has {len(truth.probs)} states; the solution has {len(probs)}.")
    bounds = [
        max(abs(Fraction(prob) - endpoint) for endpoint in true_prob.interval(40))
        for prob, true_prob in zip(probs.tolist(), truth.probs, strict=True)
    ]
    errors = np.array([_round_up(bound) for bound in bounds])
    return Certificate(errors, float(errors.max()), _round_up(sum(bounds) / Fraction(2)), truth)


def _convert_exact_floats(values: Array, name: str) -> np.ndarray:
    """Convert floats to `Fraction`s, or raise `ValueError` if one may have been rounded."""
    floats = np.asarray(values, dtype=float)
    mantissas = np.frexp(floats)[0]
    has_short_mantissa = mantissas * 2**MAX_EXACT_MANTISSA_BITS % 1 == 0
    may_be_rounded = ~(has_short_mantissa | (floats % 1 == 0)) | (np.abs(floats) >= 2**53)
    if may_be_rounded.any():
        raise ValueError(
            f"{name}: {floats[may_be_rounded][0]} may be a rounded float. Pass {name}= to certify, "
            'as integers, Fractions or strings such as "41/10".'
        )
    return np.frompyfunc(Fraction, 1, 1)(floats)


def _round_up(value: Fraction) -> float:
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)
