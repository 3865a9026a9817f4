"""The exact maximum-entropy distribution: certified digits first, then algebraic numbers."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from jaxent.algebra.inputs import (
    ExactArrayLike,
    parse_model,
    parse_rational_array,
    parse_targets,
    parse_weights,
)
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.proof.representation import Representation
from jaxent.algebra.solving.certified_numbers import Probability, Theta
from jaxent.algebra.solving.preprocessing import compute_initial_bounds, find_support
from jaxent.algebra.solving.strategies.groebner import solve_by_groebner
from jaxent.algebra.solving.strategies.monodromy import solve_by_monodromy
from jaxent.algebra.solving.strategies.relations import solve_by_relations
from jaxent.algebra.solving.strategies.univariate import solve_univariate
from jaxent.algebra.systems import implicit
from jaxent.algebra.timeout import DEFAULT_TIMEOUT_SECONDS, BudgetError, Deadline
from jaxent.algebra.toric.face import Face
from jaxent.algebra.toric.margins import Margins, margin_features


class BudgetWarning(UserWarning):
    """`solve` found no exact solution before its timeout, and returned only certified digits.

    Example:
        >>> import warnings
        >>> from jaxent import algebra
        >>> with warnings.catch_warnings(action="ignore", category=algebra.BudgetWarning):
        ...     algebra.solve([0, 1, 2], "1/2", budget=1e-9).exact
        False
    """


@dataclass(frozen=True, repr=False, eq=False)
class ExactSolution:
    """A maximum-entropy distribution, with `probs ∝ support · prior · Π theta^features`.

    Attributes:
        probs: Each state's probability.
        theta: exp(λ) for each feature. If the multipliers λ are not unique, they are those of
            minimum norm.
        support: For each state, whether its probability is positive.
        representation: The verified algebraic form of the positive probabilities, or None if the
            search did not find it.
        route: The strategy that found `representation`: `"groebner"`, `"relations"`,
            `"univariate"` or `"monodromy"`. None if there is no representation.
        message: A description of how the search ended.

    Example:
        >>> from jaxent import algebra
        >>> solution = algebra.solve([0, 1, 2], 2)
        >>> solution.exact, solution.support
        (True, (False, False, True))
    """

    probs: tuple[Probability, ...]
    theta: tuple[Theta, ...]
    support: tuple[bool, ...]
    representation: Representation | None
    route: str | None
    message: str

    @property
    def exact(self) -> bool:
        """Whether the probabilities are available as algebraic numbers, and not only as digits."""
        return self.representation is not None

    def __repr__(self) -> str:
        entries = [*map(repr, self.probs[:6]), *["…"] * (len(self.probs) > 6)]
        return f"ExactSolution(probs=[{', '.join(entries)}])\n{self.message}"


def solve(
    features: ExactArrayLike,
    targets: ExactArrayLike | None = None,
    prior: ExactArrayLike | None = None,
    *,
    counts: ExactArrayLike | None = None,
    budget: float | None = DEFAULT_TIMEOUT_SECONDS,
) -> ExactSolution:
    """Compute exactly the distribution closest to `prior` whose feature means equal `targets`.

    All numbers must be exact: integers, `Fraction` or `Decimal` objects, or strings such as
    `"9/2"`. Floats are rejected.

    Args:
        features: Exact numbers, shape `(states, features)`, or `(states,)` for one feature.
        targets: The mean of each feature, shape `(features,)`, or a scalar for one feature.
        prior: A non-negative weight for each state. Uniform by default.
        counts: The number of observations of each state, whose means replace `targets`.
        budget: The timeout in seconds, or None for no limit. If it expires, the search for
            algebraic numbers stops with a `BudgetWarning`. Pass 0 to compute only certified
            digits, with no warning.

    Returns:
        The solution. Its digits are certified even if the timeout expired.

    Raises:
        InfeasibleError: If no distribution satisfies the targets.
        ValueError: If an argument contains a float or has the wrong shape.

    Example:
        >>> from jaxent import algebra
        >>> solution = algebra.solve([1, 2, 3, 4, 5, 6], "9/2")
        >>> solution.probs[0].digits(20)
        '0.054353167826491518069'
        >>> solution.probs[0].minimal_polynomial
        (41472, -89856, 76896, -31872, 5990, -243)

    References:
        Dukkipati, "Towards algebraic methods for maximum entropy estimation", 2008,
        arXiv:0804.1083.
    """
    deadline = Deadline(budget)
    model = parse_model(features, prior)
    scaled_targets = parse_targets(model, targets, counts)
    states = range(len(model.features))
    observed = None if counts is None else parse_weights(counts, len(states), "counts")
    support = find_support(model, scaled_targets, observed)
    bounds = compute_initial_bounds(model, scaled_targets, support)
    representation, strategy_name, message = _find_representation(bounds.enclosure, deadline)
    if representation is None and budget != 0:
        warnings.warn(message, BudgetWarning, stacklevel=2)
    support_indices = {state: index for index, state in enumerate(support)}
    return ExactSolution(
        probs=tuple(
            Probability(bounds, support_indices.get(state), representation, message, budget)
            for state in states
        ),
        theta=tuple(Theta(bounds, feature) for feature in range(len(scaled_targets))),
        support=tuple(state in support_indices for state in states),
        representation=representation,
        route=strategy_name,
        message=message,
    )


def solve_table(
    counts: ExactArrayLike,
    margins: Margins,
    prior: ExactArrayLike | None = None,
    *,
    budget: float | None = DEFAULT_TIMEOUT_SECONDS,
) -> ExactSolution:
    """Fit a log-linear model to a contingency table exactly.

    Args:
        counts: The table, as non-negative exact numbers.
        margins: The axes of each margin to preserve, such as `[(0, 1), (0, 2), (1, 2)]`.
        prior: A non-negative weight for each cell, where 0 marks a structural zero.
        budget: The timeout in seconds, as for `solve`.

    Returns:
        The solution, whose states are the table's cells in row-major order.

    Raises:
        InfeasibleError: If no table with the structural zeros of `prior` has these margins.

    Example:
        >>> from jaxent import algebra
        >>> algebra.solve_table([[3, 1], [1, 1]], margins=[0, 1]).probs
        (4/9, 2/9, 2/9, 1/9)
    """
    table = parse_rational_array(counts, "counts")
    return solve(margin_features(table.shape, margins), prior=prior, counts=table, budget=budget)


class _Strategy(NamedTuple):
    name: str
    function: Callable[[Enclosure], Representation | None]
    max_seconds: float


def _list_strategies(face: Face, timeout_seconds: float) -> list[_Strategy]:
    """Return the strategies that apply to `face`, cheapest first."""
    strategies = []
    if 0 < face.degrees_of_freedom <= implicit.MAX_DEGREES_OF_FREEDOM:
        strategies.append(_Strategy("groebner", solve_by_groebner, implicit.TIMEOUT_SECONDS))
    solve_low_degree = partial(solve_by_relations, low_degree_only=True)
    strategies.append(_Strategy("relations", solve_low_degree, timeout_seconds))
    if face.dimension == 1:
        strategies.append(_Strategy("univariate", solve_univariate, timeout_seconds))
    strategies.append(_Strategy("monodromy", solve_by_monodromy, 0.85 * timeout_seconds))
    strategies.append(_Strategy("relations", solve_by_relations, timeout_seconds))
    return strategies


def _find_representation(
    enclosure: Enclosure, deadline: Deadline
) -> tuple[Representation | None, str | None, str]:
    """Return the first result of a strategy, that strategy's name, and a status message."""
    for name, function, max_seconds in _list_strategies(enclosure.face, deadline.timeout_seconds):
        # If a strategy exceeds its time or memory, continue with the next.
        with contextlib.suppress(BudgetError, MemoryError, OverflowError):
            if result := deadline.run(function, enclosure, max_seconds=max_seconds):
                return result, name, f"Proved exactly, in a field of degree {result.degree}."
    if deadline.timeout_seconds == 0:
        return None, None, "Digits are certified. The exact search was skipped because budget is 0."
    reason = f"The timeout of {deadline.timeout_seconds:g} s expired"
    if deadline.remaining_seconds:
        reason = "Memory was exhausted"
    return None, None, f"{reason} before an exact solution was found. Digits are certified."
