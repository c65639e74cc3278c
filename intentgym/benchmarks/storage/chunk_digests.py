"""Decides which stored episodes are valid for a plan.

The episodes of built-in code are a function of the library versions, the settings and the data loaded from files.
A plug-in can read anything while it runs, so its episodes are reused only if it declares a `cache_key`.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from intentgym.benchmarks import plugin_serialization
from intentgym.benchmarks.configuration.case_builder import SweptCaseId
from intentgym.benchmarks.execution.case_execution import ChunkStore
from intentgym.benchmarks.plans import BenchmarkPlan


def compute_case_tags(plan: BenchmarkPlan) -> dict[SweptCaseId, str]:
    """Return a digest of the inputs of each reusable case. The run's id covers the inputs that all cases share."""
    tags = {}
    for swept_id, case in plan.built_cases.cases.items():
        env, agent_name, user_name = case_id = swept_id.case_id
        cache_keys = [plugin.cache_key for plugin in plan.list_plugins(case_id)]
        if None in cache_keys:
            continue
        keys = [f"agent {agent_name}", f"user {user_name}", f"task {env}"]
        keys += [f"metric {metric.name}" for metric in plan.metrics]
        fingerprints = [plan.fingerprints.get(key) for key in keys]
        # Hash the built task too, because an option can name a file.
        task_digest = None
        if plan.tasks[env].options or plan.tasks[env].plugins or plan.case_specs[case_id].agent.controller_plugin:
            task_digest = plugin_serialization.digest_object(case.task.unwrapped)
        inputs = swept_id, fingerprints, cache_keys, task_digest
        tags[swept_id] = plugin_serialization.digest_bytes(json.dumps(inputs).encode())
    return tags


def digest_episodes(store: ChunkStore, swept_ids: Collection[SweptCaseId]) -> str:
    """Hash the totals of all episodes of `swept_ids`, independently of the chunk boundaries."""
    hashes: dict[str, Any] = defaultdict(hashlib.sha256)
    for swept_id, episodes in sorted((key for key in store if key[0] in swept_ids), key=lambda key: key[1].start):
        for column, values in store[swept_id, episodes].items():
            hashes[json.dumps((swept_id, column))].update(values.tobytes())
    return plugin_serialization.digest_bytes(*(name.encode() + hashes[name].digest() for name in sorted(hashes)))
