"""`intentgym infer`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from intentgym.cli import log_options, terminal

if TYPE_CHECKING:
    from intentgym.recordings.scoring import InferenceScores


def infer(
    log: log_options.LogArgument,
    goals: log_options.GoalsOption,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="A file from `intentgym fit`.")] = None,
    out: Annotated[
        Path | None,
        Option(metavar="BELIEFS", help="A .csv or .parquet file.", show_default="in a new directory in results/"),
    ] = None,
    smooth: Annotated[bool, Option("--smooth", help="Use each whole run, not only the earlier rows.")] = False,
    plot: Annotated[bool, Option(help="Draw the path and the belief, in a .png beside --out.")] = True,
    columns: log_options.ColumnsOption = None,
    time_unit: log_options.TimeUnitOption = None,
    command_frame: log_options.CommandFrameOption = None,
    participant: log_options.ParticipantOption = None,
    trial: log_options.TrialOption = None,
    overwrite: terminal.OverwriteOption = False,
) -> None:
    """Infer goals, and changes of goal, from a log of positions, joystick commands or switch presses."""
    with terminal.exit_on_input_error(), log_options.restore_garbage_collector():
        table_name = Path(out.name if out else "beliefs.csv")
        if table_name.suffix.lower() in (".png", ".xlsx", ".json", ".gz"):
            raise ValueError(f"--out is the table of beliefs, a .csv, .tsv or .parquet file, got {out}.")
        file_names = [table_name.name, f"{table_name.stem}.png"] if plot else [table_name.name]
        output_writer = log_options.prepare_output(out, "infer", file_names, (log, goals, model), overwrite=overwrite)
        recording, user_model = log_options.read_recording_and_model(
            log,
            goals,
            model,
            columns=columns,
            time_unit=time_unit,
            command_frame=command_frame,
            participant=participant,
            trial=trial,
        )

        from intentgym.recordings import inference

        user_model = inference.resolve_user_model(recording, user_model)
        log_options.print_recording_summary(recording)
        results = []

        def write_beliefs(path: Path) -> None:
            results.append(inference.infer_recording(recording, user_model, smooth=smooth, output_path=path))

        def write_plot(path: Path) -> None:
            with log_options.suspend_garbage_collector():
                from intentgym.recordings import plots

            plots.plot_inference(results[0], path)

        output_directory = output_writer.write([write_beliefs, write_plot] if plot else [write_beliefs])
    typer.echo(f"Model: {model or 'the default'} ({user_model.kind}, {'smoothed' if smooth else 'causal'})")
    typer.echo(f"Alarms: {results[0].changed.sum():,}")
    if results[0].scores:
        _print_scores(results[0].scores)
    typer.echo(f"Wrote {' and '.join(str(output_directory / name) for name in file_names)}")


def _print_scores(scores: "InferenceScores") -> None:
    delay, alarm_delay = (
        "none" if delay_s is None else f"{delay_s:.2f} s" for delay_s in (scores.delay_s, scores.alarm_delay_s)
    )
    typer.echo(f"Log-loss: {scores.log_loss_bits:.3f} bits, over {scores.rows:,} labelled rows")
    typer.echo(f"Accuracy: {scores.accuracy:.1%}")
    typer.echo(f"Changes: {scores.changes:,}, of which {scores.detected:,} detected")
    typer.echo(f"Delay: {delay} until the new goal leads, {alarm_delay} until the alarm (medians)")
    typer.echo(f"False alarms: {scores.false_alarms:,}")
