"""Benchmarks and trainings on a Dask cluster of two worker processes, on loopback."""

import os
import shutil
from collections import Counter
from pathlib import Path

import dask.config
import distributed
import pandas as pd
import psutil
import pytest

from intentgym import benchmarks
from intentgym.benchmarks.execution import case_execution
from intentgym.benchmarks.training import PolicyTraining
from tests.benchmarks import example_plugins

pytestmark = pytest.mark.usefixtures("temporary_directory")
PYTREE_AGENT_SOURCE = """
Agent = estimators.pytree(type("Agent", (CompiledFollower,), {"__module__": __name__}))


def effort(previous_timestep, timestep):
    return abs(previous_timestep.observation["command"]).sum()
"""


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        # The first death of a worker then fails every task that it holds.
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        # By default, LocalCluster permanently removes a worker that is absent 15 s after a death.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **loopback) as cluster,
        distributed.Client(cluster, set_as_default=False) as started_client,
    ):
        yield started_client


def test_cluster_that_loses_worker_gives_same_episodes(client, shelf_task):
    """The workers have not registered the task and cannot import the agent or the metric, so the jobs carry them."""
    shutil.copy(example_plugins.__file__, "sent.py")
    with Path("sent.py").open("a") as file:
        file.write(PYTREE_AGENT_SOURCE)
    processes = [psutil.Process(), *psutil.Process().children(True)]
    connections = [connection for process in processes for connection in process.net_connections()]
    assert {connection.laddr.ip for connection in connections if connection.status == "LISTEN"} == {"127.0.0.1"}
    worker_pid, chunk_sizes = next(iter(client.run(os.getpid).values())), []

    def kill_worker_after_three_chunks(episode_count):
        chunk_sizes.append(episode_count)
        if len(chunk_sizes) == 3:
            os.kill(worker_pid, 9)

    plan = benchmarks.plan(shelf_task, "sent:Agent", episodes=200, batch_size=50, metrics="sent:effort")
    episodes = plan.run(kill_worker_after_three_chunks, scheduler=client.scheduler.address)
    assert worker_pid not in client.run(os.getpid).values()
    pd.testing.assert_frame_equal(episodes, plan.run(), rtol=1e-5)


@pytest.mark.parametrize(
    ("agents", "users", "expected_failure"),
    [
        ([example_plugins.exit_process, example_plugins.follow_command], ["steady"], ("agent", "exit_process")),
        ([example_plugins.follow_command], [example_plugins.ExitingUser, "steady"], ("user", "ExitingUser")),
    ],
)
def test_job_that_kills_its_worker_fails_only_its_plugin(client, shelf_task, agents, users, expected_failure):
    plan, store = benchmarks.plan(shelf_task, agents, users, episodes=4, batch_size=2), {}
    execution = case_execution.execute_cases(plan, plan.built_cases, store, scheduler=client)
    assert [(failure.kind, failure.name) for failure in execution.failures] == [expected_failure]
    expected_ids = [case_id for case_id in plan.case_ids if expected_failure[1] not in case_id]
    assert Counter(swept_id.case_id for swept_id, _ in store) == dict.fromkeys(expected_ids, 2)


def test_device_is_required_only_on_workers(client):
    with pytest.raises(ValueError, match="finds no TPU"):
        benchmarks.run("wheelchair", "manual", device="tpu", scheduler=client.scheduler.address, out="out")
    assert Path("out").exists()


def test_training_seeds_run_on_cluster_and_are_scored_together(client, shelf_task):
    training = PolicyTraining(shelf_task, steps=1, estimator=None, settings={"n_steps": 8})
    policies = training.run_seeds(2, "p.npz", scheduler=client.scheduler.address)
    assert [policy.training["seed"] for policy in policies.values()] == [1000, 1001]
    assert list(training.run_seeds(2, "p.npz", scheduler="never contacted")) == list(policies)
    benchmarks.run(shelf_task, "p-*.npz", "steady", episodes=8, out="out", report=False)
    assert benchmarks.load("out").seeds["seeds"].tolist() == [2]
