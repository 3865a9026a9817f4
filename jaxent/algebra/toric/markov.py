"""Minimal Markov bases, by Buchberger's algorithm on integer vectors."""

import heapq
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from jaxent.algebra.arithmetic import IntegerRows
from jaxent.algebra.toric.lattice import compute_lattice_basis

PackedBinomial: TypeAlias = tuple[int, int]
"""The two monomials of a binomial, each packed into an integer by `_MonomialPacking`."""


def compute_markov_basis(features: IntegerRows) -> list[list[int]]:
    """Compute a minimal generating set of the toric ideal, as moves sorted by degree."""
    moves = compute_lattice_basis(features)
    field_bits = 8
    for last_state in _select_states_to_saturate(moves):
        order = [*(state for state in range(len(features)) if state != last_state), last_state]
        while True:
            try:
                packing = _MonomialPacking(order, field_bits)
                moves = packing.unpack(_run_buchberger(packing.pack(moves), packing))
                break
            except OverflowError:
                field_bits *= 2
    max_degree = max(map(_compute_degree, moves), default=0)
    packing = _MonomialPacking(range(len(features)), max_degree.bit_length() + 1)
    binomials = packing.pack(sorted(moves, key=_compute_degree))
    moves = packing.unpack(_remove_redundant_binomials(binomials, packing))
    # Normalise the sign, so that the first non-zero entry of each move is positive.
    moves = [move if next(filter(None, move)) > 0 else [-u for u in move] for move in moves]
    return sorted(moves, key=lambda move: (-_compute_degree(move), move), reverse=True)


def _compute_degree(move: Sequence[int]) -> int:
    return sum(entry for entry in move if entry > 0)


def _select_states_to_saturate(moves: IntegerRows) -> list[int]:
    """Greedily select few variables such that inverting them makes all the others invertible.

    If one monomial of a binomial is invertible, so is every variable of its other monomial.
    """
    pending = [
        [{state for state, u in enumerate(move) if sign * u > 0} for sign in (1, -1)]
        for move in moves
    ]
    selected_states: list[int] = []
    invertible: set[int] = set()
    while pending:
        sides = min(pending, key=lambda sides: min(len(side - invertible) for side in sides))
        pending.remove(sides)
        left, right = (sorted(side - invertible) for side in sides)
        selected_states += left if len(left) <= len(right) else right
        invertible.update(*sides)
    return selected_states


class _MonomialPacking:
    """An encoding of monomials as integers, so that one subtraction compares every exponent.

    Each exponent has a field of `field_bits` bits, whose highest is a guard bit that stays clear.
    The last variable of `order` is the most significant. So among monomials of equal degree, the
    smaller integer is the leading one in reverse lexicographic order. A monomial modulo
    `field_mask` is the sum of its fields, which is its degree.
    """

    def __init__(self, order: Iterable[int], field_bits: int) -> None:
        self.field_bits = field_bits
        self.field_mask = (1 << field_bits) - 1
        positions = sorted((state, position) for position, state in enumerate(order))
        self.shifts = [field_bits * position for _, position in positions]
        self.guard_mask = sum(1 << (shift + field_bits - 1) for shift in self.shifts)

    def check_degree(self, degree: int) -> int:
        """Return `degree`, or raise `OverflowError` if it would set a guard bit."""
        if degree >> (self.field_bits - 1):
            raise OverflowError
        return degree

    def pack(self, moves: IntegerRows) -> list[PackedBinomial]:
        self.check_degree(max(map(_compute_degree, moves), default=0))
        return [
            (
                sum(u << shift for u, shift in zip(move, self.shifts, strict=True) if u > 0),
                sum(-u << shift for u, shift in zip(move, self.shifts, strict=True) if u < 0),
            )
            for move in moves
        ]

    def unpack(self, binomials: list[PackedBinomial]) -> list[list[int]]:
        mask = self.field_mask
        return [
            [(left >> shift & mask) - (right >> shift & mask) for shift in self.shifts]
            for left, right in binomials
        ]

    def divide_by_gcd(self, monomial: int, other: int) -> int:
        """Return `monomial` divided by its greatest common divisor with `other`."""
        difference = (monomial | self.guard_mask) - other
        # A guard bit stays set in each field whose difference is non-negative.
        set_guards = difference & self.guard_mask
        return difference & (set_guards - (set_guards >> (self.field_bits - 1)))

    def find_divisor(self, monomial: int, candidates: Iterable[int]) -> int | None:
        """Return the first of `candidates` that divides `monomial`, or None."""
        guard_mask = self.guard_mask
        for candidate in candidates:
            if not (monomial - candidate) & guard_mask:
                return candidate
        return None


def _run_buchberger(
    binomials: list[PackedBinomial], packing: _MonomialPacking
) -> list[PackedBinomial]:
    """Compute a Gröbner basis with common factors removed, which saturates by the last variable."""
    divide_by_gcd, find_divisor = packing.divide_by_gcd, packing.find_divisor
    field_mask = packing.field_mask
    queue = sorted((left % field_mask, left, right) for left, right in binomials)
    tail_by_lead: dict[int, int] = {}
    while queue:
        _, lead, tail = heapq.heappop(queue)
        while lead != tail:
            lead, tail = sorted((divide_by_gcd(lead, tail), divide_by_gcd(tail, lead)))
            if reducer := find_divisor(lead, tail_by_lead):
                lead += tail_by_lead[reducer] - reducer
            elif reducer := find_divisor(tail, tail_by_lead):
                tail += tail_by_lead[reducer] - reducer
            else:
                break
        if lead == tail:
            continue
        # Buchberger's criteria: skip a pair if its leading monomials are coprime, or if their
        # least common multiple is not minimal.
        minimal_factors: list[int] = []
        for factor, other in sorted((divide_by_gcd(other, lead), other) for other in tail_by_lead):
            if factor != other and find_divisor(factor, minimal_factors) is None:
                minimal_factors.append(factor)
                lcm = lead + factor
                s_binomial = tail + factor, lcm - other + tail_by_lead[other]
                heapq.heappush(queue, (packing.check_degree(lcm % field_mask), *s_binomial))
        tail_by_lead[lead] = tail
    minimal_leads: list[int] = []
    for lead in sorted(tail_by_lead):
        if find_divisor(lead, minimal_leads) is None:
            minimal_leads.append(lead)
    return [(lead, tail_by_lead[lead]) for lead in minimal_leads]


def _remove_redundant_binomials(
    binomials: list[PackedBinomial], packing: _MonomialPacking
) -> list[PackedBinomial]:
    """Keep each binomial whose two monomials are not connected by the moves kept before it."""
    edges: list[PackedBinomial] = []
    for start, end in binomials:
        visited, frontier = {start}, [start]
        while frontier and end not in visited:
            current = frontier.pop()
            neighbours = {
                current - a + b for a, b in edges if not (current - a) & packing.guard_mask
            }
            unvisited = neighbours - visited
            visited |= unvisited
            frontier += unvisited
        if end not in visited:
            edges += [(start, end), (end, start)]
    return edges[::2]
