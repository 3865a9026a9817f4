"""UTC offsets, time zone names and daylight saving transitions in timestamps."""

import datetime
import re
import zoneinfo

import numpy as np

# CST, IST and AST are absent because each has several offsets.
_OFFSET_HOURS = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2},
    **{"MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "WAT": 1, "SAST": 2, "EAT": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"AKST": -9, "AKDT": -8, "HST": -10, "BRT": -3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_ABBREVIATION = rf"(?:{'|'.join(_OFFSET_HOURS)}|(?!SAT|OCT|SEPT)[A-Z]{{2,4}}T)(?![A-Z/])"
_TIME_AND_ZONE = re.compile(
    rf"""(?P<time>(?:\d:\d\d(?::\d\d)?|\dT\d{{2,6}}(?![\d:]))(?:[.,]\d+)?(?:\s*[AP]\.?M\b\.?)?)
    (?:\s*\(?(?P<prefix>{_ABBREVIATION})\)?)?
    (?:\s*(?P<sign>[-+−])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?(?!\d)\)?)?
    (?:\s*[\[(]?(?P<name>[A-Z]+(?:/[\w+-]+)+)[\])]?)?
    (?(sign)(?:\s*(?:\([^)]*\)|{_ABBREVIATION}))?)""",
    re.VERBOSE | re.IGNORECASE,
)
# One zone for each daylight saving schedule that is, or recently was, in wide use.
_DAYLIGHT_SAVING_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "America/New_York", "America/Havana"),
    *("America/Santiago", "America/Sao_Paulo", "America/Mexico_City", "Australia/Sydney"),
    *("Pacific/Auckland", "Africa/Cairo", "Asia/Jerusalem", "Asia/Beirut", "Asia/Tehran"),
)
_EPOCH = datetime.datetime(1970, 1, 1)


def load_zone(name: str) -> zoneinfo.ZoneInfo:
    """Return the IANA time zone `name`, or raise a `ValueError`."""
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        raise ValueError(f"{name!r} is not an IANA time zone such as 'Europe/Berlin'.") from None


def split_zone(
    text: str, default_zone: zoneinfo.ZoneInfo | None
) -> tuple[str, datetime.tzinfo | None]:
    """Return a timestamp without its time zone, and that zone or `default_zone`.

    `GMT+0100` is one hour ahead of UTC, as JavaScript and Java write it, not as POSIX does.

    Raises:
        ValueError: The zone is unknown or ambiguous. The message is a `problem` for `Table.error`.
    """
    match = _TIME_AND_ZONE.search(text)
    if not match or match.end() == match.end("time"):
        return text, default_zone
    local_text = text[: match.end("time")] + text[match.end() :]
    abbreviation = (match["prefix"] or "").upper()
    if match["sign"]:
        hours = int(match["hours"]) + int(match["minutes"] or 0) / 60
        if hours >= 24:
            raise ValueError("has a UTC offset of 24 hours or more")
        hours = hours if match["sign"] == "+" else -hours
    elif match["name"]:
        try:
            return local_text, load_zone(match["name"])
        except ValueError:
            raise ValueError(f"has the unknown time zone {match['name']!r}") from None
    elif abbreviation in _OFFSET_HOURS:
        hours = _OFFSET_HOURS[abbreviation]
    elif default_zone:
        return local_text, default_zone
    else:
        raise ValueError(
            f"has the ambiguous or unknown time zone {abbreviation!r}. Write a UTC offset, or "
            "specify the IANA time zone"
        )
    return local_text, datetime.timezone(datetime.timedelta(hours=hours))


def convert_to_utc(local_times: np.ndarray, zone: zoneinfo.ZoneInfo) -> np.ndarray:
    """Convert local seconds to UTC with the offsets before (row 0) and after (row 1) a transition.

    Row 0 is less than row 1 for a repeated local time, and greater for a skipped one.
    """
    dates = [_EPOCH + datetime.timedelta(seconds=seconds) for seconds in local_times.tolist()]
    offsets = [[zone.utcoffset(date.replace(fold=fold)) for date in dates] for fold in (0, 1)]
    return local_times - np.array(offsets, "m8[s]").astype(float)


def is_daylight_saving_gap(start: float, end: float) -> bool:
    """Return True if daylight saving starts between two local times in any common time zone."""
    for name in _DAYLIGHT_SAVING_ZONES:
        earlier, later = convert_to_utc(np.array([start, end]), load_zone(name))
        if (earlier == later).all() and earlier[1] - earlier[0] < end - start - 1:
            return True
    return False
