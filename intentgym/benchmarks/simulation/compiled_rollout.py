"""Whole episodes of user, estimator, agent and task in one compiled program."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec
from numpy.typing import NDArray

from intentgym.agents.protocols import Agent, Oracle, init_agent_state, step_agent
from intentgym.benchmarks.metrics.accumulators import MetricAccumulator, StepIncrements
from intentgym.benchmarks.simulation import initial_states
from intentgym.benchmarks.simulation.initial_states import InitialStates
from intentgym.core import batch_axes, prng, validation
from intentgym.core.runtime import compilation, devices
from intentgym.core.runtime.packed_pytree import PackedPytree, pack_pytree
from intentgym.envs import Task, TimeStep

type Accumulators = tuple[MetricAccumulator, ...]
type EpisodeTotals = dict[str, NDArray[Any]]

CPU_BATCH_WIDTH, GPU_BATCH_WIDTH = 128, 1 << 16
_CPU_CAPACITY = 2048
_STEPS_BETWEEN_REFILLS = 16
_LARGE_CALL_SEMAPHORE = threading.Semaphore(2)
"""Two concurrent calls keep a GPU busy. One call for each CPU core could exhaust its memory."""


class EpisodeState(NamedTuple):
    """The task's state, the agent's state and the latest timestep of a batch of episodes."""

    task: object
    agent: object
    timestep: TimeStep


class RolloutState(NamedTuple):
    """A batch of episodes with their accumulated metrics."""

    episode: EpisodeState
    accumulator_states: list[object]
    totals: dict[str, Array]
    steps_left: Array


class _RolloutLayout(NamedTuple):
    """The static arguments of a compiled rollout, besides the accumulators."""

    batch_width: int
    capacity: int
    """The maximum number of episodes in one call, on each device."""
    on_cpu: bool
    mesh: Mesh | None

    def map_over_devices[Result](self, function: Callable[..., Result], replicated: tuple, sharded: tuple) -> Result:
        """Return `function(*replicated, *sharded)`. `sharded` and the result have a leading device axis."""

        def call_on_device(replicated: tuple, sharded: tuple) -> Result:
            return jax.tree.map(lambda x: x[None], function(*replicated, *jax.tree.map(lambda x: x[0], sharded)))

        if self.mesh is None:
            return call_on_device(replicated, sharded)
        by_device = PartitionSpec(*self.mesh.axis_names)
        return jax.shard_map(
            call_on_device, mesh=self.mesh, check_vma=False, in_specs=(PartitionSpec(), by_device), out_specs=by_device
        )(replicated, sharded)


def reset_episode(task: Task, agent: Agent | Oracle, seed_data: Array, episode_number: Array) -> EpisodeState:
    """Start the episodes `episode_number` `[*batch]` of the seed that `prng.make_seed_data` encoded."""
    key = prng.derive_key(seed_data, 0, episode_number)
    task_state, timestep = task.reset(key)
    return EpisodeState(task_state, init_agent_state(agent, key), timestep)


def step_episode(task: Task, agent: Agent | Oracle, episode: EpisodeState) -> EpisodeState:
    agent_state, action = step_agent(agent, episode.agent, episode.timestep.observation, episode.timestep.info)
    task_state, timestep = task.step(episode.task, action)
    return EpisodeState(task_state, agent_state, timestep)


def init_rollout_state(accumulators: Accumulators, episode: EpisodeState, max_steps: Array) -> RolloutState:
    """Return the state of `episode`, which has just been reset, with all totals at 0."""
    states = [accumulator.init(episode.timestep) for accumulator in accumulators]
    _, increments = jax.eval_shape(partial(_measure_step, accumulators), states, episode.timestep, episode.timestep)
    totals = {name: jnp.zeros(x.shape, "float32" if x.dtype.kind == "f" else "int32") for name, x in increments.items()}
    return RolloutState(episode, states, totals, max_steps)


def accumulate_step(accumulators: Accumulators, state: RolloutState, next_episode: EpisodeState) -> RolloutState:
    """Add the step from `state.episode` to `next_episode` to the totals of the episodes that are still running."""
    is_running = state.steps_left > 0
    accumulator_states, increments = _measure_step(
        accumulators, state.accumulator_states, state.episode.timestep, next_episode.timestep
    )
    totals = {
        name: total + jnp.where(is_running, increments[name], 0).astype(total.dtype)
        for name, total in state.totals.items()
    }
    steps_left = jnp.where(is_running & ~next_episode.timestep.terminated, state.steps_left - 1, 0)
    return RolloutState(next_episode, accumulator_states, totals, steps_left)


def _measure_step(
    accumulators: Accumulators, states: list[object], previous_timestep: TimeStep, timestep: TimeStep
) -> tuple[list[object], StepIncrements]:
    results = [
        accumulator.measure_step(state, previous_timestep, timestep)
        for accumulator, state in zip(accumulators, states, strict=True)
    ]
    increments = {name: value for _, values in results for name, value in values.items()}
    return [state for state, _ in results], increments


def _run_until_refill(
    accumulators: Accumulators, task: Task, agent: Agent | Oracle, state: RolloutState
) -> RolloutState:
    def step(_: Array, state: RolloutState) -> RolloutState:
        return accumulate_step(accumulators, state, step_episode(task, agent, state.episode))

    return lax.fori_loop(0, _STEPS_BETWEEN_REFILLS, step, state)


def _run_on_device(
    layout: _RolloutLayout,
    accumulators: Accumulators,
    task: Task,
    agent: Agent | Oracle,
    seed_data: Array,
    max_steps: Array,
    first_episode: Array,
    episode_count: Array,
    resets: InitialStates,
) -> PackedPytree:
    """Run `episode_count` episodes, and return their totals `[..., layout.capacity]`.

    Episodes differ tenfold in length, so a batch element that finishes one starts the next instead of waiting.
    `slots` holds the index of each element's episode in the results.
    """
    call_kernel = compilation.get_kernel_caller(layout.on_cpu)
    reset_arguments = task, agent, resets, (seed_data, first_episode, episode_count, max_steps)

    @jax.jit  # it is used twice, and traced once
    def reset_slots(
        task: Task, agent: Agent | Oracle, resets: InitialStates, scalars: tuple[Array, ...], slots: Array
    ) -> RolloutState:
        seed_data, first_episode, episode_count, max_steps = scalars
        episode_numbers = first_episode + slots.astype(jnp.uint32)
        step_limits = jnp.where(slots < episode_count, max_steps, 0)
        preset_task = initial_states.attach_initial_states(task, resets, slots)
        episode = reset_episode(preset_task, agent, seed_data, episode_numbers)
        return init_rollout_state(accumulators, episode, step_limits)

    def refill_and_run(carry: tuple[Array, RolloutState, StepIncrements]) -> tuple[Array, RolloutState, StepIncrements]:
        slots, state, results = carry
        has_ended = state.steps_left == 0
        next_slots = jnp.minimum(slots.max() + jnp.cumsum(has_ended, dtype=jnp.int32), layout.capacity)
        slots = jnp.where(has_ended, next_slots, slots)
        state = batch_axes.select_per_batch(has_ended, call_kernel(reset_slots, *reset_arguments, slots), state)
        state = call_kernel(partial(_run_until_refill, accumulators), task, agent, state)
        results = {name: x.at[..., slots].set(state.totals[name], mode="drop") for name, x in results.items()}
        return slots, state, results

    def has_remaining_work(carry: tuple[Array, RolloutState, StepIncrements]) -> Array:
        slots, state, _ = carry
        return state.steps_left.any() | (slots.max() < episode_count - 1)

    # Every batch element starts as a finished episode, so that the program contains the reset only once.
    slots = jnp.full(layout.batch_width, -1, jnp.int32)
    empty_state = jax.tree.map(jnp.zeros_like, reset_slots.eval_shape(*reset_arguments, slots))
    results = {name: jnp.zeros((*x.shape[:-1], layout.capacity), x.dtype) for name, x in empty_state.totals.items()}
    return pack_pytree(lax.while_loop(has_remaining_work, refill_and_run, (slots, empty_state, results))[2])


def _sample_on_all_devices(layout: _RolloutLayout, replicated: tuple, sharded: tuple) -> InitialStates:
    call_kernel = compilation.get_kernel_caller(layout.on_cpu)
    sample = partial(initial_states.sample_initial_states, call_kernel, layout.batch_width, layout.capacity)
    return layout.map_over_devices(sample, replicated, sharded)


def _run_on_all_devices(
    layout: _RolloutLayout, accumulators: Accumulators, replicated: tuple, sharded: tuple
) -> PackedPytree:
    return layout.map_over_devices(partial(_run_on_device, layout, accumulators), replicated, sharded)


def _choose_layout(capacity: int) -> _RolloutLayout:
    batch_devices = devices.get_batch_devices()
    mesh = Mesh(batch_devices, ("episodes",)) if len(batch_devices) > 1 else None
    # On a CPU the sizes are fixed. They suit the cache, and every episode then runs through the same machine
    # code, so one program serves every batch size with bit-identical results.
    if devices.is_on_cpu():
        return _RolloutLayout(CPU_BATCH_WIDTH, _CPU_CAPACITY, True, mesh)
    device_capacity = -(-capacity // len(batch_devices))
    return _RolloutLayout(min(device_capacity, GPU_BATCH_WIDTH), device_capacity, False, mesh)


def run_rollout(
    task: Task,
    agent: Agent | Oracle,
    metric_accumulators: Accumulators,
    *,
    seed: int,
    episodes: range,
    max_steps: int,
    capacity: int,
) -> EpisodeTotals:
    """Run `episodes`, at most `capacity` of them, and return each accumulated total as `[len(episodes), ...]`.

    One compiled program serves every seed, range and numeric parameter of `task` and `agent`. On a CPU it also serves
    every `capacity`.
    """
    if episodes.step != 1 or episodes.start < 0 or len(episodes) > capacity:
        raise ValueError(f"episodes must be up to {capacity} consecutive numbers from 0 or more, got {episodes}.")
    layout, seed_data = _choose_layout(capacity), prng.make_seed_data(seed)
    step_limit = np.int32(validation.validate_integer("max_steps", max_steps, 1, 2**31 - 1))
    device_count = layout.mesh.size if layout.mesh else 1
    sample_resets = compilation.jit_cached(_sample_on_all_devices, static_argnums=0)
    run_episodes = compilation.jit_cached(_run_on_all_devices, static_argnums=(0, 1))
    device_totals = []
    for offset in range(0, max(len(episodes), 1), device_count * layout.capacity):
        # Each device runs a separate range of episodes, without synchronisation.
        call_episodes = episodes[offset : offset + device_count * layout.capacity]
        counts = np.diff(np.arange(device_count + 1) * len(call_episodes) // device_count).astype(np.int32)
        first_episodes = (call_episodes.start + counts.cumsum() - counts).astype(np.uint32)
        with _LARGE_CALL_SEMAPHORE if layout.capacity > GPU_BATCH_WIDTH else contextlib.nullcontext():
            resets = sample_resets(layout, (task.unwrapped, seed_data), (first_episodes, counts))
            totals = run_episodes(
                layout,
                tuple(metric_accumulators),
                (task, agent, seed_data, step_limit),
                (first_episodes, counts, resets),
            )
            buffers = np.asarray(totals.buffer)
        for count, buffer in zip(counts, buffers, strict=True):
            unpacked = PackedPytree(buffer, totals.layout).to_host()
            device_totals.append({name: x.T[:count] for name, x in unpacked.items()})
    return {name: np.concatenate([totals[name] for totals in device_totals]) for name in device_totals[0]}
