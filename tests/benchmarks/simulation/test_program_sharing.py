from typing import NamedTuple

from intentgym import agents
from intentgym.benchmarks.simulation import program_sharing


class Case(NamedTuple):
    task: object
    agent: object
    auxiliary_tasks: dict = {}  # noqa: RUF012
    checks_faults: bool = False


def test_networks_and_oracles_do_not_share_program_with_other_agents():
    expected = [["greedy+kld", "tour+bayes"], ["greedy+gru", "ppo"], ["oracle+kld"]]
    cases = {name: Case(*agents.make_task_and_agent("wheelchair", name)) for names in expected for name in names}
    groups = {}
    for name, case in program_sharing.share_programs(cases).items():
        groups.setdefault(program_sharing.get_compilation_key((case.task, case.agent)), []).append(name)
    assert list(groups.values()) == expected
