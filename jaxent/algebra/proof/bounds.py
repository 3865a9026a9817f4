"""Rational bounds on a solution, refined on demand without blocking Ctrl-C."""

from typing import TypeAlias

from flint import arb, ctx, fmpq, fmpz

from jaxent.algebra.arithmetic import make_dyadic
from jaxent.algebra.proof.enclosure import Enclosure
from jaxent.algebra.timeout import run_interruptibly

Interval: TypeAlias = tuple[fmpq, fmpq]
# The mantissa and exponent of a midpoint and of a radius. Unlike an `arb`, this can be pickled.
_PackedBall: TypeAlias = tuple[tuple[fmpz, fmpz], tuple[fmpz, fmpz]]


class SolutionBounds:
    """A cache of the tightest bounds so far on the probabilities and θ of an `Enclosure`."""

    def __init__(self, enclosure: Enclosure) -> None:
        self.enclosure = enclosure
        self._bits = 0
        self._probs: list[_PackedBall] = []
        self._theta: list[_PackedBall] = []

    def bound_probability(self, support_index: int, bits: int) -> Interval:
        """Return an interval around a positive probability, whose ends agree to `bits` bits."""
        self.refine(bits)
        return _to_interval(self._probs[support_index])

    def bound_theta(self, feature_index: int, bits: int) -> Interval:
        """Return an interval around one feature's θ, whose ends agree to `bits` bits."""
        self.refine(bits)
        return _to_interval(self._theta[feature_index])

    def refine(self, bits: int) -> None:
        """Make every bound accurate to at least `bits` bits."""
        if bits > self._bits:
            face = self.enclosure.face
            operation_count = len(face.prior) * len(face.design_targets) ** 2 * (bits / 64) ** 1.6
            self.enclosure, self._probs, self._theta = run_interruptibly(
                operation_count, _compute_packed_balls, self.enclosure, bits
            )
            self._bits = bits


def _compute_packed_balls(
    enclosure: Enclosure, bits: int
) -> tuple[Enclosure, list[_PackedBall], list[_PackedBall]]:
    """Return the refined enclosure, the balls of the probabilities, and the balls of θ."""
    with ctx.workprec(bits + 16):
        theta = [param.exp() for param in enclosure.compute_params(bits)]
    probs = enclosure.compute_probs(bits)
    return enclosure, list(map(_pack_ball, probs)), list(map(_pack_ball, theta))


def _pack_ball(ball: arb) -> _PackedBall:
    return ball.mid().man_exp(), ball.rad().man_exp()


def _to_interval(ball: _PackedBall) -> Interval:
    midpoint, radius = (make_dyadic(*part) for part in ball)
    return midpoint - radius, midpoint + radius
