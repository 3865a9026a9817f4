"""`jaxent monitor TOPOLOGY --stream`: replies to each input line, and recovers after a crash.

A reply is sent only after the checkpoint contains the interval, its timestamp and the reply. If the
sender repeats every line that got no reply, each interval is therefore processed exactly once.

The stream's state is stored in `Monitor.notes`, under keys that are part of the checkpoint format:

- `options`: the command-line options with which the stream started.
- `topology`: a hash of the network in the topology file at the last start.
- `answer`: the reply to the last processed line.
- `log_size`: the size in bytes of the `--output` file before that reply was appended.
- `history_end`: the last time in `--history` and the length of its intervals, if it has times.
- The keys that the `ordering` module describes.
"""

import contextlib
import copy
import hashlib
import json
import os
import sys
import zoneinfo
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from jaxent.cli.monitor import ordering, protocol
from jaxent.cli.monitor.config import MonitorConfig
from jaxent.cli.monitor.history import align_history, estimate_step
from jaxent.cli.options import format_option
from jaxent.cli.printing import print_note
from jaxent.files.time_zones import load_zone
from jaxent.monitor import Monitor, Network


def run_stream(config: MonitorConfig, checkpoint: Path | None) -> None:
    """Reply to each line of standard input until it ends."""
    time_zone = config.time_options["time_zone"]
    zone = None if time_zone is None else load_zone(time_zone)
    with _lock_checkpoint(checkpoint) if checkpoint else contextlib.nullcontext():
        _process_lines(config, checkpoint, zone)


def _lock_checkpoint(checkpoint: Path) -> contextlib.AbstractContextManager:
    """Acquire a lock that the operating system releases when the process exits."""
    try:
        return filelock.FileLock(f"{checkpoint.resolve()}.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(
            f"{checkpoint} is locked by another process. Stop it, or use another checkpoint."
        ) from None


def _process_lines(
    config: MonitorConfig, checkpoint: Path | None, zone: zoneinfo.ZoneInfo | None
) -> None:
    if checkpoint and checkpoint.exists():
        monitor = _resume_monitor(config, checkpoint)
    else:
        monitor = _start_monitor(config)
    if checkpoint:
        monitor.save(checkpoint)
    _append_log(config.output, monitor.notes)
    selected_flows = ", ".join(monitor.choose_names()) or "nothing"
    print_note(
        f"Ready, with {monitor.intervals:,} intervals processed. Measure next: {selected_flows}"
    )

    skipped_sort_key = None
    for line_number, line in _read_lines(sys.stdin.buffer):
        try:
            message = protocol.parse_line(line, monitor.network.flow_names, zone)
            if checkpoint and message.sort_key is None:
                raise ValueError('with --checkpoint, "time" or "interval" must be present')
            notes = monitor.notes
            message = ordering.resolve_repeated_time(message, notes)
            if reply := ordering.get_duplicate_reply(
                message, notes, monitor.intervals, skipped_sort_key
            ):
                if "skipped" in reply and skipped_sort_key is None:
                    print_note(
                        f"Skipping old intervals from line {line_number} on: {reply['skipped']}."
                    )
                skipped_sort_key = message.sort_key if "skipped" in reply else None
                _send_reply({**reply, "line": line_number})
                continue
            monitor, skipped_sort_key = _update_monitor(monitor, message, config), None
            if (
                None not in (message.sort_key, notes.get("order"))
                and message.sort_key < notes["order"]
            ):
                outlier = f"{notes['ordered_by']} {notes['answer'][notes['ordered_by']]}"
                print_note(f"Continuing from line {line_number}: {outlier} was an outlier.")
        except ValueError as error:
            print_note(f"Skipped line {line_number}: {error}")
            _send_reply({"line": line_number, "error": str(error)})
            continue
        if checkpoint:
            monitor.save(checkpoint)
        _append_log(config.output, monitor.notes)
        _send_reply(monitor.notes["answer"])


def _start_monitor(config: MonitorConfig) -> Monitor:
    """Create a monitor, and record the options and topology that a later resume compares."""
    network = config.read_network()
    settings = config.resolve_settings(network)
    history = config.read_history(network)
    past_flows = history and align_history(history, None, config.period)
    monitor = Monitor(network, history=past_flows, **settings)
    options = config.init_options | settings | {"by_router": config.by_router}
    options.pop("groups", None)
    monitor.notes = {"options": options, "topology": _hash_network(network)}
    if history and history.times is not None and (step := estimate_step(history.times)):
        monitor.notes["history_end"] = [history.times[-1], step]
    return monitor


def _resume_monitor(config: MonitorConfig, checkpoint: Path) -> Monitor:
    """Load the saved monitor, and reroute it if the topology has changed since the last start."""
    monitor, network = Monitor.load(checkpoint), config.read_network()
    options = config.init_options | {"by_router": config.by_router}
    saved_options = monitor.notes.get("options", {}) | {"period": monitor.period}
    for name, saved_value in saved_options.items():
        value = options.get(name)
        if value is not None and str(value).lower() != str(saved_value).lower():
            raise ValueError(
                f"{checkpoint} was started with {format_option(name)} {saved_value}, not {value}. "
                "Resume with the same options, or use a new checkpoint."
            )
    if monitor.notes.get("topology") != _hash_network(network):
        try:
            monitor.reroute(network)
        except ValueError as error:
            raise ValueError(f"{checkpoint} is incompatible with {config.file}: {error}") from None
        monitor.notes["topology"] = _hash_network(network)
        print_note(f"Using the routing of {config.file} for the following intervals.")
    return monitor


def _hash_network(network: Network) -> str:
    names = json.dumps([network.link_names, network.flow_names]).encode()
    return hashlib.sha256(names + network.routing.round(12).tobytes()).hexdigest()


def _read_lines(source: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield each non-blank line with its number, truncated to `MAX_LINE_BYTES + 1` bytes."""
    chunks = iter(lambda: source.readline(protocol.MAX_LINE_BYTES + 1), b"")
    for line_number, line in enumerate(chunks, 1):
        last_chunk = line
        while not last_chunk.endswith(b"\n"):
            last_chunk = next(chunks, b"\n")
        if line.strip():
            yield line_number, line


def _update_monitor(monitor: Monitor, message: protocol.Message, config: MonitorConfig) -> Monitor:
    """Return an updated copy of `monitor`, so that an invalid line changes nothing."""
    monitor = copy.copy(monitor)
    if message.topology is not None:
        monitor.reroute(config.read_network(Path(message.topology)))
    counts, link_count = message.counts, len(monitor.network.link_names)
    if isinstance(counts, list) and len(counts) != link_count:
        raise ValueError(f'"counts" has {len(counts)} entries for {link_count} links')
    counts_by_link = dict(enumerate(counts)) if isinstance(counts, list) else counts
    if period := monitor.period:
        monitor.skip(ordering.count_missed_intervals(message, monitor.notes) % period)
    estimate = monitor.update(counts_by_link, message.measured)
    log_path = config.output
    monitor.notes = monitor.notes | {
        **ordering.record_order(message, monitor.notes),
        "answer": protocol.build_reply(message, monitor, estimate),
        "log_size": log_path.stat().st_size if log_path and log_path.exists() else 0,
    }
    return monitor


def _append_log(path: Path | None, notes: dict[str, Any]) -> None:
    """Append the part of the last reply that is missing from the log, as after a crash."""
    if path is None:
        return
    line = (json.dumps(notes["answer"]) + "\n").encode() if "answer" in notes else b""
    with path.open("a+b") as file:
        file.seek(notes.get("log_size", 0))
        existing_bytes = file.read(len(line))
        file.write(line.removeprefix(existing_bytes))
        file.flush()
        os.fsync(file.fileno())


def _send_reply(reply: dict[str, Any]) -> None:
    print(json.dumps(reply), flush=True)
