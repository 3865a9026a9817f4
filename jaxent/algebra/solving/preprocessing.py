"""The steps before the exact search: the support, an initial point, and the first bounds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from flint import fmpq

from jaxent.algebra.inputs import IntegerModel
from jaxent.algebra.proof.bounds import SolutionBounds
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.timeout import run_interruptibly
from jaxent.algebra.toric.face import Face, restrict_to_face
from jaxent.algebra.toric.lattice import take_columns
from jaxent.algebra.toric.polytope import find_conflict, find_face_states
from jaxent.errors import ConvergenceError, InfeasibleError

if TYPE_CHECKING:
    from jaxent.fitting.solution import Solution

# With fewer feature entries, Newton's method in ball arithmetic is faster than compiling `fit`.
MIN_ENTRIES_FOR_FLOAT_FIT = 2000
# Enough for 50 decimal digits, the default of `digits()`.
INITIAL_BITS = 192


def find_support(
    model: IntegerModel, targets: Sequence[fmpq], counts: Sequence[fmpq] | None = None
) -> list[int]:
    """Return the states whose probability in the solution is positive.

    `counts`, if given, must have the means `targets`. If they are positive wherever the prior is,
    no linear program is needed.

    Raises:
        InfeasibleError: If no distribution on the prior's support satisfies `targets`.
    """
    prior_support = model.support
    if counts is not None and [state for state, n in enumerate(counts) if n > 0] == prior_support:
        return prior_support
    rows = model.select_rows(prior_support)
    indices = run_interruptibly(model.operation_count, find_face_states, rows, targets)
    if indices is None:
        raise _build_infeasible_error(model, targets)
    return [prior_support[index] for index in indices]


def compute_initial_bounds(
    model: IntegerModel, targets: Sequence[fmpq], support: Sequence[int]
) -> SolutionBounds:
    """Compute bounds on the solution over `support`, accurate to `INITIAL_BITS` bits."""
    face = run_interruptibly(model.operation_count, restrict_to_face, model, targets, support)
    bounds = SolutionBounds(Enclosure(face, _compute_initial_params(face)))
    bounds.refine(INITIAL_BITS)
    return bounds


def _fit_in_floats(features: np.ndarray, targets: np.ndarray, prior: np.ndarray) -> "Solution":
    # Imported here, so that a small problem never loads JAX.
    from jaxent.fitting.fit import fit

    return fit(features, targets, prior, on_failure="raise")


def _compute_initial_params(face: Face) -> list[float]:
    """Return multipliers from `fit`, or zeros if the problem is small or float64 fails on it."""
    zeros = [0.0] * face.dimension
    if face.dimension * len(face.prior) < MIN_ENTRIES_FOR_FLOAT_FIT:
        return zeros
    try:
        prior = np.exp(face.log_prior - face.log_prior.max())
        targets = np.array([float(value) for value in face.design_targets[1:]])
        solution = _fit_in_floats(np.array(face.exponents, dtype=float), targets, prior)
    except (ValueError, OverflowError, ConvergenceError):
        return zeros
    return np.asarray(solution.params).tolist() if np.all(solution.support) else zeros


def _build_infeasible_error(model: IntegerModel, targets: Sequence[fmpq]) -> InfeasibleError:
    """Return `fit`'s error if exact arithmetic confirms its conflict, or else build a new one."""
    rows, operation_count = model.select_rows(model.support), model.operation_count
    try:
        scales = np.array(model.scales, dtype=float)
        features = np.array(model.features, dtype=float) / scales
        prior = np.array([weight > 0 for weight in model.prior], dtype=float)
        _fit_in_floats(features, np.array([float(t) for t in targets]) / scales, prior)
    except InfeasibleError as error:
        subproblem = take_columns(rows, error.conflict), [targets[i] for i in error.conflict]
        if run_interruptibly(operation_count, find_face_states, *subproblem) is None:
            return error
    except (ValueError, OverflowError, ConvergenceError):
        pass
    conflict = run_interruptibly(operation_count, find_conflict, rows, targets)
    direction = {i: weight * model.scales[i] for i, weight in conflict.items()}
    max_norm = max(map(abs, direction.values()))
    return InfeasibleError(
        f"No distribution satisfies the targets: in exact arithmetic, the targets of features "
        f"{sorted(direction)} are outside the convex hull of those features' values.",
        sorted(direction),
        np.array([float(direction.get(i, 0) / max_norm) for i in range(len(targets))]),
    )
