"""The switch-driven wheelchair."""

from intentgym.envs.protocols import EnvironmentSpec
from intentgym.envs.wheelchair import estimator_factories, robot_frame, task, users
from intentgym.envs.wheelchair.task import WheelchairTask
from intentgym.envs.wheelchair.users import SwitchUser
from intentgym.envs.wheelchair.viewer import WheelchairViewer
from intentgym.envs.wheelchair.world import GoalCircle, action_index
from intentgym.estimators.switch_input.press_model import NO_PRESS, Button

__all__ = ["ENVIRONMENT_SPEC", "NO_PRESS", "Button", "GoalCircle", "SwitchUser", "WheelchairTask", "action_index"]


ENVIRONMENT_SPEC = EnvironmentSpec(
    make_task=task.make_wheelchair_task,
    users=users.USERS,
    tuning_user="population",
    user_type=SwitchUser,
    load_user=users.load_fitted_user,
    benchmark_users=tuple(users.BENCHMARK_USERS),
    estimators=estimator_factories.ESTIMATOR_FACTORIES,
    oracle_estimator=estimator_factories.make_oracle_estimator,
    default_estimator="kld",
    adapt_estimator=estimator_factories.adapt_estimator,
    make_viewer=WheelchairViewer,
    render_fps=6,
    robot_frame=robot_frame.WheelchairFrameTransform,
    binary_fields=("press", "forward"),
    shaping=robot_frame.compute_progress_reward,
)
