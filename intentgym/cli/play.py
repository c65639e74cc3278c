"""`intentgym play`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from intentgym.cli import parsing, terminal
from intentgym.core import optional_dependencies, task_registry

_BUILTIN_TASKS = task_registry.list_builtin_tasks()


def play(
    env: Annotated[
        str, Option(metavar="E", help=f"{', '.join(_BUILTIN_TASKS)}, an installed task, or module:object.")
    ] = _BUILTIN_TASKS[0],
    agent: Annotated[
        str | None,
        Option(metavar="A", help="The assistant, by any name that bench takes.", show_default="set by the task"),
    ] = None,
    options: parsing.TaskOptions = None,
    assistant: Annotated[bool, Option(help="Whether the assistant is on at the start. Space toggles it.")] = True,
    record: Annotated[Path | None, Option(metavar="LOG", help="Write a CSV log as you drive.")] = None,
    participant: Annotated[str | None, Option(metavar="NAME", help="The log's participant column.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the files of --record.")] = False,
    seed: Annotated[int, Option(metavar="S", help="Determines each trial's goals, scene and route.")] = 0,
) -> None:
    """Drive in a window with keys, the mouse or a gamepad, and watch the robot's belief."""
    with terminal.exit_on_input_error():
        task_options = parsing.parse_task_options(options)
        optional_dependencies.require_extra("play", "pygame")
        from intentgym.play import run

        with terminal.make_console().status("The window opens once everything is compiled.") as spinner:
            row_count = run(
                env,
                agent,
                options=task_options,
                record=record,
                overwrite=overwrite,
                participant=participant,
                assistant=assistant,
                seed=seed,
                on_open=spinner.stop,
            )
    if record:
        typer.echo(f"Recorded {row_count:,} {'row' if row_count == 1 else 'rows'} in {record}.")
