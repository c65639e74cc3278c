"""Detection of Gymnasium wrappers that change observations or actions. No check resets or steps an environment."""

from collections.abc import Iterator
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium import spaces, vector, wrappers
from numpy.typing import NDArray

from intentgym.envs.adapters.single_env import TaskEnv
from intentgym.envs.adapters.vector_env import TaskVectorEnv

type Environment = gym.Env | vector.VectorEnv
type Wrapper = gym.Wrapper | vector.VectorWrapper

MODIFYING_WRAPPERS: dict[str, tuple[type, ...]] = {
    "observations": (gym.ObservationWrapper, vector.VectorObservationWrapper, wrappers.FrameStackObservation),
    "actions": (gym.ActionWrapper, vector.VectorActionWrapper, wrappers.MaxAndSkipObservation),
}
HARMLESS_WRAPPERS: dict[str, tuple[type, ...]] = {
    "observations": (
        wrappers.FlattenObservation,
        wrappers.vector.FlattenObservation,
        wrappers.DtypeObservation,
        wrappers.vector.DtypeObservation,
    ),
    "actions": (wrappers.ClipAction, wrappers.vector.ClipAction),
}
"""The exceptions to `MODIFYING_WRAPPERS`: an observation is flat already, and a task saturates its actions."""
_PASS_THROUGH_MODULES = frozenset(
    [
        "gymnasium.core",
        "gymnasium.vector.vector_env",
        "gymnasium.wrappers.vector.dict_info_to_list",
        "stable_baselines3.common.monitor",
        *(
            f"gymnasium.wrappers.{package}{module}"
            for package in ("", "vector.")
            for module in ("common", "rendering", "stateful_reward")
        ),
    ]
)
"""Modules whose `reset` and `step` forward observations and actions, except in `MODIFYING_WRAPPERS`."""


def list_wrappers(env: Environment) -> Iterator[Wrapper]:
    """Yield the wrappers of `env`, innermost first."""
    if isinstance(env, gym.Wrapper | vector.VectorWrapper):
        yield from list_wrappers(env.env)
        yield env


def classify_wrapper(wrapper: Wrapper) -> str | None:
    """Return "observations" or "actions" if the class of `wrapper` shows that it changes them, and None otherwise."""
    if _is_harmless(wrapper):
        return None
    return next((changed for changed, classes in MODIFYING_WRAPPERS.items() if isinstance(wrapper, classes)), None)


def _is_harmless(wrapper: Wrapper) -> bool:
    if type(wrapper) in HARMLESS_WRAPPERS["observations"]:
        return np.can_cast(np.float32, wrapper.observation_space.dtype or np.float32)
    return type(wrapper) in HARMLESS_WRAPPERS["actions"]


def check_wrappers(env: Environment) -> list[str]:
    """Raise a ValueError for a Gymnasium wrapper that changes observations or actions.

    Return the names of the wrappers whose effect is unknown, which need a `WrapperMonitor`.
    """
    unknown_names = []
    for wrapper in list_wrappers(env):
        changed, name = classify_wrapper(wrapper), type(wrapper).__name__
        if changed and type(wrapper).__module__.startswith("gymnasium."):
            raise ValueError(
                f"The wrapper {name} changes the {changed}, but a Policy needs the environment's "
                "unmodified observations and actions. Remove the wrapper."
            )
        modules = {getattr(method, "__module__", None) for method in (wrapper.reset, wrapper.step)}
        if changed or not (_is_harmless(wrapper) or modules <= _PASS_THROUGH_MODULES):
            unknown_names.append(name)
    return unknown_names


class WrapperMonitor:
    """Compares a policy's observations and actions with those of `base_env`, below the wrappers `wrapper_names`."""

    def __init__(self, base_env: TaskEnv | TaskVectorEnv, wrapper_names: list[str]) -> None:
        self._recorder, self._action_space = base_env.enable_step_recorder(), base_env.action_space
        self._wrapper_names = wrapper_names
        self._action: NDArray[Any] | None = None
        self._reset_count = self._step_count = 0

    def check_observation(self, observation: NDArray[np.float32]) -> None:
        """Raise a ValueError if the environment did not receive the recorded action, or return `observation`."""
        recorder = self._recorder
        step_count = recorder.step_count - self._step_count
        if self._action is not None and step_count and recorder.reset_count == self._reset_count:
            if step_count > 1:
                self._raise_mismatch("actions", f"took {step_count} steps for one action of the Policy")
            if not self._is_received(self._action):
                self._raise_mismatch(
                    "actions", f"received the action {recorder.action}, but the Policy returned {self._action}"
                )
        if recorder.observation is not None and not np.array_equal(observation, recorder.observation):
            self._raise_mismatch("observations", "last returned another observation than the Policy received")

    def record_action(self, action: NDArray[Any]) -> None:
        """Record the `action` that the environment must receive in its next step."""
        self._action = np.array(action)
        self._reset_count, self._step_count = self._recorder.reset_count, self._recorder.step_count

    def _is_received(self, action: NDArray[Any]) -> bool:
        space, received = self._action_space, np.asarray(self._recorder.action, np.float32)
        return np.array_equal(received, action) or (
            isinstance(space, spaces.Box) and np.array_equal(received, np.clip(action, space.low, space.high))
        )

    def _raise_mismatch(self, changed: str, evidence: str) -> NoReturn:
        raise ValueError(
            f"The environment {evidence}. If the wrapper {' or '.join(self._wrapper_names)} changes the {changed}, "
            "remove it. If the difference is intended, pass env.unwrapped to Policy, which disables this check."
        )
