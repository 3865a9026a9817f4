"""The convergence rate of a solver at a solution, and the features that limit it."""

from collections.abc import Sequence, Sized

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Inexact

from jaxent.driver.interior import restrict_to_face
from jaxent.driver.task import Task
from jaxent.execution.precision import as_float, get_array_namespace, is_traced
from jaxent.linalg.products import divide_or_zero
from jaxent.problem.curvature import Curvature
from jaxent.problem.dual import Dual
from jaxent.pytree import Record
from jaxent.rates.dense import compute_dense_spectrum
from jaxent.rates.matrix_free import compute_matrix_free_spectrum
from jaxent.rates.spectrum import Spectrum, compute_gap
from jaxent.typing import Array, Scalar
from jaxent.validation import require_finite

# `explain` lists the features that make up this fraction of the slowest direction, up to a limit.
_EXPLAINED_FRACTION, _MAX_EXPLAINED_FEATURES = 0.9, 6


class Rate(Record):
    """The convergence rate of a solver on a problem, as `rate` returns it.

    For a batch of problems, each field has the batch's leading axes.

    Attributes:
        eigenvalue: The spectral radius ρ of the step's Jacobian at the solution. Near the solution,
            each step multiplies the error by ρ.
        gap: `1 - ρ`, computed without cancellation.
        steps_per_digit: The number of steps that reduce the error tenfold. Infinite if ρ ≥ 1.
        spectrum: The Jacobian's eigenvalues in decreasing magnitude, then NaN for each redundant or
            pinned direction. They are complex unless the solver is `self_adjoint`. A matrix-free
            rate has only the first.
        jacobian: The Jacobian of a step with respect to the multipliers and the solver's state. It
            is None for a matrix-free rate.
        error: An estimate of the error in ρ for a matrix-free rate, and otherwise 0.
        direction: The eigenvector of the first eigenvalue, shape `(..., features)`. Its largest
            entry is 1.
        shares: Each feature's fraction of that direction, independent of the features' units.
            They sum to 1.
        initial_residual: The residual when all multipliers are 0.

    Example:
        >>> import jaxent
        >>> rate = jaxent.rate([1, 2, 3, 4, 5, 6], 4.5, solver="gis")
        >>> round(float(rate.eigenvalue), 4), round(float(rate.steps_per_digit))
        (0.9149, 26)

    References:
        Liang, Yu and Taft, "Maximum Entropy Models: Convergence Rates and Application in Dynamic
        System Monitoring".
    """

    eigenvalue: Float[Array, "*batch"]
    gap: Float[Array, "*batch"]
    steps_per_digit: Float[Array, "*batch"]
    spectrum: Inexact[Array, "*batch n"]
    jacobian: Float[Array, "*batch n n"] | None
    error: Scalar
    direction: Float[Array, "*batch features"]
    shares: Float[Array, "*batch features"]
    initial_residual: Float[Array, "*batch"]

    def steps_to(self, tol: Scalar = 1e-10) -> Float[Array, "*batch"]:
        """Predict the number of steps of a fit that starts with all multipliers at 0.

        Args:
            tol: The residual at which the fit stops.

        Returns:
            The number of steps as a float, which is infinite if the solver does not converge.
        """
        if not is_traced(tol):
            require_finite(as_float(tol, "tol"), "tol", non_negative=True)
        xp = get_array_namespace(self.gap, tol)
        digits = xp.log10(xp.maximum(self.initial_residual / tol, 1))
        steps = xp.ceil(digits * xp.where(digits == 0, 0, self.steps_per_digit))
        return xp.maximum(steps, (digits > 0).astype(steps.dtype))

    def explain(self, names: Sequence[str] | None = None, tol: float = 1e-10) -> str:
        """Describe the rate of one problem, and the features in its slowest direction.

        Args:
            names: A name for each feature. By default the features are numbered.
            tol: The residual for which to predict the number of steps.

        Returns:
            Two lines of text.

        Raises:
            ValueError: The rate is of a batch or is traced, or `names` has the wrong length.
        """
        if is_traced(self) or np.ndim(self.gap):
            raise ValueError(
                "explain describes one problem, not a batch, and works outside jit and vmap"
            )
        shares, direction = np.asarray(self.shares), np.asarray(self.direction)
        if names is None:
            names = [f"feature {index}" for index in range(len(shares))]
        if isinstance(names, str) or not isinstance(names, Sized) or len(names) != len(shares):
            raise ValueError(f"names must be a list of {len(shares)} names, not {names!r}")
        order = np.argsort(-shares)
        feature_count = np.searchsorted(np.cumsum(shares[order]), _EXPLAINED_FRACTION) + 1
        terms = [
            f"{'+' if direction[i] > 0 else '-'}{names[i]} ({shares[i]:.0%})"
            for i in order[: min(_MAX_EXPLAINED_FEATURES, feature_count)]
        ]
        step_count = self.steps_to(tol)
        prediction = (
            f"a digit takes {self.steps_per_digit:,.1f} steps, and a residual of {tol:g} about "
            f"{step_count:,.0f}"
            if self.gap > 0
            else "the solver does not converge"
        )
        return (
            f"Each step multiplies the error by {self.eigenvalue:.6f} (gap {self.gap:.3g}): "
            f"{prediction}.\nThe slowest direction is made of {', '.join(terms) or 'nothing'}."
        )

    def __repr__(self) -> str:
        return self._format_fields("eigenvalue", "gap", "steps_per_digit")


def compute_dense_rate(task: Task) -> Rate:
    """Compute the rate of `task.solver` at the solution `task.init`, from its full Jacobian."""
    return _compute_rate(task, is_matrix_free=False)


def compute_matrix_free_rate(task: Task) -> Rate:
    """Compute the rate of `task.solver` at the solution `task.init`, from Jacobian products.

    `task.pass_limit`, if it is set, limits the number of products.
    """
    return _compute_rate(task, is_matrix_free=True)


def _compute_rate(task: Task, is_matrix_free: bool) -> Rate:
    assert task.init is not None
    dual, point = restrict_to_face(Dual.from_problem(task.problem, task.support), task.init)
    if not len(point.params):
        empty = point.params
        jacobian = None if is_matrix_free else empty[:, None] * empty[None]
        spectrum = Spectrum(empty, empty, 0.0, jacobian)
    elif is_matrix_free:
        spectrum = compute_matrix_free_spectrum(dual, point, task.solver, task.pass_limit)
    else:
        spectrum = compute_dense_spectrum(dual, point, task.solver)
    # If no direction is identifiable, the start is already a solution, and the rate is 0.
    # The appended entries here and below cover a problem with no features.
    shift = jnp.append(spectrum.shifts, jnp.nan)[0]
    shift = jnp.where(jnp.isnan(shift) & jnp.isnan(spectrum.shifts).all(), -1, shift)
    shift *= jnp.where(jnp.isfinite(point.residual), 1, jnp.nan)
    gap = compute_gap(shift)
    steps_per_digit = jnp.where(gap <= 0, jnp.inf, -jnp.log(10) / jnp.log1p(-jnp.minimum(gap, 1)))

    direction = spectrum.direction
    units = lax.stop_gradient(Curvature.from_point(dual, point, form_matrix=False).units)
    squares = jnp.abs(direction / units.astype(direction.dtype)) ** 2
    largest_entry = jnp.append(direction, 0)[jnp.argmax(jnp.append(jnp.abs(direction), 0))]
    direction = divide_or_zero(direction, largest_entry)
    return Rate(
        eigenvalue=jnp.abs(1 + shift),
        gap=gap,
        steps_per_digit=steps_per_digit,
        spectrum=1 + spectrum.shifts,
        jacobian=None
        if spectrum.increment_jacobian is None
        else jnp.eye(len(spectrum.increment_jacobian)) + spectrum.increment_jacobian,
        error=spectrum.error,
        direction=direction.real,
        shares=divide_or_zero(squares, squares.sum()),
        initial_residual=dual.evaluate(jnp.zeros_like(point.params)).residual,
    )
