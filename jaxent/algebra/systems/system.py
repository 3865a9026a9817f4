"""The polynomial systems of a maximum-entropy problem, as SymPy objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import sympy
from flint import fmpq

from jaxent.algebra.arithmetic import compute_common_denominator
from jaxent.algebra.inputs import (
    MAX_DEGREE,
    ExactArrayLike,
    IntegerModel,
    parse_model,
    parse_targets,
    parse_weights,
)
from jaxent.algebra.solving.preprocessing import find_support
from jaxent.algebra.sympy_conversion import build_laurent_terms, build_polynomial, make_symbols
from jaxent.algebra.systems.elimination import (
    MONOMIAL_ORDERS,
    compute_complex_solutions,
    compute_saturated_basis,
)
from jaxent.algebra.systems.equations import PolynomialEquations
from jaxent.algebra.timeout import DEFAULT_TIMEOUT_SECONDS, Deadline
from jaxent.algebra.toric.face import restrict_to_face
from jaxent.validation import validate_integer


@dataclass(frozen=True, repr=False, eq=False)
class System:
    """Polynomial equations whose only positive solution gives the maximum-entropy distribution.

    The equations also have extraneous roots, at which a variable or the normaliser Z is zero.
    `saturated`, `groebner` and `solutions` exclude them.

    Attributes:
        kind: `"direct"`, `"dual"`, `"sample-sum"` or `"divergence"`.
        variables: A SymPy symbol for each feature.
        objective: For the kinds `"dual"` and `"sample-sum"`, the function that the positive
            solution minimises. Otherwise None.

    Example:
        >>> from jaxent import algebra
        >>> system = algebra.direct_system([0, 1, 2], "1/2")
        >>> system.solutions(digits=4)
        [(0.4343,), (-0.7676,)]
        >>> system.distribution(digits=4)
        [0.6162, 0.2676, 0.1162]
    """

    kind: str
    variables: tuple[sympy.Symbol, ...]
    objective: sympy.Expr | None
    _equations: PolynomialEquations

    @cached_property
    def equations(self) -> tuple[sympy.Poly, ...]:
        """For each feature, an integer polynomial that must be zero."""
        polynomials = self._equations.polynomials
        return tuple(build_polynomial(terms, self.variables) for terms in polynomials)

    @cached_property
    def saturated(self) -> tuple[sympy.Poly, ...]:
        """`equations` and `s · Z · Π variables − 1`, with a new variable s, for other solvers."""
        variables = (sympy.Symbol("s"), *self.variables)
        polynomials = self._equations.saturated_polynomials
        return tuple(build_polynomial(terms, variables) for terms in polynomials)

    def latex(self) -> str:
        """Format the equations in LaTeX.

        Returns:
            An `aligned` environment with a line for each equation.
        """
        lines = [f"{sympy.latex(equation.as_expr())} &= 0" for equation in self.equations]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def groebner(
        self, order: str = "lex", *, budget: float | None = DEFAULT_TIMEOUT_SECONDS
    ) -> tuple[sympy.Poly, ...]:
        """Compute the reduced Gröbner basis of the system without its extraneous roots.

        Args:
            order: The monomial order: `"lex"`, `"grlex"` or `"grevlex"`.
            budget: The timeout in seconds, or None for no limit.

        Returns:
            Primitive integer polynomials, with the largest leading monomial first.

        Raises:
            BudgetError: If the timeout expires.
        """
        if not isinstance(order, str) or order not in MONOMIAL_ORDERS:
            raise ValueError(f"order must be one of {list(MONOMIAL_ORDERS)}, not {order!r}.")
        basis = Deadline(budget).run(compute_saturated_basis, self._equations, order)
        return tuple(build_polynomial(terms, self.variables) for terms in basis)

    def solutions(
        self, digits: int = 15, *, budget: float | None = DEFAULT_TIMEOUT_SECONDS
    ) -> list[tuple[sympy.Expr, ...]]:
        """Compute every distinct complex solution.

        Args:
            digits: The number of significant digits.
            budget: The timeout in seconds, or None for no limit.

        Returns:
            The values of `variables` at each solution. The positive solution is first, followed by
            the other real ones.

        Raises:
            ValueError: If there are infinitely many solutions.
            BudgetError: If the timeout expires.
        """
        digits = validate_integer(digits, "digits", 1)
        decimal_points = Deadline(budget).run(compute_complex_solutions, self._equations, digits)
        points = [
            tuple(sympy.Float(re, digits) + sympy.I * sympy.Float(im, digits) for re, im in point)
            for point in decimal_points
        ]
        return sorted(points, key=lambda x: (not _is_positive(x), not all(v.is_real for v in x)))

    def distribution(
        self, digits: int = 15, *, budget: float | None = DEFAULT_TIMEOUT_SECONDS
    ) -> list[sympy.Expr]:
        """Compute the distribution at the system's positive solution.

        Args:
            digits: The number of significant digits.
            budget: The timeout in seconds, or None for no limit.

        Returns:
            Each state's probability, as a SymPy number.

        Raises:
            ValueError: If there is no positive solution, or there are infinitely many solutions.
            BudgetError: If the timeout expires.
        """
        points = self.solutions(validate_integer(digits, "digits", 1) + 10, budget=budget)
        if not points or not _is_positive(points[0]):
            raise ValueError(
                "The system has no positive solution, so its targets are on the boundary or "
                "infeasible. For targets on the boundary, build it with reduced=True."
            )
        model = self._equations.model
        masses = build_laurent_terms(model.features, model.prior, points[0])
        return [sympy.N(mass / sum(masses), digits) for mass in masses]

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def __str__(self) -> str:
        return "\n".join(f"{equation.as_expr()} = 0" for equation in self.equations)

    def __repr__(self) -> str:
        return f"System({self.kind}, variables={self.variables})"


def direct_system(
    features: ExactArrayLike,
    targets: ExactArrayLike | None = None,
    prior: ExactArrayLike | None = None,
    *,
    counts: ExactArrayLike | None = None,
    reduced: bool = False,
) -> System:
    """Build the constraints `Σ_j h_j (a_ji − T_i) θ^a_j = 0`, one for each feature i.

    A feature with fractional values is first multiplied by their common denominator.

    Args:
        features: Exact numbers a, shape `(states, features)`, or `(states,)` for one feature.
        targets: The mean T of each feature.
        prior: A non-negative weight h for each state. All 1 by default.
        counts: The number of observations of each state, whose means replace `targets`.
        reduced: Whether to keep only the solution's support, and rewrite the features in a basis
            of their lattice. Each complex distribution then has exactly one θ.

    Returns:
        The system, in the variables θ.

    Example:
        >>> from jaxent import algebra
        >>> print(algebra.direct_system([1, 2, 3, 4, 5, 6], "9/2"))
        3*theta0**5 + theta0**4 - theta0**3 - 3*theta0**2 - 5*theta0 - 7 = 0

    References:
        Dukkipati, "Towards algebraic methods for maximum entropy estimation", 2008,
        arXiv:0804.1083, equation 19.
    """
    return _build_system("direct", _parse_equations(features, targets, prior, counts, reduced))


def divergence_system(
    features: ExactArrayLike,
    targets: ExactArrayLike | None = None,
    prior: ExactArrayLike | None = None,
    *,
    counts: ExactArrayLike | None = None,
    reduced: bool = False,
) -> System:
    """Build the equations of minimum Kullback-Leibler divergence from `prior`.

    They are the equations of `direct_system` with the same arguments.

    Args:
        features: Exact numbers a, shape `(states, features)`, or `(states,)` for one feature.
        targets: The mean T of each feature.
        prior: A non-negative weight h for each state. All 1 by default.
        counts: The number of observations of each state, whose means replace `targets`.
        reduced: Whether to keep only the solution's support, and rewrite the features in a basis
            of their lattice. Each complex distribution then has exactly one θ.

    Returns:
        The system, in the variables θ.

    Example:
        >>> from jaxent import algebra
        >>> print(algebra.divergence_system([0, 1, 2], "1/2", prior=[1, 2, 1]))
        3*theta0**2 + 2*theta0 - 1 = 0

    References:
        Dukkipati, "Towards algebraic methods for maximum entropy estimation", 2008,
        arXiv:0804.1083, equation 39.
    """
    return _build_system("divergence", _parse_equations(features, targets, prior, counts, reduced))


def dual_system(
    features: ExactArrayLike,
    targets: ExactArrayLike | None = None,
    prior: ExactArrayLike | None = None,
    *,
    counts: ExactArrayLike | None = None,
    reduced: bool = False,
) -> System:
    """Build the dual objective `Ψ = Σ_j h_j θ^(a_j − T)` and its stationarity equations.

    The equations are those of `direct_system`. With no `prior`, the minimum of log Ψ is the
    entropy of the solution.

    Args:
        features: Exact numbers a, shape `(states, features)`, or `(states,)` for one feature.
        targets: The mean T of each feature.
        prior: A non-negative weight h for each state. All 1 by default.
        counts: The number of observations of each state, whose means replace `targets`.
        reduced: Whether to keep only the solution's support, and rewrite the features in a basis
            of their lattice. Each complex distribution then has exactly one θ.

    Returns:
        The system, in the variables θ, with Ψ as its `objective`.

    Example:
        >>> from jaxent import algebra
        >>> algebra.dual_system([0, 1, 3], 1).objective
        theta0**2 + 1 + 1/theta0

    References:
        Dukkipati, "Towards algebraic methods for maximum entropy estimation", 2008,
        arXiv:0804.1083, equation 24.
    """
    return _build_system("dual", _parse_equations(features, targets, prior, counts, reduced))


def sample_sum_system(
    features: ExactArrayLike,
    targets: ExactArrayLike | None = None,
    prior: ExactArrayLike | None = None,
    *,
    counts: ExactArrayLike | None = None,
    reduced: bool = False,
    observations: int | None = None,
) -> System:
    """Build the dual with integer exponents, `Σ_j h_j η^(σ − N·a_j)`, and its equations.

    σ = N·T are the feature sums of N observations, and θ = η^−N.

    Args:
        features: Exact numbers a, shape `(states, features)`, or `(states,)` for one feature.
        targets: The mean T of each feature.
        prior: A non-negative weight h for each state. All 1 by default.
        counts: The number of observations of each state, whose means replace `targets`.
        reduced: Whether to keep only the solution's support, and rewrite the features in a basis
            of their lattice. Each complex distribution then has exactly one θ.
        observations: N. By default it is the total of `counts`, or without `counts` the smallest
            N for which every σ is an integer.

    Returns:
        The system, in the variables η, with the dual as its `objective`.

    Raises:
        ValueError: If a sum σ is not an integer.

    Example:
        >>> from jaxent import algebra
        >>> algebra.sample_sum_system([0, 1], counts=[2, 1]).objective
        eta0 + eta0**(-2)

    References:
        Dukkipati, "Towards algebraic methods for maximum entropy estimation", 2008,
        arXiv:0804.1083, equation 33.
    """
    equations = _parse_equations(features, targets, prior, counts, reduced)
    model, feature_count = equations.model, len(equations.targets)
    target_denominator = compute_common_denominator(equations.targets)
    if observations is None:
        observations = target_denominator
        if counts is not None:
            weights = parse_weights(counts, len(model.prior), "counts")
            observations = int(sum(weights) * compute_common_denominator(weights))
    sample_size = validate_integer(observations, "observations", 1)
    if sample_size % target_denominator:
        raise ValueError(
            f"observations must be a multiple of {target_denominator}, not {sample_size}: the "
            "feature sums, observations × targets, are not integers."
        )
    exponents = [[int(-sample_size * a) for a in row] for row in equations.centred_features]
    eta_model = IntegerModel(exponents, (1,) * feature_count, model.prior)
    return _build_system("sample-sum", PolynomialEquations(eta_model, [fmpq(0)] * feature_count))


def _parse_equations(
    features: ExactArrayLike,
    targets: ExactArrayLike | None,
    prior: ExactArrayLike | None,
    counts: ExactArrayLike | None,
    reduced: bool,
) -> PolynomialEquations:
    model = parse_model(features, prior)
    scaled_targets = parse_targets(model, targets, counts)
    if not reduced:
        return PolynomialEquations(model, scaled_targets)
    support = find_support(model, scaled_targets)
    face = restrict_to_face(model, scaled_targets, support)
    # States outside the support keep their indices, with a prior of zero.
    exponents = dict(zip(support, face.exponents, strict=True))
    rows = [exponents.get(state, [0] * face.dimension) for state in range(len(model.prior))]
    weights = tuple(weight * int(state in exponents) for state, weight in enumerate(model.prior))
    reduced_model = IntegerModel(rows, (1,) * face.dimension, weights)
    return PolynomialEquations(reduced_model, face.design_targets[1:])


def _build_system(kind: str, equations: PolynomialEquations) -> System:
    model = equations.model
    if not equations.targets:
        raise ValueError("No feature varies over the support, so the system has no variables.")
    degree = max(max(column) - min(column) for column in zip(*model.features, strict=True))
    if degree > MAX_DEGREE:
        raise ValueError(f"The system has degree {degree:,}; the limit is {MAX_DEGREE:,}.")
    variables = make_symbols("eta" if kind == "sample-sum" else "theta", len(model.scales))
    objective = None
    if kind in ("dual", "sample-sum"):
        terms = build_laurent_terms(equations.centred_features, model.prior, variables)
        objective = sympy.Add(*terms)
    return System(kind, variables, objective, equations)


def _is_positive(point: Sequence[sympy.Expr]) -> bool:
    return all(value.is_positive for value in point)
