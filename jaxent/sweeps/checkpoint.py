"""A directory of finished chunks, each of which records the identity of its sweep.

The strings in this module that name arrays, metadata and files belong to format version 1.
"""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxent.serialization import storage
from jaxent.sweeps.digests import hash_values
from jaxent.sweeps.frame import RowBlock, build_block, build_frame
from jaxent.sweeps.grid import Group, Setting
from jaxent.sweeps.program import Program
from jaxent.sweeps.results import Chunk
from jaxent.validation import require_type

_CHUNK_KIND, _SETTINGS_KIND, _FORMAT_VERSION = "sweep chunk", "sweep settings", 1
_COLUMN_PREFIX = "column/"

Identity: TypeAlias = Mapping[str, str]
"""A digest of each component that determines a sweep's results, keyed by its description."""


def compute_identity(
    settings: Mapping[str, Setting], programs: Sequence[Program | ValueError]
) -> Identity:
    """Hash everything that determines the results of a sweep."""
    grid = [
        (name, len(setting.labels), [(v.indices, v.stacked_leaves) for v in setting.variants])
        for name, setting in settings.items()
    ]
    # Static values are not hashed directly: they affect the results only through the programs.
    traced = [program if isinstance(program, Program) else None for program in programs]
    return {
        "settings or seeds": hash_values(grid),
        "function or static settings": hash_values(
            program and (program.digest, list(program.columns)) for program in traced
        ),
        "data": hash_values(program and program.constants for program in traced),
    }


def find_difference(identity: Identity, other: Identity) -> str | None:
    """Return the first component in which two identities differ, or None if they are equal."""
    return next((key for key in identity if identity[key] != other.get(key)), None)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The `directory` in which the sweep with this `identity` stores its settings and chunks."""

    directory: Path
    identity: Identity

    def load_chunks(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Yield each saved chunk, with the frame row of each of its grid points."""
        if self.directory.exists() and not self.directory.is_dir():
            raise ValueError(f"folder must be a directory, but {self.directory} is a file")
        for path in _list_chunk_files(self.directory):
            arrays, metadata = storage.load(path, _CHUNK_KIND, _FORMAT_VERSION)
            if component := find_difference(self.identity, metadata["identity"]):
                raise ValueError(
                    f"{self.directory} contains a different sweep: it differs in its {component}. "
                    "An upgrade of jaxent or JAX can also change the traced function. Pass another "
                    "folder; read_sweep can still read this one"
                )
            indices, rows = arrays.pop("members"), arrays.pop("rows")
            columns = {key.removeprefix(_COLUMN_PREFIX): array for key, array in arrays.items()}
            yield Chunk(metadata["group"], indices, columns), rows

    def save_chunk(self, chunk: Chunk, group: Group) -> None:
        """Write `chunk`, whose grid points belong to `group`, atomically."""
        rows, columns = build_block(group, chunk.indices, chunk.columns)
        arrays = {_COLUMN_PREFIX + name: np.asarray(column) for name, column in columns.items()}
        storage.save(
            self._build_path(f"chunk-{chunk.group_index}", chunk.indices),
            _CHUNK_KIND,
            _FORMAT_VERSION,
            {"members": chunk.indices, "rows": rows, **arrays},
            {"identity": self.identity, "group": chunk.group_index},
        )

    def save_settings(self, labels: Mapping[str, pd.Series], rejected: Sequence[RowBlock]) -> None:
        """Create the directory, and write each setting's `labels` and the `rejected` rows."""
        arrays = {f"refused/{index}": block.rows for index, block in enumerate(rejected)}
        json_labels: dict[str, list | None] = dict.fromkeys(labels)
        for name, series in labels.items():
            if pd.api.types.is_numeric_dtype(series):
                arrays[f"labels/{name}"] = series.to_numpy()
            else:
                json_labels[name] = [x if _is_json_scalar(x) else str(x) for x in series]
        self.directory.mkdir(parents=True, exist_ok=True)
        metadata = {"labels": json_labels, "refused": [block.columns for block in rejected]}
        path = self._build_path("settings")
        storage.save(path, _SETTINGS_KIND, _FORMAT_VERSION, arrays, metadata)

    def load_frame(self) -> pd.DataFrame:
        """Load the finished and the rejected grid points as a data frame."""
        path = self._build_path("settings")
        arrays, metadata = storage.load(path, _SETTINGS_KIND, _FORMAT_VERSION)
        labels = {
            name: pd.Series(arrays.get(f"labels/{name}", json_labels))
            for name, json_labels in metadata["labels"].items()
        }
        finished = [RowBlock(rows, chunk.columns) for chunk, rows in self.load_chunks()]
        rejected = [
            RowBlock(arrays[f"refused/{index}"], columns)
            for index, columns in enumerate(metadata["refused"])
        ]
        return build_frame(labels, finished + rejected)

    def _build_path(self, stem: str, *indices: np.ndarray) -> Path:
        """Name a file by a digest of the identity and `indices`, so that writers never collide."""
        digest = hash_values([sorted(self.identity.items()), *indices])
        return self.directory / f"{stem}-{digest[:16]}.npz"


def read_sweep(folder: storage.PathLike) -> pd.DataFrame:
    """Read the finished rows of a saved sweep.

    It does not need the swept function and computes nothing, so it can read a sweep that is still
    running, that was killed, or that another release of jaxent wrote.

    Args:
        folder: The directory that was passed to `sweep`.

    Returns:
        The finished rows, with the columns that `sweep` returns.

    Raises:
        ValueError: `folder` contains no finished chunk, or a damaged one.

    Example:
        >>> import tempfile
        >>> import jaxent
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     _ = jaxent.sweep(lambda x: 2 * x, {"x": [1.0, 2.0]}, folder=directory)
        ...     jaxent.read_sweep(directory)["value"].tolist()
        [2.0, 4.0]
    """
    directory = validate_directory(folder)
    if not (paths := _list_chunk_files(directory)):
        raise ValueError(f"{folder} is not a directory with finished chunks of a sweep")
    _, metadata = storage.load(paths[0], _CHUNK_KIND, _FORMAT_VERSION)
    return Checkpoint(directory, metadata["identity"]).load_frame()


def validate_directory(path: storage.PathLike) -> Path:
    """Convert the public argument `folder` to a `Path`."""
    require_type(path, "folder", (str, os.PathLike), "the path of a directory")
    return Path(path)


def _list_chunk_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("chunk-*.npz"))


def _is_json_scalar(label: object) -> bool:
    return label is None or isinstance(label, str | int | float | np.integer | np.bool_)
