"""Printing and writing the result of a `jaxent monitor` run."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import typer

from jaxent import files
from jaxent.cli.exit_codes import ExitCode
from jaxent.cli.monitor.protocol import format_status
from jaxent.cli.printing import print_note
from jaxent.driver.status import Status
from jaxent.monitor import Estimate, Network, Run
from jaxent.serialization.storage import write_atomically
from jaxent.typing import Array

_MAX_PRINTED_ITEMS = 10


def describe_run(
    network: Network, interval_count: int, settings: dict[str, Any]
) -> dict[str, object]:
    """Return the summary fields of a result."""
    link_count, flow_count = network.routing.shape
    sizes = {"intervals": interval_count, "links": link_count, "flows": flow_count}
    return {**sizes, **{name: settings[name] for name in ("estimator", "policy", "k")}}


def list_diagnostics(run: Run, network: Network, labels: Sequence[str | int]) -> dict[str, list]:
    """List the intervals that failed or are corrupt, and the faulty links, for any seed."""
    masks = {"failed": ~run.success, "corrupt": run.corrupt}
    intervals = {
        kind: [labels[i] for i in np.flatnonzero(mask.any(axis=0)).tolist()]
        for kind, mask in masks.items()
    }
    is_faulty = np.any(cast(Array, run.faulty_links), axis=(0, 1))
    return intervals | {"faulty_links": list(compress(network.link_names, is_faulty))}


def format_list(items: Sequence[object]) -> str:
    """Format the number of `items` and the first `_MAX_PRINTED_ITEMS` of them."""
    if not items:
        return "none"
    ellipsis = ", ..." if len(items) > _MAX_PRINTED_ITEMS else ""
    return f"{len(items)} ({', '.join(map(str, items[:_MAX_PRINTED_ITEMS]))}{ellipsis})"


def write_estimates(path: Path, run: Run, network: Network, index: dict[str, Any]) -> None:
    """Write `run` as a table with one row for each seed and interval, or as an `.npz` archive.

    Args:
        path: The output file.
        run: A run with a leading axis of seeds. The axis is dropped if it has length 1.
        network: The network, which names the flows.
        index: The labels of the seeds (optional for one seed) and of the intervals, by axis name.
    """
    run = run.replace(steps=None, residual=None, projection=None)
    if len(run.status) == 1:
        run = run.replace(**{name: rows[0] for name, rows in vars(run).items() if rows is not None})
        index = {name: labels for name, labels in index.items() if name != "seed"}
    if path.suffix.lower() == ".npz":
        arrays: dict[str, Any] = {
            name: rows for name, rows in vars(run).items() if rows is not None
        }
        with write_atomically(path) as temporary, temporary.open("wb") as file:
            np.savez(
                file, od_names=network.flow_names, link_names=network.link_names, **index, **arrays
            )
        return
    index_columns = pd.MultiIndex.from_product(list(index.values()), names=list(index)).to_frame(
        index=False
    )
    is_masked = run.corrupt & np.isnan(run.estimates).all(axis=-1)
    index_columns["status"] = list(map(format_status, np.ravel(run.status), np.ravel(is_masked)))
    index_columns["corrupt"] = run.corrupt.ravel()
    flow_columns = [
        pd.DataFrame(
            rows.reshape(len(index_columns), -1), columns=[n + suffix for n in network.flow_names]
        )
        for suffix, rows in (("", run.estimates), (" lower", run.lower), (" upper", run.upper))
        if rows is not None
    ]
    masks = np.reshape(cast(Array, run.faulty_links), (len(index_columns), -1))
    faulty_links = pd.Series(
        [" ".join(compress(network.link_names, mask)) for mask in masks], name="faulty_links"
    )
    files.write_table(path, pd.concat([index_columns, *flow_columns, faulty_links], axis=1))


def exit_on_failure(run: Run) -> None:
    """Exit with code 3 (infeasible) or 4 (not converged) if any interval failed."""
    if run.success.all():
        return
    print_note(
        "Error: the failed intervals have no estimate. If their counts are inconsistent with each "
        "other or the measurements, pass --noise. If the solver is slow, increase --max-steps."
    )
    is_infeasible = (run.status == Status.INFEASIBLE).any()
    raise typer.Exit(ExitCode.INFEASIBLE if is_infeasible else ExitCode.NOT_CONVERGED)


def stack_estimates(estimates: Sequence[Estimate], measured: Array | None = None) -> Run:
    """Stack the result of `track` or `smooth` for each seed into one run."""

    fields: dict[str, Any] = {"measured": measured}
    for name in ("flows", "status", "corrupt", "lower", "upper", "faulty_links"):
        values = [getattr(estimate, name) for estimate in estimates]
        fields[name] = None if values[0] is None else np.stack(values)
    return Run(estimates=fields.pop("flows"), **fields)
