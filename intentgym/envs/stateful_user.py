"""Adapts a `User`, which is written for one episode, to a task that handles batch axes."""

import inspect
from typing import Any, NamedTuple

import jax.numpy as jnp
from gymnasium import spaces
from jax import Array
from jax.typing import ArrayLike

from intentgym.core import batch_axes, plugin_loading, prng
from intentgym.core.pytrees import pytree
from intentgym.envs import fault_flags, state_encoding
from intentgym.envs.protocols import Observation, TimeStep, User


class UserStep(NamedTuple):
    state: Any
    command: Array
    """int32 `[*batch]` for a Discrete space, float32 `[*shape, *batch]` for a Box. 0 where it is invalid."""
    is_valid: Array
    """bool `[*batch]`: whether the command is in range (Discrete) or finite (Box)."""


@pytree
class StatefulUser:
    """Maps the `User` in `source` over trailing batch axes, and validates its results. See `vectorize_user`."""

    source: User[Any]

    def init(self, key_data: Array) -> Any:
        """Return the user's state as plain arrays, for the episodes whose key data is `key_data` `[2, *batch]`."""
        key = prng.derive_key(key_data, int(prng.RandomStream.USER_STATE), 0)
        return batch_axes.vectorize_over_batch(self._init_episode, key.ndim)(key)

    def act(self, state: Any, observation: Observation, command_space: spaces.Space[Any]) -> UserStep:
        """Step the user. Every field of `observation` has the batch axes, and `last_command` is among them.

        `command_space` is a Discrete that starts at 0, or a Box. The task saturates a command beyond a Box's bounds.
        """

        def act_in_episode(state: Any, observation: Observation) -> UserStep:
            result = self.source.act(state_encoding.decode_state(state), observation)
            if not (isinstance(result, tuple) and len(result) == 2):
                raise ValueError(f"The user's act must return (state, command), got {type(result).__name__}.")
            next_state = state_encoding.encode_state(result[0], "user")
            state_encoding.validate_same_types("the user's state", state, next_state, ("init", "act"))
            return UserStep(next_state, *_convert_command(result[1], command_space))

        batch_axis_count = observation["last_command"].ndim - len(command_space.shape or ())
        return batch_axes.vectorize_over_batch(act_in_episode, batch_axis_count)(state, observation)

    def _init_episode(self, key: Array) -> Any:
        return state_encoding.encode_state(self.source.init(key), "user")


def is_stateful_user(user: object) -> bool:
    """Return whether `user` is a `User`, or the class of one."""
    return isinstance(user, User)


def vectorize_user(user: User[Any] | type[User[Any]]) -> StatefulUser:
    """Wrap `user` for a batched task. It may be a pytree, a plain object, or a class that takes no arguments."""
    if isinstance(user, StatefulUser):
        return user
    return StatefulUser(plugin_loading.wrap_as_pytree(user() if inspect.isclass(user) else user))


def flag_invalid_command(timestep: TimeStep[Any], is_valid: Array) -> TimeStep[Any]:
    """Mark where `is_valid` `[*batch]` is false, in the info and by a NaN reward, since compiled code cannot raise.

    The Gymnasium adapters and the benchmark then raise an error that names the user.
    """
    return fault_flags.flag_fault(timestep, fault_flags.INVALID_COMMAND_KEY, is_valid)


def _convert_command(value: object, space: spaces.Space[Any]) -> tuple[Array, Array]:
    """Return one episode's command with its canonical dtype, and whether it is valid."""
    is_discrete = isinstance(space, spaces.Discrete)
    expected = "one integer" if is_discrete else f"real numbers of shape {space.shape}"
    if not isinstance(value, ArrayLike | list | tuple):
        raise ValueError(f"The user's command must be {expected}, got {value!r}.")
    command = jnp.asarray(value)
    if command.shape != space.shape or command.dtype.kind not in ("iu" if is_discrete else "iuf"):
        raise ValueError(f"The user's command must be {expected}, got {command.dtype} of shape {command.shape}.")
    if isinstance(space, spaces.Discrete):
        is_valid, command = (command >= 0) & (command < int(space.n)), command.astype(jnp.int32)
    else:
        command = command.astype(jnp.float32)
        is_valid = jnp.isfinite(command).all()
    return jnp.where(is_valid, command, 0), is_valid
