"""The exact solution from all of its conjugates, computed numerically. Best at high degree."""

import numpy as np
from flint import acb, acb_mat, arb, ctx

from jaxent.algebra.proof.enclosure import Enclosure, MomentEquations, refine_root
from jaxent.algebra.proof.representation import Representation
from jaxent.algebra.solving.strategies.conjugates import reconstruct_from_conjugates
from jaxent.algebra.systems.homotopy import MonodromySearch
from jaxent.algebra.toric.face import Face

MAX_ATTEMPTS = 8
GUARD_BITS = 96


def solve_by_monodromy(enclosure: Enclosure) -> Representation | None:
    """Return the verified solution, or None if the roots never give a rational polynomial."""
    face = enclosure.face
    search = MonodromySearch(face)
    targets = np.array([float(value) for value in face.design_targets])
    roots = np.empty((0, len(targets)), dtype=complex)
    height_bits = max(value.height_bits() for value in (*face.design_targets, *face.prior))
    # A failure may mean a missing root or too few bits, so each attempt raises both limits.
    for attempt in range(1, MAX_ATTEMPTS + 1):
        while search.stalled_loop_count < 4 * attempt:
            search.run_loop()
        roots = np.concatenate([roots, search.track_to_targets(targets)])
        roots = search.deduplicate_roots(np.concatenate([roots, roots.conj()]))
        max_bits = (4 + 4 * attempt) * (len(roots) + 8) * (height_bits + 4)
        if len(roots) and (result := _reconstruct_from_roots(enclosure, roots, max_bits)):
            return result
    return None


def _reconstruct_from_roots(
    enclosure: Enclosure, roots: np.ndarray, max_bits: int
) -> Representation | None:
    """Refine float `roots` until reconstruction succeeds or their accuracy reaches `max_bits`."""
    face = enclosure.face
    points = [acb_mat([[acb(entry)] for entry in root.tolist()]) for root in roots]
    accurate_bits, bits = 24, 256
    while accurate_bits < max_bits:
        refined = (refine_root(face, point, accurate_bits, bits, GUARD_BITS) for point in points)
        points = [point for point in refined if point is not None]
        if not points:
            return None
        with ctx.workprec(bits + GUARD_BITS):
            distributions = _compute_distributions(face, points, bits)
            if result := reconstruct_from_conjugates(enclosure, distributions):
                return result
        accurate_bits, bits = bits, 2 * bits - 32
    return None


def _compute_distributions(face: Face, points: list[acb_mat], bits: int) -> list[list[acb]]:
    """Return the probabilities at each point, widened by the error of a root of `bits` bits."""
    equations, error = MomentEquations(face, acb_mat), arb(0, arb(2) ** (16 - bits))
    return [[p * acb(1 + error, error) for p in equations.compute_masses(x)] for x in points]
