"""Converts and validates the data of `induce_features`."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxent.execution.batch import take_rows
from jaxent.fitting.inputs import build_distribution_problem
from jaxent.models.array_ops import Matrix, SparseMatrix
from jaxent.models.induction.columns import Columns, DenseColumns, SparseColumns
from jaxent.models.induction.gains import Constraints
from jaxent.models.observations import (
    ColumnLabels,
    get_column_labels,
    read_features,
    read_finite,
    read_weights,
    require_all,
)
from jaxent.models.samples import build_slack_penalty, compute_moments, count_observations
from jaxent.problem.features.dense import Dense
from jaxent.problem.penalties import Penalty
from jaxent.problem.problem import Problem
from jaxent.problem.shapes import FeatureVector, StateVector
from jaxent.typing import ArrayLike
from jaxent.validation import require_finite


class TrainingData(NamedTuple):
    """The validated data of one induction.

    Attributes:
        columns: The candidates.
        names: Their labels, or None.
        targets: The sample mean of each candidate.
        penalty: The penalty of each candidate, that of `slack` included.
        prior: The weight of each state.
        counts: The total weight of the observations at each state.
        held_out_counts: The number of held-out observations at each state, or None.
    """

    columns: Columns
    names: ColumnLabels | None
    targets: FeatureVector
    penalty: Penalty
    prior: StateVector
    counts: StateVector
    held_out_counts: StateVector | None

    def build_constraints(self) -> Constraints:
        """Return the constraints of all the candidates."""
        weights = self.penalty.ridge, self.penalty.below, self.penalty.above
        zeros = np.zeros_like(self.targets)
        return Constraints(self.targets, *(zeros if w is None else w for w in weights))

    def build_problem(self, selected: list[int]) -> Problem:
        """Return the problem whose features are the candidates at the indices `selected`."""
        indices = np.array(selected, int)
        features, penalty = Dense(self.columns.take(indices).T), take_rows(self.penalty, indices)
        return Problem(features, self.targets[indices], self.prior, penalty=penalty)


def read_candidates(candidates: ArrayLike | SparseMatrix) -> Matrix:
    """Convert `candidates` to a finite matrix, dense or CSR, that is not empty."""
    is_sparse = sparse.issparse(candidates)
    matrix = read_features(candidates) if is_sparse else read_finite(candidates, "candidates")
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(
            "candidates must be a matrix with a row for each state and a column for each "
            f"candidate, but has shape {matrix.shape}"
        )
    return matrix


def read_training_data(
    candidates: ArrayLike | SparseMatrix,
    observed: ArrayLike,
    prior: ArrayLike | None,
    weights: ArrayLike | None,
    held_out: ArrayLike | None,
    slack: ArrayLike | None,
    penalty: Penalty | None,
) -> TrainingData:
    """Validate these arguments of `induce_features`."""
    matrix, names = read_candidates(candidates), get_column_labels(candidates)
    if names is not None and len(set(names)) < len(names):
        raise ValueError("the columns of candidates must have distinct labels")
    state_count = matrix.shape[0]
    measure = read_weights(prior, state_count, "prior", "states")
    _require_unbatched(measure.ndim, "prior")
    support = measure > 0

    def read_counts(values: ArrayLike, weights: ArrayLike | None, name: str) -> StateVector:
        if values is None:
            raise ValueError(f"{name} must list at least one state, not None")
        counts = count_observations(values, weights, candidates, state_count, name)
        _require_unbatched(counts.ndim, name if weights is None else f"{name} and weights")
        require_all(support | (counts == 0), measure, "prior", f"positive at each state in {name}")
        return counts

    counts = read_counts(observed, weights, "observed")
    held_out_counts = None if held_out is None else read_counts(held_out, None, "held_out")
    rows, sample_size = np.flatnonzero(counts), counts.sum(keepdims=True)
    targets, variances = compute_moments(matrix[rows], counts[rows] / sample_size)
    columns: Columns
    if sparse.issparse(matrix):
        columns = SparseColumns(matrix, support)
    else:
        columns = DenseColumns(matrix, support, targets)
    penalty = _read_penalty(penalty, targets)
    if slack is not None:
        slack = read_finite(slack, "slack")
        if slack.ndim:
            raise ValueError(f"slack must be one number, but has shape {slack.shape}")
        penalty += build_slack_penalty(slack, variances, columns.high - columns.low, sample_size)
    return TrainingData(columns, names, targets, penalty, measure, counts, held_out_counts)


def _read_penalty(penalty: Penalty | None, targets: FeatureVector) -> Penalty:
    """Return `penalty` with a valid weight for each candidate."""
    # A problem with one state is enough to convert the weights and check their shapes.
    penalty = build_distribution_problem(targets[None], targets, None, penalty).penalty
    for weights in jax.tree.leaves(penalty):
        _require_unbatched(weights.ndim, "penalty")
        require_finite(weights, "penalty", non_negative=True)
    return jax.tree.map(np.asarray, penalty)


def _require_unbatched(ndim: int, name: str) -> None:
    if ndim > 1:
        raise ValueError(f"{name} must have one axis, because induce_features takes no batch")
