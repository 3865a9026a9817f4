"""The zero-sum game in which a monitor measures one flow and an adversary scores another."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int, PyTree

from jaxent.execution.compile import jit_nestable
from jaxent.execution.lockstep import select_tree
from jaxent.execution.precision import entry_point
from jaxent.linalg import lapack
from jaxent.linalg.cholesky import solve_definite
from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.monitor.estimators.base import Estimator, Setup
from jaxent.monitor.network.conditional import ConditionalGaussian
from jaxent.monitor.network.routing import Routing, RoutingLike
from jaxent.monitor.policies.base import Policy, Probes, select_sequentially
from jaxent.monitor.validation import validate_volumes
from jaxent.pytree import Record
from jaxent.typing import Array, ArrayLike, Scalar

MAX_FLOWS = 1000
"""The limit on the number of flows, because the game has a flows × flows matrix."""

_MAX_INTERIOR_POINT_STEPS = 200


class Game(Record):
    """The result of `minimax_game`.

    Attributes:
        losses: At `[i, j]`, the variance of flow j given the link counts and flow i.
        strategy: The minimax strategy: the probability of measuring each flow.
        value: The largest expected loss of any flow under `strategy`. No strategy has a smaller.
        multiples: The largest expected loss of the policies `"minimax"`, `"randomized"`,
            `"greedy"` and `"src"`, each as a multiple of `value`.

    Example:
        >>> from jaxent import monitor
        >>> game = monitor.minimax_game([[1, 1, 1]], [3.0, 3.0, 3.0])
        >>> print(game.value.round(3), game.multiples["greedy"].round(3))
        1.0 1.5
    """

    losses: Float[Array, "flows flows"]
    strategy: Float[Array, " flows"]
    value: Float[Array, ""]
    multiples: Mapping[str, Float[Array, ""]]

    def __repr__(self) -> str:
        multiples = ", ".join(f"{name} {value:.3f}" for name, value in self.multiples.items())
        return f"Game(value={self.value:.6g}; {multiples})"


@entry_point
def minimax_game(routing: RoutingLike, mean: Float[ArrayLike, " flows"], phi: Scalar = 1.0) -> Game:
    """Find the distribution over single measurements that minimises the worst flow's variance.

    It solves `min_q max_j Σ_i q_i L_ij`, where `L_ij` is the variance of flow j given the link
    counts and flow i, for flows from `N(mean, phi diag(mean))`.

    Args:
        routing: A `Network`, or a routing matrix of shape `(links, flows)`.
        mean: The forecast of each flow, which must not be negative.
        phi: The ratio of a flow's variance to its mean.

    Returns:
        The minimax strategy and its value, and how the other policies compare with it.

    Raises:
        ValueError: There are more than 1,000 flows.

    Example:
        >>> from jaxent import monitor
        >>> monitor.minimax_game([[1, 1, 1]], [3.0, 3.0, 3.0]).strategy.round(3).tolist()
        [0.333, 0.333, 0.333]
    """
    routing = Routing.from_network(routing)
    mean = validate_volumes(mean, "mean", flow=routing.shape[1])
    return _solve_game(routing, validate_volumes(phi, "phi") * mean)


class Minimax(Policy):
    """Selects probes by the strategy of `minimax_game`, solved in each interval.

    The game models one measurement, so several are drawn from the same strategy without
    replacement. Each probability is divided by the probe's cost. The limit is 1,000 flows.

    Example:
        >>> from jaxent import monitor
        >>> routing = [[1, 1, 0], [0, 0, 1]]  # The second count determines flow 2.
        >>> state = monitor.init(routing, estimator="published", policy=monitor.Minimax(), k=2)
        >>> sorted(monitor.choose(state).tolist())
        [0, 1]
    """

    def choose(
        self, setup: Setup, probes: Probes, estimator: Estimator, memory: PyTree, draws: Array
    ) -> Array:
        prior_variances = estimator.variances(setup, memory)
        conditional = ConditionalGaussian.from_variances(setup.routing, prior_variances)
        losses = _compute_losses(conditional, probes.flows)
        is_allowed = probes.costs[:, None] < jnp.inf
        strategy = _solve_strategy(jnp.where(is_allowed, losses, 2 * losses.max()))
        return select_sequentially(probes, draws, lambda _: strategy / probes.costs)


@jit_nestable
def _solve_game(routing: Routing, prior_variances: Array) -> Game:
    conditional = ConditionalGaussian.from_variances(routing, prior_variances)
    flow_indices = jnp.arange(len(prior_variances))
    losses = _compute_losses(conditional, flow_indices[:, None])
    stds = jnp.sqrt(conditional.variances)
    weights_by_policy = {
        "minimax": _solve_strategy(losses),
        "randomized": stds,
        "greedy": flow_indices == stds.argmax(),
        "src": jnp.ones_like(stds),
    }
    max_losses = {
        name: matmul(divide_or_zero(weights, weights.sum()), losses).max()
        for name, weights in weights_by_policy.items()
    }
    # If one measurement determines every flow, the value is zero apart from round-off.
    round_off = jnp.finfo(prior_variances.dtype).eps ** 0.5 * prior_variances.max()
    value = jnp.where(max_losses["minimax"] > round_off, max_losses["minimax"], 0)
    multiples = {
        name: jnp.where(loss > round_off, loss / value, 1) for name, loss in max_losses.items()
    }
    return Game(losses, weights_by_policy["minimax"], value, multiples)


def _get_tolerance(array: Array) -> float:
    """Return the relative tolerance for the dtype of `array`."""
    return float(jnp.finfo(array.dtype).eps) ** 0.7


def _compute_losses(
    conditional: ConditionalGaussian, probe_flows: Int[Array, "probes group_size"]
) -> Float[Array, "probes flows"]:
    """Compute each flow's variance after each probe. `probe_flows` is padded with -1."""
    if (flow_count := len(conditional.prior_variances)) > MAX_FLOWS:
        raise ValueError(f"the minimax game is limited to {MAX_FLOWS:,} flows, not {flow_count:,}")

    def compute_remaining_variances(indices: Array) -> Array:
        rows = jnp.where(
            indices[:, None] >= 0, jax.vmap(conditional.compute_covariance_row)(indices), 0
        )
        # The covariances of a flow that the counts determine are round-off, which must be damped.
        prior_variances = jnp.where(indices >= 0, conditional.prior_variances[indices], 0)
        damping = jnp.where(prior_variances > 0, _get_tolerance(rows) * prior_variances, 1)
        block = jnp.where(indices >= 0, rows[:, indices], 0)
        eigenvalues, eigenvectors = lapack.eigh(block + jnp.diag(damping))
        explained = divide_or_zero(
            matmul(eigenvectors.T, rows) ** 2, jnp.maximum(eigenvalues, damping.min())[:, None]
        )
        return jnp.maximum(conditional.variances - explained.sum(axis=0), 0)

    return jax.vmap(compute_remaining_variances)(probe_flows)


def _solve_strategy(losses: Float[Array, "probes flows"]) -> Float[Array, " probes"]:
    """Solve for the row player's minimax strategy by a primal-dual interior-point method.

    Let B be the transposed losses, mapped into [1, 2]. The strategy is `u / Σu` for the u that
    maximises `Σu` subject to `B u + s = 1` and `u, s ≥ 0`. The dual variables y and z belong to s
    and u. Unlike a library's LP solver, this runs inside a compiled `scan`.
    """
    matrix = 1 + divide_or_zero(losses, losses.max()).T
    flow_count, probe_count = matrix.shape

    def compute_duality_gap(point: tuple) -> Array:
        u, z, s, y = point
        return jnp.sum(u * z) + jnp.sum(s * y)

    def is_running(carry: tuple) -> Array:
        steps_left, point = carry
        return (steps_left > 0) & (compute_duality_gap(point) > _get_tolerance(matrix))

    def step(carry: tuple) -> tuple:
        steps_left, point = carry
        u, z, s, y = point
        barrier = 0.2 * compute_duality_gap(point) / (probe_count + flow_count)
        normal_matrix = jnp.diag(z / u) + matmul(matrix.T * (y / s), matrix)
        du = solve_definite(normal_matrix, barrier / u - z - matmul(barrier / s - y, matrix))[0]
        ds = -matmul(matrix, du)
        dy = (barrier - y * ds) / s - y
        direction = du, matmul(dy, matrix), ds, dy
        max_relative_decrease = jnp.max(-jnp.concatenate(direction) / jnp.concatenate(point))
        step_size = 0.95 / jnp.maximum(max_relative_decrease, 0.95)
        candidate = jax.tree.map(lambda x, dx: x + step_size * dx, point, direction)
        # The gap stops decreasing when round-off makes the normal matrix indefinite.
        has_improved = compute_duality_gap(candidate) < compute_duality_gap(point)
        return jnp.where(has_improved, steps_left - 1, 0), select_tree(
            has_improved, candidate, point
        )

    u = jnp.full(probe_count, 0.25 / probe_count, matrix.dtype)
    y = jnp.full(flow_count, 2 / flow_count, matrix.dtype)
    initial_point = u, matmul(y, matrix) - 1, 1 - matmul(matrix, u), y
    _, (u, *_) = lax.while_loop(is_running, step, (_MAX_INTERIOR_POINT_STEPS, initial_point))
    return u / u.sum()
