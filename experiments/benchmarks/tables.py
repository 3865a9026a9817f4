"""The table job: a cube of random cells, fitted to three two-way margins.

Every solver takes the problem and a tolerance on the largest relative error of a margin, and
returns the table. The peers are `ipfn`, `humanleague` and R's `loglin`.
"""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass

import numpy as np

import jaxent
from experiments.benchmarks.harness import Timed
from jaxent.typing import ArrayLike

AXES = ((0, 1), (0, 2), (1, 2))
SUMMED_AXES = (2, 1, 0)


@dataclass(frozen=True)
class TableProblem:
    seed: np.ndarray
    true_table: np.ndarray
    margins: list[np.ndarray]


def make_problem(side_length: int = 100, is_banded: bool = False) -> TableProblem:
    """Generate a random cube. A banded seed has most of its mass where its indices are close."""
    seed, true_table = np.random.default_rng(0).random((2, side_length, side_length, side_length))
    if is_banded:
        first, second, third = np.ix_(*[np.linspace(0, 1, side_length)] * 3)
        seed *= np.exp(-8 * np.abs(first + second - 2 * third))
    return TableProblem(seed, true_table, [true_table.sum(axis) for axis in SUMMED_AXES])


def compute_residual(problem: TableProblem, table: np.ndarray) -> float:
    pairs = zip(SUMMED_AXES, problem.margins, strict=True)
    return max(np.abs(table.sum(axis) / margin - 1).max() for axis, margin in pairs)


def solve_jaxent(problem: TableProblem, tol: float) -> ArrayLike:
    return jaxent.ipf(problem.seed, dict(zip(AXES, problem.margins, strict=True)), tol=tol).table


def solve_numpy(problem: TableProblem, tol: float) -> np.ndarray:
    """Scale in place. The stopping test reuses the scaling factors, so it needs no extra pass."""
    table, max_error = problem.seed.copy(), np.inf
    while max_error > tol:
        max_error = 0
        for axis, margin in zip(SUMMED_AXES, problem.margins, strict=True):
            factors = margin / table.sum(axis)
            table *= np.expand_dims(factors, axis)
            max_error = max(max_error, np.abs(factors - 1).max())
    return table


def solve_ipfn(problem: TableProblem, tol: float) -> np.ndarray:
    from ipfn.ipfn import ipfn

    axes = [list(pair) for pair in AXES]
    fit = ipfn(problem.seed.copy(), problem.margins, axes, convergence_rate=tol, rate_tolerance=0)
    return fit.iteration()


def solve_humanleague(problem: TableProblem, tol: float) -> np.ndarray:
    """Ignore `tol`, since the package's tolerance is fixed. Compare its achieved residual."""
    import humanleague

    axes: list = [np.array(pair) for pair in AXES]
    return humanleague.ipf(problem.seed, axes, problem.margins)[0]


_LOGLIN = """
    arguments <- commandArgs(TRUE); side <- as.integer(arguments[2]);
    cubes <- array(readBin(arguments[1], "double", 2 * side^3), c(side, side, side, 2));
    truth <- cubes[, , , 1]; start <- cubes[, , , 2];
    seconds <- system.time(result <- loglin(
        truth, list(c(2, 3), c(1, 3), c(1, 2)), start, fit = TRUE, print = FALSE, iter = 1000,
        eps = as.numeric(arguments[3])
    ))[["elapsed"]];
    writeBin(c(seconds, result$fit), arguments[1])
"""


def solve_loglin(problem: TableProblem, tol: float) -> Timed:
    """Time the fit inside R, excluding start-up and file transfer. R reads axes in reverse."""
    if not shutil.which("Rscript"):
        raise ImportError(name="R")
    with tempfile.NamedTemporaryFile() as file:
        np.stack([problem.true_table, problem.seed]).tofile(file.name)
        arguments = file.name, len(problem.seed), tol * min(map(np.min, problem.margins))
        subprocess.run(
            ["Rscript", "-e", " ".join(_LOGLIN.split()), *map(str, arguments)], check=True
        )
        output = np.fromfile(file.name)
    return Timed(output[0], output[1:].reshape(problem.seed.shape))


SOLVERS = {
    "jaxent": solve_jaxent,
    "NumPy loop": solve_numpy,
    "ipfn": solve_ipfn,
    "humanleague": solve_humanleague,
    "R loglin": solve_loglin,
}
