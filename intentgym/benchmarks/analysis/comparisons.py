"""Paired comparisons of agents that ran the same episodes."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from intentgym.agents.catalog import ORACLE_NAME, get_declared_catalog
from intentgym.benchmarks.analysis.episode_samples import ALL_USERS, EpisodeGroup, EpisodeSamples
from intentgym.benchmarks.analysis.intervals import ConfidenceInterval, estimate_mean
from intentgym.benchmarks.analysis.summary_statistics import compare_totals, estimate_metric
from intentgym.benchmarks.analysis.table_formatting import get_interval_columns
from intentgym.benchmarks.metrics import RatioMetric, definitions
from intentgym.core import task_registry, validation

type Episodes = pd.DataFrame | EpisodeSamples
_RETURN = RatioMetric("return", "Return", "return", "episodes", limits=definitions.UNBOUNDED)


def _iterate_paired_groups(samples: EpisodeSamples) -> Iterator[tuple[EpisodeGroup, list[str]]]:
    """Yield each group with its ranked_agents agents, after checking that they ran the same episodes."""
    for group in samples.groups:
        if agents := list(filter(group.metric_set.ranking_table.includes_agent, group.selections)):
            group.check_paired(agents)
            yield group, agents


def _estimate_or_nan(
    group: EpisodeGroup, metric: RatioMetric | None, agent: str, user: str = ALL_USERS
) -> ConfidenceInterval:
    return (metric and estimate_metric(group, metric, agent, user)) or ConfidenceInterval()


def _compare_agents(
    group: EpisodeGroup, metric: RatioMetric, agent_pairs: list[tuple[str, str]]
) -> Iterator[ConfidenceInterval]:
    totals = {agent: group.compute_totals(metric, agent) for agent in set(itertools.chain(*agent_pairs))}
    for agent, other in agent_pairs:
        first, second = totals[agent], totals[other]
        yield compare_totals(metric, first, second) if first and second else ConfidenceInterval()


def _sort_by_cost(costs: Mapping[str, ConfidenceInterval]) -> list[str]:
    """Return the keys in ascending order of cost, with an undefined cost last."""
    return sorted(costs, key=lambda name: (np.isnan(costs[name].value), costs[name].value))


def leaderboard(episodes: Episodes) -> pd.DataFrame:
    """Return the rows of `leaderboard.csv`, in ascending order of cost.

    `behind` is the paired difference from the best agent other than `oracle`. The columns of `regret` and
    `imposed_percent` are omitted if no task in `episodes` has an oracle or an intervention metric, respectively.
    """
    samples = EpisodeSamples.from_episodes(episodes)
    rows = [row for group, agents in _iterate_paired_groups(samples) for row in _rank_agents(group, agents)]
    columns = [*samples.keys, "rank", "agent"]
    columns += [column for name in ("cost", "behind", "regret") for column in get_interval_columns(name)]
    columns += ["worst_user", *get_interval_columns("worst_cost"), *get_interval_columns("imposed_percent")]
    columns += get_interval_columns(definitions.FINISHED_PERCENT.name)
    table = pd.DataFrame(rows, columns=columns).astype({"rank": "Int32"})
    if not any(map(_supports_regret, samples.groups)):
        table = table.drop(columns=list(get_interval_columns("regret")))
    if not any(group.metric_set.intervention_metric for group in samples.groups):
        table = table.drop(columns=list(get_interval_columns("imposed_percent")))
    return table


def _rank_agents(group: EpisodeGroup, agents: list[str]) -> Iterator[tuple[object, ...]]:
    metric_set, cost = group.metric_set, group.metric_set.cost_metric
    costs = {agent: _estimate_or_nan(group, cost, agent) for agent in agents}
    ranked_agents = _sort_by_cost(costs)
    competitors = [agent for agent in ranked_agents if agent != ORACLE_NAME]
    ranks = pd.Series({agent: costs[agent].value for agent in competitors}).rank(method="min", na_option="bottom")
    best_agent = (competitors or ranked_agents)[0]
    differences = _compare_agents(group, cost, [(agent, best_agent) for agent in ranked_agents])
    for agent, difference in zip(ranked_agents, differences, strict=True):
        users = [user for user in group.selections[agent] if user != ALL_USERS]
        user_costs = {user: _estimate_or_nan(group, cost, agent, user) for user in users}
        worst_user = _sort_by_cost(user_costs)[-1]
        yield (
            *(*group.labels.values(), ranks.get(agent), agent, *costs[agent], *difference),
            *_estimate_or_nan(group, metric_set.regret_metric, agent),
            *(worst_user, *user_costs[worst_user]),
            *_estimate_or_nan(group, metric_set.intervention_metric, agent),
            *_estimate_or_nan(group, definitions.FINISHED_PERCENT, agent),
        )


def _supports_regret(group: EpisodeGroup) -> bool:
    """Return whether the task has an oracle, so that its leaderboard has the same columns whichever agents ran."""
    if group.metric_set.regret_metric is None:
        return False
    if ORACLE_NAME in group.selections:
        return True
    env = group.labels["env"]
    return task_registry.get_task(env).agents is not None and ORACLE_NAME in get_declared_catalog(env).controllers


def pairs(episodes: Episodes, figure: str | None = None) -> pd.DataFrame:
    """Return the rows of `pairs.csv`: the metric of each `agent` minus that of each `other`, on the same episodes.

    `figure` names the metric: the cost by default, "return", or any ratio in the summary, custom metrics included.
    """
    samples, rows = EpisodeSamples.from_episodes(episodes), []
    for group, agents in _iterate_paired_groups(samples):
        ratios = {each.name: each for each in (*group.metric_set.metrics, _RETURN) if isinstance(each, RatioMetric)}
        metric = (
            group.metric_set.cost_metric if figure is None else validation.validate_choice("figure", figure, ratios)
        )
        agent_pairs = list(itertools.combinations(agents, 2))
        differences = dict(zip(agent_pairs, _compare_agents(group, metric, agent_pairs), strict=True))
        differences |= {(other, agent): interval.scale(-1) for (agent, other), interval in differences.items()}
        rows += [
            (*group.labels.values(), *pair, metric.name, *differences[pair])
            for pair in itertools.permutations(agents, 2)
        ]
    return pd.DataFrame(rows, columns=[*samples.keys, "agent", "other", "figure", *get_interval_columns("difference")])


def over_seeds(episodes: Episodes, groups: Mapping[str, Iterable[str]]) -> pd.DataFrame:
    """Return the rows of `seeds.csv`: the spread of the cost in each group of agents, and its mean with an interval.

    `groups` maps a name to agents that differ only in their training seed. The interval is Student's.
    """
    samples, rows = EpisodeSamples.from_episodes(episodes), []
    known_agents = {agent: agent for group in samples.groups for agent in group.selections}
    trainings = {}
    for name, members in groups.items():
        if isinstance(members, str):
            raise ValueError(f"groups[{name!r}] must be a list of agents, got {members!r}.")
        trainings[name] = {validation.validate_choice("agent", str(agent), known_agents) for agent in members}
    for group, agents in _iterate_paired_groups(samples):
        cost = group.metric_set.cost_metric
        for name, members in trainings.items():
            costs = np.array([_estimate_or_nan(group, cost, agent).value for agent in agents if agent in members])
            if len(costs) > 1:
                mean = estimate_mean(costs).clip(*cost.limits)
                deviation = costs.std(ddof=1) if np.isfinite(mean.value) else np.nan
                rows.append([*group.labels.values(), name, len(costs), *mean, deviation, costs.min(), costs.max()])
    columns = "seeds", *get_interval_columns("cost"), "sd", "best", "worst"
    return pd.DataFrame(rows, columns=[*samples.keys, "training", *columns])
