"""Runs tasks on a junction tree eagerly."""

import numpy as np

from jaxent.driver.run import Outcome
from jaxent.driver.status import Status
from jaxent.driver.task import Task
from jaxent.execution.batch import Batch
from jaxent.fitting.eager import run_eagerly
from jaxent.problem.families.tree import Tree
from jaxent.problem.features.cliques import CliqueMarginals
from jaxent.problem.trees.padding import pad_last_axis, pad_problem
from jaxent.solvers.tree_sequential import TreeSequential

# With `solver="auto"`, exact marginals that need more steps than this are examined for a face.
_STEPS_BEFORE_DIAGNOSIS = 100
# Above both limits, a fit that is known to be on the boundary is not examined for further zeros.
_MAX_EXAMINED_TOL, _MAX_EXAMINED_CELLS = 1e-6, 10_000


def start_on_tree(batch: Batch, is_auto_solver: bool) -> Outcome:
    """Call `run_on_tree`. A slow fit with `solver="auto"` stops early, as a hard case."""
    task = batch.tree
    if is_auto_solver and not batch.shape and not task.problem.penalty:
        task = task.replace(max_steps=_STEPS_BEFORE_DIAGNOSIS)
    return run_on_tree(task, not _needs_interior_test(task))


def run_on_tree(task: Task, is_support_final: bool) -> Outcome:
    """Call `run_eagerly`, with the default solver in an executable that similar trees share.

    Args:
        task: One task on a junction tree, or a batch of them.
        is_support_final: Whether to skip the interior test.
    """
    problem, feature_count = task.problem, task.problem.features.shape[1]
    family = problem.family.replace(is_support_final=np.bool_(is_support_final))
    task = task.replace(problem=problem.replace(family=family))
    if isinstance(getattr(task.solver, "solver", None), TreeSequential):
        padded = pad_problem(task.problem)
        # With an explicit `init`, a warm start needs no other executable.
        init = np.zeros(feature_count) if task.init is None else task.init
        task = task.replace(problem=padded, init=pad_last_axis(init, padded.features.shape[1]))
    outcome = run_eagerly(Batch(task))
    # The loop's support keeps the cells whose mass is 0 only because of another clique.
    is_boundary = outcome.status == int(Status.BOUNDARY)
    support = outcome.support & ((outcome.masses > 0) | ~is_boundary[..., None])
    return outcome._replace(params=outcome.params[..., :feature_count], support=support)


def _needs_interior_test(task: Task) -> bool:
    """Return False if the targets' own zeros determine the status of `task`."""
    problem = task.problem
    assert isinstance(problem.family, Tree)
    tree = problem.family.get_tree()
    if problem.penalty:
        return True
    if tree.is_decomposable:
        return False
    if task.tol <= _MAX_EXAMINED_TOL or sum(tree.cell_counts) <= _MAX_EXAMINED_CELLS:
        return True
    return not np.all(_has_zero_target(task))


def _has_zero_target(task: Task) -> np.ndarray:
    """Return, for each batch element, whether a target of 0 excludes a cell of positive prior."""
    features = task.problem.features
    assert isinstance(features, CliqueMarginals)
    is_allowed = np.all(np.reshape(task.problem.prior, (-1, features.shape[0])) > 0, axis=0)
    is_present = np.zeros(features.shape[1], bool)
    chunks, indices = map(np.asarray, (features.links.chunks, features.links.indices))
    is_present[indices[is_allowed.reshape(features.chunk_count, -1)[chunks]]] = True
    return np.any(is_present & (np.asarray(task.problem.targets) == 0), axis=-1)
