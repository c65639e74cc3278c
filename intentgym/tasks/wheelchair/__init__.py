"""The switch-driven wheelchair of Demeester and Hüntemann."""

from intentgym.core.task_registry import TaskSpec

WHEELCHAIR = TaskSpec(
    name="wheelchair",
    gym_id="intentgym/Wheelchair-v0",
    max_episode_steps=1000,
    environment="intentgym.envs.wheelchair:ENVIRONMENT_SPEC",
    agents="intentgym.agents.wheelchair:AGENT_CATALOG",
    benchmark="intentgym.tasks.wheelchair.benchmark:BENCHMARK",
    training="intentgym.tasks.wheelchair.training:TRAINING",
    play="intentgym.tasks.wheelchair.play:PLAY",
)
