"""`jax.jit`, tuned for many small operations on a CPU."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from intentgym.core.runtime import devices, jax_internals

_CPU_COMPILER_OPTIONS: dict[str, Any] = {
    # XLA uses at most 256-bit vectors by default, even on a core that has 512.
    "xla_cpu_prefer_vector_width": 512,
    # Its library for large reductions is eight times slower than its own loops on a batch of 65,536.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
_RUNTIME_OPERATIONS = re.compile(
    r"chlo\.|stablehlo\.(custom_call|scatter|sort|fft|rng|dot|convolution|select_and|chol|tri)"
)
"""Operations that need XLA's runtime, and so cannot be part of a single kernel."""


def _get_compiler_options() -> dict[str, Any]:
    return _CPU_COMPILER_OPTIONS if jax_internals.are_enabled() else {}


@functools.cache
def jit_cached(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Return `function` compiled for JAX's default device. `options` go to `jax.jit`."""
    return _disable_x64(jax.jit(function, compiler_options=_get_compiler_options(), **options))


def jit_synchronous(function: Callable[..., Any], *, single_kernel: bool = True, **options: Any) -> Callable[..., Any]:
    """Return `function` compiled for the CPU, for results that the host reads at once. This initialises JAX.

    With `single_kernel`, the whole function is one kernel. Otherwise it may call `call_as_single_kernel` itself.
    """
    sharding = devices.get_host_sharding()
    body = functools.partial(call_as_single_kernel, function) if single_kernel else function
    options |= {"in_shardings": sharding, "out_shardings": sharding, "compiler_options": _get_compiler_options()}
    return _disable_x64(jax.jit(body, **options))


jit_synchronous_cached = functools.cache(jit_synchronous)


def _disable_x64(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Run `compiled` in 32 bits, so that `jax_enable_x64` changes no result."""

    def call_in_32_bits(*args: Any, **kwargs: Any) -> Any:
        if not jax.enable_x64.value:
            return compiled(*args, **kwargs)
        args = jax.tree.map(_narrow_to_32_bits, args)
        with jax.enable_x64(False):
            return compiled(*args, **kwargs)

    return functools.update_wrapper(call_in_32_bits, compiled, updated=())


def _narrow_to_32_bits(leaf: object) -> object:
    """JAX narrows NumPy arrays itself, but not its own."""
    if isinstance(leaf, jax.Array) and leaf.dtype.name in ("float64", "int64", "uint64"):
        return leaf.astype(f"{leaf.dtype.kind}4")
    return leaf


def get_kernel_caller(on_cpu: bool) -> Callable[..., Any]:
    """Return `call_as_single_kernel` for a CPU, and a plain call for any other device."""
    return call_as_single_kernel if on_cpu else operator.call


def call_as_single_kernel[Result](function: Callable[..., Result], *args: Any) -> Result:
    """Return `function(*args)`, emitted as one native function inside a CPU program from this module.

    XLA otherwise schedules each operation separately, which on small arrays costs as much as the operation. A function
    that holds one of `_RUNTIME_OPERATIONS` is called normally.
    """
    if not jax_internals.are_enabled() or any(0 in leaf.shape for leaf in jax.tree.leaves(args)):
        return function(*args)

    # XLA aborts on a kernel with an argument that it has optimised away, so one element of each is also returned.
    kernel = jax.jit(lambda *args: (function(*args), jax.tree.map(lambda leaf: leaf[(0,) * leaf.ndim], args)))
    if _RUNTIME_OPERATIONS.search(kernel.trace(*args).lower(lowering_platforms=("cpu",)).as_text()):
        return kernel(*args)[0]
    return lax.optimization_barrier(jax_internals.mark_single_kernel(kernel(*args)))[0]
