"""Connections to Dask. The clusters run in this process, on loopback."""

import contextlib
import itertools
import logging
import operator
import shutil
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import dask.config
import distributed
import pytest

from intentgym.benchmarks.execution import dask_cluster, worker_pools

JOBS = [(number, number) for number in range(5)]
NEGATED = {number: -number for number in range(5)}


def start_cluster(**options):
    return distributed.LocalCluster(
        **{"n_workers": 1, "threads_per_worker": 1, "protocol": "tcp://"} | options,
        processes=False,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def run_jobs(scheduler, function=operator.neg):
    with worker_pools.open_worker_pool(scheduler) as pool:
        return dict(pool.run_jobs(function, JOBS))


@pytest.fixture(scope="module")
def cluster():
    with start_cluster() as local_cluster:
        yield local_cluster


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl creates the certificate")
def test_tls_settings_come_from_client_or_dask_configuration(tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", *options], check=True, capture_output=True)
    tls = {"ca-file": certificate} | {
        role: {"key": key, "cert": certificate} for role in ("client", "scheduler", "worker")
    }
    configuration = {"distributed.comm.tls": dask.config.get("distributed.comm.tls") | tls}
    with dask.config.set(configuration):
        security = distributed.Security(require_encryption=True)
    with start_cluster(protocol="tls://", security=security) as cluster:
        with distributed.Client(cluster.scheduler_address, security=security, set_as_default=False) as client:
            assert run_jobs(client) == NEGATED
            assert client.submit(abs, -1).result() == 1
        with dask.config.set(configuration):
            assert run_jobs(cluster.scheduler_address) == NEGATED
        with pytest.raises(ValueError, match=r"Cannot connect to tls://.*distributed\.comm\.tls\.ca-file"):
            run_jobs(cluster.scheduler_address)
        with pytest.raises(ValueError, match=r"running, synchronous Client; got status 'closed'"):
            run_jobs(client)


def test_python_version_is_checked_in_every_job(cluster, monkeypatch):
    expected_message = f"A worker has Python 3.9, but this process has Python 3.{sys.version_info.minor}"
    with worker_pools.open_worker_pool(cluster) as pool:
        assert dict(pool.run_jobs(operator.neg, JOBS)) == NEGATED
        # This stands for a worker that joins later: only the job's own `import sys` sees the other version.
        source = dask_cluster._WORKER_SOURCE.replace("os, sys\n", "os, old_sys as sys\n")
        monkeypatch.setitem(sys.modules, "old_sys", SimpleNamespace(version_info=(3, 9, 0)))
        monkeypatch.setattr(dask_cluster, "_WORKER_SOURCE", source)
        with pytest.raises(ValueError, match=expected_message):
            dict(pool.run_jobs(operator.neg, JOBS))


def test_missing_library_on_worker_is_named(cluster, monkeypatch):
    versions = dask_cluster.get_required_versions() | {"absent-library": "1.0"}
    monkeypatch.setattr(dask_cluster, "get_required_versions", lambda: versions)
    with pytest.raises(ValueError, match=r"A worker has absent-library \(not installed\)"):
        run_jobs(cluster)


@pytest.mark.parametrize("error_type", [FileNotFoundError, TimeoutError])
def test_os_error_of_job_is_not_reported_as_lost_scheduler(cluster, error_type):
    def raise_error(job):
        raise error_type("raised by the job")

    with pytest.raises(error_type, match="raised by the job"):
        run_jobs(cluster, raise_error)


def test_closed_scheduler_raises_one_line_error(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("distributed.client"), "handlers", [caplog.handler])
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}), start_cluster(n_workers=0) as cluster:

        def close_after_submission():
            deadline = time.monotonic() + 30
            while not cluster.scheduler.tasks and time.monotonic() < deadline:
                time.sleep(0.01)
            cluster.sync(cluster.scheduler.close)

        with contextlib.ExitStack() as stack:
            (closing_thread := threading.Thread(target=close_after_submission)).start()
            stack.callback(closing_thread.join)
            with pytest.raises(OSError, match=r"^Lost the connection to the Dask scheduler at tcp://.* resumes .*$"):
                run_jobs(cluster.scheduler_address)
    assert [record for record in caplog.records if record.exc_info and record.name == "distributed.client"] == []


def test_unpicklable_job_is_lost_and_others_finish(cluster):
    with worker_pools.open_worker_pool(cluster) as pool:
        results = dict(pool.run_jobs(operator.neg, [("lock", threading.Lock()), *JOBS]))
    assert "cannot be sent to a worker" in results.pop("lock").cause
    assert results == NEGATED


@pytest.mark.parametrize("is_distributed", [False, True])
def test_pool_takes_jobs_only_up_to_its_capacity(cluster, is_distributed):
    jobs = ((number, number) for number in range(1000))
    with worker_pools.open_worker_pool(cluster if is_distributed else None) as pool:
        next(pool.run_jobs(operator.neg, jobs))
        assert next(jobs)[0] == pool.get_capacity()


def test_finished_jobs_are_released_from_scheduler(cluster):
    with worker_pools.open_worker_pool(cluster) as pool:
        for _ in pool.run_jobs(operator.neg, [(number, number) for number in range(20)]):
            task_count = len(cluster.scheduler.tasks)
    assert task_count < 10


def test_run_warns_and_waits_while_cluster_has_no_workers(monkeypatch):
    monkeypatch.setattr(dask_cluster, "_POLL_INTERVAL_S", 0.01)
    with start_cluster(n_workers=0) as cluster, worker_pools.open_worker_pool(cluster) as pool:
        records = []
        monkeypatch.setattr(dask_cluster._LOGGER, "warning", lambda *record: records.append(record) or cluster.scale(1))
        monkeypatch.setattr(dask_cluster, "time", SimpleNamespace(monotonic=itertools.count(step=100).__next__))
        assert dict(pool.run_jobs(operator.neg, JOBS)) == NEGATED
    assert len(records) == 1
