"""Parsers for the values of command-line options."""

from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxent.files import Table

# `Fraction` expands an exponent into an integer, so a very large one would exhaust memory.
_MAX_EXPONENT_DIGITS = 3


def split_names(values: Iterable[str] | None, table: "Table | None" = None) -> list[str]:
    """Split the values of a repeatable option at commas, and drop empty parts.

    A value that names a column of `table` is not split, even if it contains a comma.
    """
    parts = (
        part
        for value in values or ()
        for part in ([value] if table is not None and value in table else value.split(","))
    )
    return [part.strip() for part in parts if part.strip()]


def parse_fraction(text: str, option: str) -> Fraction:
    """Parse a number such as `4.5`, `1e6` or `9/2` exactly. An error names `option`."""
    try:
        if len(text.lower().partition("e")[2].strip().lstrip("+-0")) <= _MAX_EXPONENT_DIGITS:
            value = Fraction(text)
            float(value)  # Raises OverflowError outside the range of float64.
            return value
    except (ValueError, ArithmeticError):
        pass
    raise ValueError(f"{option} needs a number such as 4.5 or 9/2, not {text!r}.")


def parse_assignments(values: Iterable[str] | None, option: str) -> list[tuple[str, Fraction]]:
    """Parse values such as `age=41.5` into (name, number) pairs. The name may be empty."""
    parts = (value.rpartition("=") for value in values or ())
    return [(name.strip(), parse_fraction(text, option)) for name, _, text in parts]
