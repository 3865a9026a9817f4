"""All complex solutions for generic targets, by homotopy continuation around monodromy loops."""

import numpy as np

from jaxent.algebra.toric.face import Face
from jaxent.algebra.toric.lattice import to_integer_rows

MAX_TRACKING_STEPS = 400
MIN_STEP_LENGTH = 1e-9


class MonodromySearch:
    """A growing set of roots x of Aᵀ(h · exp(Ax)) = b, for random complex base targets b.

    A is the face's `design` and h its `prior`. Moving b around a closed loop permutes the roots,
    so tracking the known roots along the loop can lead to new ones.

    Attributes:
        roots: One row for each distinct distribution found so far.
        stalled_loop_count: The number of consecutive loops that found no new root.
    """

    @np.errstate(all="ignore")
    def __init__(self, face: Face, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self._design = np.array(to_integer_rows(face.design), dtype=complex)
        self._log_prior = face.log_prior
        self._hash_weights = self._sample_complex_normal(len(face.prior))
        # The first root has random phases, and masses as nearly equal as the prior allows.
        centre = np.linalg.lstsq(self._design.real, -self._log_prior)[0]
        std = 0.3 / np.linalg.norm(self._design, axis=1).max()
        size = len(face.design_targets)
        first_root = centre + self._rng.normal(0, std, size) + 2j * np.pi * self._rng.random(size)
        self.roots = first_root[None]
        self._base_targets = (self._compute_masses(self.roots) @ self._design)[0]
        self._mass_scale = np.median(np.abs(self._compute_masses(self.roots)))
        self.stalled_loop_count = 0

    @np.errstate(all="ignore")
    def run_loop(self) -> None:
        """Track every root around one random triangle, and add the new endpoints to `roots`."""
        vertices = [self._sample_targets(), self._sample_targets(), self._base_targets]
        endpoints = self._track_path(vertices)
        previous_count = len(self.roots)
        self.roots = self.deduplicate_roots(np.concatenate([self.roots, endpoints]))
        is_stalled = len(self.roots) == previous_count
        self.stalled_loop_count = self.stalled_loop_count + 1 if is_stalled else 0

    @np.errstate(all="ignore")
    def track_to_targets(self, targets: np.ndarray) -> np.ndarray:
        """Track `roots` along a random path to `targets`, and return those that converge."""
        total_mass = self._mass_scale * len(self._design)
        roots = self._track_path([self._sample_targets(), targets * total_mass])
        roots[:, 0] -= np.log(total_mass)
        return roots

    def deduplicate_roots(self, roots: np.ndarray) -> np.ndarray:
        """Return the first row of `roots` for each distinct distribution."""
        scores = roots @ self._design.T
        # The key depends on each mass in relative terms, and is invariant to multiples of 2πi.
        keys = (scores.real + np.exp(1j * scores.imag)) @ self._hash_weights
        order = np.argsort(keys.real)
        group_starts = np.flatnonzero(np.abs(np.diff(keys[order], prepend=np.inf)) > 1e-6)
        return roots[np.sort(np.minimum.reduceat(order, group_starts))] if len(roots) else roots

    def _sample_complex_normal(self, size: int) -> np.ndarray:
        return self._rng.normal(size=size) + 1j * self._rng.normal(size=size)

    def _sample_targets(self) -> np.ndarray:
        return self._mass_scale * self._sample_complex_normal(len(self._design)) @ self._design

    def _compute_masses(self, roots: np.ndarray) -> np.ndarray:
        return np.exp(self._log_prior + roots @ self._design.T)

    def _solve_jacobian(self, masses: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
        """Solve a linear system with the Jacobian at each row of `masses`."""
        jacobians = (self._design.T * masses[:, None, :]) @ self._design
        right_sides = np.broadcast_to(right_sides, jacobians.shape[:2])[..., None]
        try:
            return np.linalg.solve(jacobians, right_sides)[..., 0]
        except np.linalg.LinAlgError:
            # One singular matrix raises for the entire batch, but NaN affects only its own row.
            jacobians[np.linalg.slogdet(jacobians).sign == 0] = np.nan
            return np.linalg.solve(jacobians, right_sides)[..., 0]

    def _apply_newton_step(
        self, roots: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the corrected roots, and the largest change of a log-mass for each."""
        masses = self._compute_masses(roots)
        step = self._solve_jacobian(masses, masses @ self._design - targets)
        return roots - step, np.abs(step @ self._design.T).max(axis=1)

    def _track_path(self, vertices: list[np.ndarray]) -> np.ndarray:
        """Track `roots` from the base targets through `vertices`, dropping those that fail."""
        roots = self.roots
        for start, end in zip([self._base_targets, *vertices], vertices, strict=False):
            roots = self._track_segment(roots, start, end)
        for _ in range(3):
            roots, error = self._apply_newton_step(roots, vertices[-1])
        return roots[error < 1e-8]

    def _track_segment(self, roots: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Track `roots` as the targets move from `start` to `end`, dropping those that fail.

        Each step is a Runge-Kutta prediction and two Newton corrections, with adaptive length.
        """
        roots, times, step_lengths = roots.copy(), np.zeros(len(roots)), np.full(len(roots), 0.05)

        def compute_velocity(points: np.ndarray) -> np.ndarray:
            return self._solve_jacobian(self._compute_masses(points), end - start)

        for _ in range(MAX_TRACKING_STEPS):
            active = np.flatnonzero((times < 1) & (step_lengths > MIN_STEP_LENGTH))
            if len(active) == 0:
                break
            next_times = np.minimum(times[active] + step_lengths[active], 1)
            current, step = roots[active], (next_times - times[active])[:, None]
            k1 = compute_velocity(current)
            k2 = compute_velocity(current + step / 2 * k1)
            k3 = compute_velocity(current + step / 2 * k2)
            k4 = compute_velocity(current + step * k3)
            predicted = current + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            targets = start + next_times[:, None] * (end - start)
            corrected, prediction_error = self._apply_newton_step(predicted, targets)
            corrected, error = self._apply_newton_step(corrected, targets)
            is_accepted = (prediction_error < 0.02) & (error < 1e-6 + 0.05 * prediction_error)
            roots[active[is_accepted]] = corrected[is_accepted]
            times[active[is_accepted]] = next_times[is_accepted]
            growth = np.clip((0.003 / (prediction_error + 1e-12)) ** 0.2, 0.5, 2)
            step_lengths[active] = step[:, 0] * np.where(is_accepted, growth, 0.4)
        return roots[times == 1]
