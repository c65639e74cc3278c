"""`intentgym reproduce`"""

from intentgym.cli import terminal


def reproduce(out: terminal.OutputDirectoryOption = None, overwrite: terminal.OverwriteOption = False) -> None:
    """Reproduce the papers' figures, and print their numbers beside ours."""
    from intentgym.benchmarks import papers
    from intentgym.core.io import atomic_write

    with terminal.exit_on_input_error():
        writer = atomic_write.AtomicWriter(out, "reproduce", papers.EXPERIMENT_FILE_NAMES, overwrite=overwrite)
    results = {}
    with terminal.show_progress("Figures", len(papers.EXPERIMENTS)) as advance_progress:
        for name, experiment in papers.EXPERIMENTS.items():
            results[name] = experiment.run()
            advance_progress(1)
    with terminal.exit_on_input_error():
        output_directory = papers.save_experiment_results(writer, results)

    console = terminal.make_console()
    for table in papers.build_finding_tables(results):
        console.print("", table)
    console.print(f"\nWrote {len(results)} figures and numbers.csv to {output_directory}", soft_wrap=True)
