"""An agent as a function for an ordinary Gymnasium loop."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intentgym.agents import agent_spec, wrapper_checks
from intentgym.agents.rl.setups import has_named_estimator
from intentgym.agents.runner import AgentRunner
from intentgym.core import validation
from intentgym.envs.adapters import flattening
from intentgym.envs.adapters.provenance import CUSTOM_VALUE, get_provenance
from intentgym.envs.adapters.single_env import TaskEnv
from intentgym.envs.adapters.vector_env import TaskVectorEnv


class Policy:
    """An agent as a function from the observations of `env` to actions.

    Args:
        name: A controller of the task, a policy file, or a JAX or plain Python agent as `module:object`.
        env: An environment from `gym.make` or the native `gym.make_vec`. Its estimator supplies the belief. A wrapper
            that changes observations or actions raises a ValueError: at once if it is Gymnasium's, and otherwise in
            the first call that shows a change. `env.unwrapped` disables both checks.
        seed: The seed of a random agent.
        any_estimator: Whether a trained policy accepts another estimator than the one that it was trained with.
    """

    def __init__(
        self, name: str | Path, env: wrapper_checks.Environment, seed: int = 0, *, any_estimator: bool = False
    ) -> None:
        base_env, name = env.unwrapped, str(name) if isinstance(name, Path) else name
        if not isinstance(base_env, TaskEnv | TaskVectorEnv):
            raise ValueError(
                f"A Policy needs an intentgym environment from gym.make or native gym.make_vec, got {env}."
            )
        unknown_wrappers = wrapper_checks.check_wrappers(env)
        if (parsed_name := agent_spec.ParsedAgentName(name)).estimator_name:
            raise ValueError(f"Name the controller alone, not {name!r}. The estimator goes to gym.make(estimator=...).")
        controller = parsed_name.find_controller(base_env.name)
        agent = agent_spec.build_agent(name, controller, base_env.task)
        if controller.policy and controller.estimator and not any_estimator:
            _validate_estimator(name, base_env, controller.estimator)
        self._name, self._observation_shape = name, base_env.observation_space.shape or ()
        self._runner = AgentRunner(
            agent, self._observation_shape[:-1], flattening.get_observation_shapes(base_env.task)
        )
        self._seed, self._episodes = seed, np.zeros(self._runner.batch_shape, np.uint32)
        self._has_acted: bool | NDArray[np.bool_] = False
        self._runner.reset(seed, self._episodes)
        self._monitor = wrapper_checks.WrapperMonitor(base_env, unknown_wrappers) if unknown_wrappers else None

    def reset(self, mask: ArrayLike = True, episode: int | None = None) -> None:
        """Start the next episode, or number `episode`, in every environment or where `mask` `[n_envs]` is true.

        Only a stateful agent needs it. A random agent gets the stream that it has in that episode of the benchmark.
        """
        mask = np.asarray(mask, bool)
        if mask.shape not in ((), self._episodes.shape):
            raise ValueError(f"mask must have shape {self._episodes.shape}, as the environments do, got {mask.shape}.")
        next_episodes = (
            self._episodes + self._has_acted
            if episode is None
            else validation.validate_integer("episode", episode, 0, 2**32 - 1)
        )
        self._episodes = np.where(mask, next_episodes, self._episodes).astype(np.uint32)
        self._has_acted = self._has_acted & ~mask
        self._runner.reset(self._seed, self._episodes, mask)

    def __call__(self, observation: ArrayLike, info: Mapping[str, Any] | None = None) -> Any:
        """Return the action for `observation`, both shaped as in the environment. Only an oracle reads `info`."""
        observation = np.asarray(observation, np.float32)
        if observation.shape != self._observation_shape:
            raise ValueError(f"Expected an observation of shape {self._observation_shape}, got {observation.shape}.")
        if not np.isfinite(observation).all():
            raise ValueError("The observation holds NaN or inf.")
        if (key := self._runner.ground_truth_key) and (info is None or key not in info):
            raise ValueError(f"Agent {self._name!r} needs the truth in info[{key!r}]: call policy(observation, info).")
        if self._monitor:
            self._monitor.check_observation(observation)
        action = self._runner.act_on_flat_observation(observation, info)
        if self._monitor:
            self._monitor.record_action(action)
        self._has_acted = True
        return action[()]


def _validate_estimator(name: str, env: TaskEnv | TaskVectorEnv, estimator: str) -> None:
    if estimator == CUSTOM_VALUE:
        raise ValueError(
            f"The policy {name} was trained on a custom estimator, which cannot be verified. Make the environment "
            "with that estimator, and pass any_estimator=True."
        )
    # The recorded name comes first, because an estimator that holds a closure does not compare equal by value.
    provenance = get_provenance(env.observation_space if isinstance(env, TaskEnv) else env.single_observation_space)
    is_named = provenance is not None and provenance["settings"]["estimator"] == estimator
    if not is_named and not has_named_estimator(env.name, env.task, estimator):
        raise ValueError(
            f"The policy {name} was trained on the belief of {estimator!r}. Make the environment with "
            f"estimator={estimator!r}, or pass any_estimator=True."
        )
