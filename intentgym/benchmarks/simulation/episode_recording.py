"""Recording of every timestep of the benchmark's episodes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from intentgym import agents
from intentgym.agents import Agent, Oracle
from intentgym.agents.plugin_agents import PythonAgent
from intentgym.benchmarks.simulation import compiled_rollout, python_rollout
from intentgym.benchmarks.simulation.compiled_rollout import EpisodeState
from intentgym.core import prng, task_registry, validation
from intentgym.core.runtime import compilation
from intentgym.envs import Task, TimeStep

MAX_EPISODES = 100_000
_BATCH_WIDTH = 32


def record_timesteps(
    task: Task, agent: Agent | Oracle | PythonAgent, *, seed: int, episodes: Sequence[int], max_steps: int
) -> list[TimeStep]:
    """Return one `TimeStep` of NumPy arrays `[step_count + 1, ...]` for each episode. Row 0 is the reset."""
    if isinstance(agent, PythonAgent):
        return python_rollout.record_python_timesteps(task, agent, seed=seed, episodes=episodes, max_steps=max_steps)
    seed_data, recordings = prng.make_seed_data(seed), []
    record_batch = compilation.jit_cached(_record_batch, static_argnames="max_steps")
    for start in range(0, len(episodes), _BATCH_WIDTH):
        numbers = np.array(episodes[start : start + _BATCH_WIDTH], np.uint32)
        batch = jax.device_get(
            record_batch(task, agent, seed_data, np.resize(numbers, _BATCH_WIDTH), max_steps=max_steps)
        )
        recordings += [_extract_episode(batch, batch_index) for batch_index in range(len(numbers))]
    return recordings


def record_first_episodes(env: str, agent: str, episodes: int, seed: int, **options: Any) -> list[TimeStep]:
    """Call `record_timesteps` for the benchmark's first `episodes` with the named agent. `options` go to the task."""
    max_steps = task_registry.get_task(env).max_episode_steps
    task, built_agent = agents.make_task_and_agent(env, agent, **options)
    return record_timesteps(task, built_agent, seed=seed, episodes=range(episodes), max_steps=max_steps)


def record(env: str, agent: str, episodes: int = 1, seed: int = 0, **options: Any) -> list[dict[str, NDArray[Any]]]:
    """Return the first `episodes` that the benchmark would score, each as a dict of arrays `[step_count + 1, ...]`.

    A dict holds the fields of the observation and of the info, and `reward`. Row 0 is the reset, and a vector's
    components are on the last axis. `options` go to the task.
    """
    episodes = validation.validate_integer("episodes", episodes, 1, MAX_EPISODES)
    return [
        {
            name: np.moveaxis(np.transpose(values), -1, 0)
            for name, values in (timesteps.observation | timesteps.info | {"reward": timesteps.reward}).items()
        }
        for timesteps in record_first_episodes(env, agent, episodes, seed, **options)
    ]


def _extract_episode(batch: TimeStep, batch_index: int) -> TimeStep:
    row_count = np.count_nonzero(~batch.terminated[:, batch_index]) + 1
    return jax.tree.map(lambda x: np.array(x[:row_count, ..., batch_index]), batch)


def _record_batch(
    task: Task, agent: Agent | Oracle, seed_data: Array, episode_numbers: Array, max_steps: int
) -> TimeStep:
    def step(episode: EpisodeState, _: None) -> tuple[EpisodeState, TimeStep]:
        return compiled_rollout.step_episode(task, agent, episode), episode.timestep

    initial_episode = compiled_rollout.reset_episode(task, agent, seed_data, episode_numbers)
    return lax.scan(step, initial_episode, length=max_steps + 1)[1]
