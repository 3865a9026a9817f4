"""Certified balls around the solution: Newton's method in ball arithmetic, then Krawczyk's test."""

import math
from collections.abc import Sequence
from typing import Generic, TypeVar

from flint import acb_mat, arb, arb_mat, ctx, fmpq, fmpq_mat

from jaxent.algebra.toric.face import Face

BallMatrix = TypeVar("BallMatrix", arb_mat, acb_mat)

MAX_NEWTON_STEPS = 200


class MomentEquations(Generic[BallMatrix]):
    """The function F(x) = Aᵀ(h · exp(Ax)) − b, evaluated at FLINT's current precision.

    A is the face's `design`, h its `prior` and b its `design_targets`. A point x is a column
    vector with −log Z first, and then the multipliers of the face's `exponents`.

    Args:
        face: The problem.
        matrix_type: `arb_mat` for real points, or `acb_mat` for complex ones.
    """

    def __init__(self, face: Face, matrix_type: type[BallMatrix]) -> None:
        design = face.design
        self.matrix_type: type[BallMatrix] = matrix_type
        self.design_rows = design.tolist()
        self.design: BallMatrix = matrix_type(design)
        self.design_transpose: BallMatrix = self.design.transpose()
        self.targets: BallMatrix = self.make_column(face.design_targets)
        self.prior = face.prior

    def make_column(self, values: Sequence[arb | fmpq]) -> BallMatrix:
        """Return `values` as a column vector."""
        return self.matrix_type(len(values), 1, list(values))

    def compute_masses(self, point: BallMatrix) -> list:
        """Compute h · exp(Ax) at `point`, as real or complex balls. They sum to 1 at a root."""
        scores = (self.design * point).entries()
        return [score.exp() * weight for score, weight in zip(scores, self.prior, strict=True)]

    def compute_residual(self, masses: list) -> BallMatrix:
        """Compute F from the result of `compute_masses`."""
        return self.design_transpose * self.make_column(masses) - self.targets

    def compute_jacobian(self, masses: list) -> BallMatrix:
        """Compute the Jacobian of F from the result of `compute_masses`."""
        scaled_entries = [
            mass * entry if entry else 0
            for mass, row in zip(masses, self.design_rows, strict=True)
            for entry in row
        ]
        scaled_design = self.matrix_type(len(masses), len(self.design_rows[0]), scaled_entries)
        return self.design_transpose * scaled_design

    def compute_newton_step(self, point: BallMatrix) -> tuple[BallMatrix, arb]:
        """Return the step to subtract from `point`, and its largest change to a log-probability.

        That change is NaN if the working precision is too low to determine it.
        """
        masses = self.compute_masses(point)
        step = self.compute_jacobian(masses).solve(self.compute_residual(masses), nonstop=True)
        changes = (self.design * step).entries()
        if not all(change.rad() < 2.0**-24 * (1 + abs(change.mid())) for change in changes):
            return step, arb.nan()
        return step.mid(), max(abs(change).upper() for change in changes)


def refine_root(
    face: Face, point: BallMatrix, accurate_bits: int, target_bits: int, guard_bits: int
) -> BallMatrix | None:
    """Refine a root from `accurate_bits` to `target_bits` of accuracy by Newton's method.

    Each step works with `guard_bits` of extra precision. Return None if the convergence is not
    quadratic.
    """
    while accurate_bits < target_bits:
        with ctx.workprec(min(2 * accurate_bits, target_bits) + guard_bits):
            step, step_size = MomentEquations(face, type(point)).compute_newton_step(point)
            if not step_size < arb(2) ** (-3 * accurate_bits // 4):
                return None
            point = (point - step).mid()
        accurate_bits = 2 * min(accurate_bits, -_bound_log2(step_size)) - 4
    return point


def _bound_log2(value: arb) -> int:
    """Return an integer upper bound on the base-2 logarithm of a ball of radius zero."""
    mantissa, exponent = value.man_exp()
    return int(exponent) + mantissa.bit_length() if mantissa else -(2**62)


class Enclosure:
    """The unique real root of a face's moment equations, refined on demand to any accuracy.

    Args:
        face: The problem.
        initial_params: Initial multipliers of the face's `exponents`. Any values converge, and
            accurate ones save time.
    """

    def __init__(self, face: Face, initial_params: Sequence[float]) -> None:
        self.face = face
        self._guard_bits = 64 + max(value.height_bits() for value in face.design_targets)
        # The proved accuracy of `_probs`, and the estimated accuracy of `_point`.
        self._certified_bits = self._accurate_bits = 0
        self._probs: list[arb] = []
        with ctx.workprec(self._guard_bits):
            unnormalised_point = arb_mat([[0, *initial_params]]).transpose()
            masses = MomentEquations(face, arb_mat).compute_masses(unnormalised_point)
            self._point = self._box = arb_mat([[-sum(masses, arb(0)).log(), *initial_params]])
            self._point = self._point.transpose().mid()

    def __reduce__(self) -> tuple:
        # Balls cannot be pickled, so a copy restarts from the multipliers as floats.
        return Enclosure, (self.face, [float(entry) for entry in self._point.entries()[1:]])

    def compute_probs(self, bits: int) -> list[arb]:
        """Return a ball around each probability, with a relative radius of about 2^−bits."""
        while self._certified_bits < bits:
            if not self._try_certify(bits):
                self._guard_bits *= 2
                self._accurate_bits = 0
        return self._probs

    def compute_params(self, bits: int) -> list[arb]:
        """Return a ball around each multiplier of the user's features."""
        self.compute_probs(bits)
        transform = fmpq_mat([[0, *row] for row in self.face.params_transform])
        with ctx.workprec(self._certified_bits + self._guard_bits):
            return (arb_mat(transform) * self._box).entries() if self.face.targets else []

    def _try_certify(self, bits: int) -> bool:
        """Certify `bits` bits, or return False if the conditioning needs more guard bits."""
        guard_bits = self._guard_bits
        box_bits = bits + guard_bits
        if not (self._accurate_bits or self._run_damped_newton()):
            return False
        point = refine_root(self.face, self._point, self._accurate_bits, box_bits + 16, guard_bits)
        if point is None:
            return False
        self._point, self._accurate_bits = point, box_bits
        with ctx.workprec(box_bits + 16 + guard_bits):
            equations = MomentEquations(self.face, arb_mat)
            offsets = equations.make_column([arb(0, arb(2) ** -box_bits)] * point.nrows())
            probs = equations.compute_masses(point + offsets)
            if not _run_krawczyk_test(equations, point, offsets, probs):
                return False
            self._box, self._probs, self._certified_bits = point + offsets, probs, bits
        return True

    def _run_damped_newton(self) -> bool:
        """Minimise the convex dual until `refine_root` can take full steps; False on failure."""
        with ctx.workprec(2 * self._guard_bits):
            equations = MomentEquations(self.face, arb_mat)
            for _ in range(MAX_NEWTON_STEPS):
                step, step_size = equations.compute_newton_step(self._point)
                if not step_size.is_finite():
                    return False
                if step_size < 2.0**-16:
                    self._point = (self._point - step).mid()
                    estimated_bits = -2 * _bound_log2(step_size) - 4
                    self._accurate_bits = min(estimated_bits, self._guard_bits // 2)
                    return True
                self._point = _run_line_search(equations, self._point, step)
        return False


def _run_line_search(equations: MomentEquations[arb_mat], point: arb_mat, step: arb_mat) -> arb_mat:
    """Start from a step length that guarantees descent, and double it while the dual decreases."""
    # A mass that is negligible both before and after the step does not limit the step length.
    negligible_mass = arb(2) ** (-4 * ctx.prec)
    masses, changes = equations.compute_masses(point), (equations.design * step).entries()
    step_size = max(
        abs(change).mid()
        for mass, change in zip(masses, changes, strict=True)
        if not (mass < negligible_mass and mass * (-change).exp() < negligible_mass)
    )
    length = (step_size.log1p() / step_size).mid() if step_size > 0.25 else arb(1)
    # Limit the doublings, so that no significant mass falls far below `negligible_mass`.
    for _ in range(int(math.log2(ctx.prec)) - 3):
        masses = equations.compute_masses(point - step * (2 * length))
        if not (step.transpose() * equations.compute_residual(masses))[0, 0] > 0:
            break
        length *= 2
    return (point - step * length).mid()


def _run_krawczyk_test(
    equations: MomentEquations[arb_mat], point: arb_mat, offsets: arb_mat, box_masses: list[arb]
) -> bool:
    """Return True if Krawczyk's test proves that the box `point + offsets` contains a root.

    `box_masses` must enclose the masses at every point of the box.
    """
    jacobian = equations.compute_jacobian(box_masses)
    identity = arb_mat(point.nrows(), point.nrows(), 1)
    inverse = jacobian.mid().solve(identity, nonstop=True, algorithm="approx").mid()
    residual = equations.compute_residual(equations.compute_masses(point))
    image = (identity - inverse * jacobian) * offsets - inverse * residual
    return all(map(arb.contains_interior, offsets.entries(), image.entries()))
