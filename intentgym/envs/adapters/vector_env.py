"""The environment behind `gym.make_vec`: all episodes in one compiled call, on JAX's default device."""

import copy
import operator
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from intentgym.core import prng, task_registry, validation
from intentgym.envs import factory
from intentgym.envs.adapters import common, flattening, provenance
from intentgym.envs.adapters.batch_stepper import BatchStepper, BatchStepResult, EpisodeId
from intentgym.envs.adapters.step_recorder import StepRecorder
from intentgym.envs.rendering.display import HumanRenderer

MAX_ENVS = 1 << 20
MAX_DISPLAYED_ENVS = 9
"""With `render_mode="human"`, the window shows at most this many environments, from the first."""
_NO_TIME_LIMIT = 2**32 - 1
_AUTORESET_MODES = {mode.value: mode for mode in AutoresetMode} | dict(AutoresetMode.__members__)


class TaskVectorEnv(VectorEnv[NDArray[np.float32], Any, NDArray[Any]]):
    """A task as a native Gymnasium vector environment. `options` are those of `envs.make_task`.

    One seed gives each environment different episodes, and shares none with any other seed. The first
    environment gets those of `gym.make`. A list of seeds gives each environment those of `gym.make`.
    """

    metadata: dict[str, Any] = {"render_modes": common.RENDER_MODES}  # noqa: RUF012
    first_batch_index = 0
    """The `batch_index` in the first environment's `EpisodeId`."""
    _human_renderer: HumanRenderer | None = None  # Gymnasium closes even an environment whose constructor failed

    def __init__(
        self,
        env: str,
        num_envs: int,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.name = task_registry.get_task(env).name
        self.num_envs = validation.validate_integer("num_envs", num_envs, 1, MAX_ENVS)
        self.render_mode = common.validate_render_mode(self.name, render_mode)
        mode_name = autoreset_mode.value if isinstance(autoreset_mode, AutoresetMode) else autoreset_mode
        self.autoreset_mode = validation.validate_choice("autoreset_mode", mode_name, _AUTORESET_MODES)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode} | common.make_render_metadata(self.name)
        self.task = factory.make_task(self.name, **options)
        self.single_observation_space, self.layout = flattening.concatenate_spaces(self.task.observation_spaces)
        self._record_use_time = provenance.attach_provenance(
            self.single_observation_space, self.name, self.task, options
        )
        self.single_action_space = copy.deepcopy(self.task.action_space)  # a shared space would share its generator
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        # As in `gym.make`, -1 disables the time limit.
        max_steps = _NO_TIME_LIMIT if max_episode_steps in (None, -1) else max_episode_steps
        max_steps = validation.validate_integer("max_episode_steps", max_steps, 1, _NO_TIME_LIMIT)
        self._stepper = BatchStepper(self.task, self.num_envs, max_steps, self.autoreset_mode)
        self._needs_reset = np.zeros(self.num_envs, bool) if self.autoreset_mode is AutoresetMode.DISABLED else None
        self._human_renderer = common.make_human_renderer(self.name, render_mode)
        self._step_recorder: StepRecorder | None = None
        self._episode_renderers: list[common.EpisodeRenderer] = []
        if render_mode:
            rendered_count = min(self.num_envs, MAX_DISPLAYED_ENVS) if self._human_renderer else self.num_envs
            self._episode_renderers = [common.EpisodeRenderer(self.name, self.task) for _ in range(rendered_count)]

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Reset every environment, or with `options={"reset_mask": mask}` only those in the mask `[num_envs]`."""
        mask = self._validate_reset_mask(common.validate_reset_options(options, ("reset_mask",)).get("reset_mask"))
        result = self._stepper.reset(self._make_next_episode_ids(seed), mask)
        if self._needs_reset is not None:
            self._needs_reset &= ~mask
        common.raise_if_faulted(result.info)
        self._record_use_time()
        if self._step_recorder:
            self._step_recorder.record_reset(result.observation)
        if self._episode_renderers:
            self._render_step(result, mask)
        return result.observation, _add_info_masks(result.info, mask)

    def step(
        self, actions: Any
    ) -> tuple[NDArray[np.float32], NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        if not self._stepper.is_started:
            raise common.make_reset_needed_error("step")
        if self._needs_reset is not None and self._needs_reset.any():
            indices = np.array2string(np.flatnonzero(self._needs_reset), separator=", ", threshold=10)
            raise ResetNeeded(
                f"Cannot call step(): autoreset_mode is DISABLED and the episodes of environments {indices} have "
                "ended. Call reset(options={'reset_mask': terminated | truncated}) first."
            )
        task_actions = flattening.validate_actions(self.single_action_space, actions, (self.num_envs,))
        result, final_result = self._stepper.step(task_actions)
        if self._needs_reset is not None:
            self._needs_reset = result.terminated | result.truncated
        common.raise_if_faulted(result.info)
        full_mask = np.ones(self.num_envs, bool)
        info = _add_info_masks(result.info, full_mask)
        if final_result is not None:
            common.raise_if_faulted(final_result.info)
            info |= _make_final_info(final_result, result.terminated | result.truncated)
        self._record_use_time()
        if self._step_recorder:
            self._step_recorder.record_step(actions, result.observation)
        if self._episode_renderers:
            self._render_step(result, full_mask)
        return result.observation, result.reward, result.terminated, result.truncated, info

    def enable_step_recorder(self) -> StepRecorder:
        """Record the action and the observation of each later step and reset, and return the recorder."""
        self._step_recorder = self._step_recorder or StepRecorder()
        return self._step_recorder

    def render(self) -> Any:
        if not self._episode_renderers:
            gym.logger.warn("render() draws nothing unless the environments are made with a render_mode.")
            return None
        render_functions = [renderer.render_image for renderer in self._episode_renderers]
        if self._human_renderer:
            return self._human_renderer.show_frames(render_functions, limit_frame_rate=False)
        return tuple(render_image() for render_image in render_functions)

    def close_extras(self, **options: Any) -> None:
        if self._human_renderer:
            self._human_renderer.close()

    def _validate_reset_mask(self, reset_mask: ArrayLike | None) -> NDArray[np.bool_]:
        if reset_mask is None:
            return np.ones(self.num_envs, bool)
        mask = np.asarray(reset_mask)
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, got {mask.dtype} of shape {mask.shape}.")
        if not self._stepper.is_started and not mask.all():
            raise ValueError("The first reset must reset every environment, but reset_mask excludes some.")
        return mask

    def _make_next_episode_ids(self, seed: Any) -> EpisodeId:
        """Return the ids that a reset starts, for one seed, a list with a seed or None each, or None."""
        if seed is not None and np.ndim(seed) == 0:
            super().reset(seed=validation.validate_integer("seed", seed, 0))
            return self._make_first_episode_ids(seed)
        if not self._stepper.is_started:
            episode_ids = self._make_first_episode_ids(int(self.np_random.integers(2**63)))
        else:
            episode_ids = self._stepper.get_state().episode_id
            episode_ids.episode[:] += 1
        if seed is not None and len(seed) != self.num_envs:
            raise ValueError(f"Expected one seed or {self.num_envs} of them, got {len(seed)}.")
        for index, env_seed in enumerate([] if seed is None else seed):
            if env_seed is not None:
                episode_ids.seed[:, index] = prng.make_seed_data(env_seed)
                episode_ids.batch_index[index], episode_ids.episode[index] = self.first_batch_index, 0
        return episode_ids

    def _make_first_episode_ids(self, seed: int) -> EpisodeId[NDArray[np.uint32]]:
        batch_indices = np.arange(self.first_batch_index, self.first_batch_index + self.num_envs, dtype=np.uint32)
        seed_data = np.repeat(prng.make_seed_data(seed)[:, None], self.num_envs, axis=1)
        return EpisodeId(seed_data, batch_indices, np.zeros_like(batch_indices))

    def _render_step(self, result: BatchStepResult[NDArray[Any]], mask: NDArray[np.bool_]) -> None:
        """Record `result` for the rendered environments in `mask`, and update the window if there is one."""
        state = self._stepper.get_state()
        for index in np.flatnonzero(mask[: len(self._episode_renderers)]):
            info = {name: values[index] for name, values in result.info.items()}
            task_state = jax.tree.map(operator.itemgetter((..., index)), state.task)
            self._episode_renderers[index].record_step(
                result.observation[index], info, task_state, is_first_step=bool(state.step_count[index] == 0)
            )
        if self._human_renderer:
            self._human_renderer.show_frames([renderer.render_image for renderer in self._episode_renderers])


def _make_final_info(final_result: BatchStepResult[NDArray[Any]], has_ended: NDArray[np.bool_]) -> dict[str, Any]:
    """Return the `final_obs` and `final_info` entries of `SAME_STEP` mode."""
    final_observations = np.full(len(has_ended), None)
    for index in np.flatnonzero(has_ended):
        final_observations[index] = final_result.observation[index].copy()
    final_info = _add_info_masks(final_result.info, has_ended)
    return _add_info_masks({"final_obs": final_observations, "final_info": final_info}, has_ended)


def _add_info_masks(info: dict[str, Any], mask: NDArray[np.bool_]) -> dict[str, Any]:
    """Pair each key with `_key`, which in Gymnasium marks the environments for which the value is valid."""
    return info | {f"_{name}": mask.copy() for name in info}
