"""The wheelchair's play component."""

from intentgym.play import PlaySpec
from intentgym.play.input_handlers.switches import SwitchInputHandler
from intentgym.play.wheelchair import WheelchairSession

# `greedy` is the paper's agent. `planner` may treat a press as a slip and stand still, which feels like a broken key.
PLAY = PlaySpec(session_type=WheelchairSession, input_handler_type=SwitchInputHandler, default_agent="greedy")
