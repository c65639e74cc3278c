"""Runs a peer in its own virtual environment, so that its requirements hold back no library that we are timed with."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from performance.timing import RateMeter, Workload

ENVIRONMENTS_DIRECTORY = Path(sys.prefix, "environments")
"""The Makefile installs each group's environment here."""
GROUP_LIBRARIES = {"peers": ("jax", "gymnasium", "dynamax", "envpool"), "gymnax": ("jax", "gymnax")}
"""For each dependency group of pyproject.toml that holds peers, the libraries whose versions are reported."""


def get_interpreter(group: str) -> Path:
    return ENVIRONMENTS_DIRECTORY / group / "bin" / "python"


def list_versions(group: str) -> dict[str, str]:
    """Return the versions of those of the group's libraries that are installed."""
    command = [str(get_interpreter(group)), "-m", "pip", "list", "--format=json"]
    installed = {package["name"]: package["version"] for package in json.loads(subprocess.check_output(command))}
    return {name: installed[name] for name in GROUP_LIBRARIES[group] if name in installed}


@contextmanager
def start_peer(group: str, factory: Callable[..., Workload], *arguments: int) -> Iterator[RateMeter]:
    """Build and warm up `factory(*arguments)`, a function of `performance.peers`, in the environment of `group`."""
    command = [str(get_interpreter(group)), "-m", factory.__module__, factory.__name__, json.dumps(arguments)]
    repository = Path(__file__).parent.parent
    with subprocess.Popen(command, cwd=repository, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def read_reply() -> str:
            assert process.stdout
            if reply := process.stdout.readline():
                return reply
            raise RuntimeError(f"The peer {factory.__name__} exited with status {process.wait()}.")

        def measure_peer_rate(duration_s: float) -> float:
            print(duration_s, file=process.stdin, flush=True)
            return float(read_reply())

        read_reply()
        yield measure_peer_rate
