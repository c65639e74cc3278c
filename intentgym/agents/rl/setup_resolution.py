"""The setup of a model to export, from the provenance that it carries and the settings that the caller states."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium import spaces

from intentgym import envs
from intentgym.agents.rl.policies import POLICY_TASK_OPTION_NAMES
from intentgym.agents.rl.setups import Setup
from intentgym.core import task_registry, validation
from intentgym.envs import task_options
from intentgym.envs.adapters import flattening, provenance
from intentgym.envs.adapters.provenance import CUSTOM_VALUE, Provenance, ProvenanceSettings

_SETUP_FIELDS = tuple(field.name for field in dataclasses.fields(Setup))
_COMMON_OPTION_NAMES = "user", "estimator", "frame", "shaped"
_NO_PROVENANCE = (
    "The model carries no setup: it was trained with intentgym 0.4.0 or earlier, or under a wrapper that replaces "
    "the observation space."
)
_PASS_OVERRIDE = "pass --override-setup (override_setup=True in Python)."


class ResolvedSetup(NamedTuple):
    setup: Setup
    layout: flattening.ObservationShapes
    task_options: ProvenanceSettings
    """The options among `POLICY_TASK_OPTION_NAMES` that differ from the task's defaults."""
    settings: ProvenanceSettings


def resolve_setup(
    stored: Provenance | None,
    stated: Setup | Mapping[str, Any] | None,
    options: Mapping[str, Any],
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    *,
    is_confirmed: bool,
    override: bool,
) -> ResolvedSetup:
    """Merge `stored` with the `stated` setup and task `options`, and check the result against the model's spaces.

    `is_confirmed` is whether the last training is known to have used `stored`. If it is false, or `override` is true,
    stated values replace stored ones.
    """
    settings = _merge_settings(stored, stated, options, is_confirmed=is_confirmed, override=override)
    if stored and settings["env"] != stored["settings"]["env"]:
        stored = None
    if settings.get("frame") == CUSTOM_VALUE:
        raise ValueError(
            "The model was trained with a custom frame function, which a policy file cannot hold. "
            "Train with frame='world', frame='robot' or **rl.Setup(...).options."
        )
    setup = Setup(**{name: settings[name] for name in _SETUP_FIELDS if name in settings})
    defaults = provenance.get_default_options(setup.env)
    plain_options = {name: settings[name] for name in defaults if settings.get(name, CUSTOM_VALUE) != CUSTOM_VALUE}
    task_arguments = (
        setup.options
        | plain_options
        | {name: value for name, value in options.items() if name not in ("estimator", "frame")}
    )
    if setup.estimator == CUSTOM_VALUE:
        del task_arguments["estimator"]  # every estimator of a task has the same belief shape
    task = envs.make_task(setup.env, **task_arguments)
    if action_space != task.action_space:
        raise ValueError(f"The model's actions are {action_space}, but {setup.env}'s are {task.action_space}.")
    # An option such as a scene cannot be rebuilt from its description, so only the stored layout covers it.
    if all(name in options for name in defaults if settings.get(name) == CUSTOM_VALUE):
        _check_observation_space(observation_space, setup, task)
    required = {
        name: plain_options[name]
        for name in POLICY_TASK_OPTION_NAMES
        if plain_options.get(name) not in (None, defaults.get(name))
    }
    return ResolvedSetup(
        setup, stored["layout"] if stored else flattening.get_observation_shapes(task), required, settings
    )


def check_same_setup(resolved: ResolvedSetup, other: Provenance | None, source: str, advice: str) -> None:
    """Raise a ValueError if `other`, which comes from `source`, has another setup than the model."""
    expected = resolved.settings | dataclasses.asdict(resolved.setup)
    for name in *_SETUP_FIELDS, *POLICY_TASK_OPTION_NAMES:
        if other and name in expected and (actual := other["settings"].get(name)) != expected[name]:
            raise ValueError(
                f"{source} has {name}={actual!r}, but the model has {expected[name]!r}. {advice} "
                f"If the difference is intended, {_PASS_OVERRIDE}"
            )


def _merge_settings(
    stored: Provenance | None,
    stated: Setup | Mapping[str, Any] | None,
    options: Mapping[str, Any],
    *,
    is_confirmed: bool,
    override: bool,
) -> dict[str, Any]:
    settings: dict[str, Any] = dict(stored["settings"]) if stored else {}
    fields = dataclasses.asdict(stated) if isinstance(stated, Setup) else dict(stated or {})
    if isinstance(stated, Setup) and stated.estimator_is_default and not (stored and is_confirmed):
        del fields["estimator"]
    validation.validate_option_names("A setup", fields, _SETUP_FIELDS)
    if "env" not in fields and not stored:
        raise ValueError(f"{_NO_PROVENANCE} State it with --env and --estimator (an rl.Setup in Python).")
    env = fields["env"] = task_registry.get_task((settings | fields)["env"]).name
    task_option_names = [name for name in options if name not in _COMMON_OPTION_NAMES]
    task_options.validate_task_options(f"Environment {env!r}", env, task_option_names)
    if "estimator" in fields:
        fields["estimator"] = Setup(env, fields["estimator"]).estimator
    described_options = provenance.describe_options(env, options)
    if stored and not is_confirmed:
        _require_stated_settings(stored["settings"], fields | described_options)
    if override or not is_confirmed:
        is_same_task = settings.get("env") == env
        settings = {
            name: value for name, value in settings.items() if is_same_task and name not in fields | described_options
        }
        stored = None
    for name, value in *fields.items(), *described_options.items():
        if settings.setdefault(name, value) != value:
            difference = f"{name}={settings[name]!r}, but {name}={value!r} was given."
            if not stored:
                raise ValueError(f"The setup has {difference}")
            raise ValueError(f"The model was trained with {difference} To use the given value, {_PASS_OVERRIDE}")
    # The spaces show any other omission, but all estimators give the same space.
    if "estimator" not in settings:
        raise ValueError(f"{_NO_PROVENANCE} State its estimator with --estimator (rl.Setup(estimator=...) in Python).")
    return settings


def _require_stated_settings(stored: ProvenanceSettings, stated: Mapping[str, Any]) -> None:
    """Raise a ValueError if `stated` omits a setting that a later training can change without changing the spaces."""
    required_names = ["estimator", "residual"] if stored["residual"] else ["estimator"]
    if any(name not in stated for name in required_names):
        names = [name for name in (*_SETUP_FIELDS, *POLICY_TASK_OPTION_NAMES) if name in stored]
        raise ValueError(
            f"The model was created with {', '.join(f'{name}={stored[name]!r}' for name in names)}, but does not show "
            "that its last training used that setup: it was trained after load(env=...) or set_env, in a "
            "SubprocVecEnv, within one episode, or while an environment with another setup ran. State "
            f"{' and '.join(f'--{name}' for name in required_names)} (an rl.Setup in Python), and any other setting "
            "that changed."
        )


def _check_observation_space(space: spaces.Space[Any], setup: Setup, task: envs.Task) -> None:
    if space != flattening.concatenate_spaces(task.observation_spaces)[0]:
        layout = flattening.format_shapes(flattening.get_observation_shapes(task))
        raise ValueError(
            f"The model's observations, of shape {space.shape}, are not those of {setup.env} with estimator "
            f"{setup.estimator} and frame {setup.frame}: {layout}. Either its training had another frame, safeguard, "
            "residual or task option (rl.export_file takes those as keywords), or a wrapper changed the space's shape "
            "or bounds, as VecFrameStack and NormalizeObservation do. A policy file cannot hold such a wrapper."
        )
