"""Runs pickled jobs on a Dask cluster. Requires the `cluster` extra."""

import asyncio
import contextlib
import functools
import logging
import queue
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from concurrent import futures
from importlib.metadata import version
from typing import Any

import cloudpickle
import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError

from intentgym.benchmarks.execution import executors
from intentgym.core import plugin_loading

_LOGGER = logging.getLogger("intentgym")
_POLL_INTERVAL_S = 1.0
_JOBS_PER_THREAD = 2
# A job starts from source text: pickled bytecode can crash another Python version before it reports the mismatch,
# and a pickled reference would require intentgym on the scheduler. Every job checks, so late workers are covered.
_WORKER_SOURCE = """
import importlib.metadata, os, sys

result = {"Python": "%d.%d" % sys.version_info[:2]}
for name in expected_versions.keys() - {"Python"}:
    try:
        result[name] = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        result[name] = "(not installed)"
if result == expected_versions:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    result = importlib.import_module("intentgym.benchmarks.execution.executors").run_pickled_job(payload)
"""


@contextlib.contextmanager
def connect_client(scheduler: object) -> Iterator[Client]:
    """Yield a client for an address or a cluster. A `Client` keeps its TLS settings, and stays open."""
    if isinstance(scheduler, Client):
        if scheduler.status != "running" or scheduler.asynchronous:
            raise ValueError(f"scheduler must be a running, synchronous Client; got status {scheduler.status!r}.")
        yield scheduler
        return
    try:
        client = Client(scheduler, set_as_default=False)
    except (TypeError, RuntimeError) as error:
        if str(scheduler).startswith("tls://"):
            raise ValueError(
                f"Cannot connect to {scheduler}: set distributed.comm.tls.ca-file and distributed.comm.tls.client in "
                f"Dask's configuration, or pass a Client. {error}"
            ) from None
        raise ValueError(f"Cannot connect to scheduler={scheduler!r}: {error}") from None
    with _suppress_reconnect_errors(), client:
        yield client


@contextlib.contextmanager
def _suppress_reconnect_errors() -> Iterator[None]:
    """Drop the errors that a client logs as it tries to reconnect. `SchedulerLostError` reports the same fault."""

    def is_unrelated(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return record.funcName != "_reconnect" and not isinstance(error, OSError | asyncio.CancelledError)

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, ("distributed.client", "distributed.batched")):
            logger.addFilter(is_unrelated)
            stack.callback(logger.removeFilter, is_unrelated)
        yield


def get_required_versions() -> dict[str, str]:
    """Return the versions that each worker must have. Bytecode is compatible within a minor version of Python."""
    python_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"Python": python_version} | {name: version(name) for name in executors.VERSION_SENSITIVE_PACKAGES}


class DaskWorkerPool(executors.WorkerPool):
    """Runs jobs on `device` of the workers of `client`. Its futures complete only during `wait_for_any`."""

    def __init__(self, client: Client, device: str | None) -> None:
        self._client, self._device = client, device
        self._address = client.scheduler.address if client.scheduler else None
        self._required_versions = get_required_versions()
        self._timeout_s = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        self._dask_futures: dict[futures.Future[Any], Future[Any]] = {}
        # `distributed.wait` would leak a waiter for each pending future at every poll.
        self._finished: queue.SimpleQueue[futures.Future[Any]] = queue.SimpleQueue()
        self._no_worker_deadline: float | None = None
        self.hosts = []

    def get_capacity(self) -> int:
        thread_count = self._count_threads()
        self._warn_if_no_worker(thread_count)
        return _JOBS_PER_THREAD * max(thread_count, 1)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()
        try:
            payload = cloudpickle.dumps((functools.partial(function, *args, **kwargs), self._device))
        except Exception as error:
            cause = f"It cannot be sent to a worker. {plugin_loading.describe_error(error)}"
            future.set_result(executors.LostJob(cause))
        else:
            self._dask_futures[future] = dask_future = self._submit_payload(payload)
            dask_future.add_done_callback(lambda _: self._finished.put(future))
        return future

    def wait_for_any(self, pending: Collection[futures.Future[Any]]) -> Collection[futures.Future[Any]]:
        if not any(future.done() for future in pending):
            with contextlib.suppress(queue.Empty):
                future = self._finished.get(timeout=_POLL_INTERVAL_S)
                outcome = self._fetch_outcome(self._dask_futures[future])
                self._dask_futures.pop(future).release()  # otherwise Dask recomputes the result if its worker dies
                if not future.cancelled():
                    self._complete_future(future, outcome)
        return [future for future in pending if future.done()]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        while self._dask_futures:  # the client may outlive this pool
            self._dask_futures.popitem()[1].release()

    @contextlib.contextmanager
    def _detect_lost_scheduler(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise ClosedClientError
            yield
        except (futures.CancelledError, ClosedClientError, OSError):
            raise executors.SchedulerLostError(
                f"Lost the connection to the Dask scheduler at {self._address}, or it cancelled the jobs. "
                "The same command resumes from what was stored."
            ) from None

    def _count_threads(self) -> int:
        """Query the scheduler. This is also the health check: a scheduler can stop without cancelling any future."""
        with self._detect_lost_scheduler():
            return sum(self._client.nthreads(callback_timeout=self._timeout_s).values())

    def _submit_payload(self, payload: bytes) -> Future[Any]:
        namespace = {"source": _WORKER_SOURCE, "payload": payload, "expected_versions": self._required_versions}
        with self._detect_lost_scheduler():
            return self._client.submit(eval, "exec(source) or result", namespace, key=f"intentgym-{uuid.uuid4().hex}")

    def _warn_if_no_worker(self, thread_count: int) -> None:
        """Log once for each period without workers that is longer than the connection timeout."""
        if thread_count:
            self._no_worker_deadline = None
        elif self._no_worker_deadline is None:
            self._no_worker_deadline = time.monotonic() + self._timeout_s
        elif time.monotonic() > self._no_worker_deadline:
            _LOGGER.warning("The Dask scheduler at %s has no workers. The run continues when one joins.", self._address)
            self._no_worker_deadline = float("inf")

    def _fetch_outcome(self, future: Future[Any]) -> bytes | dict[str, str] | BaseException:
        """Return the value of `result` in `_WORKER_SOURCE`, or the exception of the job."""
        timeout_s = self._timeout_s
        while True:
            with self._detect_lost_scheduler():
                try:
                    return future.result(timeout=timeout_s)
                except Exception as error:
                    if future.status == "error":
                        return error
                    if not isinstance(error, TimeoutError):
                        raise
            # The transfer is slow, the result is being recomputed after its worker died, or the scheduler is lost.
            self._count_threads()
            timeout_s *= 2

    def _complete_future(self, future: futures.Future[Any], outcome: bytes | dict[str, str] | BaseException) -> None:
        if isinstance(outcome, BaseException):
            future.set_exception(executors.WorkerKilledError() if isinstance(outcome, KilledWorker) else outcome)
            return
        if isinstance(outcome, dict):
            name, expected = next(item for item in self._required_versions.items() if outcome[item[0]] != item[1])
            raise ValueError(
                f"A worker has {name} {outcome[name]}, but this process has {name} {expected}. "
                "Install the same version on every machine."
            )
        result, host = cloudpickle.loads(outcome)
        if host not in self.hosts:
            self.hosts.append(host)
        future.set_result(result)
