import gymnasium as gym

from intentgym.envs.wheelchair import action_index, viewer
from tests.envs.playing import run_episode
from tests.envs.wheelchair.driving import ENV_ID, make_goal_seeking_policy


def render_after_steps(steps, policy=None, **options):
    env = gym.make(ENV_ID, render_mode="rgb_array", **options)
    run_episode(env, policy or make_goal_seeking_policy(), steps, seed=0)
    return env.render()


def count_pixels(frame, color):
    return (frame == color).all(-1).sum()


def test_belief_is_drawn_only_with_estimator():
    assert count_pixels(render_after_steps(3, estimator=None), viewer.BELIEF_COLOR) == 0
    assert count_pixels(render_after_steps(3), viewer.BELIEF_COLOR) > 200


def test_alarm_is_highlighted_at_its_step():
    alarm_step = run_episode(gym.make(ENV_ID), make_goal_seeking_policy(), seed=0)["alarm"].argmax()
    assert (
        count_pixels(render_after_steps(alarm_step), viewer.ALARM_COLOR)
        > count_pixels(render_after_steps(alarm_step - 1), viewer.ALARM_COLOR) + 200
    )


def test_distant_wheelchair_stays_in_frame():
    middle_rows = render_after_steps(12, lambda *_: action_index(0, 1))[
        viewer.IMAGE_SIZE_PX // 3 : -viewer.IMAGE_SIZE_PX // 3
    ]
    assert count_pixels(middle_rows, viewer.FOREGROUND_COLOR) > 0
