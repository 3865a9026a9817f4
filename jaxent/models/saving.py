"""Saves and loads results, without pickle. `serialization/schema.toml` lists what is stored."""

import os
from typing import Any

from jaxent.driver.status import Status, StatusArray, wrap_statuses
from jaxent.execution.precision import require_concrete
from jaxent.serialization import storage
from jaxent.serialization.codec import Codec, translate_decode_errors
from jaxent.serialization.labels import decode_labels, encode_labels

_FILE_KIND = "result"
_FORMAT_VERSION = 1


def save(result: object, path: storage.PathLike) -> None:
    """Write a result to one file, as an `.npz` archive of arrays with a JSON header.

    The write is atomic: if it fails, any existing file at `path` is unchanged.

    Args:
        result: A jaxent result, such as a `Solution`, `Table`, `Weights` or `Rate`. Its pandas
            labels are saved too.
        path: The file to write. No suffix is added, and the directory must exist.

    Raises:
        ValueError: `result` is not a jaxent result, is traced, or contains labels of a type that
            cannot be saved without pickle; or `path` is not a valid destination.
        OSError: The operating system rejected the write.

    Example:
        >>> import pathlib, tempfile
        >>> import jaxent
        >>> result = jaxent.ipf([[1, 1], [1, 1]], {0: [2, 6]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "table.npz")
        ...     jaxent.save(result, path)
        ...     path.exists()
        True
    """
    codec = _ResultCodec()
    if codec.find_class(type(result)) is None:
        raise ValueError(f"save takes a jaxent result and then a path, not {type(result).__name__}")
    require_concrete(result, "result")
    path = _validate_path(path)
    tree = codec.encode(result)
    storage.save(path, _FILE_KIND, _FORMAT_VERSION, codec.arrays, {"tree": tree})


def load(path: storage.PathLike) -> Any:
    """Read a result that `save` wrote. No code from the file is executed.

    Args:
        path: The file to read.

    Returns:
        An object of the class that was saved. Its arrays are NumPy arrays.

    Raises:
        ValueError: The file is damaged, does not contain a result, or comes from a newer jaxent.
        OSError: The file cannot be opened.

    Example:
        >>> import pathlib, tempfile
        >>> import jaxent
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "table.npz")
        ...     jaxent.save(jaxent.ipf([[1, 1], [1, 1]], {0: [2, 6]}), path)
        ...     jaxent.load(path).table.round(3).tolist()
        [[1.0, 1.0], [3.0, 3.0]]
    """
    arrays, metadata = storage.load(_validate_path(path), _FILE_KIND, _FORMAT_VERSION)
    with translate_decode_errors(path):
        return _ResultCodec(arrays).decode(metadata["tree"])


def _validate_path(path: storage.PathLike) -> str:
    try:
        return os.fsdecode(path)
    except TypeError:
        raise ValueError(f"path must be a string or a Path, not {type(path).__name__}") from None


class _ResultCodec(Codec):
    """Extends `Codec` with statuses, classifiers and pandas labels."""

    file_format = "result"

    def encode(self, value: Any) -> Any:
        if isinstance(value, Status):
            return ["status", value.name]
        if isinstance(value, StatusArray):
            return ["statuses", super().encode(value)]
        if (entry := self.find_class(type(value))) and entry.names["result"] == "classifier":
            # scikit-learn's conventions fix the names of an estimator's public attributes.
            attributes = {key: item for key, item in vars(value).items() if not key.startswith("_")}
            return ["classifier", self.encode(attributes)]
        return super().encode(value)

    def encode_other(self, value: object) -> list:
        kind, parts = encode_labels(value)
        return ["labels", [kind, self.encode_each(parts)]]

    def decode_other(self, node: Any) -> Any:
        match node:
            case ["status", name]:
                return Status[name]
            case ["statuses", codes]:
                return wrap_statuses(self.decode(codes))
            case ["classifier", attributes]:
                classifier = self.build_object("classifier", {})
                vars(classifier).update(self.decode(attributes))
                return classifier
            case ["labels", [kind, parts]]:
                return decode_labels(kind, self.decode_each(parts))
        return super().decode_other(node)
