"""Detection of wrappers, in a stable-baselines3 model's environment, that a policy file cannot hold."""

from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from intentgym.agents import wrapper_checks


def check_training_wrappers(env: VecEnv) -> None:
    """Raise a ValueError if the class of a Gymnasium wrapper in `env` shows that it changes observations or actions."""
    for description, changed in _find_modifying_wrappers(env.unwrapped):
        raise ValueError(
            f"The model's environment has {description}, which changes the {changed}, and a policy file cannot hold "
            "it. Train without it, or pass override_setup=True to export the network alone."
        )


def _find_modifying_wrappers(env: VecEnv) -> Iterator[tuple[str, str]]:
    if isinstance(env, DummyVecEnv):
        for single_env in env.envs:
            for wrapper in wrapper_checks.list_wrappers(single_env):
                if changed := wrapper_checks.classify_wrapper(wrapper):
                    yield f"the wrapper {type(wrapper).__name__}", changed
        return

    def has_wrapper(wrapper_class: Any) -> bool:
        return any(env.env_is_wrapped(wrapper_class))

    # An environment in another process reports only whether it has a wrapper of a class.
    for changed, classes in wrapper_checks.MODIFYING_WRAPPERS.items():
        if not any(map(has_wrapper, wrapper_checks.HARMLESS_WRAPPERS[changed])):
            yield from ((f"a wrapper of type {each.__name__}", changed) for each in classes if has_wrapper(each))
