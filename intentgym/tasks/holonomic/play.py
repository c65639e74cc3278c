"""The holonomic robot's play component."""

from intentgym.play import PlaySpec
from intentgym.play.holonomic import RobotDrive
from intentgym.play.input_handlers.joystick import JoystickInputHandler

PLAY = PlaySpec(session_type=RobotDrive, input_handler_type=JoystickInputHandler, default_agent="guided")
