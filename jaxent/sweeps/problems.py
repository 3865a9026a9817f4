"""A setting whose values are problems of different sizes, padded to at most two common shapes."""

import dataclasses
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxent.execution.batch import Batch
from jaxent.fitting.inputs import build_distribution_problem
from jaxent.fitting.padding import is_paddable, pad_problem
from jaxent.problem.problem import Problem

MAX_PROBLEMS = 100_000
MAX_PADDED_ENTRIES = 2**29

# A second shape costs a compilation, which takes as long as hundreds of passes over these entries.
_MIN_SAVED_ENTRIES = 2**24


@dataclasses.dataclass(frozen=True, eq=False)
class PaddedProblems:
    """A setting of `sweep` whose values are problems of different sizes.

    The problems are padded to a common shape, so they share a compiled program. If that would waste
    much work, the small and the large ones get one shape each. The swept function receives a traced
    `Problem`, for `solve`, `rate` or `trace`. Its extra states have a prior of 0 and its extra
    features are 0, so the solution is unchanged.

    Attributes:
        values: A list of problems, or a mapping from label to problem. A problem is a tuple
            `(features, targets)` or `(features, targets, prior)` as for `fit`, or a `Problem` with
            a dense matrix. With `build`, these are its arguments instead, such as sizes.
        build: A function that returns the problem for a value. It is called as `build(value)`, or
            as `build(value, seed)` if the sweep has seeds. It is not traced, so it can use NumPy.

    Example:
        >>> import jaxent
        >>> import numpy as np
        >>> dice = jaxent.PaddedProblems([4, 6], lambda sides: (np.arange(1, sides + 1), 2.5))
        >>> frame = jaxent.sweep(lambda die: jaxent.solve(die), {"die": dice})
        >>> frame.die.tolist(), frame.probs[0].round(3)
        ([4, 6], array([0.25, 0.25, 0.25, 0.25]))
    """

    values: Collection
    build: Callable[..., object] | None = None

    def __post_init__(self) -> None:
        if not (self.build is None or callable(self.build)):
            raise TypeError(
                "build must be a function that returns a problem, and it comes after values; "
                f"not {type(self.build).__name__}"
            )


class ProblemStack(NamedTuple):
    """The problems of one padded shape.

    Attributes:
        indices: The indices of their values in the setting.
        problem: The padded problems. Each array has an axis for the values, and one for the seeds.
        shapes: The numbers of states and features before padding, shape `(values, seeds, 2)`.
    """

    indices: np.ndarray
    problem: Problem
    shapes: np.ndarray


def stack_problems(
    name: str, setting: PaddedProblems, seeds: Sequence[int] | None
) -> Iterator[ProblemStack]:
    """Build and pad the problems of the setting `name`. Without `seeds`, that axis has length 1."""
    rows = _build_problems(name, setting, seeds)
    shapes = np.array([[problem.features.shape for problem in row] for row in rows])
    indices_by_structure: dict[Hashable, list[int]] = {}
    for index, row in enumerate(rows):
        if len(structures := set(map(jax.tree.structure, row))) > 1:
            raise ValueError(
                f"the problems of {name!r} must have the same kind of penalty and constraints for "
                f"every seed, but those of its value at index {index} do not"
            )
        indices_by_structure.setdefault(structures.pop(), []).append(index)
    buckets = [
        bucket
        for indices in indices_by_structure.values()
        for bucket in _split_by_size(np.array(indices), shapes)
    ]
    _validate_entry_count(name, sum(_count_padded_entries(shapes[bucket]) for bucket in buckets))
    for bucket in buckets:
        state_count, feature_count = shapes[bucket].max(axis=(0, 1)).tolist()
        # `remove_padding` tells an axis of states from an axis of features by its length.
        state_count += state_count == feature_count
        padded = [pad_problem(p, state_count, feature_count) for i in bucket for p in rows[i]]
        yield ProblemStack(bucket, _stack_leaves(padded, len(bucket)), shapes[bucket])


def remove_padding(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Remove the padded states and features from one grid point's result.

    Only entries that are 0 or NaN are removed. So an array whose length merely equals a padded
    length, or whose entries were reordered, loses no data.

    Args:
        values: The result.
        lengths: The rows `(padded length, original length)`, for the states and for the features.
    """
    original_lengths = dict(lengths.tolist())
    for axis, length in enumerate(values.shape):
        entries, padding = np.split(values, [original_lengths.get(length, length)], axis)
        if ((padding == 0) | np.isnan(padding)).all():
            values = entries
    return values


def _build_problems(
    name: str, setting: PaddedProblems, seeds: Sequence[int] | None
) -> list[list[Problem]]:
    """Return a row for each value, with a problem for each seed."""
    values: Any = setting.values
    if isinstance(values, Mapping):
        values = values.values()
    elif hasattr(values, "tolist"):
        values = values.tolist()
    seed_arguments = [()] if seeds is None else [(seed,) for seed in seeds]
    if (count := len(values) * len(seed_arguments)) > MAX_PROBLEMS:
        raise ValueError(f"{name!r} has {count:,} problems, and the limit is {MAX_PROBLEMS:,}")

    def build_problem(index: int, value: object, arguments: tuple[int, ...]) -> Problem:
        raw_problem = value if setting.build is None else setting.build(value, *arguments)
        try:
            return _read_problem(raw_problem)
        except ValueError as error:
            raise ValueError(f"the problem at index {index} of {name!r}: {error}") from None

    # The first seed's problems predict the memory, before the others are built.
    rows, entry_count = [], 0
    for index, value in enumerate(values):
        rows.append([build_problem(index, value, seed_arguments[0])])
        entry_count += len(seed_arguments) * math.prod(rows[-1][0].features.shape)
        _validate_entry_count(name, entry_count)
    for index, value in enumerate(values):
        rows[index] += [build_problem(index, value, arguments) for arguments in seed_arguments[1:]]
    return rows


def _read_problem(value: object) -> Problem:
    match value:
        case Problem():
            problem = build_distribution_problem(value, None, None, None)
        case tuple((features, targets)):
            problem = build_distribution_problem(features, targets, None, None)
        case tuple((features, targets, prior)):
            problem = build_distribution_problem(features, targets, prior, None)
        case _:
            raise ValueError(
                "it must be a tuple (features, targets) or (features, targets, prior), or a "
                f"Problem, not {type(value).__name__}; a list of sizes needs the function build"
            )
    if not is_paddable(problem):
        raise ValueError(
            "only a problem of fit or project with a dense matrix can be padded. Convert a sparse "
            "matrix with toarray(), or list the problems without PaddedProblems"
        )
    if batch_shape := Batch(problem).shape:
        raise ValueError(f"it must be one problem, not a batch of shape {batch_shape}")
    return jax.tree.map(np.asarray, problem)


def _split_by_size(indices: np.ndarray, shapes: np.ndarray) -> list[np.ndarray]:
    """Split `indices` into small and large problems, if that saves enough padded entries."""
    bounds = shapes[indices].max(axis=1)
    order = np.argsort(bounds.prod(axis=1), kind="stable")

    def count_prefix_entries(bounds: np.ndarray) -> np.ndarray:
        problem_counts = shapes.shape[1] * np.arange(1, len(bounds) + 1)
        return problem_counts * np.maximum.accumulate(bounds).prod(axis=1)

    prefix_entries = count_prefix_entries(bounds[order])
    suffix_entries = count_prefix_entries(bounds[order[::-1]])[::-1]
    savings = prefix_entries[-1] - prefix_entries[:-1] - suffix_entries[1:]
    if savings.max(initial=0) < _MIN_SAVED_ENTRIES:
        return [indices]
    return [np.sort(part) for part in np.split(indices[order], [savings.argmax() + 1])]


def _count_padded_entries(shapes: np.ndarray) -> int:
    return shapes[..., 0].size * int(shapes.max(axis=(0, 1)).prod())


def _validate_entry_count(name: str, entry_count: int) -> None:
    if entry_count > MAX_PADDED_ENTRIES:
        raise ValueError(
            f"the matrices of {name!r} need at least {entry_count:,} entries, and the limit is "
            f"{MAX_PADDED_ENTRIES:,}; use fewer seeds, or sweep the largest problems separately"
        )


def _stack_leaves(problems: list[Problem], row_count: int) -> Problem:
    def stack_leaf(*leaves: np.ndarray) -> np.ndarray:
        return np.reshape(leaves, (row_count, len(leaves) // row_count, *leaves[0].shape))

    return jax.tree.map(stack_leaf, *problems)
