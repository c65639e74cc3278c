"""Validation, errors and rendering that the single and the vector environment share."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from intentgym.core import task_registry, validation
from intentgym.envs import factory
from intentgym.envs.adapters import flattening
from intentgym.envs.fault_flags import FAULT_MESSAGES
from intentgym.envs.protocols import Task, Viewer
from intentgym.envs.rendering.display import HumanRenderer
from intentgym.envs.transforms import TransformedState

RENDER_MODES = ["human", "rgb_array"]
MAX_EPISODE_INDEX = 2**32 - 1


def make_reset_needed_error(method_name: str) -> ResetNeeded:
    return ResetNeeded(f"Cannot call {method_name}() before reset(). Call reset() first.")


def make_nan_belief_error() -> ValueError:
    return ValueError(
        "The belief is NaN. The estimator's user model must give log-likelihoods that are finite or -inf, "
        "never NaN or +inf."
    )


def raise_if_faulted(info: Mapping[str, Any]) -> None:
    """Raise a ValueError if `info`, of one environment or a batch, has a fault flag or a NaN belief."""
    for key, message in FAULT_MESSAGES.items():
        if key in info and np.any(info[key]):
            raise ValueError(f"{message}.")
    if np.isnan(info.get("alarm_score", 0)).any():
        raise make_nan_belief_error()


def validate_reset_options(options: Mapping[str, Any] | None, valid_names: tuple[str, ...]) -> Mapping[str, Any]:
    """Return `options`, or an empty dict for None. A key outside `valid_names` is a ValueError."""
    for name in options or {}:
        validation.validate_choice("reset option", name, dict.fromkeys(valid_names))
    return options or {}


def validate_render_mode(env: str, render_mode: str | None) -> str | None:
    """Return `render_mode`, if it is None or the task `env` supports it."""
    if render_mode is not None:
        validation.validate_choice("render_mode", render_mode, dict.fromkeys(RENDER_MODES))
        factory.get_environment_spec(env).require_component("make_viewer", f"render_mode={render_mode!r}")
    return render_mode


def make_render_metadata(env: str) -> dict[str, Any]:
    """Return the entries of Gymnasium's `metadata` that describe how the task `env` renders."""
    spec = factory.get_environment_spec(env)
    return {"render_modes": RENDER_MODES if spec.make_viewer else [], "render_fps": spec.render_fps}


def make_human_renderer(env: str, render_mode: str | None) -> HumanRenderer | None:
    if render_mode != "human":
        return None
    return HumanRenderer(task_registry.get_task(env).gym_id, factory.get_environment_spec(env).render_fps)


class EpisodeRenderer:
    """Renders the current episode of one environment, with a new viewer for each episode."""

    def __init__(self, env: str, task: Task) -> None:
        self._make_viewer = factory.get_environment_spec(env).require_component("make_viewer", "Rendering")
        self._task, self._shapes = task, flattening.get_observation_shapes(task)
        self._viewer: Viewer | None = None

    def record_step(
        self, observation: NDArray[np.float32], info: Mapping[str, Any], state: Any, *, is_first_step: bool
    ) -> None:
        """Record one step from its flat `observation`, and the `state` of the task with all its wrappers."""
        if is_first_step or self._viewer is None:
            self._viewer = self._make_viewer(self._task.world)
        fields: Any  # NumPy arrays, since `state` is on the host
        if isinstance(state, TransformedState):  # a viewer draws the observation before the transform
            fields = state.timestep.observation
        else:
            fields = flattening.unflatten_observation(self._shapes, observation.copy())
        self._viewer.record_step(fields, copy.deepcopy(info), self._task.unwrap_state(state))

    def render_image(self) -> NDArray[np.uint8]:
        if self._viewer is None:
            raise make_reset_needed_error("render")
        return self._viewer.render_image()
