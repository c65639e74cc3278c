"""The benchmark's episodes for a plain Python agent, which is called between compiled steps."""

import threading
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jax import Array

from intentgym.agents.plugin_agents import PythonAgent
from intentgym.agents.runner import AgentRunner
from intentgym.benchmarks.metrics.accumulators import MetricAccumulator
from intentgym.benchmarks.simulation import cancellation, compiled_rollout
from intentgym.benchmarks.simulation.compiled_rollout import EpisodeState, EpisodeTotals, RolloutState
from intentgym.core import prng
from intentgym.core.pytrees import pytree, static
from intentgym.core.runtime.in_place_stepper import InPlaceStepper, StepOutputs
from intentgym.envs import Task, TimeStep
from intentgym.envs.adapters import flattening

_AGENT_LOCK = threading.Lock()
"""A Python agent may keep state in globals, so its episodes must not interleave."""
_STEPS_LEFT_KEY = "__steps_left__"
"""The stepper's only output that is not a field of the observation."""


@pytree
class _RolloutConfig:
    task: Task
    accumulators: tuple[MetricAccumulator, ...] = static()


def run_python_rollout(
    task: Task,
    agent: PythonAgent,
    metric_accumulators: tuple[MetricAccumulator, ...],
    *,
    seed: int,
    episodes: range,
    max_steps: int,
) -> EpisodeTotals:
    """Return the accumulators' totals `[len(episodes), ...]`, as `compiled_rollout.run_rollout` does."""
    stepper, runner, totals = _make_stepper(task, metric_accumulators), AgentRunner(agent), []
    with _AGENT_LOCK:
        for episode in episodes:
            for _ in _iterate_steps(stepper, task, runner, seed, episode, max_steps):
                pass
            totals.append(stepper.get_state().totals)
    return jax.tree.map(lambda *values: np.stack(values), *totals)


def record_python_timesteps(
    task: Task, agent: PythonAgent, *, seed: int, episodes: Iterable[int], max_steps: int
) -> list[TimeStep]:
    """Return every timestep of each episode, as `episode_recording.record_timesteps` does."""
    stepper, runner, recordings = _make_stepper(task, ()), AgentRunner(agent), []
    with _AGENT_LOCK:
        for episode in episodes:
            timesteps = [
                stepper.get_state().episode.timestep
                for _ in _iterate_steps(stepper, task, runner, seed, episode, max_steps)
            ]
            recordings.append(jax.tree.map(lambda *values: np.stack(values), *timesteps))
    return recordings


def _make_stepper(task: Task, accumulators: tuple[MetricAccumulator, ...]) -> InPlaceStepper:
    example_action = flattening.make_zero_action(task.action_space)
    return InPlaceStepper(_reset_task, _step_task, _RolloutConfig(task, accumulators), example_action)


def _iterate_steps(
    stepper: InPlaceStepper, task: Task, runner: AgentRunner, seed: int, episode: int, max_steps: int
) -> Iterator[None]:
    """Run one episode, and yield after the reset and after each step."""
    runner.reset(seed, episode)
    action_space = task.action_space
    observation = stepper.start(np.array([*prng.make_seed_data(seed), episode, max_steps], np.uint32))
    yield
    while observation.pop(_STEPS_LEFT_KEY):
        cancellation.raise_if_cancelled()
        observation = stepper.step(flattening.validate_actions(action_space, runner.act(observation)))
        yield


def _reset_task(config: _RolloutConfig, arguments: Array) -> tuple[RolloutState, StepOutputs]:
    seed_data, episode, max_steps = arguments[:2], arguments[2], arguments[3].astype("int32")
    task_state, timestep = config.task.reset(prng.derive_key(seed_data, 0, episode))
    return _attach_outputs(
        compiled_rollout.init_rollout_state(config.accumulators, EpisodeState(task_state, None, timestep), max_steps)
    )


def _step_task(config: _RolloutConfig, state: RolloutState, action: Array) -> tuple[RolloutState, StepOutputs]:
    task_state, timestep = config.task.step(state.episode.task, action)
    return _attach_outputs(
        compiled_rollout.accumulate_step(config.accumulators, state, EpisodeState(task_state, None, timestep))
    )


def _attach_outputs(state: RolloutState) -> tuple[RolloutState, StepOutputs]:
    return state, state.episode.timestep.observation | {_STEPS_LEFT_KEY: state.steps_left}
