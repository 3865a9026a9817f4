"""One interval's I-projection of a prior on to the link counts and the measured flows."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jaxent.driver.run import Outcome, run_round
from jaxent.driver.status import Status
from jaxent.driver.task import Task
from jaxent.execution.compile import jit_nestable
from jaxent.execution.lockstep import is_any_in_batch, select_tree
from jaxent.execution.precision import entry_point
from jaxent.linalg.products import divide_or_zero
from jaxent.monitor.estimators.base import Estimate, Setup
from jaxent.monitor.estimators.problem import Observation, Projection
from jaxent.monitor.validation import validate_volumes
from jaxent.problem.problem import Problem
from jaxent.solvers.newton import Newton
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_type

_MIN_PRIOR_FRACTION = 1e-4


@entry_point
def project(
    setup: Setup,
    observation: Observation,
    prior: Float[ArrayLike, " flows"],
    weights: Float[ArrayLike, " flows"] | None = None,
    noise_variances: Float[ArrayLike, " links"] | None = None,
) -> Estimate:
    """Find the flows closest to `prior` that satisfy one interval's counts and measurements.

    Measured flows take their measured values. The others are `prior * exp(weights * (A.T @ λ))`,
    where A is the routing matrix and λ has one multiplier for each link that has a count. With the
    default weights this is the I-projection, which minimises the Kullback-Leibler divergence from
    `prior`. Call it in `Estimator.update`.

    Args:
        setup: Supplies the routing, the solver, `tol` and `max_steps`. `setup.possible` and
            `setup.noise` are not read: apply them through `prior` and `noise_variances`.
        observation: The link counts and the measured flows, with NaN for missing values.
        prior: Each flow's forecast, shape `(flows,)`. A flow whose prior is zero stays zero unless
            it is measured, so every possible flow needs a positive prior.
        weights: Each flow's positive weight, shape `(flows,)`, by default 1. To first order, the
            flows move as if their variances were `prior * weights`.
        noise_variances: The variance of each count's noise, on the scale of `prior * weights`,
            shape `(links,)`. By default the counts are exact, and inconsistent counts fail.

    Returns:
        An estimate without credible intervals. If the projection fails, nothing is raised:
        `success` is False, and `flows` is NaN unless `setup.on_failure` keeps the last iterate.

    Raises:
        ValueError: An argument has the wrong type or shape.

    Example:
        >>> from jaxent import monitor
        >>> setup = monitor.init([[1, 0, 1], [0, 1, 1]], estimator="published").setup
        >>> observation = monitor.Observation(counts=[6, 6], flows=[float("nan")] * 3)
        >>> monitor.project(setup, observation, prior=[1, 1, 1]).flows.round(3).tolist()
        [2.0, 2.0, 4.0]

    References:
        Csiszár, "I-Divergence Geometry of Probability Distributions and Minimization Problems",
        Annals of Probability 3, 1975.
    """
    require_type(setup, "setup", Setup)
    require_type(observation, "observation", Observation)
    link_count, flow_count = setup.routing.shape
    observation = Observation(
        setup.routing.validate_counts(observation.counts, "observation.counts"),
        validate_volumes(observation.flows, "observation.flows", missing=True, flow=flow_count),
    )
    prior = validate_volumes(prior, "prior", flow=flow_count)
    if weights is not None:
        weights = validate_volumes(weights, "weights", flow=flow_count)
    if noise_variances is not None:
        noise_variances = validate_volumes(noise_variances, "noise_variances", link=link_count)
    return _solve_compiled(setup, observation, prior, weights, noise_variances)


def solve_projection(
    setup: Setup,
    observation: Observation,
    prior: Array,
    weights: Array | None = None,
    noise_variances: Array | None = None,
) -> Estimate:
    """Compute `project` inside compiled code, without validating the arguments."""
    paths = setup.routing.paths
    is_measured = ~jnp.isnan(observation.flows)
    projection = Projection.from_observation(paths, observation, prior, weights, noise_variances)
    problem = projection.build_problem(paths, setup.routing.is_signed, noise_variances is not None)
    result = run_round(Task(problem, setup.solver, setup.tol, setup.max_steps)).result
    if setup.finishes_with_newton:
        result = _finish_with_newton(problem, setup.tol, result)
    # The residual decides, not the status: if every flow is measured, the prior is all zero and
    # the solver reports a failure, although the counts may hold.
    is_solved = result.residual <= setup.tol
    is_on_boundary = jnp.any(result.support != (problem.prior > 0))
    status = jnp.where(
        is_solved, jnp.where(is_on_boundary, Status.BOUNDARY, Status.CONVERGED), result.status
    )
    flows = jnp.where(is_measured, observation.flows, projection.weights * result.masses)
    has_flows = is_solved
    if setup.on_failure == "last":
        has_flows |= (status == Status.NOT_CONVERGED) & jnp.isfinite(flows).all()
    flows = jnp.where(has_flows, flows, jnp.nan)
    return Estimate(
        flows,
        status.astype(jnp.int32),
        observation.counts - paths.compute_totals(flows),
        ~is_measured & (setup.routing.count_links(projection.link_mask) == 0),
        steps=result.steps,
        residual=result.residual,
        projection=projection,
    )


def _finish_with_newton(problem: Problem, tol: Array | float, result: Outcome) -> Outcome:
    """Continue an unconverged `result`. Near a boundary, a scaling solver's error falls as 1/t."""
    is_unfinished = result.status == Status.NOT_CONVERGED

    def run_newton() -> Outcome:
        params = jnp.where(jnp.isfinite(result.params), result.params, 0)
        finished = run_round(Task(problem, Newton(), tol, Newton.max_steps, params)).result
        finished = finished._replace(steps=result.steps + finished.steps)
        return select_tree(is_unfinished, finished, result)

    return lax.cond(is_any_in_batch(is_unfinished), run_newton, lambda: result)


_solve_compiled = jit_nestable(solve_projection)


def estimate_mean_flow(setup: Setup, counts: Array) -> Array:
    """Estimate the mean flow, as the constant flow that reproduces the sum of the known counts."""
    is_counted = ~jnp.isnan(counts)
    return divide_or_zero(
        jnp.sum(jnp.abs(counts), where=is_counted),
        jnp.sum(jnp.abs(setup.routing.matrix).sum(axis=1), where=is_counted),
    )


def apply_prior_floor(setup: Setup, prior: Array, mean_flow: Array | float) -> Array:
    """Raise `prior` to a small fraction of `mean_flow`, and set the impossible flows to zero.

    The projection multiplies the prior, so without a floor a flow would stay zero for ever.
    """
    floor = jnp.maximum(_MIN_PRIOR_FRACTION * mean_flow, jnp.finfo(prior.dtype).tiny ** 0.5)
    return jnp.where(setup.possible, jnp.maximum(prior, floor), 0)
