"""Applies a pure function to each element of a batch, under a trace or eagerly."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from jaxent.execution.batch import Batch
from jaxent.execution.plan import Plan, Workload, plan_batch, plan_element
from jaxent.execution.precision import is_traced
from jaxent.execution.runner import run_batch
from jaxent.problem.features.base import Features
from jaxent.problem.features.layouts import describe_workload


def map_elements(function: Callable[[PyTree], PyTree], tree: PyTree, workload: Workload) -> PyTree:
    """Apply `function` to each batch element of `tree`. Results have the batch's axes."""
    if is_traced(tree):
        return _map_traced(function, tree)
    batch = Batch(tree)
    if not batch.size:
        shapes = jax.eval_shape(functools.partial(_map_traced, function), tree)
        return jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
    results = run_batch(function, batch, make_plan(workload._replace(is_fusible=False), batch))
    return batch.unflatten(results) if batch.shape else results


def call_on_host(function: Callable[[PyTree], PyTree], tree: PyTree, features: Features) -> PyTree:
    """Return `function(tree)` as NumPy arrays, compiled for a problem with these `features`."""
    workload = describe_workload(features)._replace(is_fusible=False)
    batch = Batch(tree, [()] * len(jax.tree.leaves(tree)))
    return jax.tree.map(np.asarray, run_batch(function, batch, plan_element(workload)))


def make_plan(workload: Workload, batch: Batch, batch_size: int | None = None) -> Plan:
    """Plan an eager call on `batch`. `batch_size`, if given, overrides its number of elements."""
    if not batch.shape:
        return plan_element(workload)
    return plan_batch(workload, batch_size or batch.size, batch.leaves)


@functools.partial(jax.jit, static_argnums=0)
def _map_traced(function: Callable[[PyTree], PyTree], tree: PyTree) -> PyTree:
    return Batch(tree).map(function)
