"""The wheelchair and its goals, as the report draws them."""

import numpy as np

from intentgym.benchmarks.replay_scene import ReplayScene, ReplaySceneSpec, build_intent_track, compute_view_bounds_m
from intentgym.envs import TimeStep
from intentgym.envs.wheelchair.world import GOAL_RADIUS_M, GoalCircle
from intentgym.estimators.switch_input.press_model import Button

_CHAIR_RADIUS_M = 0.25
_MARGIN_M = 1.3
"""Space for the belief's bars, which are drawn outside the goals."""


def _build_scene(world: GoalCircle, timesteps: TimeStep) -> ReplayScene:
    pose, goals_m = np.asarray(timesteps.observation["pose"]), np.asarray(world.goals_m).T
    return ReplayScene(
        intentions=[f"goal {index}" for index in range(len(goals_m))],
        subjects=[build_intent_track("Goal", timesteps)],
        path_m=pose[:, :2],
        view_m=compute_view_bounds_m([goals_m, pose[:, :2]], _MARGIN_M),
        radius_m=_CHAIR_RADIUS_M,
        headings=pose[:, 2:],
        goals_m=goals_m,
        goal_radius_m=GOAL_RADIUS_M,
        commands=[Button(press).name.lower() for press in timesteps.observation["press"].argmax(1).tolist()],
    )


WHEELCHAIR_SCENE_SPEC = ReplaySceneSpec(_build_scene)
