"""Versioned file formats, and the archive that holds arrays and a JSON header. Reading one runs no code from it."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intentgym.core.io import atomic_write

MAX_BYTES = 1 << 30
"""The limit on an archive's uncompressed size."""
_HEADER_ENTRY = "header"

type Header = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class FileFormat:
    """One kind of stored file. Every version from 1 to `version` can be read."""

    name: str | None
    """The value of the header's `format` key, or None if the header has no such key."""
    version: int
    noun: str
    """What error messages call such a file."""
    migrations: Mapping[int, Callable[[Header], Header]] = dataclasses.field(default_factory=dict)
    """For an old version, the function that converts its header to the next version's."""

    def make_header(self, fields: Mapping[str, Any]) -> Header:
        """Return `fields` with the format's name and version."""
        name = {} if self.name is None else {"format": self.name}
        return {**name, "format_version": self.version, **fields}

    def validate_header(self, header: object, path: str | Path) -> Header:
        """Return `header`, migrated to the current version. Its `format_version` stays the stored one.

        Raise `ValueError` if it belongs to another format, or to a version that this release cannot read.
        """
        if not isinstance(header, dict) or (self.name is not None and header.get("format") != self.name):
            expected = "a format_version" if self.name is None else f"the format {self.name!r}"
            raise ValueError(f"{path} is not a {self.noun}: it has no header of {expected}.")
        if (stored_version := header.get("format_version")) not in range(1, self.version + 1):
            raise ValueError(
                f"{path} has format version {stored_version!r}, and this intentgym reads up to {self.version}. "
                "Upgrade intentgym."
            )
        for version in range(int(header["format_version"]), self.version):
            if version in self.migrations:
                header = self.migrations[version](header)
        return header

    def write(
        self, path: str | Path, header: Mapping[str, Any], arrays: Mapping[str, ArrayLike], *, overwrite: bool
    ) -> None:
        """Write an `.npz` archive atomically."""
        entries: dict[str, Any] = {_HEADER_ENTRY: json.dumps(self.make_header(header)), **arrays}

        def write_archive(staged_path: Path) -> None:
            with staged_path.open("wb") as file:  # given a path, NumPy would append .npz
                np.savez(file, **entries)

        atomic_write.make_file_writer(path, overwrite=overwrite).write([write_archive])

    def read(self, path: str | Path) -> tuple[Header, dict[str, NDArray[Any]]]:
        """Return the validated header and the arrays of an `.npz` archive."""
        arrays = self._read_arrays(path)
        try:
            header = json.loads(str(arrays.pop(_HEADER_ENTRY, "")))
        except ValueError:
            header = None
        return self.validate_header(header, path), arrays

    def _read_arrays(self, path: str | Path) -> dict[str, NDArray[Any]]:
        with Path(path).open("rb") as file:
            if file.read(2) != b"PK":
                raise ValueError(f"{path} is not a {self.noun}: it is no .npz archive.")
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    assert archive.zip
                    if sum(entry.file_size for entry in archive.zip.infolist()) > MAX_BYTES:
                        raise MemoryError
                    # NumPy would parse an entry before it reached the checksum.
                    if corrupt_entry := archive.zip.testzip():
                        raise zipfile.BadZipFile(f"{corrupt_entry} fails its checksum")
                    return dict(archive)
            except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
                raise ValueError(f"{path} is truncated or damaged: {error}.") from None
            except MemoryError:
                raise ValueError(f"{path} unpacks to over {MAX_BYTES >> 30} GB, the limit for a {self.noun}.") from None
            except ValueError as error:
                raise ValueError(f"{path} is not a {self.noun}: it holds more than plain arrays ({error}).") from None
