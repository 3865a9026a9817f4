"""Validates a grid of settings, and partitions it into groups that differ only in traced values."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from jaxent.execution.batch import Batch
from jaxent.problem.problem import Problem
from jaxent.pytree import is_float_leaf
from jaxent.sweeps.problems import PaddedProblems, stack_problems
from jaxent.typing import Array

MAX_GRID_POINTS = 100_000_000
MAX_GROUPS = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class Variant:
    """The values of one setting that can share a compiled program.

    Attributes:
        indices: The indices of these values among all the values of the setting.
        template: The first of these values, which gives their pytree structure and static leaves.
        traced_leaf_indices: The indices of the leaves that are traced.
        stacked_leaves: For each traced leaf, an array with a row for each value.
        is_seeded: Whether each row has a further axis, with an entry for each seed of the grid.
        problem_shapes: For padded problems, the original shape of each, with the leading axes of
            `stacked_leaves`. Otherwise None.
    """

    indices: np.ndarray
    template: object
    traced_leaf_indices: tuple[int, ...] = ()
    stacked_leaves: tuple[np.ndarray, ...] = ()
    is_seeded: bool = False
    problem_shapes: np.ndarray | None = None

    def build_value(self, traced_leaves: Iterable[Array]) -> object:
        """Return `template` with its traced leaves replaced."""
        if not self.traced_leaf_indices:
            return self.template
        leaves, structure = jax.tree.flatten(self.template)
        for index, leaf in zip(self.traced_leaf_indices, traced_leaves, strict=True):
            leaves[index] = leaf
        return jax.tree.unflatten(structure, leaves)


@dataclasses.dataclass(frozen=True, eq=False)
class Setting:
    """An argument of the swept function.

    Attributes:
        labels: The entry that represents each of its values in the frame.
        variants: A partition of its values.
    """

    labels: pd.Series
    variants: list[Variant]


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """The grid points that share one program. They are indexed from 0, in row-major order.

    Attributes:
        variants: One variant of each setting, by the setting's name.
        grid_shape: The number of values of each setting in the full grid.
    """

    variants: dict[str, Variant]
    grid_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of values of each setting in this group."""
        return tuple(len(variant.indices) for variant in self.variants.values())

    @property
    def size(self) -> int:
        """The number of grid points in this group."""
        return math.prod(self.shape)

    def take_inputs(self, index: int) -> list[list[np.ndarray]]:
        """Return the traced leaves of each setting at the grid point `index`."""
        return [
            [leaf[self._locate_values(name, index)] for leaf in variant.stacked_leaves]
            for name, variant in self.variants.items()
        ]

    def take_padded_lengths(self, indices: np.ndarray) -> np.ndarray | None:
        """Return the `lengths` of `remove_padding` at `indices`, or None without padding."""
        for name, variant in self.variants.items():
            if variant.problem_shapes is not None:
                shapes = variant.problem_shapes[self._locate_values(name, indices)]
                padded_shape = cast(Problem, variant.template).features.shape
                return np.stack(np.broadcast_arrays(padded_shape, shapes), axis=-1)
        return None

    def build_arguments(self, inputs: Sequence[Sequence[Array]]) -> dict[str, object]:
        """Build the swept function's keyword arguments from the `inputs` of one grid point."""
        pairs = zip(self.variants.items(), inputs, strict=True)
        return {name: variant.build_value(leaves) for (name, variant), leaves in pairs}

    def to_batch(self, constants: list[Array]) -> Batch:
        """Return the batch of `(inputs, constants)`, with an axis for each setting."""
        inputs, batch_shapes, names = [], [], list(self.variants)
        for axis, variant in enumerate(self.variants.values()):
            axes = [axis, names.index("seed")] if variant.is_seeded else [axis]
            shape = tuple(self.shape[i] if i in axes else 1 for i in range(min(axes), len(names)))
            for leaf in variant.stacked_leaves:
                if variant.is_seeded:
                    # The seeds of a group are all of them or, if they are static, one.
                    first_seed, seed_count = self.variants["seed"].indices[0], self.shape[axes[1]]
                    leaf = leaf[:, first_seed : first_seed + seed_count]
                    leaf = leaf.swapaxes(0, 1) if axes[1] < axis else leaf
                inputs.append(leaf.reshape(shape + leaf.shape[len(axes) :]))
                batch_shapes.append(shape)
        return Batch((inputs, constants), batch_shapes + [()] * len(constants), self.shape)

    def to_frame_rows(self, indices: np.ndarray) -> np.ndarray:
        """Convert indices in this group to flat indices in the full grid."""
        rows = self._unravel_indices(indices)
        coordinates = [variant.indices[rows[name]] for name, variant in self.variants.items()]
        return np.ravel_multi_index(coordinates, self.grid_shape)

    def _unravel_indices(self, indices: np.ndarray | int) -> dict[str, Any]:
        """Return the coordinates of `indices` along the axis of each setting."""
        return dict(zip(self.variants, np.unravel_index(indices, self.shape), strict=True))

    def _locate_values(self, name: str, indices: np.ndarray | int) -> tuple:
        """Return the index of these grid points in the stacked leaves of the setting `name`."""
        rows = self._unravel_indices(indices)
        if self.variants[name].is_seeded:
            return rows[name], self.variants["seed"].indices[rows["seed"]]
        return (rows[name],)


def read_grid(
    grid: Mapping[str, Any], seeds: int | Collection[int] | None, static: Collection[str]
) -> dict[str, Setting]:
    """Validate these arguments of `sweep`, and return the settings by name, with the seeds last."""
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise ValueError("grid must map each setting's name to its values, such as {'k': [1, 2]}")
    if seeds is not None:
        if "seed" in grid:
            raise ValueError("pass either seeds or a setting named 'seed', not both")
        grid = {**grid, "seed": range(seeds) if isinstance(seeds, int | np.integer) else seeds}
        if not _is_value_list(grid["seed"]):
            raise ValueError(f"seeds must be a positive count or a list of integers, not {seeds!r}")
    if not grid:
        raise ValueError("there is nothing to sweep: pass a grid of settings, or seeds")
    if not isinstance(static, Iterable):
        raise ValueError(f"static must be a list of setting names, not {static!r}")
    static = [static] if isinstance(static, str) else list(static)
    for name in static:
        if not isinstance(name, str) or name not in grid:
            raise ValueError(f"static contains {name!r}, but the settings are {list(grid)}")
    padded_names = [name for name in grid if isinstance(grid[name], PaddedProblems)]
    if len(padded_names) > 1 or {"seed", *static}.intersection(padded_names):
        raise ValueError(
            "only one setting can be PaddedProblems, and it cannot be static or named 'seed'; "
            f"this grid has {padded_names}"
        )
    value_lists = {name: grid[name].values if name in padded_names else grid[name] for name in grid}
    for name, values in value_lists.items():
        if not _is_value_list(values):
            raise ValueError(f"the setting {name!r} needs a list of values, not {values!r}")
    if (size := math.prod(map(len, value_lists.values()))) > MAX_GRID_POINTS:
        raise ValueError(f"grid has {size:,} points, and the limit is {MAX_GRID_POINTS:,}")
    return {
        name: _read_padded_setting(name, values, grid.get("seed"))
        if name in padded_names
        else _read_setting(name, values, name in static)
        for name, values in grid.items()
    }


def list_groups(settings: Mapping[str, Setting]) -> list[Group]:
    """Return a group for each combination of the settings' variants."""
    variants = [setting.variants for setting in settings.values()]
    _validate_group_count(math.prod(map(len, variants)))
    grid_shape = tuple(len(setting.labels) for setting in settings.values())
    return [
        Group(dict(zip(settings, combination, strict=True)), grid_shape)
        for combination in itertools.product(*variants)
    ]


def _is_value_list(values: object) -> bool:
    """Return True if `values` is an ordered, non-empty collection, and not a string."""
    if not isinstance(values, Collection) or isinstance(values, str | set | frozenset):
        return False
    return getattr(values, "shape", None) != () and len(values) > 0


def _read_setting(name: str, raw_values: Collection, is_static: bool) -> Setting:
    collection = list(raw_values.values()) if isinstance(raw_values, Mapping) else raw_values
    values: np.ndarray | list
    if name == "seed":
        values = _read_seeds(raw_values)
    else:
        values = np.asarray(collection) if hasattr(collection, "shape") else list(collection)
        if isinstance(values, list) and _is_float_list(values):
            values = np.array(values, float)
    labels = _build_labels(list(raw_values) if isinstance(raw_values, Mapping) else values)
    if isinstance(values, np.ndarray):
        if not is_static and (values.dtype.kind == "f" or name == "seed"):
            leaf = values if name == "seed" else values.astype(float)
            return Setting(labels, [Variant(np.arange(len(leaf)), leaf[0], (0,), (leaf,))])
        values = values.tolist() if values.ndim == 1 else list(values)
    return Setting(labels, _partition_values(values, is_static))


def _read_padded_setting(name: str, setting: PaddedProblems, seeds: Collection | None) -> Setting:
    seed_list = None if seeds is None or not setting.build else _read_seeds(seeds).tolist()
    is_seeded, variants = seed_list is not None, []
    for indices, problem, shapes in stack_problems(name, setting, seed_list):
        template = jax.tree.map(lambda leaf: leaf[0, 0], problem)
        *leaves, shapes = (a if is_seeded else a[:, 0] for a in (*jax.tree.leaves(problem), shapes))
        leaf_indices = tuple(range(len(leaves)))
        variants.append(Variant(indices, template, leaf_indices, tuple(leaves), is_seeded, shapes))
    has_labels = setting.build or isinstance(setting.values, Mapping)
    labels = setting.values if has_labels else range(len(setting.values))
    return Setting(_build_labels(list(labels)), variants)


def _read_seeds(raw_values: Collection) -> np.ndarray:
    values = raw_values.values() if isinstance(raw_values, Mapping) else raw_values
    error = ValueError("seeds must be integers from 0 to 2**32 - 1, such as range(5)")
    try:
        seeds = np.asarray(values if hasattr(values, "shape") else list(values))
    except (TypeError, ValueError):  # Random keys, or a ragged list.
        raise error from None
    if seeds.ndim != 1 or seeds.dtype.kind not in "iu" or seeds.min() < 0 or seeds.max() >= 2**32:
        raise error
    return seeds.astype(np.int64)


def _is_float_list(values: list) -> bool:
    """Return True if `values` are real scalars that include a float, as in `[1, 1.5, 2]`."""
    kinds = {np.dtype(cls).kind for cls in set(map(type, values)) & set(np.ScalarType)}
    return "f" in kinds and kinds <= set("iuf") and all(map(np.isscalar, values))


def _build_labels(values: np.ndarray | list) -> pd.Series:
    """Label scalars by value, arrays by index, and other objects by `__name__` or `repr`."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
        return pd.Series(values.astype(float) if values.dtype.kind == "f" else values)
    if any(hasattr(value, "shape") and value.shape for value in values):
        return pd.Series(range(len(values)))
    return pd.Series(
        [v if v is None or np.isscalar(v) else getattr(v, "__name__", repr(v)) for v in values]
    )


def _partition_values(values: Sequence, is_static: bool) -> list[Variant]:
    """Partition `values` into variants. Each value of a static setting is a separate variant."""
    indices_by_key: dict[Hashable, list[int]] = {}
    for index, value in enumerate(values):
        key = index if is_static else _compute_program_key(value)
        indices_by_key.setdefault(key, []).append(index)
        _validate_group_count(len(indices_by_key))
    variants = []
    for indices in indices_by_key.values():
        leaf_lists = [[] if is_static else jax.tree.leaves(values[index]) for index in indices]
        traced = tuple(i for i, leaf in enumerate(leaf_lists[0]) if is_float_leaf(leaf))
        stacked = tuple(np.array([leaves[i] for leaves in leaf_lists], float) for i in traced)
        variants.append(Variant(np.array(indices), values[indices[0]], traced, stacked))
    return variants


def _compute_program_key(value: object) -> Hashable:
    """Return a key that is equal for values that differ only in floats, such as `L2(0.1)`."""
    leaves, structure = jax.tree.flatten(value)
    return structure, *(
        np.shape(leaf)
        if is_float_leaf(leaf)
        else (type(leaf), leaf if np.isscalar(leaf) else id(leaf))
        for leaf in leaves
    )


def _validate_group_count(count: int) -> None:
    if count > MAX_GROUPS:
        raise ValueError(
            f"grid needs over {MAX_GROUPS:,} compiled programs. Each integer, string or static "
            "value is compiled separately; pass numbers as floats, which share one program, and "
            "problems of different sizes as PaddedProblems"
        )
