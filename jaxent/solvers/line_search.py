"""The line search of Newton's method and L-BFGS."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxent.execution.lockstep import is_any_in_batch, select_tree
from jaxent.linalg.products import compute_max_abs, dot
from jaxent.problem.dual import Dual, Point
from jaxent.problem.shapes import BoolScalar, FeatureVector, FloatScalar
from jaxent.typing import Scalar

# The Wolfe conditions: the fraction of the predicted decrease that a step must achieve, and the
# fraction of the directional derivative that may remain after it.
_DECREASE_FRACTION, _CURVATURE_FRACTION = 1e-4, 0.8
_MAX_TRIALS = 24


class _SearchState(NamedTuple):
    """The step size to try next, and the bracket `[low, high]` that contains an acceptable one."""

    step_size: FloatScalar
    low: FloatScalar
    high: FloatScalar
    trial_count: FloatScalar
    is_done: BoolScalar


def apply_change(dual: Dual, point: Point, change: FeatureVector, passes: Scalar) -> Point:
    """Evaluate the dual after `change`. An L1-penalised multiplier stops at 0 if it reaches it."""
    params = point.params + change
    changes_sign = dual.penalty.find_sign_changes(point.params, point.gradient, params)
    return dual.evaluate(jnp.where(changes_sign, 0, params), passes)


def search_line(dual: Dual, point: Point, direction: FeatureVector) -> tuple[Point, FloatScalar]:
    """Step along `direction` without increasing the dual. The step size is 1 if that is acceptable.

    Returns:
        The new point, and the step size, which is 0 if no trial decreased the dual.
    """
    max_score_change = compute_max_abs(direction * dual.span)
    direction = jnp.where(max_score_change > 0, direction, 0)
    # A step that changes no score by more than 1 is almost always acceptable.
    safe_step_size = jnp.where(max_score_change > 1, 1 / max_score_change, 1)

    def try_step(state: _SearchState) -> tuple[_SearchState, Point]:
        # Under `vmap`, a finished element repeats its last trial, which is cheaper than storing it.
        trial = apply_change(
            dual, point, state.step_size * direction, point.passes + state.trial_count
        )
        step = trial.params - point.params
        predicted_change = jnp.minimum(dot(point.gradient, step), 0)
        is_decrease = dual.compute_increase(point, trial) <= _DECREASE_FRACTION * predicted_change
        is_steep = dot(trial.gradient, step) < _CURVATURE_FRACTION * predicted_change
        is_too_short = is_steep & (state.high < jnp.inf)
        low = jnp.where(is_decrease, state.step_size, state.low)
        high = jnp.where(is_decrease, state.high, state.step_size)
        # The masses are exponential in the step size, which can be wrong by orders of magnitude.
        # So the bracket is bisected at its geometric mean.
        positive_low = jnp.where(low > 0, low, jnp.minimum(safe_step_size, high / 4))
        step_size = jnp.sqrt(positive_low) * jnp.sqrt(high)
        step_size = jnp.where(state.trial_count + 1 < _MAX_TRIALS, step_size, low)
        is_done = (is_decrease & ~is_too_short) | (state.trial_count >= _MAX_TRIALS)
        next_state = _SearchState(step_size, low, high, state.trial_count + 1, is_done)
        return select_tree(is_done, state._replace(is_done=is_done), next_state), trial

    one = jnp.ones_like(safe_step_size)
    state = _SearchState(one, 0 * one, jnp.inf * one, 0 * one, jnp.bool_(False))
    # The first trial is nearly always accepted, and is cheaper outside the loop.
    state, new_point = lax.while_loop(
        lambda carry: is_any_in_batch(~carry[0].is_done),
        lambda carry: try_step(carry[0]),
        try_step(state),
    )
    return new_point, state.step_size * (max_score_change > 0).astype(max_score_change.dtype)
