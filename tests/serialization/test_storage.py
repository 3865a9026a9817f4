import os
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as npst

from jaxent.serialization import storage


@given(npst.arrays(npst.scalar_dtypes(), npst.array_shapes(min_dims=0, min_side=0)))
def test_round_trip_is_exact_and_adds_no_suffix(tmp_path_factory, array):
    path = tmp_path_factory.mktemp("saved") / "model.bin"
    storage.save(path, "model", 1, {"file": array, "jaxent": ["é"]}, {"n": np.int64(2**60 + 1)})
    arrays, metadata = storage.load(path, "model", 1)
    np.testing.assert_array_equal(arrays["file"], array, strict=True)
    assert arrays["jaxent"].tolist() == ["é"]
    assert metadata == {"n": 2**60 + 1}
    assert os.listdir(path.parent) == ["model.bin"]


def test_failed_write_preserves_old_file_and_removes_temporary_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def write_and_interrupt():
        with storage.write_atomically(path) as temporary:
            temporary.write_text("partial")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["out.csv"]


def test_write_preserves_permissions_and_follows_symlinks(tmp_path):
    path, reference, link = tmp_path / "new", tmp_path / "reference", tmp_path / "link"
    reference.touch()
    storage.save(path, "model", 1, {})
    assert path.stat().st_mode == reference.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    storage.save(link, "model", 1, {}, {"second": True})
    assert path.stat().st_mode & 0o777 == 0o600
    assert storage.load(path, "model", 1)[1] == {"second": True}


def test_invalid_content_or_destination_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="'x': it contains Python objects"):
        storage.save(tmp_path / "a", "model", 1, {"x": [object()]})
    with pytest.raises(ValueError, match="set is not JSON-serialisable"):
        storage.save(tmp_path / "a", "model", 1, {}, {"x": {1}})
    with pytest.raises(ValueError, match="no directory"):
        storage.save(tmp_path / "b" / "a", "model", 1, {})
    with pytest.raises(ValueError, match="not a regular file"):
        storage.save(tmp_path, "model", 1, {})
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("kind", "version", "message"),
    [("sweep", 2, "'model', not a 'sweep'"), ("model", 1, "newer"), ("model", 3, "older")],
)
def test_different_kind_or_version_is_rejected(tmp_path, kind, version, message):
    storage.save(tmp_path / "a", "model", 2, {})
    with pytest.raises(ValueError, match=message):
        storage.load(tmp_path / "a", kind, version)


def test_truncated_foreign_and_pickled_files_are_rejected(tmp_path):
    path = tmp_path / "a.npz"
    storage.save(path, "model", 1, {"x": np.arange(9)})
    content = path.read_bytes()
    for length in range(0, len(content), 37):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            storage.load(path, "model", 1)
    np.savez(path, x=np.arange(9))
    with pytest.raises(ValueError, match="not a file that jaxent saved"):
        storage.load(path, "model", 1)
    with pytest.raises(ValueError, match="limit of 10 bytes"):
        storage.read_arrays(path, max_bytes=10)
    np.savez(path, jaxent=np.array([{}]))
    with pytest.raises(ValueError, match="non-object arrays"):
        storage.load(path, "model", 1)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing/out.csv", "there is no"), (".", "not a regular file"), ("x" * 300, "too long")],
    ids=["missing directory", "directory", "long name"],
)
def test_require_writable_names_path_and_cause(tmp_path, name, cause):
    with pytest.raises(ValueError, match=f"{re.escape(str(tmp_path / name))}: .*{cause}"):
        storage.require_writable(tmp_path / name)
    assert not os.listdir(tmp_path)


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs a directory root cannot write")
def test_unwritable_directory_is_reported_by_destination_path():
    with pytest.raises(ValueError, match=r"Cannot write /proc/out\.csv: "):
        storage.require_writable("/proc/out.csv")
    with pytest.raises(OSError, match=r"/proc/out\.csv"):
        storage.save("/proc/out.csv", "model", 1, {})


def test_require_writable_changes_nothing(tmp_path):
    (tmp_path / "old").write_text("content")
    storage.require_writable(tmp_path / "old")
    storage.require_writable(tmp_path / "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "content"}


def test_temporary_file_is_removed_only_after_its_writer_dies(tmp_path):
    path = tmp_path / "out.npz"
    (tmp_path / ".jaxent-notes").touch()
    program = (
        "import sys; from jaxent.serialization import storage\n"
        "with storage.write_atomically(sys.argv[1]) as temporary:\n"
        "    print(temporary, flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", program, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        temporary = writer.stdout.readline().strip()
        storage.save(path, "model", 1, {})
        assert os.path.exists(temporary)
        writer.kill()
    storage.save(path, "model", 1, {})
    assert sorted(os.listdir(tmp_path)) == [".jaxent-notes", "out.npz"]


def test_writer_in_same_process_keeps_its_temporary_file(tmp_path):
    with storage.write_atomically(tmp_path / "out") as temporary:
        temporary.write_text("outer")
        storage.save(tmp_path / "out", "model", 1, {})
    assert (tmp_path / "out").read_text() == "outer"
