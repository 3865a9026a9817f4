"""The conditional model `p(y | x) ∝ prior(x, y) exp(f(x, y) · λ)`, for any joint features.

The solver's states are the (context, class) pairs in class-major order: every context of class 0,
then every context of class 1, and so on.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxent.execution.precision import entry_point, get_array_namespace
from jaxent.fitting.inputs import build_distribution_problem
from jaxent.models.array_ops import (
    Matrix,
    SparseMatrix,
    compute_log_sum_exp,
    compute_safe_log,
    multiply_vectors,
)
from jaxent.models.fitted import Fitted, solve_model
from jaxent.models.observations import (
    broadcast_batch_shapes,
    read_features,
    read_finite,
    read_indices,
    read_normalised_weights,
    require_all,
)
from jaxent.problem.families.conditional import Choice
from jaxent.problem.penalties import Penalty
from jaxent.pytree import array_field, static_field
from jaxent.solvers.base import Solver
from jaxent.typing import Array, ArrayLike


class ConditionalModel(Fitted):
    """A fitted conditional distribution `p(y | x)` of a class y given a context x.

    `fit_conditional` returns it. Every array has the leading axes of the batch.

    Attributes:
        solution: The underlying `Solution`.
        params: The multiplier of each feature. If the status is `BOUNDARY`, the classes are
            separated and the size of the multipliers is determined by `tol`.
        probs: The probability of each class in each training context.
        log_likelihood: The weighted mean of `log p(label | context)`, without the penalty.
        has_prior: Whether the fit had a prior. If so, predictions need one too.

    Example:
        >>> import jaxent
        >>> model = jaxent.fit_conditional([[[0], [1]]] * 4, labels=[0, 1, 1, 1])
        >>> model.predict_proba([[[0], [2]]]).round(3)
        array([[0.1, 0.9]])
    """

    probs: Float[Array, "*batch contexts classes"] = array_field(2)
    log_likelihood: Float[Array, "*batch"]
    has_prior: bool = static_field()

    @entry_point
    def predict_log_proba(
        self,
        features: Float[ArrayLike, "*batch contexts classes features"] | SparseMatrix,
        prior: Float[ArrayLike, "*batch contexts classes"] | None = None,
    ) -> Float[Array, "*batch contexts classes"]:
        """Compute `log p(y | x)` for any contexts.

        Args:
            features: The joint features of the contexts, in a layout of `fit_conditional`.
            prior: The prior of each class in each context. Required if the fit had a prior.

        Returns:
            The log-probability of each class in each context.
        """
        if self.has_prior and prior is None:
            raise ValueError("the model was fitted with a prior, so predictions need a prior too")
        matrix, shape = _read_state_features(features, self.probs.shape[-1])
        if matrix.shape[-1] != (expected_count := self.params.shape[-1]):
            raise ValueError(
                f"features has {matrix.shape[-1]} columns, not {expected_count} as fitted"
            )
        class_prior = _read_prior(prior, shape)
        broadcast_batch_shapes(
            model=self.params.shape[:-1], features=matrix.shape[:-2], prior=class_prior.shape[:-2]
        )
        return _compute_log_probs(matrix, self.params, class_prior)

    @entry_point
    def predict_proba(
        self,
        features: Float[ArrayLike, "*batch contexts classes features"] | SparseMatrix,
        prior: Float[ArrayLike, "*batch contexts classes"] | None = None,
    ) -> Float[Array, "*batch contexts classes"]:
        """Compute `p(y | x)` for any contexts.

        Args:
            features: The joint features of the contexts, in a layout of `fit_conditional`.
            prior: The prior of each class in each context. Required if the fit had a prior.

        Returns:
            The probability of each class in each context.
        """
        log_probs = self.predict_log_proba(features, prior)
        return get_array_namespace(log_probs).exp(log_probs)

    def __repr__(self) -> str:
        return self._format_fields("status", "log_likelihood", "params")


@entry_point
def fit_conditional(
    features: Float[ArrayLike, "*batch contexts classes features"] | SparseMatrix,
    labels: Int[ArrayLike, "*batch contexts"],
    prior: Float[ArrayLike, "*batch contexts classes"] | None = None,
    *,
    weights: Float[ArrayLike, "*batch contexts"] | None = None,
    penalty: Penalty | None = None,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    on_failure: str = "auto",
) -> ConditionalModel:
    """Fit `p(y | x) ∝ prior(x, y) exp(f(x, y) · λ)` so that the features have their observed means.

    A context x is one training example, and a class y is one of its possible outcomes. Leading
    axes broadcast as a batch. The function works under `jit`, `vmap` and `grad`.

    Args:
        features: The joint features `f(x, y)`. A SciPy sparse matrix has a row for each class of
            the first context, then for each class of the second, and so on.
        labels: The index of the observed class in each context.
        prior: A non-negative weight for each class in each context. A 0 excludes that class from
            that context. Uniform by default.
        weights: The non-negative weight of each context. Equal by default.
        penalty: `L2`, `L1` or their sum, added to the mean negative log-likelihood.
        solver: A solver or its name, as in `fit`.
        tol: The tolerance on the residual, as in `fit`.
        max_steps: The maximum number of solver steps, as in `fit`.
        on_failure: What a failed fit does, as in `fit`.

    Returns:
        The fitted model.

    Raises:
        ValueError: An argument is malformed, or `prior` is 0 for an observed class.
        ConvergenceError: The solver did not reach `tol`.

    Example:
        Four contexts, each with two classes and one feature:

        >>> import jaxent
        >>> model = jaxent.fit_conditional([[[0], [1]]] * 4, labels=[0, 1, 1, 1])
        >>> model.probs[0].round(3)
        array([0.25, 0.75])

    References:
        Berger, Della Pietra and Della Pietra, "A Maximum Entropy Approach to Natural Language
        Processing", Computational Linguistics 22, 1996.
    """
    labels = read_finite(labels, "labels")
    if not labels.ndim or not labels.shape[-1]:
        raise ValueError(f"labels must list one or more contexts, but has shape {labels.shape}")
    context_count = labels.shape[-1]
    row_count = np.shape(features)[0] if sparse.issparse(features) else context_count
    if row_count % context_count:
        raise ValueError(
            f"features has {row_count} rows, not one for each class of {context_count} contexts"
        )
    matrix, shape = _read_state_features(features, row_count // context_count)
    if shape[0] != context_count:
        raise ValueError(f"features has {shape[0]} contexts, but there are {context_count} labels")
    labels = read_indices(labels, shape[1], "labels")
    context_weights = read_normalised_weights(weights, context_count, "contexts")
    class_prior = _read_prior(prior, shape)
    broadcast_batch_shapes(
        features=matrix.shape[:-2],
        labels=labels.shape[:-1],
        prior=class_prior.shape[:-2],
        weights=context_weights.shape[:-1],
    )
    xp = get_array_namespace(labels, context_weights, class_prior)
    is_label = labels[..., None] == np.arange(shape[1])
    requirement = "positive for the observed class"
    require_all(~is_label | (class_prior > 0), class_prior, "prior", requirement)
    frequencies = xp.where(labels >= 0, context_weights, np.nan)[..., None] * is_label
    # Restrict a context of weight 0 to its observed class, so that it cannot hide a separation.
    training_prior = xp.where((context_weights[..., None] > 0) | is_label, class_prior, 0)

    targets = multiply_vectors(_flatten_by_class(frequencies), matrix)
    problem = build_distribution_problem(
        matrix, targets, _flatten_by_class(training_prior), penalty
    )
    problem = problem.replace(family=Choice(context_weights, labels))
    solution, params = solve_model(problem, solver, tol, max_steps, on_failure)
    log_probs = _compute_log_probs(matrix, params, class_prior)
    xp = get_array_namespace(log_probs, frequencies)
    log_likelihood = (frequencies * xp.where(is_label, log_probs, 0)).sum(axis=(-2, -1))
    return ConditionalModel(solution, params, xp.exp(log_probs), log_likelihood, prior is not None)


def _read_state_features(
    features: ArrayLike | SparseMatrix, class_count: int
) -> tuple[Matrix, tuple[int, int]]:
    """Return the feature matrix in class-major order, and `(context_count, class_count)`.

    The argument `class_count` is used only for a sparse matrix, whose shape does not determine it.
    """
    matrix = read_features(features)
    if sparse.issparse(matrix):
        row_count = matrix.shape[0]
        if not class_count or row_count % class_count:
            raise ValueError(f"features has {row_count} rows, not {class_count} for each context")
        row_order = _flatten_by_class(np.arange(row_count).reshape(-1, class_count))
        return matrix[row_order], (row_count // class_count, class_count)
    if matrix.ndim < 3 or not matrix.shape[-2]:
        raise ValueError(f"features must be contexts × classes × features, not {matrix.shape}")
    *batch_shape, context_count, class_count, feature_count = matrix.shape
    # An offset that all classes of a context share does not affect the probabilities, but it loses
    # precision. Shift each feature so that its range in the context includes 0.
    matrix = (
        matrix
        - matrix.min(axis=-2, keepdims=True).clip(0)
        - matrix.max(axis=-2, keepdims=True).clip(None, 0)
    )
    flat_shape = *batch_shape, context_count * class_count, feature_count
    return matrix.swapaxes(-3, -2).reshape(flat_shape), (context_count, class_count)


def _flatten_by_class(values: Float[Array, "*batch contexts classes"]) -> Array:
    return values.mT.reshape(*values.shape[:-2], -1)


def _read_prior(prior: ArrayLike | None, shape: tuple[int, int]) -> Array:
    if prior is None:
        return np.ones(shape)
    array = read_finite(prior, "prior")
    if array.shape[-2:] != shape:
        raise ValueError(f"prior has shape {array.shape}, but contexts × classes is {shape}")
    require_all(array >= 0, array, "prior", "0 or more")
    require_all(array.sum(axis=-1) > 0, 0, "the sum of prior", "positive")
    return array


def _compute_log_probs(matrix: Matrix, params: Array, prior: Array) -> Array:
    context_count, class_count = prior.shape[-2:]
    scores = multiply_vectors(params, matrix, transpose=True)
    scores = scores.reshape(*scores.shape[:-1], class_count, context_count).mT
    logits = scores + compute_safe_log(prior)
    return logits - compute_log_sum_exp(logits)
