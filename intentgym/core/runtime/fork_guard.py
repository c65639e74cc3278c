"""Turns the deadlock of JAX in a forked process into an error. Imports no JAX itself."""

import os
import sys

_is_jax_initialized = False
_is_unsafe_fork = False


def mark_jax_initialized() -> None:
    global _is_jax_initialized
    _is_jax_initialized = True


def _record_parent_state() -> None:
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge is not None and bridge.backends_are_initialized():
        mark_jax_initialized()


def _record_child_state() -> None:
    global _is_unsafe_fork
    _is_unsafe_fork = _is_jax_initialized


def register_fork_handlers() -> None:
    """Record, at each fork, whether the parent had initialised JAX. Windows has no fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_record_parent_state, after_in_child=_record_child_state)


def raise_if_forked() -> None:
    if _is_unsafe_fork:
        raise RuntimeError(
            "This process was forked after its parent had used JAX, and JAX would hang here. Use the native "
            "gym.make_vec(id, num_envs), which is also much faster, or start workers with 'spawn' or "
            "'forkserver', the default."
        )
