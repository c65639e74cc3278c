"""The assistant that uses no intention."""

from jax import Array

from intentgym.agents.holonomic import control_components
from intentgym.agents.holonomic.control_components import ClearanceFilter, ForceEstimate, ForceEstimator
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation


@pytree
class BarrierAgent:
    """Amplifies the human's force, adds damping, and limits the speed toward objects."""

    amplification: float = 1.5
    damping_kg_s: float = 35.0
    sensing: ForceEstimator = ForceEstimator()
    clearance: ClearanceFilter = ClearanceFilter()

    def init(self, key: Array) -> ForceEstimate:
        return control_components.init_force_estimate(key)

    def act(self, state: ForceEstimate, observation: Observation) -> tuple[ForceEstimate, Array]:
        state = self.sensing(state, observation)
        machine_n = self.amplification * state.human_n - self.damping_kg_s * state.velocity
        return state, self.clearance(machine_n, state, observation)
