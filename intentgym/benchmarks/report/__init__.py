"""`report.html`: a benchmark's results as one page that needs no network."""

from intentgym.benchmarks.report.page import render_report
from intentgym.benchmarks.report.replay_generation import (
    Replay,
    ReplayFailure,
    generate_replays,
    validate_replay_agents,
)

__all__ = ["Replay", "ReplayFailure", "generate_replays", "render_report", "validate_replay_agents"]
