"""Number syntax: either decimal mark, thousands separators, and missing values."""

import re
from collections.abc import Iterable

MISSING_VALUE_MARKERS = frozenset(
    {
        "",
        "-",
        "--",
        "---",
        "–",
        "—",
        "−",
        ".",
        "..",
        "...",
        "…",
        "?",
        "\\n",
        "null",
        "(null)",
        "none",
    }
    | {"na", "n/a", "n.a.", "n.a", "<na>", "#na", "#n/a", "#n/a n/a", "#nv", "nan", "nil", "unkn"}
)
# These may also be column names, so they do not show that a row is data. RRDtool writes `U`.
_MISSING_WORDS = frozenset({"u", "unknown", "undefined", "missing"})
# NaN as C libraries print it: `-nan`, `nan(ind)`, `NaNQ`, `-1.#IND00` and `1.#QNAN`.
_NAN = re.compile(r"[-+−]?(?:[qs]?nan[qs%]?(?:\(\w*\))?|1[.,]#(?:ind|[qs]nan)0*(?:e\+0+)?)")

_GROUP_SEPARATORS = " '’\u202f\u2009"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+−]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{other}{_GROUP_SEPARATORS}]\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}
_TRANSLATIONS = {
    mark: str.maketrans(mark + "−", ".-", other + _GROUP_SEPARATORS)
    for mark, other in _OTHER_MARK.items()
}
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def normalise_number(text: str, mark: str) -> str | None:
    """Return `text` in Python's syntax, or None if it is not a number with this decimal `mark`."""
    return text.translate(_TRANSLATIONS[mark]) if _NUMBER_PATTERNS[mark].fullmatch(text) else None


def is_missing(text: str) -> bool:
    """Return True if `text` is a spelling of a missing number, in any letter case."""
    key = text.casefold()
    return key in MISSING_VALUE_MARKERS or key in _MISSING_WORDS or _NAN.fullmatch(key) is not None


def is_number(text: str) -> bool:
    """Return True if `text` is a number with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in _NUMBER_PATTERNS.values())


def has_ambiguous_mark(text: str) -> bool:
    """Return True if the mark in `text` may be decimal or may group thousands, as in 1,234."""
    return _AMBIGUOUS_NUMBER.fullmatch(text) is not None


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first number that is valid with only one mark."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
    return None
