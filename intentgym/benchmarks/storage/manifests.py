"""`manifest.json`: the settings, versions and fingerprints of a run."""

import dataclasses
import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from intentgym.agents.agent_spec import AgentSpec
from intentgym.benchmarks import plugin_serialization
from intentgym.benchmarks.analysis.intervals import RESAMPLE_COUNT
from intentgym.benchmarks.calibration import TUNING_SEED, get_tuning_user
from intentgym.benchmarks.configuration import task_config
from intentgym.benchmarks.detectors.comparison import MATCHED_FALSE_ALARMS_PER_100
from intentgym.benchmarks.execution import executors
from intentgym.benchmarks.execution.case_execution import ExecutionResult
from intentgym.benchmarks.plans import BenchmarkPlan
from intentgym.benchmarks.results import Manifest
from intentgym.core.io import file_formats

MANIFEST_FILE_NAME = "manifest.json"
MANIFEST_FORMAT = file_formats.FileFormat(None, 1, "benchmark manifest")
_RECORDED_PACKAGES = "intentgym", "jax", "jaxlib", "numpy", "gymnasium"


def compute_run_id(plan: BenchmarkPlan) -> str:
    """Return a digest that is equal for plans with the same results. It excludes the batch size and the machine."""
    identity = _describe_settings(plan) | {
        "cases": plan.case_ids,
        "versions": list(map(version, executors.VERSION_SENSITIVE_PACKAGES)),
    }
    return plugin_serialization.digest_bytes(json.dumps(identity, default=str).encode())


def build_manifest(plan: BenchmarkPlan, execution: ExecutionResult, is_distributed: bool) -> Manifest:
    """Return the manifest, with JSON types only, so that it equals its stored copy."""
    agents = _group_agents_by_task(plan)
    fields = {
        **_describe_settings(plan),
        "run": compute_run_id(plan),
        "batch_size": plan.batch_size,
        **(execution.hosts[0] if execution.hosts else executors.describe_host()),
        "workers": execution.hosts if is_distributed else [],
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES},
        "bootstrap_resamples": RESAMPLE_COUNT,
        "estimators": {env: {agent.name: agent.estimator for agent in specs} for env, specs in agents.items()},
        "agent_options": {
            env: {agent.name: task_config.convert_to_json(x) for agent in specs if (x := agent.controller.options)}
            for env, specs in agents.items()
        },
        "fingerprints": plan.fingerprints,
        "trainings": _group_training_seeds([agent for specs in agents.values() for agent in specs]),
        "failures": [failure._asdict() for failure in execution.failures],
    }
    return json.loads(json.dumps(MANIFEST_FORMAT.make_header(fields), default=str))


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest in `directory`. Raise a ValueError if it is damaged or of a later format."""
    path = directory / MANIFEST_FILE_NAME
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError:
        manifest = None
    if not isinstance(manifest, dict) or "format_version" not in manifest:
        raise ValueError(f"{path} is damaged, or is not a benchmark's manifest.")
    return MANIFEST_FORMAT.validate_header(manifest, path)


def _describe_settings(plan: BenchmarkPlan) -> dict[str, Any]:
    envs, agents, users = (list(dict.fromkeys(names)) for names in zip(*plan.case_ids, strict=True))
    settings = {
        "suite": {"name": plan.suite.name, "version": plan.suite.version, "departures": plan.suite_overrides},
        "envs": envs,
        "agents": agents,
        "users": users,
        "episodes": plan.episodes,
        "seed": plan.seed,
        "options": plan.recorded_options,
        "sweep": plan.sweep,
    }
    if plan.metrics:
        settings["metrics"] = [dataclasses.asdict(metric.definition) for metric in plan.metrics]
    if comparison := plan.detector_comparison:
        settings["detectors"] = {
            "estimators": {env: list(variants) for env, variants in comparison.variants.items()},
            "episodes": comparison.episodes,
            "tuning_user": ", ".join(dict.fromkeys(map(get_tuning_user, comparison.variants))),
            "tuning_seed": TUNING_SEED,
            "matched_false_alarms_per_100": MATCHED_FALSE_ALARMS_PER_100,
        }
    return settings


def _group_agents_by_task(plan: BenchmarkPlan) -> dict[str, list[AgentSpec]]:
    return {
        env: list(dict.fromkeys(spec.agent for case_id, spec in plan.case_specs.items() if case_id.env == env))
        for env in plan.tasks
    }


def _group_training_seeds(agents: list[AgentSpec]) -> dict[str, dict[str, int | None]]:
    """Return the training seed of each trained agent, grouped by the rest of its training command."""
    groups: dict[str, dict[str, int | None]] = {}
    for agent in agents:
        training = agent.controller.policy.training if agent.controller.policy else {}
        if "command" not in training or agent.estimator != agent.controller.estimator:
            continue
        seed = training.get("seed")
        label = str(training["command"]).replace(f" --seed {seed}", "").removeprefix("intentgym train ")
        if (hyperparameters := training.get("own_settings", "{}")) != "{}":
            label += f" {hyperparameters}"
        seeds = groups.setdefault(label, {})
        if seed not in seeds.values():  # a copy of a file is not a further seed
            seeds[agent.name] = seed
    return groups
