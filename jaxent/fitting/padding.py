"""Pads dense problems with states of zero prior, so that similar sizes share an executable."""

import jax
import numpy as np

from jaxent.driver.task import Task
from jaxent.execution.plan import round_up_to_bucket
from jaxent.execution.precision import get_array_namespace
from jaxent.problem.families.free_total import FreeTotal
from jaxent.problem.families.normalised import Normalised
from jaxent.problem.features.dense import Dense
from jaxent.problem.problem import Problem
from jaxent.typing import Array

# Beyond this many entries in the whole batch, padding would slow a warm call noticeably.
_MAX_PADDED_ENTRIES = 2**19
_MIN_BUCKET, _MAX_COARSE_BUCKET = 16, 256


def is_paddable(problem: Problem) -> bool:
    """Return True if `pad_problem` supports the features and the family of `problem`."""
    return type(problem.features) is Dense and type(problem.family) in (Normalised, FreeTotal)


def pad_problem(problem: Problem, state_count: int, feature_count: int) -> Problem:
    """Extend `problem` to this shape, by states of prior 0 and zero features of target 0."""
    assert isinstance(problem.features, Dense)
    matrix = _pad_axis(problem.features.matrix, state_count, -2)
    if feature_count > problem.features.shape[1]:
        matrix = _pad_axis(matrix, feature_count)
        problem = problem.replace(
            targets=_pad_axis(problem.targets, feature_count),
            penalty=jax.tree.map(lambda leaf: _pad_axis(leaf, feature_count), problem.penalty),
            scale=jax.tree.map(lambda leaf: _pad_axis(leaf, feature_count, fill=1), problem.scale),
        )
    return problem.replace(features=Dense(matrix), prior=_pad_axis(problem.prior, state_count))


def pad_states(task: Task, element_count: int = 1) -> Task:
    """Round the state count up to a bucket size, if `task` is small and its solver allows that."""
    if not is_paddable(task.problem):
        return task
    features = task.problem.features
    state_count, feature_count = features.shape
    buckets_per_doubling = 1 if state_count <= _MAX_COARSE_BUCKET else 4
    padded_count = round_up_to_bucket(state_count, buckets_per_doubling, _MIN_BUCKET)
    is_small = features.entry_count * element_count <= _MAX_PADDED_ENTRIES
    if not (padded_count > state_count and is_small and task.solver.accepts_padding):
        return task
    support = None if task.support is None else _pad_axis(task.support, padded_count)
    problem = pad_problem(task.problem, padded_count, feature_count)
    return task.replace(problem=problem, support=support)


def _pad_axis(values: Array, length: int, axis: int = -1, fill: float = 0) -> Array:
    shape = list(values.shape)
    shape[axis] = length - shape[axis]
    padding = np.full(shape, fill, values.dtype)
    return get_array_namespace(values).concatenate([values, padding], axis)
