"""The Kullback-Csiszár iteration, with each step as the root of one polynomial."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from flint import arb, ctx, fmpq
from numpy.typing import NDArray

from jaxent.algebra.arithmetic import IntegerRows, get_exact_midpoint, to_fraction
from jaxent.algebra.inputs import (
    ExactArrayLike,
    IntegerModel,
    convert_digits_to_bits,
    parse_model,
    parse_targets,
)
from jaxent.algebra.proof.bounds import SolutionBounds
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.solving.certified_numbers import Theta
from jaxent.algebra.solving.preprocessing import find_support
from jaxent.algebra.sympy_conversion import build_polynomial
from jaxent.algebra.systems.equations import clear_denominators
from jaxent.algebra.toric.face import restrict_to_face
from jaxent.validation import validate_integer

if TYPE_CHECKING:
    import sympy


@dataclass(frozen=True, repr=False, eq=False)
class Step:
    """One step of `kullback_csiszar`, the projection onto the constraint of one feature.

    Attributes:
        feature: The index of the feature.
        root: The positive root ζ of `polynomial`. If the target is the feature's minimum or
            maximum, the step instead sets the other states' probabilities to zero, and ζ is 1.
        probs: The distribution after the step, rounded.

    Example:
        >>> from jaxent import algebra
        >>> step = algebra.kullback_csiszar([0, 1, 2], "1/2", sweeps=1).steps[0][0]
        >>> step.polynomial.as_expr(), step.root.digits(4)
        (3*zeta**2 + zeta - 1, '0.4343')
    """

    feature: int
    root: Theta
    probs: tuple[Fraction, ...]
    _exponents: IntegerRows
    _coefficients: Sequence[fmpq]

    @property
    def polynomial(self) -> "sympy.Poly":
        """`Σ_j p_j (a_j − T) ζ^a_j`, with a fractional feature a scaled to integers."""
        import sympy

        terms = clear_denominators(self._exponents, self._coefficients)
        return build_polynomial(terms, [sympy.Symbol("zeta")])

    def __repr__(self) -> str:
        return f"Step(feature={self.feature}, root={self.root})"


@dataclass(frozen=True, repr=False, eq=False)
class Iteration:
    """The history of `kullback_csiszar`. A sweep is one step for each feature.

    Attributes:
        steps: For each sweep, a `Step` for each feature.
        probs: The distribution at the start and after each sweep, shape `(sweeps + 1, states)`.
        params: The multipliers λ at the same points, shape `(sweeps + 1, features)`.

    Example:
        >>> from jaxent import algebra
        >>> algebra.kullback_csiszar([0, 1], "3/4", sweeps=1).probs.tolist()
        [[0.5, 0.5], [0.25, 0.75]]
    """

    steps: tuple[tuple[Step, ...], ...]
    probs: NDArray[np.float64]
    params: NDArray[np.float64]

    def __repr__(self) -> str:
        return f"Iteration(sweeps={len(self.steps)}, params={self.params[-1]})"


def kullback_csiszar(
    features: ExactArrayLike,
    targets: ExactArrayLike | None = None,
    prior: ExactArrayLike | None = None,
    *,
    counts: ExactArrayLike | None = None,
    sweeps: int,
    digits: int = 30,
) -> Iteration:
    """Start from `prior` and project onto each constraint in turn, like the `Sequential` solver.

    The distribution is rounded after each step, because each exact step would multiply its
    algebraic degree.

    Args:
        features: Exact numbers, shape `(states, features)`, or `(states,)` for one feature.
        targets: The mean of each feature.
        prior: A non-negative weight for each state. Uniform by default.
        counts: The number of observations of each state, whose means replace `targets`.
        sweeps: The number of passes over the features.
        digits: The minimum number of significant digits that rounding keeps.

    Returns:
        Every step, and the distribution and the multipliers after each sweep.

    Raises:
        InfeasibleError: If no distribution satisfies the targets.

    Example:
        >>> from jaxent import algebra
        >>> features = [[0, 0], [1, 0], [0, 1], [1, 1]]
        >>> iteration = algebra.kullback_csiszar(features, ["1/2", "3/4"], sweeps=1)
        >>> iteration.probs[-1].tolist()
        [0.125, 0.125, 0.375, 0.375]

    References:
        Csiszár, "I-divergence geometry of probability distributions and minimization problems",
        Annals of Probability, 1975.

        Dukkipati, "Towards algebraic methods for maximum entropy estimation", 2008,
        arXiv:0804.1083, equation 40.
    """
    sweeps = validate_integer(sweeps, "sweeps", 0)
    bits = convert_digits_to_bits(digits)
    model = parse_model(features, prior)
    scaled_targets = parse_targets(model, targets, counts)
    find_support(model, scaled_targets)  # Raises if the targets are infeasible.
    total = sum(model.prior)
    probs = [weight / total for weight in model.prior]
    prob_history, param_history, steps = [probs], [np.zeros(len(scaled_targets))], []
    for _ in range(sweeps):
        sweep_steps, param_updates = [], []
        for feature, target in enumerate(scaled_targets):
            step, probs, param_update = _project_onto_target(model, feature, target, probs, bits)
            sweep_steps.append(step)
            param_updates.append(param_update)
        steps.append(tuple(sweep_steps))
        prob_history.append(probs)
        param_history.append(param_history[-1] + param_updates)
    float_probs = [[float(to_fraction(prob)) for prob in row] for row in prob_history]
    return Iteration(tuple(steps), np.array(float_probs), np.array(param_history))


def _project_onto_target(
    model: IntegerModel, feature: int, target: fmpq, probs: list[fmpq], bits: int
) -> tuple[Step, list[fmpq], float]:
    """Return the step, the new distribution rounded to `bits` bits, and log ζ."""
    exponents = [[row[feature]] for row in model.features]
    step_model = IntegerModel(exponents, (model.scales[feature],), tuple(probs))
    support = find_support(step_model, [target])
    face = restrict_to_face(step_model, [target], support)
    enclosure = Enclosure(face, [0.0] * face.dimension)
    balls = dict(zip(support, enclosure.compute_probs(bits), strict=True))
    with ctx.workprec(bits):
        # Unary plus rounds a ball to the working precision.
        new_probs = [get_exact_midpoint(+balls.get(state, arb(0))) for state in range(len(probs))]
    coefficients = [prob * (a - target) for prob, (a,) in zip(probs, exponents, strict=True)]
    root = Theta(SolutionBounds(enclosure), 0)
    step = Step(feature, root, tuple(map(to_fraction, new_probs)), exponents, coefficients)
    return step, new_probs, float(enclosure.compute_params(bits)[0])
