"""Solvers that run on a linear transformation of the features. The solution is unchanged."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxent.linalg import lapack
from jaxent.linalg.products import divide_or_zero, matmul
from jaxent.problem.dual import Dual, Point
from jaxent.problem.families.tree import require_enumerated_states
from jaxent.problem.features.dense import Dense
from jaxent.problem.penalties import Penalty
from jaxent.problem.redundancy import compute_uniform_masses
from jaxent.problem.shapes import FeatureVector, SquareMatrix
from jaxent.pytree import array_field
from jaxent.solvers.base import (
    Displacement,
    IncrementMap,
    Solver,
    SolverState,
    require_solver,
    validate_setting,
)
from jaxent.typing import Array, ArrayLike

_MAX_ENTRIES = 200_000_000


class _State(NamedTuple):
    """The transformed dual, the matrix W, and the inner solver's point and state."""

    dual: Dual
    forward: SquareMatrix
    point: Point
    solver_state: SolverState


class Transformed(Solver):
    """A solver that runs `solver` on the features `F W`, whose multipliers z give `λ = W z`."""

    solver: Solver

    def __post_init__(self) -> None:
        require_solver(self.solver, self)

    @property
    def max_steps(self) -> int:  # type: ignore[override]
        return self.solver.max_steps

    @property
    def self_adjoint(self) -> bool:
        return self.solver.self_adjoint

    @property
    def accepts_padding(self) -> bool:
        return super().accepts_padding and self.solver.accepts_padding

    def init(self, dual: Dual, point: Point) -> _State:
        inner_dual, inner_point, forward, _ = self._transform_point(dual, point)
        return _State(inner_dual, forward, inner_point, self.solver.init(inner_dual, inner_point))

    def step(self, dual: Dual, point: Point, state: _State) -> tuple[Point, _State]:
        inner_point, solver_state = self.solver.step(state.dual, state.point, state.solver_state)
        # The residual is always that of the original features.
        params = matmul(state.forward, inner_point.params)
        point = dual.build_point(params, inner_point.value, inner_point.masses, inner_point.passes)
        return point, state._replace(point=inner_point, solver_state=solver_state)

    def increments(self, dual: Dual, point: Point) -> tuple[IncrementMap, int]:
        inner_dual, inner_point, forward, backward = self._transform_point(dual, point)
        compute_inner_change, row_count = self.solver.increments(inner_dual, inner_point)

        def compute_change(displacement: Displacement) -> Displacement:
            return matmul(compute_inner_change(matmul(displacement, backward.T)), forward.T)

        return compute_change, row_count

    def _transform_dual(self, dual: Dual) -> tuple[Dual, SquareMatrix, SquareMatrix]:
        """Return the transformed dual, W, and the inverse of W on the identifiable directions."""
        raise NotImplementedError

    def _transform_point(
        self, dual: Dual, point: Point
    ) -> tuple[Dual, Point, SquareMatrix, SquareMatrix]:
        """Return the transformed dual and point, W, and the inverse of W."""
        require_enumerated_states(dual.family, type(self).__name__)
        state_count, feature_count = dual.features.shape
        if (entry_count := max(state_count, feature_count) * feature_count) > _MAX_ENTRIES:
            raise ValueError(
                f"{type(self).__name__} takes at most {_MAX_ENTRIES:,} entries in a dense matrix, "
                f"and this problem needs {entry_count:,}"
            )
        inner_dual, forward, backward = self._transform_dual(dual)
        inner_point = inner_dual.evaluate(matmul(backward, point.params), point.passes)
        return inner_dual, inner_point, forward, backward


def _build_dense_dual(
    dual: Dual, matrix: Float[Array, "states features"], targets: FeatureVector, penalty: Penalty
) -> Dual:
    problem = dual.problem.replace(
        features=Dense(matrix), targets=targets, penalty=penalty, scale=None
    )
    return Dual.from_problem(problem, dual.support)


class Scaled(Transformed):
    """A solver that runs another with each feature multiplied by a constant.

    The solution, `params` and the residual are still those of the original features. It forms the
    dense feature matrix, which may have at most 2 × 10⁸ entries.

    Args:
        solver: Any solver.
        scales: A positive number for each feature. `best_scaling` finds the best ones for GIS.

    Example:
        >>> import jaxent
        >>> features = [[0, 0], [1, 0], [0, 100]]
        >>> solver = jaxent.Scaled(jaxent.GIS(), [1.0, 0.01])
        >>> jaxent.fit(features, [0.3, 20], solver=solver).probs.round(3)
        array([0.5, 0.3, 0.2])
    """

    coordinates: ClassVar[str] = "scaled"

    scales: Float[ArrayLike, "*batch features"] = array_field(1)

    def __post_init__(self) -> None:
        super().__post_init__()
        scales = validate_setting(self.scales, "scales")
        if isinstance(scales, np.ndarray) and not scales.all():
            raise ValueError("scales has an entry of 0, and must be positive")
        object.__setattr__(self, "scales", scales)

    def _transform_dual(self, dual: Dual) -> tuple[Dual, SquareMatrix, SquareMatrix]:
        scales, ridge = jnp.asarray(self.scales), dual.penalty.ridge
        if scales.shape != dual.targets.shape:
            raise ValueError(
                f"scales has shape {scales.shape}, but must have one entry for each of the "
                f"{len(dual.targets)} features"
            )
        matrix = jax.vmap(dual.problem.features.compute_scores, out_axes=1)(jnp.diag(scales))
        penalty = jax.tree.map(lambda weights: weights * scales, dual.penalty)
        if ridge is not None:
            penalty = penalty.replace(ridge=ridge * scales**2)
        inner_dual = _build_dense_dual(dual, matrix, dual.problem.targets * scales, penalty)
        return inner_dual, jnp.diag(scales), jnp.diag(1 / scales)


class Whitened(Transformed):
    """A solver that runs another on features that are uncorrelated and have unit variance.

    The variances are under a uniform distribution on the support. The solution, `params` and the
    residual are still those of the original features. It takes no penalty. It forms the dense
    feature matrix, which may have at most 2 × 10⁸ entries.

    Args:
        solver: Any solver.

    Example:
        >>> import jaxent
        >>> features = [[0, 0], [1, 0], [0, 100]]
        >>> solver = jaxent.Whitened(jaxent.GIS())
        >>> jaxent.fit(features, [0.3, 20], solver=solver).probs.round(3)
        array([0.5, 0.3, 0.2])
    """

    coordinates: ClassVar[str] = "whitened"

    def _transform_dual(self, dual: Dual) -> tuple[Dual, SquareMatrix, SquareMatrix]:
        if dual.penalty:
            raise ValueError("Whitened mixes the features, so it takes no penalty; use Scaled")
        masses, targets = compute_uniform_masses(dual), dual.targets
        feature_count = len(targets)
        matrix = jax.vmap(dual.features.get_column, out_axes=1)(jnp.arange(feature_count))
        if dual.family.is_normalised:
            mean = matmul(masses, matrix)
            matrix, targets = matrix - mean[None], targets - mean
        # An SVD of the features keeps twice as many digits as one of their covariance.
        weighted = jnp.sqrt(masses)[:, None] * jnp.where(dual.varies[None], matrix, 0)
        norms = jnp.linalg.norm(weighted, axis=0)
        units = divide_or_zero(1, jnp.where(norms > 64 * dual.eps * dual.span, norms, 0))
        _, singular_values, axes = lapack.svd(weighted * units[None], full_matrices=False)
        round_off = 256 * jnp.sqrt(feature_count) * (dual.eps + dual.resolution)
        singular_values = jnp.where(singular_values > round_off, singular_values, 0)
        principal = units[:, None] * axes.T * divide_or_zero(1, singular_values)[None]
        # Two separate products keep the round-off of a weak direction out of the strong ones.
        matrix, targets = (matmul(matmul(x, principal), axes) for x in (matrix, targets))
        backward = matmul(axes.T * singular_values[None], axes) * divide_or_zero(1, units)[None]
        inner_dual = _build_dense_dual(dual, matrix, targets, dual.penalty)
        return inner_dual, matmul(principal, axes), backward
