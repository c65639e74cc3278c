"""Cooperative cancellation of a rollout that runs in Python. A thread cannot be stopped from outside."""

import contextlib
import contextvars
import threading
from collections.abc import Iterator
from concurrent import futures

_CANCELLATION_EVENT: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar(
    "cancellation_event", default=None
)


@contextlib.contextmanager
def use_cancellation_event(event: threading.Event) -> Iterator[None]:
    """Make `raise_if_cancelled` check `event` in this context."""
    token = _CANCELLATION_EVENT.set(event)
    try:
        yield
    finally:
        _CANCELLATION_EVENT.reset(token)


def raise_if_cancelled() -> None:
    if (event := _CANCELLATION_EVENT.get()) and event.is_set():
        raise futures.CancelledError
