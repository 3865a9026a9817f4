"""Checks on the arguments that the file readers share."""

from collections.abc import Iterable, Mapping
from typing import TypedDict


class TableOptions(TypedDict, total=False):
    """The keyword arguments of `read_table`, which the other readers pass on to it."""

    columns: Iterable[str]
    sheet: str | None
    separator: str | None
    decimal: str | None
    encoding: str
    keep_totals: bool


def check_table_options(options: Mapping[str, object]) -> None:
    """Raise a `TypeError` if `options` has a key that `read_table` does not accept."""
    valid_keys = list(TableOptions.__annotations__)
    if unknown_keys := [key for key in options if key not in valid_keys]:
        raise TypeError(
            f"Unknown argument {unknown_keys[0]!r}. The table options are {valid_keys}."
        )


def require_string(value: object, argument_name: str) -> None:
    """Raise a `TypeError` unless `value` is a string."""
    if not isinstance(value, str):
        raise TypeError(f"{argument_name} must be a string, not {value!r:.80}.")


def validate_names(names: Iterable[str], argument_name: str) -> list[str]:
    """Return `names` as a list, or raise a `TypeError` unless it is a collection of strings."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"{argument_name} must be a list of strings, not {names!r:.80}.")
    name_list = list(names)
    for name in name_list:
        require_string(name, f"Each entry of {argument_name}")
    return list(map(str, name_list))


def validate_link_names(link_names: Iterable[str]) -> list[str]:
    """Return `link_names` as a list of at least one string."""
    if not (names := validate_names(link_names, "link_names")):
        raise ValueError("link_names must contain at least one name.")
    return names
