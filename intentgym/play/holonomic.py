"""The holonomic robot, with a person's joystick in place of the simulated user's."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike, NDArray

from intentgym import envs
from intentgym.envs import TimeStep
from intentgym.envs.holonomic import viewer
from intentgym.envs.holonomic.objects import SceneObjects
from intentgym.envs.holonomic.task import HolonomicState, HolonomicTask
from intentgym.envs.rendering.canvas import Canvas
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N, STEP_S
from intentgym.play.scene_editor import PaddedScene, SceneEditor
from intentgym.play.session import PlaySession
from intentgym.recordings import room

SPARE_OBJECT_COUNT = 5
"""How many objects a person can add. With the room's 11 that is 16, the most that `reduce_first_axis` unrolls."""


class RobotDrive(PlaySession):
    """The robot moves in steps of 0.1 s under the arbitrated force, which by default is the average.

    While the assistant is off, the machine copies the person's force, so the total is their force alone. One task and
    one estimator then serve the whole session, and every row of a log fits the same DBN.
    """

    def __init__(self, env: str, agent: str, seed: int = 0, options: Mapping[str, Any] | None = None) -> None:
        options = dict(options or {})
        task: Any = envs.make_task(env, None, **options)
        try:
            super().__init__(env, agent, seed, options | {"scene": PaddedScene(task.scene, SPARE_OBJECT_COUNT)})
        except ValueError:
            # A network or a plug-in may accept only the scene's original object count. Any other error recurs.
            super().__init__(env, agent, seed, options)

    @property
    def columns(self) -> list[str]:
        return room.list_log_columns(self.assistant.task.world.n_objects)

    @property
    def position_m(self) -> NDArray[np.float32]:
        return self.info["position_m"]

    def push(self, stick: ArrayLike) -> None:
        """Take one step with the person's force `stick` `[2]`, as a fraction of 30 N. Its norm is clipped to 1."""
        if self.is_finished:
            return
        stick = np.asarray(stick)
        human_stick = (stick / max(np.hypot(*stick), 1)).astype(np.float32)
        if not self.step_count:
            self._log_step(np.zeros_like(self._agent_observation["sensed"], bool))
        # The agent also runs while it is off. Otherwise it would attribute the velocity at switch-on to a push.
        agent_action = self.assistant.act(self._agent_observation, self.info)
        action: Any = agent_action if self.is_assisted else human_stick
        self.step_task(np.concatenate((action, MAX_FORCE_N * human_stick, *self.scene_editor.objects), axis=None))
        self._contact_count += self.info["contact"]
        self._process_observation()
        self._log_step(self.scene_editor.pop_moved_mask())

    @staticmethod
    def apply_input(task: HolonomicTask, state: HolonomicState, step_input: Array) -> tuple[HolonomicState, TimeStep]:
        """Overwrite the simulated user's force and the objects, and then step, so that both act at once."""
        action, human_n, objects = ravel_pytree(_get_input_template(state))[1](step_input)
        dynamic = state.dynamic._replace(user_state=state.dynamic.user_state._replace(force_n=human_n))
        return task.step(HolonomicState(state.parameters._replace(objects=objects), dynamic), action)

    @staticmethod
    def ignores_action(options: Mapping[str, Any]) -> bool:
        return options.get("arbitration") == "human"

    def make_example_input(self) -> NDArray[np.float32]:
        state, _ = jax.eval_shape(self.assistant.task.reset, jax.random.key(0))
        return np.zeros(sum(leaf.size for leaf in jax.tree.leaves(_get_input_template(state))), np.float32)

    def render_canvas(self) -> Canvas:
        self._viewer.set_objects(self.scene_editor.objects)
        return self._viewer.render_canvas()

    def describe_outcome(self) -> str:
        noun = "contact" if self._contact_count == 1 else "contacts"
        return f"the route took {self.step_count * STEP_S:.1f} s, with {self._contact_count} {noun}"

    def warm_up(self) -> None:
        self.scene_editor.find_object_at(self.position_m, 0)
        self.push((0, 0))

    def reset_trial(self) -> None:
        super().reset_trial()
        self._contact_count, self.scene_editor = 0, SceneEditor(self.state.parameters.objects)
        self._viewer = viewer.HolonomicViewer(self.assistant.task.world, is_interactive=True)
        self._process_observation()

    def _process_observation(self) -> None:
        """Update the belief and the viewer. The machine's stick is drawn at rest while it only copies the person's."""
        self._agent_observation, alarm_info = self.assistant.update_belief(self.observation)
        displayed_stick = {"machine_stick": self.is_assisted * self.observation["machine_stick"]}
        self._viewer.record_step(self._agent_observation | displayed_stick, self.info | alarm_info, self.state)

    def _log_step(self, moved_mask: NDArray[np.bool_]) -> None:
        if self.log:
            session_fields = {
                "human_stick": self.info["human_force_n"] / MAX_FORCE_N,
                "waypoint_m": viewer.get_leg_goal_m(self.state.parameters.route, int(self.state.dynamic.leg)),
                "assisted": self.is_assisted,
                "moved": moved_mask,
            }
            self.write_log_row(room.build_log_row(self.step_count, self.observation | self.info | session_fields))


def _get_input_template(state: HolonomicState) -> tuple[Array, Array, SceneObjects]:
    """Return arrays shaped like the parts of a flattened step input: the action, the person's force and the objects."""
    return state.dynamic.machine_n, state.dynamic.user_state.force_n, state.parameters.objects
