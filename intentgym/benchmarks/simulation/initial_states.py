"""The initial states of many episodes, sampled in advance by a program that all agents and estimators share.

A task's reset can take as long to compile as its step, and would otherwise be compiled into every rollout.
"""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from intentgym.core import batch_axes, prng
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.envs import Task, TimeStep
from intentgym.envs.protocols import TaskWrapper

type InitialStates = tuple[object, TimeStep]
"""The result of a task's `reset`, with one episode for each index of the last axis."""


def sample_initial_states(
    call_kernel: Callable[..., InitialStates],
    batch_width: int,
    capacity: int,
    task: Task,
    seed_data: Array,
    first_episode: Array,
    episode_count: Array,
) -> InitialStates:
    """Reset `episode_count` consecutive episodes, `batch_width` at a time, into arrays of at least `capacity`."""

    @jax.jit  # it is used twice, and traced once
    def reset_block(task: Task, seed_data: Array, episode_numbers: Array) -> InitialStates:
        return task.reset(prng.derive_key(seed_data, 0, episode_numbers))

    def fill_block(block_index: Array, states: InitialStates) -> InitialStates:
        start = block_index * batch_width
        block = call_kernel(reset_block, task, seed_data, first_episode + start.astype(jnp.uint32) + offsets)
        return jax.tree.map(
            lambda x, update: lax.dynamic_update_slice_in_dim(x, update, start, x.ndim - 1), states, block
        )

    offsets = jnp.arange(batch_width, dtype=jnp.uint32)
    padded_capacity = -(-capacity // batch_width) * batch_width
    empty_states = jax.tree.map(
        lambda x: jnp.zeros((*x.shape[:-1], padded_capacity), x.dtype), reset_block.eval_shape(task, seed_data, offsets)
    )
    return lax.fori_loop(0, -(-episode_count // batch_width), fill_block, empty_states)


def attach_initial_states(task: Any, states: InitialStates, slots: Array) -> Any:
    """Return a copy of `task` whose innermost `reset` returns `states` at the indices `slots`. It cannot `step`."""
    if isinstance(task, TaskWrapper):
        set_frozen_fields(wrapper := copy.copy(task), task=attach_initial_states(task.task, states, slots))
        return wrapper
    return _PresetReset(jax.tree.map(lambda x: batch_axes.gather_from_table(x, slots), states))


@pytree
class _PresetReset:
    states: InitialStates

    def reset(self, key: Array) -> InitialStates:
        return self.states
