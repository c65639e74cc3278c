"""Prints each path's speed beside its peer's, as Markdown.

Command-line arguments select the paths whose names contain them all, and `targets` selects those with a target ratio.
"""

import math
import multiprocessing
import platform
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version

import jax

from intentgym.core.runtime import devices
from performance import commands, comparisons, peer_processes, timing
from performance.comparisons import TimingComparison

_LIBRARIES = "jax", "gymnasium", "pyagrum", "stable-baselines3"


def measure_row(comparison: TimingComparison) -> dict[str, str]:
    """Call this in a new process, so that nothing is compiled yet and the peak memory is this path's."""
    jax.config.update("jax_enable_compilation_cache", False)
    initial_mb = _get_peak_mb()
    with timing.measure_compile_time() as get_compile_s:
        workload, start_s = comparison.make_workload(), time.perf_counter()
        workload()
        first_run_s = time.perf_counter() - start_s
    is_command = isinstance(workload, commands.PythonCommand)
    peak_mb = getattr(workload, "peak_mb", _get_peak_mb() - initial_mb)
    ours = partial(timing.measure_rate, workload)
    with comparison.peer.start() as peer:
        result = timing.compare_rates(ours, peer, *((9, 0.2) if comparison.target_ratio else (5, 0.1)))
    our_figure, peer_figure = (
        f"{_format_number(1 / rate)} s" if is_command else _format_number(rate) for rate in result[:2]
    )
    cells = {
        "Path": comparison.name,
        "Beside": comparison.peer.name,
        "Ours": our_figure,
        "Peer": peer_figure,
        "Ratio": f"{_format_ratio(result.ratio)}×",
        "Range": f"{_format_ratio(result.min_ratio)}–{_format_ratio(result.max_ratio)}",
        "Compile s": f"{max(first_run_s - 1 / result.our_rate, 0) if is_command else get_compile_s():.1f}",
        "Peak MB": f"{peak_mb:,.0f}",
    }
    if comparison.make_array_copy:
        array_copy = partial(timing.measure_rate, comparison.make_array_copy())
        cells["Copies"] = _format_ratio(timing.compare_rates(array_copy, ours, 3, 0.1).ratio)
    if target_ratio := comparison.target_ratio:
        cells["Target"] = f"{target_ratio}× {'met' if result.ratio >= target_ratio else 'SHORT'}"
    return cells


def _get_peak_mb() -> float:
    return timing.convert_to_megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _format_number(number: float) -> str:
    """Three significant digits, with a suffix for thousands or millions."""
    power = min(max(int(math.log10(float(f"{number:.3g}")) // 3), 0), 2)
    return f"{number / 1000**power:#.3g}".rstrip(".") + ("", " k", " M")[power]


def _format_ratio(ratio: float) -> str:
    return _format_number(ratio) if ratio < 999 else f"{float(f'{ratio:.3g}'):,.0f}"


def _format_versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {number}" for name, number in versions.items())


def _print_table(title: str, selected: list[TimingComparison], peer_versions: dict[str, str]) -> None:
    """Print each row as soon as it is measured, because a table takes minutes."""
    columns = ["Path", "Beside", "Ours", "Peer", "Ratio", "Range", "Compile s", "Peak MB"]
    if any(comparison.make_array_copy for comparison in selected):
        columns.append("Copies")
    if any(comparison.target_ratio for comparison in selected):
        columns.append("Target")
    print(f"\n## {title}\n\n| {' | '.join(columns)} |\n|---|---|{'--:|' * (len(columns) - 2)}", flush=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([comparisons.__name__])
    for comparison in selected:
        if (library := comparison.peer.library) and library not in peer_versions:
            cells = {"Path": comparison.name, "Beside": f"skipped: {library} has no build for this Python"}
        else:
            with ProcessPoolExecutor(1, context) as process:
                cells = process.submit(measure_row, comparison).result()
        print(f"| {' | '.join(cells.get(column, '') for column in columns)} |", flush=True)


def main(filters: list[str]) -> None:
    tables: dict[str, list[TimingComparison]] = {"Targets": []}
    for title, list_comparisons in comparisons.COMPARISONS_BY_INTERFACE.items():
        for comparison in list_comparisons():
            if all(comparison.target_ratio if text == "targets" else text in comparison.name for text in filters):
                tables.setdefault("Targets" if comparison.target_ratio else title, []).append(comparison)
    if not any(tables.values()):
        raise SystemExit(f"No path has {' and '.join(filters)} in its name.")
    our_versions = _format_versions({name: version(name) for name in _LIBRARIES})
    print(f"{devices.get_core_count()} cores, Python {platform.python_version()}, {our_versions}")
    peer_versions: dict[str, str] = {}
    for group in peer_processes.GROUP_LIBRARIES:
        peer_versions |= (versions := peer_processes.list_versions(group))
        print(f"The environment {group}: {_format_versions(versions)}")
    for title, selected in tables.items():
        if selected:
            _print_table(title, selected, peer_versions)
