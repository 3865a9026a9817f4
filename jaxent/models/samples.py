"""Distributions on a finite set of points, fitted to observed states or to given moments."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
from scipy import sparse

from jaxent.execution.precision import as_float, entry_point, get_array_namespace
from jaxent.fitting.inputs import build_distribution_problem
from jaxent.models.array_ops import (
    Matrix,
    SparseMatrix,
    compute_column_ranges,
    compute_log_sum_exp,
    compute_safe_log,
    compute_safe_sqrt,
    multiply_vectors,
)
from jaxent.models.fitted import Fitted, solve_model
from jaxent.models.observations import (
    ColumnLabels,
    broadcast_batch_shapes,
    get_column_labels,
    order_by_labels,
    read_features,
    read_finite,
    read_indices,
    read_weights,
    require_all,
)
from jaxent.problem.families.base import compute_log_ratio_terms
from jaxent.problem.penalties import L1, Interval, Penalty
from jaxent.pytree import array_field, static_field
from jaxent.solvers.base import Solver
from jaxent.typing import Array, ArrayLike

# The standard error assigned to a feature that is constant in the sample, as a fraction of the
# feature's range. The value is that of the R package maxnet.
_MIN_ERROR_FRACTION = 0.001


class Density(Fitted):
    """A fitted density `p(x) = prior(x) · exp(f(x) · params − log_partition)`.

    `fit_samples` and `fit_density` return it. Every array has the leading axes of the batch.

    Attributes:
        solution: The underlying `Solution`.
        params: The multiplier of each feature. If the status is `BOUNDARY`, the exact multipliers
            are infinite, and these are finite values that match the moments to the tolerance.
            `predict` is then small, but not 0, where `probs` is 0.
        log_partition: The logarithm of the normalising constant.
        quadrature: The quadrature weight of each point. It is 1 for `fit_samples`.
        names: The column labels of the features if they were a data frame, or else None.
        has_prior: Whether the fit had a prior. If so, `predict` needs one too.

    Example:
        >>> import jaxent
        >>> model = jaxent.fit_samples([0, 1, 2], observed=[0, 1, 2, 2])
        >>> model.probs.round(3)
        array([0.216, 0.318, 0.466])
        >>> model.predict([0.5]).round(3)
        array([0.262])
    """

    log_partition: Float[Array, "*batch"]
    quadrature: Float[Array, "*batch points"] = array_field(1)
    names: ColumnLabels | None = static_field()
    has_prior: bool = static_field()

    @property
    def probs(self) -> Float[Array, "*batch points"]:
        """The probability of each point. The probabilities sum to 1."""
        return self.solution.probs

    @property
    def density(self) -> Float[Array, "*batch points"]:
        """The density at each point, which is `probs / quadrature`."""
        return self.probs / self.quadrature

    @property
    def entropy(self) -> Float[Array, "*batch"]:
        """The entropy `−∫ p log p` in nats, integrated by the quadrature rule."""
        return -compute_log_ratio_terms(self.probs, self.quadrature).sum(axis=-1)

    @entry_point
    def predict(
        self,
        features: Float[ArrayLike, "*batch points features"] | SparseMatrix,
        prior: Float[ArrayLike, "*batch points"] | None = None,
    ) -> Float[Array, "*batch points"]:
        """Evaluate the density at any points.

        Args:
            features: The features of the points. A data frame's columns are matched by label.
            prior: The prior at the points. Required if the fit had a prior.

        Returns:
            The density at each point. It uses the normalising constant of the fit, so it need not
            sum to 1 over these points.
        """
        if self.has_prior and prior is None:
            raise ValueError(
                "the model was fitted with a prior, so predict needs the points' prior"
            )
        matrix = _promote_to_2d(read_features(order_by_labels(features, self.names, "features")))
        point_count, feature_count = matrix.shape[-2:]
        if feature_count != (expected_count := self.params.shape[-1]):
            raise ValueError(
                f"features has {feature_count} columns, not {expected_count} as fitted"
            )
        if prior is not None:
            prior = read_weights(prior, point_count, "prior", "points")
        broadcast_batch_shapes(
            model=self.params.shape[:-1],
            features=matrix.shape[:-2],
            prior=() if prior is None else prior.shape[:-1],
        )
        scores = multiply_vectors(self.params, matrix, transpose=True)
        scores = scores - self.log_partition[..., None]
        if prior is not None:
            scores = scores + compute_safe_log(prior)
        return get_array_namespace(scores).exp(scores)

    def __repr__(self) -> str:
        return self._format_fields("status", "entropy", "params")


@entry_point
def fit_samples(
    features: Float[ArrayLike, "*batch states features"] | SparseMatrix,
    observed: Shaped[ArrayLike, "*batch observations"],
    prior: Float[ArrayLike, "*batch states"] | None = None,
    *,
    weights: Float[ArrayLike, "*batch observations"] | None = None,
    slack: Float[ArrayLike, "*batch"] | None = None,
    penalty: Penalty | None = None,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
) -> Density:
    """Fit the distribution closest to `prior` whose feature means equal those of a sample.

    Leading axes broadcast as a batch. The function works under `jit`, `vmap` and `grad`.

    Args:
        features: The features of each state: an array, a data frame or a SciPy sparse matrix.
        observed: The state index of each observation, with repeats. Alternatively a boolean mask
            of the observed states or, if `features` is a data frame, a pandas `Index` of its rows.
        prior: A non-negative weight for each state. Uniform by default.
        weights: The number of times that each entry of `observed` counts. 1 by default.
        slack: The number of standard errors by which each mean may differ from the sample mean,
            implemented as an L1 penalty. A feature that is constant in the sample is given a
            standard error of 0.001 times its range, as in maxnet.
        penalty: `L2`, `L1` or their sum. It is added to the penalty of `slack`.
        solver: A solver or its name, as in `fit`.
        tol: The tolerance on the residual, as in `fit`.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: What a failed fit does, as in `fit`.

    Returns:
        The fitted distribution over the states.

    Raises:
        ValueError: An argument is malformed, or `prior` is 0 at an observed state.
        ConvergenceError: The solver did not reach `tol`.

    Example:
        >>> import jaxent
        >>> model = jaxent.fit_samples([0, 1, 2], observed=[0, 1, 2, 2])
        >>> print((model.probs @ [0, 1, 2]).round(6))
        1.25

    References:
        Phillips, Anderson and Schapire, "Maximum entropy modeling of species geographic
        distributions", Ecological Modelling 190, 2006.
    """
    matrix, names = _promote_to_2d(_read_training_features(features)), get_column_labels(features)
    state_count = matrix.shape[-2]
    counts = count_observations(observed, weights, features, state_count)
    sample_size = counts.sum(axis=-1, keepdims=True)
    if prior is not None:
        prior = read_weights(prior, state_count, "prior", "states")
    if slack is not None:
        slack = read_finite(slack, "slack")
    broadcast_batch_shapes(
        features=matrix.shape[:-2],
        observed=counts.shape[:-1],
        prior=() if prior is None else prior.shape[:-1],
        slack=() if slack is None else slack.shape,
    )
    if prior is not None:
        require_all((prior > 0) | (counts == 0), prior, "prior", "positive at an observed state")
    means, variances = compute_moments(matrix, counts / sample_size)
    if slack is not None:
        if not isinstance(penalty, Penalty | None):
            raise ValueError(f"penalty must be L2, L1 or their sum, not {penalty!r}")
        support = np.ones(state_count, bool) if prior is None else prior > 0
        ranges = compute_column_ranges(matrix, support)
        slack_penalty = build_slack_penalty(slack, variances, ranges, sample_size)
        penalty = slack_penalty if penalty is None else slack_penalty + penalty
    options = solver, tol, max_steps, on_failure
    return _solve_density(matrix, names, means, np.ones(state_count), prior, penalty, *options)


@entry_point
def fit_density(
    features: Float[ArrayLike, "*batch points features"] | SparseMatrix,
    targets: Float[ArrayLike, "*batch features"] | Interval | Mapping[Hashable, float],
    prior: Float[ArrayLike, "*batch points"] | None = None,
    *,
    grid: Float[ArrayLike, "*batch points"] | None = None,
    quadrature: Float[ArrayLike, "*batch points"] | None = None,
    penalty: Penalty | None = None,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
) -> Density:
    """Fit the density closest to `prior` that has the given moments, using a quadrature rule.

    Pass exactly one of `grid` and `quadrature`. Leading axes broadcast as a batch. The function
    works under `jit`, `vmap` and `grad`.

    Args:
        features: The features at each point. A 1-D array is a single feature.
        targets: The expected value of each feature, or an `Interval`. If `features` is a data
            frame, it may be a mapping from column label to value.
        prior: A reference density at each point. Constant by default.
        grid: Increasing points on a line, for the trapezoidal rule.
        quadrature: The positive weights of any quadrature rule, in any dimension.
        penalty: `L2`, `L1` or their sum, as in `fit`.
        solver: A solver or its name, as in `fit`.
        tol: The tolerance on the residual, as in `fit`.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: What a failed fit does, as in `fit`.

    Returns:
        The fitted density at the points.

    Raises:
        ValueError: An argument is malformed.
        InfeasibleError: No density on these points has the moments `targets`.
        ConvergenceError: The solver did not reach `tol`.

    Example:
        A mean of 0 and a second moment of 1 give the standard normal density.

        >>> import jaxent
        >>> import numpy as np
        >>> x = np.linspace(-8, 8, 161)
        >>> model = jaxent.fit_density(np.column_stack([x, x**2]), [0, 1], grid=x)
        >>> print(model.density[80].round(4))
        0.3989

    References:
        Mead and Papanicolaou, "Maximum entropy in the problem of moments", Journal of Mathematical
        Physics 25, 1984.
    """
    if (grid is None) == (quadrature is None):
        raise ValueError("pass exactly one of grid (the points) and quadrature (their weights)")
    if targets is None:
        raise ValueError("targets must have the expected value of each feature, not None")
    matrix, names = _read_training_features(features), get_column_labels(features)
    point_count = matrix.shape[-2 if matrix.ndim > 1 else 0]
    if grid is None:
        quadrature = read_weights(quadrature, point_count, "quadrature", "points")
        require_all(quadrature > 0, quadrature, "quadrature", "positive")
    else:
        quadrature = _compute_trapezoid_weights(read_finite(grid, "grid"), point_count)
    if prior is not None:
        prior = read_weights(prior, point_count, "prior", "points")
        broadcast_batch_shapes(quadrature=quadrature.shape[:-1], prior=prior.shape[:-1])
    targets = order_by_labels(targets, names, "targets")
    options = solver, tol, max_steps, on_failure
    return _solve_density(matrix, names, targets, quadrature, prior, penalty, *options)


def _solve_density(
    matrix: Matrix,
    names: ColumnLabels | None,
    targets: ArrayLike | Interval,
    quadrature: Array,
    prior: Array | None,
    penalty: Penalty | None,
    solver: Solver | str,
    tol: float | None,
    max_steps: int | None,
    on_failure: str,
) -> Density:
    measure = quadrature if prior is None else quadrature * prior
    problem = build_distribution_problem(matrix, targets, measure, penalty)
    format_name = None if names is None else lambda index: repr(names[index])
    solution, params = solve_model(problem, solver, tol, max_steps, on_failure, names=format_name)
    log_partition = compute_log_partition(_promote_to_2d(matrix), params, measure)
    return Density(solution, params, log_partition, quadrature, names, prior is not None)


def compute_log_partition(matrix: Matrix, params: Array, measure: Array) -> Float[Array, "*batch"]:
    """Compute `log Σ measure · exp(matrix @ params)`."""
    scores = multiply_vectors(params, matrix, transpose=True)
    return compute_log_sum_exp(scores + compute_safe_log(measure))[..., 0]


def _read_training_features(features: ArrayLike | SparseMatrix) -> Matrix:
    matrix = read_features(features)
    if not _promote_to_2d(matrix).shape[-2]:
        raise ValueError(f"features must have at least one row, but has shape {matrix.shape}")
    return matrix


def _promote_to_2d(matrix: Matrix) -> Matrix:
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _convert_labels_to_indices(observed: ArrayLike, frame: Any, name: str) -> ArrayLike:
    """Convert row labels of the data frame to indices, and validate a labelled mask's order."""
    import pandas as pd

    if isinstance(observed, pd.Index):
        if not frame.index.is_unique or not observed.isin(frame.index).all():
            raise ValueError(f"each label in {name} must name exactly one row of features")
        return frame.index.get_indexer(observed)
    is_mask = isinstance(observed, pd.Series) and observed.dtype.kind == "b"
    if is_mask and not frame.index.equals(pd.Series(observed).index):
        raise ValueError(f"the mask {name} must have the index of features, in the same order")
    return observed


def count_observations(
    observed: ArrayLike,
    weights: ArrayLike | None,
    features: object,
    state_count: int,
    name: str = "observed",
) -> Float[Array, "*batch states"]:
    """Return the total weight at each state of the observations in the argument `name`.

    If the raw argument `features` is a data frame, `observed` may have its row labels.
    """
    if get_column_labels(features) is not None:
        observed = _convert_labels_to_indices(observed, features, name)
    values = as_float(observed, name)
    if not values.ndim or not values.size:
        raise ValueError(f"{name} must list at least one state")
    length = values.shape[-1]
    entry_weights = read_weights(weights, length, "weights", f"entries of {name}")
    broadcast_batch_shapes(observed=values.shape[:-1], weights=entry_weights.shape[:-1])
    xp = get_array_namespace(values, entry_weights)
    # A malformed traced entry cannot raise, so it becomes NaN and the fit's status is INVALID.
    entry_weights = xp.where(entry_weights >= 0, entry_weights, np.nan)
    if xp.asarray(observed).dtype == bool:
        if length != state_count:
            raise ValueError(f"{name} is a mask of {length} states, not of {state_count}")
        counts = values * entry_weights
        require_all(counts.sum(axis=-1) > 0, 0, f"the number of {name} states", "positive")
        return counts
    if xp is np and length == state_count > 2 and values.max() <= 1:
        raise ValueError(
            f"{name} has a 0 or a 1 for each state, which could be indices or a mask; "
            f"for a mask, pass {name} == 1"
        )
    indices = read_indices(values, state_count, name)
    entry_weights = xp.where(indices >= 0, entry_weights, np.nan)
    size = {"minlength" if xp is np else "length": state_count}
    count_indices = xp.vectorize(lambda i, w: xp.bincount(i, w, **size), signature="(m),(m)->(n)")
    return count_indices(indices, entry_weights)


def compute_moments(matrix: Matrix, frequencies: Array) -> tuple[Array, Array]:
    """Compute the mean and the variance of each feature under the state `frequencies`."""
    if sparse.issparse(matrix):
        means = multiply_vectors(frequencies, matrix)
        return means, multiply_vectors(frequencies, matrix * matrix) - means**2
    # Subtract the most frequent state's row, so that a feature that is constant in the sample has
    # an exact mean.
    xp = get_array_namespace(matrix, frequencies)
    is_mode = np.arange(frequencies.shape[-1]) == frequencies.argmax(-1)[..., None]
    origin = multiply_vectors(1.0 * is_mode, matrix)
    offsets = matrix - xp.expand_dims(origin, -2)
    means = multiply_vectors(frequencies, offsets)
    return origin + means, multiply_vectors(frequencies, offsets**2) - means**2


def build_slack_penalty(
    slack: Array, variances: Array, ranges: Array, sample_size: Float[Array, "*batch 1"]
) -> Penalty:
    """Build the L1 penalty that lets each mean deviate by `slack` standard errors."""
    require_all(slack >= 0, slack, "slack", "0 or more")
    size = sample_size[..., 0]
    require_all(size > 1, size, "the sample size", "above 1 if slack is given")
    errors = compute_safe_sqrt(variances / (sample_size - 1))
    # The floor is reduced by the standard deviation, so it affects only near-constant features.
    floors = _MIN_ERROR_FRACTION * ranges - errors * sample_size**0.5
    return L1(slack[..., None] * get_array_namespace(errors, floors).maximum(errors, floors))


def _compute_trapezoid_weights(grid: Array, point_count: int) -> Array:
    if grid.shape[-1:] != (point_count,):
        raise ValueError(f"grid has shape {grid.shape}, but features has {point_count} points")
    if point_count < 2:
        raise ValueError(f"grid must have at least 2 points, not {point_count}")
    xp = get_array_namespace(grid)
    widths = xp.diff(grid)
    require_all(widths > 0, widths, "diff(grid)", "positive")
    zero = xp.zeros_like(grid[..., :1])
    return (xp.concatenate([zero, widths], -1) + xp.concatenate([widths, zero], -1)) / 2
