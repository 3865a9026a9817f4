"""Parser for road networks in the TNTP format."""

import re

import numpy as np

from jaxent.files.links import LinkList, parse_field, replace_zero_costs

SIGNATURE = re.compile(r"(?:\s|~[^\n]*\n)*<(?:NUMBER OF|FIRST THRU)", re.IGNORECASE)

_METADATA = re.compile(r"<([^>]*)>(.*)")


def parse_tntp(text: str) -> LinkList:
    """Parse the directed links, with free-flow times as weights and zones as endpoints."""
    metadata: dict[str, int] = {}
    pairs, times, capacities = [], [], []
    for line_number, raw_line in enumerate(text.split("\n"), 1):
        line = raw_line.partition("~")[0].strip()
        if tag := _METADATA.match(line):
            name = " ".join(tag[1].upper().split())
            if name in ("NUMBER OF ZONES", "NUMBER OF LINKS", "FIRST THRU NODE"):
                metadata[name] = int(parse_field(tag[2].strip(), f"<{name}>", line_number))
        elif fields := line.replace(";", " ").split():
            if len(fields) < 5 or not (fields[0].isdecimal() and fields[1].isdecimal()):
                raise ValueError(
                    f"line {line_number}: expected a TNTP link (init node, term node, capacity, "
                    f"length, free-flow time), not {line[:80]!r}. Use the network's _net file."
                )
            pairs.append((str(int(fields[0])), str(int(fields[1]))))
            capacities.append(parse_field(fields[2], "capacity", line_number) or np.nan)
            times.append(parse_field(fields[4], "free-flow time", line_number))
    if (link_count := metadata.get("NUMBER OF LINKS", len(pairs))) != len(pairs):
        raise ValueError(f"<NUMBER OF LINKS> is {link_count}, but {len(pairs)} links are listed.")

    nodes = {node for pair in pairs for node in pair}
    zone_count = metadata.get("NUMBER OF ZONES", 0)
    if zone_count > len(nodes):
        raise ValueError(f"<NUMBER OF ZONES> is {zone_count}, but {len(nodes)} nodes have links.")
    zones = [str(zone) for zone in range(1, zone_count + 1)]
    non_transit_nodes = [
        node for node in nodes if 0 < int(node) < metadata.get("FIRST THRU NODE", 1)
    ]
    return LinkList(
        pairs, replace_zero_costs(times), capacities, True, zones or None, non_transit_nodes
    )
