"""`intentgym export`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from intentgym.cli import terminal

_SETUP_PANEL = "The training's setup, if the model does not carry it"


def export(
    model: Annotated[Path, Argument(help="A file from model.save. It holds pickles, so export only trusted files.")],
    out: Annotated[Path, Option(metavar="POLICY", help="The file to write.")],
    env: Annotated[
        str | None,
        Option(metavar="E", help="The task: a name, or its TaskSpec as module:object.", rich_help_panel=_SETUP_PANEL),
    ] = None,
    estimator: Annotated[
        str | None, Option(metavar="NAME", help="As passed to gym.make, none, or custom.", rich_help_panel=_SETUP_PANEL)
    ] = None,
    frame: Annotated[
        str | None, Option(metavar="F", help="As passed to gym.make.", rich_help_panel=_SETUP_PANEL)
    ] = None,
    safeguard: Annotated[bool | None, Option(help="As passed to rl.Setup.", rich_help_panel=_SETUP_PANEL)] = None,
    residual: Annotated[
        str | None, Option(metavar="AGENT", help="As passed to rl.Setup.", rich_help_panel=_SETUP_PANEL)
    ] = None,
    override_setup: Annotated[
        bool,
        Option("--override-setup", help="Replace the setup that the model carries.", rich_help_panel=_SETUP_PANEL),
    ] = False,
    vecnormalize: Annotated[
        Path | None, Option(metavar="FILE", help="A file from VecNormalize.save, or none for raw observations.")
    ] = None,
    overwrite: terminal.OverwriteOption = False,
) -> None:
    """Convert a stable-baselines3 model to a policy file for intentgym bench."""
    from intentgym.agents import rl
    from intentgym.core.io import atomic_write

    fields = {"env": env, "estimator": estimator, "frame": frame, "residual": residual, "safeguard": safeguard}
    stated = {name: terminal.parse_none(value) for name, value in fields.items() if value is not None}
    statistics: Path | Literal[False] | None = vecnormalize and (terminal.parse_none(vecnormalize) or False)
    with terminal.exit_on_input_error():
        for kind, source in ("model", model), ("statistics", statistics):
            if source and out.exists() and out.samefile(source):
                raise ValueError(f"--out would replace the {kind} {source}. Choose another name.")
        atomic_write.make_file_writer(out, overwrite=overwrite)
        policy = rl.export_file(model, stated, statistics, override_setup=override_setup)
        policy.save(out, overwrite=overwrite)
    description = ", ".join(f"{name}={getattr(policy.setup, name)}" for name in fields)
    terminal.make_console().print(f"Wrote {out}, with {description}", soft_wrap=True)
