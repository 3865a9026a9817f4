"""Pads a problem on a junction tree, so that similar trees share an executable."""

import jax

from jaxent.execution.precision import get_array_namespace
from jaxent.problem.features.cliques import CliqueMarginals
from jaxent.problem.problem import Problem
from jaxent.typing import Array


def pad_problem(problem: Problem) -> Problem:
    """Append features that no cell has, and drop the static description of the tree."""
    assert isinstance(problem.features, CliqueMarginals)
    features = problem.features.pad_features()
    targets, penalty = jax.tree.map(
        lambda values: pad_last_axis(values, features.shape[1]), (problem.targets, problem.penalty)
    )
    return Problem(features, targets, problem.prior, problem.family.replace(tree=None), penalty)


def pad_last_axis(values: Array, length: int) -> Array:
    """Append zeros to the last axis of `values`, up to this `length`."""
    widths = [(0, 0)] * (values.ndim - 1) + [(0, length - values.shape[-1])]
    return get_array_namespace(values).pad(values, widths)
