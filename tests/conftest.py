import os

import jax
import pytest
from hypothesis import settings

# These packages are tested under strict dtype and rank promotion, with warnings as errors.
CORE_PACKAGES = {"driver", "execution", "fitting", "linalg", "problem", "rates", "solvers"}

# Seeded, and with no deadline, since a first call compiles.
settings.register_profile("jaxent", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("jaxent")


def pytest_configure(config):
    """Compiling is most of the suite's time, so its workers and its runs share their programs."""
    # Programs that ask for optimised code still get it. The rest run too briefly to repay it.
    flags = "--xla_backend_optimization_level=0"
    # This halves the time again, but an XLA that does not know the flag would abort.
    if jax.__version__.startswith("0.10."):
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)
    # Each worker has one core, on which more BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Workers share a GPU, and the first would otherwise take most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_compilation_cache_dir", str(config.rootpath / ".jax_cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def is_core_test(item):
    return item.path.parent.name in CORE_PACKAGES


def pytest_collection_modifyitems(items):
    for item in filter(is_core_test, items):
        item.add_marker(pytest.mark.filterwarnings("error"), append=False)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def set_promotion_rules(request):
    """Set the rules globally, so that they also apply in the runner's worker threads."""
    is_strict = is_core_test(request.node)
    jax.config.update("jax_numpy_dtype_promotion", "strict" if is_strict else "standard")
    jax.config.update("jax_numpy_rank_promotion", "raise" if is_strict else "allow")
