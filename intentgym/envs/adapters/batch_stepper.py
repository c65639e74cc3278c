"""Steps a batch of episodes of any task, with a time limit and autoreset."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode
from jax import Array, lax
from numpy.typing import NDArray

from intentgym.core import batch_axes, prng
from intentgym.core.runtime import compilation, devices, fork_guard
from intentgym.core.runtime.packed_pytree import PackedPytree, concatenate_on_host, pack_pytree
from intentgym.envs.adapters import flattening
from intentgym.envs.protocols import Task, TimeStep

_CPU_SHARD_SIZE_BOUNDS = 256, 2048
"""The bounds on the maximum number of episodes in a shard."""
_CPU_SHARD_OBSERVATION_FLOATS = 1 << 16
"""Within those bounds, a shard's observations hold at most this many floats."""
_MAX_PACKED_LEAF_SIZE = 1 << 13


class EpisodeId[ArrayT](NamedTuple):
    """Identifies the episode in each slot of the batch, and determines its random key."""

    seed: ArrayT
    """The seed data, `[2, batch]`."""
    batch_index: ArrayT
    episode: ArrayT


class BatchState(NamedTuple):
    """The state of all slots, with the batch axis last."""

    task: Any
    timestep: TimeStep
    episode_id: EpisodeId
    step_count: Array
    truncated: Array


class BatchStepResult[ArrayT](NamedTuple):
    """The results of one step, with the batch axis first."""

    observation: ArrayT
    reward: ArrayT
    terminated: ArrayT
    truncated: ArrayT
    info: dict[str, ArrayT]


class _ProgramOutput(NamedTuple):
    state: PackedPytree
    """The next `BatchState`."""
    result: PackedPytree
    """The `BatchStepResult`."""
    final_result: PackedPytree | None = None
    """In `SAME_STEP` mode, the `BatchStepResult` before any autoreset."""


class _Programs(NamedTuple):
    reset: Callable[..., _ProgramOutput]
    step: Callable[..., _ProgramOutput]


class BatchStepper:
    """Keeps the batch's state on JAX's default device, and copies each step's results to the host.

    On a CPU the batch is split into shards, which fit the cache and run on separate threads.
    """

    def __init__(self, task: Task, batch_size: int, max_steps: int, mode: AutoresetMode) -> None:
        self._task, self._max_steps, self._mode = task, np.uint32(max_steps), mode
        shard_size = _compute_cpu_shard_size(task, batch_size) if devices.is_on_cpu() else batch_size
        self._shards = [slice(start, start + shard_size) for start in range(0, batch_size, shard_size)]
        self._states: list[Any] = [None] * len(self._shards)

    def __getstate__(self) -> dict[str, Any]:
        picklable = {name: value for name, value in vars(self).items() if name != "_programs"}
        return picklable | {"_states": jax.tree.map(np.array, self._states)}

    @functools.cached_property
    def _programs(self) -> _Programs:
        pack_config, reset, step = _build_programs(self._mode, devices.is_on_cpu())
        config = pack_config((self._task, self._max_steps))
        return _Programs(functools.partial(reset, config), functools.partial(step, config))

    @property
    def is_started(self) -> bool:
        return self._states[0] is not None

    def get_state(self) -> BatchState:
        """Return a copy of the state, as NumPy arrays."""
        return concatenate_on_host(self._states, axis=-1)

    def reset(self, episode_ids: EpisodeId, mask: NDArray[np.bool_]) -> BatchStepResult[NDArray[Any]]:
        """Start the episodes `episode_ids` in the slots of `mask` `[batch]`, and return the results of all slots."""
        fork_guard.raise_if_forked()
        results, _ = zip(*self._run_on_shards(self._programs.reset, episode_ids, mask), strict=True)
        return concatenate_on_host(results)

    def step(self, actions: NDArray[Any]) -> tuple[BatchStepResult[NDArray[Any]], BatchStepResult[NDArray[Any]] | None]:
        """Apply `actions` `[*action_shape, batch]`.

        Return the results, and the results before the autoreset if any slot was reset in this same step.
        """
        results, final_results = zip(*self._run_on_shards(self._programs.step, actions), strict=True)
        result = concatenate_on_host(results)
        if final_results[0] is None or not (result.terminated | result.truncated).any():
            return result, None
        return result, concatenate_on_host(final_results)

    def _run_on_shards(
        self, program: Callable[..., _ProgramOutput], *inputs: object
    ) -> list[tuple[PackedPytree, PackedPytree | None]]:
        def run_shard(index: int) -> tuple[PackedPytree, PackedPytree | None]:
            shard_inputs = jax.tree.map(lambda leaf: leaf[..., self._shards[index]], inputs)
            self._states[index], result, final_result = program(self._states[index], *shard_inputs)
            return result, final_result

        return devices.map_on_thread_pool(run_shard, range(len(self._shards)))


def _compute_cpu_shard_size(task: Task, batch_size: int) -> int:
    """Return the size that splits the batch evenly into the fewest shards that fit the cache."""
    observation_size = sum(math.prod(shape) for _, shape in flattening.get_observation_shapes(task))
    power_of_two = 1 << (_CPU_SHARD_OBSERVATION_FLOATS // observation_size).bit_length() >> 1  # rounded down
    max_shard_size = int(np.clip(power_of_two, *_CPU_SHARD_SIZE_BOUNDS))
    return math.ceil(batch_size / math.ceil(batch_size / max_shard_size))


@functools.cache
def _build_programs(mode: AutoresetMode, on_cpu: bool) -> tuple[Callable[..., Any], ...]:
    """Return the compiled functions that pack the config, reset and step."""
    jit: Any = compilation.jit_synchronous_cached if on_cpu else compilation.jit_cached
    # On a CPU, donating the state costs one more copy of it.
    options = {"single_kernel": False} if on_cpu else {"donate_argnums": 1}
    return jit(pack_pytree), jit(_reset_batch), jit(functools.partial(_step_batch, mode, on_cpu), **options)


def _reset_batch(
    config: PackedPytree, packed_state: PackedPytree | None, episode_ids: EpisodeId[Array], mask: Array
) -> _ProgramOutput:
    """Start the episodes `episode_ids` in the slots of `mask`, or in all slots if there is no state yet.

    `config` holds the task and its time limit.
    """
    task, _ = config.unpack()
    state = _start_episodes(task, episode_ids)
    if packed_state is not None:
        state = batch_axes.select_per_batch(mask, state, packed_state.unpack())
    return _ProgramOutput(_pack_small_leaves(state), _pack_small_leaves(_make_result(task, state)))


def _step_batch(
    mode: AutoresetMode, on_cpu: bool, config: PackedPytree, packed_state: PackedPytree, actions: Array
) -> _ProgramOutput:
    # The time to compile a kernel grows faster than its length, so the autoreset is a separate kernel.
    call_kernel = compilation.get_kernel_caller(on_cpu)
    apply_autoreset = functools.partial(_apply_autoreset, mode, _restart_sparse if on_cpu else _restart_dense)
    return call_kernel(apply_autoreset, config, *call_kernel(_advance_episodes, config, packed_state, actions))


def _advance_episodes(config: PackedPytree, packed_state: PackedPytree, actions: Array) -> tuple[BatchState, Array]:
    """Return the next state, and the mask of the episodes that had ended before this step."""
    (task, max_steps), previous = config.unpack(), packed_state.unpack()
    task_state, timestep = task.step(previous.task, actions)
    step_count = previous.step_count + 1
    truncated = (step_count >= max_steps) & ~timestep.terminated
    return BatchState(task_state, timestep, previous.episode_id, step_count, truncated), _has_ended(previous)


def _apply_autoreset(
    mode: AutoresetMode,
    restart_episodes: Callable[[Task, BatchState, Array], BatchState],
    config: PackedPytree,
    state: BatchState,
    had_ended: Array,
) -> _ProgramOutput:
    task, _ = config.unpack()
    if mode is AutoresetMode.SAME_STEP:
        final_result = _make_result(task, state)
        state = restart_episodes(task, state, _has_ended(state))
        reset_result = _make_result(task, state)
        result = final_result._replace(observation=reset_result.observation, info=reset_result.info)
        return _ProgramOutput(_pack_small_leaves(state), _pack_small_leaves(result), _pack_small_leaves(final_result))
    if mode is AutoresetMode.NEXT_STEP:
        state = restart_episodes(task, state, had_ended)
    return _ProgramOutput(_pack_small_leaves(state), _pack_small_leaves(_make_result(task, state)))


def _restart_dense(task: Task, state: BatchState, mask: Array) -> BatchState:
    """Start the next episode in the slots of `mask`, by computing a reset for every slot."""
    return lax.cond(
        mask.any(),
        lambda: batch_axes.select_per_batch(mask, _start_next_episodes(task, state.episode_id), state),
        lambda: state,
    )


def _restart_sparse(task: Task, state: BatchState, mask: Array) -> BatchState:
    """Start the next episode in the slots of `mask`, by computing resets for those slots only, in small groups.

    This is for a CPU, where a reset can cost more than a step. The slot `batch_size` means that none is left.
    """
    batch_size = len(mask)
    group_size = max(batch_size // 32, min(batch_size, 16))
    slots = jnp.arange(batch_size, dtype=jnp.int32)

    def find_next_slot(slot: Array, _: None = None) -> tuple[Array, Array]:
        return jnp.where(mask & (slots > slot), slots, batch_size).min(), slot

    def restart_group(carry: tuple[Array, BatchState]) -> tuple[Array, BatchState]:
        next_slot, group_slots = lax.scan(find_next_slot, carry[0], length=group_size)
        group_ids = jax.tree.map(lambda leaf: batch_axes.gather_from_table(leaf, group_slots), state.episode_id)
        group_state = _start_next_episodes(task, group_ids)

        def write_slot(index: Array, state: BatchState) -> BatchState:
            def write_leaf(leaf: Array, group_leaf: Array) -> Array:
                return lax.dynamic_update_index_in_dim(leaf, group_leaf[..., index], group_slots[index], leaf.ndim - 1)

            return jax.tree.map(write_leaf, state, group_state)

        return next_slot, lax.fori_loop(0, (group_slots < batch_size).sum(), write_slot, carry[1])

    first_slot, _ = find_next_slot(jnp.int32(-1))
    return lax.while_loop(lambda carry: carry[0] < batch_size, restart_group, (first_slot, state))[1]


def _start_episodes(task: Task, episode_ids: EpisodeId[Array]) -> BatchState:
    task_state, timestep = task.reset(prng.derive_key(*episode_ids))
    step_count, truncated = jnp.zeros_like(episode_ids.batch_index), jnp.zeros_like(timestep.terminated)
    return BatchState(task_state, timestep, episode_ids, step_count, truncated)


def _start_next_episodes(task: Task, episode_ids: EpisodeId[Array]) -> BatchState:
    return _start_episodes(task, episode_ids._replace(episode=episode_ids.episode + 1))


def _has_ended(state: BatchState) -> Array:
    return state.timestep.terminated | state.truncated


def _make_result(task: Task, state: BatchState) -> BatchStepResult[Array]:
    observation, reward, terminated, info = state.timestep
    flat_observation = flattening.flatten_observation(flattening.get_observation_shapes(task), observation)
    return BatchStepResult(flat_observation, reward, terminated, state.truncated, jax.tree.map(jnp.transpose, info))


def _pack_small_leaves(tree: object) -> PackedPytree:
    return pack_pytree(tree, _MAX_PACKED_LEAF_SIZE)
