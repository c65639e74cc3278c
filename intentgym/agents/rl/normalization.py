"""Detection of observation normalisation in a stable-baselines3 model.

A saved model holds neither its `VecNormalize` nor a flag for it, but it holds two observations. `_last_obs` is the
policy's last input, and `load(env=...)` and `set_env` clear it. `_last_original_obs` is an input of `VecNormalize`.
On-policy algorithms set it only under that wrapper. Off-policy algorithms otherwise set it to an earlier `_last_obs`.
"""

import pickle
from collections.abc import Collection, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecNormalize

from intentgym.envs.adapters import flattening

_PASS_STATISTICS = "Pass the file from VecNormalize.save as --vecnormalize FILE (vecnormalize=FILE in Python)."
_STATE_RAW = "pass --vecnormalize none (vecnormalize=False in Python)."


class NormalizationEvidence(Enum):
    """What a model's stored observations show about the inputs of its policy."""

    NONE = auto()
    RAW = auto()
    NORMALIZED = auto()
    OTHER_WRAPPER = auto()
    VECNORMALIZE_USED = auto()
    """The wrapper may have normalised only rewards."""
    INCONCLUSIVE = auto()


_ERRORS = {
    NormalizationEvidence.NORMALIZED: (
        f"The model was trained on observations that VecNormalize normalised. {_PASS_STATISTICS}"
    ),
    NormalizationEvidence.OTHER_WRAPPER: (
        "The model was trained under a wrapper that changes observations, other than a single VecNormalize, and a "
        f"policy file cannot hold it. To run the network on the unchanged observations, {_STATE_RAW}"
    ),
    NormalizationEvidence.VECNORMALIZE_USED: (
        f"The model was trained under VecNormalize, whose statistics it does not hold. {_PASS_STATISTICS} "
        f"If it had norm_obs=False, {_STATE_RAW}"
    ),
    NormalizationEvidence.INCONCLUSIVE: (
        "The model does not show whether it was trained under VecNormalize, because load(env=...) or set_env cleared "
        "its last observation, or because its task declares no binary_fields. "
        f"{_PASS_STATISTICS} If its observations were raw, {_STATE_RAW}"
    ),
}


def classify_inputs(
    fields: Mapping[str, Any], layout: flattening.ObservationShapes, binary_fields: Collection[str], *, on_policy: bool
) -> NormalizationEvidence:
    """Classify the policy's inputs from the model's attributes `fields`.

    Normalised observations often lie within the space, but a binary field that has ever been 1 is no longer 0 or 1.
    Without such a field in `layout`, an observation within the space proves nothing.
    """
    last, original, space = fields.get("_last_obs"), fields.get("_last_original_obs"), fields["observation_space"]
    binary_names = [name for name, _ in layout if name in binary_fields]

    def may_be_raw(observations: NDArray[np.float32]) -> bool:
        values = flattening.unflatten_observation(layout, observations)
        return all(map(space.contains, observations)) and all(np.isin(values[x], (0, 1)).all() for x in binary_names)

    last_may_be_raw = last is not None and may_be_raw(last)
    if last_may_be_raw and (binary_names or original is None):
        return NormalizationEvidence.RAW
    if original is None:
        return NormalizationEvidence.NONE if last is None else NormalizationEvidence.OTHER_WRAPPER
    if not may_be_raw(original):
        return NormalizationEvidence.OTHER_WRAPPER
    if last is not None and not last_may_be_raw:
        return NormalizationEvidence.NORMALIZED
    return NormalizationEvidence.VECNORMALIZE_USED if on_policy else NormalizationEvidence.INCONCLUSIVE


def check_normalizer(evidence: NormalizationEvidence, normalizer: VecNormalize | None, *, stated_raw: bool) -> None:
    """Raise a ValueError if `normalizer` is missing or contradicts `evidence`."""
    if normalizer is None and not stated_raw:
        accepted = {NormalizationEvidence.NONE, NormalizationEvidence.RAW}
    elif normalizer is None:
        accepted = set(NormalizationEvidence) - {NormalizationEvidence.NORMALIZED}
    elif not normalizer.norm_obs:
        accepted = set(NormalizationEvidence) - {NormalizationEvidence.NORMALIZED, NormalizationEvidence.OTHER_WRAPPER}
    elif evidence is NormalizationEvidence.RAW and normalizer.clip_obs != 1:  # clipping can produce an exact 1
        raise ValueError("The model was trained on raw observations, but the given VecNormalize has norm_obs=True.")
    else:
        accepted = set(NormalizationEvidence) - {NormalizationEvidence.OTHER_WRAPPER}
    if evidence not in accepted:
        raise ValueError(_ERRORS[evidence])


def check_statistics_updated(normalizer: VecNormalize | None, num_timesteps: int) -> None:
    """Raise a ValueError if `normalizer` has its initial statistics, although its model trained `num_timesteps`."""
    if normalizer is None or not normalizer.norm_obs:
        return
    statistics: Any = normalizer.obs_rms
    if statistics.count < 1 and num_timesteps > 0:
        raise ValueError(
            f"The VecNormalize has processed no observations, so it is not the one under which the model trained for "
            f"{num_timesteps} steps. {_PASS_STATISTICS} If its observations were raw, {_STATE_RAW}"
        )


def read_normalizer(path: str | Path) -> VecNormalize:
    try:
        normalizer = pickle.loads(Path(path).read_bytes())
    except (pickle.UnpicklingError, EOFError):
        normalizer = None
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{path} is truncated, or is not what VecNormalize.save writes.")
    return normalizer


def get_input_weights(normalizer: VecNormalize | None) -> dict[str, NDArray[np.floating]]:
    """Return the arrays with which a `PolicyNetwork` reproduces `normalizer.normalize_obs`."""
    if normalizer is None or not normalizer.norm_obs:
        return {}
    statistics: Any = normalizer.obs_rms
    return {
        "input.mean": statistics.mean,
        "input.scale": np.sqrt(statistics.var + normalizer.epsilon),
        "input.limit": np.full_like(statistics.mean, min(normalizer.clip_obs, np.finfo(np.float32).max)),
    }
