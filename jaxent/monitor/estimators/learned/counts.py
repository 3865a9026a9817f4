"""One interval's link counts, in the form that the learned estimator uses."""

from typing import NamedTuple, cast

import jax.numpy as jnp
from jaxtyping import Bool, Float

from jaxent.linalg.products import divide_or_zero
from jaxent.problem.features.base import Features
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.sparse import Sparse
from jaxent.typing import Array

# The upper bound of a flow that crosses no link with a count.
_MAX_FLOW = 1e6


class LinkCounts(NamedTuple):
    """Link counts in units of the mean flow.

    Arrays over links use the widest available float type, even where flows are float32.

    Attributes:
        paths: The transposed routing matrix.
        values: The counts, zero where missing.
        is_counted: False where a count is missing.
        noise_stds: The standard deviation of each count's noise.
        unit: The mean flow that `values` are multiples of, in the unit of the user's counts.
        phase: The interval's position in the cycle, in [0, 1).
    """

    paths: Features
    values: Float[Array, " links"]
    is_counted: Bool[Array, " links"]
    noise_stds: Float[Array, " links"]
    unit: Float[Array, ""]
    phase: Float[Array, ""]

    @property
    def flows_per_count(self) -> Float[Array, ""]:
        """The number of flows divided by the number of links that have a count."""
        return self.paths.shape[0] / jnp.maximum(self.is_counted.sum().astype(float), 1)

    def compute_loads(self, flows: Float[Array, " flows"]) -> Float[Array, " links"]:
        """Compute the counts that `flows` would produce."""
        return self.paths.compute_totals(flows.astype(float))

    def sum_along_paths(self, link_values: Array | float) -> Float[Array, " flows"]:
        """Sum `link_values` along each flow's path, over the links that have a count."""
        return self.paths.compute_scores(jnp.where(self.is_counted, link_values, 0).astype(float))

    def compute_max_flows(self) -> Float[Array, " flows"]:
        """Compute each flow's upper bound from the counts on its path, allowing for their noise."""
        max_counts = jnp.where(self.is_counted, self.values + 2 * self.noise_stds, jnp.inf)

        def compute_bounds(max_counts: Array, fractions: Array) -> Array:
            return jnp.where(fractions > 0, divide_or_zero(max_counts, fractions), jnp.inf)

        paths = self.paths
        if isinstance(paths, Sparse):
            unbounded = jnp.full(paths.shape[0], _MAX_FLOW, max_counts.dtype)
            return unbounded.at[paths.rows].min(
                compute_bounds(max_counts[paths.columns], paths.values)
            )
        return compute_bounds(max_counts, cast(Dense, paths).matrix).min(axis=1, initial=_MAX_FLOW)
