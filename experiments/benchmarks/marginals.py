"""Jobs on the Adult census data's marginals, against mbi (Private-PGM).

mbi's best estimator ends by refitting its model, which takes a minute and loses accuracy. The jobs
stop it before that, and score its internal iterate. `pair_count` selects the first few marginals.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxent
from experiments.benchmarks.harness import Job, Timed
from experiments.common import DATA_DIRECTORY
from experiments.marginal_sets import DataSet, Marginals, Pair, compute_variations, load_adult

TOL, NOISE = 1e-4, 10.0


class _EarlyStop(Exception):
    """Raised by the callback to end mbi's `estimate`."""


def load_data(pair_count: int) -> DataSet:
    # mbi computes in JAX's global precision.
    jax.config.update("jax_enable_x64", True)
    data = load_adult(DATA_DIRECTORY)
    return data._replace(pairs=data.pairs[:pair_count])


def get_probs(model: jaxent.MarginalModel, marginals: Marginals) -> Marginals:
    # NumPy arrays need no compilation for each shape.
    with jax.enable_x64(False):
        model = jax.device_get(model)
        return {pair: model.compute_marginal(pair) for pair in marginals}


def fit_jaxent(data: DataSet, marginals: Marginals, **options: Any) -> jaxent.MarginalModel:
    with jax.enable_x64(False):
        return jaxent.fit_marginals(marginals, levels=data.sizes, **options)


def solve_jaxent(data: DataSet, marginals: Marginals, **options: Any) -> Marginals:
    return get_probs(fit_jaxent(data, marginals, **options), marginals)


def build_mbi_inputs(data: DataSet, marginals: Marginals, noise: float) -> tuple[Any, list, float]:
    import mbi

    measurements = [mbi.LinearMeasurement(t.ravel(), pair, noise) for pair, t in marginals.items()]
    return mbi.Domain.fromdict(data.sizes), measurements, float(len(data.rows))


def solve_mbi(
    data: DataSet,
    marginals: Marginals,
    noise: float,
    max_steps: int,
    is_converged: Callable[[Marginals], bool] = lambda _: False,
) -> Timed:
    """Run mbi's best estimator. The time excludes that of the stopping test."""
    from mbi import estimation

    iterate: dict[Pair, np.ndarray] = {}
    step_count, excluded_seconds, start_time = 0, 0.0, time.perf_counter()

    def check_iterate(counts: Any) -> None:
        nonlocal step_count, excluded_seconds
        jax.block_until_ready(counts)
        check_time = time.perf_counter()
        iterate.update({p: np.asarray(counts[p].values) / len(data.rows) for p in marginals})
        step_count += estimation.CALLBACK_EVERY
        should_stop = step_count >= max_steps or is_converged(iterate)
        excluded_seconds += time.perf_counter() - check_time
        if should_stop:
            raise _EarlyStop

    estimator = estimation.UniversalAcceleratedMethod(linesearch=True)
    with contextlib.suppress(_EarlyStop):
        inputs = build_mbi_inputs(data, marginals, noise)
        estimator.estimate(*inputs, iters=max_steps, callback_fn=check_iterate)
    return Timed(time.perf_counter() - start_time - excluded_seconds, iterate)


def make_exact_job(pair_count: int = 24) -> Job:
    """The residual is the largest total variation."""
    data = load_data(pair_count)
    marginals = data.measure_marginals()

    def compute_error(probs: Marginals) -> float:
        return max(compute_variations(probs, marginals))

    implementations = {
        "jaxent": lambda: solve_jaxent(data, marginals, tol=TOL),
        "jaxent, default tol and hidden zeros": lambda: solve_jaxent(data, marginals),
        "mbi": lambda: solve_mbi(data, marginals, 1.0, 30_000, lambda p: compute_error(p) <= TOL),
    }
    return Job(f"{pair_count} exact marginals", implementations, compute_error)


def make_least_squares_job(pair_count: int = 24, step_count: int = 3400) -> Job:
    """The residual is the squared loss, in excess of jaxent's."""
    data = load_data(pair_count)
    marginals, total = data.measure_marginals(NOISE), len(data.rows)
    losses: list[float] = []

    def compute_excess_loss(probs: Marginals) -> float:
        errors = (total * probs[pair] - table for pair, table in marginals.items())
        losses.append(sum(np.sum(error**2) for error in errors) / 2 / NOISE**2)
        return losses[-1] - losses[0]

    options = {"noise": NOISE, "total": total, "smoothing": 0.02, "prior": "uniform", "tol": 3e-4}
    implementations = {
        "jaxent": lambda: solve_jaxent(data, marginals, **options),
        "mbi": lambda: solve_mbi(data, marginals, NOISE, step_count),
    }
    return Job(f"{pair_count} noisy marginals", implementations, compute_excess_loss)


def make_accuracy_job(pair_count: int = 24, step_count: int = 30_000) -> Job:
    """The residual is the mean total variation from the true marginals."""
    data = load_data(pair_count)
    marginals, truth = data.measure_marginals(NOISE), data.measure_marginals()
    implementations = {
        "jaxent": lambda: solve_jaxent(data, marginals, noise=NOISE),
        "mbi": functools.cache(lambda: solve_mbi(data, marginals, NOISE, step_count)),
    }
    title = f"{pair_count} noisy marginals, default settings"
    return Job(title, implementations, lambda p: np.mean(compute_variations(p, truth)), False)


def make_growing_job(pair_count: int = 24, model_count: int = 10, increment: int = 2) -> Job:
    """Fit ever more marginals, each time from the last model. The residual is as for accuracy.

    mbi uses its default estimator, which returns a model to start from without a refit.
    """
    data = load_data(pair_count)
    items, truth = list(data.measure_marginals(NOISE).items()), data.measure_marginals()
    sequence = [dict(items[: pair_count - increment * i]) for i in reversed(range(model_count))]

    def fit_with_jaxent() -> Marginals:
        model = None
        for marginals in sequence:
            model = fit_jaxent(data, marginals, noise=NOISE, init=model)
        return get_probs(model, truth)

    def fit_with_mbi() -> Marginals:
        from mbi import estimation

        model: Any = None
        for marginals in sequence:
            inputs = build_mbi_inputs(data, marginals, NOISE)
            model = estimation.MirrorDescent().estimate(*inputs, warm_start=model)
        return {pair: np.asarray(model.marginals[pair].values) / len(data.rows) for pair in truth}

    title = f"{model_count} models of {len(sequence[0])} to {pair_count} marginals"
    implementations = {"jaxent": fit_with_jaxent, "mbi": fit_with_mbi}
    return Job(title, implementations, lambda probs: np.mean(compute_variations(probs, truth)))


def make_sampling_job(pair_count: int = 24) -> Job:
    """Draw rows from one model. The residual is their largest total variation from it."""
    data = load_data(pair_count)
    marginals, row_count = data.measure_marginals(NOISE), len(data.rows)
    model = fit_jaxent(data, marginals, noise=NOISE, prior="uniform")
    probs = get_probs(model, marginals)

    @functools.cache
    def convert_model() -> Any:
        import mbi

        domain = mbi.Domain.fromdict(data.sizes)

        def build_vector(tables: Mapping[Pair, np.ndarray]) -> Any:
            factors = {
                pair: mbi.Factor(
                    domain.project(pair), jax.numpy.asarray(table).reshape(probs[pair].shape)
                )
                for pair, table in tables.items()
            }
            return mbi.CliqueVector(domain, data.pairs, factors)

        params = np.split(model.params, np.cumsum([t.size for t in probs.values()])[:-1])
        return mbi.MarkovRandomField(
            potentials=build_vector(dict(zip(probs, params, strict=True))),
            marginals=build_vector({pair: row_count * p for pair, p in probs.items()}),
            total=float(row_count),
        )

    def sample_with_extension() -> dict:
        from mbi.extensions import synthetic_data

        return synthetic_data(convert_model(), row_count).to_dict()

    def compute_error(rows: Any) -> float:
        counts = data._replace(rows=pd.DataFrame(rows)).measure_marginals()
        return max(compute_variations(probs, counts))

    implementations = {
        "jaxent": lambda: model.sample(row_count),
        "mbi": lambda: convert_model().synthetic_data(row_count).to_dict(),
        "mbi, extension": sample_with_extension,
        "jaxent, independent": lambda: model.sample(row_count, method="independent"),
        "mbi, independent": lambda: convert_model().synthetic_data(row_count, "sample").to_dict(),
    }
    return Job(f"{row_count:,} rows", implementations, compute_error)


def make_size_job(copy_count: int = 1, step_count: int = 30) -> Job:
    """Take a fixed number of steps on a chain of copies of Adult. The residual is the model's."""
    data = load_data(24)
    copies, sex = range(copy_count), data.count_pair(("sex", "sex"))
    marginals = {
        tuple(f"{name} {copy}" for name in pair): table
        for copy in copies
        for pair, table in data.measure_marginals(NOISE, copy).items()
    } | {(f"sex {copy - 1}", f"sex {copy}"): sex.sum(0) / 2 + 0 * sex for copy in copies[1:]}
    levels = {f"{name} {copy}": size for copy in copies for name, size in data.sizes.items()}

    def take_steps() -> jaxent.MarginalModel:
        options = {"tol": 0.0, "max_steps": step_count, "on_failure": "last"}
        return fit_jaxent(data._replace(sizes=levels), marginals, noise=NOISE, **options)

    title = f"{len(levels)} attributes, {jaxent.measure_tree(marginals, levels).cell_count:,} cells"
    return Job(title, {"jaxent": take_steps}, lambda model: model.residual)
