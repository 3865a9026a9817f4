"""Parsing of exact input. Integers, fractions and their string forms are accepted; floats not."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from flint import fmpq, fmpz

from jaxent.algebra.arithmetic import IntegerRows, compute_common_denominator
from jaxent.validation import validate_integer

ExactNumber: TypeAlias = int | np.integer | Fraction | Decimal | str | fmpz | fmpq
ExactArrayLike: TypeAlias = ExactNumber | np.ndarray | Sequence["ExactArrayLike"]
"""An exact number, or an array or nested sequence of exact numbers."""

MAX_ENTRIES = 2_000_000
MAX_DIGITS = 1_000_000
# The degree is limited because FLINT and SymPy both store a univariate polynomial densely.
MAX_DEGREE = 100_000


@dataclass(frozen=True)
class IntegerModel:
    """A model with integer features and a rational prior.

    Attributes:
        features: A row for each state. Each feature is the user's, multiplied by its scale.
        scales: For each feature, the common denominator of the user's values.
        prior: An unnormalised weight for each state.
    """

    features: IntegerRows
    scales: tuple[int, ...]
    prior: tuple[fmpq, ...]

    @property
    def support(self) -> list[int]:
        """The indices of the states whose prior is positive."""
        return [state for state, weight in enumerate(self.prior) if weight > 0]

    @property
    def operation_count(self) -> int:
        """An estimate of the machine-word operations in exact linear algebra on `features`."""
        return len(self.features) * len(self.scales) ** 3 // 4

    def select_rows(self, states: Sequence[int]) -> IntegerRows:
        """Return the rows of `features` at the indices `states`."""
        return [self.features[state] for state in states]

    def compute_means(self, weights: Sequence[fmpq]) -> tuple[fmpq, ...]:
        """Compute the means of the scaled features under unnormalised `weights`."""
        sums = np.array(weights, dtype=object) @ np.array(self.features, dtype=object)
        return tuple(sums / sum(weights))


def parse_rational(value: object, name: str) -> fmpq:
    """Convert one entry of the argument `name` to a rational, or raise `ValueError`."""
    if isinstance(value, int | fmpz | fmpq):
        return fmpq(value)
    if isinstance(value, numbers.Rational):
        return fmpq(int(value.numerator), int(value.denominator))
    if isinstance(value, np.bool_):
        return fmpq(int(value))
    if isinstance(value, numbers.Real) and math.isfinite(value):
        nearest = Fraction(float(value)).limit_denominator(10**6)
        raise ValueError(
            f"{name}: {value} is a float, and floats are not accepted as exact. Pass an integer, a "
            f'string such as "{nearest}", or Fraction({nearest.numerator}, {nearest.denominator}). '
            "Convert a float array of integer values with .astype(int)."
        )
    if isinstance(value, str | Decimal):
        try:
            return parse_rational(Fraction(value), name)
        except (ValueError, ArithmeticError):
            pass
    raise ValueError(f'{name}: {value!r} is not an integer or a fraction such as "9/2".')


def to_object_array(values: object, name: str) -> np.ndarray:
    """Convert the argument `name` to a rectangular NumPy array of Python objects."""
    ragged_message = f"{name} has rows of different lengths."
    try:
        array = np.array(values, dtype=object)
    except ValueError:
        raise ValueError(ragged_message) from None
    except TypeError:
        raise TypeError(
            f"{name} must be a concrete array. jaxent.algebra cannot run under jit, vmap or grad."
        ) from None
    if array.size > MAX_ENTRIES:
        raise ValueError(f"{name} has {array.size:,} entries; the limit is {MAX_ENTRIES:,}.")
    if any(isinstance(value, list | tuple | np.ndarray) for value in array.flat):
        raise ValueError(ragged_message)
    return array


def parse_rational_array(values: ExactArrayLike, name: str) -> np.ndarray:
    """Convert the argument `name` to an object array of `fmpq` with the same shape."""
    array = to_object_array(values, name)
    rationals = [parse_rational(value, name) for value in array.flat]
    return np.fromiter(rationals, dtype=object, count=array.size).reshape(array.shape)


def parse_weights(values: ExactArrayLike, state_count: int, name: str) -> tuple[fmpq, ...]:
    """Parse a non-negative weight for each state. A table is flattened in row-major order."""
    weights = tuple(parse_rational_array(values, name).flat)
    if len(weights) != state_count:
        raise ValueError(f"{name} has {len(weights)} entries, but there are {state_count} states.")
    if min(weights) < 0 or max(weights) == 0:
        raise ValueError(f"{name} must be non-negative and not all zero.")
    return weights


def parse_model(features: ExactArrayLike, prior: ExactArrayLike | None = None) -> IntegerModel:
    """Parse the user's `features` and `prior`. A 1-D `features` is a single feature."""
    matrix = parse_rational_array(features, "features")
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or len(matrix) == 0:
        raise ValueError(f"features must be states × features, but has shape {matrix.shape}.")
    scales = tuple(compute_common_denominator(column) for column in matrix.T)
    rows = tuple(
        tuple(int(value * scale) for value, scale in zip(row, scales, strict=True))
        for row in matrix
    )
    weights = (fmpq(1),) * len(rows) if prior is None else parse_weights(prior, len(rows), "prior")
    return IntegerModel(rows, scales, weights)


def parse_targets(
    model: IntegerModel, targets: ExactArrayLike | None, counts: ExactArrayLike | None = None
) -> tuple[fmpq, ...]:
    """Return the targets of the model's scaled features, from either `targets` or `counts`."""
    if targets is None and counts is not None:
        return model.compute_means(parse_weights(counts, len(model.features), "counts"))
    if targets is None or counts is not None:
        raise ValueError("Pass either targets or counts, and not both.")
    values = np.atleast_1d(parse_rational_array(targets, "targets"))
    if values.shape != (len(model.scales),):
        raise ValueError(
            f"targets has shape {values.shape}, but there are {len(model.scales)} features."
        )
    return tuple(value * scale for value, scale in zip(values, model.scales, strict=True))


def convert_digits_to_bits(digits: int) -> int:
    """Validate a number of decimal `digits`, and return the precision in bits, with guard bits."""
    if validate_integer(digits, "digits", 1) > MAX_DIGITS:
        raise ValueError(f"digits is {digits:,}; the limit is {MAX_DIGITS:,}.")
    return int(digits) * 10 // 3 + 16
