"""`rate`, and the rescaling and over-relaxation that improve a solver's rate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxent.driver.task import Task
from jaxent.execution.batch import Batch
from jaxent.execution.precision import entry_point, is_traced
from jaxent.execution.tiles import call_in_tiles
from jaxent.fitting.dispatch import call_on_host, map_elements
from jaxent.fitting.inputs import (
    SparseMatrix,
    build_distribution_problem,
    build_single_problem,
    make_task,
)
from jaxent.fitting.padding import pad_states
from jaxent.fitting.solution import Solution
from jaxent.fitting.solve import solve_problem
from jaxent.fitting.statuses import get_collector
from jaxent.fitting.undefined import build_undefined_rate
from jaxent.problem.dual import Dual
from jaxent.problem.families.tree import require_enumerated_states
from jaxent.problem.features.base import Features
from jaxent.problem.penalties import Interval, Penalty
from jaxent.problem.problem import Problem
from jaxent.rates.dense import compute_dense_spectrum
from jaxent.rates.rate import Rate, compute_dense_rate, compute_matrix_free_rate
from jaxent.rates.tuning import find_best_factor, find_best_scales
from jaxent.solvers.accelerator import Relaxed
from jaxent.solvers.base import NoRateError, Solver
from jaxent.solvers.coordinates import Scaled, Transformed
from jaxent.solvers.gis import GIS
from jaxent.solvers.registry import resolve_solver
from jaxent.solvers.scaling import ShiftedFeatures
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_untraced


class _SizeLimit(NamedTuple):
    """The maximum number of features, and of states × features."""

    feature_count: int
    entry_count: int


# Forward differentiation stores one score for each state and feature.
_DEFAULT_DENSE_LIMIT = _SizeLimit(1024, 100_000_000)
_DENSE_LIMIT = _SizeLimit(5000, 2**29)
_SCALING_LIMIT = _SizeLimit(300, 2_000_000)


@entry_point
def rate(
    features: Float[ArrayLike, "*batch states features"] | SparseMatrix | Features | Problem,
    targets: Float[ArrayLike, "*batch features"] | Interval | None = None,
    prior: Float[ArrayLike, "*batch states"] | None = None,
    *,
    solver: Solver | str = "gis",
    penalty: Penalty | None = None,
    matrix_free: bool | None = None,
    on_failure: str = "auto",
) -> Rate:
    """Compute the convergence rate of `solver`, from the Jacobian of its step at the solution.

    Leading axes broadcast as a batch, as in `fit`. At a boundary solution, the result is the rate
    on the support. Unless it is matrix-free, the result is differentiable.

    Args:
        features: The feature matrix, as in `fit`; or a `Problem`, which replaces `features`,
            `targets`, `prior` and `penalty`.
        targets: The expectation of each feature, or an `Interval`.
        prior: Non-negative weights of the states. Uniform by default.
        solver: A scaling solver, Newton, or gradient descent with or without momentum. Any of them
            may be `Scaled` or `Whitened`. The other solvers have no Jacobian at the solution.
        penalty: `L2(weights)`, `L1(weights)` or their sum.
        matrix_free: Whether to compute only the slowest eigenvalue, without forming the Jacobian.
            By default, True for more than 1,024 features or 10⁸ states × features.
        on_failure: What to do if the problem cannot be solved, as in `fit`.

    Returns:
        A `Rate`. Near the solution, each step multiplies the error by its `eigenvalue`.

    Raises:
        InfeasibleError: No distribution has the expectations `targets`.
        ValueError: An argument is malformed, or `solver` has no rate.

    Example:
        >>> import jaxent
        >>> print(jaxent.rate([1, 2, 3, 4, 5, 6], 4.5, solver="gis").eigenvalue.round(4))
        0.9149

    References:
        Liang, Yu and Taft, "Maximum Entropy Models: Convergence Rates and Application in Dynamic
        System Monitoring".
    """
    problem = build_distribution_problem(features, targets, prior, penalty)
    require_untraced(matrix_free, "matrix_free")
    require_untraced(solver, "solver")
    if not isinstance(matrix_free, int | np.bool_ | None):
        raise ValueError(f"matrix_free must be True, False or None, not {matrix_free!r}")
    if matrix_free is not None and not matrix_free:
        _require_within_limit(problem, _DENSE_LIMIT, "rate with matrix_free=False")
    solver = resolve_solver(solver, problem.features)
    solution = solve_problem(problem, on_failure=on_failure)
    try:
        return compute_rate_at(solution, solver, matrix_free)
    except NoRateError:
        if get_collector() is None:
            raise
        return build_undefined_rate(solution)


def prefers_dense_rate(problem: Problem) -> bool:
    """Return True if `rate` forms the full Jacobian by default."""
    return _is_within_limit(problem, _DEFAULT_DENSE_LIMIT)


def compute_rate_at(
    solution: Solution,
    solver: Solver,
    matrix_free: bool | None = None,
    max_products: int | None = None,
) -> Rate:
    """Compute the rate of `solver` at `solution`. `max_products` limits a matrix-free rate."""
    if matrix_free is None:
        matrix_free = not prefers_dense_rate(solution.problem)
    task = make_task(solution.problem, solver).replace(
        init=solution.params,
        support=solution.support,
        pass_limit=None if max_products is None else np.asarray(max_products),
    )
    task = task if is_traced(task) else pad_states(task, Batch(task).size)
    compute_rate = compute_matrix_free_rate if matrix_free else _compute_dense_rate_in_tiles
    return map_elements(compute_rate, task, task.workload)


def _compute_dense_rate_in_tiles(task: Task) -> Rate:
    return call_in_tiles(compute_dense_rate, task.workload, task)


@entry_point
def best_scaling(
    features: Float[ArrayLike, "states features"] | SparseMatrix | Features | Problem,
    targets: Float[ArrayLike, " features"] | None = None,
    prior: Float[ArrayLike, " states"] | None = None,
) -> Scaled:
    """Find the rescaling of the features that gives GIS its fastest rate.

    It takes one problem without a penalty, and cannot run under a JAX transform.

    Args:
        features: The feature matrix, as in `fit`; or a `Problem`, which replaces all three
            arguments. At most 300 features, and 2 × 10⁶ states × features.
        targets: The expectation of each feature.
        prior: Non-negative weights of the states. Uniform by default.

    Returns:
        The solver `Scaled(GIS(), scales)`, to pass to `fit` or `rate`.

    Raises:
        InfeasibleError: No distribution has the expectations `targets`.
        ValueError: The problem is malformed, batched, penalised or too large.

    Example:
        >>> import jaxent
        >>> features, targets = [[1, 0], [0, 100], [0, 0]], [0.2, 30]
        >>> solver = jaxent.best_scaling(features, targets)
        >>> print(jaxent.rate(features, targets).eigenvalue.round(3))
        0.993
        >>> print(jaxent.rate(features, targets, solver=solver).eigenvalue.round(3))
        0.5
    """
    problem = build_single_problem(features, targets, prior, None, "best_scaling")
    require_enumerated_states(problem.family, "best_scaling")
    _require_within_limit(problem, _SCALING_LIMIT, "best_scaling")
    if problem.penalty:
        raise ValueError("best_scaling takes a problem with no penalty and no Interval targets")
    inputs = call_on_host(_compute_scaling_inputs, solve_problem(problem), problem.features)
    return Scaled(GIS(), find_best_scales(*inputs))


@entry_point
def best_relaxation(
    features: Float[ArrayLike, "states features"] | SparseMatrix | Features | Problem,
    targets: Float[ArrayLike, " features"] | Interval | None = None,
    prior: Float[ArrayLike, " states"] | None = None,
    *,
    solver: Solver | str = "gis",
    penalty: Penalty | None = None,
) -> Solver:
    """Find the over-relaxation factor that gives a scaling solver its fastest rate.

    Over-relaxation multiplies each update by a constant factor. This function takes one problem,
    and cannot run under a JAX transform.

    Args:
        features: The feature matrix, as in `fit`; or a `Problem`, which replaces `features`,
            `targets`, `prior` and `penalty`. At most 5,000 features.
        targets: The expectation of each feature, or an `Interval`.
        prior: Non-negative weights of the states. Uniform by default.
        solver: A scaling solver or its name. It may be `Scaled` or `Whitened`.
        penalty: `L2(weights)`, `L1(weights)` or their sum.

    Returns:
        The solver `Relaxed(solver, factor)`, to pass to `fit` or `rate`. If `solver` is `Scaled`
        or `Whitened`, that wrapper stays outermost.

    Raises:
        InfeasibleError: No distribution has the expectations `targets`.
        ValueError: The problem is malformed, batched or too large, or `solver` is not a scaling
            solver.

    Example:
        >>> import jaxent
        >>> solver = jaxent.best_relaxation([1, 2, 3, 4, 5, 6], 4.5)
        >>> print(f"{solver.factor:.2f}")
        11.75
    """
    problem = build_single_problem(features, targets, prior, penalty, "best_relaxation")
    _require_within_limit(problem, _DENSE_LIMIT, "best_relaxation")
    solver = resolve_solver(solver, problem.features)
    base_rate = compute_rate_at(
        solve_problem(problem), _add_relaxation(solver, 1.0), matrix_free=False
    )
    factor = find_best_factor(np.asarray(base_rate.spectrum), float(base_rate.gap))
    return _add_relaxation(solver, factor)


def _add_relaxation(solver: Solver, factor: float) -> Solver:
    """Wrap `solver` in `Relaxed`, inside any change of coordinates."""
    if isinstance(solver, Transformed):
        return solver.replace(solver=_add_relaxation(solver.solver, factor))
    # `Relaxed` itself rejects a solver that is not a scaling solver.
    return Relaxed(solver, factor)  # type: ignore[arg-type]


def _compute_scaling_inputs(
    solution: Solution,
) -> tuple[Float[Array, "features features"], Int[Array, ""], Float[Array, "states features"]]:
    """Compute the arguments of `find_best_scales`.

    Returns:
        The Jacobian of GIS minus the identity, its rank, and the magnitudes of the features after
        the shift that GIS applies.
    """
    problem, params = solution.problem, solution.params
    dual = Dual.from_problem(problem, solution.support)
    spectrum = compute_dense_spectrum(dual, dual.evaluate(params), GIS())
    matrix = jax.vmap(problem.features.get_column, out_axes=1)(np.arange(len(params)))
    magnitudes = jnp.abs(matrix - ShiftedFeatures.from_dual(dual).shift[None])
    magnitudes *= dual.support[:, None].astype(matrix.dtype)
    assert spectrum.increment_jacobian is not None
    return spectrum.increment_jacobian, jnp.isfinite(spectrum.shifts).sum(), magnitudes


def _is_within_limit(problem: Problem, limit: _SizeLimit) -> bool:
    state_count, feature_count = problem.features.shape
    return feature_count <= limit.feature_count and state_count * feature_count <= limit.entry_count


def _require_within_limit(problem: Problem, limit: _SizeLimit, function_name: str) -> None:
    if not _is_within_limit(problem, limit):
        raise ValueError(
            f"{function_name} takes at most {limit.feature_count:,} features and "
            f"{limit.entry_count:,} states × features, but the features have shape "
            f"{problem.features.shape}"
        )
