"""The maximum-likelihood degree: the number of complex solutions for generic targets."""

import contextlib
import random
from dataclasses import dataclass

from flint import fmpq

from jaxent.algebra.inputs import ExactArrayLike, parse_model
from jaxent.algebra.systems import implicit
from jaxent.algebra.systems.homotopy import MonodromySearch
from jaxent.algebra.timeout import DEFAULT_TIMEOUT_SECONDS, BudgetError, Deadline, run_interruptibly
from jaxent.algebra.toric.face import Face, restrict_to_face

# The monodromy search stops after this many consecutive loops that find no new root.
MAX_STALLED_LOOPS = 16


@dataclass(frozen=True)
class MLDegree:
    """The result of `ml_degree`. `int(result)` is its `value`.

    Attributes:
        value: The number of complex solutions.
        certainty: `"proved"` if `value` comes from a formula, `"probable"` if it is an exact count
            at random targets, or `"lower bound"` if it is the count from a numerical search.

    Example:
        >>> from jaxent import algebra
        >>> degree = algebra.ml_degree([1, 2, 3, 4, 5, 6])
        >>> int(degree), degree.certainty
        (5, 'proved')
    """

    value: int
    certainty: str

    def __index__(self) -> int:
        return self.value


def ml_degree(
    features: ExactArrayLike,
    prior: ExactArrayLike | None = None,
    *,
    budget: float | None = DEFAULT_TIMEOUT_SECONDS,
) -> MLDegree:
    """Compute the maximum-likelihood (ML) degree of a model.

    This is the number of complex distributions of the model that satisfy generic targets. It is an
    upper bound on the algebraic degree of each probability from `solve`.

    Args:
        features: Exact numbers, shape `(states, features)`, or `(states,)` for one feature.
        prior: A non-negative weight for each state. Uniform by default.
        budget: The timeout in seconds, or None for no limit. If it expires, the result is the
            lower bound reached so far.

    Returns:
        The degree and its certainty.

    Example:
        >>> from jaxent import algebra
        >>> algebra.ml_degree([0, 1, 2, 3, 4])
        MLDegree(value=4, certainty='proved')
        >>> algebra.ml_degree([0, 1, 2, 3, 4], prior=[1, 4, 6, 4, 1])
        MLDegree(value=1, certainty='proved')

    References:
        Catanese, Hoşten, Khetan and Sturmfels, "The maximum likelihood degree", American Journal
        of Mathematics, 2006.
    """
    deadline, rng = Deadline(budget), random.Random(0)
    model = parse_model(features, prior)
    counts = [fmpq(rng.randint(1, 2**20) if weight > 0 else 0) for weight in model.prior]
    face = run_interruptibly(
        model.operation_count, restrict_to_face, model, model.compute_means(counts), model.support
    )
    if face.degrees_of_freedom == 0 or face.dimension == 0:
        return MLDegree(1, "proved")
    with contextlib.suppress(BudgetError, MemoryError, OverflowError):
        if face.dimension == 1:
            return MLDegree(deadline.run(_count_poles, face), "proved")
        if face.degrees_of_freedom <= implicit.MAX_DEGREES_OF_FREEDOM and (
            count := deadline.run(_count_solutions, face, max_seconds=implicit.TIMEOUT_SECONDS)
        ):
            return MLDegree(count, "probable")
    search = MonodromySearch(face)
    with contextlib.suppress(BudgetError):
        # Each worker call runs one loop, so a timeout loses only the last loop's roots.
        while search.stalled_loop_count < MAX_STALLED_LOOPS:
            search = deadline.run(_advance_search, search)
    return MLDegree(max(len(search.roots), 1), "lower bound")


def _count_poles(face: Face) -> int:
    """Count the distinct roots of Z, which is the degree of a single feature's mean θZ′/Z."""
    _, normaliser = face.build_univariate_normaliser()
    return normaliser.degree() - normaliser.gcd(normaliser.derivative()).degree()


def _count_solutions(face: Face) -> int | None:
    """Count the solutions of the implicit form, or return None if its Gröbner basis fails."""
    quotient = implicit.build_implicit_form(face).compute_quotient()
    return len(quotient.standard_monomials) if quotient else None


def _advance_search(search: MonodromySearch) -> MonodromySearch:
    search.run_loop()
    return search
