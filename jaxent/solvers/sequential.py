"""Sequential scaling: one feature at a time, or one block at a time as in IPF."""

import operator
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxent.linalg.products import dot
from jaxent.problem.dual import Dual, Point
from jaxent.problem.families.free_total import FreeTotal
from jaxent.problem.families.tree import Tree, require_enumerated_states
from jaxent.problem.features.base import Features
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.indicators import Indicators
from jaxent.problem.features.slabs import SlabMargins
from jaxent.problem.penalties import Penalty
from jaxent.problem.shapes import FeatureMask, FeatureVector, FloatScalar, IntScalar, StateVector
from jaxent.pytree import static_field
from jaxent.solvers.gis import compute_gis_step, sum_negative_parts
from jaxent.solvers.scaling import (
    ScalingSolver,
    ShiftedFeatures,
    compute_max_or_one,
    solve_coordinate_steps,
)
from jaxent.solvers.tree_cycle import (
    CycleConstants,
    Route,
    compute_block_step,
    compute_cycle_change,
)
from jaxent.typing import Array, Scalar
from jaxent.validation import validate_integer


class _Block(NamedTuple):
    """A group of features, their indices among all features, and whether they take one GIS step."""

    indices: slice | np.ndarray
    features: Features
    is_simultaneous: bool


class _Constants(NamedTuple):
    """Which multipliers may change, and the GIS constant C of each simultaneous block."""

    is_active: FeatureMask
    max_row_sums: list[Scalar | None]


class _Constraints(NamedTuple):
    """The values for each feature that an update needs. They are sliced to get those of a block."""

    targets: FeatureVector
    params: FeatureVector
    penalty: Penalty
    is_active: FeatureMask


class _BlockUpdate(NamedTuple):
    """The states' new weights, the change of a block's multipliers, and the passes over it."""

    weights: StateVector
    change: FeatureVector
    passes: Scalar


class Sequential(ScalingSolver):
    """Sequential scaling, which updates one constraint or one block of constraints at a time.

    A step is one cycle over all the blocks. A single feature is solved for exactly, and a block
    takes one GIS step. For a block of disjoint indicators, that is iterative proportional fitting.

    Args:
        blocks: Lists of the indices of features that are updated together. Each feature must be in
            exactly one list. By default each column of a matrix is a block, and so is each margin
            or categorical variable.

    Example:
        >>> import jaxent
        >>> rows_and_columns = [[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]]
        >>> solver = jaxent.Sequential(blocks=[[0, 1], [2, 3]])
        >>> solution = jaxent.fit(rows_and_columns, [0.4, 0.6, 0.3, 0.7], solver=solver)
        >>> solution.probs.round(3), int(solution.steps)
        (array([0.12, 0.28, 0.18, 0.42]), 1)

    References:
        Csiszár, "I-Divergence Geometry of Probability Distributions and Minimization Problems",
        1975.
    """

    blocks: Sequence[Sequence[int]] | None = static_field(default=None)

    def __post_init__(self) -> None:
        if self.blocks is None:
            return
        try:
            blocks = tuple(tuple(validate_integer(i, "blocks") for i in b) for b in self.blocks)
        except (TypeError, ValueError):
            raise ValueError(
                f"blocks must be lists of feature indices, like [[0, 1], [2]], not {self.blocks!r}"
            ) from None
        object.__setattr__(self, "blocks", blocks)

    def uses_masses(self, dual: Dual) -> bool:
        is_slab_table = isinstance(dual.features, SlabMargins) and type(dual.family) is FreeTotal
        return not (is_slab_table and self.blocks is None)

    def init(self, dual: Dual, point: Point) -> _Constants | CycleConstants:
        if self.blocks is not None:
            require_enumerated_states(dual.family, "Sequential with blocks")
        if isinstance(dual.family, Tree):
            return CycleConstants.from_dual(dual)

        def compute_max_row_sum(block: _Block) -> Scalar | None:
            if not block.is_simultaneous:
                return None
            if block.features.is_disjoint:
                return 1.0
            row_sums = jnp.where(dual.support, block.features.compute_row_norms(), 0)
            return compute_max_or_one(row_sums)

        max_row_sums = list(map(compute_max_row_sum, self._list_blocks(dual)))
        return _Constants(ShiftedFeatures.from_dual(dual).is_active, max_row_sums)

    def increment(
        self, dual: Dual, point: Point, constants: _Constants | CycleConstants
    ) -> tuple[FeatureVector, Scalar]:
        if isinstance(constants, CycleConstants):
            tree = cast(Tree, dual.family).get_tree()
            route = Route.from_order(tree, range(len(tree.scopes)))
            return compute_cycle_change(dual, point, constants, route, compute_block_step), 1
        is_active, max_row_sums = constants
        offset = self._get_features(dual)[1]
        all_constraints = _Constraints(dual.targets + offset, point.params, dual.penalty, is_active)
        scores = dual.features.compute_scores(point.params)
        weights = dual.family.compute_weights(dual.base, point.masses, scores)
        change: FeatureVector = jnp.zeros_like(point.params)
        passes: Scalar = 0.0
        for block_index, (indices, features, _) in enumerate(self._list_blocks(dual)):
            constraints = jax.tree.map(operator.itemgetter(indices), all_constraints)
            if (max_row_sum := max_row_sums[block_index]) is not None:
                moments = None
                if block_index == 0:
                    moments = (point.moments + offset)[indices]
                elif not self.uses_masses(dual):
                    moments = dual.evaluate(point.params + change).moments[indices]
                update = _update_block(dual, features, weights, constraints, max_row_sum, moments)
            elif isinstance(features, Indicators):
                update = _update_partitions(dual, features, weights, constraints)
            else:
                update = _update_columns(dual, features, weights, constraints)
            weights, change = update.weights, _set_entries(change, indices, update.change)
            passes += update.passes * len(update.change) / max(len(change), 1)
        return change, passes

    def _get_features(self, dual: Dual) -> tuple[Features, FeatureVector | float]:
        """Return the features to scale, and what to add to the dual's moments to get theirs."""
        if self.blocks is None or not dual.family.is_normalised:
            return dual.features, 0.0
        # A block's step depends on its features' origin, which must not vary with the targets.
        features, centre = dual.problem.features.subtract_centre(jnp.clip(0, dual.low, dual.high))
        return features, dual.centre - centre

    def _list_blocks(self, dual: Dual) -> list[_Block]:
        features = self._get_features(dual)[0]
        if self.blocks is None:
            parts = features.split_blocks()
            stops = np.cumsum([part.shape[1] for part in parts])
            return [
                _Block(slice(stop - part.shape[1], stop), part, part.is_disjoint)
                for part, stop in zip(parts, stops, strict=True)
            ]
        if sorted(i for block in self.blocks for i in block) != list(range(features.shape[1])):
            raise ValueError(f"blocks must contain each of the {features.shape[1]} features once")
        get_columns = jax.vmap(features.get_column, out_axes=1)
        index_arrays = [np.array(block) for block in self.blocks if block]
        return [
            _Block(indices, Dense(get_columns(indices)), len(indices) > 1)
            for indices in index_arrays
        ]


def _set_entries(
    values: FeatureVector, indices: slice | np.ndarray, entries: FeatureVector
) -> FeatureVector:
    if isinstance(indices, slice):
        return lax.dynamic_update_slice_in_dim(values, entries, int(indices.start), 0)
    return jnp.asarray(values).at[indices].set(entries)


def _update_block(
    dual: Dual,
    features: Features,
    weights: StateVector,
    constraints: _Constraints,
    max_row_sum: Scalar,
    moments: FeatureVector | None,
) -> _BlockUpdate:
    """Take one GIS step on `features`. Their `moments` are computed if None."""
    masses = dual.family.to_masses(dual.base, weights)
    moments = features.compute_totals(masses) if moments is None else moments
    negative = sum_negative_parts(features, masses)
    targets, params, penalty, is_active = constraints
    change = compute_gis_step(moments, negative, targets, params, penalty, max_row_sum, is_active)
    return _BlockUpdate(features.compute_masses(weights, change), change, 1)


def _update_partitions(
    dual: Dual, features: Indicators, weights: StateVector, constraints: _Constraints
) -> _BlockUpdate:
    """Fit each partition of `features` in turn."""

    def update_partition(
        weights: StateVector, item: tuple[IntScalar, _Constraints]
    ) -> tuple[StateVector, FeatureVector]:
        index, level_constraints = item
        partition = features.get_partition(index)
        return _update_block(dual, partition, weights, level_constraints, 1.0, None)[:2]

    items = jnp.arange(len(features.widths)), jax.tree.map(features.pad_levels, constraints)
    weights, changes = lax.scan(update_partition, weights, items)
    return _BlockUpdate(weights, features.join_levels(changes), 1)


def _update_columns(
    dual: Dual, features: Features, weights: StateVector, constraints: _Constraints
) -> _BlockUpdate:
    """Satisfy the constraint of each column of `features` in turn."""

    def update_column(
        weights: StateVector, item: tuple[IntScalar, _Constraints]
    ) -> tuple[StateVector, tuple[FloatScalar, FloatScalar]]:
        index, (target, param, penalty, is_active) = item
        column = jnp.where(dual.support, features.get_column(index), 0)

        def compute_moment(change: FloatScalar) -> FloatScalar:
            return dot(dual.family.to_masses(dual.base, weights * jnp.exp(change * column)), column)

        max_entry = compute_max_or_one(jnp.abs(column))
        change, call_count = solve_coordinate_steps(
            compute_moment, target, param, penalty, max_entry, is_active
        )
        weights *= jnp.exp(change * column)
        if dual.family.is_normalised:
            weights = dual.family.to_masses(dual.base, weights)
        return weights, (change, call_count)

    if not features.shape[1]:
        return _BlockUpdate(weights, constraints.params, 0)
    items: tuple[Array, _Constraints] = jnp.arange(features.shape[1]), constraints
    weights, outputs = lax.scan(update_column, weights, items)
    change, call_counts = outputs
    return _BlockUpdate(weights, change, call_counts.mean())
