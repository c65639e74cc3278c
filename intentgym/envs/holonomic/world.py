"""What the machine knows about the holonomic task before an episode."""

import numpy as np
from gymnasium import spaces

from intentgym.core.pytrees import pytree, static
from intentgym.envs.holonomic.arbitration import ArbitrationRule
from intentgym.estimators.holonomic import robot_model

MAX_SENSED_SPEED_M_S = 3.0


@pytree
class HolonomicWorld:
    """The sensors and the arbitration. The machine has no map."""

    velocity_noise_m_s: float
    distance_noise_m: float
    n_objects: int = static()
    range_m: float = static()
    arbitration: str | ArbitrationRule = static()

    @property
    def custom_rule(self) -> ArbitrationRule | None:
        """The arbitration, unless it is a built-in rule or equivalent to one."""
        return None if isinstance(self.arbitration, str) or self.arbitration.equivalent_name else self.arbitration

    @property
    def sampler_arbitration(self) -> str:
        """The `arbitration` for `estimators.PerObject`: a built-in name, "observed" or "unknown"."""
        if isinstance(rule := self.arbitration, str):
            return rule
        if rule.equivalent_name:
            return rule.equivalent_name
        return robot_model.OBSERVED_ARBITRATION if rule.is_linear_blend else robot_model.UNKNOWN_ARBITRATION


def make_sensor_spaces(n_objects: int, range_m: float, reveal_human: bool) -> dict[str, spaces.Box]:
    """Return the spaces of the observation fields that exist under every arbitration."""
    fields = {
        "velocity": (-MAX_SENSED_SPEED_M_S, MAX_SENSED_SPEED_M_S, (2,)),
        "machine_stick": (-1, 1, (2,)),
        **({"human_stick": (-1, 1, (2,))} if reveal_human else {}),
        "sensed": (0, 1, (n_objects,)),
        "distance": (0, range_m, (n_objects,)),
        "direction": (-1, 1, (2, n_objects)),
        "flat": (0, 1, (n_objects,)),
    }
    return {name: spaces.Box(*bounds, np.float32) for name, bounds in fields.items()}
