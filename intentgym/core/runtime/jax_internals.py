"""Every use of a private or experimental JAX interface. Each has a slower path through public JAX.

Without `get_buffer_view` a `gym.make` step is 1.5 times slower, without `mark_single_kernel` 1.1 to 1.5 times, and
without `get_synchronous_sharding` too, over 4 times.
"""

import ctypes
import functools
import os
import threading
from typing import Any

import jax
from jax import Array

from intentgym.core.runtime import fork_guard

FIRST_UNTESTED_JAX_VERSION = (0, 13)
"""Raise this once the tests pass on a newer release."""
DISABLING_VARIABLE = "INTENTGYM_PUBLIC_JAX"
_CLIENT_LOCK = threading.Lock()


def are_enabled() -> bool:
    """Return whether the internals are used: on a tested JAX release, unless `INTENTGYM_PUBLIC_JAX=1`."""
    return jax.__version_info__ < FIRST_UNTESTED_JAX_VERSION and os.environ.get(DISABLING_VARIABLE) != "1"


def get_synchronous_sharding() -> jax.sharding.Sharding:
    """Return the sharding of a CPU client that computes in the calling thread.

    JAX's default client hands all but the smallest programs to a worker thread, which costs more than an environment
    step. Its option for that is global and works only before JAX starts, so a library cannot set it.
    """
    with _CLIENT_LOCK:  # arrays from two clients cannot be mixed
        return _create_synchronous_sharding()


@functools.cache
def _create_synchronous_sharding() -> jax.sharding.Sharding:
    from jaxlib import xla_client

    fork_guard.mark_jax_initialized()
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    with jax.core.eval_context():
        return jax.device_put(0, client.devices()[0]).sharding


def get_buffer_view(array: Array) -> memoryview:
    """Return a writable view of the memory of `array`, which is valid until `array` is donated or deleted.

    A view through the buffer protocol would prevent the donation. Only the synchronous client guarantees that no
    computation is still writing to the memory.
    """
    assert array.devices() == get_synchronous_sharding().device_set, "array is not on the synchronous CPU client"
    return memoryview((ctypes.c_char * array.nbytes).from_address(array.unsafe_buffer_pointer()))


def mark_single_kernel[Tree](call_result: Tree) -> Tree:
    """Make XLA emit the nested `jax.jit` call that returned `call_result` as one native function."""
    from jax.experimental.xla_metadata import set_xla_metadata

    return set_xla_metadata(call_result, xla_cpu_small_call="true", inlineable="false")
