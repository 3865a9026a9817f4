"""Converts a training set to a `Problem`, solves it, and converts the solution to coefficients."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxent.driver.status import Status
from jaxent.execution.precision import entry_point
from jaxent.models.array_ops import SparseMatrix
from jaxent.models.classifier.design import Design
from jaxent.models.fitted import solve_model
from jaxent.problem.families.conditional import Choice
from jaxent.problem.features.by_class import ByClass
from jaxent.problem.penalties import Penalty
from jaxent.problem.problem import Problem
from jaxent.solvers.base import Solver
from jaxent.solvers.minibatch import MiniBatch
from jaxent.solvers.registry import SOLVERS_BY_NAME
from jaxent.typing import Array


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """Validated training data.

    Attributes:
        matrix: The inputs, with a row for each example.
        labels: The class index of each row. Every class has at least one row.
        weights: The positive weight of each row.
    """

    matrix: np.ndarray | SparseMatrix
    labels: np.ndarray
    weights: np.ndarray


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    """The coefficients of one fit, with a row for each class or one row for two classes."""

    coef: np.ndarray
    intercept: np.ndarray
    status: Status
    steps: int
    residual: float


class TrainingOptions(NamedTuple):
    """The classifier's validated parameters, except `C` and `class_weight`."""

    l1_ratio: float
    fit_intercept: bool
    solver: Solver | str
    tol: float | None
    max_steps: int | None
    on_failure: str


def build_problem(data: TrainingSet, strength: float, options: TrainingOptions) -> Problem:
    """Build the problem without padding or preconditioning. `strength` is `1 / C`."""
    design, problem = _build_unpenalised(data, options.fit_intercept, pad=False, precondition=False)
    return _add_penalty(problem, design, strength / data.weights.sum(), options.l1_ratio)


@entry_point
def train_path(
    data: TrainingSet, strengths: Sequence[float], options: TrainingOptions
) -> list[TrainingResult]:
    """Fit once for each penalty strength `1 / C`, warm-starting from the next stronger penalty."""
    l1_ratio, fit_intercept, solver, tol, max_steps, on_failure = options
    # Padding would fill a part of each mini-batch with empty rows.
    pad = not isinstance(solver, MiniBatch)
    design, unpenalised = _build_unpenalised(
        data, fit_intercept, pad=pad, precondition=_can_precondition(solver)
    )
    params: Array = np.zeros_like(unpenalised.targets)
    results = {}
    for strength in sorted(set(strengths), reverse=True):
        problem = _add_penalty(unpenalised, design, strength / data.weights.sum(), l1_ratio)
        solution, params = solve_model(problem, solver, tol, max_steps, on_failure, init=params)
        params_by_class = np.asarray(params).reshape(-1, design.inputs.shape[1])
        coef, intercepts = design.recover_coefficients(params_by_class)
        if len(coef) > 1:
            # Adding one vector to every class changes no probability, so centre the rows. With an
            # L1 penalty that would change the objective and remove the zeros.
            intercepts = intercepts - intercepts.mean()
            coef = coef if problem.penalty.is_nonsmooth else coef - coef.mean(axis=0)
        results[strength] = TrainingResult(
            coef,
            intercepts,
            Status(int(solution.status)),
            int(solution.steps),
            float(solution.residual),
        )
    return [results[strength] for strength in strengths]


def _can_precondition(solver: Solver | str) -> bool:
    """Return True if `solver` standardises the features, so that columns may be transformed."""
    if isinstance(solver, str):
        solver = SOLVERS_BY_NAME.get(solver.lower(), SOLVERS_BY_NAME["newton"])
    return getattr(solver, "coordinates", None) == "standardised"


def _build_unpenalised(
    data: TrainingSet, fit_intercept: bool, *, pad: bool, precondition: bool
) -> tuple[Design, Problem]:
    weights = data.weights / data.weights.sum()
    design = Design.from_matrix(
        data.matrix, weights, fit_intercept, pad=pad, precondition=precondition
    )
    features = ByClass(design.inputs, int(data.labels.max()) + 1)
    class_totals = design.compute_class_totals(weights, data.labels, features.class_count)
    targets = class_totals[-features.vector_count :].ravel()
    prior = np.ones(features.shape[0])
    labels = np.pad(data.labels.astype(np.int32), (0, len(design.row_weights) - len(weights)))
    return design, Problem(features, targets, prior, Choice(design.row_weights, labels))


def _add_penalty(problem: Problem, design: Design, strength: float, l1_ratio: float) -> Problem:
    def repeat_for_classes(weights: np.ndarray) -> np.ndarray | None:
        # The intercept and the padding are not penalised.
        row = np.pad(weights, (0, design.inputs.shape[1] - len(weights)))
        return np.resize(row, len(problem.targets)) if weights.any() else None

    # A merged column's coefficient is divided equally among m input columns, so its squared norm
    # is m times smaller and its L1 norm is unchanged.
    ridge = repeat_for_classes(strength * (1 - l1_ratio) / design.multiplicities)
    lasso = repeat_for_classes(np.full(len(design.multiplicities), strength * l1_ratio))
    return problem.replace(penalty=Penalty(ridge, lasso, lasso))
