"""Conversion of a stable-baselines3 model to a policy that runs in JAX."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from intentgym import envs
from intentgym.agents.rl import normalization, setup_resolution, training_wrappers
from intentgym.agents.rl.network import ACTIVATIONS, PolicyNetwork
from intentgym.agents.rl.normalization import NormalizationEvidence
from intentgym.agents.rl.policies import TrainedPolicy
from intentgym.agents.rl.setups import Setup, has_named_estimator
from intentgym.envs.adapters.provenance import CUSTOM_VALUE, Provenance, get_provenance, is_only_setup_since

_SUPPORTED_NETWORKS = (
    f"Export takes the MlpPolicy of PPO, A2C, DQN, SAC, TD3 or DDPG, with any of {', '.join(list(ACTIVATIONS)[1:-1])}."
)

StatedSetup = Setup | Mapping[str, Any] | None
NormalizerSource = str | Path | Literal[False] | None


def export(
    model: BaseAlgorithm,
    setup: StatedSetup = None,
    vecnormalize: NormalizerSource = None,
    *,
    override_setup: bool = False,
    **options: Any,
) -> TrainedPolicy:
    """Convert `model` to a policy, with the setup that it was trained under.

    `setup`, or a dict of some of its fields, and the task's `options` must agree with the setup that the model carries.
    They are required if it carries none, or may have been trained further under another. With `override_setup` they
    replace the stored values, and neither the wrappers nor the setup of the model's environment are checked.
    `vecnormalize` is a file from `VecNormalize.save`, or False to state that observations were not normalised. By
    default it is the `VecNormalize` of the model's environment, if any.
    """
    normalizer = model.get_vec_normalize_env() if vecnormalize is None else None
    algo = type(model).__name__.lower()
    return _convert_model(model.policy, vars(model), algo, setup, options, normalizer or vecnormalize, override_setup)


def export_file(
    path: str | Path,
    setup: StatedSetup = None,
    vecnormalize: NormalizerSource = None,
    *,
    override_setup: bool = False,
    **options: Any,
) -> TrainedPolicy:
    """Call `export` on a file from `model.save`. It holds pickles, which run code: export only trusted models."""
    try:
        with Path(path).open("rb") as file:
            data, parameters, _ = load_from_zip_file(file, device="cpu")
    except (ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is truncated, or is not a stable-baselines3 model: {error.__cause__ or error}"
        ) from None
    if not data or "policy_class" not in data or "policy" not in parameters:
        raise ValueError(f"{path} is truncated, or is not a stable-baselines3 model: it holds no policy.")
    settings = data["policy_kwargs"] | ({"use_sde": True} if data.get("use_sde") else {})
    policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0.0, **settings)
    policy.load_state_dict(parameters["policy"])
    return _convert_model(policy, data, type(policy).__name__, setup, options, vecnormalize, override_setup)


def _convert_model(
    policy: BasePolicy,
    fields: Mapping[str, Any],
    algo: str,
    setup: StatedSetup,
    options: Mapping[str, Any],
    statistics: VecNormalize | NormalizerSource,
    override_setup: bool,
) -> TrainedPolicy:
    """Convert `policy`, whose model has the attributes `fields`."""
    env, space = fields.get("env"), fields["observation_space"]
    # `learn` sets both attributes. `load` restores no logger, and `set_env` clears `_last_obs`.
    is_trained_in_env = env is not None and "_logger" in fields and fields.get("_last_obs") is not None
    stored = _name_estimator(get_provenance(space), env, setup)
    is_confirmed = not fields.get("num_timesteps") or is_only_setup_since(space, fields.get("start_time", 0))
    # A VecNormalize from a file has the space of its first environment.
    current = None if env is None else _name_estimator(get_provenance(env.unwrapped.observation_space), env, setup)
    if not is_confirmed and is_trained_in_env and current:
        stored, is_confirmed = current, True
    resolved = setup_resolution.resolve_setup(
        stored, setup, options, space, policy.action_space, is_confirmed=is_confirmed, override=override_setup
    )
    if not override_setup:
        advice = "Load the model with the environment of its training, or with none."
        setup_resolution.check_same_setup(resolved, current, "The model's environment", advice)

    normalizer = normalization.read_normalizer(statistics) if isinstance(statistics, str | Path) else statistics or None
    if normalizer and isinstance(statistics, str | Path) and not override_setup:
        origin = _name_estimator(get_provenance(normalizer.observation_space), env, setup)
        setup_resolution.check_same_setup(
            resolved, origin, str(statistics), "Pass the statistics of the model's own training."
        )
    binary_fields = envs.get_environment_spec(resolved.setup.env).binary_fields
    on_policy = isinstance(policy, ActorCriticPolicy)
    evidence = normalization.classify_inputs(fields, resolved.layout, binary_fields, on_policy=on_policy)
    # Without other evidence, the environment of the last training shows what the policy received.
    if not is_trained_in_env or evidence is not NormalizationEvidence.INCONCLUSIVE:
        normalization.check_normalizer(evidence, normalizer, stated_raw=statistics is False)
    normalization.check_statistics_updated(normalizer, fields.get("num_timesteps", 0))
    if env is not None and not override_setup:
        training_wrappers.check_training_wrappers(env)

    network = convert_network(policy, normalizer)
    discrete = isinstance(policy.action_space, spaces.Discrete)
    return TrainedPolicy(resolved.setup, resolved.layout, discrete, network, {"algo": algo}, resolved.task_options)


def _name_estimator(stored: Provenance | None, env: VecEnv | None, setup: StatedSetup) -> Provenance | None:
    """Give a custom estimator the name in `setup`, if the estimator object of `env` equals that built-in one."""
    if not (stored and stored["settings"]["estimator"] == CUSTOM_VALUE and env and isinstance(setup, Setup)):
        return stored
    if setup.env != stored["settings"]["env"] or setup.estimator is None or not env.has_attr("task"):
        return stored
    if not has_named_estimator(setup.env, env.get_attr("task", 0)[0], setup.estimator):
        return stored
    return Provenance(settings=stored["settings"] | {"estimator": setup.estimator}, layout=stored["layout"])


def convert_network(policy: BasePolicy, normalizer: VecNormalize | None = None) -> PolicyNetwork:
    """Return the network that computes the deterministic action of `policy`, after `normalizer`."""
    weights, activations = _convert_layers(_list_modules(policy))
    space = policy.action_space
    if isinstance(space, spaces.Box) and ((space.low != -1).any() or (space.high != 1).any()):
        weights |= {"output.low": space.low, "output.high": space.high}
        if policy.squash_output:  # a last layer maps [-1, 1] to the bounds, as `unscale_action` does
            weights[f"{len(activations)}.matrix"] = np.diag((space.high - space.low) / 2)
            weights[f"{len(activations)}.bias"] = (space.high + space.low) / 2
            activations += ("Identity",)
    return PolicyNetwork(weights | normalization.get_input_weights(normalizer), activations)


def _list_modules(policy: BasePolicy) -> list[nn.Module]:
    """Return the layers from the observation to the deterministic action, in order."""
    # A subclass may compute anything, so the type must match exactly.
    modules: list[nn.Module]
    if type(policy) is ActorCriticPolicy:
        extractor, modules = policy.pi_features_extractor, [policy.mlp_extractor.policy_net, policy.action_net]
    elif type(policy) is DQNPolicy:
        extractor, modules = policy.q_net.features_extractor, [policy.q_net.q_net]
    elif type(policy) is SACPolicy:
        extractor, modules = policy.actor.features_extractor, [policy.actor.latent_pi, policy.actor.mu]
    elif type(policy) is TD3Policy:
        extractor, modules = policy.actor.features_extractor, [policy.actor.mu]
    else:
        raise ValueError(f"Unsupported network: {type(policy).__name__}. {_SUPPORTED_NETWORKS}")
    if type(extractor) is not FlattenExtractor:
        raise ValueError(
            f"Unsupported network: it has the features extractor {type(extractor).__name__}. {_SUPPORTED_NETWORKS}"
        )
    if policy.squash_output and type(policy) is not TD3Policy:  # TD3's actor already ends in a Tanh
        modules.append(nn.Tanh())
    return [leaf for module in modules for leaf in module.modules() if type(leaf) is not nn.Sequential]


def _convert_layers(modules: list[nn.Module]) -> tuple[dict[str, NDArray[np.floating]], tuple[str, ...]]:
    """Return the weights and the activations of a `PolicyNetwork` that computes `modules`."""
    if list(map(repr, modules[-2:])) == [repr(nn.Hardtanh(-2.0, 2.0)), repr(nn.Tanh())]:
        inner_weights, inner_activations = _convert_layers(modules[:-2])
        return inner_weights, (*inner_activations[:-1], "ClippedTanh")
    weights: dict[str, NDArray[np.floating]] = {}
    activations: list[str] = []
    for module in modules:
        name, index = type(module).__name__, len(activations)
        if type(module) is nn.Linear:
            weights[f"{index}.matrix"] = module.weight.numpy(force=True)
            weights[f"{index}.bias"] = module.bias.numpy(force=True)
            activations.append("Identity")
        elif name in ACTIVATIONS and activations[-1:] == ["Identity"] and _has_default_settings(module):
            activations[-1] = name
        else:
            raise ValueError(f"Unsupported network: it has the layer {module}. {_SUPPORTED_NETWORKS}")
    return weights, tuple(activations)


def _has_default_settings(module: nn.Module) -> bool:
    torch_class = getattr(nn, type(module).__name__, nn.Identity)
    return type(module) is torch_class and repr(module) == repr(torch_class())
