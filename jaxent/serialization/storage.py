"""Atomic writes, and versioned `.npz` archives that never use pickle."""

import contextlib
import json
import os
import re
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np
from numpy.typing import ArrayLike

from jaxent.validation import require_type

PathLike = str | os.PathLike[str]

_HEADER_KEY = "jaxent"
_ARRAY_PREFIX = "arrays/"
_TEMPORARY_NAME = re.compile(r"(?P<stem>\.jaxent-[0-9a-f]{16})(-lock|\.[^.]*)?")


def require_path(path: object, argument_name: str = "path") -> None:
    """Raise a `TypeError` unless `path` is a string or an `os.PathLike`."""
    require_type(path, argument_name, (str, os.PathLike), "a str or a Path")


def require_writable(path: PathLike) -> None:
    """Check that `write_atomically(path)` can succeed, without creating or changing `path`.

    Like a write, it removes the temporary files that killed writers left in the same directory.

    Raises:
        ValueError: `path` cannot be written. The message names `path` and the cause.
    """
    try:
        with _create_temporary_file(path):
            pass
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and is removed if not.

    The temporary path has the destination's suffix, for writers that choose a format by it. A file
    that is replaced keeps its permissions, and a symbolic link is written through. The temporary
    files that killed writers left in the same directory are removed first.

    Raises:
        ValueError: The destination's directory is missing, or it is not a regular file.
        OSError: The operating system rejected the write. Its `filename` is `path`.
    """
    require_path(path)
    destination = Path(os.path.realpath(path))
    with _create_temporary_file(path) as temporary_path:
        yield temporary_path
        _flush_to_disk(temporary_path, os.O_RDWR)
        temporary_path.replace(destination)
    # Makes the rename durable too. Some systems cannot sync a directory.
    with contextlib.suppress(OSError):
        _flush_to_disk(destination.parent, os.O_RDONLY)


def save(
    path: PathLike,
    kind: str,
    version: int,
    arrays: Mapping[str, ArrayLike],
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write arrays and a JSON header as one `.npz` archive, atomically, at exactly `path`.

    Args:
        path: The output file. No suffix is added.
        kind: The type of content, such as `"monitor checkpoint"`.
        version: The version of the format for `kind`.
        arrays: Arrays of numbers, text or times, by name.
        metadata: JSON-serialisable values. NumPy values are converted to Python values.

    Raises:
        ValueError: An array contains Python objects, or `metadata` is not JSON-serialisable.
    """
    header = {"kind": kind, "version": version, "metadata": dict(metadata or {})}
    entries: dict[str, Any] = {_HEADER_KEY: np.bytes_(json.dumps(header, default=_to_json_value))}
    for name, values in arrays.items():
        array = entries[_ARRAY_PREFIX + name] = np.asarray(values)
        if array.dtype.hasobject:
            raise ValueError(f"Cannot save the array {name!r}: it contains Python objects.")
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, **entries)


def load(path: PathLike, kind: str, version: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Read the arrays and the metadata that `save` wrote.

    Raises:
        ValueError: The file is damaged, or has a different `kind` or `version`.
    """
    return load_versioned(path, kind, range(version, version + 1))[1:]


def load_versioned(
    path: PathLike, kind: str, versions: range
) -> tuple[int, dict[str, np.ndarray], dict[str, Any]]:
    """Read a file that has any of `versions`, and return that version before what `load` does."""
    entries = read_arrays(path)
    try:
        header = json.loads(entries.pop(_HEADER_KEY).item())
        saved_kind, saved_version = header["kind"], int(header["version"])
        metadata = header["metadata"]
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is not a file that jaxent saved.") from None
    if saved_kind != kind:
        raise ValueError(f"{path} contains a saved {saved_kind!r}, not a {kind!r}.")
    if saved_version not in versions:
        version = versions[-1]
        required_release = "a newer" if saved_version > version else "an older"
        raise ValueError(
            f"{path} has format version {saved_version}, and this jaxent reads version {version}. "
            f"Open it with {required_release} jaxent."
        )
    arrays = {name.removeprefix(_ARRAY_PREFIX): array for name, array in entries.items()}
    return saved_version, arrays, metadata


def read_arrays(path: PathLike, max_bytes: float = np.inf) -> dict[str, np.ndarray]:
    """Read every array of an `.npz` archive, with pickle disabled.

    Raises:
        ValueError: The file is not a valid archive, or exceeds `max_bytes` when decompressed.
    """
    require_path(path)
    with open(path, "rb") as file:
        try:
            if measure_uncompressed_size(file) <= max_bytes:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    return {name: np.asarray(archive[name]) for name in archive.files}
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as e:
            raise ValueError(
                f"{path} is truncated, damaged or not an .npz archive of non-object arrays: {e}"
            ) from None
    raise ValueError(f"{path} is above the limit of {max_bytes:,} bytes, uncompressed.")


def measure_uncompressed_size(file: BinaryIO) -> int:
    """Return the total size in bytes of a zip archive's entries, without decompressing them."""
    with zipfile.ZipFile(file) as archive:
        return sum(entry.file_size for entry in archive.infolist())


@contextlib.contextmanager
def _create_temporary_file(path: PathLike) -> Iterator[Path]:
    """Yield a new, locked file in the directory of `path`, and remove it on exit."""
    destination = Path(os.path.realpath(path))
    if not destination.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no directory {destination.parent}.")
    if os.path.exists(path) and not destination.is_file():
        raise ValueError(f"Cannot write {path}: it is not a regular file.")
    _remove_orphaned_files(destination.parent)
    stem = destination.with_name(f".jaxent-{secrets.token_hex(8)}")
    temporary_path = Path(f"{stem}{Path(path).suffix}")
    try:
        with _lock_temporary_file(stem, blocking=True):
            temporary_path.touch(exist_ok=False)
            try:
                if destination.exists():
                    shutil.copymode(destination, temporary_path)
                    # Fails if the destination is read-only.
                    temporary_path.open("r+b").close()
                yield temporary_path
            finally:
                temporary_path.unlink(missing_ok=True)
    except OSError as error:
        if error.errno and str(error.filename or stem).startswith(str(stem)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


@contextlib.contextmanager
def _lock_temporary_file(stem: Path, *, blocking: bool) -> Iterator[None]:
    """Hold the lock that marks a writer as alive. The system releases it if the process dies."""
    lock_path = Path(f"{stem}-lock")
    # Raises the system's own error if the directory is not writable.
    lock_path.touch()
    with filelock.FileLock(lock_path, blocking=blocking):
        try:
            yield
        finally:
            # Windows cannot unlink an open file; there FileLock unlinks it on release.
            with contextlib.suppress(OSError):
                lock_path.unlink()


def _remove_orphaned_files(directory: Path) -> None:
    """Remove the temporary files in `directory` whose lock no writer holds."""
    for path in directory.glob(".jaxent-*"):
        if match := _TEMPORARY_NAME.fullmatch(path.name):
            # A live writer's file raises filelock.Timeout, and another user's PermissionError.
            with (
                contextlib.suppress(OSError),
                _lock_temporary_file(directory / match["stem"], blocking=False),
            ):
                path.unlink()


def _to_json_value(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise ValueError(f"Cannot save {value!r}: {type(value).__name__} is not JSON-serialisable.")


def _flush_to_disk(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
