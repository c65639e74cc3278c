"""Output that all commands share: tables, progress and errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

OutputDirectoryOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The output directory.", show_default="a new directory in results/")
]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing output.")]


def parse_none[Value](value: Value) -> Value | None:
    return None if str(value).lower() == "none" else value


def make_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a file needs no line wrapping
    return console


@contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar on standard error, and yield the function that advances it."""
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes from what was stored.", err=True)
        raise typer.Exit(130) from None


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """Print an invalid setting or a file error without a traceback, and exit with status 2."""
    try:
        yield
    except (ValueError, OSError, ModuleNotFoundError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
