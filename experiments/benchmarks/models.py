"""Jobs for the models and the exact solver.

Each job imports its module of inputs and peers lazily, so that it loads no other job's packages.
"""

from collections.abc import Callable, Mapping
from functools import partial
from timeit import timeit
from typing import TYPE_CHECKING, Any

import numpy as np

from experiments.benchmarks.harness import Job, Timed, call_with_timeout
from experiments.common import DATA_DIRECTORY

if TYPE_CHECKING:
    from experiments.benchmarks.classifier import Dataset

TOL = 1e-8


def _bind_solvers(
    solvers: Mapping[str, Callable[..., Any]], *arguments: object, include_packages: bool = True
) -> dict[str, Callable[[], Any]]:
    names = (name for name in solvers if include_packages or name.startswith(("jaxent", "NumPy")))
    return {name: partial(solvers[name], *arguments) for name in names}


def make_table_job(
    side_length: int = 100, include_packages: bool = True, is_banded: bool = False
) -> Job:
    from experiments.benchmarks import tables

    problem = tables.make_problem(side_length, is_banded)
    implementations = _bind_solvers(tables.SOLVERS, problem, TOL, include_packages=include_packages)
    return Job(f"{side_length}³ cells", implementations, partial(tables.compute_residual, problem))


def make_raking_job(row_count: int = 1_000_000, include_packages: bool = True) -> Job:
    from experiments.benchmarks import raking

    problem = raking.make_problem(row_count)
    implementations = _bind_solvers(raking.SOLVERS, problem, TOL, include_packages=include_packages)
    return Job(
        f"{row_count:,} rows, 8 variables",
        implementations,
        partial(raking.compute_residual, problem),
    )


def make_spins_job(spin_count: int = 16, include_peers: bool = True) -> Job:
    from experiments.benchmarks import spins

    problem = spins.generate_samples(spin_count)
    solvers = spins.SOLVERS if include_peers else {"jaxent": spins.solve_jaxent}
    return Job(
        f"{spin_count} spins",
        _bind_solvers(solvers, problem),
        partial(spins.compute_residual, problem),
    )


def _load_text_dataset(row_count: int | None) -> "Dataset":
    """Return the real dataset if `row_count` is None, and otherwise a synthetic one."""
    from experiments.benchmarks import classifier

    if row_count is None:
        return classifier.load_attachment_dataset(
            DATA_DIRECTORY / "classify/ppattach_training.tsv.gz"
        )
    return classifier.generate_dataset(row_count)


def make_classifier_job(row_count: int | None = None, include_peers: bool = True) -> Job:
    """Run each solver at its loosest sufficient tolerance. The search warms every solver up."""
    from experiments.benchmarks import classifier

    problem = _load_text_dataset(row_count)
    min_objective = classifier.compute_min_objective(problem)
    solvers = classifier.SOLVERS if include_peers else {"jaxent": classifier.solve_jaxent}
    implementations = {
        name: partial(solve, problem, classifier.find_loosest_tol(problem, solve, min_objective))
        for name, solve in solvers.items()
    }
    title = "{:,} × {:,}".format(*problem.matrix.shape)
    return Job(
        title,
        implementations,
        partial(classifier.compute_relative_gap, problem, min_objective=min_objective),
        is_cold=False,
    )


def make_scaling_step_job(solver: str) -> Job:
    """Time one additional step of `solver`, which excludes the encoding of the features."""
    from experiments.benchmarks import classifier

    problem = _load_text_dataset(None)

    def time_one_step(run: Callable[..., object], steps: int) -> Timed:
        short_seconds, long_seconds = (
            timeit(partial(run, problem, solver, n), number=1) for n in (1, 1 + steps)
        )
        return Timed((long_seconds - short_seconds) / steps)

    implementations = {
        "jaxent": partial(time_one_step, classifier.run_jaxent_steps, 20),
        "nltk": partial(time_one_step, classifier.run_nltk_steps, 3),
    }
    return Job(f"a step of {solver.upper()}", implementations, lambda _: np.nan, is_cold=False)


def make_exact_job(model: str = "4-cycle", include_sympy: bool = True) -> Job:
    from experiments.benchmarks import exact

    problem = (
        exact.make_table_problem()
        if model == "3×3×2 table"
        else exact.make_cycle_problem(int(model[0]))
    )
    equations = exact.build_implicit_equations(problem)
    implementations: dict[str, Callable[[], Any]] = {"jaxent": partial(exact.solve_jaxent, problem)}
    for method in ("buchberger", "f5b") if include_sympy else ():
        implementations[f"SymPy {method}"] = partial(
            call_with_timeout, 10, exact.solve_sympy, equations, method
        )
    if exact.find_msolve():
        text = exact.format_msolve_input(equations)
        implementations["msolve"] = partial(exact.solve_msolve, text, equations.total)
    polynomials = []

    def compare_with_first(polynomial: tuple[int, ...]) -> bool:
        polynomials.append(polynomial)
        return polynomial != polynomials[0]

    return Job(model, implementations, compare_with_first)


def make_certified_digits_job(variable_count: int = 10) -> Job:
    from experiments.benchmarks import exact

    problem = exact.make_all_pairs_problem(variable_count)
    implementations = {"jaxent": partial(exact.compute_certified_digits, problem)}
    title = "{:,} × {:,} to 50 digits".format(*problem.features.shape)
    return Job(title, implementations, lambda digits: abs(sum(map(float, digits)) - 1))
