"""Configuration of JAX's persistent compilation cache for the command line."""

import contextlib
import glob
import os
import re
import stat
import sys
import warnings
from pathlib import Path
from typing import Any

import platformdirs

from jaxent.cli.printing import print_note

_MAX_CACHE_BYTES = 256 * 2**20
_DIRECTORY_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
# JAX reports a cache failure as a plain `UserWarning`, so only its text identifies the module.
_CACHE_WARNING = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


def configure_compilation_cache() -> None:
    """Enable the cache, if only this user can write to it. Call this before importing JAX."""
    requested_path = os.environ.get(_DIRECTORY_VARIABLE)
    if requested_path is not None and (not requested_path or "://" in requested_path):
        return  # The user disabled the cache, or chose remote storage.
    os.environ.pop(_DIRECTORY_VARIABLE, None)
    directory = Path(
        os.path.realpath(requested_path or platformdirs.user_cache_path("jaxent") / "compiled")
    )
    try:
        for path in (*reversed(directory.parents), directory):
            if not path.is_dir():
                path.mkdir(mode=0o700, exist_ok=True)
            # JAX executes the entries, and a writer of any ancestor could replace the directory.
            if _is_writable_by_others(path, is_ancestor=path != directory):
                print_note(f"The compilation cache is disabled: other users can write to {path}.")
                return
        _add_missing_access_times(directory)
    except OSError:
        return
    os.environ[_DIRECTORY_VARIABLE] = str(directory)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if os.access(directory, os.W_OK):
        # With any size limit, JAX locks the directory for each read and write. A requested
        # directory may contain other programs' entries, which jaxent must not evict.
        max_bytes = sys.maxsize if requested_path else _MAX_CACHE_BYTES
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(max_bytes))
    _install_warning_handler(directory)


def _is_writable_by_others(path: Path, *, is_ancestor: bool) -> bool:
    """Return True if a user other than the current one or root can replace files in `path`."""
    if sys.platform == "win32":
        return False
    status = path.stat()
    if status.st_uid not in (0, os.geteuid()):
        return True
    write_bits = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if is_ancestor and status.st_mode & stat.S_ISVTX:
        return False
    if is_ancestor and write_bits == stat.S_IWGRP:
        # Systems that give each user a private group default to a umask of 002.
        with contextlib.suppress(KeyError):
            return path.group() != path.owner()
    return bool(write_bits)


def _add_missing_access_times(directory: Path) -> None:
    """Create the `-atime` file of each entry without one: JAX cannot write while one is missing.

    A killed writer leaves such an entry, and so does a program with no cache size limit.
    """
    names = set(os.listdir(directory))
    expected = {name.removesuffix("-cache") + "-atime" for name in names if name.endswith("-cache")}
    for name in expected - names:
        with contextlib.suppress(OSError):
            (directory / name).touch()


def _install_warning_handler(directory: Path) -> None:
    """Handle JAX's cache warnings, and remove unreadable entries so that JAX rewrites them.

    JAX recompiles after a failed read, but never overwrites an entry. Its warning names only the
    module, so all of that module's entries are removed.
    """
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not (match := re.match(_CACHE_WARNING, str(message))):
            show_other_warning(message, *arguments, **keywords)
        elif match[1] == "reading":
            for path in directory.glob(f"{glob.escape(match[2])}-*-cache"):
                with contextlib.suppress(OSError):
                    path.unlink()
                    path.with_name(path.name.removesuffix("-cache") + "-atime").unlink()

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = show_warning
