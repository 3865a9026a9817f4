"""A maximum-entropy model as a toric variety: parametrisation, ideal and membership test."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from flint import fmpq
from numpy.typing import NDArray

from jaxent.algebra.arithmetic import compute_common_denominator
from jaxent.algebra.inputs import ExactArrayLike, parse_model, parse_rational_array, to_object_array
from jaxent.algebra.proof.representation import Representation, is_log_linear
from jaxent.algebra.solving.certified_numbers import Probability, extract_representation
from jaxent.algebra.sympy_conversion import build_laurent_terms, make_symbols
from jaxent.algebra.timeout import DEFAULT_TIMEOUT_SECONDS, Deadline
from jaxent.algebra.toric.lattice import build_binomial
from jaxent.algebra.toric.markov import compute_markov_basis
from jaxent.algebra.toric.polytope import find_face_states

if TYPE_CHECKING:
    import sympy


@dataclass(frozen=True, repr=False, eq=False)
class ToricIdeal:
    """The ideal of the homogeneous polynomials that vanish on a model, from `toric_ideal`.

    Attributes:
        moves: A minimal Markov basis, shape `(moves, states)`, sorted by degree. Adding a move to
            a table of counts changes neither its total nor the sum of any feature.

    Example:
        >>> from jaxent import algebra
        >>> ideal = algebra.toric_ideal([0, 1, 2], prior=[1, 2, 1])
        >>> ideal.binomials
        [4*p0*p2 - p1**2]
    """

    moves: NDArray[np.int64]
    _prior: Sequence[fmpq]

    @property
    def degrees(self) -> dict[int, int]:
        """The number of generators of each degree."""
        degrees, counts = np.unique(self.moves.clip(min=0).sum(axis=1), return_counts=True)
        return dict(zip(degrees.tolist(), counts.tolist(), strict=True))

    @property
    def variables(self) -> "tuple[sympy.Symbol, ...]":
        """A SymPy symbol for each state's probability."""
        return make_symbols("p", len(self._prior))

    @property
    def binomials(self) -> "list[sympy.Expr]":
        """A binomial for each move, then the variable of each state whose prior is zero."""
        variables = self.variables
        generators = [build_binomial(move, variables, self._prior) for move in self.moves.tolist()]
        return generators + [p for p, h in zip(variables, self._prior, strict=True) if h == 0]

    def __repr__(self) -> str:
        return f"ToricIdeal(states={len(self._prior)}, moves by degree={self.degrees})"


def toric_ideal(
    features: ExactArrayLike,
    prior: ExactArrayLike | None = None,
    *,
    budget: float | None = DEFAULT_TIMEOUT_SECONDS,
) -> ToricIdeal:
    """Compute the toric ideal of a model, and a minimal Markov basis.

    Args:
        features: Exact numbers, shape `(states, features)`, or `(states,)` for one feature. The
            constant feature is implied.
        prior: A non-negative weight for each state. Uniform by default.
        budget: The timeout in seconds, or None for no limit.

    Returns:
        The ideal, with its generators as integer moves and as SymPy binomials.

    Raises:
        BudgetError: If the timeout expires.

    Example:
        >>> from jaxent import algebra
        >>> independence = algebra.margin_features((2, 2), [0, 1])
        >>> algebra.toric_ideal(independence).moves.tolist()
        [[1, -1, -1, 1]]

    References:
        Sturmfels, "Gröbner Bases and Convex Polytopes", American Mathematical Society, 1996.
    """
    return ToricModel(features, prior).ideal(budget=budget)


class ToricModel:
    """The distributions `p ∝ prior · Π θ^features` with θ > 0, and their limits.

    Args:
        features: Exact numbers, shape `(states, features)`, or `(states,)` for one feature.
        prior: A non-negative weight for each state. Uniform by default.

    Example:
        >>> from jaxent import algebra
        >>> binomial = algebra.ToricModel([0, 1, 2], prior=[1, 2, 1])
        >>> binomial.monomials
        [1, 2*theta0, theta0**2]
        >>> binomial.contains(["1/9", "4/9", "4/9"])
        True
    """

    def __init__(self, features: ExactArrayLike, prior: ExactArrayLike | None = None) -> None:
        self._model = parse_model(features, prior)

    @property
    def theta(self) -> "tuple[sympy.Symbol, ...]":
        """A SymPy symbol for each feature."""
        return make_symbols("theta", len(self._model.scales))

    @property
    def monomials(self) -> "list[sympy.Expr]":
        """Each state's unnormalised mass, its prior times a Laurent monomial in `theta`."""
        model = self._model
        exponents = [list(map(fmpq, row, model.scales)) for row in model.features]
        return build_laurent_terms(exponents, model.prior, self.theta)

    @property
    def parametrisation(self) -> "list[sympy.Expr]":
        """Each state's probability, as a SymPy expression in `theta`."""
        monomials = self.monomials
        normaliser = sum(monomials)
        return [monomial / normaliser for monomial in monomials]

    def ideal(self, *, budget: float | None = DEFAULT_TIMEOUT_SECONDS) -> ToricIdeal:
        """Compute the model's toric ideal.

        Args:
            budget: The timeout in seconds, or None for no limit.

        Returns:
            The ideal, as from `toric_ideal`.

        Raises:
            BudgetError: If the timeout expires.
        """
        model = self._model
        basis = Deadline(budget).run(compute_markov_basis, model.select_rows(model.support))
        if any(abs(entry) >> 62 for move in basis for entry in move):
            raise ValueError("The range of features is so large that a move overflows 64 bits.")
        moves = np.zeros((len(basis), len(model.prior)), dtype=np.int64)
        moves[:, model.support] = np.reshape(basis, (len(basis), len(model.support)))
        moves.flags.writeable = False
        return ToricIdeal(moves, model.prior)

    def contains(
        self,
        probs: ExactArrayLike | Sequence[Probability],
        *,
        limits: bool = True,
        budget: float | None = DEFAULT_TIMEOUT_SECONDS,
    ) -> bool:
        """Test in exact arithmetic whether a distribution belongs to the model.

        Args:
            probs: A rational probability for each state, or the `probs` of an `ExactSolution`.
            limits: Whether to include the model's limit points, which are zero at some states of
                positive prior.
            budget: The timeout in seconds, or None for no limit.

        Returns:
            True if the distribution belongs to the model.

        Raises:
            BudgetError: If the timeout expires, or `probs` is from a solution that is not exact.
        """
        model = self._model
        support, representation = _parse_distribution(probs, len(model.prior))
        if support != model.support:
            # The support of a limit point is all the states of a face, which must then be the
            # smallest face that contains the centroid of the support.
            indicator = [fmpq(int(state in support)) for state in range(len(model.prior))]
            centroid = model.compute_means(indicator)
            face_indices = find_face_states(model.select_rows(model.support), centroid) or []
            if not limits or support != [model.support[index] for index in face_indices]:
                return False
        features, prior = model.select_rows(support), [model.prior[state] for state in support]
        return Deadline(budget).run(is_log_linear, representation, features, prior)

    def __repr__(self) -> str:
        return f"ToricModel(states={len(self._model.prior)}, features={len(self._model.scales)})"


def _parse_distribution(
    probs: ExactArrayLike | Sequence[Probability], state_count: int
) -> tuple[list[int], Representation]:
    """Return the support of `probs`, and a `Representation` of its positive entries."""
    array = to_object_array(probs, "probs")
    if array.ndim == 0 and state_count > 1:
        raise ValueError(
            f"probs must be a sequence of {state_count} probabilities, such as solution.probs, "
            f"not one {type(probs).__name__}."
        )
    entries = list(array.flat)
    if len(entries) != state_count:
        raise ValueError(f"probs has {len(entries)} entries, but there are {state_count} states.")
    if all(isinstance(entry, Probability) for entry in entries):
        return extract_representation(entries)
    values = parse_rational_array(entries, "probs")
    if min(values) < 0 or sum(values) != 1:
        raise ValueError(f"probs must be non-negative and sum to 1. Their sum is {sum(values)}.")
    support = [state for state, value in enumerate(values) if value > 0]
    denominator = compute_common_denominator(list(values))
    numerators = tuple((int(values[state] * denominator),) for state in support)
    # Rationals are represented with f(x) = x, whose root is 0, and constant numerators.
    return support, Representation((1, 0), numerators, denominator, (Fraction(-1), Fraction(1)))
