"""The `intentgym` command. Each subcommand imports JAX only when it runs, so `--help` is quick."""

import os

import typer

from intentgym.cli.bench import bench
from intentgym.cli.check import check
from intentgym.cli.compilation_cache import configure_cache
from intentgym.cli.export import export
from intentgym.cli.fit import fit
from intentgym.cli.infer import infer
from intentgym.cli.parsing import StrictCommand
from intentgym.cli.play import play
from intentgym.cli.reproduce import reproduce
from intentgym.cli.streams import ignore_broken_pipes
from intentgym.cli.train import train

app = typer.Typer(
    help="Shared control with simulated users who change their minds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in bench, check, reproduce, train, export, play, fit, infer:
    app.command(cls=StrictCommand)(_command)


def main() -> None:
    # JAX would take 75% of a GPU's memory up front.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    configure_cache()
    ignore_broken_pipes()
    app()
