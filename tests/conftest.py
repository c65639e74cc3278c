import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest

SHELF_TASK_PATH = Path(__file__).parent.parent / "examples/shelf_task/shelf_task.py"

gc.set_threshold(100_000, 50, 100)  # JAX keeps millions of objects, and each full collection visits them all

# The workers and the commands that they start share compiled programs, and never write to the user's cache.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(prefix="intentgym-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("INTENTGYM_TEST_CACHE", _CACHE.name)
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(1 << 32)  # with a limit, JAX locks the cache as it writes
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.3"
    # LLVM takes most of the tests' time. XLA's own passes, on which `prevent_fusion` depends, keep their defaults.
    _FAST_COMPILE_FLAGS = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
    _FAST_COMPILE_FLAGS += " --xla_cpu_parallel_codegen_split_count=1"  # the workers keep the cores busy already
    os.environ.setdefault("XLA_FLAGS", _FAST_COMPILE_FLAGS)

    def pytest_unconfigure():
        _CACHE.cleanup()


@pytest.fixture
def no_xla_optimizations():
    """Disable optimizations, for a test whose time is dominated by compilation."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def shelf_task():
    """Register the tutorial's task, which compiles much faster than the built-in ones, and return its name."""
    from intentgym.core import task_registry

    return task_registry.get_task(f"{SHELF_TASK_PATH}:TASK_SPEC").name


def pytest_runtest_setup(item):
    if item.get_closest_marker("requires_dm_tree") and sys.version_info >= (3, 15):
        pytest.skip("dm-tree has no build for Python 3.15")


def pytest_collection_modifyitems(items):
    """Run the directories of short test files last, to balance the workers' load at the end."""
    items.sort(key=lambda item: item.path.parent.name in ("core", "estimators", "gru", "recordings"))
