"""One `TaskSpec` for each built-in task. Their components are references, so importing this imports no JAX."""

from intentgym.core import task_registry
from intentgym.tasks import holonomic, wheelchair


def register_builtin_tasks() -> None:
    for spec in wheelchair.WHEELCHAIR, holonomic.WALL, holonomic.ROOM:
        task_registry.register_builtin_task(spec)
