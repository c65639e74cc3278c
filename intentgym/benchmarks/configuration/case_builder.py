"""Stage 2 of a benchmark: builds the task and the agent of each case and sweep point."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from intentgym import agents, envs
from intentgym.agents.agent_spec import AgentSpec
from intentgym.agents.catalog import ORACLE_NAME
from intentgym.benchmarks import plugin_serialization
from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.configuration.benchmark_config import BenchmarkConfig
from intentgym.benchmarks.configuration.case_selection import CaseId, UserSpec
from intentgym.benchmarks.configuration.task_config import TaskConfig
from intentgym.benchmarks.simulation.benchmark_case import BenchmarkCase
from intentgym.core import plugin_loading, task_registry
from intentgym.core.pytrees import pytree, static
from intentgym.envs import task_options
from intentgym.estimators import Estimator


class SweptCaseId(NamedTuple):
    case_id: CaseId
    sweep_point: sweeps.SweepPoint


class PluginFailure(NamedTuple):
    env: str
    kind: str
    """`agent`, `user` or `task`."""
    name: str
    cause: str

    def __str__(self) -> str:
        if self.kind == "task":
            return f"The task {self.name} failed, and is left out. {self.cause}"
        return f"The {self.kind} {self.name} failed in {self.env}, and is left out there. {self.cause}"

    def excludes_case(self, case_id: CaseId) -> bool:
        """Return whether the case has this plug-in. A score over only some users would not be comparable."""
        return self.env == case_id.env and (self.kind == "task" or self.name == getattr(case_id, self.kind))


class BuiltCases(NamedTuple):
    cases: dict[SweptCaseId, BenchmarkCase]
    failures: list[PluginFailure]
    """The plug-in agents that could not be built."""


class AgentBuildError(Exception):
    """An agent with outside code cannot be built. The message describes the cause."""


def build_cases(config: BenchmarkConfig) -> BuiltCases:
    """Build every case. An invalid option or swept value raises a ValueError, and a failing plug-in is left out."""
    builders = {env: CaseBuilder(task, config.sweep) for env, task in config.tasks.items()}
    cases, failures = {}, {}
    for case_id, (agent, user) in config.case_specs.items():
        for sweep_point in sweeps.list_sweep_points(config.sweep):
            if case_id[:2] in failures:
                break
            try:
                cases[SweptCaseId(case_id, sweep_point)] = builders[case_id.env].build_case(agent, user, sweep_point)
            except AgentBuildError as error:
                failures[case_id[:2]] = PluginFailure(case_id.env, "agent", agent.name, str(error))
    if config.metrics:
        for case in {swept_id.case_id[:2]: case for swept_id, case in cases.items()}.values():
            config.tasks[case.env].metric_set.validate_custom_metrics(case.task)
    for name in config.sweep:
        if cases and not any(name in builder.matched_parameters for builder in builders.values()):
            choices = dict.fromkeys(name for builder in builders.values() for name in builder.sweepable_parameters)
            raise ValueError(
                f"Nothing in this run has the parameter {name!r}. Choose from: {', '.join(choices)}. "
                "A JAX plug-in's fields count only under @estimators.pytree."
            )
    return BuiltCases(cases, list(failures.values()))


@pytree
class _RetracedTask:
    """Delegates to `task`, and makes JAX trace it again for each new `token`.

    JAX caches a trace by the classes of its arguments. Without the token, a plug-in would keep the files and globals
    that it read in an earlier run in this process, or on this worker.
    """

    task: envs.Task
    token: plugin_loading.TraceToken = static()

    @property
    def unwrapped(self) -> Any:
        return self  # programs that run only the unwrapped task need the token too

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "task":
            raise AttributeError(name)
        return getattr(self.task, name)


class CaseBuilder:
    """Builds the cases of one task. An agent is built once for each `world`, so its cases share a program."""

    def __init__(self, task: TaskConfig, grid: sweeps.SweepGrid) -> None:
        self._task, self._grid = task, grid
        self._option_names = task_options.list_option_names(task.name)
        self._components: dict[tuple[AgentSpec, sweeps.SweepPoint, str], dict[str, Any]] = {}
        self._trace_token = plugin_loading.TraceToken()
        self.matched_parameters: set[str] = set()
        """The swept names that apply to a case that has been built."""
        self.sweepable_parameters: dict[str, None] = dict.fromkeys(self._option_names)

    def build_case(self, agent: AgentSpec, user: UserSpec, sweep_point: sweeps.SweepPoint = ()) -> BenchmarkCase:
        """Return the case. Raise `AgentBuildError` if outside code of the agent or its estimator fails."""
        swept_options = tuple((name, value) for name, value in sweep_point if name in self._option_names)
        swept_fields = {name: value for name, value in sweep_point if name not in self._option_names}
        run_options = {**self._task.options, **dict(swept_options)}
        options = agent.merge_task_options(run_options)

        # A name matches the user's fields first, and the task needs the user before the agent can be built.
        user_components = {"user": user.user}
        user_paths = self._apply_sweep(user_components, swept_fields)
        try:
            task = self._make_raw_task(user_components["user"], options)
        except ValueError:
            self._make_raw_task(user_components["user"], run_options)  # raises unless the agent's options are invalid
            with self._catch_agent_error(agent):
                raise
        # The `world` of a custom task may depend on the user.
        world_digest = (
            "" if task_registry.is_builtin(self._task.name) else plugin_serialization.digest_object(task.world)
        )
        if (key := (agent, swept_options, world_digest)) not in self._components:
            with self._catch_agent_error(agent):
                self._components[key] = self._build_components(agent, task)
        components = dict(self._components[key])
        if agent.estimator == ORACLE_NAME:  # it depends on the user
            components["estimator"] = self._build_estimator(agent, task)
        self._apply_sweep(components, {name: x for name, x in swept_fields.items() if name not in user_paths})
        self.matched_parameters.update(dict(swept_options))

        def wrap_task(raw_task: Any) -> envs.Task:
            has_function_option = any(map(callable, options.values()))
            if user.plugin or agent.estimator_plugin or self._task.plugins or has_function_option:
                raw_task = _RetracedTask(raw_task, self._trace_token)
            return raw_task if agent.estimator is None else envs.with_belief(raw_task, components["estimator"])

        rollouts = self._task.metric_set.auxiliary_rollouts
        return BenchmarkCase(
            self._task.name,
            wrap_task(task),
            components["agent"],
            self._task.metric_set.accumulators,
            self._task.max_steps,
            auxiliary_tasks={
                column: wrap_task(self._make_raw_task(user_components["user"], {**options, **rollout.options}))
                for column, rollout in rollouts.items()
            },
            auxiliary_max_steps={column: rollout.max_steps for column, rollout in rollouts.items()},
            checks_faults=bool(agent.plugins or user.plugin or self._task.plugins),
        )

    def build_unassisted_case(self, user: UserSpec, sweep_point: sweeps.SweepPoint = ()) -> BenchmarkCase:
        """Return a case with the unassisted controller and no estimator, which tests only `user` and the task."""
        catalog = agents.get_agent_catalog(self._task.name)
        controller = catalog.controllers[catalog.unassisted]
        options = {name: value for name, value in controller.options.items() if name not in self._task.options}
        controller = dataclasses.replace(controller, needs_belief=False, options=options)
        agent = AgentSpec(catalog.unassisted, catalog.unassisted, controller, None, is_estimator_explicit=True)
        return self.build_case(agent, user, sweep_point)._replace(auxiliary_tasks={}, checks_faults=True)

    def _make_raw_task(self, user: object, options: Mapping[str, Any]) -> envs.Task:
        try:
            return envs.make_task(self._task.name, None, user=user, **options)
        except Exception as error:
            if isinstance(error, ValueError | OSError) and task_registry.is_builtin(self._task.name):
                raise
            cause = plugin_loading.describe_error(error)
            raise ValueError(f"Cannot build the task {self._task.name}: {cause}") from error

    def _build_components(self, agent: AgentSpec, raw_task: envs.Task) -> dict[str, Any]:
        estimator = self._build_estimator(agent, raw_task)
        task = raw_task if estimator is None else envs.with_belief(raw_task, estimator)
        return {"estimator": estimator, "agent": agent.build_agent(task)}

    def _build_estimator(self, agent: AgentSpec, raw_task: envs.Task) -> Estimator | None:
        if agent.estimator is None:
            return None
        make_oracle = envs.get_environment_spec(self._task.name).oracle_estimator
        if agent.estimator == ORACLE_NAME and make_oracle:
            return make_oracle(raw_task)
        return envs.make_estimator(self._task.name, agent.estimator_plugin or agent.estimator, raw_task.world)

    def _apply_sweep(self, components: dict[str, Any], values: Mapping[str, float]) -> dict[str, sweeps.ParameterPath]:
        """Replace the entries of `components` by copies with the swept `values`, and return the matched paths."""
        if not self._grid:
            return {}
        self.sweepable_parameters |= dict.fromkeys(sweeps.list_parameter_names(components))
        paths = sweeps.find_parameter_paths(values, components)
        for name, (root, *path) in paths.items():
            components[root] = sweeps.replace_parameter(components[root], tuple(path), values[name], self._grid[name])
        self.matched_parameters.update(paths)
        return paths

    @contextlib.contextmanager
    def _catch_agent_error(self, agent: AgentSpec) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if not agent.plugins and task_registry.is_builtin(self._task.name):
                raise
            raise AgentBuildError(plugin_loading.describe_error(error)) from error
