"""Training when all the rows of some classes have weight 0, as in a bootstrap sample."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxent.driver.status import Status
from jaxent.models.classifier.training import (
    TrainingOptions,
    TrainingResult,
    TrainingSet,
    train_path,
)

# exp(-1000) underflows to 0, and unlike -inf it keeps scores finite for metrics and ensembles.
_SCORE_OFFSET = 1000.0


def train_all_classes(
    data: TrainingSet, has_weight: np.ndarray, strengths: Sequence[float], options: TrainingOptions
) -> list[TrainingResult]:
    """Train on the classes that have weight, and give the others probability 0.

    Args:
        data: The rows of positive weight. Labels are indices among the classes that have weight.
        has_weight: For each class, whether any of its rows has a positive weight.
        strengths: The values of 1 / C.
        options: The classifier's other parameters.
    """
    if has_weight.sum() > 1:
        results = train_path(data, strengths, options)
    else:
        coef = np.zeros((1, data.matrix.shape[1]))
        results = [TrainingResult(coef, np.zeros(1), Status.CONVERGED, 0, 0.0)] * len(strengths)
    return (
        results if has_weight.all() else [_insert_classes(result, has_weight) for result in results]
    )


def _insert_classes(result: TrainingResult, has_weight: np.ndarray) -> TrainingResult:
    """Give each class without weight the mean score of the others minus `_SCORE_OFFSET`."""
    trained_rows = np.column_stack([result.coef, result.intercept])
    if has_weight.sum() == 2:
        trained_rows = np.vstack([-trained_rows, trained_rows]) / 2
    rows = np.tile(trained_rows.mean(axis=0), (len(has_weight), 1))
    rows[:, -1] -= _SCORE_OFFSET
    rows[has_weight] = trained_rows
    if len(rows) == 2:
        rows = rows[1:] - rows[:1]
    return dataclasses.replace(result, coef=rows[:, :-1], intercept=rows[:, -1])
