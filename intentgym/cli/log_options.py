"""The options, input handling and summary that `infer` and `fit` share."""

import atexit
import gc
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Unpack

import typer
from typer import Argument, Option

from intentgym.core.io import atomic_write

if TYPE_CHECKING:
    from intentgym.estimators.trajectory.model_files import PersonModel
    from intentgym.recordings.reading import ReadOptions, Recording

LogArgument = Annotated[Path, Argument(metavar="LOG", help="CSV or Parquet, with the columns t, x and y.")]
GoalsOption = Annotated[Path, Option("--goals", metavar="GOALS", help="CSV or Parquet, with the columns id, x and y.")]
ColumnsOption = Annotated[
    list[str] | None, Option(metavar="OURS=YOURS,..", help="Your headers, such as t=stamp,x=east,y=north. Repeatable.")
]
TimeUnitOption = Annotated[
    str | None, Option(metavar="UNIT", help="s, ms, us, ns or min.", show_default="from the header or the epoch, or s")
]
CommandFrameOption = Annotated[
    Literal["world", "robot"] | None,
    Option(
        help="The frame of ux and uy: the axes of x and y, or forward and left, rotated by the theta column.",
        show_default="world, unless the motion contradicts it",
    ),
]
ParticipantOption = Annotated[list[str] | None, Option(metavar="P", help="Select this participant's rows. Repeatable.")]
TrialOption = Annotated[list[str] | None, Option(metavar="T", help="Select this trial's rows. Repeatable.")]


def prepare_output(
    output_path: Path | None, stem: str, file_names: list[str], input_paths: Iterable[Path | None], *, overwrite: bool
) -> atomic_write.AtomicWriter:
    """Return a writer for `file_names`, beside `output_path` or in a new directory.

    An output that is one of `input_paths` is an error, even with `overwrite`.
    """
    inputs = [path for path in input_paths if path]
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"{path} doesn't exist.")
    if output_path:
        for path in (output_path.parent / name for name in file_names):
            if path.exists() and any(map(path.samefile, inputs)):
                raise FileExistsError(f"{path} is an input, and is never overwritten. Choose another --out.")
            atomic_write.make_file_writer(path, overwrite=overwrite)
    return atomic_write.AtomicWriter(output_path and output_path.parent, stem, file_names, overwrite=overwrite)


@contextmanager
def suspend_garbage_collector() -> Iterator[None]:
    """Disable the collector during imports, and then freeze their objects, which it would otherwise scan repeatedly."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def restore_garbage_collector() -> Iterator[None]:
    """Undo the freeze of `suspend_garbage_collector` for callers in the same process, and freeze again at exit."""
    try:
        yield
    finally:
        gc.unfreeze()
        atexit.register(gc.freeze)


def read_recording_and_model(
    log_path: Path, goals_path: Path, model_path: Path | None, **options: Unpack["ReadOptions"]
) -> tuple["Recording", "PersonModel | None"]:
    """Load the model, if any, and call `read_recording`. Without a model, Arrow parses the log while JAX loads."""
    with suspend_garbage_collector(), ThreadPoolExecutor(1) as executor:
        import pandas  # noqa: F401 (Arrow would import it on the thread, and imports can race)

        from intentgym.recordings.parsing import column_matching, table_sources

        model = None
        if model_path:
            from intentgym.estimators.trajectory import model_files

            model = model_files.load_model(model_path)
        explicit_headers, kind = column_matching.parse_columns(options.get("columns")), model.kind if model else None
        log_table = executor.submit(table_sources.read_log_table, log_path, explicit_headers, kind)

        from intentgym.recordings.reading import read_recording

    return read_recording(log_table.result(), goals_path, kind=kind, **options), model


def print_recording_summary(recording: "Recording") -> None:
    counts = {
        "row": len(recording.stream),
        "run": len(recording.run_starts),
        "goal": len(recording.goals.ids),
        "dropped sample": recording.dropped_sample_count,
    }
    phrases = (f"1 {noun}" if count == 1 else f"{count:,} {noun}s" for noun, count in counts.items())
    typer.echo(f"{recording.name}: {', '.join(phrases)}")
    if mouse_row_count := len(recording.mouse_rows):
        typer.echo(f"Rows with device=mouse, left out of the presses and the scores: {mouse_row_count:,}")
    for note in recording.notes:
        typer.echo(f"Note: {note}", err=True)
