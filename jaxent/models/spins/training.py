"""Fits a pairwise model by stochastic approximation, until fresh chains reproduce its moments.

Persistent chains estimate the gradient. They can agree with the data while the model does not, so
only new chains, which start from uniformly random states, decide whether the fit has converged.
"""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from jaxent.models.spins.checkpoint import Checkpoint
from jaxent.models.spins.comparison import ErrorScale, MomentComparison
from jaxent.models.spins.dataset import Dataset, add_pseudocount
from jaxent.models.spins.fresh_chains import FreshEstimate, run_fresh_chains
from jaxent.models.spins.gibbs import Sampler, Totals, average_totals, to_device, to_host
from jaxent.models.spins.preconditioner import Preconditioner
from jaxent.models.spins.schedule import Round, plan_round
from jaxent.models.spins.steps import NaturalGradient, OptaxRule, ProximalGradient, StepRule
from jaxent.models.spins.terms import Coordinates, Terms, count_params
from jaxent.problem.penalties import Penalty
from jaxent.serialization.storage import PathLike
from jaxent.solvers.optax import Optax
from jaxent.typing import Array

_DEFAULT_ROUND_COUNT = 4
# After a failed check, one in this many persistent chains is replaced by a fresh one.
_RESTART_STRIDE = 4
# A check passes only if the chains' own error is at most this fraction of `tol`.
_MAX_NOISE_FRACTION = 0.6
# Chains with a larger `r_hat` are frozen, and further steps would only strengthen the couplings.
_FROZEN_R_HAT = 3.0
# The weight of the latest step in the errors that `history` reports.
_SMOOTHING_WEIGHT = 0.05


class TrainingOptions(NamedTuple):
    """The validated arguments of a sampled fit. `solver` is None for the default step."""

    penalty: Penalty
    solver: Optax | None
    tol: float
    max_steps: int | None
    seed: int
    checkpoint: PathLike | None


class TrainingResult(NamedTuple):
    """The parameters, their last check, and the persistent chains' error after each step."""

    params: Float[np.ndarray, " params"]
    is_converged: bool
    comparison: MomentComparison
    estimate: FreshEstimate
    history: list[float]


class _State(NamedTuple):
    """The values on the device that one step replaces."""

    chains: Float[Array, "size chains"]
    terms: Terms
    iterate: PyTree
    average: PyTree
    rule_state: PyTree
    smoothed_errors: Terms


class Trainer:
    """One sampled fit of `dataset`, whose `params` refer to the zero-sum `code`."""

    def __init__(self, dataset: Dataset, code: np.ndarray, options: TrainingOptions) -> None:
        self._dataset, self._options = dataset, options
        self._sampler = sampler = Sampler(dataset.frequencies)
        # The symbols, and not their moments, because rounding depends on the number of threads.
        inputs = dataset.symbols, dataset.weights, dataset.sample_size, dataset.pseudocount, code
        solver_text = re.sub(" at 0x[0-9a-f]+", "", repr(options.solver))
        settings = str(jax.tree.structure(options.penalty)), options.penalty, solver_text
        self._checkpoint = Checkpoint(
            options.checkpoint,
            (inputs, settings, options.tol, str(options.seed), sampler.chain_count),
        )
        # A smaller `tol` is the sampling error of a larger sample.
        self._effective_size = dataset.sample_size / options.tol**2
        self._coordinates = Coordinates.from_code_matrix(sampler.indicators, code)
        self._observed = dataset.compute_moments(sampler.indicators)
        self._rule = self._build_rule()
        scale = ErrorScale.from_targets(self._observed, sampler.indicators, dataset.sample_size)
        self._constants = to_device((self._observed, scale))
        self._state, self._history = self._checkpoint.restore(self._build_initial_state())

    def run(self, report: Callable[[int, str], None]) -> TrainingResult:
        """Run rounds until a check passes. `report` receives the step count and a description."""
        max_steps = self._options.max_steps
        if max_steps is None:
            max_steps = self._plan_round(_DEFAULT_ROUND_COUNT - 1).end
        # A resumed fit skips the rounds whose checks have already failed.
        rounds = map(self._plan_round, itertools.count())
        for schedule in itertools.dropwhile(lambda r: r.end < len(self._history), rounds):
            self._take_steps(schedule, min(schedule.end, max_steps), report)
            result = self._check_average(schedule, report)
            # The second round may remove a mode that only the first check found.
            r_hat = result.estimate.r_hat
            is_stuck = np.isnan(r_hat) or (r_hat > _FROZEN_R_HAT and schedule.start > 0)
            if result.is_converged or is_stuck or len(self._history) >= max_steps:
                break
            self._restart_chains(result.estimate.chains)
        return result

    def _plan_round(self, index: int) -> Round:
        return plan_round(index, self._effective_size, self._sampler.chain_count)

    def _make_rng(self, stream: int) -> np.random.Generator:
        """Return a generator for the current step, which is the same in a resumed fit."""
        return np.random.default_rng([self._options.seed, stream, len(self._history)])

    def _build_rule(self) -> StepRule:
        coordinates, penalty = to_device((self._coordinates, self._options.penalty))
        if self._options.solver is not None:
            return OptaxRule(coordinates, penalty, self._options.solver)
        site_count, width = coordinates.code_shape
        # A penalty on the fields moves the model towards uniform symbols, as a pseudocount does.
        weights = jax.tree.leaves(self._options.penalty)
        fraction = min(sum(w[: site_count * width].mean() for w in weights), 1)
        moments = add_pseudocount(self._observed, site_count, fraction)
        preconditioner = to_device(
            Preconditioner.from_moments(moments, site_count, self._effective_size)
        )
        if not penalty:
            return NaturalGradient(preconditioner)
        bounds = to_device(np.ones(count_params(site_count, width)))
        rule = ProximalGradient(coordinates, penalty, preconditioner, bounds)
        return rule.fit_bounds(self._sampler)

    def _build_initial_state(self) -> _State:
        """Start from independent sites, with the chains at rows of the data."""
        dataset, sampler = self._dataset, self._sampler
        start = sampler.indicators.build_independent_params(dataset.frequencies)
        iterate, rule_state = self._rule.init(start, self._coordinates)
        rng = np.random.default_rng(self._options.seed)
        rows = rng.choice(len(dataset.symbols), sampler.chain_count, p=dataset.weights)
        chains = sampler.start_chains(dataset.symbols[rows])
        zeros = to_device(jax.tree.map(np.zeros_like, start))
        return _State(chains, to_device(start), iterate, iterate, rule_state, zeros)

    def _restart_chains(self, fresh_chains: Array) -> None:
        """Replace some chains by fresh ones, so that the steps see any mode that those found."""
        is_replaced = np.arange(self._sampler.chain_count) % _RESTART_STRIDE == 0
        chains = to_device(np.where(is_replaced, fresh_chains, self._state.chains))
        self._state = self._state._replace(chains=chains)

    def _take_steps(self, schedule: Round, end: int, report: Callable[[int, str], None]) -> None:
        """Advance to step `end`. The checkpoint is saved at the end, and on an interrupt."""
        sampler, history = self._sampler, self._history
        snapshot = self._state, len(history)
        try:
            for step in range(len(history), end):
                state, draw_count = self._state, schedule.draws_per_step
                chains, totals = sampler.draw(
                    state.chains, state.terms, draw_count, self._make_rng(1)
                )
                weights = (
                    schedule.compute_average_weight(step),
                    max(1 / (step + 1), _SMOOTHING_WEIGHT),
                )
                # With a penalty, the solution does not overfit.
                error = history[-1] if history and not self._options.penalty else np.inf
                rate = schedule.compute_rate(step, error / self._options.tol)
                scalars = np.array([draw_count, rate, *weights], np.float32)
                state = state._replace(chains=chains)
                self._state, error = sampler.call(
                    _take_step, self._rule, self._constants, state, totals, scalars
                )
                history.append(float(error))
                # One assignment, so that an interrupt cannot separate a state from its step count.
                snapshot = self._state, len(history)
                report(len(history), f"Step {len(history):,}, error {history[-1]:.2f}")
                if self._checkpoint.is_due:
                    self._checkpoint.save(self._state, history)
        finally:
            self._checkpoint.save(snapshot[0], history[: snapshot[1]])

    def _check_average(self, schedule: Round, report: Callable[[int, str], None]) -> TrainingResult:
        """Run fresh chains of the mean iterate, until they show whether it has converged."""
        sampler, tol, step_count = self._sampler, self._options.tol, len(self._history)
        average = to_host(self._state.average)
        with np.errstate(invalid="ignore", over="ignore"):  # An optimiser can diverge.
            params, targets = self._rule.finalize(average, self._coordinates, self._observed)
            for estimate in run_fresh_chains(
                sampler,
                self._coordinates.convert_to_terms(params),
                schedule.max_check_draws,
                self._make_rng(2),
                lambda count: report(step_count, f"Step {step_count:,}, check at sweep {count:,}"),
            ):
                comparison = MomentComparison.from_estimate(
                    estimate, self._observed, targets, sampler.indicators, self._dataset.sample_size
                )
                residual, noise = comparison.residual, comparison.noise
                is_accurate = residual <= tol and noise <= _MAX_NOISE_FRACTION * tol
                is_inaccurate = residual > np.hypot(tol, 2 * noise)
                if np.isnan(residual) or (estimate.has_mixed and (is_accurate or is_inaccurate)):
                    break
        is_converged = is_accurate and estimate.has_mixed
        return TrainingResult(params, is_converged, comparison, estimate, self._history)


def _take_step(
    site_count: int,
    rule: StepRule,
    constants: tuple[Terms, ErrorScale],
    state: _State,
    totals: Totals,
    scalars: Float[Array, " 4"],
) -> tuple[_State, Float[Array, ""]]:
    """Update the parameters and their mean, and return the smoothed errors' RMS z-score."""
    (targets, scale), (draw_count, rate, average_weight, smoothing_weight) = constants, scalars

    def interpolate_trees(old: PyTree, new: PyTree, weight: Array) -> PyTree:
        return jax.tree.map(lambda a, b: a + weight * (b - a), old, new)

    errors = jax.tree.map(jnp.subtract, targets, average_totals(site_count, totals, draw_count))
    iterate, rule_state, errors = rule.step(state.iterate, state.rule_state, errors, rate)
    average = interpolate_trees(state.average, iterate, average_weight)
    smoothed = interpolate_trees(state.smoothed_errors, errors, smoothing_weight)
    new_state = _State(
        state.chains, rule.get_terms(iterate), iterate, average, rule_state, smoothed
    )
    return new_state, scale.compute_rms_z(smoothed)
