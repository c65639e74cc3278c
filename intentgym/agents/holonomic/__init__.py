"""The holonomic robot's assistants."""

from intentgym.agents.catalog import AgentCatalog, ControllerSpec
from intentgym.agents.holonomic.barrier import BarrierAgent
from intentgym.agents.holonomic.compliant import CompliantAgent
from intentgym.agents.holonomic.correction import ForceCorrection
from intentgym.agents.holonomic.guided import GuidedAgent
from intentgym.agents.holonomic.oracle import VelocityOracle
from intentgym.agents.holonomic.safeguard import ReleaseSafeguard
from intentgym.agents.holonomic.unassisted import PassiveAgent, RandomAgent

__all__ = ["AGENT_CATALOG", "BarrierAgent", "GuidedAgent", "VelocityOracle"]

_AVERAGING_OPTIONS = {"arbitration": "average"}
_BLIND_AGENT = GuidedAgent(parallel_trust=0.0, radial_trust=0.0, creep_m_s=0.0)
AGENT_CATALOG = AgentCatalog(
    controllers={
        # Under averaging, a zero machine force halves the user's force.
        "manual": ControllerSpec(lambda world: PassiveAgent(), options={"arbitration": "human"}),
        "passive": ControllerSpec(lambda world: PassiveAgent()),
        "random": ControllerSpec(lambda world: RandomAgent()),
        "compliant": ControllerSpec(lambda world: CompliantAgent(), needs_belief=True),
        "barrier": ControllerSpec(lambda world: BarrierAgent(), options=_AVERAGING_OPTIONS),
        "guided": ControllerSpec(
            lambda world: GuidedAgent(), needs_belief=True, estimator="continuous", options=_AVERAGING_OPTIONS
        ),
        "guided-blind": ControllerSpec(
            lambda world: _BLIND_AGENT, needs_belief=True, estimator="continuous", options=_AVERAGING_OPTIONS
        ),
        "oracle": ControllerSpec(lambda world: VelocityOracle(), options=_AVERAGING_OPTIONS),
    },
    correction=ForceCorrection(),
    safeguard=ReleaseSafeguard,
)
