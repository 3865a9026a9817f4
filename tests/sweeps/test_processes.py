import contextlib
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from jaxent.serialization import storage
from tests.sweeps import worker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LOOPBACK = ("0100007F:", "0000000000000000FFFF00000100007F:")


@pytest.fixture(scope="module")
def expected():
    return worker.run_sweep(chunk_size=8)


def run_workers(*commands, platforms="cpu"):
    # The coordinator must be reached directly, not through any proxy.
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": platforms, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with contextlib.ExitStack() as stack:
        children = []
        for arguments in commands:
            command = [sys.executable, worker.__file__, *map(str, arguments)]
            children.append(stack.enter_context(subprocess.Popen(command, env=environment)))
            stack.callback(children[-1].kill)
        return [child.wait(600) for child in children]


def load_saved_indices(directory):
    chunks = sorted(directory.glob("chunks-*/chunk-*.npz"))
    return [storage.load(path, "sweep chunk", 1)[0]["members"] for path in chunks]


def assert_each_saved_once(directory):
    assert sorted(np.concatenate(load_saved_indices(directory))) == list(
        range(worker.GRID_POINT_COUNT)
    )


def assert_results_equal(results, expected):
    np.testing.assert_array_equal(results["draw"], expected.draw)
    np.testing.assert_array_equal(results["status"], expected.status.cat.codes)
    np.testing.assert_allclose(results["entropy"], expected.entropy, atol=1e-9)
    assert {"CONVERGED", "INFEASIBLE"} <= set(expected.status)


@pytest.mark.slow
def test_four_devices_match_one_device(tmp_path, expected):
    assert run_workers(["devices", tmp_path]) == [0]
    assert_results_equal(np.load(tmp_path / "0.npz"), expected)
    assert max(map(len, load_saved_indices(tmp_path))) > 3 * 8


@pytest.mark.slow
def test_two_processes_match_one_and_listen_on_loopback_only(tmp_path, expected):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    assert run_workers(*(["processes", tmp_path, rank, port] for rank in range(2))) == [0, 0]
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in range(2))
    for results in (first, second):
        assert_results_equal(results, expected)
        assert all(address.startswith(LOOPBACK) for address in results["listening"])
        assert "runs a different sweep" in str(results["different"])
    assert len(first["listening"]) > 0
    assert "failed in process 1: ValueError" in str(first["failed"])
    assert list((tmp_path / "chunks-1").iterdir())
    assert_each_saved_once(tmp_path)


@pytest.mark.slow
def test_killed_sweep_resumes_without_lost_or_repeated_points(tmp_path, expected):
    assert run_workers(["killed", tmp_path], platforms="") == [-signal.SIGKILL]
    assert 0 < sum(map(len, load_saved_indices(tmp_path))) < worker.GRID_POINT_COUNT
    frame = worker.run_sweep(folder=tmp_path / "chunks-0", chunk_size=8)
    assert_results_equal({**frame, "status": frame.status.cat.codes}, expected)
    assert_each_saved_once(tmp_path)


@pytest.mark.slow
def test_million_small_fits_use_under_2_gb(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    assert run_workers(["million", tmp_path]) == [0]
    results = np.load(tmp_path / "0.npz")
    assert results["success_count"] == 1_000_000
    assert results["peak_bytes"] < 2e9
