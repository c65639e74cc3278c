"""A training run of a policy with stable-baselines3: its settings, its seeds and its files."""

import contextlib
import copy
import dataclasses
import math
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from intentgym import envs
from intentgym.agents import agent_spec, rl
from intentgym.benchmarks.configuration import fingerprints, task_config
from intentgym.benchmarks.execution import worker_pools
from intentgym.benchmarks.specs import get_metric_set
from intentgym.benchmarks.training import recipes, specs
from intentgym.benchmarks.training.recipes import Recipe
from intentgym.benchmarks.training.rl import policy_evaluation, task_options
from intentgym.benchmarks.training.rl.checkpoints import Checkpoint, get_checkpoint_path
from intentgym.benchmarks.training.rl.policy_evaluation import LearningCurvePoint
from intentgym.benchmarks.training.specs import DEFAULT_SEED, ProgressCallback
from intentgym.core import optional_dependencies, plugin_loading, task_registry, validation
from intentgym.core.io import atomic_write
from intentgym.core.plugin_loading import Plugin
from intentgym.core.task_registry import TaskSpec
from intentgym.envs.factory import DEFAULT_ESTIMATOR

type PointCallback = Callable[[LearningCurvePoint], object]

MAX_STEPS, MAX_SEEDS = 10**10, 1000
_MIN_ROUND_COUNT = 4
_WORKER_LOCK = threading.Lock()
"""stable-baselines3 uses the process's global random generators, so a worker trains one policy at a time."""


class PolicyTraining:
    """A training run of a policy. The constructor validates the arguments, and does no other work.

    Args:
        env: The task's name, id, `TaskSpec` or `module:object`.
        algo: `ppo`, `dqn` (discrete actions) or `sac` (continuous actions).
        seed: Determines the episodes and the initial weights. The default is 1000.
        steps: The number of environment steps, rounded up to whole rollouts. The default is the recipe's.
        estimator: The estimator whose belief the policy observes, or None for no belief. The default is the recipe's.
        frame: `robot` or `world`. The default is `robot` if the task has that frame.
        residual: The name of a controller whose actions the policy learns to correct.
        settings: Arguments for the stable-baselines3 constructor, which replace those of the recipe.
        options: The task's options, for training and validation. `user` replaces the task's tuning user.
    """

    def __init__(
        self,
        env: str | TaskSpec,
        algo: str = "ppo",
        *,
        seed: int | None = None,
        steps: int | None = None,
        estimator: str | None = DEFAULT_ESTIMATOR,
        frame: str | None = None,
        residual: str | None = None,
        settings: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        name = task_registry.get_task(env).name
        self._env_argument = env if isinstance(env, str) and ":" in env else name
        recipe = specs.get_recipe(name, algo)
        self.algo, self.seed = algo, DEFAULT_SEED if seed is None else validation.validate_integer("seed", seed, 0)
        if not isinstance(options, Mapping | None):
            raise ValueError(f"options must be a dict of option names and values, got {options!r}.")
        self._settings, self._task_options = dict(settings or {}), dict(options or {})
        self._serialized_options = task_options.serialize_options(self._task_options)
        self.setup = rl.Setup(
            name,
            recipe.estimator if estimator == DEFAULT_ESTIMATOR else estimator,
            ("robot" if envs.get_environment_spec(name).robot_frame else "world") if frame is None else frame,
            residual,
            safeguard=agent_spec.get_agent_catalog(name).safeguard is not None,
        )
        self._validate_task(recipe)
        optional_dependencies.require_extra("rl", "stable_baselines3")
        self._code_digest = "-".join(map(fingerprints.digest_code, self._find_plugins())) or None
        self.recipe = _customize_recipe(recipe, algo, steps, self._settings)

    @property
    def steps(self) -> int:
        return self.recipe.steps

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of the training environment, for `rl.make_vec_env`."""
        environment = envs.get_environment_spec(self.setup.env)
        defaults = {"user": environment.tuning_user, "shaped": environment.shaping is not None}
        return defaults | self._task_options | self.setup.options

    @property
    def command(self) -> str:
        """The command that repeats the run, without `--out`. It cannot express `settings`."""
        setup = self.setup
        flags = {"env": self._env_argument, "algo": self.algo, "seed": self.seed, "steps": self.steps}
        flags |= {"estimator": setup.estimator or "none", "frame": setup.frame, "residual": setup.residual}
        arguments = [str(x) for name, value in flags.items() if value is not None for x in (f"--{name}", value)]
        arguments += task_options.format_option_arguments(self._serialized_options)
        return shlex.join(["intentgym", "train", *arguments])

    def validate_output(self, out: Path, *, overwrite: bool = False) -> Checkpoint:
        """Return the checkpoint for `out`. Raise if `out` holds a finished run, or the checkpoint of another run."""
        for path in out, get_learning_curve_path(out):
            atomic_write.make_file_writer(path, overwrite=overwrite)
        identity = dataclasses.asdict(self.setup) | {"algo": self.algo, "seed": self.seed, "steps": self.steps}
        identity |= {"options": self._serialized_options or None, "settings": repr(self.recipe)}
        identity |= {"task_code": self._code_digest}
        checkpoint = Checkpoint(get_checkpoint_path(out), identity)
        checkpoint.read()
        return checkpoint

    def run(
        self,
        out: str | Path | None = None,
        *,
        overwrite: bool = False,
        tensorboard: str | Path | None = None,
        on_steps: ProgressCallback = lambda steps: None,
        on_point: PointCallback = lambda point: None,
    ) -> rl.TrainedPolicy:
        """Train, and return the policy with the lowest validation cost.

        With `out`, write the policy there, and its learning curve to `out` + `.png`. Until then, `out` + `.checkpoint`
        holds the last round, from which the same call resumes.
        """
        if tensorboard:
            optional_dependencies.require_extra("rl", "tensorboard")
        if out is None:
            return self._train_policy(None, tensorboard, on_steps, on_point)
        checkpoint = self.validate_output(Path(out), overwrite=overwrite)
        with checkpoint.acquire_lock():
            policy = self._train_policy(checkpoint, tensorboard, on_steps, on_point)
            _write_results(policy, Path(out), overwrite)
        return policy

    def run_seeds(
        self,
        count: int,
        out: str | Path,
        *,
        overwrite: bool = False,
        tensorboard: str | Path | None = None,
        scheduler: object = None,
        on_steps: ProgressCallback = lambda steps: None,
        on_point: PointCallback = lambda point: None,
    ) -> dict[Path, rl.TrainedPolicy]:
        """Call `run` for `count` consecutive seeds, in sequence or on the Dask cluster `scheduler`.

        With several seeds, each file name ends in its seed, as `ppo-1000.npz`, and finished runs are not repeated.
        """
        out, jobs, policies = Path(out), {}, {}
        task_spec = None if task_registry.is_builtin(self.setup.env) else task_registry.get_task(self.setup.env)
        for seed in range(self.seed, self.seed + validation.validate_integer("seeds", count, 1, MAX_SEEDS)):
            training, path = copy.copy(self), out if count == 1 else out.with_stem(f"{out.stem}-{seed}")
            training.seed = seed
            log_directory = Path(tensorboard, str(seed) if count > 1 else "").resolve() if tensorboard else None
            if count > 1 and training._has_written(path):
                policies[path] = rl.load(path)
                on_steps(self.steps)
            else:
                training.validate_output(path, overwrite=overwrite)
                jobs[path] = _TrainingJob(training, path.resolve(), log_directory, task_spec)
        if scheduler is None or not jobs:
            for path, job in jobs.items():
                policies[path] = job.training.run(
                    path, overwrite=overwrite, tensorboard=job.log_directory, on_steps=on_steps, on_point=on_point
                )
            return dict(sorted(policies.items()))
        failures = []
        with worker_pools.open_worker_pool(scheduler, self._find_plugins()) as pool:
            for path, policy in pool.run_jobs(_train_on_worker, jobs.items()):
                if isinstance(policy, worker_pools.LostJob):
                    failures.append(f"Training {path} failed. {policy.cause}")
                    continue
                _write_results(policies.setdefault(path, policy), path, overwrite)
                on_steps(self.steps)
        if failures:
            raise OSError("\n".join(failures))
        return dict(sorted(policies.items()))

    def _find_plugins(self) -> list[Plugin]:
        """Return the outside code that the task, its options and its user consist of."""
        plugins = list(task_config.resolve_task_config(self.setup.env, self._task_options).plugins)
        if isinstance(user := self._task_options.get("user"), str) and plugin_loading.is_plugin(user):
            plugins.append(Plugin.from_reference(user))
        return plugins

    def _validate_task(self, recipe: Recipe) -> None:
        """Build the training task once, and look up what validation needs, so that errors precede any training."""
        env = self.setup.env
        for name, required in self.setup.task_options.items():
            if (value := self._task_options.get(name, required)) != required:
                raise ValueError(f"The baseline {self.setup.residual!r} needs {name}={required!r}, got {value!r}.")
        recipes.validate_action_space(self.algo, env, envs.make_task(env, **self.options).action_space)
        agent_spec.resolve_agent(env, recipe.reference)
        get_metric_set(env)

    def _has_written(self, path: Path) -> bool:
        """Return whether `path` holds the result of this run."""
        try:
            training = rl.load(path).training
        except (OSError, ValueError):
            return False
        stored = [training.get(key) for key in ("command", "own_settings", "task_code")]
        return stored == [self.command, repr(self._settings), self._code_digest]

    def _train_policy(
        self,
        checkpoint: Checkpoint | None,
        log_directory: str | Path | None,
        on_steps: ProgressCallback,
        on_point: PointCallback,
    ) -> rl.TrainedPolicy:
        from intentgym.benchmarks.training.rl import learner, training_loop  # these import torch

        env, recipe = self.setup.env, self.recipe
        vec_env = rl.make_vec_env(env, recipe.n_envs, **self.options)
        trainer = learner.Learner(self.algo, recipe, vec_env, self.seed, Path(log_directory) if log_directory else None)
        with contextlib.closing(trainer.model.logger):
            policy, curve = training_loop.run_training_loop(
                trainer, self.setup, self._task_options, recipe, checkpoint, on_steps, on_point
            )
        reference = agent_spec.resolve_agent(env, recipe.reference)
        reference_cost, _, _ = policy_evaluation.compute_validation_cost(
            env, reference.controller, reference.estimator, self._task_options
        )
        training = {"algo": self.algo, "seed": self.seed, "command": self.command, "curve": list(map(list, curve))}
        training |= {"reference": [recipe.reference, reference_cost], "own_settings": repr(self._settings)}
        if self._serialized_options:
            training["options"] = self._serialized_options
        if self._code_digest:
            training["task_code"] = self._code_digest
        return dataclasses.replace(policy, training=training)


def get_learning_curve_path(policy_path: Path) -> Path:
    return policy_path.with_name(f"{policy_path.name}.png")


def _customize_recipe(recipe: Recipe, algo: str, steps: int | None, settings: Mapping[str, Any]) -> Recipe:
    """Return `recipe` with `settings` applied, and with its step counts rounded to whole rollouts."""
    merged = {"learning_rate": recipe.learning_rate, **recipe.settings, **settings}
    # PPO collects `n_steps` in each environment for an update. In DQN and SAC, `n_steps` is the return's horizon.
    rollout_steps = recipe.n_envs * (merged.setdefault("n_steps", 2048) if algo == "ppo" else 1)
    steps = validation.validate_integer("steps", recipe.steps if steps is None else steps, 1, MAX_STEPS)
    rollout_count = math.ceil(steps / rollout_steps)
    rollouts_per_round = max(min(recipe.round_steps // rollout_steps, rollout_count // _MIN_ROUND_COUNT), 1)
    return dataclasses.replace(
        recipe,
        steps=rollout_count * rollout_steps,
        round_steps=rollouts_per_round * rollout_steps,
        learning_rate=merged.pop("learning_rate"),
        settings=merged,
    )


def _write_results(policy: rl.TrainedPolicy, out: Path, overwrite: bool) -> None:
    from intentgym.benchmarks.training.rl import learning_curves  # imports matplotlib

    policy.save(out, overwrite=overwrite)
    get_checkpoint_path(out).unlink(missing_ok=True)
    atomic_write.make_file_writer(get_learning_curve_path(out), overwrite=overwrite).write(
        [partial(learning_curves.plot_learning_curve(policy).savefig, dpi=100)]
    )


class _TrainingJob(NamedTuple):
    training: PolicyTraining
    out: Path
    log_directory: Path | None
    task_spec: TaskSpec | None
    """The spec of a task that is not built in, for a worker to register."""


def _train_on_worker(job: _TrainingJob) -> rl.TrainedPolicy:
    """Run `job`. A worker that shares the output directory writes the checkpoint, so that another one can resume."""
    with _WORKER_LOCK, _use_task_spec(job.task_spec):
        checkpoint = job.training.validate_output(job.out, overwrite=True) if job.out.parent.is_dir() else None
        with checkpoint.acquire_lock() if checkpoint else contextlib.nullcontext():
            return job.training._train_policy(checkpoint, job.log_directory, lambda steps: None, lambda point: None)


@contextlib.contextmanager
def _use_task_spec(spec: TaskSpec | None) -> Iterator[None]:
    """Register `spec` for the duration, in place of any version that the worker has from an earlier run."""
    previous = task_registry.get_task(spec.name) if spec and spec.name in task_registry.list_tasks() else None
    if spec:
        task_registry.register_task(spec, replace=True)
    try:
        yield
    finally:
        if previous:
            task_registry.register_task(previous, replace=True)
