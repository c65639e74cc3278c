"""The file that holds an unfinished training run."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from intentgym.core.io import atomic_write

FORMAT_VERSION = 1


def get_checkpoint_path(policy_path: Path) -> Path:
    return policy_path.with_name(f"{policy_path.name}.checkpoint")


class Checkpoint:
    """The checkpoint of the run that `settings` identify. It holds tensors and plain values, so loading runs no code.

    A setting that the file lacks counts as None, so files from before its introduction still match.
    """

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self._settings = path, settings

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        lock_path = self.path.with_name(f".{self.path.name}.lock")
        with atomic_write.hold_exclusive_lock(lock_path, f"Another run is training {self.path}."):
            yield

    def read(self) -> dict[str, Any] | None:
        """Return the stored state, or None if there is no file. The file of another run is an error."""
        import torch  # an optional dependency

        if not self.path.exists():
            return None
        advice = "Delete it to start again, or choose another --out."
        try:
            with self.path.open("rb") as file:
                contents = torch.load(file, weights_only=True)
            version, settings, state = contents["format_version"], contents["settings"], contents["state"]
        except (RuntimeError, pickle.UnpicklingError, EOFError, OSError, LookupError, TypeError):
            raise ValueError(f"{self.path} is damaged, or is not a checkpoint. {advice}") from None
        if version != FORMAT_VERSION:
            raise ValueError(f"{self.path} has format version {version}, and this intentgym reads {FORMAT_VERSION}.")
        for name, expected in self._settings.items():
            if (stored := settings.get(name)) != expected:
                raise ValueError(f"{self.path} is from a run with {name} {stored!r}, not {expected!r}. {advice}")
        return state

    def write(self, state: dict[str, Any]) -> None:
        import torch  # an optional dependency

        contents = {"format_version": FORMAT_VERSION, "settings": self._settings, "state": state}

        def write_contents(staged_path: Path) -> None:
            with staged_path.open("wb") as file:  # with a path, torch would report a full disk as a RuntimeError
                torch.save(contents, file)

        atomic_write.make_file_writer(self.path, overwrite=True).write([write_contents])
