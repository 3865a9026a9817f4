"""Jobs for the command line and for sweeps, against the functions that they call."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxent
from experiments.benchmarks import fit_peers, fits
from experiments.benchmarks.harness import Job
from experiments.common import DATA_DIRECTORY
from jaxent.typing import Array, Scalar

COMMANDS: dict[str, list[str | Path]] = {
    "help": ["--help"],
    "demo": ["demo"],
    "monitor": ["monitor", DATA_DIRECTORY / "traffic/abilene.npz"],
    "rake": [
        "rake",
        DATA_DIRECTORY / "survey/apiclus1.csv",
        DATA_DIRECTORY / "survey/apipop_margins.csv",
        "--weights",
        "pw",
    ],
}


def make_command_job(name: str) -> Job:
    """Time a command as a new process. The first run starts with an empty compilation cache."""
    cache_directory = tempfile.TemporaryDirectory()

    def run_command() -> None:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache_directory.name}
        arguments = [sys.executable, "-m", "jaxent", *COMMANDS[name]]
        subprocess.run(arguments, env=environment, check=True, capture_output=True)

    return Job(f"jaxent {COMMANDS[name][0]}", {"jaxent": run_command}, lambda _: np.nan)


def make_sweep_job(batch_size: int = 1_000_000) -> Job:
    """Compare a sweep with one batched call of the same function."""
    features, targets = fits.generate_uniform_batch(10_000)
    targets = np.tile(targets, (batch_size // len(targets), 1))

    def compute_residual(targets: Array) -> Scalar:
        return jaxent.fit(features, targets, tol=fit_peers.TOL).residual

    run_sweep = partial(jaxent.sweep, compute_residual, {"targets": targets}, progress=False)
    implementations: dict[str, Callable[[], Any]] = {
        "jaxent, sweep": lambda: run_sweep().iloc[:, 1],
        "jaxent, batch": partial(compute_residual, targets),
    }
    return Job(f"{batch_size:,} fits of 64 × 8", implementations, np.max)
