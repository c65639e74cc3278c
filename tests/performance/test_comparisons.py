import itertools
import sys
from functools import partial
from pathlib import Path

import pytest

from intentgym import agents, cli, envs
from performance import commands, comparisons, loops, peer_processes, peers, recordings, table, timing, workloads

WHEELCHAIR, WALL = "intentgym/Wheelchair-v0", "intentgym/HolonomicWall-v0"


def test_compare_rates_divides_steps_per_second(monkeypatch):
    monkeypatch.setattr(timing.time, "perf_counter", itertools.count().__next__)
    ours, peer = partial(timing.measure_rate, lambda: 60), partial(timing.measure_rate, lambda: 20)
    assert timing.compare_rates(ours, peer, round_count=3, round_s=5) == pytest.approx((48, 16, 3, 3, 3))


def test_workloads_return_their_step_counts():
    assert workloads.make_track("switching", (3, 5, 4))() == 15
    assert loops.make_env_loop("CartPole-v1", resets=True)() == loops.make_env_loop(WHEELCHAIR)() == 500
    assert workloads.make_vector_env(WHEELCHAIR, 3)() == 48
    assert 5 * 50 < workloads.make_rollout("wheelchair", "manual", 5)() <= 5 * 1000
    assert loops.make_env_loop(WALL)() == recordings.make_tracker_loop(3)() == 500
    assert workloads.make_live_holonomic("continuous")() == 500
    assert 100 < workloads.make_live_wheelchair("adaptive")() <= 1001
    assert workloads.make_vector_env(WALL, 3)() == 48
    assert (workloads.make_dbn_filter((3, 5))(), workloads.make_pyagrum_filter()()) == (15, 45)


def test_every_estimator_agent_and_command_is_timed_once():
    groups = comparisons.COMPARISONS_BY_INTERFACE.values()
    names = [comparison.name for list_comparisons in groups for comparison in list_comparisons()]
    assert len(set(names)) == len(names)
    expected = [f"intentgym {command.callback.__name__}" for command in cli.app.registered_commands]
    for env in "wheelchair", "room", "wall":
        expected += [f"Fused, {env}, {agent}," for agent in agents.get_agent_catalog(env).controllers]
        for estimator in envs.get_environment_spec(env).estimator_names:
            expected += [f"{interface}, {env}, {estimator}" for interface in ("gym.make", "make_vec", "VecEnv")]
    assert [prefix for prefix in expected if not any(name.startswith(prefix) for name in names)] == []


def test_command_reports_peak_memory_and_failure():
    command = commands.PythonCommand("-c", "bytearray(b'x') * 200_000_000")
    assert command() == 1
    assert 200 < command.peak_mb < 250
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        commands.PythonCommand("-c", "1 / 0")()


@pytest.mark.requires_dm_tree
def test_peer_process_reports_rates_and_failure(monkeypatch):
    monkeypatch.setattr(peer_processes, "get_interpreter", lambda group: Path(sys.executable))
    with peer_processes.start_peer("peers", peers.make_dynamax, 2, 5, 3) as measure_rate:
        assert min(measure_rate(0.01), measure_rate(0.01)) > 10
    with (
        pytest.raises(RuntimeError, match="make_dynamax exited with status 1"),
        peer_processes.start_peer("peers", peers.make_dynamax),
    ):
        pass


def test_filter_that_matches_no_path_is_rejected():
    with pytest.raises(SystemExit, match="No path has room and track"):
        table.main(["room", "track"])
