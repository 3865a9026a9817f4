"""The usual candidate features of a species distribution model, built from its covariates."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxent.execution.precision import require_concrete
from jaxent.models.observations import order_by_labels, read_finite
from jaxent.typing import ArrayLike
from jaxent.validation import validate_integer

KINDS = ("linear", "quadratic", "product", "threshold", "hinge", "categorical")
MAX_CANDIDATES, MAX_ENTRIES, MAX_KNOTS = 100_000, 2**29, 10_000

# Rounding may move a knot by this fraction of the distance between the two closest knots.
_MAX_KNOT_SHIFT = 0.01


class _Covariate(NamedTuple):
    """A numeric covariate: its values at the sites, and the constants that the reference gives."""

    name: str
    values: np.ndarray
    low: float
    high: float
    centre: float
    knots: list[float]


# A candidate's name, and the function that computes its column.
_Term = tuple[str, Callable[[], np.ndarray]]


def build_candidates(
    covariates: pd.DataFrame | Float[ArrayLike, "sites covariates"],
    kinds: str | Collection[str] = KINDS,
    *,
    knot_count: int = 20,
    reference: pd.DataFrame | Float[ArrayLike, "reference_sites covariates"] | None = None,
    columns: Collection[str] | None = None,
) -> pd.DataFrame:
    """Build the usual candidate features of a species distribution model.

    For numeric covariates x and y with medians m and n, and a knot k, the kinds are `"linear"`, x;
    `"quadratic"`, (x − m)²; `"product"`, (x − m)(y − n); `"threshold"`, 1 where x > k; and
    `"hinge"`, max(x − k, 0) and max(k − x, 0). The kind `"categorical"` is an indicator for each
    level of a column whose dtype is `category`. Medians and knots are rounded to a few digits, and
    each column's label is its exact formula.

    Args:
        covariates: A row for each site and a column for each covariate. Numbered columns are
            named `x0`, `x1` and so on.
        kinds: The kinds to build. By default, all.
        knot_count: The number of knots of each covariate, at evenly spaced quantiles. Equal knots
            are merged.
        reference: The covariates that determine the medians, knots and levels. By default,
            `covariates`. To predict at new sites, pass the training covariates here.
        columns: The labels of the only candidates to compute, such as `Induction.names`.

    Returns:
        A data frame with a row for each site and a column for each candidate, for
        `induce_features` or `fit_samples`.

    Raises:
        ValueError: An argument is malformed, or the result would have over 100,000 columns or 2²⁹
            entries.

    Example:
        >>> import jaxent
        >>> jaxent.build_candidates({"rain": [0, 1, 4]}, ["threshold", "hinge"], knot_count=1)
           rain > 1  max(rain - 1, 0)  max(1 - rain, 0)
        0       0.0               0.0               1.0
        1       0.0               0.0               0.0
        2       1.0               3.0               0.0

    References:
        Phillips and Dudík, "Modeling of species distributions with Maxent: new extensions and a
        comprehensive evaluation", Ecography 31, 2008.
    """
    kinds = _read_names(kinds, "kinds")
    if not kinds or not set(kinds) <= set(KINDS):
        raise ValueError(f"kinds must have one or more of {list(KINDS)}, not {kinds}")
    if (knot_count := validate_integer(knot_count, "knot_count", 1)) > MAX_KNOTS:
        raise ValueError(f"knot_count is {knot_count:,}, and the limit is {MAX_KNOTS:,}")
    if reference is None:
        sites = training = _read_frame(covariates, "covariates")
    else:
        training = _read_frame(reference, "reference")
        sites = _read_frame(covariates, "covariates", training)

    all_terms = _iterate_terms(sites, training, kinds, knot_count)
    terms = dict(itertools.islice(all_terms, MAX_CANDIDATES + 1))
    names = list(terms) if columns is None else _read_names(columns, "columns")
    if len(terms) > MAX_CANDIDATES or len(names) * len(sites) > MAX_ENTRIES:
        raise ValueError(
            f"there are too many candidates for {len(sites):,} sites: the limits are "
            f"{MAX_CANDIDATES:,} columns and {MAX_ENTRIES:,} entries. Reduce kinds or knot_count"
        )
    if missing := [name for name in names if name not in terms]:
        raise ValueError(
            f"columns has {missing[0]!r}, which is not a candidate. Pass the reference, kinds and "
            "knot_count from which it was built"
        )
    if not terms:
        raise ValueError(f"no covariate varies enough to give a candidate of the kinds {kinds}")
    matrix = np.empty((len(names), len(sites)))
    for row, name in zip(matrix, names, strict=True):
        row[:] = terms[name]()
    return pd.DataFrame(matrix.T, sites.index, names, copy=False)


def _read_names(values: str | Iterable[str], name: str) -> list[str]:
    names = (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    if not all(isinstance(item, str) for item in names):
        raise ValueError(f"{name} must be a list of strings, not {values!r:.60}")
    return names


def _read_frame(values: Any, name: str, training: pd.DataFrame | None = None) -> pd.DataFrame:
    """Convert the argument `name` to a valid frame, with the columns of `training` if given."""
    require_concrete(values, name)
    if isinstance(values, pd.DataFrame | pd.Series | Mapping):
        frame = pd.DataFrame(values)
        if not frame.columns.map(_format_label).is_unique:
            raise ValueError(f"the columns of {name} must have distinct labels")
        frame = order_by_labels(frame, None if training is None else tuple(training.columns), name)
    else:
        array = read_finite(values, name)
        if array.ndim not in (1, 2):
            raise ValueError(f"{name} must have a row for each site, but has shape {array.shape}")
        frame = pd.DataFrame(array)
        if training is not None:
            if frame.shape[1] != training.shape[1]:
                raise ValueError(
                    f"{name} has {frame.shape[1]} columns, but reference has {training.shape[1]}"
                )
            frame.columns = training.columns
    if frame.empty:
        raise ValueError(f"{name} must have a site and a covariate, but has shape {frame.shape}")
    for label, dtype in (frame if training is None else training).dtypes.items():
        column = frame[label]
        if (is_missing := column.isna().to_numpy()).any():
            row = frame.index[is_missing.argmax()]
            raise ValueError(f"{name} has a missing value in row {row}, column {label!r}")
        if isinstance(dtype, pd.CategoricalDtype):
            continue
        if not pd.api.types.is_numeric_dtype(column):
            raise ValueError(
                f"the column {label!r} of {name} has the dtype {column.dtype}. It must be numeric, "
                "or be converted by astype('category')"
            )
        read_finite(frame[[label]], name)
    return frame


def _iterate_terms(
    sites: pd.DataFrame, training: pd.DataFrame, kinds: Collection[str], knot_count: int
) -> Iterator[_Term]:
    categorical = training.select_dtypes("category")
    numeric = [
        _describe_covariate(sites[label], training[label], knot_count)
        for label in training.columns.drop(categorical.columns)
    ]
    varying = [x for x in numeric if x.low < x.high]
    if "linear" in kinds:
        yield from ((x.name, x.values.view) for x in varying)
    if "quadratic" in kinds:
        for x in varying:
            yield f"({_format_offset(x, x.centre)})^2", functools.partial(_multiply_centred, x, x)
    if "product" in kinds:
        for x, y in itertools.combinations(varying, 2):
            name = f"({_format_offset(x, x.centre)}) * ({_format_offset(y, y.centre)})"
            yield name, functools.partial(_multiply_centred, x, y)
    if "threshold" in kinds:
        for x in varying:
            for knot in (knot for knot in x.knots if x.low <= knot < x.high):
                name = f"{x.name} > {_format_number(knot)}"
                yield name, functools.partial(np.greater, x.values, knot)
    if "hinge" in kinds:
        for x in varying:
            for knot in (knot for knot in x.knots if x.low < knot < x.high):
                name = f"max({_format_offset(x, knot)}, 0)"
                yield name, functools.partial(_compute_hinge, x.values, knot)
                name = f"max({_format_number(knot)} - {x.name}, 0)"
                yield name, functools.partial(_compute_hinge, knot, x.values)
    if "categorical" in kinds:
        for label, column in categorical.items():
            levels = column.cat.remove_unused_categories().cat.categories
            codes = levels.get_indexer(sites[label])
            for code, level in enumerate(levels if len(levels) > 1 else []):
                yield f"{_format_label(label)} == {level}", functools.partial(np.equal, codes, code)


def _describe_covariate(column: pd.Series, training: pd.Series, knot_count: int) -> _Covariate:
    values = training.to_numpy(float)
    fractions = np.append(0.5, np.linspace(0, 1, knot_count + 2))
    quantiles = np.quantile(values, fractions, method="lower")
    centre, _, *knots, _ = _round_quantiles(quantiles)
    low, high = quantiles[1], quantiles[-1]
    return _Covariate(
        _format_label(column.name), column.to_numpy(float), low, high, centre, sorted(set(knots))
    )


def _round_quantiles(quantiles: np.ndarray) -> list[float]:
    """Round to the fewest significant digits that move no value noticeably, for a short label."""
    max_shift = _MAX_KNOT_SHIFT * np.diff(np.unique(quantiles)).min(initial=np.inf)
    # 17 digits represent any float exactly.
    roundings = ([float(f"{q:.{digits}g}") + 0.0 for q in quantiles] for digits in range(3, 18))
    return next(values for values in roundings if np.abs(values - quantiles).max() <= max_shift)


def _multiply_centred(x: _Covariate, y: _Covariate) -> np.ndarray:
    return (x.values - x.centre) * (y.values - y.centre)


def _compute_hinge(minuend: np.ndarray | float, subtrahend: np.ndarray | float) -> np.ndarray:
    return np.maximum(np.subtract(minuend, subtrahend), 0)


def _format_label(label: object) -> str:
    return label if isinstance(label, str) else f"x{label}"


def _format_offset(x: _Covariate, offset: float) -> str:
    return f"{x.name} {'+' if offset < 0 else '-'} {_format_number(abs(offset))}"


def _format_number(value: float) -> str:
    return repr(value).removesuffix(".0")
