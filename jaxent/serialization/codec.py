"""Encoding of nested records and arrays as a JSON tree plus named arrays, for `storage`."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import jax
import numpy as np

from jaxent.serialization import registry
from jaxent.serialization.registry import StoredType
from jaxent.serialization.storage import PathLike

_DECODE_ERRORS = (AttributeError, ImportError, LookupError, RecursionError, TypeError, ValueError)


class UnknownClassError(ValueError):
    """A file needs one of the user's classes, which has not been imported."""


class Codec:
    """Encodes and decodes one file's tree. It builds only the classes in `schema.toml`.

    Attributes:
        file_format: The key of the schema's `names` for this kind of file.
        arrays: The arrays that the encoded tree refers to.
    """

    file_format: ClassVar[str]

    def __init__(self, arrays: dict[str, np.ndarray] | None = None) -> None:
        self.arrays = {} if arrays is None else arrays

    def find_class(self, cls: type) -> StoredType | None:
        """Return the schema's entry for `cls`, if this format can contain it."""
        entry = registry.find_by_class(cls)
        return entry if entry and self.file_format in entry.names else None

    def build_object(self, name: str, fields: dict[str, Any]) -> Any:
        """Build the object that a file stores under the class name `name`."""
        if not (entry := registry.find_by_name(self.file_format, name)):
            raise ValueError(f"unknown class {name!r}")
        return entry.build(fields)

    def encode_other(self, value: object) -> list:
        """Encode a value of a type that `encode` does not support. Subclasses override this."""
        raise ValueError(f"cannot save a {type(value).__name__} without pickling it")

    def decode_other(self, node: Any) -> Any:
        """Invert `encode_other`."""
        raise ValueError(f"unknown entry {str(node)[:40]}")

    def encode(self, value: object) -> Any:
        """Encode `value` as a JSON scalar or `[tag, content]`, and add its arrays to `arrays`."""
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            array = np.asarray(value)
            if array.dtype.hasobject:
                return ["objects", [array.shape, self.encode_each(array.flat)]]
            key = str(len(self.arrays))
            self.arrays[key] = array
            return ["scalar" if isinstance(value, np.generic) else "array", key]
        if value is None or isinstance(value, str | int | float):
            return value
        if entry := self.find_class(type(value)):
            fields = {name: self.encode(item) for name, item in entry.get_fields(value).items()}
            return ["class", [entry.names[self.file_format], fields]]
        if isinstance(value, tuple | list):
            return ["tuple" if isinstance(value, tuple) else "list", self.encode_each(value)]
        if isinstance(value, dict):
            return ["dict", [self.encode_each(value), self.encode_each(value.values())]]
        return self.encode_other(value)

    def decode(self, node: Any) -> Any:
        """Invert `encode`. JAX arrays are restored as NumPy arrays."""
        match node:
            case None | str() | int() | float():
                return node
            case ["array", key]:
                return self.arrays[key]
            case ["scalar", key]:
                return self.arrays[key][()]
            case ["objects", [shape, items]]:
                return np.fromiter(self.decode_each(items), object).reshape(shape)
            case ["tuple", items]:
                return tuple(self.decode_each(items))
            case ["list", items]:
                return self.decode_each(items)
            case ["dict", [keys, values]]:
                return dict(zip(self.decode_each(keys), self.decode_each(values), strict=True))
            case ["class", [name, fields]]:
                return self.build_object(name, {f: self.decode(v) for f, v in fields.items()})
        return self.decode_other(node)

    def encode_each(self, values: Iterable[object]) -> list:
        """Encode each of `values`."""
        return [self.encode(value) for value in values]

    def decode_each(self, nodes: Iterable[Any]) -> list:
        """Decode each of `nodes`."""
        return [self.decode(node) for node in nodes]


@contextlib.contextmanager
def translate_decode_errors(path: PathLike) -> Iterator[None]:
    """Convert any exception from decoding a malformed tree to a `ValueError` that names `path`."""
    try:
        yield
    except UnknownClassError as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from None
    except _DECODE_ERRORS as error:
        raise ValueError(f"{path} is damaged, or was saved by a newer jaxent: {error!r}") from None
