"""The wheelchair's assistants."""

from intentgym.agents.catalog import AgentCatalog, ControllerSpec
from intentgym.agents.wheelchair.action_constraints import ActionConstraintSafeguard
from intentgym.agents.wheelchair.correction import ActionIndexCorrection
from intentgym.agents.wheelchair.expected_cost import GreedyAgent, QMDPAgent
from intentgym.agents.wheelchair.oracle import GoalOracle
from intentgym.agents.wheelchair.planner import PlannerAgent
from intentgym.agents.wheelchair.point_estimate import BlendingAgent, MaximumLikelihoodAgent, MaximumPosteriorAgent
from intentgym.agents.wheelchair.unassisted import ManualAgent, TourAgent
from intentgym.agents.wheelchair.value_iteration import compute_cost_to_go_table
from intentgym.estimators import SwitchModel

__all__ = ["AGENT_CATALOG", "ManualAgent"]

AGENT_CATALOG = AgentCatalog(
    controllers={
        "manual": ControllerSpec(lambda world: ManualAgent()),
        # The best motions in examples/tune_manual.py.
        "manual-tuned": ControllerSpec(lambda world: ManualAgent(turn_deg=45, turn_advance_m=0.25, forward_m=0.5)),
        "tour": ControllerSpec(TourAgent),
        "ml": ControllerSpec(lambda world: MaximumLikelihoodAgent(SwitchModel(world.goals_m))),
        "map": ControllerSpec(MaximumPosteriorAgent, needs_belief=True),
        "blend": ControllerSpec(BlendingAgent, needs_belief=True),
        "greedy": ControllerSpec(GreedyAgent, needs_belief=True),
        "qmdp": ControllerSpec(lambda world: QMDPAgent(world, compute_cost_to_go_table()), needs_belief=True),
        "planner": ControllerSpec(
            lambda world: PlannerAgent(world, compute_cost_to_go_table()), needs_belief=True, estimator="adaptive"
        ),
        "oracle": ControllerSpec(lambda world: GoalOracle(world, compute_cost_to_go_table())),
    },
    correction=ActionIndexCorrection(),
    safeguard=ActionConstraintSafeguard,
)
