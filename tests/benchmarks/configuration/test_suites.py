import pytest

from intentgym import agents, benchmarks, envs
from intentgym.benchmarks.configuration import suites
from intentgym.core import task_registry

CUSTOM_SUITE = """
episodes = 7
[sweep]
user.slip = [0, 0.1]
[wheelchair]
agents = ["manual+kld", "oracle"]
users = "noisy, weak"
options = { n_goals = 8 }
"""


@pytest.mark.parametrize("name", suites.BUILTIN_SUITES)
@pytest.mark.parametrize("env", task_registry.list_builtin_tasks())
def test_builtin_suite_has_every_builtin_controller_and_user(name, env):
    section = suites.load_suite(name).parts[env]
    assert {agent.partition("+")[0] for agent in section.agents} == set(agents.get_agent_catalog(env).controllers)
    assert section.users == envs.get_environment_spec(env).benchmark_users


def test_named_agents_use_full_suite_and_overrides_are_recorded():
    assert (benchmarks.plan().suite.name, benchmarks.plan(agents="manual").episodes) == ("quick", 1000)
    assert benchmarks.plan("room", "barrier", suite="quick").suite_overrides == []
    assert benchmarks.plan(users="ideal", seed=1).suite_overrides == ["seed", "users"]


@pytest.mark.parametrize(
    "contents",
    [CUSTOM_SUITE.encode(), CUSTOM_SUITE.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["plain", "Notepad"],
)
def test_custom_suite_is_loaded(contents, tmp_path):
    (path := tmp_path / "lab.toml").write_bytes(contents)
    plan = benchmarks.plan(suite=path)
    assert (plan.suite.name, plan.total_episode_count) == ("lab", 56)
    assert (plan.sweep, plan.detectors) == ({"user.slip": (0, 0.1)}, {})
    assert {case.task.world.n_goals for case in plan.built_cases.cases.values()} == {8}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ("episodes = ", "lab.toml: Invalid value"),
        ("Episodes = 3", "no option 'Episodes'"),
        ("episodes = '3'", "episodes must be an integer"),
        ("name = 'full'", "name of a built-in suite"),
        ("base = 'lab.toml'", "Unknown base suite"),
        ("name = ['lab']", "name must be a string"),
        ("[wall]\ndetectors = true\n[room]\ndetectors = true", "not in wall"),
        ("[sweep]\nslip = {}", "needs a list of finite numbers"),
        ("[sweep]\nuser.slip = [0]\n'user.slip' = [0.1]", r"user.slip is in \[sweep\] twice"),
        ("[sweep]\nn_goals = [4]\n[wheelchair]\noptions = {n_goals = 3}", "both swept and in the options"),
        ("room = 3", "must be tables"),
        ("[room]\nagents = [1]", "must be a list of names"),
        ("[room]\nagents = []", "No agent is named"),
        ("[room]\nepisodes = 3", "no option 'episodes'"),
        ("[room]\nagents = ['greedy']\n[wheelchair]", "In the suite's room: Unknown agent 'greedy'"),
        ("[wheelchair]\noptions = {n_goals = 3}\ndetectors = true", "cannot have both"),
        ("[wheelchair]\ndetectors = ['cusum']", "Unknown detector 'cusum'"),
        ("[wheelchair]\noptions = {goals = 3}", "no option 'goals'"),
        ("[wheelchair]\noptions = {user = 'noisy'}", "no option 'user'"),
        ("[wheelchair]\noptions = {shaped = true}", "no option 'shaped'"),
    ],
)
def test_invalid_suite_raises(text, message, tmp_path):
    (path := tmp_path / "lab.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        benchmarks.run(suite=path)
