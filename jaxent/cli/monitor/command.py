"""The options of `jaxent monitor`, and the dispatch to one of its three modes."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option
from typer.models import OptionInfo

from jaxent.cli import options
from jaxent.cli.option_groups import ReaderOptions, expand_option_groups
from jaxent.cli.outputs import check_outputs

_MONITOR_PANEL, _SCORING_PANEL = "Monitor", "Scoring on known flows"
_COUNTS_PANEL, _STREAM_PANEL = "Estimating from link counts", "Streaming"

_COUNTER_OPTIONS = {"interval", "capacity", "capacity_unit"}
_ESTIMATION_OPTIONS = {"counts", "measured", "counters", "day_first", *_COUNTER_OPTIONS}
_SCORING_OPTIONS = {"seeds", "unscored", "cdf"}
_OFFLINE_OPTIONS = {"rows", "smooth", "gravity_start", "plot"}


def _make_option(panel: str, help_text: str, *flags: str, minimum: int | None = None) -> OptionInfo:
    return Option(*flags, help=help_text, rich_help_panel=panel, min=minimum)


@expand_option_groups
def run_monitor(
    context: typer.Context,
    file: Annotated[
        Path,
        Argument(
            help="A traffic set (an .npz file of known flows and their routing), or a topology "
            "(a table of links, or a GraphML, GML, SNDlib or TNTP file)."
        ),
    ],
    reader: ReaderOptions,
    counts: Annotated[
        Path | None,
        Argument(help="Link counts: one row for each interval and one column for each link."),
    ] = None,
    estimator: Annotated[
        str | None,
        _make_option(
            _MONITOR_PANEL,
            "The estimator: learned (default), published, gravity, tomogravity, gravity-mmi or "
            "pseudo-ipf.",
        ),
    ] = None,
    policy: Annotated[
        str | None,
        _make_option(
            _MONITOR_PANEL,
            "The rule that selects the flows to measure: overdue, randomized, greedy, src or "
            "minimax. The default depends on the estimator.",
        ),
    ] = None,
    k: Annotated[
        int | None,
        _make_option(
            _MONITOR_PANEL,
            "The number of flows to measure in each interval; 1 by default.",
            "--k",
            "-k",
            minimum=0,
        ),
    ] = None,
    by_router: Annotated[
        bool,
        _make_option(
            _MONITOR_PANEL, "Measure all the flows that enter at k routers.", "--by-router"
        ),
    ] = False,
    seed: Annotated[
        int, _make_option(_MONITOR_PANEL, "The random seed of the policy.", minimum=0)
    ] = 0,
    noise: Annotated[
        float | None,
        _make_option(_MONITOR_PANEL, "The standard deviation of the link counts, in their unit."),
    ] = None,
    gravity_start: Annotated[
        bool,
        _make_option(
            _MONITOR_PANEL, "Initialise the estimate with the gravity model.", "--gravity-start"
        ),
    ] = False,
    history: Annotated[
        Path | None,
        _make_option(
            _MONITOR_PANEL,
            "Past flows: a table with one column for each flow, or a traffic set. If it is FILE "
            "itself, the intervals before --rows.",
        ),
    ] = None,
    period: Annotated[
        int | None,
        _make_option(
            _MONITOR_PANEL, "The number of intervals in a cycle, such as a day.", minimum=2
        ),
    ] = None,
    smooth: Annotated[
        bool,
        _make_option(
            _MONITOR_PANEL, "Estimate each interval from both earlier and later data.", "--smooth"
        ),
    ] = False,
    rows: Annotated[
        str | None,
        Option(
            help="Use only the first N intervals, or the range FIRST:END (0-based, END excluded)."
        ),
    ] = None,
    seeds: Annotated[
        int, _make_option(_SCORING_PANEL, "The number of seeds, starting at --seed.", minimum=1)
    ] = 1,
    unscored: Annotated[
        int,
        _make_option(
            _SCORING_PANEL, "The number of initial intervals to exclude from scoring.", minimum=0
        ),
    ] = 0,
    cdf: Annotated[
        Path | None,
        _make_option(_SCORING_PANEL, "Write the cumulative distribution of errors to this table."),
    ] = None,
    measured: Annotated[
        Path | None,
        _make_option(_COUNTS_PANEL, "A table of flow measurements, with one column for each flow."),
    ] = None,
    counters: Annotated[
        int | None,
        _make_option(_COUNTS_PANEL, "Read the counts as raw byte counters of 32 or 64 bits."),
    ] = None,
    interval: Annotated[
        float | None,
        _make_option(_COUNTS_PANEL, "The interval length in seconds; by default the poll period."),
    ] = None,
    capacity_unit: Annotated[
        str | None,
        _make_option(_COUNTS_PANEL, "The unit of the topology's capacities, such as Mbit/s."),
    ] = None,
    capacity: Annotated[
        float | None,
        _make_option(
            _COUNTS_PANEL, "The capacity in bit/s of links that have none in the topology."
        ),
    ] = None,
    day_first: Annotated[
        bool | None,
        _make_option(
            _COUNTS_PANEL,
            "The field order of ambiguous dates such as 01/02/2024.",
            "--day-first/--month-first",
        ),
    ] = None,
    time_zone: Annotated[
        str | None,
        _make_option(_COUNTS_PANEL, "The time zone of dates without one, such as Europe/Berlin."),
    ] = None,
    directed: Annotated[
        bool | None,
        Option("--directed/--two-way", help="Whether the topology's links are one-way or two-way."),
    ] = None,
    stream: Annotated[
        bool,
        _make_option(
            _STREAM_PANEL,
            "Read one JSON line for each interval from standard input, and reply with one line.",
            "--stream",
        ),
    ] = False,
    checkpoint: Annotated[
        Path | None,
        _make_option(
            _STREAM_PANEL, "Save the state to this file after each interval, and resume from it."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Write the estimates to this .csv, .tsv, .xlsx or .npz file. With --stream, "
            "append JSON lines to it.",
        ),
    ] = None,
    plot: options.Plot = None,
    json: options.Json = False,
    solver: options.Solver = "auto",
    tol: options.Tolerance = None,
    max_steps: options.MaxSteps = None,
) -> None:
    """Estimate a network's origin-destination flows from link counts and a few flow measurements.

    Score a monitor on known flows:

    `jaxent monitor abilene.npz --rows 2016 --unscored 288 --seeds 5 --plot cdf.png`

    Estimate flows from link counts, or from raw counters:

    `jaxent monitor links.csv counts.csv -o flows.csv`

    `jaxent monitor links.csv polls.csv --counters 64 -o flows.csv`

    Stream lines such as `{"time": 300, "counts": {"a->b": 12.5}, "measured": {"a->c": 4}}`:

    `collector | jaxent monitor links.csv --stream --checkpoint state.npz`
    """
    from jaxent.cli.monitor.config import MonitorConfig
    from jaxent.files.writing import require_table_suffix

    _reject_unused_options(context)
    if not (stream or counts or file.suffix.lower() == ".npz"):
        raise ValueError(f"{file} is not a traffic set (.npz). Add a table of counts, or --stream.")
    check_outputs([output, cdf, checkpoint], [file, counts, measured, history], plot)
    if output and not stream and output.suffix.lower() != ".npz":
        require_table_suffix(output)
    if cdf:
        require_table_suffix(cdf)
    config = MonitorConfig(
        file=file,
        reader_keywords=reader.to_keywords(),
        directed=directed,
        init_options={"estimator": estimator, "policy": policy, "k": k, "seed": seed}
        | {"noise": noise, "solver": solver, "tol": tol, "max_steps": max_steps}
        | {"period": period},
        by_router=by_router,
        gravity_start=gravity_start,
        history=history,
        time_options={"day_first": day_first, "time_zone": time_zone},
        smooth=smooth,
        rows=rows,
        output=output,
        plot=plot,
        json=json,
    )
    if stream:
        from jaxent.cli.monitor.streaming import run_stream

        run_stream(config, checkpoint)
    elif counts is None:
        from jaxent.cli.monitor.scoring import score_monitor

        score_monitor(config, range(seed, seed + seeds), unscored, cdf)
    else:
        from jaxent.cli.monitor.estimation import CounterOptions, estimate_flows

        counter_options = None
        if counters is not None:
            counter_options = CounterOptions(counters, interval, capacity, capacity_unit)
        estimate_flows(config, counts, counter_options, measured)


def _reject_unused_options(context: typer.Context) -> None:
    """Raise `ValueError` for an option that the selected mode would ignore."""
    values = context.params
    set_names = {p.name for p in context.command.params if values[p.name] not in (p.default, None)}
    if values["stream"]:
        invalid_names = {
            "cannot be used with --stream": _SCORING_OPTIONS
            | _ESTIMATION_OPTIONS
            | _OFFLINE_OPTIONS
        }
    elif values["counts"] is None:
        invalid_names = {
            "needs a table of link counts": _ESTIMATION_OPTIONS | {"time_zone"},
            "needs --stream": {"checkpoint"},
        }
    else:
        invalid_names = {
            "needs known flows, not counts": _SCORING_OPTIONS,
            "needs --stream": {"checkpoint"},
        }
        if values["counters"] is None:
            invalid_names["needs --counters"] = _COUNTER_OPTIONS
    if values["history"] is not None:
        set_names -= {"day_first", "time_zone"}
    for reason, names in invalid_names.items():
        if name := min(names & set_names, default=None):
            option = "A table of counts" if name == "counts" else options.format_option(name)
            raise ValueError(f"{option} {reason}.")
