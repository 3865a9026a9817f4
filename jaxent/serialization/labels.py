"""Decomposition of labels and pandas objects into values that `Codec` can store."""

import datetime
import decimal
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_BUILDERS: dict[str, Callable[..., Any]] = {
    "frame": lambda index, columns, values: (
        pd.DataFrame(dict(enumerate(values))).set_axis(index).set_axis(columns, axis=1)
    ),
    "series": lambda values, index, name: pd.Series(values, index, name=name),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "levels": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "categories": lambda codes, categories, ordered, name: pd.CategoricalIndex(
        pd.Categorical.from_codes(codes, categories, ordered), name=name
    ),
    "intervals": pd.IntervalIndex.from_arrays,
    "periods": lambda ordinals, step, name: pd.PeriodIndex.from_ordinals(
        ordinals, freq=step, name=name
    ),
    "zoned": lambda utc, zone: utc.tz_localize("UTC").tz_convert(zone),
    "index": lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    "item": lambda index: index[0],
    "missing": lambda: pd.NA,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
}


def decode_labels(kind: str, parts: list) -> Any:
    """Invert `encode_labels`."""
    return _BUILDERS[kind](*parts)


def encode_labels(value: Any) -> tuple[str, tuple]:
    """Return the stored type tag of `value`, and the arguments that rebuild it."""
    match value:
        case pd.DataFrame():
            values = [pd.Index(column) for _, column in value.items()]
            return "frame", (value.index, value.columns, values)
        case pd.Series():
            return "series", (pd.Index(value), value.index, value.name)
        case pd.RangeIndex():
            return "range", (value.start, value.stop, value.step, value.name)
        case pd.MultiIndex():
            return "levels", (list(value.levels), list(value.codes), list(value.names))
        case pd.CategoricalIndex():
            return "categories", (value.codes, value.categories, value.ordered, value.name)
        case pd.IntervalIndex():
            return "intervals", (value.left, value.right, value.closed, value.name)
        case pd.PeriodIndex():
            return "periods", (value.asi8, value.freqstr, value.name)
        case pd.DatetimeIndex() if value.tz is not None:
            return "zoned", (value.tz_convert(None), str(value.tz))
        case pd.Index():
            has_numpy_dtype = isinstance(value.dtype, np.dtype)
            items = value.to_numpy() if has_numpy_dtype else np.asarray(value.astype(object))
            return "index", (items, str(value.dtype), value.name)
        case datetime.datetime() | datetime.timedelta() | pd.Interval() | pd.Period():
            return "item", (pd.Index([value]),)
        case datetime.date():
            return "date", (value.isoformat(),)
        case datetime.time():
            return "time", (value.isoformat(),)
        case decimal.Decimal():
            return "decimal", (str(value),)
        case bytes():
            return "bytes", (value.hex(),)
        case _ if value is pd.NA:
            return "missing", ()
    raise ValueError(f"cannot save a {type(value).__name__} without pickling it")
