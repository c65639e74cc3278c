"""Boolean info fields by which a compiled task, which cannot raise, reports an invalid result of user code."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from intentgym.envs.protocols import TimeStep

INVALID_COMMAND_KEY, INVALID_ARBITRATION_KEY = "invalid_command", "invalid_arbitration"
FAULT_MESSAGES = {
    INVALID_COMMAND_KEY: "The user's act returned a command that is NaN, infinite or out of range",
    INVALID_ARBITRATION_KEY: "The arbitration function returned a force that is NaN or infinite",
}
"""The error message for each flag. A task's info has a flag only if the task runs such code."""


def flag_fault(timestep: TimeStep[Any], key: str, is_valid: Array) -> TimeStep[Any]:
    """Set the info field `key`, and make the reward NaN, where `is_valid` `[*batch]` is false."""
    reward = jnp.where(is_valid, timestep.reward, jnp.nan)
    return timestep._replace(reward=reward, info=timestep.info | {key: ~is_valid})
