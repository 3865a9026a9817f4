"""Regresses an outcome on the calibration variables. Only the residuals add to its variance."""

import jax.numpy as jnp
import numpy as np

from jaxent.fitting.dispatch import call_on_host
from jaxent.models.weights.rows import States
from jaxent.problem.dual import Dual
from jaxent.problem.families.free_total import FreeTotal
from jaxent.problem.problem import Problem
from jaxent.problem.pseudo_inverse import build_pseudo_inverse
from jaxent.typing import Array


def compute_regression_residuals(
    problem: Problem, states: States, weights: np.ndarray, outcome: np.ndarray
) -> Array:
    """Compute each row's residual in the weighted regression of `outcome` on the features."""
    family = problem.family if problem.family.is_normalised else FreeTotal()
    problem = problem.replace(prior=states.sum_by_state(weights), family=family)
    prior = np.asarray(problem.prior)
    state_means = states.sum_by_state(weights * outcome) / np.where(prior > 0, prior, 1)
    predictions = call_on_host(_predict_by_least_squares, (problem, state_means), problem.features)
    return outcome - states.gather_by_row(predictions, len(outcome))


def _predict_by_least_squares(arguments: tuple[Problem, Array]) -> Array:
    """Return the fitted value of each state, with an intercept if the family is normalised."""
    problem, state_means = arguments
    # At zero multipliers the dual's Hessian is the matrix of the normal equations.
    dual = Dual.from_problem(problem, problem.prior > 0)
    point, family = dual.evaluate(jnp.zeros_like(dual.targets)), problem.family
    centred = family.compute_relative_change(point.masses, state_means)
    solve_normal_equations = build_pseudo_inverse(dual, point)
    coefficients = solve_normal_equations(dual.features.compute_totals(point.masses * centred))
    offset = state_means - centred
    scores = dual.features.compute_scores(coefficients)
    return offset + family.compute_relative_change(point.masses, scores)
