"""The assistant that knows the user's desired velocity."""

from typing import Any, ClassVar

from jax import Array

from intentgym.agents.holonomic import control_components
from intentgym.agents.holonomic.control_components import ClearanceFilter, ForceEstimate, ForceEstimator, VelocityServo
from intentgym.agents.protocols import Oracle
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation


@pytree
class VelocityOracle(Oracle):
    """Tracks the desired velocity, with a barrier filter. Its parameters come from examples/tune_holonomic.py."""

    sensing: ForceEstimator = ForceEstimator(0.07)
    servo: VelocityServo = VelocityServo(47.0, 339.0, 0.26)
    clearance: ClearanceFilter = ClearanceFilter(0.124, 8.0, 37.0)
    ground_truth_key: ClassVar[str] = "wanted_velocity"

    def init(self, key: Array) -> Any:
        return control_components.init_force_estimate(key)

    def act(
        self, state: ForceEstimate, observation: Observation, desired_velocity: Array
    ) -> tuple[ForceEstimate, Array]:
        state = self.sensing(state, observation)
        return state, self.clearance(self.servo(desired_velocity, state), state, observation)
