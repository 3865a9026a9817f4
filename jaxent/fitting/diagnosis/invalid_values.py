"""Locates the malformed value in a problem whose status is `INVALID`."""

import numpy as np

from jaxent.driver.task import Task
from jaxent.fitting.inputs import get_argument_names
from jaxent.problem.features.dense import Dense
from jaxent.problem.features.sparse import Sparse
from jaxent.validation import locate_by_axes, require_finite


def check_values(task: Task, prefix: str = "") -> None:
    """Raise `ValueError` at the first malformed value of one task. `prefix` starts the message."""
    problem = task.problem
    features, penalty, names = problem.features, problem.penalty, get_argument_names(problem.family)
    locate_entry = locate_by_axes(names.state, names.feature)
    locate_state, locate_feature = locate_by_axes(names.state), locate_by_axes(names.feature)

    if isinstance(features, Dense):
        require_finite(np.asarray(features.matrix), prefix + names.features, locate_entry)
    elif isinstance(features, Sparse):
        rows, columns = features.rows, features.columns
        require_finite(
            features.values, prefix + names.features, lambda i: locate_entry(rows[i], columns[i])
        )
    require_finite(problem.targets, prefix + names.targets, locate_feature)
    if task.init is not None:
        require_finite(task.init, f"{prefix}init", locate_feature)
    require_finite(np.asarray(problem.prior), f"{prefix}prior", locate_state, non_negative=True)
    if not problem.prior.any():
        raise ValueError(f"{prefix}prior has no mass: every {names.state} has weight 0")
    if penalty.ridge is not None:
        require_finite(penalty.ridge, f"{prefix}penalty", locate_feature, non_negative=True)
    # These two may be infinite.
    width_name = f"the width of the interval in {names.targets}"
    for name, values in (("penalty", penalty.below), (width_name, penalty.above)):
        if values is not None and not (values >= 0).all():
            index = (values >= 0).argmin()
            raise ValueError(
                f"{prefix}{name} has {values[index]} at {locate_feature(index)}, and must be 0 or "
                "more"
            )
