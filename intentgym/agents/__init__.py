"""Assistants: an observation in, an action out."""

from intentgym.agents import rl
from intentgym.agents.agent_spec import get_agent_catalog, make_task_and_agent
from intentgym.agents.catalog import AgentCatalog, ControllerSpec
from intentgym.agents.policy import Policy
from intentgym.agents.protocols import Agent, Oracle, StatelessAgent, step_agent

__all__ = [
    "Agent",
    "AgentCatalog",
    "ControllerSpec",
    "Oracle",
    "Policy",
    "StatelessAgent",
    "get_agent_catalog",
    "make_task_and_agent",
    "rl",
    "step_agent",
]
