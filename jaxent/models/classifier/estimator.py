"""`MaxEntClassifier`, a scikit-learn estimator."""

import copy
import numbers
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from jaxtyping import Float, Shaped
from scipy import sparse
from scipy.special import log_softmax

from jaxent.driver.status import Status
from jaxent.execution.precision import require_concrete
from jaxent.models.array_ops import SparseMatrix
from jaxent.models.classifier.named_features import Vocabulary, encode_named_rows, read_named_rows
from jaxent.models.classifier.training import (
    TrainingOptions,
    TrainingResult,
    TrainingSet,
    build_problem,
)
from jaxent.models.classifier.unweighted_classes import train_all_classes
from jaxent.models.observations import get_column_labels, read_weights
from jaxent.problem.problem import Problem
from jaxent.solvers.base import Solver
from jaxent.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, clone
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import Tags
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ImportError(
        "MaxEntClassifier needs scikit-learn: pip install 'jaxent[sklearn]'"
    ) from error

Inputs: TypeAlias = ArrayLike | SparseMatrix | Sequence[Mapping]

# `_require_finite_inputs` checks for NaN, and reports its row and column.
_VALIDATION_OPTIONS: dict[str, Any] = {
    "accept_sparse": ("csr", "csc"),
    "dtype": float,
    "ensure_all_finite": False,
}


class SeparationWarning(ConvergenceWarning):
    """The inputs separate some classes perfectly, so the unpenalised fit has no finite optimum.

    Example:
        >>> import warnings
        >>> import jaxent
        >>> with warnings.catch_warnings(action="ignore", category=jaxent.SeparationWarning):
        ...     model = jaxent.MaxEntClassifier(C=float("inf")).fit([[-1], [1]], [0, 1])
        >>> print(model.status_)
        BOUNDARY

    References:
        Albert and Anderson, "On the existence of maximum likelihood estimates in logistic
        regression models", Biometrika 71, 1984.
    """


class MaxEntClassifier(ClassifierMixin, BaseEstimator):
    """The maximum-entropy classifier, also known as multinomial logistic regression.

    It minimises `C Σ weight · log loss + (1 − l1_ratio) ½ |coef|² + l1_ratio |coef|₁`, as
    scikit-learn's `LogisticRegression` does. In every method, `X` is an array, a data frame, a
    SciPy sparse matrix, or a list of mappings from feature name to a number or a string.

    Args:
        C: The inverse of the penalty strength. `numpy.inf` disables the penalty.
        fit_intercept: Whether each class has an intercept. Intercepts are not penalised.
        solver: A solver or its name, as in `jaxent.fit`.
        l1_ratio: The fraction of the penalty that is L1: 0 for only L2, and 1 for only L1.
        class_weight: A mapping from label to a factor on the weights of that class's rows, or
            `"balanced"` to give every class the same total weight.
        tol: The tolerance on the residual, as in `jaxent.fit`.
        max_steps: The maximum number of solver steps, as in `jaxent.fit`.
        on_failure: `"raise"`, or `"last"` to keep the last iterate of a fit that does not converge.

    Attributes:
        classes_: The sorted labels, in the order of the columns of `predict_proba`.
        coef_: The coefficients, shape `(classes, features)`. With two classes there is one row,
            for the log-odds of the second class.
        intercept_: The intercept of each row of `coef_`.
        vocabulary_: After a fit to mappings, the column index of each feature name or
            `(name, string)` pair.
        status_: The `Status` of the fit. `BOUNDARY` means that the classes are separated.
        n_iter_: The number of solver steps.
        residual_: The largest error of a feature's mean, relative to the feature's spread.

    Example:
        >>> import jaxent
        >>> model = jaxent.MaxEntClassifier().fit([[-1], [1]], ["no", "yes"])
        >>> model.predict([[2]]).tolist()
        ['yes']
        >>> model.predict_proba([[1]]).round(3)
        array([[0.337, 0.663]])

    References:
        Berger, Della Pietra and Della Pietra, "A Maximum Entropy Approach to Natural Language
        Processing", Computational Linguistics 22, 1996.
    """

    def __init__(
        self,
        C: float = 1.0,
        fit_intercept: bool = True,
        solver: Solver | str = "auto",
        *,
        l1_ratio: float = 0.0,
        class_weight: dict | str | None = None,
        tol: float | None = None,
        max_steps: int | None = None,
        on_failure: str = "raise",
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.tol = tol
        self.max_steps = max_steps
        self.on_failure = on_failure

    def fit(self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the classifier. If the fit raises, the classifier is unchanged.

        Args:
            X: The inputs, with a row for each example.
            y: The label of each row.
            sample_weight: A non-negative weight for each row, or a scalar for all rows. A class
                whose weights are all 0 stays in `classes_`, with probability 0.

        Returns:
            This classifier.

        Raises:
            ValueError: An argument is malformed, or `y` has fewer than two classes.
            ConvergenceError: The solver did not reach `tol`.

        Warns:
            SeparationWarning: There is no penalty, and some classes are separated.
        """
        [fitted] = self._fit_copies(X, y, [self.C], sample_weight)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        for name, value in vars(fitted).items():
            if name.endswith("_"):
                setattr(self, name, value)
        return self

    def path(
        self, X: Inputs, y: ArrayLike, Cs: Iterable[float], sample_weight: ArrayLike | None = None
    ) -> list[Self]:
        """Fit a copy of the classifier for each value of C, warm-starting from the next smaller C.

        Args:
            X: The inputs, with a row for each example.
            y: The label of each row.
            Cs: The values of `C`, in any order.
            sample_weight: The weight of each row, as in `fit`.

        Returns:
            The fitted classifiers, in the order of `Cs`. This classifier is unchanged.
        """
        require_concrete(Cs, "Cs")
        if isinstance(Cs, str) or not np.iterable(Cs):
            raise ValueError(f"Cs must be a list of values of C, not {Cs!r}")
        return self._fit_copies(X, y, list(Cs), sample_weight)

    def problem(self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Problem:
        """Build the problem that `fit` solves, for `rate`, `trace`, `compare` and `solve`.

        Args:
            X: The inputs, with a row for each example.
            y: The label of each row.
            sample_weight: The weight of each row, as in `fit`.

        Returns:
            A problem whose multipliers are each row of `coef_` followed by that row's intercept.
            Classes whose weights are all 0 are omitted.
        """
        options, strength = self._validate_options(), _compute_strength(self.C)
        data, has_weight = clone(self)._read_training_set(X, y, sample_weight)
        if has_weight.sum() < 2:
            raise ValueError("only one class has a positive weight, so there is nothing to solve")
        return build_problem(data, strength, options)

    def decision_function(self, X: Inputs) -> np.ndarray:
        """Compute the linear score of each class.

        Args:
            X: The inputs: mappings if the fit had mappings, and a matrix otherwise.

        Returns:
            The scores, shape `(rows, classes)`. With two classes, the log-odds of the second
            class, shape `(rows,)`.
        """
        check_is_fitted(self)
        require_concrete(X, "X")
        rows = read_named_rows(X)
        if (rows is not None) != hasattr(self, "vocabulary_"):
            kind = "arrays" if rows is not None else "mappings of named features"
            raise ValueError(f"the model was fitted on {kind}, and X must have rows of that kind")
        if rows is None:
            matrix = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
            _require_finite_inputs(matrix, X)
        else:
            matrix = encode_named_rows(rows, self.vocabulary_, extend_vocabulary=False)
        scores = matrix @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Inputs) -> Shaped[np.ndarray, " rows"]:
        """Predict the label of each row.

        Args:
            X: The inputs, as in `decision_function`.

        Returns:
            The most probable label of each row.
        """
        indices = self._compute_logits(X).argmax(axis=1)
        return self.classes_[indices]

    def predict_log_proba(self, X: Inputs) -> Float[np.ndarray, "rows classes"]:
        """Compute the log-probability of each class, without underflow.

        Args:
            X: The inputs, as in `decision_function`.

        Returns:
            The log-probabilities, with columns in the order of `classes_`.
        """
        return log_softmax(self._compute_logits(X), axis=1)

    def predict_proba(self, X: Inputs) -> Float[np.ndarray, "rows classes"]:
        """Compute the probability of each class.

        Args:
            X: The inputs, as in `decision_function`.

        Returns:
            The probabilities, with columns in the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.dict = True
        return tags

    def _compute_logits(self, X: Inputs) -> np.ndarray:
        scores = self.decision_function(X)
        return np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores

    def _validate_options(self) -> TrainingOptions:
        require_concrete(self.C, "C")
        require_concrete(self.l1_ratio, "l1_ratio")
        require_concrete(self.tol, "tol")
        if not (isinstance(self.l1_ratio, numbers.Real) and 0 <= float(self.l1_ratio) <= 1):
            raise ValueError(f"l1_ratio must be from 0 to 1, not {self.l1_ratio!r}")
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise ValueError(f"fit_intercept must be True or False, not {self.fit_intercept!r}")
        if self.on_failure not in ("raise", "last"):
            raise ValueError(f"on_failure must be 'raise' or 'last', not {self.on_failure!r}")
        if self.tol is not None and np.ndim(self.tol):
            raise ValueError(f"tol must be one number, not {self.tol!r}")
        solver_options = self.solver, self.tol, self.max_steps, self.on_failure
        return TrainingOptions(float(self.l1_ratio), bool(self.fit_intercept), *solver_options)

    def _fit_copies(
        self, X: Inputs, y: ArrayLike, Cs: list[float], sample_weight: ArrayLike | None
    ) -> list[Self]:
        options = self._validate_options()
        strengths = [_compute_strength(C) for C in Cs]
        template = clone(self)
        data, has_weight = template._read_training_set(X, y, sample_weight)
        results = train_all_classes(data, has_weight, strengths, options)
        if any(result.status == Status.BOUNDARY for result in results):
            warnings.warn(
                "X separates some of the classes, so there is no finite optimum. The probabilities "
                "of the training rows have converged, but the magnitude of coef_ depends only on "
                "tol. Use a smaller C to get meaningful coefficients",
                SeparationWarning,
                stacklevel=3,
            )
        return [
            copy.copy(template)._set_fitted_attributes(C, result)
            for C, result in zip(Cs, results, strict=True)
        ]

    def _set_fitted_attributes(self, C: float, result: TrainingResult) -> Self:
        # `jaxent.save` stores the public attributes by name, so they must not be renamed.
        self.C, self.coef_, self.intercept_ = C, result.coef, result.intercept
        self.status_, self.n_iter_, self.residual_ = result.status, result.steps, result.residual
        return self

    def _read_training_set(
        self, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[TrainingSet, np.ndarray]:
        """Validate the data. Return the rows of positive weight, and the mask of their classes."""
        require_concrete(X, "X")
        require_concrete(y, "y")
        require_concrete(sample_weight, "sample_weight")
        if (rows := read_named_rows(X)) is not None:
            self.vocabulary_: Vocabulary = {}
            X = encode_named_rows(rows, self.vocabulary_, extend_vocabulary=True)
        matrix, raw_labels = validate_data(self, X, y, **_VALIDATION_OPTIONS)
        _require_finite_inputs(matrix, X)
        self.classes_, labels = _encode_labels(raw_labels)
        weights = _read_sample_weight(sample_weight, len(labels))
        if self.class_weight is not None:
            weights = weights * self._compute_class_factors(raw_labels, labels, weights)[labels]
        mask = weights > 0
        if not mask.any():
            raise ValueError("class_weight is 0 for every row that has a positive sample_weight")
        has_weight = np.bincount(labels, mask) > 0
        labels = (np.cumsum(has_weight) - 1)[labels[mask]]
        data = TrainingSet(matrix if mask.all() else matrix[mask], labels, weights[mask])
        return data, has_weight

    def _compute_class_factors(
        self, y: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return the factor that `class_weight` applies to each class."""
        # "balanced" divides by each class's total weight, so it must skip the totals of 0.
        selected = (np.bincount(labels, weights) > 0) | (self.class_weight != "balanced")
        rows, factors = selected[labels], np.zeros(len(selected))
        factors[selected] = compute_class_weight(
            self.class_weight,
            classes=self.classes_[selected],
            y=y[rows],
            sample_weight=weights[rows],
        )
        return np.asarray(read_weights(factors, len(factors), "class_weight", "classes"))


def _read_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> np.ndarray:
    """Return one weight for each row, from None, a scalar or an array-like."""
    if sample_weight is None or isinstance(sample_weight, numbers.Number):
        sample_weight = np.full(row_count, 1 if sample_weight is None else sample_weight)
    if len(shape := np.asarray(sample_weight).shape) != 1:
        raise ValueError(f"sample_weight must be a scalar or 1-D, but has shape {shape}")
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=float,
        ensure_all_finite=False,
        ensure_min_samples=0,
        input_name="sample_weight",
    )
    return np.asarray(read_weights(weights, row_count, "sample_weight", "rows"))


def _encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct labels, and each row's index into them."""
    try:
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
    except TypeError:
        type_names = sorted({type(label).__name__ for label in y})
        raise ValueError(
            f"y must contain labels of one type, not {' and '.join(type_names)}"
        ) from None
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs two")
    return classes, labels


def _require_finite_inputs(matrix: np.ndarray | SparseMatrix, X: Any) -> None:
    """Raise `ValueError` at a non-finite entry, named by the labels of `X` if it is a frame."""
    if np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        return
    entries = sparse.coo_array(matrix)
    entry = np.isfinite(entries.data).argmin()
    row, column, value = int(entries.row[entry]), int(entries.col[entry]), entries.data[entry]
    if get_column_labels(X) is not None:
        row, column = X.index[row], X.columns[column]
    value_text = "NaN" if np.isnan(value) else value
    raise ValueError(f"X has {value_text} in row {row}, column {column!r}, and must be finite")


def _compute_strength(C: float) -> float:
    """Validate `C` and return the penalty strength `1 / C`."""
    if not (isinstance(C, numbers.Real) and float(C) > 0):
        raise ValueError(f"C must be a positive number, or numpy.inf for no penalty, not {C!r}")
    return 1 / float(C)
