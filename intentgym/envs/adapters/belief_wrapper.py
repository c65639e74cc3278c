"""Adds a belief to any Gymnasium environment."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from intentgym.core.runtime.in_place_stepper import StepOutputs
from intentgym.envs.adapters import common, flattening
from intentgym.envs.belief_task import make_belief_outputs, make_belief_space
from intentgym.estimators import Filter
from intentgym.estimators.evidence_codecs import LogLikelihoodCodec
from intentgym.estimators.runner import EstimatorRunner


class BeliefWrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Adds a belief over intentions to each observation, and `alarm`, `alarm_score` and `impossible` to the info.

    `log_likelihood(observation, info)` is plain Python. It returns the natural log-likelihood of the user's
    latest signal under each of the filter's intentions, or None when there is no new signal. Each reset restores
    the initial belief.

    A one-dimensional float Box grows by the belief, and `layout` names its two slices. A Dict gains the key
    `belief`. Any other space becomes a Dict of `observation` and `belief`.
    """

    def __init__(
        self, env: gym.Env[Any, Any], log_likelihood: Callable[[Any, dict[str, Any]], Any], estimator: Filter
    ) -> None:
        if not isinstance(env, gym.Env):
            raise ValueError(f"BeliefWrapper takes one environment, got {env!r}. Wrap each before vectorising.")
        if not isinstance(estimator, Filter):
            raise ValueError(f"estimator must be a filter, such as estimators.make('kld', n=24), got {estimator!r}.")
        # Without this flag, Gymnasium would deep-copy the object of a `log_likelihood` that is a bound method.
        gym.utils.RecordConstructorArgs.__init__(
            self, _disable_deepcopy=True, log_likelihood=log_likelihood, estimator=estimator
        )
        gym.Wrapper.__init__(self, env)
        self._log_likelihood = log_likelihood
        self._runner = EstimatorRunner(estimator, LogLikelihoodCodec(estimator.n), make_belief_outputs)
        self._no_signal_outputs: StepOutputs = {}  # the last belief, with score 0 and no alarm

        env_space, belief_space = env.observation_space, make_belief_space(estimator)
        self.layout: flattening.ObservationLayout = {}
        if (
            isinstance(env_space, spaces.Box)
            and len(env_space.shape) == 1
            and np.issubdtype(env_space.dtype, np.floating)
        ):
            self.observation_space, self.layout = flattening.concatenate_spaces(
                {"observation": env_space, "belief": belief_space}
            )
        elif not isinstance(env_space, spaces.Dict):
            self.observation_space = spaces.Dict({"observation": env_space, "belief": belief_space})
        elif "belief" in env_space.spaces:
            raise ValueError("The environment's observation already has a key 'belief'.")
        else:
            self.observation_space = spaces.Dict({**env_space.spaces, "belief": belief_space})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._no_signal_outputs = self._runner.reset()
        return self._add_belief(observation, info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._runner.is_started:
            raise common.make_reset_needed_error("step")
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._add_belief(observation, info)
        return observation, reward, terminated, truncated, info

    def _add_belief(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        log_likelihoods = self._log_likelihood(observation, info)
        outputs = dict(self._no_signal_outputs) if log_likelihoods is None else self._runner.update(log_likelihoods)
        self._no_signal_outputs["belief"] = outputs.pop("belief")
        belief = self._no_signal_outputs["belief"].copy()
        if self.layout:
            observation = np.concatenate([observation, belief], dtype=self.observation_space.dtype)
        elif isinstance(self.env.observation_space, spaces.Dict):
            observation = {**observation, "belief": belief}
        else:
            observation = {"observation": observation, "belief": belief}
        return observation, info | outputs
