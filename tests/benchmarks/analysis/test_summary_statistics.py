import pandas as pd
import pytest

from intentgym.benchmarks import summarise
from intentgym.benchmarks.metrics import COMMON_COLUMNS
from intentgym.benchmarks.specs import get_metric_set


def summarise_returns(returns):
    rows = [
        {"env": "wheelchair", "agent": agent, "user": user, "episode": episode, "return": value, "goals": 1}
        for agent, values in returns.items()
        for user in ("ideal", "noisy")
        for episode, value in enumerate(values)
    ]
    frame = pd.DataFrame(rows).reindex(columns=[*COMMON_COLUMNS, *get_metric_set("wheelchair").columns])
    return summarise(frame).set_index(["agent", "user", "figure"])


def test_regret_is_paired_by_episode():
    summary = summarise_returns({"manual": [-12, -52, -32], "oracle": [-10, -50, -30]})
    assert summary.loc[("manual", "all", "regret_per_goal"), ["value", "low", "high"]].tolist() == [2, 2, 2]


def test_users_of_one_episode_count_as_one_sample():
    summary = summarise_returns({"manual": [-12, -52, -32]})
    one_user, all_users = (
        summary.loc[("manual", user, "cost_per_goal"), ["value", "low", "high"]] for user in ("ideal", "all")
    )
    assert all_users.tolist() == pytest.approx(one_user.tolist())
    assert "regret_per_goal" not in summary.index.unique("figure")
