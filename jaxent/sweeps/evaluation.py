"""Computes a group's grid points, and repeats eagerly those whose status is ambiguous."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from jaxent.driver.status import Status, is_success
from jaxent.errors import ConvergenceError, InfeasibleError
from jaxent.execution.plan import Workload, plan_batch
from jaxent.execution.runner import iterate_chunks
from jaxent.fitting.statuses import Ambiguity, collect_statuses
from jaxent.sweeps.columns import extract_columns
from jaxent.sweeps.digests import iterate_subjaxprs
from jaxent.sweeps.program import Program, trace_group
from jaxent.sweeps.results import Chunk, GroupResults
from jaxent.typing import Scalar


class ResourceLimits(TypedDict):
    """The keyword arguments of `plan_batch` that the user of `sweep` controls."""

    devices: Sequence[jax.Device]
    memory_limit: float
    max_chunk_size: int | None


def compute_chunks(
    function: Callable[..., object],
    results: GroupResults,
    indices: np.ndarray,
    limits: ResourceLimits,
) -> Iterator[Chunk]:
    """Compute the grid points with these `indices` in the group of `results`, chunk by chunk."""
    if not len(indices):
        return
    group = results.group
    workload = Workload(_find_max_array_size(results.program.jaxpr))
    plan = plan_batch(workload, len(indices), **limits)

    @functools.cache
    def trace_probe() -> Program:
        if isinstance(program := trace_group(function, group, probes=True), ValueError):
            raise program
        return program

    def run_program(program: Program, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        batch = group.to_batch(program.constants)
        # The cached executable must not keep this sweep's constants in memory.
        return iterate_chunks(dataclasses.replace(program, constants=[]), batch, plan, indices)

    for finished, outputs in run_program(results.program, indices):
        ambiguity, *arrays = (np.require(output, requirements="W") for output in outputs)
        columns = dict(zip(results.columns, arrays, strict=True))
        if len(unconverged := finished[ambiguity == Ambiguity.NEEDS_PROBE]):
            for probed, (probed_ambiguity,) in run_program(trace_probe(), unconverged):
                ambiguity[np.isin(finished, probed)] = probed_ambiguity
        for row in np.flatnonzero(ambiguity):
            for name, value in _call_eagerly(function, results, finished[row]).items():
                if name in columns and np.shape(value) == columns[name].shape[1:]:
                    columns[name][row] = value
        yield Chunk(results.group_index, finished, columns)


def _call_eagerly(
    function: Callable[..., object], results: GroupResults, index: int
) -> Mapping[str, Scalar]:
    """Return the columns of an eager call for one grid point, to overwrite the traced ones."""
    group, undefined_names = results.group, results.program.undefined_names
    inputs = [list(map(jnp.asarray, leaves)) for leaves in group.take_inputs(index)]
    with collect_statuses() as collector:
        try:
            result = function(**group.build_arguments(inputs))
            return extract_columns(result, collector.status, undefined_names)
        except InfeasibleError:
            return {"status": Status.INFEASIBLE}
        except ConvergenceError:
            return {"status": Status.NOT_CONVERGED}
        except (TypeError, ValueError):
            # `function` works only when traced. Keep the traced columns, but report a failed fit.
            return {} if is_success(collector.status) else {"status": collector.status}


def _find_max_array_size(jaxpr: Jaxpr) -> int:
    """Return the number of entries in the largest array that `jaxpr` creates."""
    sizes = (math.prod(getattr(v.aval, "shape", ())) for eqn in jaxpr.eqns for v in eqn.outvars)
    subjaxprs = (sub for eqn in jaxpr.eqns for sub in iterate_subjaxprs(eqn.params.values()))
    return max([1, *sizes, *map(_find_max_array_size, subjaxprs)])
