"""Calibrates an estimator's alarm threshold on simulated episodes."""

import functools
from typing import Any

from intentgym import envs
from intentgym.agents import agent_spec
from intentgym.benchmarks.metrics.accumulators import BeliefAccumulator
from intentgym.benchmarks.metrics.metric_set import Columns
from intentgym.benchmarks.simulation.compiled_rollout import run_rollout
from intentgym.benchmarks.specs import get_metric_set, get_open_loop_agent
from intentgym.core import task_registry, validation
from intentgym.envs.belief_task import BeliefTask
from intentgym.estimators import Estimator, calibration

TUNING_SEED = 1000
_MAX_EPISODES = 1_000_000


def get_tuning_user(env: str) -> str:
    """Return the name of the user on which thresholds are calibrated and models are trained."""
    return envs.get_environment_spec(env).tuning_user


def get_belief_accumulator(env: str) -> BeliefAccumulator:
    """Return the accumulator that decides whether an alarm in `env` is false."""
    accumulators = get_metric_set(env).accumulators
    return next((each for each in accumulators if isinstance(each, BeliefAccumulator)), BeliefAccumulator())


def compute_false_alarm_rate(totals: Columns) -> float:
    """Return the fraction of scored steps with a false alarm, from the totals of a `BeliefAccumulator`."""
    return totals["false_alarms"].sum() / max(totals["scored"].sum(), 1)


def calibrate(
    env: str,
    estimator: str | Estimator,
    false_alarm_rate: float,
    *,
    agent: str | None = None,
    user: object = None,
    episodes: int = 256,
    seed: int = TUNING_SEED,
    **options: Any,
) -> calibration.Calibration:
    """Find the threshold at which `estimator` raises a false alarm on the fraction `false_alarm_rate` of scored steps.

    `estimator`, `user` and `options` are as in `gym.make`, and `user` defaults to the task's `tuning_user`. `agent`
    names a controller, which acts on the belief of `estimator`. It defaults to the task's `open_loop_agent`.
    """
    env = task_registry.get_task(env).name
    if estimator is None:
        raise ValueError("There is nothing to calibrate with estimator=None.")
    agent = get_open_loop_agent(env) if agent is None else agent
    controller = validation.validate_choice("agent", agent, agent_spec.get_agent_catalog(env).controllers)
    episodes = validation.validate_integer("episodes", episodes, 1, _MAX_EPISODES)
    seed = validation.validate_integer("seed", seed, 0)
    user = get_tuning_user(env) if user is None else user
    task = envs.make_task(env, estimator, user=user, **{**controller.options, **options})
    if not isinstance(task, BeliefTask):
        raise ValueError(f"calibrate needs the untransformed task, but the options {options} wrap it.")
    run_episodes = functools.partial(
        run_rollout,
        agent=agent_spec.build_agent(agent, controller, task),
        metric_accumulators=(get_belief_accumulator(env),),
        seed=seed,
        episodes=range(episodes),
        max_steps=task_registry.get_task(env).max_episode_steps,
        capacity=episodes,
    )

    @functools.cache
    def compute_rate(threshold: float) -> float:
        candidate = calibration.with_threshold(task.estimator, threshold)
        return compute_false_alarm_rate(run_episodes(envs.with_belief(task.task, candidate)))

    return calibration.search_threshold(
        task.estimator if isinstance(estimator, str) else estimator, compute_rate, false_alarm_rate
    )
