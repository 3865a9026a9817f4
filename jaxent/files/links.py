"""The list of links that every topology parser returns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

WEIGHT_NAMES = ("weight", "cost", "metric")
CAPACITY_NAMES = ("capacity", "bandwidth", "linkspeedraw")


class LinkList(NamedTuple):
    """The arguments of `Network.from_links` that a file determines."""

    pairs: list[tuple[str, str]]
    weights: ArrayLike | None
    capacities: ArrayLike | None
    directed: bool
    endpoints: list[str] | None = None
    non_transit_nodes: Sequence[str] = ()


def find_attribute(names: Sequence[str], synonyms: tuple[str, ...]) -> str | None:
    """Return the name that equals, or else contains, the first synonym, such as `OSPF weight`."""
    for word in synonyms:
        matches = [name for name in names if name.casefold() == word] or [
            name for name in names if re.search(rf"(?<![a-z]){word}s?(?![a-z])", name.casefold())
        ]
        if len(matches) > 1:
            raise ValueError(f"any of {matches} may be the {synonyms[0]}. Keep only one.")
        if matches:
            return matches[0]
    return None


def check_nodes_linked(nodes: Sequence[str], pairs: Sequence[tuple[str, str]]) -> None:
    """Raise a `ValueError` if one of `nodes` is in none of `pairs`."""
    linked_nodes = {node for pair in pairs for node in pair}
    if isolated_nodes := [node for node in nodes if node not in linked_nodes]:
        raise ValueError(f"the node {isolated_nodes[0]!r} has no link.")


def parse_field(text: str, field: str, line_number: int) -> float:
    """Parse a finite, non-negative number. `field` and `line_number` are for the error."""
    try:
        value = float(text)
    except ValueError:
        value = np.nan
    if not 0 <= value < np.inf:
        raise ValueError(f"line {line_number}: the {field} {text!r} is not a non-negative number.")
    return value


def replace_zero_costs(costs: Sequence[float]) -> np.ndarray | None:
    """Return strictly positive weights, or None if every cost is 0.

    A zero-cost link gets a weight that only breaks ties, which prevents routing loops. The lower
    bound keeps that weight above the round-off of a path length.
    """
    weights = np.array(costs)
    if not weights.any():
        return None
    epsilon = max(1e-7 * weights[weights > 0].min(), 1e-11 * weights.sum())
    return np.where(weights > 0, weights, epsilon)
