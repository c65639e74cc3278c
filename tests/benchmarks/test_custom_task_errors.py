"""Mistakes in a custom task are reported as the task's, and never change a result silently."""

import dataclasses

import jax
import numpy as np
import pytest

from intentgym import benchmarks, envs


@pytest.fixture
def make_shelf(shelf_task):
    return envs.get_environment_spec(shelf_task).make_task


@pytest.fixture
def make_info_variant(make_shelf_variant, make_shelf, monkeypatch):
    """Return a function that makes a variant of the shelf whose info is `make_info(goal)`."""

    def make(make_info):
        shelf_class = type(make_shelf(0.5))
        observe = shelf_class.observe

        def observe_with_info(self, *arguments, **keywords):
            state, timestep = observe(self, *arguments, **keywords)
            return state, timestep._replace(info=make_info(timestep.info["intent"]))

        monkeypatch.setattr(shelf_class, "observe", observe_with_info)
        return make_shelf_variant()

    return make


def test_world_may_depend_on_user(make_shelf_variant, make_shelf):
    def make_task(user):
        task = make_shelf(user)
        return dataclasses.replace(task, world=task.world * np.sign(1 - user))

    spec = make_shelf_variant(make_task=make_task)
    alone, together = (benchmarks.run(spec, "assistant", users, episodes=8) for users in ("shaky", ["steady", "shaky"]))
    assert list(together.query("user == 'shaky'")["steps"]) == list(alone["steps"])


def test_intent_outside_belief_is_rejected(make_info_variant):
    spec = make_info_variant(lambda goal: {"intent": goal + 1})
    with pytest.raises(Exception, match=r"info\['intent'\] must be -1 or an index of the belief"):
        benchmarks.run(spec, "assistant", "steady", episodes=64)


def test_intent_shape_must_match_belief(make_info_variant):
    task = envs.make_task(make_info_variant(lambda goal: {"intent": goal[None]}))
    with pytest.raises(ValueError, match=r"info\['intent'\] must have the shape \(\).*got \(1,\)"):
        jax.eval_shape(task.reset, jax.random.key(0))


def test_fault_key_and_integer_flags_reach_metrics(make_info_variant):
    spec = make_info_variant(lambda goal: {"intent": goal, "fault": 1, "sudden_change": 0, "intent_changed": 0})
    metric = benchmarks.Metric("faults", lambda previous, timestep: timestep.info["fault"])
    episodes = benchmarks.run(spec, "assistant", "steady", episodes=4, metrics=metric)
    assert list(episodes["faults"]) == list(episodes["steps"])


@pytest.mark.parametrize("text", ["no", "off", "flase"])
def test_boolean_option_rejects_text(make_shelf_variant, make_shelf, text):
    spec = make_shelf_variant(make_task=lambda user, strict=False: make_shelf(user))
    with pytest.raises(ValueError, match=f"strict must be true or false, got '{text}'"):
        envs.make_task(spec, strict=text)
