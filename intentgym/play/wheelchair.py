"""The wheelchair, with a person's presses in place of the simulated user's."""

import math

import numpy as np
from numpy.typing import NDArray

from intentgym.agents.wheelchair import ManualAgent
from intentgym.core.runtime import compilation
from intentgym.envs.rendering.canvas import Canvas
from intentgym.envs.wheelchair.viewer import WheelchairViewer
from intentgym.estimators.switch_input.press_model import Button
from intentgym.play.session import PlaySession

_ONE_HOT_PRESSES = np.eye(len(Button), dtype=np.float32)


class WheelchairSession(PlaySession):
    """The wheelchair waits for each press, and then makes one motion."""

    has_goals = True

    @property
    def columns(self) -> list[str]:
        return ["t", "x", "y", "theta", "button", "goal", "trial", "assisted", "device"]

    @property
    def goals_m(self) -> NDArray[np.floating]:
        return self.assistant.task.world.goals_m.T

    def press_button(self, button: Button, time_s: float, device: str) -> None:
        """Log the press at the current pose, and take one step."""
        if self.is_finished:
            return
        self._log_press(button, time_s, device)
        observation, alarm_info = self.assistant.update_belief(self.observation | {"press": _ONE_HOT_PRESSES[button]})
        agent_action = self.assistant.act(observation, self.info)
        manual_action = compilation.jit_synchronous_cached(ManualAgent.select_action)(ManualAgent(), observation)
        self.step_task(np.asarray(agent_action if self.is_assisted else manual_action, np.int32))
        self._wasted_m += self.info["wasted_m"]
        self._viewer.record_step(observation | {"pose": self.observation["pose"]}, self.info | alarm_info, self.state)

    def render_canvas(self) -> Canvas:
        return self._viewer.render_canvas()

    def describe_outcome(self) -> str:
        return f"{self.state.arrivals} goals in {self.step_count} presses, {self._wasted_m:.1f} m wasted"

    def warm_up(self) -> None:
        self.press_button(Button.FORWARD, 0.0, "")

    def reset_trial(self) -> None:
        super().reset_trial()
        self._wasted_m, self._viewer = 0.0, WheelchairViewer(self.assistant.task.world, is_interactive=True)
        n_goals = len(self.goals_m)
        initial_fields = {"press": np.zeros(len(Button)), "belief": np.full(n_goals, 1 / n_goals)}
        self._viewer.record_step(self.observation | initial_fields, self.info, self.state)

    def _log_press(self, button: Button, time_s: float, device: str) -> None:
        x, y, cos, sin = self.observation["pose"]
        pose = {"x": x, "y": y, "theta": np.float32(math.atan2(sin, cos))}
        press = {"t": round(time_s, 6), "button": button.name.lower(), "device": device}
        # A destination from `unlisted_m` is not in the goals file, so its rows have no label.
        goal = self.info["intent"] if 0 <= self.info["intent"] < len(self.goals_m) else ""
        self.write_log_row(pose | press | {"goal": goal, "assisted": self.is_assisted})
