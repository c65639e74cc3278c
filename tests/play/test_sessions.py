"""A person's input goes through the same task, estimator and agent as a simulated user's."""

import contextlib
import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym import agents, envs
from intentgym.agents import agent_spec
from intentgym.core import plugin_loading, task_registry
from intentgym.envs.holonomic import viewer
from intentgym.envs.rendering import canvas
from intentgym.envs.wheelchair import action_index
from intentgym.estimators.switch_input.press_model import Button
from intentgym.play import scene_editor
from intentgym.play.assistant import Assistant
from intentgym.play.holonomic import SPARE_OBJECT_COUNT, RobotDrive
from intentgym.play.wheelchair import WheelchairSession
from intentgym.recordings import room, writing
from tests.envs import playing


@contextlib.contextmanager
def record_compilations():
    events = []

    def record_event(event, *_, **__):
        if "compile" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)


def count_pixels(session, color):
    return (session.render_canvas().to_rgb_array() == color).all(-1).sum()


def test_simulated_presses_reproduce_environment_episode():
    env, session, rows = playing.make_env("wheelchair"), WheelchairSession("wheelchair", "greedy+kld", seed=3), []
    policy = agents.Policy("greedy", env)
    episode = playing.run_episode(env, policy, seed=3, options={"episode": 1})
    poses, presses = (episode["observation"][:-1, env.unwrapped.layout[name]] for name in ("pose", "press"))
    session.log, alarm_step, pixel_counts = rows.append, episode["alarm"].argmax(), []
    with record_compilations() as compilations:
        session.start_next_trial()
        for step, press in enumerate(presses):
            assert not session.is_finished
            session.press_button(Button(press.argmax()), step, "keys")
            if step in (alarm_step - 1, alarm_step):
                pixel_counts.append(count_pixels(session, canvas.ALARM_COLOR))
    assert compilations == []
    assert session.is_finished
    assert pixel_counts[1] > pixel_counts[0] + 200
    assert session.describe_outcome().startswith(f"10 goals in {len(presses)} presses")
    assert_allclose([(r["x"], r["y"], np.cos(r["theta"]), np.sin(r["theta"])) for r in rows], poses, atol=1e-5)
    assert [row["goal"] for row in rows] == episode["intent"][:-1].tolist()
    session.press_button(Button.LEFT, 999, "keys")
    assert len(rows) == len(presses)


@pytest.fixture(scope="module")
def wall_session():
    """Return a session without spare objects: the built-in policy accepts only the wall's one object."""
    return RobotDrive("wall", "ppo")


def test_unassisted_push_has_full_effect_and_log_holds_observations(wall_session, tmp_path):
    wall_session.toggle_assistant()
    trials = []
    with writing.LogWriter(tmp_path / "wall.csv", wall_session.columns) as writer:
        wall_session.log = writer.write
        for step_count in 20, 0, 3:
            wall_session.start_next_trial()
            trials.append([wall_session.observation])
            for _ in range(step_count):
                wall_session.push((0, 3))
                trials[-1].append(wall_session.observation)
            if step_count == 20:
                assert_allclose(
                    wall_session.state.dynamic.velocity, (0, 30 / 15 * (1 - np.exp(-2 * 15 / 30))), atol=1e-5
                )
    wall_session.log = None
    wall_session.toggle_assistant()
    for episode, observations in zip(room.read_episodes(writer.path), trials[::2], strict=True):
        assert "intent" not in episode
        for name, values in episode.items():
            assert (values == [observation[name].T for observation in observations]).all()


def test_following_waypoints_finishes_route_with_policy(wall_session):
    wall_session.start_next_trial()
    assert wall_session.scene_editor.find_spare_index() is None
    differences = []
    while not wall_session.is_finished and wall_session.step_count < 1500:
        offset_m = (
            viewer.get_leg_goal_m(wall_session.state.parameters.route, int(wall_session.state.dynamic.leg))
            - wall_session.position_m
        )
        wall_session.push(stick := 0.5 * offset_m / np.hypot(*offset_m))
        differences.append(np.hypot(*(wall_session.observation["machine_stick"] - stick)))
    assert wall_session.is_finished
    assert np.mean(differences) > 0.05
    assert wall_session.describe_outcome().startswith(f"the route took {wall_session.step_count / 10:.1f} s")


def test_scene_edits_do_not_recompile_or_overlap_robot():
    session = RobotDrive("room", "guided")
    editor, robot_m = session.scene_editor, session.position_m
    with record_compilations() as compilations:
        assert not editor.set_object(
            editor.find_spare_index(), scene_editor.make_pillar(robot_m + np.array([0.5, 0])), robot_m
        )
        for _ in range(SPARE_OBJECT_COUNT):
            index = editor.find_spare_index()
            assert editor.set_object(
                index, scene_editor.make_wall(robot_m + np.array([0.5, -1]), robot_m + np.array([0.5, 1])), robot_m
            )
        assert editor.find_spare_index() is None
        session.toggle_assistant()
        for _ in range(15):
            session.push((1, 0))
        assert session.position_m[0] - robot_m[0] == pytest.approx(0.2, abs=1e-3)
        assert session.describe_outcome().endswith("with 1 contact")

        for index in range(len(editor.objects.radius_m)):
            editor.remove_object(index)
        session.toggle_assistant()
        session.push((1, 0))
        assert not session.observation["sensed"].any()
        assert count_pixels(session, viewer.ROBOT_COLOR) > 300
        session.start_next_trial()
        session.push((1, 0))
    assert compilations == []
    assert session.observation["sensed"].any()


def test_python_plugin_gets_benchmark_observation_and_error_names_it():
    class BeliefFreeAgent:
        estimator = None

        def reset(self):
            self.step_count = 0

        def act(self, observation):
            assert sorted(observation) == ["pose", "press"]
            self.step_count += 1
            return action_index(0, 1) if self.step_count <= 2 else 44

    session = WheelchairSession("wheelchair", plugin_loading.Plugin.from_object(BeliefFreeAgent))
    for _ in range(2):
        session.press_button(Button.LEFT, 0, "keys")
    assert_allclose(session.observation["pose"], (2, 0, 1, 0))
    assert count_pixels(session, canvas.BLUE) > 200
    with pytest.raises(ValueError, match=r"agent BeliefFreeAgent failed.*44 is out of range"):
        session.press_button(Button.LEFT, 0, "keys")


def test_plugin_that_declares_estimator_in_constructor_is_rejected():
    class LateEstimatorAgent:
        def __init__(self):
            self.estimator = "adaptive"

        def act(self, observation):
            return 0

    with pytest.raises(ValueError, match="names the estimator 'adaptive' only once it is built"):
        WheelchairSession("wheelchair", plugin_loading.Plugin.from_object(LateEstimatorAgent))


def test_unassisted_agent_cannot_be_switched_on():
    session = WheelchairSession("wheelchair", "manual")
    session.toggle_assistant()
    session.press_button(Button.FORWARD, 0, "keys")
    assert not session.is_assisted
    assert_allclose(session.observation["pose"], (0.25, 0, 1, 0))


def test_scene_option_keeps_spare_objects_and_sets_log_columns():
    scene = {"routes": [[(0, 0), (3, 0)]], "pillars": [(2, 2, 0.3), (2, -2, 0.3)]}
    session, rows = RobotDrive("wall", "manual", options={"scene": scene}), []
    session.log = rows.append
    session.push((1, 0))
    assert set(rows[-1]) == set(session.columns) == set(room.list_log_columns(2 + SPARE_OBJECT_COUNT))
    assert session.scene_editor.find_spare_index() == 2


def test_agent_whose_arbitration_ignores_it_cannot_be_switched_on():
    class IgnoredAgent:
        estimator, task_options = None, {"arbitration": "human"}

        def act(self, observation):
            raise AssertionError

    session = RobotDrive("wall", plugin_loading.Plugin.from_object(IgnoredAgent))
    assert not session.assistant.has_agent
    assert session.assistant.task.world.arbitration == "average"


def test_option_that_conflicts_with_agent_is_rejected():
    with pytest.raises(ValueError, match="'guided' needs an environment with arbitration='average'"):
        RobotDrive("wall", "guided", options={"arbitration": "subsumption"})


@pytest.mark.usefixtures("temporary_registry")
def test_assistant_runs_on_task_without_estimator(shelf_task):
    shelf = task_registry.get_task(shelf_task)
    environment = envs.EnvironmentSpec(make_task=shelf.environment.make_task, users={"steady": 0.5})
    task_registry.register_task(dataclasses.replace(shelf, name="bare", gym_id="Bare-v0", environment=environment))
    assistant = Assistant("bare", agent_spec.resolve_agent("bare", "manual"), {}, has_agent=True)
    assistant.reset(seed=0, episode=0)
    observation, info = assistant.update_belief({"position": np.zeros(1, np.float32), "command": np.float32([0.5])})
    assert (sorted(observation), info) == (["command", "position"], {})
    assert assistant.act(observation, info).tolist() == [0.5]
