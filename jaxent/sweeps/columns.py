"""Flattens the return value of a swept function into named columns and a status."""

from collections.abc import Collection, Iterator, Mapping
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxent.driver.status import Status, StatusArray, is_success
from jaxent.fitting.solution import Solution
from jaxent.pytree import Record
from jaxent.serialization.registry import find_by_class
from jaxent.typing import Array, Scalar

STATUS_NAMES = (*(status.name for status in Status), "FAILED")
FAILED = len(Status)
"""The status code of a grid point that has a NaN result although no fit failed."""

_COLUMN_TYPES = jax.Array | Status | StatusArray


def extract_columns(
    result: object, fit_status: Scalar, undefined_names: Collection[str]
) -> dict[str, Array]:
    """Return the columns of one grid point. A `status` in `result` overrides `fit_status`.

    A NaN in a scalar column is a failure, unless the column is in `undefined_names`.
    """
    columns = dict(_flatten_result(result, ""))
    status = jnp.max(columns.pop("status", cast(Array, fit_status)), initial=0)
    if not jnp.issubdtype(status.dtype, jnp.integer):
        raise TypeError(f"a result named 'status' must be a jaxent.Status, not {status.dtype}")
    defined_values = (value for name, value in columns.items() if name not in undefined_names)
    has_nan = jnp.array([jnp.isnan(value) for value in defined_values if not value.ndim]).any()
    status = jnp.where(has_nan & is_success(status), FAILED, jnp.minimum(status, FAILED))
    return {**columns, "status": status.astype(jnp.int8)}


def _flatten_result(result: object, name: str) -> Iterator[tuple[str, Array]]:
    """Yield each array in `result`, named by its dotted path after the prefix `name`."""
    if (fields := _get_fields(result)) is not None:
        for key, value in fields.items():
            yield from _flatten_result(value, f"{name}.{key}" if name else str(key))
    elif isinstance(result, jax.Array | np.ndarray | np.generic | int | float):
        yield name or "value", jnp.asarray(result)
    elif hasattr(result, "to_numpy"):
        # An eager call returns pandas objects where a traced call returns arrays.
        yield from _flatten_result(result.to_numpy(), name)
    elif result is not None or not name:
        raise TypeError(
            "the swept function must return a number, an array, a result such as that of fit, or "
            f"a dictionary of those; {name or 'its result'} is a {type(result).__name__}"
        )


def _get_fields(result: object) -> Mapping[str, object] | None:
    """Return the named children of a container, or None if `result` is not a container."""
    if isinstance(result, Solution):
        masses = "probs" if result.problem.family.is_normalised else "x"
        names = (masses, "params", "entropy", "divergence", "steps", "residual", "status")
        return {name: getattr(result, name) for name in names}
    if isinstance(result, Record):
        # Column names are saved in checkpoints, so prefer the schema's names, which never change.
        stored_type = find_by_class(type(result))
        fields = stored_type.get_fields(result) if stored_type else vars(result)
        return {name: value for name, value in fields.items() if isinstance(value, _COLUMN_TYPES)}
    if hasattr(result, "_asdict"):
        return result._asdict()
    return result if isinstance(result, Mapping) else None
