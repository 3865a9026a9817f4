"""The total, the penalty and the prior that suit noisy marginals."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from jaxtyping import Float

from jaxent.execution.precision import as_float, get_array_namespace, is_traced
from jaxent.models import labels, totals
from jaxent.models.marginals.domain import Domain
from jaxent.problem.trees.junction_tree import JunctionTree, Scope
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_finite

NoiseLike: TypeAlias = ArrayLike | Mapping[Any, ArrayLike]

# The factor was tuned on three data sets. Below the lower bound, a fit is only slower.
_SMOOTHING_FACTOR, _SMOOTHING_BOUNDS = 1.4, (0.02, 1.0)
# The smallest one-way count of the prior, as a fraction of the typical standard deviation.
_MIN_PRIOR_COUNT = 0.1
# The relative variance of an exact marginal in a weighted mean.
_MIN_VARIANCE = 1e-18


class Noise(NamedTuple):
    """The noise of all marginals.

    Attributes:
        typical: The mean standard deviation of the cells that have noise.
        variances: Each marginal's variance, over the square of `typical`.
    """

    typical: Float[Array, "*batch"]
    variances: Float[Array, "*batch marginals"]

    @classmethod
    def from_deviations(
        cls, deviations: Float[Array, "*batch marginals"], tree: JunctionTree
    ) -> Self:
        """Summarise the standard deviation of each marginal."""
        xp = get_array_namespace(deviations)
        weights = xp.where(deviations == 0, 0.0, np.diff(tree.feature_starts) * 1.0)
        typical = (weights * deviations).sum(axis=-1) / xp.maximum(weights.sum(axis=-1), 1)
        ratios = deviations / xp.where(typical > 0, typical, 1)[..., None]
        return cls(typical, xp.where(deviations >= 0, ratios**2, np.nan))

    def average_estimates(
        self, estimates: Mapping[int, Array], term_counts: Sequence[int]
    ) -> Array:
        """Average one vector from each of some marginals, with inverse-variance weights.

        Args:
            estimates: The vectors, by the index of their marginal.
            term_counts: For every marginal, a multiple of the number of cells in an entry.
        """
        weights = [
            1 / ((self.variances[..., index, None] + _MIN_VARIANCE) * term_counts[index])
            for index in estimates
        ]
        total_weight = sum(weights)
        pairs = zip(weights, estimates.values(), strict=True)
        return sum(weight / total_weight * estimate for weight, estimate in pairs)  # type: ignore[return-value]


def read_noise(
    noise: NoiseLike, domain: Domain, scopes: Sequence[Scope]
) -> Float[Array, "*batch marginals"]:
    """Return the standard deviation of each marginal."""
    if isinstance(noise, Mapping):
        by_scope = {frozenset(domain.resolve_scope(k, "noise")): v for k, v in noise.items()}
        for scope in scopes:
            if frozenset(scope) not in by_scope:
                raise ValueError(f"noise has no entry for {domain.describe_marginal(scope)}")
        if unused := by_scope.keys() - map(frozenset, scopes):
            names = labels.format_label(domain.get_names(sorted(unused.pop())))
            raise ValueError(f"noise has an entry for {names}, which is not a marginal")
        deviations = totals.stack_totals([by_scope[frozenset(s)] for s in scopes], "noise")
    elif isinstance(noise, bool):
        raise ValueError(f"noise must be the standard deviation of the counts, not {noise}")
    else:
        deviations = as_float(noise, "noise")
    if deviations.shape[-1:] not in ((), (1,), (len(scopes),)):
        raise ValueError(
            f"noise has shape {deviations.shape}, but must be one number, or one for each of the "
            f"{len(scopes)} marginals"
        )
    if isinstance(deviations, np.ndarray):
        require_finite(deviations, "noise", non_negative=True)
    return deviations + np.zeros(len(scopes))


def estimate_total(tree: JunctionTree, flat_tables: Sequence[Array], noise: Noise) -> Array:
    """Return the unbiased estimate of the total that has the least variance."""
    sums = {index: table.sum(axis=-1, keepdims=True) for index, table in enumerate(flat_tables)}
    total = noise.average_estimates(sums, np.diff(tree.feature_starts).tolist())[..., 0]
    if not total.ndim and not is_traced(total) and not total > 0:
        raise ValueError(f"the marginals give a total of {total:.6g}; pass a positive total")
    return total


def compute_ridge(
    tree: JunctionTree, noise: Noise, total: Array, smoothing: Array
) -> Float[Array, "*batch features"]:
    """Compute L2 weights in proportion to the variances, as in weighted least squares."""
    weights = (smoothing * noise.typical / total)[..., None] * noise.variances
    return weights[..., np.repeat(np.arange(len(tree.scopes)), np.diff(tree.feature_starts))]


def estimate_one_way(
    tree: JunctionTree, tables: Sequence[Array], noise: Noise, total: Array
) -> list[Float[Array, "*batch levels"]]:
    """Estimate each attribute's distribution from all the marginals that contain it."""
    xp = get_array_namespace(*tables, noise.typical, total)
    estimates: list[dict[int, Array]] = [{} for _ in tree.sizes]
    for index, (scope, table) in enumerate(zip(tree.scopes, tables, strict=True)):
        axes = range(-len(scope), 0)
        for axis, attribute in zip(axes, scope, strict=True):
            sums = table.sum(tuple(other for other in axes if other != axis))
            excess = sums.sum(axis=-1, keepdims=True) - total[..., None]
            estimates[attribute][index] = sums - excess / tree.sizes[attribute]
    cell_counts = np.diff(tree.feature_starts).tolist()

    def estimate_probs(size: int, by_marginal: dict[int, Array]) -> Array:
        if not by_marginal:
            return np.full(size, 1 / size)
        counts = noise.average_estimates(by_marginal, cell_counts)
        counts = xp.maximum(counts, _MIN_PRIOR_COUNT * noise.typical[..., None])
        return counts / counts.sum(axis=-1, keepdims=True)

    return list(map(estimate_probs, tree.sizes, estimates))


def estimate_smoothing(
    tree: JunctionTree, targets: Array, one_way: Sequence[Array], noise: Noise, total: Array
) -> Float[Array, "*batch"]:
    """Estimate the smoothing that gives the least error, if the prior is the product of `one_way`.

    Measure counts in standard deviations. A smoothing c gives a count m a bias of about c λ, where
    λ is its log ratio to the prior. It removes a variance of about 2 c m / (m + 1)². The result is
    a multiple of the c that minimises the sum of the squared errors.
    """
    xp = get_array_namespace(targets, *one_way)
    unit = (xp.where(noise.typical > 0, noise.typical, 1) / total)[..., None]
    expected = totals.concatenate_totals([_multiply_outer(one_way, s) for s in tree.scopes]) / unit
    counts = xp.maximum(targets, 0) / unit
    gain = xp.mean(counts / (counts + 1) / (counts + 1), axis=-1)
    cost = xp.mean((xp.log1p(counts) - xp.log1p(expected)) ** 2, axis=-1)
    return xp.clip(_SMOOTHING_FACTOR * gain / xp.maximum(cost, 1e-9), *_SMOOTHING_BOUNDS)


def build_prior(tree: JunctionTree, one_way: Sequence[Array]) -> Float[Array, "*batch states"]:
    """Build the product of the distributions `one_way`, as a factor for each cell."""
    xp, parts = get_array_namespace(*one_way), []
    for index, (clique, separator) in enumerate(zip(tree.cliques, tree.separators, strict=True)):
        product = _multiply_outer(one_way, clique[: len(clique) - len(separator)])
        product = xp.maximum(product, np.finfo(np.float32).tiny)
        padding = tree.count_chunks(index) * tree.chunk_size - tree.cell_counts[index]
        parts += [xp.repeat(product, tree.count_cells(separator), axis=-1), np.zeros(padding)]
    unused_count = tree.state_count - tree.chunk_starts[-1] * tree.chunk_size
    return totals.concatenate_totals([*parts, np.zeros(unused_count)])


def _multiply_outer(one_way: Sequence[Array], scope: Scope) -> Float[Array, "*batch cells"]:
    """Compute the flat table over `scope` in which the attributes are independent."""
    product = one_way[scope[0]]
    for attribute in scope[1:]:
        outer = product[..., None] * one_way[attribute][..., None, :]
        product = outer.reshape(*outer.shape[:-2], outer.shape[-2] * outer.shape[-1])
    return product
