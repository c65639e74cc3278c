"""Stores finished chunks of episodes on disk, one file for each."""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path

from intentgym.benchmarks.configuration.case_builder import SweptCaseId
from intentgym.benchmarks.execution.case_execution import ChunkKey
from intentgym.benchmarks.simulation.compiled_rollout import EpisodeTotals
from intentgym.core.io import file_formats

CHUNK_FORMAT = file_formats.FileFormat("intentgym-chunk", 1, "chunk")
_FILE_NAME_PATTERN = re.compile(r"(?P<tag>\w+)-(?P<start>\d+)-(?P<stop>\d+)\.npz")


class DiskChunkStore(MutableMapping[ChunkKey, EpisodeTotals]):
    """The chunks in `directory` whose file names start with one of `tags`. Other files are ignored."""

    def __init__(self, directory: Path, tags: Mapping[SweptCaseId, str]) -> None:
        self._directory, self._tags = directory, tags
        # Only reading a file shows that it is intact. Its totals are kept until their first use, to read it once.
        self._chunks: dict[ChunkKey, EpisodeTotals | None] = dict(self._read_existing_chunks())

    def __getitem__(self, key: ChunkKey) -> EpisodeTotals:
        totals, self._chunks[key] = self._chunks[key], None
        return CHUNK_FORMAT.read(self._get_path(key))[1] if totals is None else totals

    def __setitem__(self, key: ChunkKey, totals: EpisodeTotals) -> None:
        (case_id, sweep_point), episodes = key
        header = case_id._asdict() | {"setting": dict(sweep_point), "first_episode": episodes.start}
        CHUNK_FORMAT.write(self._get_path(key), header, totals, overwrite=True)
        self._chunks[key] = None

    def __delitem__(self, key: ChunkKey) -> None:
        del self._chunks[key]
        self._get_path(key).unlink()

    def __iter__(self) -> Iterator[ChunkKey]:
        return iter(self._chunks)

    def __len__(self) -> int:
        return len(self._chunks)

    def _get_path(self, key: ChunkKey) -> Path:
        swept_id, episodes = key
        return self._directory / f"{self._tags[swept_id]}-{episodes.start}-{episodes.stop}.npz"

    def _read_existing_chunks(self) -> Iterator[tuple[ChunkKey, EpisodeTotals]]:
        ids_by_tag = {tag: swept_id for swept_id, tag in self._tags.items()}
        for path in sorted(self._directory.iterdir()):
            if (match := _FILE_NAME_PATTERN.fullmatch(path.name)) and match["tag"] in ids_by_tag:
                try:
                    _, totals = CHUNK_FORMAT.read(path)
                except ValueError:
                    path.unlink()  # a power cut can leave a file empty, and its episodes then run again
                else:
                    yield (ids_by_tag[match["tag"]], range(int(match["start"]), int(match["stop"]))), totals
