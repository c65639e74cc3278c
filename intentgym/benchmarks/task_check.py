"""Tests a task against the contract of `envs.Task`, and runs each of its users, estimators and agents."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array, lax
from numpy.typing import NDArray

from intentgym import agents, envs
from intentgym.agents import agent_spec
from intentgym.benchmarks import specs
from intentgym.benchmarks.calibration import TUNING_SEED
from intentgym.benchmarks.case_check import EPISODE_COUNT, CaseChecker, Check
from intentgym.benchmarks.configuration import case_selection
from intentgym.core import prng, task_registry
from intentgym.envs import Task, TimeStep

_INTENT_SAMPLE_COUNT = 1024
"""The number of resets whose intentions are checked, so that a rare index is drawn too."""
_MAX_STEP_COUNT = 200
_COMPARED_STEP_COUNT = 10
"""Batched and single episodes differ by rounding, which the dynamics can amplify, so only the start is compared."""
_REQUIRED_INFO_KINDS = {"intent": "iu", "intent_changed": "b", "sudden_change": "b"}


def generate_task_checks(env: str, options: Mapping[str, Any]) -> Iterator[Check]:
    """Yield the checks of the task `env`. Each must run before the next one is requested."""
    checker = _ContractChecker(env, options)
    yield Check("builds", checker.build_task)
    yield Check("resets and steps", checker.record_episodes)
    yield Check("has valid dtypes and shapes", checker.check_types)
    yield Check("gives finite values", checker.check_finiteness)
    for title, function in {
        "stays within its spaces": checker.check_bounds,
        "is deterministic": checker.check_determinism,
        "depends on its seed": checker.check_seed_dependence,
        "runs alike batched and single": checker.check_batching,
        "has absorbing terminal states": checker.check_termination,
    }.items():
        yield Check(title, function, is_prerequisite=False)
    environment, spec = envs.get_environment_spec(env), task_registry.get_task(env)
    for user in environment.users:
        yield Check(f"runs with the user {user}", partial(checker.check_user, user), is_prerequisite=False)
    yield Check("has its true intention in range", checker.check_intention, is_prerequisite=False)
    for name in environment.estimator_names:
        yield Check(f"runs the estimator {name}", partial(checker.check_estimator, name), is_prerequisite=False)
    if spec.agents is not None:
        yield Check("has an agent catalog", lambda: ", ".join(agents.get_agent_catalog(env).controllers))
    if spec.agents is not None and spec.benchmark is not None:
        yield Check("has a benchmark", partial(_check_benchmark, env))
    if spec.agents is not None:
        case_checker = CaseChecker(env, options)
        for name in agents.get_agent_catalog(env).controllers:
            check_agent = partial(_check_agent, case_checker, env, options, name)
            yield Check(f"runs the agent {name}", check_agent, is_prerequisite=False)


class _ContractChecker:
    """Records episodes under random actions, and tests them. Each check returns a description, or raises."""

    _task: Task
    _actions: NDArray[Any]
    """`[steps, *action_shape, episodes]`."""
    _timesteps: TimeStep
    """NumPy arrays `[steps + 1, ..., episodes]`. Index 0 is the reset."""

    def __init__(self, env: str, options: Mapping[str, Any]) -> None:
        self._env, self._options = env, options
        self._run_episodes = _compile_episodes()

    def build_task(self) -> str:
        self._task = self._make_task(None)
        fields = ", ".join(f"{name}{list(space.shape)}" for name, space in self._task.observation_spaces.items())
        return f"observes {fields}, and acts in {self._task.action_space}"

    def record_episodes(self) -> str:
        step_count = min(_MAX_STEP_COUNT, task_registry.get_task(self._env).max_episode_steps)
        self._actions = _sample_actions(self._task.action_space, step_count)
        self._timesteps = self._record(self._task)
        return f"{EPISODE_COUNT} episodes of {step_count} random actions"

    def check_types(self) -> str:
        observation, reward, terminated, info = self._timesteps
        expected_shapes = {name: space.shape for name, space in self._task.observation_spaces.items()}
        if (shapes := {name: values.shape[1:-1] for name, values in observation.items()}) != expected_shapes:
            raise ValueError(f"The observation must have the shapes of its spaces, {expected_shapes}, got {shapes}.")
        for name, values in (*observation.items(), ("reward", reward)):
            if values.dtype != np.float32:
                raise ValueError(f"{name} must be float32, got {values.dtype}.")
        if terminated.dtype != bool or terminated.ndim != 2 or reward.ndim != 2:
            raise ValueError(
                f"terminated must be a boolean scalar and reward a scalar, got {terminated.dtype} of shape "
                f"{terminated.shape[1:-1]}, and the shape {reward.shape[1:-1]}."
            )
        for name, kinds in _REQUIRED_INFO_KINDS.items():
            if name not in info or info[name].dtype.kind not in kinds:
                actual = info[name].dtype if name in info else "no such key"
                raise ValueError(f"info[{name!r}] must be {'boolean' if kinds == 'b' else 'an integer'}, got {actual}.")
        return "the observation has the shapes of its spaces, and the info has the true intention"

    def check_finiteness(self) -> str:
        _validate_finite(self._timesteps)
        return "no observation or reward is NaN or infinite"

    def check_bounds(self) -> str:
        _validate_bounds(self._task, self._timesteps)
        return "each observation is within the bounds of its Box"

    def check_determinism(self) -> str:
        # A new task and a new trace reveal random numbers and counters outside JAX, which a trace makes constant.
        timesteps = self._record(self._make_task(None), run_episodes=_compile_episodes())
        if field := _find_difference(self._timesteps, timesteps, tolerance=0):
            raise ValueError(
                f"{field} differs between two runs with the same keys and actions. Draw all random numbers from the "
                "key of reset, and keep all mutable values in the state."
            )
        return "the same key and actions give the same episode"

    def check_seed_dependence(self) -> str:
        if not _find_difference(self._timesteps, self._record(self._task, TUNING_SEED + 1), tolerance=0):
            raise ValueError("Two seeds give the same episodes. Draw the start and the user's noise from reset's key.")
        return "another seed gives other episodes"

    def check_batching(self) -> str:
        index, step_count = EPISODE_COUNT - 1, min(_COMPARED_STEP_COUNT, len(self._actions))
        key, actions = _make_keys(TUNING_SEED)[index], self._actions[:step_count, ..., index]
        single = jax.device_get(self._run_episodes(self._task, key, actions))
        batched = jax.tree.map(lambda values: values[: step_count + 1, ..., index], self._timesteps)
        if field := _find_difference(batched, single, tolerance=1e-3):
            raise ValueError(
                f"{field} of episode {index} differs between a batch and a single run. A BatchedTask must not reduce "
                "over its trailing axes, and must draw each episode's random numbers from that episode's key."
            )
        return f"an episode's first {step_count} steps are the same alone and in a batch"

    def check_termination(self) -> str:
        terminated, reward = self._timesteps.terminated, self._timesteps.reward
        if terminated[0].all():
            raise ValueError("terminated is true after every reset, so no episode has a step.")
        _raise_at_first(terminated[:-1] & ~terminated[1:], "terminated must stay true, but is false after")
        _raise_at_first(terminated[:-1] & (reward[1:] != 0), "A terminal state must have reward 0, but has not after")
        return f"{terminated[-1].sum()} of {EPISODE_COUNT} episodes terminate, and stay terminated with reward 0"

    def check_user(self, name: str) -> str:
        task = self._make_task(None, user=name)
        timesteps = self._record(task)
        _validate_finite(timesteps)
        _validate_bounds(task, timesteps)
        return "its observations are finite and within their spaces"

    def check_intention(self) -> str:
        """A negative intention is one that the belief does not list, and is not scored."""
        _, first_timestep = jax.jit(self._task.reset)(jax.random.split(jax.random.key(0), _INTENT_SAMPLE_COUNT))
        intent = np.append(self._timesteps.info["intent"], first_timestep.info["intent"])
        default_estimator = envs.get_environment_spec(self._env).default_estimator
        if (intent < -1).any() or (intent < 0).all():
            raise ValueError(f"info['intent'] must be an index, or at times -1 for none, got only {np.unique(intent)}.")
        if default_estimator is None:
            return f"it is from {intent.min()} to {intent.max()}, and the task has no estimator"
        count = envs.make_estimator(self._env, default_estimator, self._task.world).n
        if intent.max() >= count:
            raise ValueError(
                f"info['intent'] must be below {count}, the number of intentions of the estimator "
                f"{default_estimator}, got {intent.max()}."
            )
        return f"it is from {intent.min()} to {intent.max()}, of {count} intentions"

    def check_estimator(self, name: str) -> str:
        timesteps = self._record(self._make_task(name))
        belief, intent = timesteps.observation["belief"], timesteps.info["intent"]
        if belief.shape[2:] != intent.shape[1:] or intent.max() >= belief.shape[1]:
            raise ValueError(
                f"The belief has the shape {belief.shape[1:-1]}, but info['intent'] has the shape "
                f"{intent.shape[1:-1]} and reaches {intent.max()}."
            )
        is_valid = (belief >= 0).all(1) & (abs(belief.sum(1) - 1) < 1e-2)
        _raise_at_first(~is_valid, "The belief must be non-negative and add up to 1, but does not at")
        return f"its belief over {belief.shape[1]} intentions adds up to 1"

    def _make_task(self, estimator: str | None, **options: Any) -> Task:
        return envs.make_task(self._env, estimator, **self._options, **options)

    def _record(
        self, task: Task, seed: int = TUNING_SEED, run_episodes: Callable[..., TimeStep] | None = None
    ) -> TimeStep:
        return jax.device_get((run_episodes or self._run_episodes)(task, _make_keys(seed), self._actions))


def _check_benchmark(env: str) -> str:
    agent_names, user_names = specs.list_default_names(env)
    for name in (*agent_names, specs.get_open_loop_agent(env)):
        agent_spec.resolve_agent(env, name)
    for name in user_names:
        case_selection.resolve_user(env, name)
    return f"{len(agent_names)} agents and {len(user_names)} users by default"


def _check_agent(checker: CaseChecker, env: str, options: Mapping[str, Any], name: str) -> str:
    agent = agent_spec.resolve_agent(env, name)
    try:
        agent.merge_task_options(options)
    except ValueError as conflict:
        return f"skipped. {conflict}"
    mode = checker.build_case(agent, case_selection.resolve_user(env, envs.get_environment_spec(env).default_user))
    outcome = checker.run_episodes()
    checker.rerun_episodes()
    return f"{mode}, and {outcome}"


def _compile_episodes() -> Callable[[Task, Array, NDArray[Any]], TimeStep]:
    """Return a function from a task, keys and actions to the stacked timesteps. Each call has its own trace cache."""

    def run_episodes(task: Task, key: Array, actions: Array) -> TimeStep:
        state, first = task.reset(key)
        _, rest = lax.scan(lambda state, action: task.step(state, action), state, actions)
        return jax.tree.map(lambda head, tail: jnp.concatenate([head[None], tail]), first, rest)

    return jax.jit(run_episodes)


def _make_keys(seed: int) -> Array:
    return prng.derive_key(prng.make_seed_data(seed), 0, np.arange(EPISODE_COUNT, dtype=np.uint32))


def _sample_actions(space: spaces.Space[Any], step_count: int) -> NDArray[Any]:
    """Return uniform actions `[steps, *space.shape, episodes]`. Each is held for 5 steps, so that the robot travels."""
    rng, shape = np.random.default_rng(TUNING_SEED), (-(-step_count // 5), EPISODE_COUNT)
    if isinstance(space, spaces.Box):
        low, high = (np.nan_to_num(bound, posinf=1, neginf=-1) for bound in (space.low, space.high))
        actions = np.moveaxis(rng.uniform(low, high, (*shape, *space.shape)), 1, -1).astype(np.float32)
    else:
        actions = rng.integers(spaces.flatdim(space), size=shape).astype(np.int32)
    return np.repeat(actions, 5, axis=0)[:step_count]


def _name_fields(timesteps: TimeStep) -> dict[str, Any]:
    return {
        **{f"observation[{name!r}]": values for name, values in timesteps.observation.items()},
        "reward": timesteps.reward,
        "terminated": timesteps.terminated,
        "info['intent']": timesteps.info["intent"],
    }


def _find_difference(first: TimeStep, second: TimeStep, tolerance: float) -> str | None:
    """Return the name of the first field that differs."""
    expected = _name_fields(first)
    for name, values in _name_fields(second).items():
        if values.shape != expected[name].shape or not np.allclose(values, expected[name], tolerance, tolerance):
            return name
    return None


def _validate_finite(timesteps: TimeStep) -> None:
    for name, values in _name_fields(timesteps).items():
        _raise_at_first(~np.isfinite(values), f"{name} is NaN or infinite at")


def _validate_bounds(task: Task, timesteps: TimeStep) -> None:
    for name, space in task.observation_spaces.items():
        values = np.asarray(timesteps.observation[name])
        if (is_outside := (values < space.low[..., None]) | (values > space.high[..., None])).any():
            _raise_at_first(is_outside, f"observation[{name!r}] is {values[is_outside][0]:g}, outside {space}, at")


def _raise_at_first(is_invalid: Any, message: str) -> None:
    """Raise a ValueError with the first step and episode at which `is_invalid` `[steps, ..., episodes]` is true."""
    if is_invalid.any():
        step, *_, episode = np.argwhere(is_invalid)[0]
        raise ValueError(f"{message} step {step} of episode {episode}.")
