"""The output directory of one run: locked while it runs, resumable after a kill, and never mixed with another run."""

import contextlib
import functools
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from intentgym.benchmarks import plugin_serialization
from intentgym.benchmarks.configuration.case_builder import SweptCaseId
from intentgym.benchmarks.execution.case_execution import ChunkStore
from intentgym.benchmarks.plans import BenchmarkPlan
from intentgym.benchmarks.results import Manifest, Results
from intentgym.benchmarks.storage import chunk_digests, manifests, result_files
from intentgym.benchmarks.storage.chunk_store import DiskChunkStore
from intentgym.core.io import atomic_write

_DIRECTORY_STEM = "bench"


class RunDirectory:
    """Its subdirectory `chunks/` holds the run's id and its finished chunks, until all results are written."""

    def __init__(self, path: Path, plan: BenchmarkPlan) -> None:
        self.path, self._plan, self._run_id = path, plan, manifests.compute_run_id(plan)
        self._chunk_directory = path / "chunks"
        self._run_id_path = self._chunk_directory / "intentgym-run"
        self._failure_marker_path = self._chunk_directory / "failed"

    @functools.cached_property
    def _reusable_tags(self) -> dict[SweptCaseId, str]:
        return chunk_digests.compute_case_tags(self._plan)

    @property
    def unverified_cases(self) -> list[SweptCaseId]:
        """The cases whose stored episodes may be stale: those with a plug-in that has no `cache_key`."""
        return [swept_id for swept_id in self._plan.built_cases.cases if swept_id not in self._reusable_tags]

    @property
    def is_resumable(self) -> bool:
        return self._read_unfinished_run_id() == self._run_id

    @property
    def is_complete(self) -> bool:
        """Whether the directory holds finished results for this plan. `unverified_cases` are not checked."""
        manifest = self._read_matching_manifest()
        return (
            manifest.get("fingerprints") == self._plan.fingerprints
            and manifest.get("inputs_digest") == self._digest_inputs()
            and self._read_unfinished_run_id() is None
            and (self.path / result_files.EPISODES_FILE_NAME).exists()
        )

    def begin_run(self, *, overwrite: bool) -> DiskChunkStore:
        """Start or resume the run, and return its valid chunks. Old results stay until the new ones are complete."""
        # Chunks that a plug-in's failure left beside finished results are not those of an interrupted run.
        if self.is_resumable and not (overwrite and self._failure_marker_path.exists()):
            self._failure_marker_path.unlink(missing_ok=True)
        else:
            self._create_chunk_directory(overwrite)
        # A random tag keeps any other invocation from reading the chunks of a case that is not reusable.
        single_use_tags = {swept_id: uuid.uuid4().hex for swept_id in self.unverified_cases}
        return DiskChunkStore(self._chunk_directory, self._reusable_tags | single_use_tags)

    def compute_digests(self, store: ChunkStore) -> dict[str, str]:
        """Return the manifest's fields with which a later invocation checks that the results are current."""
        return {"inputs_digest": self._digest_inputs(), "plugin_episodes_digest": self._digest_plugin_episodes(store)}

    def matches_plugin_episodes(self, store: ChunkStore) -> bool:
        """Return whether the chunks of `unverified_cases` in `store` equal those of the finished run."""
        return self._read_matching_manifest().get("plugin_episodes_digest") == self._digest_plugin_episodes(store)

    def write_results(self, results: Results, report_writer: result_files.FileWriter | None) -> None:
        """Stage 5: replace the result files atomically. The chunks are deleted, unless a plug-in failed."""
        writers = {result_files.REPORT_FILE_NAME: report_writer} if report_writer else {}
        writers |= result_files.make_file_writers(results)
        # Files are staged among the chunks, so that any which a kill leaves half written are deleted with them.
        writer = atomic_write.AtomicWriter(self.path, _DIRECTORY_STEM, writers, overwrite=True)
        writer.write(writers.values(), staging=self._chunk_directory)
        for name in set(result_files.list_result_file_names()) - set(writers):
            (self.path / name).unlink(missing_ok=True)
        if results.manifest["failures"]:
            self._failure_marker_path.touch()
        else:
            self._delete_chunk_directory()

    def _digest_inputs(self) -> str:
        return plugin_serialization.digest_bytes(*(tag.encode() for tag in self._reusable_tags.values()))

    def _digest_plugin_episodes(self, store: ChunkStore) -> str:
        return chunk_digests.digest_episodes(store, set(self.unverified_cases))

    def _read_unfinished_run_id(self) -> str | None:
        return self._run_id_path.read_text(encoding="utf-8") if self._run_id_path.is_file() else None

    def _read_matching_manifest(self) -> Manifest:
        """Return the stored manifest if it has this run's id, and otherwise an empty dict."""
        try:
            manifest = manifests.read_manifest(self.path)
        except (OSError, ValueError):
            return {}
        return manifest if manifest.get("run") == self._run_id else {}

    def _create_chunk_directory(self, overwrite: bool) -> None:
        unfinished_run_id = self._read_unfinished_run_id()
        existing_names = [name for name in result_files.list_result_file_names() if (self.path / name).exists()]
        if not overwrite and (existing_names or unfinished_run_id):
            contents = "the chunks of another, unfinished run"
            if existing_names:
                contents = f"another run's {', '.join(existing_names[:2])}"
            raise FileExistsError(
                f"{self.path} already holds {contents}. Choose another directory, or pass --overwrite."
            )
        if unfinished_run_id:
            self._delete_chunk_directory()
        elif self._chunk_directory.is_dir() and any(self._chunk_directory.glob("[!.]*")):
            raise FileExistsError(
                f"{self._chunk_directory} holds files that are not a run's. Choose another directory."
            )
        atomic_write.write_text(self._run_id_path, self._run_id)

    def _delete_chunk_directory(self) -> None:
        """Delete the run's id last, so that a kill in between leaves a directory that is still recognised."""
        for path in self._chunk_directory.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path != self._run_id_path:
                path.unlink()
        shutil.rmtree(self._chunk_directory)


@contextlib.contextmanager
def lock_run_directory(out: Path | None, plan: BenchmarkPlan) -> Iterator[RunDirectory]:
    """Lock `out`, or else the directory in `results/` that holds this run unfinished, or else a new one."""
    if out is None:
        candidates = sorted(atomic_write.DEFAULT_OUTPUT_ROOT.glob(f"{_DIRECTORY_STEM}-*"))
        out = next((path for path in candidates if RunDirectory(path, plan).is_resumable), None)
    atomic_write.AtomicWriter(out, _DIRECTORY_STEM, ())  # raises if `out` cannot be an output directory
    path = out or atomic_write.create_numbered_directory(_DIRECTORY_STEM)
    with atomic_write.hold_exclusive_lock(
        path / ".lock", f"Another run is using {path}. Wait for it, or choose another --out."
    ):
        yield RunDirectory(path, plan)
