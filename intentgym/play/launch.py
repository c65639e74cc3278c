"""The entry point of `intentgym play`: validate the arguments, compile, and open the window."""

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from intentgym.core import task_registry
from intentgym.core.task_registry import TaskSpec
from intentgym.envs.rendering import display
from intentgym.play.specs import PlaySpec
from intentgym.play.window import PlayWindow
from intentgym.recordings import writing

_WRAPPER_OPTIONS = "estimator", "frame", "shaped"


def run(
    env: str | TaskSpec,
    agent: str | None = None,
    *,
    options: Mapping[str, object] | None = None,
    record: str | Path | None = None,
    overwrite: bool = False,
    participant: str | None = None,
    assistant: bool = True,
    seed: int = 0,
    on_open: Callable[[], object] = lambda: None,
) -> int:
    """Let a person drive until they quit, and return the number of recorded rows.

    `env` is a task's name, a `module:object` reference or a `TaskSpec`, and `options` are the task's options, as in
    `gym.make`. `record` is the path of a CSV log. `assistant` says whether `agent` is on at the start. `on_open` is
    called when everything is compiled and the window is open.
    """
    # Validate as much as possible before compiling, and write no file until the window is open.
    task_spec = task_registry.get_task(env)
    play_spec = task_spec.load_component("play", PlaySpec)
    log_path = None if record is None else Path(record)
    for name in _WRAPPER_OPTIONS:
        if options and name in options:
            raise ValueError(
                f"play does not take the option {name}={options[name]!r}: the agent determines the observation. "
                "Select an estimator with --agent CONTROLLER+ESTIMATOR."
            )
    if participant is not None and (log_path is None or not participant.strip() or not participant.isprintable()):
        raise ValueError(f"--participant needs --record, and a name of one line. Got {participant!r}.")
    if log_path:
        writing.check_log_writable(log_path, with_goals=play_spec.session_type.has_goals, overwrite=overwrite)
    display.init_display()
    agent_name = play_spec.default_agent if agent is None else agent
    session = play_spec.session_type(task_spec.name, agent_name, seed, options)
    if not assistant and session.is_assisted:
        session.toggle_assistant()

    start_time_s = time.perf_counter()
    input_handler = play_spec.input_handler_type(session, lambda: time.perf_counter() - start_time_s)
    window = PlayWindow(task_spec.name, input_handler)
    writer = None
    with contextlib.closing(window), contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        if log_path:
            participant_cell = {} if participant is None else {"participant": participant}
            if session.has_goals:
                writing.write_goals(log_path, session.goals_m, overwrite=overwrite)
            columns = [*session.columns, *participant_cell]
            writer = stack.enter_context(writing.LogWriter(log_path, columns, overwrite=overwrite))
            session.log = lambda row: writer.write({**row, **participant_cell})
        on_open()
        window.run()
    return writer.row_count if writer else 0
