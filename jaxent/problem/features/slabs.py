"""The layout of a large table on a CPU, which is multiplied and summed one slab at a time.

A slab is the part of the table at one index of an axis. Writing a scaled copy of the table
costs several times as much as reading it.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxent.execution.lockstep import is_any_in_batch
from jaxent.problem.features.margins import Margins
from jaxent.problem.shapes import FeatureVector, FloatScalar, IntScalar, StateMask, StateVector
from jaxent.typing import Array

_MIN_CELLS, _MIN_SLAB_CELLS = 2**16, 256


def is_suitable(margins: Margins) -> bool:
    """Return whether reading the table once for each margin is faster than writing it once."""
    cell_count = margins.shape[0]
    is_large = cell_count >= _MIN_CELLS and cell_count // max(margins.sizes) >= _MIN_SLAB_CELLS
    return is_large and margins.is_unrolled


class SlabMargins(Margins):
    """Margins whose totals come from the prior table and the factors, without the scaled table."""

    def compute_masses(self, base: StateVector, params: FeatureVector) -> StateVector:
        factors = self.split_margins(jnp.exp(params))

        # In one flat loop, XLA would divide to find each cell's factors.
        def scale_slab(index: IntScalar, table: Array) -> Array:
            slab = _multiply_slab([table, *factors], index, 0)
            return lax.dynamic_update_slice_in_dim(
                table, slab, index, 0, allow_negative_indices=False
            )

        return lax.fori_loop(0, self.sizes[0], scale_slab, base.reshape(self.sizes)).ravel()

    def compute_masses_and_totals(
        self, base: StateVector, params: FeatureVector
    ) -> tuple[FloatScalar, StateVector, FeatureVector]:
        table, factors = base.reshape(self.sizes), self.split_margins(jnp.exp(params))
        margins = [
            (factor * _sum_product([table, *factors[:i], *factors[i + 1 :]], axes)).ravel()
            for i, (factor, axes) in enumerate(zip(factors, self.margin_axes, strict=True))
        ]
        return margins[0].sum(), self.compute_masses(base, params), jnp.concatenate(margins)

    def compute_extremes(self, support: StateMask) -> tuple[FeatureVector, FeatureVector]:
        def get_full_extremes() -> tuple[FeatureVector, FeatureVector]:
            low = np.repeat([width == 1 for width in self.widths], self.widths)
            return jnp.asarray(low, float), jnp.ones(len(low))

        compute_extremes = functools.partial(super().compute_extremes, support)
        return lax.cond(is_any_in_batch(~jnp.all(support)), compute_extremes, get_full_extremes)


def _multiply_all(operands: list[Array]) -> Array:
    """Multiply from the left, so that a 0 in the first operand never multiplies an overflow."""
    return functools.reduce(jnp.multiply, operands)


def _sum_product(operands: list[Array], margin_axes: tuple[int, ...]) -> Array:
    """Sum the product of `operands` over all but `margin_axes`, without writing the product."""
    shape = operands[0].shape
    summed_axes = tuple(axis for axis in range(len(shape)) if axis not in margin_axes)
    outer_axes = [axis for axis in summed_axes if axis < max(margin_axes, default=0)]
    if not outer_axes:
        return _multiply_all(operands).sum(summed_axes, keepdims=True)
    # XLA's CPU reduction over an outer axis is up to ten times slower than adding its slabs.
    axis = max(outer_axes, key=shape.__getitem__)

    def add_slab(index: IntScalar, total: Array) -> Array:
        return total + _multiply_slab(operands, index, axis)

    zeros = jnp.zeros((*shape[:axis], 1, *shape[axis + 1 :]), operands[0].dtype)
    return lax.fori_loop(0, shape[axis], add_slab, zeros, unroll=4).sum(summed_axes, keepdims=True)


def _multiply_slab(operands: list[Array], index: IntScalar, axis: int) -> Array:
    def slice_slab(operand: Array) -> Array:
        return lax.dynamic_slice_in_dim(operand, index, 1, axis, allow_negative_indices=False)

    return _multiply_all([slice_slab(a) if a.shape[axis] > 1 else a for a in operands])
