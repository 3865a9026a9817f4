import os
import subprocess
import sys
import warnings

import pytest

from jaxent.cli.cache import configure_compilation_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    monkeypatch.setattr(os, "environ", environment | {"XDG_CACHE_HOME": str(tmp_path)})
    path = tmp_path / "jaxent" / "compiled"
    path.mkdir(mode=0o700, parents=True)
    with warnings.catch_warnings():
        yield path


@pytest.mark.parametrize("is_requested", [False, True])
@pytest.mark.parametrize(
    ("relative_path", "mode"), [(".", 0o777), (".", 0o770), (".", 0o1777), ("..", 0o777)]
)
def test_directory_writable_by_others_is_not_used(
    cache_directory, relative_path, mode, is_requested
):
    (cache_directory / relative_path).chmod(mode)
    if is_requested:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_directory)
    configure_compilation_cache()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_unrelated_warning_is_not_suppressed(cache_directory):
    messages = []
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, *_: messages.append(str(message))
    configure_compilation_cache()
    warnings.warn("unrelated", stacklevel=1)
    assert messages == ["unrelated"]


def test_truncated_entry_is_replaced_and_size_is_limited(cache_directory):
    program = (
        "from jaxent.cli.cache import configure_compilation_cache; configure_compilation_cache();"
        "import jax; jax.jit(jax.lax.sin)(1.0)"
    )

    def run_program():
        command = [sys.executable, "-W", "error::UserWarning", "-c", program]
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}
        return subprocess.run(command, env=environment, capture_output=True, check=True).stderr

    with (cache_directory / "old-cache").open("wb") as sparse_file:
        sparse_file.truncate(2**28)
    assert not run_program()
    [entry] = cache_directory.glob("*-cache")
    assert entry.name != "old-cache"
    entry.write_bytes(entry.read_bytes()[:100])
    assert not run_program()
    assert entry.stat().st_size > 100
