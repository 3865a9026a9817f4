"""The benchmark job for the classifier: prepositional-phrase attachment with n-gram features.

jaxent and scikit-learn minimise the summed log loss plus `½ |w|²`, and are compared at one relative
gap in that objective. nltk has no penalty for GIS or IIS, so those are compared by time per step:
the difference between two step counts excludes the encoding of the features.

Run this file to check that the solvers agree. It needs scikit-learn and nltk.
"""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

import jaxent
from jaxent.typing import Array, ArrayLike

TARGET_GAP = 1e-8
_NGRAM_POSITIONS = [
    positions for size in range(4) for positions in itertools.combinations(range(4), size + 1)
]


@dataclass(frozen=True)
class Dataset:
    rows: list[dict[str, str]]
    matrix: sparse.csr_matrix
    labels: np.ndarray
    # liblinear cannot leave an intercept unpenalised, so the benchmark fits none.
    intercept: bool = False


Model: TypeAlias = jaxent.MaxEntClassifier | LogisticRegression
Solve: TypeAlias = Callable[[Dataset, float], Model]


def load_attachment_dataset(
    path: Path, row_count: int | None = None, intercept: bool = False
) -> Dataset:
    """Load the training file of Ratnaparkhi, Reynar and Roukos (1994), up to `row_count` rows."""
    frame = pd.read_csv(path, sep="\t", quoting=3, na_filter=False, dtype=str, nrows=row_count)
    return _build_dataset(frame[["v", "n1", "p", "n2"]].to_numpy(), frame.label == "V", intercept)


def generate_dataset(row_count: int = 20_000, intercept: bool = False, seed: int = 0) -> Dataset:
    """Generate a similar dataset of any size, with words drawn from Zipf distributions."""
    rng = np.random.default_rng(seed)
    words = rng.zipf([1.3, 1.2, 1.8, 1.2], (row_count, 4)) % (row_count // 4)
    scores = rng.normal(size=(row_count // 4, 4))[words, np.arange(4)].sum(axis=1)
    return _build_dataset(words.astype(str), scores > rng.logistic(size=row_count), intercept)


def _build_dataset(words: np.ndarray, labels: ArrayLike, intercept: bool) -> Dataset:
    rows = [
        {str(positions): " ".join(row[i] for i in positions) for positions in _NGRAM_POSITIONS}
        for row in words.tolist()
    ]
    matrix = DictVectorizer().fit_transform(rows)
    # liblinear accepts only int32 indices.
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return Dataset(rows, matrix, np.asarray(labels, int), intercept)


def solve_jaxent(dataset: Dataset, tol: float) -> jaxent.MaxEntClassifier:
    return jaxent.MaxEntClassifier(1, dataset.intercept, tol=tol).fit(
        dataset.matrix, dataset.labels
    )


def _make_sklearn_solver(**settings: object) -> Solve:
    def solve(dataset: Dataset, tol: float) -> LogisticRegression:
        model = LogisticRegression(
            fit_intercept=dataset.intercept, tol=tol, max_iter=10_000, random_state=0, **settings
        )
        return model.fit(dataset.matrix, dataset.labels)

    return solve


SOLVERS: dict[str, Solve] = {
    "jaxent": solve_jaxent,
    "scikit-learn lbfgs": _make_sklearn_solver(solver="lbfgs"),
    "scikit-learn newton-cg": _make_sklearn_solver(solver="newton-cg"),
    "liblinear primal": _make_sklearn_solver(solver="liblinear"),
    "liblinear dual": _make_sklearn_solver(solver="liblinear", dual=True),
}


def compute_objective(dataset: Dataset, model: Model) -> float:
    margins = (2 * dataset.labels - 1) * (dataset.matrix @ model.coef_[0] + model.intercept_)
    return np.logaddexp(0, -margins).sum() + model.coef_[0] @ model.coef_[0] / 2


def compute_min_objective(dataset: Dataset) -> float:
    """Minimise the objective to round-off with a peer."""
    with warnings.catch_warnings(action="ignore"):
        return compute_objective(dataset, SOLVERS["scikit-learn newton-cg"](dataset, 1e-13))


def compute_relative_gap(dataset: Dataset, model: Model, min_objective: float) -> float:
    return compute_objective(dataset, model) / min_objective - 1


def find_loosest_tol(dataset: Dataset, solve: Solve, min_objective: float) -> float:
    """Return the largest tolerance at which `solve` reaches `TARGET_GAP`."""
    for tol in 10 ** -np.arange(1, 14, 0.5):
        if compute_relative_gap(dataset, solve(dataset, float(tol)), min_objective) <= TARGET_GAP:
            return float(tol)
    raise RuntimeError(f"no tolerance reaches a gap of {TARGET_GAP}")


def run_jaxent_steps(dataset: Dataset, solver: str, steps: int) -> Array:
    """Return the multipliers after `steps` steps of `"gis"` or `"iis"`, with no penalty."""
    problem = jaxent.MaxEntClassifier(np.inf, fit_intercept=False).problem(
        dataset.matrix, dataset.labels
    )
    return jaxent.trace(problem, solver=solver, steps=steps, record_gap=False).params[-1]


def run_nltk_steps(dataset: Dataset, solver: str, steps: int) -> Any:
    """Return nltk's classifier after `steps` steps."""
    from nltk.classify import MaxentClassifier

    # nltk's GIS uses a name that NumPy 2 removed.
    vars(np).setdefault("NINF", -np.inf)
    training = list(zip(dataset.rows, dataset.labels.tolist(), strict=True))
    # nltk counts the initial point as its first iteration.
    return MaxentClassifier.train(training, solver, trace=0, max_iter=steps + 1)


def _check_scaling_matches_nltk() -> None:
    """Compare probabilities on two distinct rows with both labels, where the optimum is finite."""
    rng = np.random.default_rng(0)
    words = np.zeros((40, 4), int)
    words[:, 0] = np.arange(40) % 2
    dataset = _build_dataset(
        words.astype(str), rng.random(40) < 0.3 + 0.4 * words[:, 0], intercept=False
    )
    for solver in ("gis", "iis"):
        jaxent_probs = 1 / (1 + np.exp(-dataset.matrix @ run_jaxent_steps(dataset, solver, 150)))
        model = run_nltk_steps(dataset, solver, 150)
        nltk_probs = [model.prob_classify(row).prob(1) for row in dataset.rows]
        difference = np.abs(jaxent_probs - nltk_probs).max()
        print(f"{solver}: probabilities differ from nltk's by {difference:.1e}")
        np.testing.assert_allclose(jaxent_probs, nltk_probs, atol=1e-6)


if __name__ == "__main__":
    small_dataset = generate_dataset(400)
    min_objective = compute_min_objective(small_dataset)
    for name, solve in SOLVERS.items():
        tol = find_loosest_tol(small_dataset, solve, min_objective)
        gap = compute_relative_gap(small_dataset, solve(small_dataset, tol), min_objective)
        print(f"{name}: gap {gap:.1e} at tol {tol:.0e}")
    _check_scaling_matches_nltk()
