"""The interior test, which tells whether a solution lies on a face of the feasible set.

A small residual cannot show that, because masses that should be zero may merely be small. So the
test computes one more Newton step without applying it. To first order, that step gives masses that
satisfy the constraints exactly, each a factor times the current mass. If every factor exceeds ½,
a strictly positive solution exists, and the solution is interior.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxent.driver.status import Status
from jaxent.execution.lockstep import is_any_in_batch, iterate_while
from jaxent.linalg.products import matmul
from jaxent.problem.curvature import Curvature, get_binding_mask, get_min_damping
from jaxent.problem.dual import Dual, Point
from jaxent.problem.families.normalised import Normalised
from jaxent.problem.families.tree import Tree
from jaxent.problem.redundancy import find_redundancy
from jaxent.problem.spread import rescale_point
from jaxent.solvers.line_search import apply_change
from jaxent.typing import Array

# Each Newton step divides the mass that lies off a face by e.
_MAX_REFINEMENTS = 12
_MIN_REFINED_RESIDUAL = 1e-13
# A state whose mass changes by this fraction or less may be converging to zero.
_MIN_INTERIOR_CHANGE = -0.5


class Classification(NamedTuple):
    """The result of the interior test at a point that satisfies the constraints.

    Attributes:
        params: The minimum-norm multipliers that give the point's masses.
        status: `BOUNDARY`, unless the point is shown to be interior to its support.
        needs_interior_check: Whether the host must examine the point: either the test failed, or
            the features are so nearly dependent that the Hessian is numerically singular.
    """

    params: Float[Array, "*batch features"]
    status: Int[Array, "*batch"]
    needs_interior_check: Bool[Array, "*batch"]


class _Correction(NamedTuple):
    """The Newton step at a point.

    Attributes:
        step: The change in the multipliers.
        mass_changes: The relative change in each mass, to first order.
        nullity: The number of directions in which the Hessian is numerically zero.
    """

    step: Float[Array, " features"]
    mass_changes: Float[Array, " states"]
    nullity: Int[Array, ""]


class _Refinement(NamedTuple):
    """The carry of the loop that repeats the interior test."""

    point: Point
    test_count: Int[Array, ""]
    is_interior: Bool[Array, ""]
    nullity: Int[Array, ""]
    is_running: Bool[Array, ""]


def is_known_interior(dual: Dual, point: Point) -> Bool[Array, ""]:
    """Return True if `point`, which satisfies the constraints, can skip the interior test."""
    if not dual.family.has_faces:
        return jnp.bool_(True)
    is_interior = point.interior | ~get_binding_mask(dual, point).any()
    if isinstance(dual.family, Tree):
        return is_interior | dual.family.is_support_final
    correction_bound = dual.features.compute_correction_bound(point.gradient)
    # With an explicit Hessian the test must still run, to find the minimum-norm multipliers.
    if (
        correction_bound is None
        or dual.features.prefers_direct_solve
        or dual.family.is_normalised
        or dual.penalty
    ):
        return is_interior
    return is_interior | (point.masses.min() > 2 * correction_bound)


def classify_point(
    dual: Dual, point: Point, status: Int[Array, ""], refine: bool
) -> Classification:
    """Apply the interior test to a point that satisfies the constraints.

    Args:
        dual: The problem's dual.
        point: The last iterate.
        status: The status to return if the test passes.
        refine: Whether to take further Newton steps when the test fails. Traced callers set it,
            because they cannot examine a failure on the host.
    """
    if refine and type(dual.family) is Normalised and not dual.penalty:
        dual, point = _centre_at_targets(dual, point)
    is_interior, nullity = _test_interior(dual, point, refine)

    def build_result(
        params: Array, is_interior: Array, is_ill_conditioned: Array
    ) -> Classification:
        checked_status = jnp.where(is_interior, status, int(Status.BOUNDARY))
        return Classification(params, checked_status, is_ill_conditioned | ~is_interior)

    nonsingular_result = build_result(point.params, is_interior, jnp.bool_(False))
    if not dual.features.prefers_direct_solve:
        return nonsingular_result

    def can_change_masses(direction: Float[Array, " features"]) -> Bool[Array, ""]:
        mass_changes = dual.family.compute_relative_change(
            point.masses, dual.features.compute_scores(direction)
        )
        return jnp.any(
            (point.masses > 0) & ~(jnp.abs(mass_changes) < dual.eps**0.7 + 256 * dual.resolution)
        )

    def classify_singular() -> Classification:
        # A null direction of the Hessian is harmless if it comes from redundant features. Any
        # further one comes from masses that are converging to zero.
        redundancy = find_redundancy(dual.replace(scale=point.scale), get_binding_mask(dual, point))
        is_singular = nullity > 0
        null_direction = redundancy.units * redundancy.basis.sum(axis=1)
        is_ill_conditioned = is_singular & can_change_masses(null_direction)
        can_project = is_singular & ~is_ill_conditioned & (not dual.penalty.is_nonsmooth)
        min_norm_params = matmul(redundancy.compute_range_projector(), point.params)
        params = jnp.where(can_project, min_norm_params, point.params)
        return build_result(
            params, is_interior & (nullity.astype(int) <= redundancy.dimension), is_ill_conditioned
        )

    return lax.cond(is_any_in_batch(nullity > 0), classify_singular, lambda: nonsingular_result)


def restrict_to_face(dual: Dual, params: Float[Array, " features"]) -> tuple[Dual, Point]:
    """Remove from the support the states whose mass is converging to zero at the solution `params`.

    Returns:
        The restricted dual, and its point at `params`.
    """
    constant_dual = lax.stop_gradient(dual)
    point = rescale_point(constant_dual, constant_dual.evaluate(lax.stop_gradient(params)))
    support = dual.support
    if dual.family.has_faces:
        support &= ~(_compute_correction(constant_dual, point).mass_changes <= _MIN_INTERIOR_CHANGE)
    base = dual.family.prepare_prior(dual.problem.prior, support)
    dual = dual.replace(support=support, base=base, scale=point.scale)
    return dual, dual.evaluate(params)


def _test_interior(
    dual: Dual, point: Point, refine: bool
) -> tuple[Bool[Array, ""], Int[Array, ""]]:
    """Return whether every state keeps over half of its mass, and the nullity of the Hessian.

    With `refine`, a failed test takes the Newton step and repeats. A solution that is near a face,
    but not on it, then passes.
    """
    if not (refine and dual.features.prefers_direct_solve):
        correction = _compute_correction(dual, point)
        return jnp.all(correction.mass_changes > _MIN_INTERIOR_CHANGE), correction.nullity
    min_residual = max(_MIN_REFINED_RESIDUAL, 4 * dual.eps)
    dual = dual.replace(scale=point.scale)

    def refine_once(carry: _Refinement) -> _Refinement:
        point, test_count = carry.point, carry.test_count + 1
        step, mass_changes, nullity = _compute_correction(dual, point)
        is_interior = jnp.all(mass_changes > _MIN_INTERIOR_CHANGE)
        is_running = (
            ~is_interior & (point.residual > min_residual) & (test_count < _MAX_REFINEMENTS)
        )

        def take_step() -> Point:
            return apply_change(
                dual, point, step / jnp.maximum(mass_changes.max() / 2, 1), point.passes
            )

        point = lax.cond(is_any_in_batch(is_running), take_step, lambda: point)
        return _Refinement(point, test_count, is_interior, nullity, is_running)

    is_finite = jnp.isfinite(point.residual)
    init = _Refinement(point, jnp.int32(0), jnp.bool_(False), jnp.int32(0), is_finite)
    result = iterate_while(lambda carry: carry.is_running, refine_once, init)
    return result.is_interior, result.nullity


def _compute_correction(dual: Dual, point: Point) -> _Correction:
    curvature = Curvature.from_point(dual, point, dual.features.prefers_direct_solve)
    is_binding = get_binding_mask(dual, point)
    if dual.features.prefers_direct_solve:
        step, nullity = curvature.solve_direct(-point.gradient, is_binding, get_min_damping(dual))
    else:
        # In a tree, a cell of the support can have no mass because of another clique.
        has_mass = point.masses > 0 if isinstance(dual.family, Tree) else dual.support
        min_mass = jnp.min(point.masses, where=has_mass, initial=jnp.inf)

        def is_solved(linear_residual: Float[Array, " features"]) -> Bool[Array, ""]:
            # Stop once the remaining error is round-off, or too small to cancel the smallest mass.
            errors = jnp.abs(linear_residual) / curvature.units
            is_negligible = jnp.sum(errors / dual.span) <= min_mass / 10
            return is_negligible | jnp.all(errors <= 64 * dual.eps * point.scale)

        step, _ = curvature.solve_iterative(
            -point.gradient, is_binding, get_min_damping(dual), is_solved
        )
        nullity = jnp.int32(0)
    mass_changes = dual.family.compute_relative_change(
        curvature.hessian_weights, dual.features.compute_scores(step)
    )
    # A mass that has underflowed does not affect the step, so the test ignores it.
    return _Correction(step, jnp.where(dual.support & (point.masses > 0), mass_changes, 0), nullity)


def _centre_at_targets(dual: Dual, point: Point) -> tuple[Dual, Point]:
    """Subtract the targets from the features.

    The loop uses one centre for a whole batch. Far from that centre, the covariance of a narrow
    distribution loses its significant digits to cancellation.
    """
    features, shift = dual.features.subtract_centre(dual.targets)
    dual = dual.replace(
        features=features,
        targets=dual.targets - shift,
        centre=dual.centre + shift,
        scale=point.scale,
    )
    return dual, dual.build_point(point.params, point.value, point.masses, point.passes)
