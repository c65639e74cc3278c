"""`intentgym bench`"""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from intentgym.cli import terminal
from intentgym.cli.parsing import TaskOptions, join_name_lists, parse_task_options

if TYPE_CHECKING:
    from intentgym.benchmarks import Results

_FROM_SUITE = "the suite's"
_AGENTS_HELP = "Each is a controller, a policy file or module:object, optionally with +estimator."


def bench(
    suite: Annotated[
        str | None, Option(metavar="S", help="quick, full or a TOML file.", show_default="quick, or with --agents full")
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(metavar="E,E", help="Tasks: names, or module:object for a TaskSpec.", show_default=_FROM_SUITE),
    ] = None,
    agents: Annotated[list[str] | None, Option(metavar="A,A", help=_AGENTS_HELP, show_default=_FROM_SUITE)] = None,
    add: Annotated[list[str] | None, Option(metavar="A,A", help="Agents to run beside the suite's.")] = None,
    users: Annotated[list[str] | None, Option(metavar="U,U", help="Simulated users.", show_default=_FROM_SUITE)] = None,
    episodes: Annotated[
        int | None, Option(metavar="N", help="For each agent and user.", show_default=_FROM_SUITE)
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="Fixes the itineraries and the users' noise.", show_default=_FROM_SUITE)
    ] = None,
    option: TaskOptions = None,
    metric: Annotated[
        list[str] | None, Option(metavar="MODULE:OBJECT", help="Add your own metric. Repeat it for more.")
    ] = None,
    sweep: Annotated[
        list[str] | None, Option(metavar="P=V,V", help="Run at each value of a parameter. Repeat it for a grid.")
    ] = None,
    device: Annotated[
        str | None, Option(metavar="D", help="cpu, gpu, or one such as gpu:1.", show_default="a GPU if JAX finds one")
    ] = None,
    batch_size: Annotated[
        int | None, Option(metavar="B", help="Episodes in one chunk.", show_default="to suit the device")
    ] = None,
    detectors: Annotated[
        bool | None,
        Option("--detectors/--no-detectors", help="Also compare the detectors.", show_default="without --agents"),
    ] = None,
    report: Annotated[bool, Option(help="Write report.html.")] = True,
    replay: Annotated[
        list[str] | None,
        Option(metavar="A,A", help="Agents that the report replays.", show_default="the best, and your own"),
    ] = None,
    scheduler: terminal.SchedulerOption = None,
    out: terminal.OutputDirectoryOption = None,
    overwrite: terminal.OverwriteOption = False,
) -> None:
    """Compare assistants on the same episodes. The same command resumes an unfinished run."""
    from intentgym import benchmarks
    from intentgym.benchmarks.configuration import sweeps
    from intentgym.benchmarks.configuration.case_builder import PluginFailure
    from intentgym.benchmarks.runner import run_benchmark

    with terminal.exit_on_input_error(), terminal.exit_on_interrupt():
        plan = benchmarks.plan(
            envs=join_name_lists(env),
            agents=join_name_lists(agents),
            users=join_name_lists(users),
            episodes=episodes,
            seed=seed,
            batch_size=batch_size,
            suite=suite,
            add=join_name_lists(add),
            options=parse_task_options(option),
            metrics=metric,
            sweep=sweeps.parse_sweep_options(sweep or ()),
            detectors=detectors,
            device=device,
        )
        output_directory, results = run_benchmark(
            plan,
            out,
            overwrite=overwrite,
            scheduler=scheduler,
            report=report,
            replay=join_name_lists(replay),
            progress=terminal.show_progress,
            on_message=partial(typer.echo, err=True),
            on_results=_print_results,  # the tables are printed even if the disk is full
        )
    file_names = "episodes.csv, report.html" if report else "episodes.csv"
    terminal.make_console().print(f"The results are in {output_directory}: {file_names} and more", soft_wrap=True)
    for failure in results.manifest["failures"]:
        typer.echo(f"Error: {PluginFailure(**failure)}", err=True)
    if results.manifest["failures"]:
        typer.echo("Once that is fixed, the same command runs only the missing episodes.", err=True)
        raise typer.Exit(1)


def _print_results(results: "Results") -> None:
    from intentgym.benchmarks.analysis import terminal_tables
    from intentgym.benchmarks.detectors.detector_tables import build_detector_tables
    from intentgym.benchmarks.metrics import custom_metrics

    console, manifest = terminal.make_console(), results.manifest
    for table in (
        *terminal_tables.build_summary_tables(results.summary, custom_metrics.read_metric_definitions(manifest)),
        *terminal_tables.build_seed_tables(results.seeds),
    ):
        console.print("", table)
    console.print(
        "\nUnder each value is its 95% interval.\n"
        f"{manifest['episodes']:,} episodes for each agent and simulated user, seed {manifest['seed']}."
    )
    console.print(terminal_tables.format_suite_citation(manifest))
    if results.detectors is not None:
        for table in build_detector_tables(results.detectors):
            console.print("", table)
        counts = ", ".join(f"{count} in {env}" for env, count in manifest["detectors"]["episodes"].items())
        console.print(f"\nEpisodes for each detector and user: {counts}.")
