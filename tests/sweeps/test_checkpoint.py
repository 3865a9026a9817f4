from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxent
from jaxent.pytree import Record
from jaxent.serialization import registry, storage
from jaxent.sweeps.checkpoint import compute_identity
from jaxent.sweeps.grid import read_grid

STORED = Path(__file__).parent / "stored" / "version-1"
GRID = {"x": [0.5, 1.5, 2.5], "scale": [2, 3]}


def scale_value(x, scale):
    if scale is None:
        raise ValueError("no scale")
    return x * float(scale)


def test_version_1_directory_loads():
    frame = jaxent.read_sweep(STORED)
    assert list(frame.columns) == ["x", "scale", "value", "status", "success", "message"]
    assert list(frame.x) == [0.5] * 3 + [1.5] * 2 + [2.5] * 3
    assert list(frame.scale) == ["low", "high", "none", "low", "none", "low", "high", "none"]
    assert list(frame.value.dropna()) == [1, 1.5, 3, 5, 7.5]
    assert set(frame.message[~frame.success]) == {"no scale"}


def test_resume_computes_only_missing_chunks(tmp_path):
    full_frame = jaxent.sweep(scale_value, GRID, folder=tmp_path, chunk_size=1)
    deleted_path, *remaining_paths = sorted(tmp_path.glob("chunk-*"))
    partial_frame = full_frame.drop(storage.read_arrays(deleted_path)["arrays/rows"]).reset_index(
        drop=True
    )
    deleted_path.unlink()
    inodes = [path.stat().st_ino for path in remaining_paths]
    assert jaxent.read_sweep(tmp_path).equals(partial_frame)
    assert jaxent.sweep(scale_value, GRID, folder=tmp_path).equals(full_frame)
    assert [path.stat().st_ino for path in remaining_paths] == inodes


def test_read_sweep_equals_returned_frame(tmp_path):
    def evaluate(x, option, penalty, seed):
        return {"row": jnp.arange(3) * x + seed, "sum": scale_value(x, option) + penalty.ridge}

    grid = {
        "x": [0.5, np.nan],
        "option": [None, "2", np.int64(3), True],
        "penalty": [jaxent.L2(0.1), jaxent.L2(1.0)],
    }
    frame = jaxent.sweep(evaluate, grid, seeds=2, folder=tmp_path, chunk_size=4)
    assert set(frame.status) == {"CONVERGED", "INVALID", "FAILED"}
    pd.testing.assert_frame_equal(jaxent.read_sweep(tmp_path), frame)


def test_missing_directory_error_names_path(tmp_path):
    with pytest.raises(ValueError, match="nowhere is not a directory with finished chunks"):
        jaxent.read_sweep(tmp_path / "nowhere")
    with pytest.raises(TypeError, match="folder must be the path"):
        jaxent.read_sweep(None)


@pytest.mark.parametrize(
    ("changes", "component"),
    [
        ({"xs": [1.0, 2.5]}, "settings or seeds"),
        ({"seeds": 3}, "settings or seeds"),
        ({"power": 3}, "function or static settings"),
        ({"shift": 1e-15}, "function or static settings"),
        ({"data": np.arange(1.0, 51)}, "data"),
    ],
)
def test_different_sweep_raises_and_preserves_directory(tmp_path, changes, component):
    def run_sweep(xs=(1.0, 2.0), seeds=2, power=2, shift=0.0, data=np.arange(50.0)):  # noqa: B008
        def evaluate(x, power, seed):
            return jnp.dot(data, data * x) ** power + shift + seed

        return jaxent.sweep(evaluate, {"x": xs, "power": [power]}, seeds=seeds, folder=tmp_path)

    first = run_sweep()
    saved = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"different sweep: it differs in its {component}"):
        run_sweep(**changes)
    assert run_sweep().equals(first)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == saved


def test_damaged_or_newer_chunk_raises(tmp_path):
    path = tmp_path / "chunk-0-a.npz"
    path.write_bytes(b"PK")
    with pytest.raises(ValueError, match=r"chunk-0-a\.npz is truncated"):
        jaxent.sweep(scale_value, GRID, folder=tmp_path)
    storage.save(path, "sweep chunk", 2, {})
    with pytest.raises(ValueError, match="newer jaxent"):
        jaxent.sweep(scale_value, GRID, folder=tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        jaxent.sweep(scale_value, GRID, folder=path)


def test_settings_digest_matches_version_1():
    grid = {"x": [0.5, 1.5, 2.5], "scale": {"low": 2, "high": 3, "none": None}}
    _, metadata = storage.load(next(STORED.glob("chunk-*")), "sweep chunk", 1)
    identity = compute_identity(read_grid(grid, None, ()), [])
    assert identity.keys() == metadata["identity"].keys()
    assert identity["settings or seeds"] == metadata["identity"]["settings or seeds"]


def test_sweep_resumes_after_jitted_function_is_renamed(tmp_path):
    def run_sweep(name):
        def evaluate(x):
            return jnp.sin(x)

        evaluate.__name__ = evaluate.__qualname__ = evaluate.__module__ = name
        return jaxent.sweep(jax.jit(evaluate), {"x": [1.0, 2.0]}, folder=tmp_path)

    frame = run_sweep("old_name")
    paths = set(tmp_path.iterdir())
    assert run_sweep("new_name").equals(frame)
    assert set(tmp_path.iterdir()) == paths


def test_record_columns_have_schema_names(monkeypatch):
    class Renamed(Record):
        attribute: jax.Array

    entry = registry.StoredType(f"{__name__}:{Renamed.__qualname__}", {}, {"stored": "attribute"})
    monkeypatch.setattr(registry, "list_stored_types", lambda: [entry])
    frame = jaxent.sweep(lambda x: Renamed(2 * x), {"x": [1.0]})
    assert list(frame.columns) == ["x", "stored", "status", "success"]
