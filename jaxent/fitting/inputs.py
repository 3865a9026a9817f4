"""Converts users' arguments to a `Problem` and a `Task`.

Types and shapes are checked here. Values may be traced, so the solver loop checks those.
"""

import math
import sys
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxent.driver.task import Task
from jaxent.execution.batch import Batch
from jaxent.execution.precision import (
    as_device_float,
    as_float,
    get_array_namespace,
    get_working_dtype,
    is_traced,
)
from jaxent.problem.families.base import Family
from jaxent.problem.families.free_total import FreeTotal
from jaxent.problem.families.normalised import Normalised
from jaxent.problem.families.tree import Tree
from jaxent.problem.features.base import Features
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.sparse import Sparse
from jaxent.problem.penalties import Interval, Penalty
from jaxent.problem.problem import Problem
from jaxent.problem.spread import get_default_tol
from jaxent.solvers.anderson import Anderson
from jaxent.solvers.base import Solver
from jaxent.solvers.registry import resolve_solver, select_newton
from jaxent.solvers.tree_sequential import TreeSequential
from jaxent.typing import Array, ArrayLike
from jaxent.validation import broadcast_shapes, require_untraced, validate_integer

PROBE_TOL = 1e-13
"""The tolerance of the task that `make_probe_task` returns."""

# In float64, this is 8 GiB.
_MAX_DENSE_ENTRIES = 2**30
_NO_PENALTY = Penalty()
_TREE_ANDERSON_MEMORY = 10


class SparseMatrix(Protocol):
    """A SciPy sparse matrix or array. Importing SciPy only to name the type would be slow."""

    def tocoo(self) -> Any:
        """Convert to coordinate format."""


FeaturesLike = ArrayLike | SparseMatrix | Features
TargetsLike = ArrayLike | Interval


class ArgumentNames(NamedTuple):
    """The words that error messages use for the parts of a problem."""

    features: str
    targets: str
    state: str
    feature: str


_FIT_NAMES = ArgumentNames("features", "targets", "state", "feature")
_PROJECT_NAMES = ArgumentNames("matrix", "totals", "unknown", "constraint")


def get_argument_names(family: Family) -> ArgumentNames:
    """Return the terms of `fit` for a normalised family, and otherwise those of `project`."""
    return _FIT_NAMES if family.is_normalised else _PROJECT_NAMES


def build_distribution_problem(
    features: FeaturesLike | Problem,
    targets: TargetsLike | None,
    prior: ArrayLike | None,
    penalty: Penalty | None,
) -> Problem:
    """Build the problem for the arguments of `fit`, or validate `features` if it is a `Problem`."""
    if not isinstance(features, Problem):
        if targets is None:
            raise ValueError(
                "targets must be given, unless the first argument is a Problem, such as the "
                ".problem of a result"
            )
        return _assemble_problem(features, targets, prior, Normalised(), penalty)
    if not (targets is None and prior is None and penalty is None):
        raise ValueError(
            "a Problem has its own targets, prior and penalty; change them with problem.replace()"
        )
    source = features
    if not isinstance(source.family, Family):
        raise ValueError(
            "problem.family must be the family of another problem, or the default, not "
            f"{type(source.family).__name__}; pass a penalty as penalty="
        )
    problem = _assemble_problem(
        source.features, source.targets, source.prior, source.family, source.penalty, source.scale
    )
    return jax.tree.map(_cast_to_working_dtype, problem)


def build_single_problem(
    features: FeaturesLike | Problem,
    targets: TargetsLike | None,
    prior: ArrayLike | None,
    penalty: Penalty | None,
    function_name: str,
) -> Problem:
    """Call `build_distribution_problem`, and reject a problem that is batched or traced."""
    problem = build_distribution_problem(features, targets, prior, penalty)
    if is_traced(problem) or Batch(problem).shape:
        raise ValueError(
            f"{function_name} takes one problem, not a batch, and cannot run under jit or vmap"
        )
    return problem


def build_projection_problem(
    matrix: Any, totals: TargetsLike, prior: ArrayLike | None, penalty: Penalty | None
) -> Problem:
    """Build the problem for the arguments of `project`, whose matrix is the features' transpose."""
    if is_sparse(matrix):
        matrix = matrix.T
    elif not isinstance(matrix, Features):
        matrix = _convert_dense(matrix, "matrix")
        matrix = matrix.swapaxes(-1, -2) if matrix.ndim > 1 else matrix
    return _assemble_problem(matrix, totals, prior, FreeTotal(), penalty)


def make_task(
    problem: Problem,
    solver: Solver | str,
    tol: Array | float | None = None,
    max_steps: Array | int | None = None,
    init: ArrayLike | None = None,
) -> Task:
    """Validate the solver's arguments, and replace each None by its default."""
    require_untraced(solver, "solver")
    if isinstance(problem.family, Tree) and isinstance(solver, str) and solver.lower() == "auto":
        cycle = TreeSequential.from_tree(problem.family.get_tree(), problem.penalty)
        solver = Anderson(cycle, _TREE_ANDERSON_MEMORY)
    solver = resolve_solver(solver, problem.features)
    if isinstance(problem.family, Tree) and is_traced(problem):
        # Otherwise XLA would take seconds to evaluate scatters of constants while it compiles.
        features, family = jax.lax.optimization_barrier((problem.features, problem.family))
        problem = problem.replace(features=features, family=family)
    tol = get_working_tol() if tol is None else validate_tol(tol)
    if max_steps is None:
        max_steps = solver.max_steps
    elif not isinstance(max_steps, jax.core.Tracer):
        max_steps = min(validate_integer(max_steps, "max_steps"), 2**31 - 1)
    if init is None:
        return Task(problem, solver, tol, max_steps)
    params = as_device_float(init, "init")
    params = params if params.ndim else params[None]
    _require_last_axis(params, "init", problem.features.shape[1], "feature")
    return Task(problem, solver, tol, max_steps, params)


def make_probe_task(task: Task) -> Task:
    """Return the probe of `task`: the same problem under Newton's method, at a tight tolerance.

    Its outcome classifies most problems that the user's solver could not.
    """
    newton = select_newton(task.problem.features)
    return task.replace(solver=newton, tol=PROBE_TOL, max_steps=newton.max_steps, init=None)


def get_working_tol() -> float:
    """Return the default tolerance for the floating-point type of the current call."""
    return get_default_tol(get_working_dtype())


def validate_tol(tol: Array | float) -> Array | float:
    """Return `tol` as a finite, non-negative float. A traced value is returned unchecked."""
    if (type(tol) is float and 0 <= tol < np.inf) or isinstance(tol, jax.core.Tracer):
        return tol
    number = as_float(tol, "tol")
    if isinstance(number, jax.core.Tracer):
        raise ValueError(f"tol must be one number, not a {type(tol).__name__}")
    if number.ndim or not 0 <= number < np.inf:
        raise ValueError(f"tol must be one finite number, 0 or more, not {tol}")
    return float(number)


def is_sparse(values: object) -> bool:
    """Return True if `values` is a SciPy sparse matrix."""
    # Importing this module is slow, and no sparse matrix exists unless it is already imported.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(values)


def _assemble_problem(
    features: FeaturesLike,
    targets: TargetsLike | None,
    prior: ArrayLike | None,
    family: Family,
    penalty: Penalty | None,
    scale: ArrayLike | None = None,
) -> Problem:
    """Convert the fields of a `Problem` to arrays, and check that their shapes agree."""
    names = get_argument_names(family)
    features, is_single_feature = _convert_features(features, names.features)
    state_count, feature_count = features.shape
    if not state_count:
        raise ValueError(f"{names.features} has no {names.state}s")

    def convert_per_feature(values: Any, name: str, allow_scalar: bool = True) -> Array:
        if values is None:
            raise ValueError(f"{name} must be an array of real numbers, not None")
        values = as_device_float(values, name)
        values = values[..., None] if is_single_feature else values
        if allow_scalar and values.shape[-1:] in ((), (1,)):
            values = values + np.zeros(feature_count, get_working_dtype())
        is_transposed = values.shape[-1:] == (state_count,)
        hint = f"; is {names.features} transposed?" if is_transposed else ""
        _require_last_axis(values, name, feature_count, names.feature, hint)
        return values

    if penalty is not None:
        _require_penalty(penalty)
        penalty = Penalty(
            *(w if w is None else convert_per_feature(w, "penalty") for w in vars(penalty).values())
        )
    if isinstance(targets, Interval):
        if targets.low is None or targets.high is None:
            raise ValueError(
                f"the Interval in {names.targets} has a bound of None; use -inf or inf for no bound"
            )
        low, high = (convert_per_feature(b, names.targets) for b in (targets.low, targets.high))
        broadcast_shapes(f"the bounds of {names.targets}", low.shape, high.shape)
        targets, interval_penalty = _convert_interval(low, high)
        if penalty is not None and penalty.below is not None:
            shapes = targets.shape, penalty.below.shape
            broadcast_shapes(f"{names.targets} and penalty", *shapes)
        penalty = interval_penalty if penalty is None else interval_penalty + penalty
    else:
        targets = convert_per_feature(targets, names.targets, allow_scalar=False)
    prior = np.ones(state_count) if prior is None else as_device_float(prior, "prior")
    _require_last_axis(prior, "prior", state_count, names.state)
    scale = None if scale is None else convert_per_feature(scale, "scale")
    return Problem(features, targets, prior, family, penalty or _NO_PENALTY, scale)


def _require_penalty(penalty: object) -> None:
    require_untraced(penalty, "penalty")
    if not isinstance(penalty, Penalty):
        raise ValueError(f"penalty must be L2(weights), L1(weights) or their sum, not {penalty!r}")
    if (penalty.below is None) != (penalty.above is None):
        raise ValueError("penalty must have both of below and above, or neither")


def _convert_features(features: Any, name: str) -> tuple[Features, bool]:
    """Return a `Features` object, and whether `features` is one feature given as a 1-D array."""
    if isinstance(features, Features):
        return features, False
    if is_sparse(features):
        if features.ndim != 2 or features.dtype.kind == "c":
            raise ValueError(f"sparse {name} must be real, with two axes")
        return Sparse.from_scipy(features), False
    matrix = _convert_dense(features, name)
    return Dense(matrix[:, None] if matrix.ndim == 1 else matrix), matrix.ndim == 1


def _convert_dense(values: ArrayLike, name: str) -> Array:
    entry_count = math.prod(getattr(values, "shape", ()))
    if entry_count > _MAX_DENSE_ENTRIES:
        raise ValueError(
            f"{name} has {entry_count:,} entries, and the limit for a dense array is "
            f"{_MAX_DENSE_ENTRIES:,}; pass a SciPy sparse matrix, or split the batch"
        )
    matrix = as_device_float(values, name)
    if not matrix.ndim:
        actual = "None" if values is None else "a single number"
        raise ValueError(f"{name} must be an array with at least one axis, not {actual}")
    if isinstance(matrix, np.ndarray) and matrix.size and np.asarray(values).dtype.kind in "iu":
        _check_integer_precision(np.asarray(values), name)
    return matrix


def _check_integer_precision(values: np.ndarray, name: str) -> None:
    """Reject integers so large that rounding to float64 would distort their differences."""
    axis = max(values.ndim - 2, 0)
    low, high = values.min(axis).astype(float), values.max(axis).astype(float)
    magnitude = np.maximum(-low, high)
    varies = values.min(axis) < values.max(axis)
    if np.any((magnitude > 2**53) & varies & (high - low < 1e8 * np.spacing(magnitude))):
        raise ValueError(f"{name} has integers too large for float64; subtract their offset first")


def _require_last_axis(values: Array, name: str, size: int, noun: str, hint: str = "") -> None:
    if values.shape[-1:] != (size,):
        raise ValueError(
            f"{name} has shape {values.shape}, but its last axis must have one entry for each of "
            f"the {size} {noun}s{hint}"
        )


def _convert_interval(
    low: Float[Array, "*batch features"], high: Float[Array, "*batch features"]
) -> tuple[Float[Array, "*batch features"], Penalty]:
    """Express an interval as a target at one bound, and a penalty that allows the whole range."""
    xp = get_array_namespace(low, high)
    # The width is rounded to the precision of the larger bound, so the smaller one is the target.
    uses_high = (low == -np.inf) | ((xp.abs(high) < xp.abs(low)) & (low < high))
    targets = xp.where(uses_high, xp.where(high != np.inf, high, 0), low)
    return targets, Penalty(below=targets - low, above=high - targets)


def _cast_to_working_dtype(leaf: Array) -> Array:
    """Convert a float32 leaf, such as one from an earlier traced call, to the working type."""
    is_float_array = jnp.issubdtype(jnp.result_type(leaf), jnp.floating) and hasattr(leaf, "dtype")
    return as_device_float(leaf, "problem") if is_float_array and leaf.dtype != np.float64 else leaf
