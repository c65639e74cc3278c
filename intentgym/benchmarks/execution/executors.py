"""The bounded job loop, and its executor for this machine's cores."""

import abc
import functools
import itertools
import platform
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent import futures
from typing import Any, NamedTuple, TypedDict

import cloudpickle

from intentgym.benchmarks.simulation import cancellation
from intentgym.core import plugin_loading
from intentgym.core.runtime import devices

VERSION_SENSITIVE_PACKAGES = "intentgym", "jax"
"""The libraries whose version can change an episode."""


class HostInfo(TypedDict):
    device: str
    device_count: int
    platform: str


class LostJob(NamedTuple):
    """Replaces the result of a job that kills every worker, or cannot be sent to one."""

    cause: str


class WorkerKilledError(Exception):
    """The worker that held a job died. Another of its jobs may have been the cause."""


class SchedulerLostError(ConnectionError):
    """The Dask scheduler stopped responding during a run."""


class WorkerPool(futures.Executor, abc.ABC):
    """An executor that knows how many jobs it should hold at once."""

    hosts: list[HostInfo]
    """Each kind of machine that has run a job."""

    @abc.abstractmethod
    def get_capacity(self) -> int:
        """Return the number of jobs to keep in flight."""

    def wait_for_any(self, pending: Collection[futures.Future[Any]]) -> Collection[futures.Future[Any]]:
        """Return those of `pending` that are done. An executor that polls may return none."""
        return futures.wait(pending, return_when=futures.FIRST_COMPLETED).done

    def run_jobs[Key, Job, Result](
        self,
        function: Callable[[Job], Result],
        jobs: Iterable[tuple[Key, Job]],
        is_needed: Callable[[Key], bool] = lambda key: True,
    ) -> Iterator[tuple[Key, Result | LostJob]]:
        """Yield each job's key and `function(job)` as it finishes. Few jobs are in flight, so memory stays bounded.

        A job is skipped if `is_needed(key)` is false when it is about to start or restart.
        """
        queue = ((key, job) for key, job in jobs if is_needed(key))
        # Dask counts a worker's death against every task that it held. A job has failed only if it also does so alone.
        while suspects := (yield from self._run_until_killed(function, queue)):
            for key, job in suspects:
                if is_needed(key) and (yield from self._run_until_killed(function, iter([(key, job)]))):
                    yield key, LostJob("It killed each worker that ran it.")

    def _run_until_killed[Key, Job, Result](
        self, function: Callable[[Job], Result], queue: Iterator[tuple[Key, Job]]
    ) -> Generator[tuple[Key, Result], None, list[tuple[Key, Job]]]:
        """Yield the results of `queue`. After a worker's death, submit no more, and return the jobs that it held."""
        running: dict[futures.Future[Result], tuple[Key, Job]] = {}
        suspects: list[tuple[Key, Job]] = []
        try:
            while True:
                free_count = max(self.get_capacity() - len(running), 0)
                for key, job in itertools.islice(queue, 0 if suspects else free_count):
                    running[self.submit(function, job)] = key, job
                if not running:
                    return suspects
                for future in self.wait_for_any(list(running)):
                    key, job = running.pop(future)
                    if isinstance(future.exception(), WorkerKilledError):
                        suspects.append((key, job))
                    else:
                        yield key, future.result()
        finally:
            for future in running:
                future.cancel()


class ThreadWorkerPool(WorkerPool):
    """Runs jobs on the process's thread pool. Shutting it down cancels them, and does not wait for them."""

    def __init__(self) -> None:
        self.hosts = [describe_host()]
        self._cancellation_event = threading.Event()

    def get_capacity(self) -> int:
        return devices.get_core_count()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        return devices.submit_to_thread_pool(self._call_cancellably, functools.partial(function, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._cancellation_event.set()

    def _call_cancellably[Result](self, call: Callable[[], Result]) -> Result:
        with cancellation.use_cancellation_event(self._cancellation_event):
            return call()


def describe_host() -> HostInfo:
    """Return this machine's platform and current JAX devices."""
    batch_devices = devices.get_batch_devices()
    return {
        "device": batch_devices[0].device_kind,
        "device_count": len(batch_devices),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def run_pickled_job(payload: bytes) -> bytes:
    """Run a pickled (call, device) on a Dask worker, and return the pickled (result, `HostInfo`)."""
    try:
        call, device = cloudpickle.loads(payload)
    except Exception as error:
        lost_job = LostJob(f"A worker cannot load it. {plugin_loading.describe_error(error)}")
        return cloudpickle.dumps((lost_job, describe_host()))
    with devices.use_device(device):
        return cloudpickle.dumps((call(), describe_host()))
