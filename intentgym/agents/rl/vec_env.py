"""A task as a native stable-baselines3 `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from intentgym.core import prng, task_registry
from intentgym.envs.adapters.vector_env import TaskVectorEnv


class _TrainingVectorEnv(TaskVectorEnv):
    first_batch_index = prng.FIRST_TRAINING_BATCH_INDEX


class TaskVecEnv(VecEnv):
    """A batched task. `env` is its name, id or `module:object`, and `options` are those of `gym.make_vec`.

    For every seed, its episodes are disjoint from those of other seeds, the benchmark, `gym.make` and `gym.make_vec`.
    """

    def __init__(self, env: str, n_envs: int, seed: int | None = None, **options: Any) -> None:
        name = task_registry.get_task(env).name
        options = {"max_episode_steps": task_registry.get_task(name).max_episode_steps} | options
        self.vector = _TrainingVectorEnv(name, n_envs, autoreset_mode=AutoresetMode.SAME_STEP, **options)
        self.layout = self.vector.layout
        super().__init__(n_envs, self.vector.single_observation_space, self.vector.single_action_space)
        self.metadata["render_fps"] = self.vector.metadata["render_fps"]
        self._next_seed, self._actions = seed, None

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Set the seed of the next `reset`."""
        self._next_seed = seed
        return [seed] * self.num_envs

    def reset(self) -> NDArray[np.float32]:
        if any(self._options):
            self._reset_options()
            raise ValueError("These environments take no reset options.")
        observation, info = self.vector.reset(seed=self._next_seed)
        self._next_seed, self.reset_infos = None, _split_info(info)
        return observation

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observation, reward, terminated, truncated, info = self.vector.step(self._actions)
        terminal_observations, final_info = info.pop("final_obs", None), info.pop("final_info", None)
        truncation_info, done = {"TimeLimit.truncated": truncated}, terminated | truncated
        infos = _split_info(info | truncation_info)
        if len(done_indices := np.flatnonzero(done)):
            for index, terminal_info in zip(
                done_indices, _split_info(final_info | truncation_info, done_indices), strict=True
            ):
                self.reset_infos[index] = infos[index]
                del infos[index]["TimeLimit.truncated"]
                infos[index] = terminal_info | {"terminal_observation": terminal_observations[index]}
        return observation, reward, done, infos

    def get_images(self) -> Sequence[NDArray[np.uint8] | None]:
        return self.vector.render() or [None] * self.num_envs

    def render(self, mode: str | None = None) -> Any:
        return self.vector.render() if self.render_mode == "human" else super().render(mode)

    def close(self) -> None:
        self.vector.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        single_names = {"observation_space": "single_observation_space", "action_space": "single_action_space"}
        return [getattr(self.vector, single_names.get(attr_name, attr_name))] * len(list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("The environments are one compiled task. Pass its options when you make them.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **options: Any) -> list[Any]:
        raise NotImplementedError(
            f"The environments are one compiled task, so {method_name}() cannot be called on each."
        )

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def make_vec_env(env: str, n_envs: int, seed: int | None = None, **options: Any) -> VecEnv:
    """Return a `TaskVecEnv` in a `VecMonitor`, which reports each episode's return and length."""
    monitor = VecMonitor(TaskVecEnv(env, n_envs, seed, **options))
    monitor.metadata = monitor.venv.metadata  # VecEnvWrapper builds its own metadata, without render_fps
    return monitor


def _split_info(info: dict[str, Any], indices: NDArray[np.intp] | slice = slice(None)) -> list[dict[str, Any]]:
    """Convert Gymnasium's dict of arrays to one dict for each environment of `indices`, without the masks."""
    columns = {name: values[indices] for name, values in info.items() if not name.startswith("_")}
    # Filling copies of one dict, a field at a time, takes half as long as building each from its row.
    template = dict.fromkeys(columns)
    rows = [template.copy() for _ in range(len(next(iter(columns.values()))))]
    for name, values in columns.items():
        for row, value in zip(rows, values.tolist() if values.ndim == 1 else values, strict=True):
            row[name] = value
    return rows
