import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxent
from jaxent.execution.compile import CompilerOptions, load_unstable
from jaxent.execution.devices import is_cpu

requires_unstable = pytest.mark.skipif(
    not (is_cpu() and load_unstable()), reason="XLA's internals are off or unsupported"
)


def divide_until_small(values, unused):
    return jax.lax.while_loop(lambda v: v.max() > 1, lambda v: v / 2, values)


def run_fused(function, *arguments):
    program = load_unstable().compile_fused(function, CompilerOptions.QUICK, is_host=True)
    return program(*arguments), program.lower(*arguments).as_text()


@requires_unstable
def test_loop_with_unused_argument_is_fused():
    result, text = run_fused(divide_until_small, np.linspace(0, 64, 500), np.ones(3))
    assert "xla_cpu_small_call" in text
    np.testing.assert_allclose(result, np.linspace(0, 1, 500), rtol=1e-6)


@requires_unstable
def test_unsupported_primitive_runs_unfused():
    result, text = run_fused(jnp.sort, np.array([3.0, 1, 2]))
    assert "xla_cpu_small_call" not in text
    assert result.tolist() == [1, 2, 3]


def test_missing_jax_internal_disables_unstable_module(monkeypatch):
    monkeypatch.delattr("jax.experimental.xla_metadata.set_xla_metadata")
    assert load_unstable.__wrapped__() is None


def test_only_one_module_uses_unstable_api():
    pattern = re.compile(r"(from|import) (jaxlib|jax\._src|jax\.experimental)|xla_metadata")
    sources = Path(jaxent.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if pattern.search(path.read_text())] == ["unstable.py"]
