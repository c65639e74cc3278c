"""A barrier against XLA's operator fusion on the CPU. It changes no result.

XLA duplicates a cheap operation, and the whole chain before it, into each of its consumers. In a long step that
multiplies both the arithmetic and the compile time. An accelerator needs the fusion, since each kernel launch is
costly there, so the barrier is a primitive whose lowering depends on the platform.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_barrier = Primitive("cpu_barrier")
_barrier.def_impl(lambda x: x)
_barrier.def_abstract_eval(lambda x: x)
ad.deflinear2(_barrier, lambda cotangent, _: [_barrier.bind(cotangent)])
batching.defvectorized(_barrier)
mlir.register_lowering(_barrier, lambda context, x: [x])
mlir.register_lowering(_barrier, mlir.lower_fun(lax.optimization_barrier, multiple_results=False), platform="cpu")


def prevent_fusion[Tree](tree: Tree) -> Tree:
    """Return `tree` unchanged. Each leaf, and its cotangent, is computed once however many operations consume it."""
    return jax.tree.map(lambda leaf: _barrier.bind(jnp.asarray(leaf)), tree)
