"""Parser for networks in SNDlib's native format."""

import re
from collections import Counter

import numpy as np

from jaxent.files.links import LinkList, check_nodes_linked, parse_field, replace_zero_costs

SIGNATURE = re.compile(r"(?:\s|#[^\n]*\n)*\?\s*SNDlib native format", re.IGNORECASE)

_SECTION_START = re.compile(r"(NODES|LINKS)\s*\((\s*\))?", re.IGNORECASE)
_LINK = re.compile(
    r"[^\s(]+\s*\(\s*(?P<source>[^\s()]+)\s+(?P<target>[^\s()]+)\s*\)"
    r"\s*(?P<capacity>\S+)\s+\S+\s+(?P<cost>\S+)\s+[^\s(]+\s*(?:\([^()]*\))?"
)


def parse_sndlib(text: str) -> LinkList:
    """Parse the links, with routing costs as weights and pre-installed capacities.

    The format does not record direction. Links are directed if each is also listed in reverse.
    """
    sections = _split_sections(text)
    nodes = dict.fromkeys(line.partition("(")[0].strip() for _, line in sections.get("NODES", []))
    pairs, costs, capacities = [], [], []
    for line_number, line in sections.get("LINKS", []):
        if not (link := _LINK.fullmatch(line)):
            raise ValueError(
                f"line {line_number}: expected 'id ( source target ) capacity capacity_cost "
                f"routing_cost setup_cost ( modules )', not {line[:80]!r}."
            )
        pair = link["source"], link["target"]
        if undeclared := [node for node in pair if node not in nodes]:
            raise ValueError(f"line {line_number}: the node {undeclared[0]!r} is not in NODES.")
        pairs.append(pair)
        costs.append(parse_field(link["cost"], "routing cost", line_number))
        capacities.append(parse_field(link["capacity"], "capacity", line_number) or np.nan)
    if not pairs:
        raise ValueError("there are no LINKS. Expected an SNDlib network, not a demand matrix.")
    check_nodes_linked(list(nodes), pairs)
    is_symmetric = Counter(pairs) == Counter((target, source) for source, target in pairs)
    return LinkList(pairs, replace_zero_costs(costs), capacities, is_symmetric)


def _split_sections(text: str) -> dict[str, list[tuple[int, str]]]:
    """Return the numbered lines of the NODES and LINKS sections, without comments."""
    sections: dict[str, list[tuple[int, str]]] = {}
    open_section = None
    for line_number, raw_line in enumerate(text.split("\n"), 1):
        line = raw_line.partition("#")[0].strip()
        if open_section is None:
            if (start := _SECTION_START.fullmatch(line)) and not start[2]:
                open_section = start[1].upper()
        elif line == ")":
            open_section = None
        elif line:
            sections.setdefault(open_section, []).append((line_number, line))
    if open_section:
        raise ValueError(f"the section {open_section} has no closing parenthesis.")
    return sections
