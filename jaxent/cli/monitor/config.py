"""The options shared by all modes of `jaxent monitor`, and their conversion to arguments."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxent import files
from jaxent.cli.monitor.history import read_history
from jaxent.monitor import Estimator, Network, gravity, registry
from jaxent.monitor.estimators.baselines import Baseline


@dataclasses.dataclass(frozen=True)
class MonitorConfig:
    """The shared options. A field that is not listed here has the value of its option.

    Attributes:
        reader_keywords: Keyword arguments for the readers in `jaxent.files`.
        init_options: Keyword arguments for `jaxent.monitor.init`, with None for unset options.
        time_options: Keyword arguments for reading the times in a table.
    """

    file: Path
    reader_keywords: dict[str, Any]
    directed: bool | None
    init_options: dict[str, Any]
    by_router: bool
    gravity_start: bool
    history: Path | None
    time_options: dict[str, Any]
    smooth: bool
    rows: str | None
    output: Path | None
    plot: Path | None
    json: bool

    def read_network(self, path: Path | None = None) -> Network:
        """Read the network from the topology or traffic set at `path`, by default `self.file`."""
        path = path or self.file
        if path.suffix.lower() == ".npz":
            return files.read_traffic(path).network
        return files.read_topology(path, directed=self.directed, **self.reader_keywords)

    @property
    def period(self) -> int | None:
        """The value of `--period`."""
        return self.init_options["period"]

    def read_history(self, network: Network) -> files.LinkCounts | None:
        """Read the flows in `--history`, if it is given."""
        if self.history is None:
            return None
        return read_history(self.history, network, self.reader_keywords | self.time_options)

    def resolve_settings(
        self, network: Network, first_counts: np.ndarray | None = None
    ) -> dict[str, Any]:
        """Return the arguments for `init`, with defaults for `estimator`, `policy` and `k`.

        Args:
            network: The monitored network.
            first_counts: The link counts of the first interval, which `--gravity-start` needs.
        """
        settings = {name: value for name, value in self.init_options.items() if value is not None}
        name = settings["estimator"] = settings.get("estimator", registry.DEFAULT_ESTIMATOR).lower()
        estimator = registry.resolve_choice(name, Estimator, registry.ESTIMATORS)
        settings["policy"] = settings.get("policy", estimator.policy).lower()
        if isinstance(estimator, Baseline) and settings.setdefault("k", 0):
            raise ValueError(f"The estimator {name!r} uses no measurements, so --k must be 0.")
        settings.setdefault("k", 1)
        if self.by_router:
            if network.origins is None:
                raise ValueError("--by-router needs flows that are named 'origin->destination'.")
            settings["groups"] = network.origins
        if self.gravity_start and first_counts is not None:
            settings["start"] = gravity(network, first_counts)
        return settings

    def select_rows(self, row_count: int) -> np.ndarray:
        """Return the indices that `--rows` selects from `row_count` intervals."""
        match = re.fullmatch(r"(?:(\d*):)?(\d*)", (self.rows or "").strip())
        if not match:
            raise ValueError(f"--rows must be a number or FIRST:END, not {self.rows!r}.")
        indices = np.arange(row_count)[int(match[1] or 0) : int(match[2] or row_count)]
        if not len(indices):
            raise ValueError(f"--rows {self.rows} selects none of the {row_count:,} intervals.")
        return indices
