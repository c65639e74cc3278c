"""Selects the episodes that the report replays, and records them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import Array

from intentgym.agents.catalog import ORACLE_NAME
from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.configuration.name_parsing import NameSelection
from intentgym.benchmarks.plans import BenchmarkPlan
from intentgym.benchmarks.replay_scene import DEFAULT_SCENE_SPEC, ReplayScene, normalize_scene, round_to_list
from intentgym.benchmarks.results import Results
from intentgym.benchmarks.simulation import episode_recording
from intentgym.benchmarks.simulation.benchmark_case import BenchmarkCase
from intentgym.benchmarks.specs import get_benchmark_spec
from intentgym.core import batch_axes, plugin_loading
from intentgym.core.pytrees import pytree, static
from intentgym.core.runtime import devices
from intentgym.envs import Task, TimeStep
from intentgym.envs.protocols import TaskWrapper

_MAX_DEFAULT_PLUGIN_AGENTS = 2
"""The number of plug-in agents that each environment replays by default. Each costs one compilation."""


class Replay(NamedTuple):
    env: str
    agent: str
    user: str
    episode: int
    criterion: str
    """Either "median", for the median return with this user, or "worst", for the lowest return with any user."""
    scored_return: float
    """The return in the episode table. Rounding, or a plug-in's unseeded randomness, can make a replay diverge."""
    returns: list[float]
    """The cumulative reward at each step."""
    finished: bool
    scene: ReplayScene


class ReplayFailure(NamedTuple):
    """An error that prevented a replay."""

    env: str
    agent: str
    cause: str


class _SelectedEpisode(NamedTuple):
    user: str
    episode: int
    criterion: str
    scored_return: float
    step_count: int


class _ReplayJob(NamedTuple):
    """One agent in one environment."""

    agent: str
    cases: Mapping[str, BenchmarkCase]
    """By user."""
    episodes: pd.DataFrame


@pytree
class _SceneInfoTask(TaskWrapper):
    """Adds `get_scene_info(state)` to the info, so that the scene comes from the program that runs the episode."""

    task: Task
    get_scene_info: Callable[[Any], dict[str, Array]] = static()

    def reset(self, key: Array) -> tuple[Any, TimeStep]:
        return self._add_scene_info(*self.task.reset(key))

    def step(self, state: Any, action: Array) -> tuple[Any, TimeStep]:
        return self._add_scene_info(*self.task.step(state, action))

    def _add_scene_info(self, state: Any, timestep: TimeStep) -> tuple[Any, TimeStep]:
        get_info = batch_axes.vectorize_over_batch(
            lambda episode_state: self.get_scene_info(self.task.unwrap_state(episode_state)), timestep.reward.ndim
        )
        return state, timestep._replace(info=timestep.info | get_info(state))


def validate_replay_agents(plan: BenchmarkPlan, replay: NameSelection) -> tuple[str, ...] | None:
    """Return the agents in `replay`, a list or a comma-separated string. None selects the default agents."""
    if replay is None:
        return None
    agents = list(dict.fromkeys(case_id.agent for case_id in plan.case_ids))
    if isinstance(replay, Mapping):
        raise ValueError(f"replay must be a list of agent names, not a dict with keys {list(replay)}.")
    if isinstance(replay, str):
        replay = [replay] if replay in agents else [name.strip() for name in replay.split(",") if name.strip()]
    names = tuple(dict.fromkeys(map(str, replay if isinstance(replay, Iterable) else [replay])))
    for name in names:
        if name not in agents:
            raise ValueError(
                f"Cannot replay {name!r}, which is not an agent of this run. Choose from: {', '.join(agents)}."
            )
    return names


def generate_replays(
    plan: BenchmarkPlan, results: Results, agents: Sequence[str] | None
) -> list[Replay | ReplayFailure]:
    """Record up to three episodes of each of `agents`, at the first sweep point.

    If `agents` is None, they are each environment's best agent with a belief, and its best plug-in agents.
    """
    sweep_point, jobs = sweeps.list_sweep_points(plan.sweep)[0], []
    columns = ["env", *sweeps.list_sweep_columns(results.episodes), "agent", "user", "episode", "return", "steps"]
    episodes = results.episodes[columns]
    for env in results.manifest["envs"]:
        cases: dict[str, dict[str, BenchmarkCase]] = {}
        for (case_id, point), case in plan.built_cases.cases.items():
            if case_id.env == env and point == sweep_point:
                cases.setdefault(case_id.agent, {})[case_id.user] = case
        labels = {"env": env} | {sweeps.SWEEP_COLUMN_PREFIX + name: value for name, value in sweep_point}
        tables = results.leaderboard, results.summary  # the summary adds the unranked agents
        ranking = list(dict.fromkeys(agent for table in tables for agent in _filter_rows(table, labels)["agent"]))
        selected = _select_default_agents(plan, ranking, cases) if agents is None else agents
        jobs += [
            _ReplayJob(agent, cases[agent], _filter_rows(episodes, labels | {"agent": agent}))
            for agent in selected
            if agent in ranking
        ]
    results_by_job = devices.map_on_thread_pool(partial(_record_agent_replays, plan.seed), jobs)
    return [replay for replays in results_by_job for replay in replays]


def _filter_rows(table: pd.DataFrame, labels: Mapping[str, object]) -> pd.DataFrame:
    for column, value in labels.items():
        table = table[table[column] == value] if len(table) else table
    return table


def _select_default_agents(
    plan: BenchmarkPlan, ranking: list[str], cases: Mapping[str, Mapping[str, BenchmarkCase]]
) -> list[str]:
    def has_belief(agent: str) -> bool:
        return any("belief" in case.task.observation_spaces for case in cases[agent].values())

    competitors = [agent for agent in ranking if agent != ORACLE_NAME] or ranking
    best_agents = (list(filter(has_belief, competitors)) or competitors)[:1]
    plugin_agents = [agent for agent in competitors if f"agent {agent}" in plan.fingerprints]
    return list(dict.fromkeys([*best_agents, *plugin_agents[:_MAX_DEFAULT_PLUGIN_AGENTS]]))


def _select_episodes(episodes: pd.DataFrame) -> list[_SelectedEpisode]:
    """Return the median episodes of the users with the highest and the lowest mean return, and the worst episode."""
    episodes = episodes.sort_values("return", kind="stable")
    users = episodes.groupby("user")["return"].mean().sort_values(kind="stable").index
    by_user = [episodes[episodes["user"] == user] for user in (users[-1], users[0])]
    candidates = [("median", rows.iloc[len(rows) // 2]) for rows in by_user] + [("worst", episodes.iloc[0])]
    selected: dict[tuple[str, int], _SelectedEpisode] = {}
    for criterion, row in candidates:
        key = row["user"], int(row["episode"])
        selected.setdefault(key, _SelectedEpisode(*key, criterion, float(row["return"]), int(row["steps"])))
    return list(selected.values())


def _record_agent_replays(seed: int, job: _ReplayJob) -> list[Replay | ReplayFailure]:
    # A user of another class would need another compilation, so replay only those like the worst episode's user.
    structures: dict[str, object] = {user: jax.tree.structure(case.task) for user, case in job.cases.items()}
    worst_user = job.episodes["user"].iloc[job.episodes["return"].argmin()]
    users = [user for user, structure in structures.items() if structure == structures[worst_user]]
    selections = _select_episodes(job.episodes[job.episodes["user"].isin(users)])
    # Few episodes come near the time limit. The factor of 2 allows for a replay that diverges.
    max_steps = min(2 * max(selection.step_count for selection in selections), job.cases[worst_user].max_steps)
    replays: list[Replay | ReplayFailure] = []
    for selection in selections:
        case = job.cases[selection.user]
        try:
            replays.append(_record_replay(job.agent, case, seed, selection, max_steps))
        except (Exception, SystemExit) as error:  # a failed replay must not prevent the results from being written
            cause = f"Episode {selection.episode} with {selection.user}: {plugin_loading.describe_error(error)}"
            replays.append(ReplayFailure(case.env, job.agent, cause))
    return replays


def _record_replay(agent: str, case: BenchmarkCase, seed: int, selection: _SelectedEpisode, max_steps: int) -> Replay:
    spec = get_benchmark_spec(case.env)
    scene_spec = spec.replay or DEFAULT_SCENE_SPEC
    task = _SceneInfoTask(case.task, scene_spec.get_scene_info)
    (timesteps,) = episode_recording.record_timesteps(
        task, case.agent, seed=seed, episodes=[selection.episode], max_steps=max_steps
    )
    if not all(np.isfinite(np.asarray(x)).all() for x in (timesteps.reward, *timesteps.observation.values())):
        raise ValueError("The replay has a reward or an observation that is NaN or infinite.")
    # The benchmark does not count the reward of the reset.
    returns, finished = np.cumsum([0, *timesteps.reward[1:]], dtype=float), bool(timesteps.terminated[-1])
    if not finished:
        returns[-1] -= spec.metrics.timeout_cost
    scene = normalize_scene(scene_spec.build_scene(task.world, timesteps), len(returns))
    user, episode, criterion, scored_return, _ = selection
    return Replay(case.env, agent, user, episode, criterion, scored_return, round_to_list(returns), finished, scene)
