"""Recorded episodes as arrays of `Motion`, for offline filtering, smoothing and learning."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from numpy.typing import NDArray

from intentgym.core import batch_axes
from intentgym.estimators.holonomic import robot_model
from intentgym.estimators.holonomic.motion import Motion, MotionSampler
from intentgym.estimators.holonomic.robot_model import Intention

EpisodeArrays = Mapping[str, Any]
"""The observation's fields, with a row for the reset and for each step. `intent` is optional."""


class MotionSamples(NamedTuple):
    """Sequences of motions. Every array is `[..., T]`, and from episodes `[episode, object, T]`."""

    motion: Motion
    present: Any = True
    """Whether the object was sensed throughout the sample."""
    intent: Any = -1
    """The true intention at the sample's end, or -1 where it isn't known."""


def extract_motion_samples(
    episodes: EpisodeArrays | Sequence[EpisodeArrays], steps: int, arbitration: str
) -> MotionSamples:
    """Return one sample for every `steps` steps. Padding, for steps and for objects, has `present` false."""
    is_list = isinstance(episodes, Iterable) and not isinstance(episodes, Mapping)
    arrays = [_validate_episode(episode) for episode in (episodes if is_list else [episodes])]
    if not arrays:
        raise ValueError("There are no episodes.")
    fields = {name: _pad_and_stack([episode[name] for episode in arrays]) for name in arrays[0]}
    labels = fields.pop("label")
    motion, present = jax.device_get(_run_sampler(MotionSampler(labels.shape[1], np.int32(steps), arbitration), fields))
    result = MotionSamples(motion, present, np.where(present, labels - 1, -1).astype(np.int32))
    return jax.tree.map(lambda x: x[steps::steps].T[... if is_list else 0], result)


def validate_samples(samples: MotionSamples | Motion, interval_s: float, arbitration: str) -> MotionSamples:
    """Return `samples` broadcast to one shape. Raise `ValueError` if they were extracted with other settings."""
    samples = MotionSamples(samples) if isinstance(samples, Motion) else samples
    if not isinstance(samples, MotionSamples) or not isinstance(samples.motion, Motion):
        actual = type(samples.motion if isinstance(samples, MotionSamples) else samples).__name__
        raise ValueError(f"Expected a Motion or MotionSamples, got a {actual}. DBN.sample makes them from episodes.")
    arrays = {name: validate_finite(name, values) for name, values in samples.motion._asdict().items()}
    arrays |= {"present": _validate_numeric("present", samples.present), "intent": _validate_labels(samples.intent)}
    try:
        *fields, present, intent = np.broadcast_arrays(*arrays.values())
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items() if array.ndim)
        raise ValueError(f"The samples must be arrays of one shape [..., T], got {shapes}.") from None
    if not present.ndim or not present.size:
        raise ValueError(f"The samples must have a shape [..., T] that isn't empty, got {present.shape}.")
    if present.dtype != bool and not np.isin(present, (0, 1)).all():
        raise ValueError("present must hold only True and False.")
    shares = robot_model.get_human_shares(arbitration)
    for name, allowed in {"interval_s": [interval_s], "human_share": shares}.items():
        # A single number is the field's default, which says nothing of how the samples were made.
        values = (
            np.broadcast_to(arrays[name], present.shape)[present.astype(bool)] if arrays[name].ndim else np.empty(0)
        )
        if (invalid := values[(values < min(allowed) - 1e-3) | (values > max(allowed) + 1e-3)]).size:
            raise ValueError(
                f"These samples have {name}={invalid[0]:.3g}, but the DBN has interval_s={interval_s} and "
                f"arbitration={arbitration!r}. Make them with its own `sample`."
            )
    return MotionSamples(Motion(*fields), present.astype(bool, copy=False), intent)


def _validate_episode(episode: Any) -> dict[str, NDArray[np.float32]]:
    """Return the episode's arrays, with time first and then the axes that an estimator takes."""
    required_names = "velocity", "machine_stick", "distance", "direction", "sensed"
    if not isinstance(episode, Mapping) or any(name not in episode for name in required_names):
        actual = list(episode) if isinstance(episode, Mapping) else type(episode).__name__
        raise ValueError(f"An episode is a dict with the arrays {', '.join(required_names)}, got {actual}.")
    arrays = {name: validate_finite(name, episode[name]) for name in required_names}
    if arrays["distance"].ndim != 2 or not arrays["distance"].size:
        raise ValueError(f"distance must have shape [steps, objects] and not be empty, got {arrays['distance'].shape}.")
    steps, objects = arrays["distance"].shape
    arrays["intent"] = _validate_labels(episode.get("intent", np.full((steps, objects), -1)))
    shapes = (2,), (2,), (objects,), (objects, 2), (objects,), (objects,)
    for (name, values), shape in zip(list(arrays.items()), shapes, strict=True):
        if values.shape not in ((steps, *shape), (steps, np.prod(shape))):
            raise ValueError(f"{name} must have shape {(steps, *shape)} in this episode, got {values.shape}.")
        arrays[name] = np.moveaxis(values.reshape(steps, *shape), -1, 1)
    if abs(arrays["machine_stick"]).max() > 1.001:
        raise ValueError(f"machine_stick is a share of 30 N, but reaches {abs(arrays['machine_stick']).max():g}.")
    if (abs(np.hypot(*arrays["direction"].swapaxes(0, 1)) - 1) > 0.01)[arrays["sensed"] > 0].any():
        raise ValueError("direction must hold a unit vector for each object that is sensed.")
    arrays["label"] = arrays.pop("intent") + 1  # so that padding with zeros is no label
    return arrays


def _validate_numeric(name: str, values: Any) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths.") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}.")
    return array


def validate_finite(name: str, values: Any) -> NDArray[Any]:
    """Return `values` as float32. Raise `ValueError` if one is not finite."""
    with np.errstate(over="ignore"):
        array = _validate_numeric(name, values).astype(np.float32, copy=False)
    if not (is_finite := np.isfinite(array)).all():
        raise ValueError(f"{name} holds NaN or inf at index {tuple(np.argwhere(~is_finite)[0].tolist())}.")
    return array


def _validate_labels(labels: Any) -> NDArray[np.int32]:
    intent = _validate_numeric("intent", labels)
    if intent.dtype == bool or not np.isin(intent, range(-1, len(Intention))).all():
        raise ValueError("intent must hold integers from 0 to 3 for G, R, P and N, or -1 for no label.")
    return intent.astype(np.int32, copy=False)


def _pad_and_stack(arrays: list[NDArray[np.float32]]) -> NDArray[np.float32]:
    stacked = np.zeros((*np.max([array.shape for array in arrays], axis=0), len(arrays)), np.float32)
    for episode_index, array in enumerate(arrays):
        stacked[..., episode_index][tuple(slice(size) for size in array.shape)] = array
    return stacked


@jax.jit
def _run_sampler(sampler: MotionSampler, fields: dict[str, Any]) -> Any:
    def update_sampler(interval: Any, observation: dict[str, Any]) -> tuple[Any, Any]:
        interval, *outputs = sampler.update(interval, observation)
        return interval, outputs

    return lax.scan(
        update_sampler, batch_axes.broadcast_to_batch(sampler.init(), fields["distance"].shape[2:]), fields
    )[1]
