"""The benchmark job for `MiniBatch`: the time of one epoch, against hand-written loops.

Every implementation runs the same optimiser on the mean log loss plus `|w|² / 2n`, in float64. An
epoch's time is the difference between a long and a short run, which excludes the set-up.
"""

import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer

import jaxent
from experiments.benchmarks import classifier
from experiments.benchmarks.harness import Job, Timed
from experiments.common import DATA_DIRECTORY
from jaxent.execution.compile import CompilerOptions, jit_with_options

BATCH_SIZE = 256
LEARNING_RATES = {"adam": 0.01, "sgd": 1.0}

Matrix = np.ndarray | sparse.csr_matrix
Train = Callable[[int], np.ndarray]


def load_data(kind: str, row_count: int | None) -> tuple[Matrix, np.ndarray]:
    """Return PP attachment's "words" or "n-grams", synthetic if `row_count` is set; or "dense"."""
    if kind == "dense":
        rng = np.random.default_rng(0)
        matrix = rng.normal(size=(row_count or 20_000, 100))
        scores = matrix @ rng.normal(size=100) / 5
        return matrix, (scores > rng.logistic(size=len(matrix))).astype(int)
    path = DATA_DIRECTORY / "classify/ppattach_training.tsv.gz"
    dataset = (
        classifier.generate_dataset(row_count)
        if row_count
        else classifier.load_attachment_dataset(path)
    )
    if kind == "n-grams":
        return dataset.matrix, dataset.labels
    words = [dict(list(row.items())[:4]) for row in dataset.rows]
    return DictVectorizer().fit_transform(words), dataset.labels


def make_jaxent_trainer(matrix: Matrix, labels: np.ndarray, name: str) -> Train:
    problem = jaxent.MaxEntClassifier(fit_intercept=False).problem(matrix, labels)
    optimiser = jaxent.Optax(getattr(optax, name), learning_rate=LEARNING_RATES[name])
    solver = jaxent.MiniBatch(optimiser, BATCH_SIZE)
    return lambda epoch_count: (
        jaxent.solve(problem, solver=solver, max_steps=epoch_count, on_failure="last").params
    )


def make_scan_trainer(
    matrix: Matrix, labels: np.ndarray, name: str, has_test: bool, jit: Callable = jax.jit
) -> Train:
    """Scan over the batches of each epoch, which NumPy shuffles. The last short batch is dropped.

    With `has_test`, each epoch also computes the largest entry of the full gradient.
    """
    (row_count, feature_count), is_sparse = matrix.shape, sparse.issparse(matrix)
    optimiser = getattr(optax, name)(LEARNING_RATES[name])
    # Every row of the sparse data has the same number of entries.
    parts = (matrix.indices.astype(np.int32), matrix.data) if is_sparse else (matrix,)
    host_data = (*(part.reshape(row_count, -1) for part in parts), labels.astype(float))

    def compute_gradient(weights: jax.Array, data: tuple[jax.Array, ...]) -> jax.Array:
        *columns, values, outcomes = data
        scores = (values * weights[columns[0]]).sum(axis=1) if is_sparse else values @ weights
        errors = (jax.nn.sigmoid(scores) - outcomes) / len(outcomes)
        if is_sparse:
            return (weights / row_count).at[columns[0]].add(values * errors[:, None])
        return weights / row_count + errors @ values

    @jit
    def run_epoch(carry: tuple, batches: jax.Array, data: tuple[jax.Array, ...]) -> tuple:
        def apply_update(carry: tuple, indices: jax.Array) -> tuple[tuple, None]:
            weights, state = carry
            gradient = compute_gradient(weights, tuple(part[indices] for part in data))
            change, state = optimiser.update(gradient, state, weights)
            return (weights + change, state), None

        carry, _ = jax.lax.scan(apply_update, carry, batches)
        return carry, jnp.abs(compute_gradient(carry[0], data)).max() if has_test else None

    def train(epoch_count: int) -> np.ndarray:
        rng, used_count = np.random.default_rng(0), row_count // BATCH_SIZE * BATCH_SIZE
        with jax.enable_x64(True):
            data, weights = jax.device_put(host_data), jnp.zeros(feature_count)
            carry = weights, optimiser.init(weights)
            for _ in range(epoch_count):
                order = rng.permutation(row_count)[:used_count].astype(np.int32)
                carry, residual = run_epoch(carry, order.reshape(-1, BATCH_SIZE), data)
                if has_test and float(residual) <= 1e-10:
                    break
            return np.asarray(carry[0])

    return train


def make_epoch_job(
    kind: str = "words", name: str = "adam", epoch_count: int = 20, row_count: int | None = None
) -> Job:
    """Time one epoch. The residual is the relative gap in the objective after the long run."""
    matrix, labels = load_data(kind, row_count)

    def compute_objective(weights: np.ndarray) -> float:
        margins = (2 * labels - 1) * (matrix @ weights)
        return np.logaddexp(0, -margins).sum() + weights @ weights / 2

    def time_epoch(train: Train) -> Timed:
        start_time = time.perf_counter()
        train(1)
        middle_time = time.perf_counter()
        weights = train(1 + epoch_count)
        return Timed((time.perf_counter() + start_time - 2 * middle_time) / epoch_count, weights)

    # On small updates, XLA is faster with jaxent's options for one thread than with its defaults.
    serial_jit = functools.partial(jit_with_options, options=CompilerOptions.SERIAL)
    trainers = {
        "jaxent": make_jaxent_trainer(matrix, labels, name),
        "scan": make_scan_trainer(matrix, labels, name, True),
        "scan, one thread": make_scan_trainer(matrix, labels, name, True, serial_jit),
        "scan, no stopping test": make_scan_trainer(matrix, labels, name, False),
        "scan, one thread, no stopping test": make_scan_trainer(
            matrix, labels, name, False, serial_jit
        ),
    }
    for train in trainers.values():
        train(1 + epoch_count)
    optimum = jaxent.MaxEntClassifier(fit_intercept=False).fit(matrix, labels).coef_[0]
    return Job(
        "an epoch of {} on {:,} × {:,}".format(name, *matrix.shape),
        {label: functools.partial(time_epoch, train) for label, train in trainers.items()},
        lambda weights: compute_objective(weights) / compute_objective(optimum) - 1,
        is_cold=False,
    )
