"""Suites: a benchmark's settings under a name and a version, in TOML."""

import dataclasses
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.specs import DEFAULT_EPISODE_COUNT, list_default_names
from intentgym.core import task_registry, validation

BUILTIN_SUITES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
MAX_BYTES = 1 << 20
_SETTING_KEYS = "name", "version", "base", "episodes", "seed", "sweep"


@dataclasses.dataclass(frozen=True)
class SuiteSection:
    """The table of one task in a suite."""

    agents: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    detectors: bool | tuple[str, ...] = False
    """Whether detectors are compared in this task, or their names."""


@dataclasses.dataclass(frozen=True)
class Suite:
    name: str = ""
    version: int = 1
    episodes: int = DEFAULT_EPISODE_COUNT
    seed: int = 0
    sweep: sweeps.SweepGrid = dataclasses.field(default_factory=dict)
    parts: Mapping[str, SuiteSection] = dataclasses.field(default_factory=dict)
    """The sections, by task name."""

    def get_section(self, env: str) -> SuiteSection:
        """Return the task's section. Without one, its names come from `full`, or else from its `BenchmarkSpec`."""
        return self.parts.get(env) or _inherit_names(load_suite("full"), env)


def load_suite(source: str | Path) -> Suite:
    """Load a built-in suite by name, or a file. Settings that a file omits come from its `base`, by default `full`."""
    if not isinstance(source, str | Path):
        raise ValueError(f"suite must be the name of a built-in suite or the path of a TOML file, got {source!r}.")
    path = BUILTIN_SUITES.get(str(source), Path(source))
    if not path.is_file():
        raise ValueError(f"Unknown suite {str(source)!r}. Choose from: {', '.join(BUILTIN_SUITES)}, or a TOML file.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES >> 20} MB, the limit for a suite.")
    try:
        suite = _parse_suite(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8, as TOML must be. Save it in that encoding.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if suite.name in BUILTIN_SUITES and path != BUILTIN_SUITES[suite.name]:
        raise ValueError(f"{path}: {suite.name!r} is the name of a built-in suite. Give yours another `name`.")
    return suite


def _parse_suite(document: dict[str, Any], path: Path) -> Suite:
    if not document:
        raise ValueError("It is empty.")
    task_keys = [key for key in document if key not in _SETTING_KEYS]
    # A key with a colon is a `module:object` reference, and only other unknown keys need the installed tasks listed.
    if unresolved := [key for key in task_keys if ":" not in key and not task_registry.is_builtin(key)]:
        validation.validate_option_names("A suite", unresolved, (*_SETTING_KEYS, *task_registry.list_tasks()))
    validation.validate_choice("base suite", base_name := document.get("base", "full"), BUILTIN_SUITES)
    base = None if path == BUILTIN_SUITES["full"] else load_suite(base_name)
    sections: dict[str, SuiteSection] = {}
    for key in task_keys:
        if (env := task_registry.get_task(key).name) in sections:
            raise ValueError(f"The task {env} has two tables.")
        sections[env] = _parse_section(env, document[key], _inherit_names(base, env) if base else SuiteSection())
    if not isinstance(name := document.get("name", path.stem), str):
        raise ValueError(f"name must be a string, got {name!r}.")
    base = base or Suite()
    return Suite(
        name=name,
        version=validation.validate_integer("version", document.get("version", 1), 0),
        episodes=validation.validate_integer("episodes", document.get("episodes", base.episodes), 1),
        seed=validation.validate_integer("seed", document.get("seed", base.seed), 0),
        sweep=sweeps.validate_sweep_grid(_flatten_dotted_keys(document.get("sweep", {}))),
        parts=sections or {env: _inherit_names(base, env) for env in base.parts},
    )


def _inherit_names(base: Suite, env: str) -> SuiteSection:
    """Return a section with only the agents and users of `env` in `base`, or else in the task's `BenchmarkSpec`."""
    if section := base.parts.get(env):
        return SuiteSection(section.agents, section.users)
    return SuiteSection(*list_default_names(env))


def _parse_section(env: str, table: object, defaults: SuiteSection) -> SuiteSection:
    if not isinstance(table, dict) or not isinstance(options := table.get("options", {}), dict):
        raise ValueError(f"{env} and its options must be tables, as in [{env}].")
    validation.validate_option_names(f"[{env}]", table, ("agents", "users", "options", "detectors"))
    names = {key: _parse_names(f"{env}'s {key}", table[key]) for key in ("agents", "users") if key in table}
    if not isinstance(detectors := table.get("detectors", False), bool):
        detectors = _parse_names(f"{env}'s detectors", detectors)
    if detectors and options:
        raise ValueError(f"Detectors are compared under the default options, so [{env}] cannot have both.")
    return dataclasses.replace(defaults, options=options, detectors=detectors, **names)


def _parse_names(label: str, value: object) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{label} must be a list of names, got {value!r}.")
    return tuple(filter(None, map(str.strip, names)))


def _flatten_dotted_keys(table: Any) -> Any:
    """Restore keys such as `user.slip`, which TOML reads as nested tables."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for name, value in table.items():
        entries = {name: value}
        if isinstance(value, dict) and value:
            entries = {f"{name}.{key}": item for key, item in _flatten_dotted_keys(value).items()}
        if duplicates := entries.keys() & flat.keys():
            raise ValueError(f"{min(duplicates)} is in [sweep] twice.")
        flat |= entries
    return flat
