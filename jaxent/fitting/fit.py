"""`fit`, `project` and `solve`."""

from jaxtyping import Float

from jaxent.execution.precision import entry_point
from jaxent.fitting.inputs import SparseMatrix, build_distribution_problem, build_projection_problem
from jaxent.fitting.solution import Solution
from jaxent.fitting.solve import solve_problem
from jaxent.problem.features.base import Features
from jaxent.problem.penalties import Interval, Penalty
from jaxent.problem.problem import Problem
from jaxent.solvers.base import Solver
from jaxent.typing import ArrayLike


@entry_point
def fit(
    features: Float[ArrayLike, "*batch states features"] | SparseMatrix | Features,
    targets: Float[ArrayLike, "*batch features"] | Interval,
    prior: Float[ArrayLike, "*batch states"] | None = None,
    *,
    solver: Solver | str = "auto",
    penalty: Penalty | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    init: Float[ArrayLike, "*batch features"] | None = None,
    on_failure: str = "auto",
) -> Solution:
    """Find the distribution closest to `prior` whose features have the expectations `targets`.

    The distance is the Kullback-Leibler divergence, so a uniform prior gives the distribution of
    maximum entropy. Leading axes of all the arrays broadcast as a batch. The function works under
    `jax.jit`, `jax.vmap` and `jax.grad`.

    Args:
        features: The value of each feature in each state, shape `(..., states, features)`; or a
            SciPy sparse matrix, or a `Features` object. A 1-D array is one feature, and `targets`
            then has no feature axis.
        targets: The expectation of each feature, shape `(..., features)`; or an `Interval` of two
            such arrays.
        prior: Non-negative weights, shape `(..., states)`, which need not sum to 1. Uniform by
            default.
        solver: A `Solver`, or one of `"gis"`, `"iis"`, `"sequential"`, `"anderson"`, `"squarem"`,
            `"newton"`, `"quasi-newton"`, `"newton-cg"` and `"lbfgs"`. `"auto"` selects one by the
            size and structure of `features`.
        penalty: Regularisation of the multipliers: `L2(weights)`, `L1(weights)` or their sum.
        tol: The maximum error of a constraint, relative to the spread of its feature. By default
            1e-10 in float64 and 1e-5 in float32.
        max_steps: The maximum number of solver steps. The default depends on the solver.
        init: The initial multipliers, shape `(..., features)`. Zero by default.
        on_failure: What a failed fit does. `"raise"` raises an exception, `"nan"` fills its `probs`
            and `params` with NaN, and `"last"` returns its last iterate. `"auto"` is `"raise"` for
            a single problem outside any JAX transform, and `"nan"` otherwise.

    Returns:
        A `Solution`, with the probabilities in `probs` and the Lagrange multipliers in `params`.

    Raises:
        InfeasibleError: No distribution has the expectations `targets`.
        ConvergenceError: The solver stopped before it reached `tol`.
        ValueError: An argument is malformed.

    Example:
        >>> import jaxent
        >>> solution = jaxent.fit([1, 2, 3, 4, 5, 6], 4.5)  # a die whose mean is 4.5
        >>> print(solution.probs.round(3))
        [0.054 0.079 0.114 0.165 0.24  0.347]

    References:
        Jaynes, "Information Theory and Statistical Mechanics", Physical Review 106, 1957.
    """
    problem = build_distribution_problem(features, targets, prior, penalty)
    return solve_problem(problem, solver, tol, max_steps, init, on_failure)


@entry_point
def project(
    matrix: Float[ArrayLike, "*batch constraints unknowns"] | SparseMatrix | Features,
    totals: Float[ArrayLike, "*batch constraints"] | Interval,
    prior: Float[ArrayLike, "*batch unknowns"] | None = None,
    *,
    solver: Solver | str = "auto",
    penalty: Penalty | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    init: Float[ArrayLike, "*batch constraints"] | None = None,
    on_failure: str = "auto",
) -> Solution:
    """Find the non-negative `x` closest to `prior` that satisfies `matrix @ x == totals`.

    Unlike `fit`, it does not constrain the sum of `x`. The distance is the generalised
    Kullback-Leibler divergence, `Σ x log(x / prior) - x + prior`.

    Args:
        matrix: The coefficients, shape `(..., constraints, unknowns)`, or a SciPy sparse matrix.
        totals: The right-hand sides, shape `(..., constraints)`, or an `Interval`.
        prior: Non-negative values in the units of `x`, shape `(..., unknowns)`. Ones by default.
        solver: A `Solver` or its name, as in `fit`.
        penalty: `L2(weights)`, `L1(weights)` or their sum.
        tol: The maximum error of a constraint, relative to the magnitude of its total.
        max_steps: The maximum number of solver steps.
        init: The initial multipliers, shape `(..., constraints)`. Zero by default.
        on_failure: `"auto"`, `"raise"`, `"nan"` or `"last"`, as in `fit`.

    Returns:
        A `Solution`, with the unknowns in `x`.

    Raises:
        InfeasibleError: No non-negative `x` satisfies the constraints.
        ConvergenceError: The solver stopped before it reached `tol`.
        ValueError: An argument is malformed.

    Example:
        >>> import jaxent
        >>> print(jaxent.project([[1, 0, 1], [0, 1, 1]], [6, 6]).x.round(6))
        [2. 2. 4.]

    References:
        Csiszár, "I-Divergence Geometry of Probability Distributions and Minimization Problems",
        Annals of Probability 3, 1975.
    """
    problem = build_projection_problem(matrix, totals, prior, penalty)
    return solve_problem(problem, solver, tol, max_steps, init, on_failure)


@entry_point
def solve(
    problem: Problem,
    *,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    init: Float[ArrayLike, "*batch features"] | None = None,
    on_failure: str = "auto",
) -> Solution:
    """Solve a `Problem`, such as the `problem` of an earlier result.

    Args:
        problem: The problem, or a batch of problems.
        solver: A `Solver` or its name, as in `fit`.
        tol: The maximum relative error of a constraint, as in `fit`.
        max_steps: The maximum number of solver steps.
        init: The initial multipliers, shape `(..., features)`. Zero by default.
        on_failure: `"auto"`, `"raise"`, `"nan"` or `"last"`, as in `fit`.

    Returns:
        A `Solution`.

    Raises:
        InfeasibleError: No solution satisfies the constraints.
        ConvergenceError: The solver stopped before it reached `tol`.
        ValueError: An argument is malformed.

    Example:
        >>> import jaxent
        >>> problem = jaxent.fit([1, 2, 3, 4, 5, 6], 4.5).problem
        >>> print(jaxent.solve(problem.replace(targets=[2.5]), solver="gis").params.round(4))
        [-0.371]
    """
    if not isinstance(problem, Problem):
        raise ValueError(
            "problem must be a jaxent.Problem, such as the .problem of a result, not "
            f"{type(problem).__name__}"
        )
    problem = build_distribution_problem(problem, None, None, None)
    return solve_problem(problem, solver, tol, max_steps, init, on_failure)
