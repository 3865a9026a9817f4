"""The registry of stored types, which `schema.toml` describes."""

import functools
import pkgutil
import tomllib
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any, NamedTuple


class StoredType(NamedTuple):
    """How one class is stored.

    Attributes:
        target: The class, or a function that migrates an older form, as `module:name`.
        names: Its name in each file format that can contain it.
        fields: The attribute, or the function's parameter, for each stored field.
    """

    target: str
    names: Mapping[str, str]
    fields: Mapping[str, str]

    def resolve(self) -> Callable[..., Any]:
        """Import and return the class or function that `target` names."""
        return pkgutil.resolve_name(self.target)

    def get_fields(self, value: object) -> dict[str, Any]:
        """Return the attributes of `value` under their stored names."""
        return {stored: getattr(value, attribute) for stored, attribute in self.fields.items()}

    def build(self, fields: Mapping[str, Any]) -> Any:
        """Invert `get_fields`. A field that the file lacks takes its default."""
        return self.resolve()(**{self.fields[stored]: value for stored, value in fields.items()})


@functools.cache
def list_stored_types() -> list[StoredType]:
    """Read the entries of `schema.toml`."""
    schema = tomllib.loads((resources.files(__package__) / "schema.toml").read_text("utf-8"))
    return [
        StoredType(target, entry.get("names", {}), entry.get("fields", {}))
        for target, entry in schema.items()
    ]


def find_by_class(cls: type) -> StoredType | None:
    """Return the entry of exactly this class, if it has one."""
    target = f"{cls.__module__}:{cls.__qualname__}"
    return next((entry for entry in list_stored_types() if entry.target == target), None)


def find_by_name(file_format: str, name: str) -> StoredType | None:
    """Return the entry that `file_format` calls `name`, if there is one."""
    return next((e for e in list_stored_types() if e.names.get(file_format) == name), None)
