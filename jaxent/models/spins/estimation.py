"""Validates the arguments of a sampled or pseudolikelihood fit, runs it, and reports failure."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from jaxent.driver.status import Status
from jaxent.errors import Advice, ConvergenceError
from jaxent.execution.precision import as_float, is_traced
from jaxent.fitting.inputs import validate_tol
from jaxent.fitting.solve import require_failure_mode
from jaxent.fitting.statuses import get_collector
from jaxent.models.argument_checks import make_rng
from jaxent.models.observations import ColumnLabels
from jaxent.models.spins.dataset import Dataset
from jaxent.models.spins.fresh_chains import describe_mixing
from jaxent.models.spins.model import PairwiseModel
from jaxent.models.spins.pseudolikelihood import build_default_penalty, fit_pseudolikelihood
from jaxent.models.spins.terms import count_params
from jaxent.models.spins.training import Trainer, TrainingOptions, TrainingResult
from jaxent.problem.penalties import Penalty
from jaxent.progress import open_progress_bar
from jaxent.serialization.storage import PathLike
from jaxent.solvers.base import Solver
from jaxent.solvers.optax import Optax
from jaxent.validation import require_finite, validate_integer

_Model = TypeVar("_Model", bound=PairwiseModel)

# The work of a sampled fit grows with `sample_size / tol**2`.
_MAX_EFFECTIVE_SIZE = 1e10


class FitOptions(NamedTuple):
    """The user's arguments, of which only `method` has been validated."""

    method: str
    penalty: Penalty | None
    seed: int | np.random.Generator | None
    solver: Solver | str
    tol: float | None
    max_steps: int | None
    on_failure: str
    checkpoint: PathLike | None


def validate_method(method: object, choices: tuple[str, ...]) -> str:
    """Return the argument `method` in lower case, if it is one of `choices`."""
    if not isinstance(method, str) or method.lower() not in choices:
        raise ValueError(f"method must be one of {choices}, not {method!r}")
    return method.lower()


def require_eager_call(method: str, arguments: Any) -> None:
    """Raise `ValueError` if a fit by `method` is called under a JAX transform."""
    if is_traced(arguments):
        raise ValueError(
            f'a fit with method="{method}" reads its data on the host, so it cannot run under jit, '
            "vmap or grad. Call it outside the transform"
        )


def fit_pairwise(
    build_model: Callable[..., _Model],
    dataset: Dataset,
    code: Float[np.ndarray, "symbols width"],
    names: ColumnLabels | None,
    options: FitOptions,
) -> _Model:
    """Fit `dataset`, and pass the fields of `PairwiseModel` to `build_model`."""
    method, _, seed, solver, tol, max_steps, on_failure, checkpoint = options
    penalty = _read_penalty(options.penalty, dataset.site_count, code.shape[1])
    if method == "pseudolikelihood":
        if checkpoint is not None:
            raise ValueError('checkpoint applies only to method="sampled"')
        if options.penalty is None:
            penalty = build_default_penalty(dataset, code.shape[1])
        solution, params = fit_pseudolikelihood(
            dataset, code, penalty, solver, tol, max_steps, on_failure
        )
        summary = Status(int(solution.status)), int(solution.steps), float(solution.residual)
        return build_model(params, dataset.frequencies, *summary, None, None, names)

    require_failure_mode(on_failure)
    training_options = TrainingOptions(
        penalty,
        _read_solver(solver),
        _read_tol(tol, dataset.sample_size),
        None if max_steps is None else validate_integer(max_steps, "max_steps"),
        int(make_rng(seed).integers(2**63)),
        checkpoint,
    )
    with open_progress_bar("Preparing") as report:
        result = Trainer(dataset, code, training_options).run(report)
    status = Status.CONVERGED if result.is_converged else Status.NOT_CONVERGED
    comparison, history = result.comparison, np.array(result.history)
    summary = status, len(history), comparison.residual
    model = build_model(result.params, dataset.frequencies, *summary, comparison, history, names)
    if collector := get_collector():
        collector.add_status(np.int32(status))  # type: ignore[arg-type]
    if result.is_converged or on_failure == "last":
        return model
    if on_failure == "nan" or (collector and on_failure == "auto"):
        return model.replace(params=np.full_like(result.params, np.nan))
    raise _build_error(result, model, training_options.tol, dataset.sample_size)


def _read_penalty(penalty: Penalty | None, site_count: int, width: int) -> Penalty:
    """Return `penalty` with one finite weight for each entry of `params`."""
    if penalty is None:
        return Penalty()
    if not isinstance(penalty, Penalty):
        raise ValueError(f"penalty must be L2(weights), L1(weights) or their sum, not {penalty!r}")
    param_count = count_params(site_count, width)

    def read_weights(values: Any) -> Any:
        weights = as_float(values, "penalty")
        if weights.shape not in ((), (1,), (param_count,)):
            raise ValueError(
                f"penalty has shape {weights.shape}, but needs one weight, or one for each of the "
                f"{site_count * width:,} fields and {param_count - site_count * width:,} couplings"
            )
        require_finite(weights, "penalty", non_negative=True)
        return np.broadcast_to(weights, param_count)

    return Penalty(*(w if w is None else read_weights(w) for w in vars(penalty).values()))


def _read_solver(solver: Solver | str) -> Optax | None:
    if isinstance(solver, str) and solver.lower() == "auto":
        return None
    if not isinstance(solver, Optax):
        raise ValueError(
            'a sampled fit has only noisy gradients, so solver must be "auto" or an instance such '
            f"as Optax(optax.adam, learning_rate=0.01), not {solver!r:.80}"
        )
    if any(map(np.ndim, jax.tree.leaves(solver))):
        raise ValueError("solver has an array of settings, but only an exact fit can be a batch")
    return solver


def _read_tol(tol: float | None, sample_size: float) -> float:
    tol = 1.0 if tol is None else float(validate_tol(tol))
    if sample_size > _MAX_EFFECTIVE_SIZE * tol**2:
        raise ValueError(
            f"a sampled fit's tol counts standard errors, and is 1 by default. tol={tol:g} with a "
            f"sample size of {sample_size:,.0f} needs more than {_MAX_EFFECTIVE_SIZE:.0e} samples. "
            "Raise tol, or lower sample_size"
        )
    return tol


def _build_error(
    result: TrainingResult, model: PairwiseModel, tol: float, sample_size: float
) -> ConvergenceError:
    comparison, arguments = result.comparison, dict.fromkeys(["max_steps", "tol", "pseudocount"])
    if np.isnan(comparison.residual):
        reason, advice = "the parameters diverged.", "Lower the solver's learning rate."
    elif not result.estimate.has_mixed:
        reason = describe_mixing(result.estimate, len(model.frequencies), model.names)
        advice = (
            "The model has several modes, or sites that nearly determine each other. Add a "
            "penalty, raise {pseudocount}, drop duplicate sites, or use {method}."
        )
    else:
        reason = (
            f"fresh chains miss the moments by {comparison.residual:.3g} standard errors of a "
            f"sample of {sample_size:,.0f} (root mean square), with {comparison.noise:.2g} of "
            f"noise or drift, and the tolerance is {tol:g}."
        )
        advice = "Raise {max_steps} or {tol}, or add a penalty."
    return ConvergenceError(
        f"the sampled fit did not converge in {model.steps:,} steps: {reason}",
        model,
        advice=Advice(advice, arguments | {"method": "pseudolikelihood"}),
    )
