"""The holonomic robot, its walls and its pillars, as the report draws them."""

import numpy as np
from jax import Array

from intentgym.benchmarks.replay_scene import (
    ReplayScene,
    ReplaySceneSpec,
    build_intent_track,
    compute_view_bounds_m,
    round_to_list,
)
from intentgym.envs import TimeStep
from intentgym.envs.holonomic.objects import ROBOT_RADIUS_M, SceneObjects
from intentgym.envs.holonomic.routes import Route
from intentgym.envs.holonomic.scene_geometry import SceneGeometry
from intentgym.envs.holonomic.task import HolonomicState
from intentgym.envs.holonomic.world import HolonomicWorld
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N, STEP_S

_INTENTIONS = "go to it", "move away", "move parallel", "nothing"
_MARGIN_M = 0.8


def _get_scene_info(state: HolonomicState) -> dict[str, Array]:
    return state.parameters.objects._asdict() | state.parameters.route._asdict()


def _build_scene(world: HolonomicWorld, timesteps: TimeStep) -> ReplayScene:
    info = {name: np.asarray(values) for name, values in timesteps.info.items()}
    objects, route = ([info[name][0] for name in record._fields] for record in (SceneObjects, Route))
    geometry = SceneGeometry(SceneObjects(*objects), Route(*route))
    path_m, route_m, radii_m = info["position_m"], geometry.route_m, geometry.radii_m
    outlines_m = round_to_list(np.column_stack([*geometry.ends_m, radii_m]))
    sensed_indices = np.flatnonzero((info["intent"] >= 0).any(0)).tolist()
    return ReplayScene(
        intentions=_INTENTIONS,
        subjects=[
            build_intent_track(f"{'Pillar' if radii_m[i] else 'Wall'} {i + 1}", timesteps, (i,), outlines_m[i])
            for i in sensed_indices
        ],
        path_m=path_m,
        view_m=compute_view_bounds_m([path_m, route_m, geometry.find_view_points_m()], _MARGIN_M),
        radius_m=ROBOT_RADIUS_M,
        step_s=STEP_S,
        obstacles_m=outlines_m,
        route_m=route_m,
        forces={"user": info["human_force_n"] / MAX_FORCE_N, "machine": timesteps.observation["machine_stick"]},
        contact_steps=np.flatnonzero(info["contact"]).tolist(),
    )


HOLONOMIC_SCENE_SPEC = ReplaySceneSpec(_build_scene, _get_scene_info)
