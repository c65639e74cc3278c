"""The devices and threads on which compiled programs run."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike, NDArray

from intentgym.core.runtime import fork_guard, jax_internals

_DEVICE_NAME_PATTERN = re.compile(r"(cpu|gpu|tpu)(?::(\d+))?")
_ALIGNMENT_BYTES = 64
"""JAX uses a NumPy array without a copy only if its address is a multiple of this."""


def is_on_cpu(value: object = None) -> bool:
    """Return whether JAX would compute on `value` with a CPU."""
    fork_guard.raise_if_forked()
    return next(iter(value.devices() if isinstance(value, Array) else get_batch_devices())).platform == "cpu"


def get_host_sharding() -> jax.sharding.Sharding:
    """Return the CPU sharding for programs whose results the host reads at once."""
    if jax_internals.are_enabled():
        return jax_internals.get_synchronous_sharding()
    return jax.sharding.make_single_device_sharding(jax.devices("cpu")[0])


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_core_count(), thread_name_prefix="intentgym")


def submit_to_thread_pool[Item, Result](function: Callable[[Item], Result], item: Item) -> Future[Result]:
    """Start `function(item)` on the shared pool, which has a thread for each core. Compiled calls release the GIL."""
    device = jax.default_device.value  # this setting is thread-local

    def call_on_device() -> Result:
        with jax.default_device(device):
            return function(item)

    return _get_thread_pool().submit(call_on_device)


def map_on_thread_pool[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item on the shared pool. An error cancels the items that have not started."""
    if len(items) == 1:
        return [function(items[0])]
    futures = [submit_to_thread_pool(function, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def validate_device_name(name: object) -> str:
    """Return a platform such as `gpu`, or one of its devices such as `gpu:1`. PyTorch's `cuda` means `gpu`."""
    normalized_name = str(name).strip().lower().replace("cuda", "gpu")
    if not _DEVICE_NAME_PATTERN.fullmatch(normalized_name):
        raise ValueError(f"device must be cpu, gpu or tpu, or one of them such as gpu:1, got {name!r}.")
    return normalized_name


@contextlib.contextmanager
def use_device(name: str | None) -> Iterator[None]:
    """Run this thread's batches on the devices that `name`, from `validate_device_name`, selects. None selects none."""
    with contextlib.nullcontext() if name is None else jax.default_device(_find_device(name)):
        yield


def _find_device(name: str) -> Any:
    """Return the device that `name` selects, or the platform's name if it selects all of them."""
    fork_guard.raise_if_forked()
    platform, _, index = name.partition(":")
    try:
        platform_devices = jax.local_devices(backend=platform)
    except RuntimeError:
        advice = ' Install its build for yours, such as `pip install "jax[cuda13]"`.' if platform == "gpu" else ""
        raise ValueError(f"JAX finds no {platform.upper()} on this machine.{advice}") from None
    if index and int(index) >= len(platform_devices):
        raise ValueError(f"There is no {name}. The last that JAX finds is {platform}:{len(platform_devices) - 1}.")
    return platform_devices[int(index)] if index else platform


def get_batch_devices() -> list[Any]:
    """Return the local devices of the default platform, or only the one that `jax.default_device` has selected."""
    selected = jax.default_device.value
    return jax.local_devices(backend=selected) if isinstance(selected, str | None) else [selected]


def allocate_aligned_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised array that JAX can use without a copy."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + _ALIGNMENT_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _ALIGNMENT_BYTES
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)


def transfer_to_jax(arrays: list[NDArray[Any]]) -> list[Array]:
    """Move `arrays` to JAX's CPU without a copy. The caller must not use them afterwards."""
    return jax.device_put(arrays, None if is_on_cpu() else jax.devices("cpu")[0], may_alias=True)
