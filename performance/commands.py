"""Workloads that run a whole command in a new process. One step is one run."""

import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

from performance import timing

type InputWriter = Callable[[Path], object]

_MEASURE_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A process inherits its parent's peak memory, so a small parent starts it."""
_PLUGIN_SOURCE = "class Agent:\n    def act(self, observation):\n        return 0\n"
_PLAY_AND_QUIT_SCRIPT = """
import pygame
from intentgym import cli
pygame.event.get = lambda *_, **__: [pygame.event.Event(pygame.QUIT)]
cli.main()
"""


class PythonCommand:
    """Runs Python in a directory that `write_inputs` fills. The compilation cache is empty for the first run.

    `OUT` in an argument becomes a new directory each time, so that a run neither resumes nor refuses to overwrite.
    """

    def __init__(self, *arguments: str, write_inputs: InputWriter | None = None) -> None:
        self._arguments, self._directory = arguments, tempfile.TemporaryDirectory()
        weakref.finalize(self, self._directory.cleanup)
        self.peak_mb: float | None = None
        """The peak memory of the first run."""
        if write_inputs:
            write_inputs(Path(self._directory.name))

    def __call__(self) -> int:
        directory, is_first_run = self._directory.name, self.peak_mb is None
        variables = {"JAX_COMPILATION_CACHE_DIR": str(Path(directory, "cache")), "SDL_VIDEODRIVER": "dummy"}
        with tempfile.TemporaryDirectory(dir=directory) as output_directory:
            command = [sys.executable, *(argument.replace("OUT", output_directory) for argument in self._arguments)]
            command = [sys.executable, "-c", _MEASURE_MEMORY_SCRIPT, *command] if is_first_run else command
            result = subprocess.run(command, cwd=directory, env=os.environ | variables, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"{' '.join(self._arguments)} failed: {result.stderr}")
        if is_first_run:
            self.peak_mb = timing.convert_to_megabytes(int(result.stdout.split()[-1]))
        return 1


def make_intentgym_command(command_line: str, write_inputs: InputWriter | None = None) -> PythonCommand:
    entry_point = ("-c", _PLAY_AND_QUIT_SCRIPT) if command_line.startswith("play") else ("-m", "intentgym")
    return PythonCommand(*entry_point, *command_line.split(), write_inputs=write_inputs)


def write_plugin(directory: Path) -> None:
    (directory / "mine.py").write_text(_PLUGIN_SOURCE)
