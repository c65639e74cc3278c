"""Tahboub's force-controlled holonomic robot, at a wall and in a room."""

from intentgym.core.task_registry import TaskSpec

WALL = TaskSpec(
    name="wall",
    gym_id="intentgym/HolonomicWall-v0",
    max_episode_steps=1000,
    environment="intentgym.envs.holonomic:WALL_ENVIRONMENT_SPEC",
    agents="intentgym.agents.holonomic:AGENT_CATALOG",
    benchmark="intentgym.tasks.holonomic.benchmark:WALL",
    training="intentgym.tasks.holonomic.training:WALL",
    play="intentgym.tasks.holonomic.play:PLAY",
)
ROOM = TaskSpec(
    name="room",
    gym_id="intentgym/HolonomicRoom-v0",
    max_episode_steps=1000,
    environment="intentgym.envs.holonomic:ROOM_ENVIRONMENT_SPEC",
    agents="intentgym.agents.holonomic:AGENT_CATALOG",
    benchmark="intentgym.tasks.holonomic.benchmark:ROOM",
    training="intentgym.tasks.holonomic.training:ROOM",
    play="intentgym.tasks.holonomic.play:PLAY",
)
