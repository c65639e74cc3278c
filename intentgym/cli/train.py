"""`intentgym train`"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from intentgym.cli import parsing, terminal

if TYPE_CHECKING:
    from intentgym.benchmarks import training

_POLICY_PANEL = "For ppo, dqn and sac"
_TASK_DEFAULT = "set by the task"


def train(
    env: Annotated[str, Option(metavar="E", help="The task: a name, or its TaskSpec as module:object.")],
    out: Annotated[Path, Option(metavar="FILE", help="The policy or model to write.")],
    algo: Annotated[
        str,
        Option(metavar="A", help="A policy: ppo, dqn (discrete actions) or sac (continuous). Or the estimator gru."),
    ] = "ppo",
    seed: Annotated[
        int | None, Option(metavar="S", help="Determines the episodes and the initial weights.", show_default="1000")
    ] = None,
    steps: Annotated[
        int | None,
        Option(metavar="N", help="Environment steps, or gradient steps for gru.", show_default=_TASK_DEFAULT),
    ] = None,
    option: parsing.TaskOptions = None,
    estimator: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The estimator whose belief the policy observes, or none.",
            show_default=_TASK_DEFAULT,
            rich_help_panel=_POLICY_PANEL,
        ),
    ] = None,
    frame: Annotated[
        str | None,
        Option(
            metavar="F", help="robot or world.", show_default="robot, if the task has it", rich_help_panel=_POLICY_PANEL
        ),
    ] = None,
    residual: Annotated[
        str | None, Option(metavar="AGENT", help="Learn to correct this controller.", rich_help_panel=_POLICY_PANEL)
    ] = None,
    tensorboard: Annotated[
        Path | None, Option(metavar="DIR", help="Write TensorBoard logs here.", rich_help_panel=_POLICY_PANEL)
    ] = None,
    seeds: Annotated[
        int | None, Option(metavar="N", help="Train N seeds, each into FILE-seed.", rich_help_panel=_POLICY_PANEL)
    ] = None,
    scheduler: terminal.SchedulerOption = None,
    overwrite: terminal.OverwriteOption = False,
) -> None:
    """Train on the task's simulated tuning user. The same command resumes a policy's unfinished run."""
    from intentgym.benchmarks import training
    from intentgym.core import validation
    from intentgym.envs.factory import DEFAULT_ESTIMATOR

    with terminal.exit_on_input_error():
        validation.validate_choice("algorithm", algo, dict.fromkeys(training.ALGORITHMS))
        if algo == "gru":
            policy_flags: dict[str, object] = {"option": option or None, "estimator": estimator, "frame": frame}
            policy_flags |= {"residual": residual, "tensorboard": tensorboard, "seeds": seeds, "scheduler": scheduler}
            for name, value in policy_flags.items():
                if value is not None:
                    raise ValueError(f"--{name} applies to ppo, dqn and sac, not to gru.")
            _train_gru(training.GRUTraining(env, seed, steps), out, overwrite)
            return
        policy_training = training.PolicyTraining(
            env,
            algo,
            seed=seed,
            steps=steps,
            estimator=DEFAULT_ESTIMATOR if estimator is None else terminal.parse_none(estimator),
            frame=frame,
            residual=None if residual is None else terminal.parse_none(residual),
            options=parsing.parse_task_options(option),
        )
        seed_count = 1 if seeds is None else seeds
        _train_policies(
            policy_training, seed_count, out, overwrite=overwrite, tensorboard=tensorboard, scheduler=scheduler
        )


def _train_gru(gru_training: "training.GRUTraining", out: Path, overwrite: bool) -> None:
    from intentgym.core.io import atomic_write

    atomic_write.make_file_writer(out, overwrite=overwrite)  # validates `out` before training
    with terminal.show_progress("Episodes", gru_training.episodes) as advance_progress:
        data = gru_training.record_training_data(advance_progress)
    with terminal.show_progress("Steps", gru_training.steps) as advance_progress:
        trained = gru_training.train_model(data, advance_progress)
    console, score = terminal.make_console(), trained.held_out
    console.print(f"On held-out episodes: log-loss {score.log_loss_bits:.3f} bits, accuracy {score.accuracy:.1%}")
    trained.save(out, overwrite=overwrite)
    console.print(f"Wrote {out}", soft_wrap=True)


def _train_policies(policy_training: "training.PolicyTraining", seed_count: int, out: Path, **arguments: Any) -> None:
    from intentgym.benchmarks.training.rl.policy_training import get_learning_curve_path

    console = terminal.make_console()

    def print_point(point: "training.LearningCurvePoint") -> None:
        interval = f"[{point.low:.1f}, {point.high:.1f}]".replace("inf", "∞")
        cost = f"cost {point.cost:.1f} {interval}" if math.isfinite(point.cost) else "no finite cost"
        console.print(f"{point.steps:>12,} steps {point.seconds:5.0f} s   {cost}")

    total_steps = seed_count * policy_training.steps
    with terminal.exit_on_interrupt(), terminal.show_progress("Steps", total_steps) as advance_progress:
        policies = policy_training.run_seeds(
            seed_count, out, on_steps=advance_progress, on_point=print_point, **arguments
        )
    for path, policy in policies.items():
        best_cost = min(cost for _, _, cost, *_ in policy.training["curve"])
        name, reference_cost = policy.training["reference"]
        console.print(f"Best on the validation episodes: cost {best_cost:.1f}, against {reference_cost:.1f} for {name}")
        console.print(f"The policy is in {path}, and its curve in {get_learning_curve_path(path)}", soft_wrap=True)
