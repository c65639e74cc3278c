"""`intentgym check`"""

from typing import Annotated

import typer
from typer import Argument, Option

from intentgym.cli import terminal
from intentgym.cli.parsing import TaskOptions, parse_task_options


def check(
    plugin: Annotated[
        str,
        Argument(metavar="MODULE:OBJECT", help="Your TaskSpec, agent, estimator or simulated user, or a task's name."),
    ],
    env: Annotated[
        str | None, Option(metavar="E", help="The task to run it in.", show_default="each that it supports")
    ] = None,
    role: Annotated[
        str | None, Option(metavar="R", help="task, agent, estimator or user.", show_default="from its methods")
    ] = None,
    option: TaskOptions = None,
) -> None:
    """Test a task or a plug-in against its contract, on a few episodes."""
    from intentgym import benchmarks

    with terminal.exit_on_input_error():
        findings = benchmarks.check(plugin, env, role, options=parse_task_options(option))
    console = terminal.make_console()
    for row in findings.itertuples():
        console.print(
            f"{'ok  ' if row.passed else 'FAIL'} {row.env}: the {row.role} {row.check}: {row.detail}", soft_wrap=True
        )
    if not findings["passed"].all():
        raise typer.Exit(1)
