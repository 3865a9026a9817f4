"""The scaling solver that `solver="auto"` accelerates on a junction tree."""

from typing import Self

import jax.numpy as jnp

from jaxent.linalg.indexing import gather
from jaxent.linalg.products import divide_or_zero
from jaxent.linalg.roots import get_exponent_limit
from jaxent.problem.dual import Dual, Point
from jaxent.problem.features.cliques import CliqueMarginals
from jaxent.problem.penalties import Penalty
from jaxent.problem.shapes import FeatureMask, FeatureVector
from jaxent.problem.trees.junction_tree import JunctionTree
from jaxent.problem.trees.overlaps import Overlaps
from jaxent.solvers.scaling import ScalingSolver
from jaxent.solvers.tree_cycle import (
    CycleConstants,
    Route,
    compute_block_step,
    compute_cycle_change,
)

# The lower bound on a marginal's L2 weight in `_optimise_gauge`, as a fraction of the largest.
_MIN_RIDGE_RATIO = 1e-3


class TreeSequential(ScalingSolver):
    """Iterative proportional fitting in the tree's depth-first order, which has the fewest moves.

    Attributes:
        route: The operations of a cycle.
        overlaps: The marginals' shared attributes if the penalty is `L2`, and otherwise None.
    """

    route: Route
    overlaps: Overlaps | None

    @classmethod
    def from_tree(cls, tree: JunctionTree, penalty: Penalty) -> Self:
        """Build the solver for a problem on `tree` that has this `penalty`."""
        order = sorted(range(len(tree.scopes)), key=tree.owners.__getitem__)
        is_gaussian = penalty and not penalty.is_nonsmooth
        return cls(Route.from_order(tree, order), Overlaps.from_tree(tree) if is_gaussian else None)

    def init(self, dual: Dual, point: Point) -> CycleConstants:
        return CycleConstants.from_dual(dual)

    def increment(
        self, dual: Dual, point: Point, constants: CycleConstants
    ) -> tuple[FeatureVector, int]:
        if self.overlaps is None:
            return compute_cycle_change(dual, point, constants, self.route, compute_block_step), 1
        change = compute_cycle_change(dual, point, constants, self.route, _compute_ridge_step)
        return change + _optimise_gauge(dual, point, change, self.overlaps), 1

    def _compute_step_units(self, dual: Dual, point: Point) -> FeatureVector:
        # The square root of the Hessian's diagonal at the solution.
        ridge = 0.0 if dual.penalty.ridge is None else dual.penalty.ridge
        return jnp.sqrt(jnp.maximum(dual.targets, 0) + ridge)

    def __repr__(self) -> str:
        return "TreeSequential()"


def _compute_ridge_step(
    moments: FeatureVector,
    targets: FeatureVector,
    params: FeatureVector,
    penalty: Penalty,
    is_active: FeatureMask,
) -> FeatureVector:
    """Approach the root δ of `moments · exp(δ) + ridge · (params + δ) = targets`.

    Each of the Newton steps stops short of the root, so none increases the dual.
    """
    ridge = penalty.ridge
    assert ridge is not None
    limit, tiny = get_exponent_limit(params.dtype), jnp.finfo(params.dtype).tiny

    def refine_step(step: FeatureVector, moments: FeatureVector) -> FeatureVector:
        error = targets - moments - ridge * (params + step)
        newton_step = error / jnp.maximum(moments + ridge, tiny)
        update = jnp.minimum(newton_step, 0) + jnp.log(1 + jnp.maximum(newton_step, 0))
        return jnp.minimum(step + update, limit)

    step = refine_step(jnp.zeros_like(params), moments)
    return jnp.where(is_active, refine_step(step, moments * jnp.exp(step)), 0)


def _optimise_gauge(
    dual: Dual, point: Point, change: FeatureVector, overlaps: Overlaps
) -> FeatureVector:
    """Minimise the dual after `change` along the directions that alter no probability.

    Such a direction moves a function of shared attributes from one marginal's multipliers to
    another's. Only the penalty has curvature there, so a cycle alone would converge very slowly.
    """
    features, ridge = dual.features, dual.penalty.ridge
    assert isinstance(features, CliqueMarginals)
    assert ridge is not None
    marginals = features.feature_marginals
    # An upper bound on the weights gives a shorter step, which also decreases the dual.
    variances = jnp.zeros(features.marginal_capacity, ridge.dtype).at[marginals].max(ridge)
    has_ridge = variances.max() > 0
    variances = jnp.where(has_ridge, jnp.maximum(variances, _MIN_RIDGE_RATIO * variances.max()), 1)
    gradient = point.gradient + ridge * change
    means = divide_or_zero(
        features.sum_by_marginal(gradient), features.sum_by_marginal(jnp.ones_like(gradient))
    )
    consistent = overlaps.project_tables(gradient - gather(means, marginals), variances)
    return jnp.where(has_ridge, (consistent - gradient) / gather(variances, marginals), 0)
