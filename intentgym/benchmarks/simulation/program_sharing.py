"""Sharing of one compiled program among several agents and estimators, which a traced index selects.

A short benchmark spends most of its time compiling the task, which would otherwise be repeated for each agent.
"""

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Protocol, Self

import jax
import numpy as np
from jax import Array, lax

from intentgym.agents.protocols import Oracle
from intentgym.core import batch_axes
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation, Task
from intentgym.envs.belief_task import BeliefTask
from intentgym.estimators import Estimate, Estimator

MAX_SHARED_EPISODES = 4096
"""In a longer run, the speed of a dedicated program outweighs its compilation time."""


class ShareableCase(Protocol):
    """A named tuple with an agent and the tasks that it runs in."""

    @property
    def task(self) -> Task: ...

    @property
    def agent(self) -> object: ...

    @property
    def auxiliary_tasks(self) -> Mapping[str, Task]: ...

    @property
    def checks_faults(self) -> bool: ...

    def _replace(self, *, task: Any, agent: Any, auxiliary_tasks: Any) -> Self: ...


@pytree
class _MemberSwitch:
    """An agent, or an estimator, that behaves as `members[index]`."""

    members: tuple[Any, ...]
    index: np.int32 | Array
    supports_batch_axes: ClassVar[bool] = True

    @property
    def n(self) -> int:
        return self.members[0].n

    @property
    def subjects(self) -> tuple[int, ...]:
        return getattr(self.members[0], "subjects", ())

    def init(self, *key: Array) -> tuple[object, ...]:
        return tuple(member.init(*key) for member in self.members)

    def act(self, states: tuple[object, ...], observation: Observation) -> tuple[tuple[object, ...], Array]:
        return self._call_selected("act", states, observation)

    def update(self, states: tuple[object, ...], observation: Observation) -> tuple[tuple[object, ...], Estimate]:
        return self._call_selected("update", states, observation)

    def _call_selected(self, method_name: str, states: tuple[object, ...], observation: Observation) -> Any:
        def call_member(index: int) -> tuple[tuple[object, ...], object]:
            state, output = getattr(self.members[index], method_name)(states[index], observation)
            return (*states[:index], state, *states[index + 1 :]), output

        return lax.switch(self.index, [lambda index=index: call_member(index) for index in range(len(states))])


def get_compilation_key(tree: object) -> Hashable:
    """Return a key that is equal for two pytrees that compile to the same program."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))


def share_programs[Key, Case: ShareableCase](cases: Mapping[Key, Case]) -> dict[Key, Case]:
    """Return equivalent cases that compile to fewer programs. Cases with a plug-in or an oracle stay unchanged."""
    groups: dict[Hashable, list[Key]] = {}
    for key, case in cases.items():
        estimator = _get_outer_estimator(case.task)
        is_batched = estimator is None or batch_axes.supports_batch_axes(estimator)
        if is_batched and not case.checks_faults and not isinstance(case.agent, Oracle):
            task_key = get_compilation_key(case.task.unwrapped)
            group_key = task_key, estimator is None, _uses_matrix_products((estimator, case.agent))
            groups.setdefault(group_key, []).append(key)
    shared_cases = dict(cases)
    for keys in groups.values():
        agents = _unify_structures([cases[key].agent for key in keys])
        estimators = _unify_structures([_get_outer_estimator(cases[key].task) for key in keys])
        for key, agent, estimator in zip(keys, agents, estimators, strict=True):
            case = cases[key]
            shared_cases[key] = case._replace(
                task=_replace_estimator(case.task, estimator),
                agent=agent,
                auxiliary_tasks={name: _replace_estimator(x, estimator) for name, x in case.auxiliary_tasks.items()},
            )
    return shared_cases


def _unify_structures(components: list[Any]) -> list[Any]:
    """Return an equivalent of each of `components`, such that all have the same compilation key."""
    keys = list(map(get_compilation_key, components))
    if len(representatives := dict(zip(keys, components, strict=True))) == 1:
        return components
    return [
        _MemberSwitch(tuple((representatives | {key: component}).values()), np.int32(list(representatives).index(key)))
        for key, component in zip(keys, components, strict=True)
    ]


def _get_outer_estimator(task: Task) -> Estimator | None:
    return task.estimator if isinstance(task, BeliefTask) else None


def _replace_estimator(task: Task, estimator: Estimator) -> Task:
    return BeliefTask(task.task, estimator) if isinstance(task, BeliefTask) else task


def _uses_matrix_products(tree: object) -> bool:
    """Return whether a node of `tree` declares `uses_matrix_products = True`, as neural networks do.

    A matrix product prevents compiling a program as a single kernel, which would slow all its other members.
    """

    def is_declared(node: object) -> bool:
        return getattr(type(node), "uses_matrix_products", False)

    return any(map(is_declared, jax.tree.leaves(tree, is_leaf=is_declared)))
