"""Loading of the four measured traffic sets that the monitoring experiments use."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import DATA_DIRECTORY

from jaxent import files, monitor

TRAFFIC_DIRECTORY = DATA_DIRECTORY / "traffic"

DATA_INSTRUCTIONS = f"""\
Put these files in {TRAFFIC_DIRECTORY}, or set JAXENT_SHARED to the parent of data/traffic.
Their format is under "Traffic sets" in docs/files.md.
  abilene.npz    Yin Zhang's AbileneTM, weeks X01 and X02; in GitHub jrayzhang6/CFR-RL, data/
  geant.npz      the TOTEM project's GEANT matrices (Uhlig and others, 2006), routed by fewest hops;
                 in GitHub Fede3751/GreenSDN, geant/
  cmu.npz        `cmu` in the R package networkTomography (Blocker and Airoldi, 2011)
  bell_labs.npz  `bell.labs` in the same package (Cao, Davis, Vander Wiel and Yu, 2000)
"""

# For each set: the number of intervals used, and the number of initial intervals not scored.
_INTERVAL_COUNTS = {
    "abilene": (2016, 288),
    "geant": (672, 96),
    "cmu": (473, 50),
    "bell_labs": (287, 30),
}


class TrafficSet(NamedTuple):
    name: str
    network: monitor.Network
    flows: np.ndarray
    unscored_count: int


def require_archive(name: str) -> Path:
    """Return the path of a traffic set, or exit with instructions if it is missing."""
    if not (path := TRAFFIC_DIRECTORY / f"{name}.npz").exists():
        raise SystemExit(f"{path.name} is missing. {DATA_INSTRUCTIONS}")
    return path


def load_traffic_sets(quick: bool) -> list[TrafficSet]:
    """Load all four sets. With `quick`, load part of one, or simulate one if it is missing."""
    if quick and not (TRAFFIC_DIRECTORY / "bell_labs.npz").exists():
        initial_flows = np.random.default_rng(0).lognormal(5, 1, 12)
        flows = np.asarray(monitor.simulate(monitor.Dynamics(initial_flows), 100))
        return [TrafficSet("simulated", monitor.Network.random(4, degree=2), flows, 20)]
    sets = []
    for name, (interval_count, unscored_count) in (
        {"bell_labs": (100, 30)} if quick else _INTERVAL_COUNTS
    ).items():
        traffic = files.read_traffic(require_archive(name))
        sets.append(
            TrafficSet(name, traffic.network, traffic.flows[:interval_count], unscored_count)
        )
    return sets
