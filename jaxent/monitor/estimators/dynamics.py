"""A linear model of how flows change between intervals, with its simulator and its fit."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from jaxent.execution.compile import jit_nestable
from jaxent.execution.precision import as_float, entry_point, require_concrete
from jaxent.linalg.products import matmul
from jaxent.monitor.validation import validate_volumes
from jaxent.pytree import Record
from jaxent.typing import Array, ArrayLike
from jaxent.validation import require_finite, require_type, validate_integer

# A simulated flow reflects at this fraction of its initial value.
_REFLECTION_FRACTION = 1e-3
# An interval is corrupt if its total differs from the local median by more than this factor.
_MAX_TOTAL_RATIO = 20


class Dynamics(Record):
    """The model `X' = D X + E + ε` of the next flows X', with `ε ~ N(0, φ diag(D X + E))`.

    The defaults give a random walk.

    Attributes:
        start: The flows before the first interval.
        transition: D: one number, one for each flow, or a matrix of shape `(flows, flows)`.
        drift: E: one number, or one for each flow.
        phi: φ, the ratio of a flow's variance to its mean, in the unit of the flows.

    Example:
        >>> import numpy as np
        >>> from jaxent import monitor
        >>> dynamics = monitor.Dynamics(np.array([10.0, 40.0]), transition=0.5, drift=10.0)
        >>> dynamics.predict(dynamics.start).tolist()
        [15.0, 30.0]
    """

    start: Float[Array, " flows"]
    transition: Array | float = 1.0
    drift: Array | float = 0.0
    phi: Array | float = 1.0

    def checked(self, flows: int | None = None) -> "Dynamics":
        """Validate the fields, and convert them to arrays.

        Args:
            flows: The expected number of flows, or None to allow any.

        Returns:
            The converted dynamics.

        Raises:
            ValueError: A field has the wrong shape or is not finite.
        """
        start = validate_volumes(self.start, "start", flow=flows)
        transition, drift = as_float(self.transition, "transition"), as_float(self.drift, "drift")
        for name, values, max_ndim in (("transition", transition, 2), ("drift", drift, 1)):
            allowed_shapes = [start.shape * ndim for ndim in range(max_ndim + 1)]
            if values.shape not in allowed_shapes:
                raise ValueError(f"{name} has shape {values.shape}, not one of {allowed_shapes}")
            if not isinstance(values, jax.core.Tracer):
                require_finite(values, name)
        return Dynamics(start, transition, drift, validate_volumes(self.phi, "phi"))

    def predict(self, flows: Float[Array, " flows"]) -> Float[Array, " flows"]:
        """Compute the mean of the next interval's flows.

        Args:
            flows: The current flows, X.

        Returns:
            `D X + E`, clipped at zero.
        """
        transition, flows = as_float(self.transition, "transition"), as_float(flows, "flows")
        product = matmul(transition, flows) if transition.ndim == 2 else transition * flows
        return jnp.maximum(product + as_float(self.drift, "drift"), 0)


@entry_point
def simulate(dynamics: Dynamics, steps: int, seed: int = 0) -> Float[Array, "steps flows"]:
    """Simulate flows that follow `dynamics`.

    A Gaussian walk would become negative, so each flow reflects at a thousandth of its start.

    Args:
        dynamics: The model, and the flows before the first interval.
        steps: The number of intervals.
        seed: The seed of the noise.

    Returns:
        The flows, with a row for each interval.

    Example:
        >>> from jaxent import monitor
        >>> dynamics = monitor.Dynamics([10, 40], drift=1.0, phi=0.0)
        >>> monitor.simulate(dynamics, steps=2).round(3).tolist()
        [[11.0, 41.0], [12.0, 42.0]]
    """
    require_type(dynamics, "dynamics", Dynamics)
    steps = validate_integer(steps, "steps")
    if not isinstance(seed, int | np.integer | jax.core.Tracer):
        seed = validate_integer(seed, "seed")
    return _simulate(dynamics.checked(), steps, jax.random.key(seed))


@functools.partial(jit_nestable, static=(1,))
def _simulate(dynamics: Dynamics, interval_count: int, key: jax.Array) -> Array:
    floor = _REFLECTION_FRACTION * dynamics.start

    def step(flows: Array, noise: Array) -> tuple[Array, Array]:
        mean = dynamics.predict(flows)
        flows = floor + jnp.abs(mean + jnp.sqrt(dynamics.phi * mean) * noise - floor)
        return flows, flows

    # Float32 draws are the same in either working precision.
    noise = jax.random.normal(key, (interval_count, len(floor)), jnp.float32)
    return lax.scan(step, dynamics.start, noise.astype(floor.dtype))[1]


def learn_dynamics(
    history: Float[ArrayLike, "intervals flows"], transition: str = "diagonal"
) -> Dynamics:
    """Fit `Dynamics` to a history of flows.

    D and E come from least squares, weighted by the variances that they imply, and φ comes from
    the residuals. An interval is excluded if it has a NaN, or if its total differs from that of
    its neighbours by a factor of more than 20, which indicates corrupt data.

    Args:
        history: The flows in consecutive intervals.
        transition: The form of D: `"identity"` for a random walk with drift, `"diagonal"` for one
            number for each flow, or `"full"` for a matrix, which needs far more intervals than
            there are flows.

    Returns:
        The fitted dynamics, whose `start` is the last valid interval of `history`.

    Raises:
        ValueError: `history` has too few valid intervals for this `transition`.

    Example:
        >>> from jaxent import monitor
        >>> dynamics = monitor.learn_dynamics([[36], [20], [12], [8], [6]])
        >>> dynamics.transition.round(3).tolist(), dynamics.drift.round(3).tolist()
        ([0.5], [2.0])
    """
    if transition not in ("identity", "diagonal", "full"):
        raise ValueError(f"transition must be 'identity', 'diagonal' or 'full', not {transition!r}")
    require_concrete(history, "history")
    flows = np.asarray(validate_volumes(history, "history", missing=True, interval=None, flow=None))
    is_valid = _find_valid_intervals(flows)
    pair_starts = np.flatnonzero(is_valid[:-1] & is_valid[1:])
    before, after = flows[pair_starts], flows[pair_starts + 1]
    pair_count, flow_count = before.shape
    parameter_count = 1 + {"identity": 0, "diagonal": 1, "full": flow_count}[transition]
    if pair_count <= parameter_count or not flow_count:
        raise ValueError(
            f"transition={transition!r} needs {parameter_count + 1} or more pairs of consecutive "
            f"intervals, and history has {pair_count}"
        )

    def select_regressors(flow_index: int) -> np.ndarray:
        if transition == "full":
            return before
        return before[:, [flow_index] if transition == "diagonal" else []]

    fits = [_fit_flow(select_regressors(j), before[:, j], after[:, j]) for j in range(flow_count)]
    slopes, drift, means = (np.array(part) for part in zip(*fits, strict=True))
    degrees_of_freedom = pair_count - parameter_count
    phi = np.sum((after - means.T) ** 2) / (means.sum() or 1) * pair_count / degrees_of_freedom
    matrix = np.eye(flow_count) + slopes if transition == "full" else 1 + slopes.sum(axis=1)
    return Dynamics(flows[is_valid][-1], matrix, drift, phi)


def _find_valid_intervals(flows: np.ndarray) -> np.ndarray:
    """Return a mask of the intervals that have no NaN, and a total near the local median."""
    totals = flows.sum(axis=1)
    is_valid = np.isfinite(totals)
    if not is_valid.any():
        return is_valid
    totals = totals[is_valid]
    # Not `scipy.ndimage.median_filter`, which corrupts memory on a vector in SciPy 1.15.0.
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(totals, 2, "reflect"), 5)
    medians = np.median(windows, axis=1)
    is_near_median = (totals <= _MAX_TOTAL_RATIO * medians) & (medians <= _MAX_TOTAL_RATIO * totals)
    is_valid[is_valid.copy()] = is_near_median
    return is_valid


def _fit_flow(
    regressors: np.ndarray, before: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Regress one flow's change on `regressors`, by iteratively reweighted least squares.

    A constant regressor gets a slope of zero, so that a constant flow becomes a random walk.

    Returns:
        The slopes, the drift, and the forecast of each entry of `after`.
    """
    centres, stds = regressors.mean(axis=0), regressors.std(axis=0)
    stds = np.where(np.ptp(regressors, axis=0) > 0, stds, np.inf)
    design = np.column_stack([(regressors - centres) / stds, np.ones(len(regressors))])
    weights = np.ones(len(regressors))
    for _ in range(3):
        coefficients = np.linalg.lstsq(design * weights[:, None], (after - before) * weights)[0]
        means = np.maximum(before + design @ coefficients, 0)
        # The floor stops a forecast near zero from getting almost all the weight.
        weights = np.maximum(means, after.mean() / 10 or 1) ** -0.5
    slopes = coefficients[:-1] / stds
    return slopes, coefficients[-1] - slopes @ centres, means
