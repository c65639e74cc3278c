"""Measures step rates side by side, compile time and peak memory."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import jax

type Workload = Callable[[], int]
"""Runs some work to completion, and returns its number of steps."""
type RateMeter = Callable[[float], float]
"""Runs a workload for at least the given number of seconds, and returns its steps per second."""

_MIN_ROUND_COUNT, _MIN_ROUNDS_TIMEOUT_S = 3, 20


class Timing(NamedTuple):
    """Steps per second and their ratios. The first three fields are medians over rounds."""

    our_rate: float
    peer_rate: float
    ratio: float
    min_ratio: float
    max_ratio: float


def compare_rates(ours: RateMeter, peer: RateMeter, round_count: int = 9, round_s: float = 0.2) -> Timing:
    """Alternate between two warmed-up workloads, so that background load slows both. Slow ones get fewer rounds."""
    rates: list[tuple[float, float]] = []
    start_s = time.perf_counter()
    while len(rates) < round_count and time.perf_counter() - start_s < (
        _MIN_ROUNDS_TIMEOUT_S if len(rates) < _MIN_ROUND_COUNT else 4 * round_count * round_s
    ):
        rates.append((ours(round_s), peer(round_s)))
    ratios = [our_rate / peer_rate for our_rate, peer_rate in rates]
    our_rate, peer_rate = map(statistics.median, zip(*rates, strict=True))
    return Timing(our_rate, peer_rate, statistics.median(ratios), min(ratios), max(ratios))


def measure_rate(workload: Workload, duration_s: float) -> float:
    """Return the steps per second of `workload`, repeated for at least `duration_s`."""
    step_count, start_s = 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - start_s) < duration_s:
        step_count += workload()
    return step_count / elapsed_s


def select_fastest(workloads: list[Workload]) -> Workload:
    """Return the configuration of a peer that has the highest rate on this machine."""
    for workload in workloads:
        workload()
    return max(workloads, key=lambda workload: measure_rate(workload, 0.3))


@contextmanager
def measure_compile_time() -> Iterator[Callable[[], float]]:
    """Yield a function that returns the seconds that JAX has traced, lowered or compiled. Overlaps count once."""
    spans: list[tuple[float, float]] = []

    def record_span(event: str, start_time: float, end_time: float, **_: object) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    def sum_spans() -> float:
        total_s = covered_until = 0.0
        for start, end in sorted(spans):
            total_s, covered_until = total_s + max(end - max(start, covered_until), 0), max(covered_until, end)
        return total_s

    jax.monitoring.register_event_time_span_listener(record_span)
    try:
        yield sum_spans
    finally:
        jax.monitoring.unregister_event_time_span_listener(record_span)


def convert_to_megabytes(max_rss: int) -> float:
    """Convert `ru_maxrss`, which is in bytes on macOS and in KiB elsewhere."""
    return max_rss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
