"""Runs jobs on this machine's cores or on a Dask cluster."""

import contextlib
from collections.abc import Iterable, Iterator

from intentgym.benchmarks import plugin_serialization
from intentgym.benchmarks.execution.executors import LostJob, ThreadWorkerPool, WorkerPool
from intentgym.core import optional_dependencies
from intentgym.core.plugin_loading import Plugin
from intentgym.core.runtime import devices

__all__ = ["LostJob", "Scheduler", "open_worker_pool"]

type Scheduler = object
"""None for this machine, or the address of a Dask scheduler, or a Dask cluster or client."""


@contextlib.contextmanager
def open_worker_pool(
    scheduler: Scheduler, plugins: Iterable[Plugin] = (), device: str | None = None
) -> Iterator[WorkerPool]:
    """Yield a pool whose jobs run on `device` of the machine that they reach. They carry the code of `plugins`."""
    if scheduler is None:
        with devices.use_device(device), ThreadWorkerPool() as thread_pool:
            yield thread_pool
        return
    optional_dependencies.require_extra("cluster", "distributed")
    from intentgym.benchmarks.execution import dask_cluster

    with (
        dask_cluster.connect_client(scheduler) as client,
        plugin_serialization.pickle_plugins_by_value(plugins),
        dask_cluster.DaskWorkerPool(client, device) as dask_pool,
    ):
        yield dask_pool
