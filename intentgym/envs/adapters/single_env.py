"""The environment behind `gym.make`: one episode at a time, on the CPU."""

import copy
import math
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from intentgym.core import batch_axes, prng, task_registry, validation
from intentgym.core.runtime.in_place_stepper import InPlaceStepper, StepOutputs
from intentgym.envs import factory
from intentgym.envs.adapters import common, flattening, provenance
from intentgym.envs.adapters.step_recorder import StepRecorder
from intentgym.envs.fault_flags import FAULT_MESSAGES
from intentgym.envs.protocols import Task, TimeStep

_INTEGER_TYPES = (int, np.int64, np.int32)


class TaskEnv(gym.Env[NDArray[np.float32], Any]):
    """A task as a Gymnasium environment. `options` are those of `envs.make_task`.

    `layout` names the slices of the flat observation, and `task` is the pure task. `reset(seed=s)` starts
    episode 0 of that seed, each later `reset()` the next one, and `options={"episode": k}` any of them.
    These are the episodes that `intentgym bench --seed s` scores.
    """

    metadata: dict[str, Any] = {"render_modes": common.RENDER_MODES}  # noqa: RUF012

    def __init__(self, env: str, render_mode: str | None = None, **options: Any) -> None:
        self.name = task_registry.get_task(env).name
        self.render_mode = common.validate_render_mode(self.name, render_mode)
        self.metadata = self.metadata | common.make_render_metadata(self.name)
        self.task = factory.make_task(self.name, **options)
        self.observation_space, self.layout = flattening.concatenate_spaces(self.task.observation_spaces)
        self._record_use_time = provenance.attach_provenance(self.observation_space, self.name, self.task, options)
        self.action_space = copy.deepcopy(self.task.action_space)  # a shared space would share its random generator
        self._episode_renderer = common.EpisodeRenderer(self.name, self.task) if render_mode else None
        self._human_renderer = common.make_human_renderer(self.name, render_mode)
        self._step_recorder: StepRecorder | None = None
        self._is_recording = bool(render_mode)  # one test in `step` covers the renderer and the recorder
        zero_action = flattening.make_zero_action(self.action_space)
        self._stepper = InPlaceStepper(_reset_task, _step_task, self.task, zero_action)
        # No action passes the fast check in `step` until `reset` sets these two, so it also detects a missing reset.
        self._discrete_action_count = 0
        self._box_action_signature: tuple[tuple[int, ...], str] | None = None
        self._seed_data: NDArray[np.uint32] | None = None
        self._next_episode = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        seed = None if seed is None else validation.validate_integer("seed", seed, 0)
        default_episode = self._next_episode if seed is None else 0
        episode = common.validate_reset_options(options, ("episode",)).get("episode", default_episode)
        episode = validation.validate_integer("episode", episode, 0, common.MAX_EPISODE_INDEX)
        super().reset(seed=seed)
        if seed is not None or self._seed_data is None:
            self._seed_data = prng.make_seed_data(int(self.np_random.integers(2**63)) if seed is None else seed)
        info = self._stepper.start(np.array([*self._seed_data, 0, episode], np.uint32))
        self._next_episode = episode + 1
        if isinstance(self.action_space, gym.spaces.Discrete):
            self._discrete_action_count = int(self.action_space.n)
        elif self.action_space.shape and len(self.action_space.shape) == 1:
            self._box_action_signature = self.action_space.shape, "f"
        observation = info.pop("observation")
        del info["reward"], info["terminated"]
        if info.pop("_has_fault"):
            common.raise_if_faulted(info)
        self._record_use_time()
        if self._step_recorder:
            self._step_recorder.record_reset(observation)
        if self._episode_renderer:
            self._render_step(self._episode_renderer, observation, info, is_first_step=True)
        return observation, info

    def step(self, action: Any) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        # The full validation costs a tenth of a step, so the usual forms of a valid action skip it.
        if type(action) is np.ndarray and (action.shape, action.dtype.kind) == self._box_action_signature:
            is_valid = math.hypot(*action.tolist()) <= validation.MAX_FLOAT32
        else:
            is_valid = type(action) in _INTEGER_TYPES and 0 <= action < self._discrete_action_count
        if not is_valid and not self._stepper.is_started:
            raise common.make_reset_needed_error("step")
        info = self._stepper.step(action if is_valid else flattening.validate_actions(self.action_space, action))
        observation, reward, terminated = info.pop("observation"), info.pop("reward"), info.pop("terminated")
        if info.pop("_has_fault"):
            common.raise_if_faulted(info)
        if self._is_recording:
            if self._step_recorder:
                self._step_recorder.record_step(action, observation)
            if self._episode_renderer:
                self._render_step(self._episode_renderer, observation, info, is_first_step=False)
        return observation, reward, terminated, False, info

    def enable_step_recorder(self) -> StepRecorder:
        """Record the action and the observation of each later step and reset, and return the recorder."""
        self._step_recorder = self._step_recorder or StepRecorder()
        self._is_recording = True
        return self._step_recorder

    def render(self) -> Any:
        if self._episode_renderer is None:
            gym.logger.warn("render() draws nothing unless the environment is made with a render_mode.")
            return None
        if self._human_renderer:
            return self._human_renderer.show_frames([self._episode_renderer.render_image], limit_frame_rate=False)
        return self._episode_renderer.render_image()

    def close(self) -> None:
        if self._human_renderer:
            self._human_renderer.close()

    def _render_step(
        self,
        renderer: common.EpisodeRenderer,
        observation: NDArray[np.float32],
        info: dict[str, Any],
        *,
        is_first_step: bool,
    ) -> None:
        renderer.record_step(observation, info, self._stepper.get_state(), is_first_step=is_first_step)
        if self._human_renderer:
            self._human_renderer.show_frames([renderer.render_image])


def _reset_task(task: Task, episode_id: Array) -> tuple[Any, StepOutputs]:
    """Start the episode `episode_id` `[4]`: the seed data, the batch index and the episode index."""
    state, timestep = task.reset(prng.derive_key(episode_id[:2], episode_id[2], episode_id[3]))
    return state, _make_outputs(task, timestep)


def _step_task(task: Task, state: Any, action: Array) -> tuple[Any, StepOutputs]:
    state, timestep = task.step(state, action)
    return state, _make_outputs(task, timestep)


def _make_outputs(task: Task, timestep: TimeStep) -> StepOutputs:
    """Return `timestep` as one flat dict. `_has_fault` saves the host from searching the info on every step."""
    observation = flattening.flatten_observation(flattening.get_observation_shapes(task), timestep.observation)
    has_fault = jnp.isnan(batch_axes.sum_first_axis(jnp.ravel(timestep.info.get("alarm_score", 0.0))))
    for key in FAULT_MESSAGES:
        if key in timestep.info:
            has_fault |= timestep.info[key]
    return jax.tree.map(jnp.transpose, timestep.info) | {
        "observation": observation,
        "reward": timestep.reward,
        "terminated": timestep.terminated,
        "_has_fault": has_fault,
    }
