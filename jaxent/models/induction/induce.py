"""`induce_features`, which adds to a model the candidate with the largest gain, one at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from jaxent.execution.precision import entry_point, is_traced
from jaxent.fitting.padding import pad_problem
from jaxent.fitting.solution import Solution
from jaxent.fitting.solve import solve_problem
from jaxent.models.array_ops import SparseMatrix, compute_safe_log
from jaxent.models.fitted import solve_model
from jaxent.models.induction.gains import find_best_candidate
from jaxent.models.induction.inputs import TrainingData, read_training_data
from jaxent.models.induction.result import Induction
from jaxent.models.observations import read_finite
from jaxent.models.samples import Density, compute_log_partition
from jaxent.problem.penalties import Penalty
from jaxent.problem.shapes import FeatureVector, StateVector
from jaxent.progress import open_progress_bar
from jaxent.solvers.base import Solver
from jaxent.typing import ArrayLike
from jaxent.validation import validate_integer

# Refits are padded to this many features at first, and to this factor more when those are in use.
_INITIAL_CAPACITY, _CAPACITY_FACTOR = 64, 4
# A smaller gain cannot be told from round-off.
_MIN_RESOLVED_GAIN = 1e-14


_SolverOptions = tuple[Solver | str, float | None, int | None]


class _Round(NamedTuple):
    """The indices and the gains of the candidates so far, and the solution that has them."""

    selected: list[int]
    gains: list[float]
    solution: Solution


@entry_point
def induce_features(
    candidates: Float[ArrayLike, "states candidates"] | SparseMatrix,
    observed: Shaped[ArrayLike, " observations"],
    prior: Float[ArrayLike, " states"] | None = None,
    *,
    max_features: int = 20,
    min_gain: float = 1e-10,
    held_out: Shaped[ArrayLike, " held_out_observations"] | None = None,
    early_stopping_rounds: int = 5,
    weights: Float[ArrayLike, " observations"] | None = None,
    slack: float | None = None,
    penalty: Penalty | None = None,
    solver: Solver | str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
) -> Induction:
    """Select the features of a distribution from `candidates`, greedily, by their gains.

    A candidate's gain is the most that its multiplier can add to the mean log-likelihood of
    `observed`, less its penalty, while the other multipliers are fixed. Each round adds the
    candidate with the largest gain, and refits all the multipliers from their previous values.
    The number of features depends on the data, so the function cannot run under a JAX transform.

    Args:
        candidates: The value of each candidate at each state: an array, a SciPy sparse matrix, or
            a data frame such as that of `build_candidates`.
        observed: The observed states, in any form that `fit_samples` takes.
        prior: A non-negative weight for each state. Uniform by default.
        max_features: The maximum number of features to select.
        min_gain: The gain, in nats for each observation, that a candidate must exceed.
        held_out: Further observed states, in the same forms. The result is then the model under
            which they are the most likely.
        early_stopping_rounds: With `held_out`, the number of consecutive features that may fail to
            improve on that model before the search stops.
        weights: The number of times that each entry of `observed` counts. 1 by default.
        slack: The number of standard errors by which each mean may differ from the sample mean, as
            in `fit_samples`.
        penalty: `L2`, `L1` or their sum, with one weight, or one for each candidate.
        solver: The solver of each refit, or its name, as in `fit`.
        tol: The tolerance of each refit, as in `fit`.
        max_steps: The maximum number of steps of each refit, as in `fit`.
        progress: Whether to show a progress bar. By default, only in a terminal or a notebook.

    Returns:
        An `Induction`, with the indices in `selected`, their `gains`, and the fitted `model`.

    Raises:
        ValueError: An argument is malformed, batched or traced.
        ConvergenceError: A refit did not reach `tol`.

    Example:
        >>> import jaxent
        >>> candidates = [[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 1, 1]]
        >>> result = jaxent.induce_features(candidates, [0, 2, 2, 3, 3], max_features=2)
        >>> result.selected, result.gains.round(3)
        (array([0, 1]), array([0.193, 0.02 ]))

    References:
        Della Pietra, Della Pietra and Lafferty, "Inducing Features of Random Fields", IEEE
        Transactions on Pattern Analysis and Machine Intelligence 19, 1997.
    """
    if is_traced((candidates, observed, prior, min_gain, held_out, weights, slack, penalty, tol)):
        raise ValueError(
            "induce_features cannot run under jit, vmap or grad, because the number of features "
            "depends on the data. Call it outside, and pass the selected columns to fit_samples"
        )
    max_features = validate_integer(max_features, "max_features")
    early_stopping_rounds = validate_integer(early_stopping_rounds, "early_stopping_rounds", 1)
    min_gain = _validate_min_gain(min_gain)
    data = read_training_data(candidates, observed, prior, weights, held_out, slack, penalty)
    options = solver, tol, max_steps

    log_likelihoods, held_out_log_likelihoods, best_count = [], [], 0
    stop_reason = "min_gain"
    with open_progress_bar("Inducing features", max_features, progress) as update_progress:
        for count, current in enumerate(_iterate_rounds(data, max_features, min_gain, options)):
            update_progress(count)
            probs = current.solution.probs
            log_likelihoods.append(_compute_log_likelihood(probs, data.counts))
            if data.held_out_counts is None:
                best_count = count
            else:
                held_out_log_likelihoods.append(
                    _compute_log_likelihood(probs, data.held_out_counts)
                )
                best_count = int(np.argmax(held_out_log_likelihoods))
            if count == best_count:
                best = current
            if count == max_features:
                stop_reason = "max_features"
            if count - best_count >= early_stopping_rounds:
                stop_reason = "held_out"
                break
    return Induction(
        np.array(best.selected, int),
        np.array(best.gains),
        _build_model(data, best, options, has_prior=prior is not None),
        np.array(log_likelihoods),
        None if held_out is None else np.array(held_out_log_likelihoods),
        stop_reason,
        len(data.targets),
    )


def _iterate_rounds(
    data: TrainingData, max_features: int, min_gain: float, options: _SolverOptions
) -> Iterator[_Round]:
    """Yield the fit with no features, and then the fit after each candidate is added."""
    constraints, is_available = data.build_constraints(), np.ones(len(data.targets), bool)
    max_features = min(max_features, len(data.targets))
    selected: list[int] = []
    gains: list[float] = []
    params: FeatureVector = np.zeros(0)
    prior, capacity = data.prior, _INITIAL_CAPACITY
    while True:
        if len(selected) > capacity:
            capacity *= _CAPACITY_FACTOR
        # Zero columns give every refit the same shape, so it is compiled once.
        width = min(capacity, max(max_features, 1))
        problem = pad_problem(data.build_problem(selected), len(prior), width).replace(prior=prior)
        init = np.pad(params, (0, width - len(params)))
        solution = solve_problem(problem, *options, init, "raise", _name_features(data, selected))
        yield _Round(selected, gains, solution)

        if len(selected) == max_features:
            return
        best = find_best_candidate(
            data.columns, constraints, solution.probs, is_available, min_gain
        )
        if best is None:
            return
        index, gain = best
        selected, gains, is_available[index] = [*selected, index], [*gains, gain], False
        # A state that lost its mass never regains it, so later refits need not find that face.
        prior, params = np.where(solution.support, prior, 0), solution.params


def _build_model(
    data: TrainingData, best: _Round, options: _SolverOptions, has_prior: bool
) -> Density:
    """Return the model of the round `best`, without its padding and on the original prior."""
    problem, solution, params = (
        data.build_problem(best.selected),
        best.solution,
        best.solution.params,
    )
    if (solution.support != (data.prior > 0)).any():
        # Predictions need finite multipliers that make the masses outside the support negligible.
        padded, names = (
            solution.problem.replace(prior=data.prior),
            _name_features(data, best.selected),
        )
        solution, params = solve_model(padded, *options, "raise", init=params, names=names)
    count, matrix = len(best.selected), problem.features.to_scipy()
    solution = solution.replace(params=solution.params[:count], problem=problem)
    log_partition = compute_log_partition(matrix, params[:count], data.prior)
    labels = None if data.names is None else tuple(data.names[index] for index in best.selected)
    return Density(solution, params[:count], log_partition, np.ones(len(matrix)), labels, has_prior)


def _name_features(data: TrainingData, selected: list[int]) -> Callable[[int], str]:
    """Return the function that names a refit's features in an error message."""
    names = [f"candidate {i}" if data.names is None else repr(data.names[i]) for i in selected]
    return lambda index: names[index] if index < len(names) else "padding"


def _compute_log_likelihood(probs: StateVector, counts: StateVector) -> float:
    is_observed = counts > 0
    return float(np.average(compute_safe_log(probs[is_observed]), weights=counts[is_observed]))


def _validate_min_gain(min_gain: float) -> float:
    value = read_finite(min_gain, "min_gain")
    if value.ndim or value < 0:
        raise ValueError(f"min_gain must be one number, 0 or more, not {min_gain!r}")
    return max(float(value), _MIN_RESOLVED_GAIN)
