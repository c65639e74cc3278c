import pandas as pd
from rich.console import Console

from intentgym import benchmarks
from intentgym.benchmarks.analysis.terminal_tables import build_summary_tables


def test_table_ranks_agents_escapes_names_and_never_rounds_up_to_100_percent():
    rows = [
        ("[red]worse", "cost_per_goal", 9, 8, 11),
        ("[red]worse", "finished_percent", 99.98, 99.9, 100),
        ("better", "cost_per_goal", 5, 4.5, 5.5),
        ("better", "finished_percent", 100, 99.6, 100),
    ]
    summary = pd.DataFrame(rows, columns=["agent", "figure", "value", "low", "high"]).assign(
        env="wheelchair", user="all"
    )
    console = Console(width=80, record=True)
    console.print(*build_summary_tables(summary))
    lines = [line.split() for line in console.export_text().splitlines()]
    assert lines[-4:] == [
        ["better", "5.0", "100.0"],
        ["4.5\u20135.5", "99.6\u2013100.0"],
        ["[red]worse", "9.0", "99.9"],
        ["8.0\u201311.0", "99.9\u2013100.0"],
    ]


def test_agent_without_goals_is_last_in_every_table():
    rows = [
        {"agent": agent, "episode": episode, "return": -10.0 - episode, "goals": goals, "finished": goals > 0}
        for agent, goals in (("stuck", 0), ("manual", 2), ("idle", 0))
        for episode in range(4)
    ]
    episodes = pd.DataFrame(rows).assign(env="wheelchair", user="ideal")
    console = Console(width=80, record=True)
    console.print(next(build_summary_tables(benchmarks.summarise(episodes))))
    lines = [line.split() for line in console.export_text().splitlines()]
    assert lines[-4:] == [["stuck", "∞", "0.0"], ["0.0\u201360.2"], ["idle", "∞", "0.0"], ["0.0\u201360.2"]]

    board = benchmarks.leaderboard(episodes)
    assert board[["agent", "rank"]].values.tolist() == [["manual", 1], ["stuck", 2], ["idle", 2]]
    assert "| 2 | stuck | ∞ | ∞ | ideal | ∞ | 0.0 [0.0, 60.2] |" in benchmarks.to_markdown(board)
    assert r"2 & stuck & $\infty$ & $\infty$ & ideal & $\infty$ & 0.0 [0.0, 60.2]" in benchmarks.to_latex(board)
    assert "| manual | stuck | cost\\_per\\_goal | -∞ |" in benchmarks.to_markdown(benchmarks.pairs(episodes))
