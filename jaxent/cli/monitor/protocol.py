"""The JSON lines that `jaxent monitor --stream` reads and writes."""

import datetime
import hashlib
import json
import sys
import zoneinfo
from typing import Any, NamedTuple

import numpy as np

from jaxent.driver.status import Status
from jaxent.files.time_zones import split_zone
from jaxent.monitor import Estimate, Monitor
from jaxent.typing import Scalar

MAX_LINE_BYTES = 16_000_000

_TIMESTAMP_KEYS = ("time", "interval")
_MESSAGE_KEYS = (*_TIMESTAMP_KEYS, "counts", "measured", "topology")


class Message(NamedTuple):
    """A parsed input line, which describes one interval.

    Attributes:
        timestamp: The line's `time` and `interval` entries, each if present.
        sort_key: The first entry of `timestamp` as a number, or None if it has no entries.
        counts: The link counts, by link name or as a list in the network's order.
        measured: The measured flows, by name or index.
        topology: The file with the routing from this interval on, if that changed.
        repeat_sort_key: The second occurrence of a local time that occurs twice when daylight
            saving ends. Otherwise equal to `sort_key`.
        digest: A hash of the line's content.
    """

    timestamp: dict[str, float | str]
    sort_key: float | None
    counts: dict[str, Any] | list
    measured: dict[str | int, Any]
    topology: str | None
    repeat_sort_key: float | None
    digest: str


def parse_line(line: bytes, flow_names: tuple[str, ...], zone: zoneinfo.ZoneInfo | None) -> Message:
    """Parse a line, or raise a `ValueError`. `zone` applies to dates without a time zone."""
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    try:
        fields = json.loads(line, object_pairs_hook=_reject_duplicate_keys)
    except (json.JSONDecodeError, RecursionError, UnicodeDecodeError) as error:
        raise ValueError(f"the line is not JSON: {error}") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("counts"), dict | list):
        raise ValueError('the line must be an object whose "counts" is a list or an object')
    if unknown_keys := set(fields) - set(_MESSAGE_KEYS):
        raise ValueError(f"the key {min(unknown_keys)!r} is not one of {', '.join(_MESSAGE_KEYS)}")
    measured, topology = fields.get("measured") or {}, fields.get("topology")
    if not isinstance(measured, dict):
        raise ValueError('"measured" must be an object that maps flows to values')
    if not isinstance(topology, str | None):
        raise ValueError('"topology" must be the name of a file')
    # JSON keys are strings, so a flow index arrives as a string of digits.
    measured = {
        int(flow) if flow.isdecimal() and flow not in flow_names else flow: value
        for flow, value in measured.items()
    }
    timestamp = {name: fields[name] for name in _TIMESTAMP_KEYS if fields.get(name) is not None}
    sort_keys = [_parse_sort_keys(name, value, zone) for name, value in timestamp.items()]
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
    sort_key, repeat_sort_key = sort_keys[0] if sort_keys else (None, None)
    return Message(
        timestamp, sort_key, fields["counts"], measured, topology, repeat_sort_key, digest
    )


def build_reply(message: Message, monitor: Monitor, estimate: Estimate) -> dict[str, Any]:
    """Build the reply for the interval that `monitor` has just processed."""
    is_valid = estimate.success and not estimate.corrupt
    flow_names = monitor.network.flow_names
    values = {"flows": estimate.flows, "lower": estimate.lower, "upper": estimate.upper}
    return {
        **(message.timestamp or {"interval": monitor.intervals - 1}),
        "status": format_status(estimate.status, estimate.corrupt),
        "corrupt": bool(estimate.corrupt),
        **{
            key: dict(zip(flow_names, flows.tolist(), strict=True)) if is_valid else None
            for key, flows in values.items()
            if flows is not None
        },
        "unobserved": [flow_names[flow] for flow in np.flatnonzero(estimate.unobserved)],
        "faulty_links": np.array(monitor.network.link_names)[estimate.faulty_links].tolist(),
        "measure": monitor.choose_names(),
    }


def format_status(status: Scalar, is_masked: Scalar) -> str:
    """Return an interval's status as text: `corrupt` if its estimate was replaced by NaN."""
    return "corrupt" if is_masked else Status(int(status)).name.lower()


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} occurs twice")
        fields[key] = value
    return fields


def _parse_sort_keys(
    name: str, value: object, zone: zoneinfo.ZoneInfo | None
) -> tuple[float, float]:
    """Return a timestamp's earliest and latest sort key; they differ when daylight saving ends."""
    if (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and abs(value) <= sys.float_info.max
    ):
        return value, value
    try:
        text, date_zone = split_zone(str(value), zone)
    except ValueError as error:
        raise ValueError(f'"{name}" {error}') from None
    try:
        date = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'"{name}" must be a number or an ISO date, not {value!r:.40}') from None
    date = date.replace(tzinfo=date.tzinfo or date_zone or datetime.UTC)
    return date.timestamp(), max(date.timestamp(), date.replace(fold=1).timestamp())
