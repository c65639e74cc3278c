"""Tahboub's claims about the DBN's update rate, window and levels, and the proposal to learn its tables."""

from typing import Any, NamedTuple

import numpy as np

from intentgym import envs
from intentgym.agents.holonomic.compliant import select_map_intention
from intentgym.benchmarks.calibration import TUNING_SEED
from intentgym.benchmarks.papers import wall
from intentgym.benchmarks.papers.experiment_result import ExperimentResult, Finding, create_subplots
from intentgym.benchmarks.simulation import episode_recording
from intentgym.estimators import DBN
from intentgym.estimators.holonomic import robot_model

INTERVALS_S, WINDOWS = (0.1, 0.2, 0.5, 1.0), (2, 3, 5, 10)


class DBNScore(NamedTuple):
    accuracy: float
    log_loss_bits: float
    changes_per_episode: float
    """How often the most probable intention changes."""


def score_dbn(dbn: DBN, episodes: list[dict[str, Any]]) -> DBNScore:
    """Score every step of `episodes` at the wall, with each belief held until the next sample."""
    beliefs = np.asarray(dbn.filter(dbn.sample(episodes)))[:, 0]
    beliefs = np.pad(beliefs, [(0, 0), (1, 0), (0, 0)], constant_values=1 / dbn.n)
    step_beliefs = beliefs.repeat(robot_model.count_interval_steps(dbn.interval_s), axis=1)
    intent = np.concatenate([episode["intent"][:, 0] for episode in episodes])
    belief = np.concatenate(
        [rows[: len(episode["intent"])] for rows, episode in zip(step_beliefs, episodes, strict=True)]
    )
    estimate = np.asarray(select_map_intention(belief.T))
    changes = np.diff(estimate) != 0
    changes[np.cumsum([len(episode["intent"]) for episode in episodes])[:-1] - 1] = False
    bits = -np.log2(belief[np.arange(len(intent)), intent]).mean()
    return DBNScore(np.mean(estimate == intent), bits, changes.sum() / len(episodes))


def compare_windows_and_rates() -> ExperimentResult:
    title = f"The DBN's update interval and window, on the {wall.EPISODE_COUNT} episodes of figure 11"
    figure, axes = create_subplots(title, 1, 2, (10, 4.2))
    scores = {
        (interval_s, window): score_dbn(DBN(interval_s, window), wall.record_wall_episodes())
        for interval_s in INTERVALS_S
        for window in WINDOWS
    }
    metrics = (
        ("Changes of estimate an episode (the truth has 3)", "changes_per_episode", 1),
        ("Accuracy, %", "accuracy", 100),
    )
    for panel, (heading, field, scale), colours in zip(axes, metrics, ("Oranges", "Blues"), strict=True):
        grid = scale * np.reshape([getattr(score, field) for score in scores.values()], (len(INTERVALS_S), -1))
        panel.imshow(grid, cmap=colours, vmax=grid.max() + 0.7 * np.ptp(grid), aspect="auto")
        for (row, column), value in np.ndenumerate(grid):
            panel.text(column, row, f"{value:.0f}", ha="center", va="center")
        panel.set(title=heading, xlabel="window, samples", ylabel="update interval, s")
        panel.set_xticks(range(len(WINDOWS)), list(map(str, WINDOWS)))
        panel.set_yticks(range(len(INTERVALS_S)), list(map(str, INTERVALS_S)))
    findings = [
        Finding(
            "Changes of estimate at 0.1 s, window 2", "hyper sensitive", f"{scores[0.1, 2].changes_per_episode:.0f}"
        ),
        Finding("Changes of estimate at 0.5 s, window 5", "improved", f"{scores[0.5, 5].changes_per_episode:.0f}"),
    ]
    return ExperimentResult(figure, findings + _compare_tables())


def _compare_tables() -> list[Finding]:
    """Score the built-in tables and learned ones. Learning uses another user and seed than scoring."""
    builtin = DBN()
    samples = builtin.sample(
        episode_recording.record("wall", "random", wall.EPISODE_COUNT, TUNING_SEED, user="population")
    )
    candidates = [
        ("Shipped tables", "set by common sense", builtin),
        ("Learned with labels", "proposed", builtin.learn(samples)),
        ("Learned without labels", "proposed", builtin.learn(samples._replace(intent=-1))),
        ("15 levels, 0.2 s, window 10", "proposed", DBN(0.2, 10, levels=15)),
    ]

    def record_all_users(agent: str) -> list[dict[str, Any]]:
        users = envs.get_environment_spec("wall").benchmark_users
        return [
            episode
            for user in users
            for episode in episode_recording.record("wall", agent, wall.EPISODE_COUNT, wall.SEED, user=user)
        ]

    test_sets = {
        f"{wall.USER}, {wall.AGENT}": wall.record_wall_episodes(),
        f"all users, {wall.AGENT}": record_all_users(wall.AGENT),
        "all users, random": record_all_users("random"),
    }
    return [
        Finding(f"{name} ({case})", paper, "{:.1%}, {:.2f} bits".format(*score_dbn(dbn, episodes)))
        for case, episodes in test_sets.items()
        for name, paper, dbn in candidates
    ]
