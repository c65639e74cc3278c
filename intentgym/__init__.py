"""Shared control: a robot infers what its user wants, notices when that changes, and helps.

Importing this package registers its Gymnasium environments. JAX is imported when one is made.
"""

import importlib
from types import ModuleType

from intentgym import tasks
from intentgym.core.runtime import fork_guard
from intentgym.core.task_registry import TaskSpec, list_tasks, register_task

__all__ = ["TaskSpec", "agents", "benchmarks", "envs", "estimators", "list_tasks", "recordings", "register_task"]

fork_guard.register_fork_handlers()
tasks.register_builtin_tasks()


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
