"""Selects the combinations of task, agent and user that a benchmark runs."""

import dataclasses
import functools
import zipfile
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from intentgym import envs as env_library
from intentgym.agents import agent_spec
from intentgym.agents.agent_spec import AgentSpec, ParsedAgentName
from intentgym.benchmarks.configuration import suites
from intentgym.benchmarks.configuration.name_parsing import (
    NameSelection,
    parse_names_and_objects,
    parse_task_names,
)
from intentgym.core import plugin_loading
from intentgym.core.plugin_loading import Plugin

type _Names = list[str | Plugin]
type _Rejections = dict[tuple[str, str], str]
"""For each (kind, name) that a task does not have, the reason. The kind is `agent` or `user`."""


class CaseId(NamedTuple):
    """The names of a case, as in `episodes.csv`."""

    env: str
    agent: str
    user: str


@dataclasses.dataclass(frozen=True, eq=False)
class UserSpec:
    """A user's name, resolved for one task."""

    name: str
    user: object
    """What the task's `make_task` gets as `user`."""
    plugin: Plugin | None = None
    is_model_file: bool = False


class CaseSpec(NamedTuple):
    agent: AgentSpec
    user: UserSpec


class _TaskSelection(NamedTuple):
    """The selected names, resolved for one task."""

    cases: dict[CaseId, CaseSpec]
    rejections: _Rejections


def resolve_user(env: str, name: str | Plugin) -> UserSpec:
    """Build the user `name`: one of the task's users, a model file or a plug-in."""
    if isinstance(name, str) and plugin_loading.is_plugin(name):
        name = Plugin.from_reference(name)
    user = env_library.make_user(env, name)
    if isinstance(name, Plugin):
        return UserSpec(name.name, user, name)
    return UserSpec(name, user, is_model_file=name not in env_library.get_environment_spec(env).users)


def resolve_cases(
    envs: NameSelection,
    agents: NameSelection,
    users: NameSelection,
    suite: suites.Suite | None = None,
    add: NameSelection = None,
) -> dict[CaseId, CaseSpec]:
    """Return the cases. A name runs in each task that has it, and a name that no task has is an error.

    Without `envs`, the suite's tasks that have every name are selected, or all of them if there is no such task.
    """
    suite = suite or suites.load_suite("full")
    agent_names, user_names = (None if names is None else parse_names_and_objects(names) for names in (agents, users))
    added_names = [] if add is None else parse_names_and_objects(add)
    task_names = _apply_default("environment", None if envs is None else parse_task_names(envs), suite.parts)
    parse_agent = functools.cache(ParsedAgentName)
    selections = {
        env: _select_for_task(env, suite.get_section(env), agent_names, user_names, added_names, parse_agent)
        for env in task_names
    }
    if envs is None:
        selections = {env: selection for env, selection in selections.items() if not selection.rejections} or selections
    _raise_if_name_is_unused(selections)
    for env, selection in selections.items():
        if envs is not None and not selection.cases:
            raise ValueError(f"Nothing that is named runs in {env}. {next(iter(selection.rejections.values()))}")
    return {case_id: spec for selection in selections.values() for case_id, spec in selection.cases.items()}


def _select_for_task(
    env: str,
    section: suites.SuiteSection,
    agent_names: _Names | None,
    user_names: _Names | None,
    added_names: _Names,
    parse_agent: Callable[[str | Plugin], ParsedAgentName],
) -> _TaskSelection:
    rejections: _Rejections = {}

    def resolve_names[Spec](
        kind: str, names: _Names | None, defaults: Iterable[str], extra: _Names, resolve: Callable[[str | Plugin], Spec]
    ) -> list[Spec]:
        specs = []
        for name in parse_names_and_objects([*_apply_default(kind, names, defaults), *extra]):
            try:
                specs.append(resolve(name))
            except ValueError as error:
                if names is None and name not in extra:  # the suite lists it for this task
                    raise ValueError(f"In the suite's {env}: {error}") from None
                rejections[kind, str(name)] = str(error)
        return specs

    agents = resolve_names(
        "agent", agent_names, section.agents, added_names, lambda name: parse_agent(name).resolve_for_task(env)
    )
    controllers = agent_spec.get_agent_catalog(env).controllers
    for name in (*(agent_names or ()), *added_names):
        if isinstance(name, str) and name in controllers and zipfile.is_zipfile(name):
            raise ValueError(f"{name} is both an agent of {env} and a file. Write ./{name} for yours, or rename it.")
    users = resolve_names("user", user_names, section.users, [], functools.partial(resolve_user, env))
    cases = {CaseId(env, agent.name, user.name): CaseSpec(agent, user) for agent in agents for user in users}
    return _TaskSelection(cases, rejections)


def _raise_if_name_is_unused(selections: Mapping[str, _TaskSelection]) -> None:
    used_keys = {
        key
        for selection in selections.values()
        for case_id in selection.cases
        for key in (("agent", case_id.agent), ("user", case_id.user))
    }
    unused_keys = [key for selection in selections.values() for key in selection.rejections if key not in used_keys]
    for key in unused_keys:
        if all(key in selection.rejections for selection in selections.values()):
            raise ValueError(_format_reasons({env: selection.rejections[key] for env, selection in selections.items()}))
    for kind, name in unused_keys:
        other_kind = "user" if kind == "agent" else "agent"
        raise ValueError(f"No environment has both the {kind} {name!r} and any {other_kind} that is named.")


def _format_reasons(reason_by_env: Mapping[str, str]) -> str:
    envs_by_reason: dict[str, list[str]] = {}
    for env, reason in reason_by_env.items():
        envs_by_reason.setdefault(reason, []).append(env)
    if len(envs_by_reason) == 1:
        return next(iter(envs_by_reason))
    return "\n".join(f"In {' and '.join(envs)}: {reason}" for reason, envs in envs_by_reason.items())


def _apply_default[Name](kind: str, names: list[Name] | None, defaults: Iterable[Name]) -> list[Name]:
    """Return `names`, or `defaults` if that is None. An empty result is an error."""
    defaults = list(defaults)
    if selected := defaults if names is None else names:
        return selected
    advice = f" Choose from: {', '.join(map(str, defaults))}." if defaults else ""
    raise ValueError(f"No {kind} is named.{advice}")
