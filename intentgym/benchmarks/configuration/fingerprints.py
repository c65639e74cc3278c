"""Digests of the code and data that the package's version does not determine."""

from collections.abc import Iterator

from intentgym.agents.agent_spec import AgentSpec
from intentgym.benchmarks import plugin_serialization
from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.configuration.benchmark_config import BenchmarkConfig
from intentgym.benchmarks.configuration.case_builder import BuiltCases, SweptCaseId
from intentgym.benchmarks.configuration.case_selection import UserSpec
from intentgym.benchmarks.simulation.benchmark_case import BenchmarkCase
from intentgym.core.plugin_loading import Plugin


def compute_fingerprints(config: BenchmarkConfig, built: BuiltCases) -> dict[str, str]:
    """Return a digest for each plug-in, policy file and user file, keyed by its kind and name, as in `agent NAME`."""
    first_sweep_point = sweeps.list_sweep_points(config.sweep)[0]
    digests: dict[str, dict[str, str]] = {}
    for case_id, (agent, user) in config.case_specs.items():
        case = built.cases.get(SweptCaseId(case_id, first_sweep_point))
        for key, parts in (
            (f"agent {agent.name}", _digest_agent(agent, case)),
            (f"user {user.name}", _digest_user(user)),
            (f"task {case_id.env}", map(digest_code, config.tasks[case_id.env].plugins)),
        ):
            if case_id.env not in digests.setdefault(key, {}):  # `parts` is lazy, so it is computed once for each task
                digests[key][case_id.env] = "-".join(parts)
    fingerprints = {key: "-".join(dict.fromkeys(by_env.values())) for key, by_env in digests.items()}
    fingerprints |= {f"metric {plugin.name}": digest_code(plugin) for plugin in config.metric_plugins}
    return {key: fingerprint for key, fingerprint in fingerprints.items() if fingerprint}


def _digest_agent(agent: AgentSpec, case: BenchmarkCase | None) -> Iterator[str]:
    """`case` is None if the agent could not be built."""
    if agent.controller_plugin:
        yield plugin_serialization.compute_plugin_fingerprint(agent.controller_plugin, case and case.agent)
    if agent.is_policy_file:
        yield plugin_serialization.digest_object(agent.controller.policy)
    if agent.estimator_plugin:
        yield plugin_serialization.compute_plugin_fingerprint(agent.estimator_plugin, case and case.task.estimator)


def _digest_user(user: UserSpec) -> Iterator[str]:
    if user.plugin:
        yield plugin_serialization.compute_plugin_fingerprint(user.plugin, user.user)
    if user.is_model_file:
        yield plugin_serialization.digest_object(user.user)


def digest_code(plugin: Plugin) -> str:
    """Return a digest of the code of `plugin` and of its dependencies."""
    return plugin_serialization.compute_plugin_fingerprint(plugin, (plugin.target, plugin.dependencies))
