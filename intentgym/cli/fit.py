"""`intentgym fit`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from intentgym.cli import log_options, terminal

if TYPE_CHECKING:
    from intentgym.recordings.fitting import FitResult

_MAX_LISTED_GROUPS = 40


def fit(
    log: log_options.LogArgument,
    goals: log_options.GoalsOption,
    out: Annotated[
        Path | None, Option(metavar="MODEL", help="A JSON file.", show_default="in a new directory in results/")
    ] = None,
    folds: Annotated[int, Option(metavar="K", help="Cross-validate on K folds. 0 skips that.")] = 4,
    columns: log_options.ColumnsOption = None,
    time_unit: log_options.TimeUnitOption = None,
    command_frame: log_options.CommandFrameOption = None,
    participant: log_options.ParticipantOption = None,
    trial: log_options.TrialOption = None,
    overwrite: terminal.OverwriteOption = False,
) -> None:
    """Fit a user model and a hazard to a log, with or without labels, and cross-validate them."""
    with terminal.exit_on_input_error(), log_options.restore_garbage_collector():
        file_name = out.name if out else "model.json"
        output_writer = log_options.prepare_output(out, "fit", [file_name], (log, goals), overwrite=overwrite)
        recording, _ = log_options.read_recording_and_model(
            log,
            goals,
            None,
            columns=columns,
            time_unit=time_unit,
            command_frame=command_frame,
            participant=participant,
            trial=trial,
        )

        from intentgym.recordings import fitting

        log_options.print_recording_summary(recording)
        with terminal.show_progress("Fitting", fitting.count_fits(recording, folds)) as advance_progress:
            result = fitting.fit_recording(recording, folds, advance_progress)
        _print_fit_result(result)
        output_directory = output_writer.write([lambda path: path.write_text(result.to_json(), encoding="utf-8")])
    model_path = output_directory / file_name
    usage = f"infer --model {model_path}"
    if result.model.kind == "switch":
        usage += f", or bench --users {model_path}"
    terminal.make_console().print(f"Wrote {model_path}, fitted to all rows. Use it with {usage}", soft_wrap=True)


def _print_fit_result(result: "FitResult") -> None:
    import numpy as np

    from intentgym.benchmarks.analysis.terminal_tables import make_borderless_table
    from intentgym.estimators.trajectory import model_files

    console = terminal.make_console()
    parameters = (
        f"{name} {'/'.join(f'{x:.3g}' for x in np.ravel(values))}"
        for name, values in model_files.get_parameters(result.model).items()
    )
    console.print(f"A {result.model.kind} model: {', '.join(parameters)}")
    if not result.held_out:
        return
    table = make_borderless_table("Causal log-loss in bits")
    table.add_column(result.left_out.capitalize())
    for heading in "Rows", "Fitted", "Default":
        table.add_column(heading, justify="right")
    for score in result.held_out[:_MAX_LISTED_GROUPS]:
        table.add_row(
            score["name"], f"{score['rows']:,}", f"{score['fitted_bits']:.3f}", f"{score['default_bits']:.3f}"
        )
    console.print("", table, "")
    fitted_bits, default_bits = result.compute_log_loss_bits(), result.compute_log_loss_bits("default")
    console.print(
        f"Log-loss on {result.left_out} left out: {fitted_bits:.3f} bits fitted, {default_bits:.3f} with no model"
    )
    if not result.labelled:
        console.print("The log has no labels, so the log-loss is against the default model's smoothed belief.")
    if fitted_bits and default_bits and fitted_bits > default_bits:
        console.print("The fit does worse than no model. Record more, or use infer without --model.")
